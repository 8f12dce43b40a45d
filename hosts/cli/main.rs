//! The `malod` program.

mod bench;
mod camera;
mod cluster;
mod detect;
mod detector;
mod eval;
mod job;
mod model;
mod output;
mod plan;
mod report;
mod send;
mod serve;
mod watch;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// The system allocator hands large buffers back to the kernel, which then has to zero them for the next layer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "Exit status: 0 done, 1 bad input, 2 usage, 3 the servers aborted or are unreachable."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find objects in pictures
    Detect(detect::DetectArgs),
    /// Measure average precision on a COCO or Pascal VOC data set
    Eval(eval::EvalArgs),
    /// Measure the time and traffic of a fixed workload
    Bench(bench::BenchArgs),
    /// Predict the work, traffic, memory and time of a detection
    Plan(plan::PlanArgs),
    /// Look into a model, or manage those of a cluster
    #[command(subcommand)]
    Model(model::ModelCommand),
    /// Make a key for a server, an owner or a client
    Keygen(cluster::KeygenArgs),
    /// Set a cluster up
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Run one of a cluster's servers
    Serve(serve::ServeArgs),
    /// Check a cluster's links, versions, settings and models
    Status(cluster::ClusterArgs),
    /// Set a camera up, or act as one
    #[command(subcommand)]
    Camera(camera::CameraCommand),
    /// Receive the results of cameras that name you as their viewer
    Watch(watch::WatchArgs),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    if !malod_kernels::self_check() {
        let backend = malod_kernels::Backend::best().name();
        return output::complain(&anyhow::anyhow!("the {backend} kernels give wrong results on this CPU")).into();
    }
    let result = match command {
        Command::Detect(args) => detect::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Model(command) => model::run(&command),
        Command::Keygen(args) => cluster::keygen(&args),
        Command::Cluster(command) => cluster::run(&command),
        Command::Serve(args) => serve::run(&args),
        Command::Camera(command) => camera::run(&command),
        Command::Watch(args) => watch::run(&args),
        Command::Status(args) => cluster::status(&args),
    };
    result.unwrap_or_else(|error| output::complain(&error).into())
}
