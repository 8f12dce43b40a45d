//! The `malod` program.

mod bench;
mod detect;
mod detector;
mod eval;
mod job;
mod model;
mod output;
mod plan;
mod report;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// The system allocator hands large buffers back to the kernel, which then has to zero them for the next layer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about, after_help = "Exit status: 0 done, 1 bad input, 2 usage, 3 the servers aborted.")]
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
    /// Look into a model
    #[command(subcommand)]
    Model(model::ModelCommand),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Detect(args) => detect::run(&args),
        Command::Eval(args) => eval::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Model(command) => model::run(&command),
    };
    result.unwrap_or_else(|error| output::complain(&error).into())
}
