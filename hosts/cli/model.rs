//! Choosing a model, and `malod model inspect`.

use crate::output::{note, printable};
use anyhow::Result;
use clap::{Args, Subcommand};
use malod_core::fixed::FRACTION;
use malod_models::{Model, STARTER};
use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

#[derive(Args, Clone, Debug)]
pub struct ModelArgs {
    /// starter (finds people), coco, coco-v2, a checkpoint file, or a DETR folder or Hugging Face name
    #[arg(long, value_name = "NAME_OR_FILE", default_value = STARTER)]
    pub model: PathBuf,
    /// A TOML file with the model's label names, anchors and other settings
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Let the servers know the weights, which is faster; pictures and results stay secret
    #[arg(long)]
    public_model: bool,
}

impl ModelArgs {
    /// Imports the model, downloading it if need be.
    pub fn load(&self) -> Result<Model> {
        let mut model = load(&self.model, self.settings.as_deref())?;
        model.manifest.public = self.public_model;
        Ok(model)
    }

    /// The files that no output may overwrite.
    pub fn files(&self) -> Vec<PathBuf> {
        malod_models::files(&self.model).into_iter().chain(self.settings.clone()).collect()
    }
}

#[derive(Subcommand)]
pub enum ModelCommand {
    /// Print what is assumed about a model, and each layer's headroom
    Inspect {
        /// starter, coco, coco-v2, a checkpoint file, or a DETR folder or Hugging Face name
        #[arg(value_name = "NAME_OR_FILE", default_value = STARTER)]
        model: PathBuf,
        /// A TOML file with the model's label names, anchors and other settings
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
    },
    #[command(flatten)]
    Remote(crate::cluster::RemoteCommand),
}

pub fn run(command: &ModelCommand) -> Result<ExitCode> {
    let (model, settings) = match command {
        ModelCommand::Inspect { model, settings } => (model, settings),
        ModelCommand::Remote(command) => return crate::cluster::model(command),
    };
    match inspect(&load(model, settings.as_deref())?, &mut io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Loads a model, with a progress bar for a download.
pub fn load(model: &Path, settings: Option<&Path>) -> Result<Model> {
    const BAR: u64 = 30;
    let mut drawn = false;
    let loaded = malod_models::load(model, settings, &mut |bytes, total| {
        if io::stderr().is_terminal() {
            let bar = "#".repeat(total.map_or(0, |total| BAR * bytes / total.max(bytes)) as usize);
            note(format_args!("\rDownloading [{bar:0$}] {1} MB", BAR as usize, bytes / 1_000_000));
        } else if !drawn {
            note("Downloading the model");
        }
        drawn = true;
    });
    if drawn {
        note("\n");
    }
    loaded
}

/// Writes the settings as a settings file would hold them, and the layers as its comments.
fn inspect(model: &Model, out: &mut impl Write) -> io::Result<()> {
    let Model { manifest, settings, weights, peaks } = model;
    let (layers, values, classes) = (manifest.layers.len(), weights.len(), model.classes());
    writeln!(out, "# {layers} layers, {values} weights, {classes} labels.")?;
    writeln!(out, "# These settings are assumed. To change any, put it in a file for --settings.")?;
    let entries = [
        ("labels", serde_json::json!(settings.labels)),
        ("min_size", settings.min_size.into()),
        ("max_size", settings.max_size.into()),
        ("proposals", settings.proposals.into()),
        ("epsilon", settings.epsilon.into()),
        ("mean", manifest.mean.into()),
        ("std", manifest.std.into()),
        ("anchor_sizes", manifest.anchor_sizes.to_vec().into()),
        ("aspect_ratios", manifest.aspect_ratios.clone().into()),
        ("proposal_iou", manifest.proposal_iou.into()),
        ("detection_iou", manifest.detection_iou.into()),
        ("detections", manifest.detections.into()),
    ];
    for (key, value) in entries.into_iter().filter(|(key, _)| malod_models::applies(key, manifest.architecture)) {
        writeln!(out, "{key} = {}", printable(value))?;
    }
    writeln!(out, "\n# {:42} {:>14} {:>10} {:>4} {:>9}", "layer", "shape", "peak", "bits", "headroom")?;
    for (layer, peak) in manifest.layers.iter().zip(peaks) {
        let shape = format!("{}x{}x{2}x{2}", layer.outputs, layer.inputs, layer.kernel);
        let headroom = f64::from(layer.bits - 1 - FRACTION).exp2() / peak;
        writeln!(out, "# {:42} {shape:>14} {peak:>10.2} {:>4} {headroom:>8.0}x", layer.name, layer.bits)?;
    }
    Ok(())
}
