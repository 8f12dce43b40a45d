//! `malod bench`: four processes over TLS on loopback. The inputs are arbitrary, as the work does not depend on them.

mod processes;
mod work;

use crate::{
    detect::MIN_SCORE,
    job::{JobArgs, size},
    model::{ModelArgs, load},
    output::{Output, console, summary},
};
use anyhow::Result;
use clap::{Args, Subcommand, builder::RangedU64ValueParser};
use malod_core::{
    detector::{Plan, resnet50_trunk},
    model::Manifest,
};
use malod_kernels::{Backend, Filter, Geometry, convolve};
use malod_trial::{Recorder, Stats, default_lanes};
use std::{hint::black_box, io::Write, path::PathBuf, process::ExitCode};
use work::{TRUNK_SIDE, Work, noise};

#[derive(Args)]
#[command(subcommand_value_name = "WORKLOAD", subcommand_help_heading = "Workloads", disable_help_subcommand = true)]
pub struct BenchArgs {
    #[command(subcommand)]
    workload: Workload,
    /// Threads of each server [default: a quarter of this machine's]
    #[arg(long, value_name = "N", global = true, default_value_t = default_lanes(), hide_default_value = true)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    lanes: usize,
    /// Write the time and traffic as JSON; - is standard output
    #[arg(long, value_name = "FILE", global = true)]
    stats: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Workload {
    /// ResNet-50 from conv1 to layer4 at 224x224
    Resnet50Trunk {
        /// The width of every layer. Calibration gives 25 to a ResNet-50 trained on COCO
        #[arg(long, value_name = "N", default_value_t = 25, conflicts_with = "model")]
        bits: u32,
        /// Use this model's trunk, at its calibrated widths
        #[arg(long, value_name = "NAME_OR_FILE")]
        model: Option<PathBuf>,
        /// Let the servers know the weights
        #[arg(long)]
        public_model: bool,
    },
    /// A padded 3x3 convolution from 256 to 256 channels at 56x56, with truncation
    Conv,
    /// Four million ReLUs with 32-bit comparisons, from shares to shares, in place
    Relu,
    /// A whole detection
    Detect {
        /// The picture's size before it is resized
        #[arg(long, value_name = "WIDTHxHEIGHT", default_value = "640x480", value_parser = size)]
        size: [usize; 2],
        #[command(flatten)]
        model: ModelArgs,
        #[command(flatten)]
        job: JobArgs,
    },
    /// A product of 1024x1024 matrices modulo 2^64, on one core and with no servers
    Gemm,
    /// One of the four processes
    #[command(hide = true)]
    Server,
}

pub fn run(args: &BenchArgs) -> Result<ExitCode> {
    let mut taken = match &args.workload {
        Workload::Resnet50Trunk { model, .. } => model.iter().cloned().collect(),
        Workload::Detect { model, .. } => model.files(),
        _ => Vec::new(),
    };
    let output = args.stats.as_ref().map(|path| Output::create(path, &mut taken)).transpose()?;
    let (stats, remark) = match &args.workload {
        Workload::Server => return processes::serve().map(|()| ExitCode::SUCCESS),
        Workload::Gemm => gemm(),
        Workload::Conv => on_servers(&Work::Conv, args.lanes)?,
        Workload::Relu => on_servers(&Work::Relu, args.lanes)?,
        Workload::Resnet50Trunk { bits, model, public_model } => {
            let manifest = if let Some(model) = model { load(model, None)?.manifest } else { resnet50_trunk(*bits) };
            on_servers(&trunk(Manifest { public: *public_model, ..manifest })?, args.lanes)?
        }
        Workload::Detect { size: [width, height], model, job } => {
            let model = malod_models::Model { weights: Vec::new(), ..model.load()? };
            let job = job.job(&model, *height, *width, MIN_SCORE);
            Plan::new(&model.manifest, &job)?;
            on_servers(&Work::Detect(model.manifest, job), args.lanes)?
        }
    };
    let mut console = console(&taken);
    let stages = stats.stages.iter().map(|stage| (stage.name.as_str(), &stage.usage));
    for (name, usage) in stages.chain([("total", &stats.total)]) {
        let _ = writeln!(console, "{name:14} {}", summary(usage));
    }
    let _ = writeln!(console, "{remark}, on {} kernels", Backend::best().name());
    output.map(|output| output.write_json(&[stats])).transpose()?;
    Ok(ExitCode::SUCCESS)
}

fn on_servers(work: &Work, lanes: usize) -> Result<(Stats, String)> {
    let (stats, memory) = processes::run(work, lanes)?;
    let memory = memory.map(|bytes| format!(" of at most {} MB", bytes / 1_000_000)).unwrap_or_default();
    Ok((stats, format!("Four processes{memory} over TLS")))
}

fn trunk(mut manifest: Manifest) -> Result<Work> {
    manifest.layers.retain(|layer| layer.name.starts_with("backbone.body."));
    let direct = Plan::trunk(&manifest, TRUNK_SIDE, TRUNK_SIDE)?;
    malod_models::choose_winograd(&mut manifest, &direct);
    Ok(Work::Trunk(manifest))
}

/// The right-hand matrix is packed beforehand, as a layer's weights are.
fn gemm() -> (Stats, String) {
    const SIDE: usize = 1024;
    let matrix = noise(SIDE * SIDE);
    let (filter, recorder) = (Filter::from_matrix(&matrix, SIDE, SIDE), Recorder::start());
    black_box(convolve(&Geometry::matrix(SIDE, SIDE), &[&matrix], 0..SIDE, &filter, 0..SIDE));
    let stats = Recorder::finish([(recorder, Default::default())]);
    let rate = SIDE.pow(3) as f64 / stats.total.cpu_seconds / 1e9;
    (stats, format!("{rate:.1} GMAC/s"))
}
