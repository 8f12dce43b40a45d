//! `malod bench`. The inputs are arbitrary: the servers' work does not depend on them.

use crate::{
    detect::MIN_SCORE,
    detector::{Detector, DetectorArgs},
    model::load,
    output::{Output, console, summary},
};
use anyhow::Result;
use clap::{Args, Subcommand};
use malod_core::{
    Secret,
    detector::{Job, PIXEL_BYTES, Plan, resnet50_trunk},
    ops::{self, Filters, Method},
};
use malod_trial::{Cluster, Stats, default_lanes};
use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

#[derive(Args)]
#[command(subcommand_value_name = "WORKLOAD", subcommand_help_heading = "Workloads", disable_help_subcommand = true)]
pub struct BenchArgs {
    #[command(subcommand)]
    workload: Workload,
    /// Write the time and traffic as JSON; - is standard output
    #[arg(long, value_name = "FILE", global = true)]
    stats: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Workload {
    /// ResNet-50 from conv1 to layer4 at 224x224, on 31-bit values
    Resnet50Trunk {
        /// Use this model's trunk, at its calibrated widths
        #[arg(long, value_name = "NAME_OR_FILE")]
        model: Option<PathBuf>,
    },
    /// A padded 3x3 convolution from 256 to 256 channels at 56x56, with truncation
    Conv,
    /// Four million ReLUs with 32-bit comparisons, from shares to shares
    Relu,
    /// A whole detection on a 640x480 picture
    Detect(DetectorArgs),
}

pub fn run(args: &BenchArgs) -> Result<ExitCode> {
    let mut taken = match &args.workload {
        Workload::Resnet50Trunk { model } => model.iter().cloned().collect(),
        Workload::Detect(options) => options.model.files(),
        Workload::Conv | Workload::Relu => Vec::new(),
    };
    let output = args.stats.as_ref().map(|path| Output::create(path, &mut taken)).transpose()?;
    let cluster = || Cluster::new(default_lanes(), None);
    let stats = match &args.workload {
        Workload::Resnet50Trunk { model } => trunk(&mut cluster()?, model.as_deref())?,
        Workload::Conv => conv(&mut cluster()?)?,
        Workload::Relu => relu(&mut cluster()?)?,
        Workload::Detect(options) => detect(options)?,
    };
    let mut console = console(&taken);
    let stages = stats.stages.iter().map(|stage| (stage.name.as_str(), &stage.usage));
    for (name, usage) in stages.chain([("total", &stats.total)]) {
        let _ = writeln!(console, "{name:14} {}", summary(usage));
    }
    output.map(|output| output.write_json(&[stats])).transpose()?;
    Ok(ExitCode::SUCCESS)
}

fn trunk(cluster: &mut Cluster, model: Option<&Path>) -> Result<Stats> {
    const SIDE: usize = 224;
    let mut manifest = if let Some(model) = model { load(model, None)?.manifest } else { resnet50_trunk() };
    manifest.layers.retain(|layer| layer.name.starts_with("backbone.body."));
    let direct = Plan::trunk(&manifest, SIDE, SIDE)?;
    malod_models::choose_winograd(&mut manifest, &direct);
    let plan = Plan::trunk(&manifest, SIDE, SIDE)?;
    let models = cluster.share_model(&manifest, &noise(manifest.values()))?;
    let pixels = cluster.share(&noise(Job::new(SIDE, SIDE).pixels()), PIXEL_BYTES)?;
    Ok(cluster.measure(|server, i| {
        models[i].compare_copies(server)?;
        plan.run(server, &models[i], pixels[i].clone(), &mut |_| ())
    })?)
}

fn conv(cluster: &mut Cluster) -> Result<Stats> {
    let (x, weights, bias) =
        (tensor(cluster, &[56, 56, 256])?, tensor(cluster, &[256, 3, 3, 256])?, tensor(cluster, &[256])?);
    let filters = weights.iter().zip(&bias).map(|(weights, bias)| Filters::new(weights, bias, Method::Winograd));
    let filters = filters.collect::<Result<Vec<_>, _>>()?;
    Ok(cluster.measure(|server, i| ops::convolve(server, &x[i], &filters[i], 1, 1, 32))?)
}

fn relu(cluster: &mut Cluster) -> Result<Stats> {
    let x = tensor(cluster, &[4_000_000])?;
    Ok(cluster.measure(|server, i| ops::relu(server, &x[i], 32))?)
}

fn detect(options: &DetectorArgs) -> Result<Stats> {
    let detector = Detector::start(options, MIN_SCORE)?;
    let job = detector.job(480, 640)?;
    Ok(detector.run(&job, &noise(job.pixels()), &|_| ())?.stats)
}

/// Each server's shares of some noise.
fn tensor(cluster: &mut Cluster, shape: &[usize]) -> Result<Vec<Secret>> {
    let shares = cluster.share(&noise(shape.iter().product()), size_of::<u64>())?;
    Ok(shares.into_iter().map(|flat| flat.reshape(shape)).collect::<Result<_, _>>()?)
}

/// Scattered 16-bit values.
fn noise(len: usize) -> Vec<u64> {
    (0..len as u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48).collect()
}
