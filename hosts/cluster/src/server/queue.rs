//! The order of jobs, and the memory that they take.
//!
//! Server 0 numbers a job once all four have its input, so a slow client holds up nobody. Each server admits jobs
//! strictly in that order, against its own count of memory. The oldest therefore always gets to run on all four.

use super::{Node, job::Job};
use crate::{
    Failure, Kind, Settings,
    failure::require,
    wire::{Control, Ticket},
};
use malod_core::ServerId;
use parking_lot::Mutex;
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

/// How long a stopping server stays after its last job. The others may still be at theirs, which a lost link would end.
const LINGER: Duration = Duration::from_secs(1);

pub struct Queue {
    settings: Settings,
    state: Mutex<State>,
    /// Held while server 0 numbers a job and says so, for all to hear of jobs in the same order.
    announcing: Mutex<()>,
}

#[derive(Default)]
struct State {
    jobs: HashMap<Ticket, Arc<Job>>,
    waiting: VecDeque<Arc<Job>>,
    running: Vec<Arc<Job>>,
    closed: bool,
    last_left: Option<Instant>,
}

impl Queue {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), state: Mutex::default(), announcing: Mutex::default() }
    }

    /// Takes a job in, or says at once why not.
    pub fn enter(&self, job: &Arc<Job>) -> Result<(), Failure> {
        let (Settings { memory_mb, queue, .. }, mut state) = (&self.settings, self.state.lock());
        let needed = job.size().memory.div_ceil(1_000_000);
        require!(needed <= *memory_mb, "the job needs {needed} MB on each server, but memory_mb is {memory_mb}");
        require!(!state.jobs.contains_key(&job.ticket), "a job with this nonce is under way");
        let own = state.jobs.values().filter(|other| other.caller == job.caller).count();
        let busy = if state.closed {
            "the server is stopping".into()
        } else if state.jobs.len() >= *queue {
            format!("the queue is full, with {queue} jobs")
        } else if own >= queue.div_ceil(4) {
            format!("the queue is full for this key, with {own} jobs")
        } else {
            state.jobs.insert(job.ticket, job.clone());
            return Ok(());
        };
        Err(Failure::new(Kind::Busy, busy))
    }

    /// Notes that `server` has its input.
    pub fn ready(&self, node: &Node, ticket: &Ticket, server: ServerId) {
        if self.job(ticket).is_some_and(|job| job.set_ready(server)) && node.id.index() == 0 {
            let _announcing = self.announcing.lock();
            let far = node.peers.are_far();
            node.peers.broadcast(&Control::Start(*ticket, far));
            self.order(ticket, far);
        }
    }

    /// Puts a job after those ordered so far.
    pub fn order(&self, ticket: &Ticket, far: bool) {
        let mut state = self.state.lock();
        if let Some(job) = state.jobs.get(ticket).cloned().filter(|job| job.set_ordered(far)) {
            state.waiting.push_back(job);
            self.admit(&mut state);
        }
    }

    /// Forgets a job.
    pub fn leave(&self, ticket: &Ticket) {
        let mut state = self.state.lock();
        state.jobs.remove(ticket);
        state.last_left = Some(Instant::now());
        drop(state);
        self.release(ticket);
    }

    /// Gives a job's memory to the next.
    pub fn release(&self, ticket: &Ticket) {
        let mut state = self.state.lock();
        state.waiting.retain(|job| job.ticket != *ticket);
        state.running.retain(|job| job.ticket != *ticket);
        self.admit(&mut state);
    }

    fn admit(&self, state: &mut State) {
        while state.running.len() < self.settings.jobs {
            let spare = self.spare(state);
            let Some(job) = state.waiting.pop_front_if(|job| job.size().memory <= spare) else { return };
            job.set_admitted();
            state.running.push(job);
        }
    }

    fn spare(&self, state: &State) -> u64 {
        self.settings.memory_mb * 1_000_000 - state.running.iter().map(|job| job.size().memory).sum::<u64>()
    }

    /// The bytes of the budget that no running job has.
    pub fn spare_memory(&self) -> u64 {
        self.spare(&self.state.lock())
    }

    pub fn running(&self) -> usize {
        self.state.lock().running.len()
    }

    pub fn job(&self, ticket: &Ticket) -> Option<Arc<Job>> {
        self.state.lock().jobs.get(ticket).cloned()
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        self.state.lock().jobs.values().cloned().collect()
    }

    pub fn abort_all(&self, failure: &Failure) {
        self.jobs().iter().for_each(|job| job.abort(failure.clone()));
    }

    /// Takes no more jobs. Says whether none is left.
    pub fn close(&self) -> bool {
        let mut state = self.state.lock();
        state.closed = true;
        state.jobs.is_empty() && state.last_left.is_none_or(|left| left.elapsed() > LINGER)
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }
}
