//! The four servers on separate machines, and their clients. Every link is TLS 1.3 between pinned keys.
//!
//! A [`Config`] is the public `cluster.toml`; an [`Identity`] is one party's key. An operator runs a [`Node`].
//! Owners and clients use a [`Client`]:
//!
//! ```no_run
//! use malod_cluster::{Client, Config, Identity};
//! use malod_core::detector::Job;
//!
//! let config = Config::read("cluster.toml".as_ref())?;
//! let client = Client::new(&config, &Identity::read("client".as_ref())?);
//! let model = client.model("people")?;
//! let job = Job { proposals: 150, ..Job::new(320, 426) };
//! let grey = vec![32768; job.pixels()];
//! for detection in client.detect(&model, &job, &grey, &|stage| eprintln!("{stage}"))?.detections {
//!     println!("class {} at {:?}", detection.label, detection.bounds);
//! }
//! # anyhow::Ok(())
//! ```

mod channel;
mod client;
mod config;
mod failure;
mod identity;
mod lane;
mod mesh;
mod server;
mod store;
mod tls;
pub mod wire;

pub use {
    channel::Channel,
    client::{Client, Health, RemoteModel, Sighting, Watch},
    config::{Config, Member, Role, ServerEntry, Settings},
    failure::{Failure, Kind},
    identity::{Identity, PublicKey},
    mesh::mesh,
    server::{Hooks, Node, Options},
    store::parse as parse_stored,
};

use malod_core::rand_core::SeedableRng;
use rand_chacha::ChaCha20Rng;

/// A generator seeded by the operating system.
pub fn fresh_rng() -> Result<ChaCha20Rng, Failure> {
    let mut seed = zeroize::Zeroizing::new([0; 32]);
    getrandom::fill(&mut *seed).map_err(|error| Failure::aborted(format!("there is no randomness: {error}")))?;
    Ok(ChaCha20Rng::from_seed(*seed))
}

/// Runs `work` on every input at once.
fn at_once<I: Send, T: Send>(inputs: impl IntoIterator<Item = I>, work: impl Fn(I) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| work(input))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|p| std::panic::resume_unwind(p))).collect()
    })
}
