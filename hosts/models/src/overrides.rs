//! What a checkpoint's tensors do not hold, from its metadata and the user's settings file.

use anyhow::{Context, Result, anyhow, ensure};
use malod_core::model::{Architecture, Manifest};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

/// Settings that differ from torchvision's. `docs/models.md` describes each key.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    pub labels: Option<Vec<String>>,
    pub epsilon: Option<f64>,
    pub min_size: Option<usize>,
    pub max_size: Option<usize>,
    pub proposals: Option<usize>,
    anchor_sizes: Option<Vec<Vec<f64>>>,
    aspect_ratios: Option<Vec<f64>>,
    pub mean: Option<Vec<f64>>,
    pub std: Option<Vec<f64>>,
    proposal_iou: Option<f64>,
    detection_iou: Option<f64>,
    detections: Option<usize>,
    /// The keys of the user's file.
    #[serde(skip)]
    given: Vec<String>,
}

/// Whether the setting of this name means anything to such a model.
pub fn applies(key: &str, architecture: Architecture) -> bool {
    architecture == Architecture::FasterRcnn
        || ["labels", "epsilon", "min_size", "max_size", "mean", "std"].contains(&key)
}

impl Overrides {
    /// Reads and checks a TOML file.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)?;
        let settings: Self = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            anyhow!("line {line}: {}", error.message().replace(char::is_control, " "))
        })?;
        settings.check()?;
        let keys: BTreeMap<String, IgnoredAny> = toml::from_str(&text)?;
        Ok(Self { given: keys.into_keys().collect(), ..settings })
    }

    /// Fills what is unset from a checkpoint's metadata.
    pub fn or_metadata(mut self, metadata: &HashMap<String, String>) -> Result<Self> {
        fn fill<T: DeserializeOwned>(setting: &mut Option<T>, key: &str, from: &HashMap<String, String>) -> Result<()> {
            if let (None, Some(text)) = (&setting, from.get(key)) {
                *setting = serde_json::from_str(text).with_context(|| format!("metadata entry `{key}`"))?;
            }
            Ok(())
        }
        fill(&mut self.labels, "labels", metadata)?;
        fill(&mut self.min_size, "min_size", metadata)?;
        fill(&mut self.max_size, "max_size", metadata)?;
        fill(&mut self.proposals, "proposals", metadata)?;
        self.check()?;
        Ok(self)
    }

    /// A manifest with these settings and no layers.
    pub fn manifest(&self, architecture: Architecture) -> Result<Manifest> {
        fn array<T: Clone, const N: usize>(key: &str, list: &Option<Vec<T>>, default: [T; N]) -> Result<[T; N]> {
            let exact = |list: Vec<T>| list.try_into().map_err(|_| anyhow!("`{key}` must have {N} entries"));
            list.clone().map_or(Ok(default), exact)
        }
        for key in &self.given {
            ensure!(applies(key, architecture), "the setting `{key}` is only for Faster R-CNN");
        }
        let default = Manifest::default();
        Ok(Manifest {
            architecture,
            anchor_sizes: array("anchor_sizes", &self.anchor_sizes, default.anchor_sizes)?,
            aspect_ratios: self.aspect_ratios.clone().unwrap_or(default.aspect_ratios),
            mean: array("mean", &self.mean, default.mean)?,
            std: array("std", &self.std, default.std)?,
            proposal_iou: self.proposal_iou.unwrap_or(default.proposal_iou),
            detection_iou: self.detection_iou.unwrap_or(default.detection_iou),
            detections: self.detections.unwrap_or(default.detections),
            ..default
        })
    }

    /// Checks that every setting lies in its range.
    pub fn check(&self) -> Result<()> {
        ensure!(self.epsilon.is_none_or(|value| (0.0..1.0).contains(&value)), "`epsilon` must lie between 0 and 1");
        for (key, value) in [("min_size", self.min_size), ("max_size", self.max_size), ("proposals", self.proposals)] {
            ensure!(value != Some(0), "`{key}` must be positive");
        }
        crate::check_labels(self.labels.as_deref().unwrap_or_default())?;
        Ok(self.manifest(Architecture::FasterRcnn)?.check()?)
    }
}
