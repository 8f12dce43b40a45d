//! Imports Faster R-CNN and DETR checkpoints: reads them without Python, folds their batch norms, rounds them to
//! fixed point and calibrates each layer's bit width.
//!
//! ```
//! let model = malod_models::load("starter".as_ref(), None, &mut |_, _| ())?;
//! assert_eq!(model.label(1), "person");
//! assert_eq!(model.weights.len(), model.manifest.values());
//! # anyhow::Ok(())
//! ```

mod calibrate;
mod checkpoint;
mod detr;
mod download;
mod fold;
mod hub;
mod names;
mod official;
mod overrides;
mod probes;

pub use calibrate::choose_winograd;
pub use download::Progress;
pub use overrides::applies;

use anyhow::{Context, Result, ensure};
use checkpoint::{Checkpoint, Tensor};
use hub::Hub;
use malod_core::model::{Architecture, Manifest};
use official::Official;
use overrides::Overrides;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The name of the bundled model, which finds people.
pub const STARTER: &str = "starter";

/// A calibrated model in the clear, as its owner holds it.
pub struct Model {
    /// What the servers may know.
    pub manifest: Manifest,
    /// The fixed-point values that the manifest describes.
    pub weights: Vec<u64>,
    /// What was assumed, beyond the manifest.
    pub settings: Settings,
    /// The largest magnitude that each of the manifest's layers gave in calibration.
    pub peaks: Vec<f64>,
}

/// What a client needs to use a model, and how it was folded.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Settings {
    /// The name of each class, starting with Faster R-CNN's background. Empty if they are unknown.
    pub labels: Vec<String>,
    /// The length that a picture's shorter side is resized to.
    pub min_size: usize,
    /// The length that its longer side stays within.
    pub max_size: usize,
    /// How many regions to examine.
    pub proposals: usize,
    /// The batch norms' epsilon.
    pub epsilon: f64,
}

impl Model {
    /// A class's name, or its number if it has none.
    pub fn label(&self, label: usize) -> String {
        self.settings.labels.get(label).cloned().unwrap_or_else(|| label.to_string())
    }

    /// The number of classes, counting Faster R-CNN's background.
    pub fn classes(&self) -> usize {
        classes(&self.manifest)
    }
}

/// Loads [`STARTER`], `coco`, `coco-v2`, a Faster R-CNN checkpoint file, or a DETR by its folder or its name on the
/// Hugging Face Hub, with an optional TOML file of settings.
///
/// Named models are downloaded on first use. Formatted with `{:#}`, an error is one line: the file, then the cause.
pub fn load(model: &Path, settings: Option<&Path>, progress: Progress) -> Result<Model> {
    let read = |path: &Path| Overrides::read(path).with_context(|| path.display().to_string());
    let overrides = settings.map(read).transpose()?.unwrap_or_default();
    find(model, overrides, progress).with_context(|| model.display().to_string())
}

/// The paths that [`load`] may read, outside its caches.
pub fn files(model: &Path) -> Vec<PathBuf> {
    detr::FILES.iter().map(|file| model.join(file.name)).chain([model.into()]).collect()
}

/// The built-in names come first, so that a data set in a folder called `coco` does not hide that model.
fn find(model: &Path, overrides: Overrides, progress: Progress) -> Result<Model> {
    let bytes = if let Some(official) = official::ALL.iter().find(|official| model.as_os_str() == official.name) {
        official.fetch(&download::agent(), official::HOST, &official::cache()?, progress)?
    } else if model.as_os_str() == STARTER {
        include_bytes!("../starter/starter.safetensors").to_vec()
    } else if model.is_dir() {
        return detr::import(model, overrides);
    } else if let Some(name) = hub::name(model) {
        return detr::import(&Hub::from_env()?.fetch(name, &detr::FILES, progress)?, overrides);
    } else {
        std::fs::read(model)?
    };
    let official = Official::recognise(&bytes);
    import(Checkpoint::parse(bytes, names::state_dict)?, official, overrides)
}

