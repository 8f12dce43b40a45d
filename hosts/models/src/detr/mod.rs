//! Imports DETR from a folder as `transformers` saves it.

mod config;
mod tensors;

use crate::{Model, checkpoint::Checkpoint, hub::File, overrides::Overrides, prepare};
use anyhow::{Context, Result};
use config::Config;
use malod_core::model::{Architecture, Manifest};
use std::{io::ErrorKind, path::Path};

const CONFIG: &str = "config.json";
const PREPROCESSOR: &str = "preprocessor_config.json";
const WEIGHTS: &str = "model.safetensors";

/// What a model's folder holds.
pub const FILES: [File; 3] = [
    File { name: CONFIG, required: true },
    File { name: PREPROCESSOR, required: false },
    File { name: WEIGHTS, required: true },
];

/// The model in `folder`. The user's `overrides` come before its own settings.
pub fn import(folder: &Path, mut overrides: Overrides) -> Result<Model> {
    let read = |name| std::fs::read(folder.join(name));
    let config = Config::parse(&read(CONFIG).context(CONFIG)?).context(CONFIG)?;
    overrides.labels = overrides.labels.or(config.labels);
    overrides.check().context(CONFIG)?;
    match read(PREPROCESSOR) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        bytes => config::preprocessing(&bytes.context(PREPROCESSOR)?, &mut overrides).context(PREPROCESSOR)?,
    }
    let manifest =
        Manifest { detections: config.queries, ..overrides.manifest(Architecture::Detr { heads: config.heads })? };
    let mut tensors = Checkpoint::parse(read(WEIGHTS).context(WEIGHTS)?, tensors::names).context(WEIGHTS)?.tensors;
    tensors::to_linear_layers(&mut tensors, config.heads);
    prepare(tensors, manifest, overrides)
}
