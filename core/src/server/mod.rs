//! One of the four servers: the engine that computes on shares.
//!
//! Bottom up: `ring`, `keys`, `jmp`; `summed`, `reshare` and `dealt`; then the protocols `compare`, `select`,
//! `arithmetic`, `relu`, `weighted`, `public`, `top_k` and `greedy`, which `primitives` offers to the rest of the crate.
//! `trade` chooses between their forms.

mod arithmetic;
mod compare;
mod dealt;
pub(crate) mod greedy;
mod jmp;
pub(crate) mod keys;
mod primitives;
pub(crate) mod public;
mod relu;
mod reshare;
pub(crate) mod ring;
mod select;
pub(crate) mod summed;
pub(crate) mod top_k;
pub(crate) mod trade;
pub(crate) mod weighted;

use crate::{
    Distance, Error, Holder, Link, Message, Result, Secret, ServerId, Task, Workers,
    client::{Digests, Parcel},
    error::ensure,
};
use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::ops::Range;
use jmp::Lane;
use keys::Keys;
use rand_core::CryptoRng;
use ring::{Shares, Terms};

/// Changes whenever servers of two versions could no longer work together.
pub const PROTOCOL: u8 = 5;

/// What a server has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Bytes handed to its links.
    pub bytes_sent: u64,
    /// Rounds, one after another: lanes that run side by side count once.
    pub rounds: u64,
}

/// One server for the length of one job. Pass it to anything that takes an [`Engine`](crate::Engine).
///
/// All four servers must make the same calls in the same order. After a failed check it begins no round, and
/// its keys are wiped when it is dropped.
pub struct Server {
    lanes: Vec<Lane>,
    workers: Arc<dyn Workers>,
    job: keys::Hash,
}

impl Server {
    /// Agrees with the other three servers on `job`, any bytes that describe it, and makes fresh keys. Two rounds.
    ///
    /// Each link is a lane that one worker drives. All four servers need the same number, joined in the same order,
    /// and the same `distance`.
    pub fn connect(
        id: ServerId,
        mut links: Vec<Box<dyn Link>>,
        distance: Distance,
        workers: Arc<dyn Workers>,
        rng: &mut impl CryptoRng,
        job: &[u8],
    ) -> Result<Self> {
        ensure!(!links.is_empty(), "a server needs at least one link");
        let job = job_hash(job, links.len(), distance);
        let (keys, traffic) = keys::agree_on_keys(id, &mut *links[0], rng, &job)?;
        let failed = Arc::default();
        let lane = |(lane, link)| {
            Lane::new(id, distance, Box::new(Keys::for_lane(id, &keys, lane)), link, Arc::clone(&failed))
        };
        let lanes = links.into_iter().enumerate().map(lane);
        let mut server = Self { lanes: lanes.collect(), workers, job };
        server.lane().traffic = traffic;
        Ok(server)
    }

    /// Which server this is.
    pub fn id(&self) -> ServerId {
        self.lanes[0].id
    }

    /// Whether `job` is what the four servers agreed on.
    pub fn agreed_on(&self, job: &[u8]) -> bool {
        self.job == job_hash(job, self.lanes.len(), self.lanes[0].distance)
    }

    /// What this server has sent so far.
    pub fn traffic(&self) -> Traffic {
        let bytes_sent = self.lanes.iter().map(|lane| lane.traffic.bytes_sent).sum();
        Traffic { bytes_sent, rounds: self.lanes.iter().map(|lane| lane.traffic.rounds).max().unwrap_or(0) }
    }

    /// A client's input as a flat tensor, once the holders of each share have compared their copies. One round.
    ///
    /// Values shared in fewer than eight bytes are right only in those low bytes.
    pub fn input(&mut self, parcel: &Parcel) -> Result<Secret> {
        ensure!(!parcel.is_public(), "an input must be shared");
        self.compare_copies(&parcel.digests())?;
        Ok(parcel.reader()(parcel.len()))
    }

