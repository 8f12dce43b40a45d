//! `malod plan`: what a detection will cost, before anything runs.

use crate::{
    detect::MIN_SCORE,
    job::{JobArgs, size},
    model::ModelArgs,
    output::{Output, console},
};
use anyhow::Result;
use clap::{Args, builder::RangedU64ValueParser};
use malod_cluster::Settings;
use malod_core::{
    Distance,
    cost::{self, Spent},
    detector::{self, Plan},
};
use malod_pictures::Picture;
use serde::Serialize;
use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

/// Masking, hashing, encrypting and moving one byte of traffic takes about as long as this many multiply-adds.
const WORK_PER_BYTE: f64 = 36.0;
/// What a trial's job takes beyond the servers' data: the program, its links, and what the allocator keeps.
const JOB_OVERHEAD: u64 = 220_000_000;

#[derive(Args)]
pub struct PlanArgs {
    /// A picture to take the size from
    picture: Option<PathBuf>,
    /// The picture's size before it is resized
    #[arg(long, value_name = "WIDTHxHEIGHT", default_value = "640x480", value_parser = size, conflicts_with = "picture")]
    size: [usize; 2],
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    machines: Machines,
    /// Write the figures as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Args, Clone, Copy, Serialize)]
struct Machines {
    /// Threads of each server [default: as in a trial, a quarter of this machine's]
    #[arg(long, value_name = "N", default_value_t = malod_trial::default_lanes(), hide_default_value = true)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    lanes: usize,
    /// Billions of 64-bit multiply-adds a second on each thread
    #[arg(long, value_name = "GMAC/S", default_value_t = 10.0, value_parser = number::<false>)]
    speed: f64,
    /// What each server can send, in Mbit/s
    #[arg(long, value_name = "MBIT/S", default_value_t = 10_000.0, value_parser = number::<false>)]
    bandwidth: f64,
    /// The one-way delay between servers, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = 0.1, value_parser = number::<true>)]
    latency: f64,
}

fn number<const MAY_BE_ZERO: bool>(text: &str) -> Result<f64, String> {
    let least: f64 = if MAY_BE_ZERO { 0.0 } else { 0.001 };
    text.parse::<f64>().ok().filter(|value| (least..=1e9).contains(value)).ok_or(format!("expected {least} to 1e9"))
}

#[derive(Serialize)]
struct Report {
    /// After resizing.
    width: usize,
    height: usize,
    /// `None` for a model that proposes no regions.
    proposals: Option<usize>,
    reveal_regions: bool,
    #[serde(flatten)]
    machines: Machines,
    #[serde(flatten)]
    total: Figures,
    model_memory: u64,
    loading_memory: u64,
    trial_memory: u64,
    stages: Vec<Stage>,
}

#[derive(Serialize)]
struct Stage {
    name: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    multiply_adds: u64,
    bytes_sent: u64,
    rounds: u64,
    peak_memory: u64,
    seconds: f64,
}

impl Machines {
    fn distance(&self) -> Distance {
        Settings::distance(Duration::from_secs_f64(2e-3 * self.latency))
    }

    /// As many as a cluster with the default settings would use. Those beyond its threads only overlap their waits.
    fn job_lanes(&self) -> usize {
        Settings { lanes: self.lanes, ..Settings::default() }.lanes_at(self.distance())
    }

    /// A lane computes, sends and waits in turn, so the three times add up.
    fn figures(self, Spent { multiply_adds, bytes, rounds }: Spent, peak_memory: u64) -> Figures {
        let sent = bytes as f64 / 4.0;
        let computing = (multiply_adds as f64 + WORK_PER_BYTE * sent) / (1e9 * self.speed * self.lanes as f64);
        let seconds = computing + 8.0 * sent / (1e6 * self.bandwidth) + rounds as f64 * self.latency / 1e3;
        Figures { multiply_adds, bytes_sent: bytes, rounds, peak_memory, seconds }
    }
}

pub fn run(args: &PlanArgs) -> Result<ExitCode> {
    let picture = args.picture.as_ref().map(Picture::open).transpose()?;
    let [width, height] = picture.map_or(args.size, |picture| [picture.width(), picture.height()]);
    let (model, machines) = (args.model.load()?, args.machines);
    let job = args.job.job(&model, height, width, MIN_SCORE);
    let plan = Plan::new(&model.manifest, &job)?;
    let estimate = cost::estimate(&plan, machines.job_lanes(), machines.distance())?;

    // While a trial's servers load, it also holds the weights and the one share of them that is written out.
    let sharing = 4 * estimate.loading_memory + 2 * size_of_val(&model.weights[..]) as u64;
    let stage = |cost: &cost::StageCost| Stage {
        name: cost.stage.to_string(),
        figures: machines.figures(cost.spent, cost.memory),
    };
    let report = Report {
        width: job.width,
        height: job.height,
        proposals: plan.stages().contains(&detector::Stage::Proposals).then_some(job.proposals),
        reveal_regions: job.reveal_regions,
        machines,
        total: machines.figures(estimate.total(), estimate.peak_memory()),
        model_memory: estimate.model_memory,
        loading_memory: estimate.loading_memory,
        trial_memory: sharing.max(4 * estimate.peak_memory() + JOB_OVERHEAD),
        stages: estimate.stages.iter().map(stage).collect(),
    };

    let mut taken = [args.model.files(), args.picture.iter().cloned().collect()].concat();
    if let Some(path) = &args.json {
        Output::create(path, &mut taken)?.write_json(&report)?;
    }
    match print(&report, &mut console(&taken)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Report { width, height, proposals, machines: Machines { lanes, speed, bandwidth, latency }, .. } = report;
    let (megabytes, regions) = (|bytes: u64| bytes as f64 / 1e6, if report.reveal_regions { "open" } else { "secret" });
    let proposals = proposals.map(|count| format!(", with {count} {regions} proposals")).unwrap_or_default();
    writeln!(out, "Resized to {width}x{height}{proposals}.")?;
    let raised = Some(report.machines.job_lanes()).filter(|raised| raised != lanes);
    let raised = raised.map(|raised| format!(", so {raised} lanes")).unwrap_or_default();
    writeln!(out, "Each server: {lanes} x {speed} GMAC/s, {bandwidth} Mbit/s, {latency} ms one way{raised}.\n")?;
    writeln!(out, "{:14} {:>9} {:>10} {:>7} {:>9} {:>9}", "stage", "GMAC", "MB sent", "rounds", "peak MB", "seconds")?;
    let rows = report.stages.iter().map(|stage| (&stage.name[..], &stage.figures));
    for (name, &Figures { multiply_adds, bytes_sent, rounds, peak_memory, seconds }) in
        rows.chain([("total", &report.total)])
    {
        let (work, sent, memory) = (multiply_adds as f64 / 1e9, megabytes(bytes_sent), megabytes(peak_memory));
        writeln!(out, "{name:14} {work:>9.2} {sent:>10.1} {rounds:>7} {memory:>9.0} {seconds:>9.2}")?;
    }
    let [model, loading, trial] = [report.model_memory, report.loading_memory, report.trial_memory].map(megabytes);
    writeln!(out, "\nTraffic is that of all four servers; GMAC and memory are those of one.")?;
    writeln!(out, "The model takes {model:.0} MB of each peak, and {loading:.0} MB while it loads.")?;
    writeln!(out, "A trial, with all four servers in one process, peaks at about {trial:.0} MB.")
}
