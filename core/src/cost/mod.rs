//! What a computation will cost, before anything runs.
//!
//! [`estimate`] gives the arithmetic, traffic and memory of each stage of a detection:
//!
//! ```
//! use malod_core::{Distance::Near, cost, detector::{Job, Plan, tiny_detector}};
//!
//! let job = Job { proposals: 30, ..Job::new(64, 96) };
//! let hidden = cost::estimate(&Plan::new(&tiny_detector(), &job)?, 1, Near)?;
//! let revealed = cost::estimate(&Plan::new(&tiny_detector(), &Job { reveal_regions: true, ..job })?, 1, Near)?;
//! assert!(revealed.total().bytes < hidden.total().bytes);
//! # Ok::<(), malod_core::Error>(())
//! ```
//!
//! [`Cost`] is the engine behind it, and prices any other [`ops`](crate::ops):
//!
//! ```
//! use malod_core::{Distance, Holder, Secret, cost::Cost, ops};
//!
//! let (mut cost, x) = (Cost::new(1, Distance::Near), Secret::zeros(Holder::Nobody, &[1000]));
//! ops::multiply(&mut cost, &x, &x, 0)?;
//! assert_eq!((cost.spent().bytes / 1000, cost.spent().rounds), (48, 1));
//! # Ok::<(), malod_core::Error>(())
//! ```
//!
//! Bytes are exact, but for top-k, whose comparisons follow a random shuffle. Memory is an estimate, which leaves
//! out the host's allocator, links and code.

mod engine;
mod memory;
mod protocols;

pub use engine::Cost;

use crate::{
    Distance, Holder, Result, Secret,
    detector::{Plan, Stage, run::Run},
    model::Model,
};
use alloc::vec::Vec;
use core::ops::Add;

/// Arithmetic and traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    /// Ring multiply-adds of one server, its checks included.
    pub multiply_adds: u64,
    /// Bytes that the four servers send in all. Each sends about a quarter.
    pub bytes: u64,
    /// Rounds, one after another: lanes that run side by side count once.
    pub rounds: u64,
}

impl Add for Spent {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            multiply_adds: self.multiply_adds + other.multiply_adds,
            bytes: self.bytes + other.bytes,
            rounds: self.rounds + other.rounds,
        }
    }
}

/// What one stage costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageCost {
    /// The stage.
    pub stage: Stage,
    /// Its arithmetic and traffic.
    pub spent: Spent,
    /// The most bytes that one server holds during it, the model included.
    pub memory: u64,
}

/// What one job costs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Estimate {
    /// The stages, in order. The first includes making keys, and the last includes the output.
    pub stages: Vec<StageCost>,
    /// The bytes of one server's [`Model`], which all its jobs share.
    pub model_memory: u64,
    /// The most bytes that one server holds during [`Model::from_parcel`], without the parcel.
    pub loading_memory: u64,
}

impl Estimate {
    /// The arithmetic and traffic of all stages.
    pub fn total(&self) -> Spent {
        self.stages.iter().map(|stage| stage.spent).fold(Spent::default(), Add::add)
    }

    /// The most bytes that one server holds during the job, the model included.
    pub fn peak_memory(&self) -> u64 {
        self.stages.iter().map(|stage| stage.memory).max().unwrap_or(self.model_memory)
    }
}

/// What [`detect`](crate::detector::detect) will cost on servers with this many lanes. It needs no weights.
pub fn estimate(plan: &Plan, lanes: usize, distance: Distance) -> Result<Estimate> {
    let (model, mut cost) = (Model::from_shapes(plan.manifest.clone())?, Cost::new(lanes, distance));
    let mut run = Run::new(plan, &model, Secret::zeros(Holder::Nobody, &[plan.job.pixels()]))?;
    let (model_memory, order, mut stages) = (memory::model(&plan.manifest), plan.stages(), Vec::new());
    cost.lane.begin_job();
    for &stage in &order {
        run.stage(&mut cost, stage, &mut |_| ())?;
        if Some(&stage) == order.last() {
            cost.lane.output(plan.output_len());
        }
        let (spent, working) = cost.take();
        stages.push(StageCost { stage, spent, memory: model_memory + memory::values(plan, stage) + working });
    }
    Ok(Estimate { stages, model_memory, loading_memory: memory::loading(&plan.manifest) })
}
