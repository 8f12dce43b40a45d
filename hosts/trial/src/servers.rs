//! One job on four servers.

use crate::{Threads, mesh, threads::on_four};
use malod_core::{Distance, Error, Link, Result, Server, ServerId, rand_core::SeedableRng};
use rand_chacha::ChaCha20Rng;
use std::{sync::Arc, time::Duration};

/// How to start four servers.
pub struct Servers<'a> {
    /// How many lanes each has.
    pub lanes: usize,
    /// How far apart they take themselves to be.
    pub distance: Distance,
    /// How long each waits for a peer.
    pub timeout: Duration,
    /// What they agree on before they start.
    pub job: &'a [u8],
    /// Replaces each link of each server, to record or to damage what it carries.
    pub wrap: &'a dyn Fn(ServerId, Box<dyn Link>) -> Box<dyn Link>,
}

impl Default for Servers<'_> {
    fn default() -> Self {
        Self { lanes: 1, distance: Distance::Near, timeout: Duration::from_secs(600), job: &[], wrap: &|_, link| link }
    }
}

impl Servers<'_> {
    /// Connects the servers and runs `work` on each. All their randomness comes from `seed`.
    pub fn run<T: Send>(&self, seed: u64, work: impl Fn(&mut Server) -> Result<T> + Sync) -> [Result<T>; 4] {
        self.run_with(&mut ChaCha20Rng::seed_from_u64(seed), work)
    }

    pub(crate) fn run_with<T: Send>(
        &self,
        rng: &mut ChaCha20Rng,
        work: impl Fn(&mut Server) -> Result<T> + Sync,
    ) -> [Result<T>; 4] {
        let mut servers = ServerId::ALL.map(|id| (id, Vec::new(), ChaCha20Rng::from_rng(rng)));
        for _ in 0..self.lanes {
            for ((id, links, _), link) in servers.iter_mut().zip(mesh(self.timeout)) {
                links.push((self.wrap)(*id, link));
            }
        }
        let (job, distance) = (self.job, self.distance);
        on_four(servers, |(id, links, mut rng)| {
            work(&mut Server::connect(id, links, distance, Arc::new(Threads), &mut rng, job)?)
        })
    }
}

/// Runs `work` on four honest servers.
///
/// # Panics
/// If they cannot connect, as with no lanes.
pub fn run_servers<T: Send>(seed: u64, lanes: usize, work: impl Fn(&mut Server) -> T + Sync) -> [T; 4] {
    let results = Servers { lanes, ..Servers::default() }.run(seed, |server| Ok(work(server)));
    results.map(|result| result.expect("honest servers connect"))
}

/// All four results, or the error that the others followed from: a server that aborts also closes its links.
pub fn first_cause<T>(results: [Result<T>; 4]) -> Result<[T; 4]> {
    let errors = results.iter().filter_map(|result| result.as_ref().err());
    match errors.min_by_key(|error| matches!(error, Error::Link(_) | Error::Aborted)) {
        Some(error) => Err(error.clone()),
        None => Ok(results.map(|result| result.expect("no server failed"))),
    }
}
