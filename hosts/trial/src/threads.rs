//! Lanes on threads.

use malod_core::{Task, Workers};
use std::{num::NonZero, thread};

/// Gives each lane a thread. The first runs on the caller's, so one lane starts none.
pub struct Threads;

impl Workers for Threads {
    fn run(&self, tasks: Vec<Task<'_>>) {
        let mut tasks = tasks.into_iter();
        let Some(first) = tasks.next() else { return };
        thread::scope(|scope| {
            for task in tasks {
                scope.spawn(task);
            }
            first();
        });
    }
}

/// How many threads this machine runs at once.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// How many lanes a server gets when four share this machine's cores.
pub fn default_lanes() -> usize {
    (cores() / 4).max(1)
}

/// Runs `work` on four inputs at once.
pub(crate) fn on_four<I: Send, T: Send>(inputs: [I; 4], work: impl Fn(I) -> T + Sync) -> [T; 4] {
    thread::scope(|scope| {
        let threads = inputs.map(|input| scope.spawn(|| work(input)));
        threads.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
