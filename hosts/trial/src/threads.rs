//! Lanes on threads.

use malod_core::{Task, Workers};
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::{
    num::NonZero,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

/// Pools that no server is using. Lanes wait on other servers, so two servers must never queue for one thread.
static IDLE: Mutex<Vec<ThreadPool>> = Mutex::new(Vec::new());

/// Gives each lane a pooled thread. The first runs on the caller's, so one lane needs none.
pub struct Threads;

impl Workers for Threads {
    fn run(&self, mut tasks: Vec<Task<'_>>) {
        if tasks.len() <= 1 {
            return malod_core::Sequential.run(tasks);
        }
        let first = tasks.swap_remove(0);
        let idle = lock(&IDLE).extract_if(.., |pool| pool.current_num_threads() >= tasks.len()).next();
        let pool = idle.unwrap_or_else(|| {
            ThreadPoolBuilder::new().num_threads(tasks.len()).build().expect("the system starts threads")
        });
        let tasks = Mutex::new(tasks);
        pool.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, _| {
                let task = lock(&tasks).pop();
                task.into_iter().for_each(|task| task());
            });
            first();
        });
        lock(&IDLE).push(pool);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