fn import(checkpoint: Checkpoint, official: Option<&Official>, overrides: Overrides) -> Result<Model> {
    let mut overrides = overrides.or_metadata(&checkpoint.metadata)?;
    overrides.epsilon = overrides.epsilon.or(official.map(|official| official.epsilon));
    overrides.labels = overrides.labels.or_else(|| official.map(|_| official::labels()));
    prepare(checkpoint.tensors, overrides.manifest(Architecture::FasterRcnn)?, overrides)
}

/// Folds and calibrates tensors that have the core's names. `manifest` has all but the layers.
fn prepare(tensors: BTreeMap<String, Tensor>, manifest: Manifest, overrides: Overrides) -> Result<Model> {
    let epsilon = overrides.epsilon.unwrap_or(1e-5);
    let (layers, weights) = fold::fold(tensors, epsilon)?;
    let mut manifest = Manifest { layers, ..manifest };
    check_anchors(&manifest)?;
    let peaks = calibrate::calibrate(&mut manifest, &weights)?;

    let labels = overrides.labels.unwrap_or_default();
    let (names, classes) = (labels.len(), classes(&manifest));
    ensure!(
        names == 0 || names == classes,
        "`labels` has {names} names for {classes} classes, counting any background"
    );
    let settings = Settings {
        labels,
        min_size: overrides.min_size.unwrap_or(800),
        max_size: overrides.max_size.unwrap_or(1333),
        proposals: overrides.proposals.unwrap_or(1000),
        epsilon,
    };
    Ok(Model { manifest, weights, settings, peaks })
}

/// Checks that labels are short lines. A hostile owner could otherwise make one class slow to print, and time it.
pub fn check_labels(labels: &[String]) -> Result<()> {
    labels.iter().try_for_each(|label| {
        ensure!(label.chars().count() <= 100, "label {:?}... has over 100 characters", format!("{label:.20}"));
        ensure!(!label.contains(char::is_control), "label {label:?} holds a control character");
        Ok(())
    })
}

/// Planning would refuse this too, but could not say how to put it right.
fn check_anchors(manifest: &Manifest) -> Result<()> {
    let assumed = manifest.anchor_sizes[0].len() * manifest.aspect_ratios.len();
    let trained = outputs(manifest, "rpn.head.cls_logits").unwrap_or(assumed);
    ensure!(
        trained == assumed,
        "it has {trained} anchors a cell, not {assumed}: give its `anchor_sizes` and `aspect_ratios` in a settings file"
    );
    Ok(())
}

fn classes(manifest: &Manifest) -> usize {
    match manifest.architecture {
        Architecture::FasterRcnn => outputs(manifest, "roi_heads.box_predictor.cls_score").unwrap_or(0),
        Architecture::Detr { .. } => outputs(manifest, "class_labels_classifier").map_or(0, |outputs| outputs - 1),
    }
}

fn outputs(manifest: &Manifest, name: &str) -> Option<usize> {
    manifest.layers.iter().find(|layer| layer.name == name).map(|layer| layer.outputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_coco_model_has_epsilon_zero_and_coco_names() {
        let mut checkpoint =
            Checkpoint::parse(include_bytes!("../tests/fixtures/form-zip.pth").to_vec(), names::state_dict).unwrap();
        for (_, tensor) in checkpoint.tensors.iter_mut().filter(|(name, _)| name.contains("box_predictor")) {
            let len = tensor.values.len() / 4 * 91;
            tensor.shape[0] = tensor.shape[0] / 4 * 91;
            tensor.values.resize(len, 0.0);
        }
        let model = import(checkpoint, Some(&official::ALL[0]), Overrides::default()).unwrap();
        assert_eq!((model.settings.epsilon, model.label(90).as_str()), (0.0, "toothbrush"));
    }
}
