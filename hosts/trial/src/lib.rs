//! Four servers inside one process: the real protocol over in-memory links.
//!
//! One process holds every share, so this protects nothing. It is for trials, benchmarks and tests.

mod cluster;
mod fault;
mod link;
mod servers;
mod stats;
mod threads;

pub use cluster::{Cluster, Outcome};
pub use fault::{Damage, Fault};
pub use link::mesh;
pub use servers::{Servers, first_cause, run_servers};
pub use stats::{Recorder, Sent, StageStats, Stats, Usage};
pub use threads::{Threads, cores, default_lanes};
