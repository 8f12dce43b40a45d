//! Every form of a checkpoint gives the same model, and every bad one gives one clear line.

use anyhow::Result;
use malod_core::fixed::FRACTION;
use malod_models::Model;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use std::{collections::BTreeMap, fs, path::Path};

const CLEAN: &str = "tests/fixtures/clean.safetensors";
const STEM: &str = "backbone.body.conv1.weight";

/// Shapes and values by name.
type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

fn load(path: impl AsRef<Path>) -> Result<Model> {
    malod_models::load(path.as_ref(), None, &mut |_, _| ())
}

fn load_with(model: &[u8], settings: &str) -> Result<Model> {
    let folder = tempfile::tempdir()?;
    let paths = ["given.model", "given.toml"].map(|name| folder.path().join(name));
    fs::write(&paths[0], model)?;
    fs::write(&paths[1], settings)?;
    malod_models::load(&paths[0], Some(&paths[1]), &mut |_, _| ())
}

/// The clean file after an edit.
fn edited(edit: impl FnOnce(&mut Tensors)) -> Vec<u8> {
    let bytes = fs::read(CLEAN).unwrap();
    let floats = |view: &TensorView| view.data().as_chunks().0.iter().map(|&b| f32::from_le_bytes(b)).collect();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let kept = file.iter().filter(|(_, view)| view.dtype() == Dtype::F32);
    let mut tensors = kept.map(|(name, view)| (name.to_owned(), (view.shape().to_vec(), floats(&view)))).collect();
    edit(&mut tensors);
    let data: Vec<Vec<u8>> =
        tensors.values().map(|(_, all)| all.iter().flat_map(|v| v.to_le_bytes()).collect()).collect();
    let views = tensors.iter().zip(&data);
    let views =
        views.map(|((name, (shape, _)), data)| (name, TensorView::new(Dtype::F32, shape.clone(), data).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

fn scaled(name: &str, factor: f32) -> Vec<u8> {
    edited(|tensors| tensors.get_mut(name).unwrap().1.iter_mut().for_each(|value| *value *= factor))
}

#[track_caller]
fn assert_refused(model: &[u8], settings: &str, cause: &str) {
    let error = format!("{:#}", load_with(model, settings).err().expect(cause));
    assert!(error.contains("given.") && error.contains(cause) && !error.contains(char::is_control), "{cause}: {error}");
}

#[test]
fn every_form_gives_the_clean_files_model() -> Result<()> {
    let clean = load(CLEAN)?;
    let paths = fs::read_dir("tests/fixtures")?.map(|entry| entry.unwrap().path());
    let forms: Vec<_> = paths.filter(|path| path.to_string_lossy().contains("form-")).collect();
    assert_eq!(forms.len(), 6);
    for path in forms {
        let model = load(&path)?;
        assert!(model.manifest == clean.manifest && model.weights == clean.weights, "{path:?}");
    }
    Ok(())
}

#[test]
fn the_starter_has_its_own_settings_and_headroom_in_every_layer() -> Result<()> {
    let Model { manifest, settings, peaks, .. } = load("starter")?;
    assert_eq!((settings.min_size, settings.max_size, settings.proposals), (320, 640, 150));
    for (layer, peak) in manifest.layers.iter().zip(peaks) {
        assert!(peak > 0.0 && 16.0 * peak < f64::from(layer.bits - 1 - FRACTION).exp2(), "{layer:?}");
    }
    Ok(())
}

#[test]
fn damaged_files_are_refused() -> Result<()> {
    assert_refused(b"", "", "empty");
    assert_refused(b"<html>Not found</html>", "", "neither");
    assert_refused(b"version https://git-lfs.github.com/spec/v1\n", "", "git lfs pull");
    for name in ["clean.safetensors", "form-zip.pth", "form-legacy-old-names.pth"] {
        let bytes = fs::read(Path::new("tests/fixtures").join(name))?;
        for len in [20, bytes.len() / 2, bytes.len() - 30] {
            assert_refused(&bytes[..len], "", "damaged");
        }
    }
    assert!(format!("{:#}", load("absent.pth").err().unwrap()).starts_with("absent.pth: "));
    Ok(())
}

#[test]
fn no_tensor_may_be_missing() {
    let mut names = Vec::new();
    edited(|tensors| names.extend(tensors.keys().cloned()));
    for name in names {
        assert_refused(&edited(|tensors| drop(tensors.remove(&name))), "", "missing");
    }
}

#[test]
fn unexpected_misshapen_and_non_finite_tensors_are_named() {
    for (name, shape, cause) in [
        ("rpn.head.scale", vec![4], "\"rpn.head.scale\" is unexpected"),
        ("rpn.head.conv.bias", vec![4], "two names"),
        ("rpn.\x1b[2J.weight", vec![4, 4], "is unexpected"),
        ("rpn.head.cls_logits.bias", vec![4], "\"rpn.head.cls_logits.bias\" has shape [4]"),
        (STEM, vec![4, 1, 7, 7], "backbone.body.conv1 has shape"),
        (STEM, vec![4, 3, 7], "backbone.body.conv1 has an unsupported shape"),
        (STEM, vec![0, 3, 7, 7], "is empty"),
    ] {
        let tensor = (shape.clone(), vec![0.5; shape.iter().product()]);
        assert_refused(&edited(|tensors| drop(tensors.insert(name.into(), tensor))), "", cause);
    }
    for factor in [f32::NAN, f32::INFINITY] {
        assert_refused(&scaled(STEM, factor), "", "conv1.weight\": holds a NaN or an infinity");
    }
    assert_refused(&scaled("backbone.body.bn1.running_var", -1.0), "", "backbone.body.bn1 has a variance");
}

#[test]
fn other_models_are_named() {
    for line in include_str!("fixtures/other-models.txt").lines() {
        let (kind, names) = line.split_once(' ').unwrap();
        let other = names.split(' ').map(|name| (name.into(), (vec![1, 1], vec![0.0]))).collect();
        assert_refused(&edited(|tensors| *tensors = other), "", kind);
    }
}

#[test]
fn a_model_scaled_until_it_overflows_is_refused_by_layer() {
    for layer in ["backbone.body.conv1", "backbone.body.layer3.0.conv1", "roi_heads.box_head.fc7"] {
        let scaled = |power| scaled(&format!("{layer}.weight"), 2f32.powi(power));
        assert!(load_with(&scaled(10), "").is_ok());
        for power in [21, 23, 25, 40] {
            assert_refused(&scaled(power), "", &format!("{layer} overflows"));
        }
    }
}

#[test]
fn settings_replace_the_defaults() -> Result<()> {
    let text = "\u{feff}labels = ['none', 'cat', 'dog', 'été']\r\nepsilon = 0.1\r\nmin_size = 99\r\nmax_size = 199\r\n\
        proposals = 7\nanchor_sizes = [[8], [16], [32], [64], [128]]\naspect_ratios = [1, 2, 3]\nmean = [0, 0, 0]\n\
        std = [1, 1, 1]\nproposal_iou = 0.6\ndetection_iou = 0.4\ndetections = 5";
    let (model, default) = (load_with(&fs::read(CLEAN)?, text)?, load(CLEAN)?);
    let Model { manifest: m, settings: s, weights, .. } = &model;
    assert_eq!([model.label(3), default.label(3)], ["été", "3"]);
    assert_eq!((s.min_size, s.max_size, s.proposals, m.detections), (99, 199, 7, 5));
    assert_eq!([m.anchor_sizes[4][0], m.aspect_ratios[2], m.mean[0], m.std[0]], [128.0, 3.0, 0.0, 1.0]);
    assert_eq!([m.proposal_iou, m.detection_iou], [0.6, 0.4]);
    assert!(*weights != default.weights);
    Ok(())
}

#[test]
fn bad_settings_are_refused() -> Result<()> {
    for (settings, cause) in [
        ("\nminsize = 3", "line 2: unknown field `minsize`"),
        ("epsilon = 0,001", "line 1"),
        ("epsilon = nan", "`epsilon`"),
        ("proposals = 0", "`proposals`"),
        ("mean = [0.5]", "`mean` must have 3"),
        ("mean = [123.7, 116.3, 103.5]", "mean"),
        ("labels = ['cat', 'dog', 'bird']", "3 names for 4 classes"),
        ("labels = [\"\\u001b[2J\"]", "control character"),
        ("aspect_ratios = [1]", "3 anchors a cell, not 1"),
    ] {
        assert_refused(&fs::read(CLEAN)?, settings, cause);
    }
    Ok(())
}