    /// Checks that the other servers hold the same copies of the shares behind `digests`.
    pub(crate) fn compare_copies(&mut self, digests: &Digests) -> Result<()> {
        let id = self.id();
        (digests.server == id).then_some(()).ok_or(Error::ForeignShares)?;
        self.lane().compare("their copies of a share", &keys::for_each_peer(id, b"malod copies", &digests.shares))
    }

    /// Freshly randomised shares of `x`, for [`client::open`](crate::client::open). One round, 32 bytes a value.
    pub fn output(&mut self, x: &Secret) -> Result<Vec<u8>> {
        x.expect_holder(Holder::Server(self.id()))?;
        // The zero terms carry masks from one pair's shares to the other's.
        let terms = Terms([ring::half(ring::slices(&x.parts)), vec![0; x.len()], Vec::new()]);
        Ok(bytemuck::cast_slice(&self.lane().reshare(Message::Product, terms, 64)?.concat()).to_vec())
    }

    fn lane(&mut self) -> &mut Lane {
        &mut self.lanes[0]
    }

    fn flat(&self, shares: Shares<u64>) -> Secret {
        Secret { holder: Holder::Server(self.id()), shape: vec![shares[0].len()], parts: shares.into() }
    }

    /// Splits the lanes into engines, of which the first gets `first` and the others one each, and runs job j on engine
    /// j mod their number. A failure closes every link.
    fn fork<J: Send>(
        &mut self,
        jobs: Vec<J>,
        first: usize,
        run: impl Fn(&mut Self, J) -> Result<()> + Sync,
    ) -> Result<()> {
        let (workers, job, count) = (self.workers.clone(), self.job, jobs.len().min(self.lanes.len() + 1 - first));
        let rounds = self.traffic().rounds;
        self.lanes.iter_mut().for_each(|lane| lane.traffic.rounds = rounds);
        let lanes = (0..count).map(|fork| self.lanes.drain(..if fork == 0 { first } else { 1 }).collect());
        let fork = |lanes| (Self { lanes, workers: workers.clone(), job }, Vec::new(), Err(Error::Aborted));
        let mut forks: Vec<_> = lanes.map(fork).collect();
        jobs.into_iter().enumerate().for_each(|(index, job)| forks[index % count].1.push(job));
        let tasks = forks.iter_mut().map(|(server, jobs, outcome)| -> Task {
            Box::new(|| *outcome = jobs.drain(..).try_for_each(|job| run(server, job)).inspect_err(|_| server.abort()))
        });
        let tasks: Vec<_> = tasks.collect();
        if count > 1 {
            workers.run(tasks)
        } else {
            crate::Sequential.run(tasks)
        }

        let (lanes, outcomes): (Vec<_>, Vec<_>) =
            forks.into_iter().map(|(fork, _, outcome)| (fork.lanes, outcome)).unzip();
        self.lanes.splice(..0, lanes.into_iter().flatten());
        self.lanes[0].traffic.rounds = self.traffic().rounds;
        // A closed link is often only the echo of a failed check on another lane.
        let error = outcomes
            .into_iter()
            .filter_map(Result::err)
            .min_by_key(|error| matches!(error, Error::Link(_) | Error::Aborted));
        error.map_or(Ok(()), Err).inspect_err(|_| self.abort())
    }

    fn abort(&mut self) {
        self.lanes.iter_mut().for_each(Lane::abort);
    }

    /// The result of `run` on each of `tiles`, across the lanes.
    fn across<T: Send>(
        &mut self,
        tiles: impl Iterator<Item = Range<usize>>,
        run: impl Fn(&mut Lane, Range<usize>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut results: Vec<_> = tiles.map(|tile| (tile, None)).collect();
        self.fork(results.iter_mut().collect(), 1, |server, (tile, result)| {
            *result = Some(run(server.lane(), tile.clone())?);
            Ok(())
        })?;
        Ok(results.into_iter().flat_map(|(_, result)| result).collect())
    }
}

fn job_hash(job: &[u8], lanes: usize, distance: Distance) -> keys::Hash {
    keys::hash(&[b"malod protocol", &[PROTOCOL], &(lanes as u64).to_le_bytes(), &[distance as u8], job])
}
