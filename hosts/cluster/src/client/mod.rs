//! What owners and clients call.

mod call;
mod detect;
mod ledger;
mod models;
mod status;
mod watch;

pub use {ledger::Sighting, models::RemoteModel, status::Health, watch::Watch};

use crate::{Config, Failure, Identity, wire::Request};
use call::Call;
use parking_lot::Mutex;
use std::time::Instant;

/// A member's side of a cluster. Threads may share one.
pub struct Client {
    config: Config,
    identity: Identity,
    load: Mutex<Vec<Load>>,
}

/// What a client knows of one group.
#[derive(Clone, Default)]
struct Load {
    /// How many of this client's jobs it has.
    jobs: usize,
    /// When it last failed to take one.
    failed: Option<Instant>,
}

impl Client {
    /// Makes no connection yet: each request has its own.
    pub fn new(config: &Config, identity: &Identity) -> Self {
        let load = vec![Load::default(); config.groups().len()].into();
        Self { config: config.clone(), identity: identity.clone(), load }
    }

    /// How many groups of four servers there are.
    pub fn groups(&self) -> usize {
        self.config.groups().len()
    }

    fn call(&self, group: usize, request: &Request) -> Call {
        Call::new(&self.identity, &self.config.groups()[group], self.config.settings.silence(), request)
    }

    /// Names the group, if there are several.
    fn place(&self, group: usize) -> String {
        if self.groups() > 1 { format!("group {group}, ") } else { String::new() }
    }

    /// Runs `work` for every group at once.
    fn each_group<T: Send>(&self, work: impl Fn(usize) -> Result<T, Failure> + Sync) -> Vec<Result<T, Failure>> {
        crate::at_once(0..self.groups(), |group| work(group).map_err(|failure| failure.after(self.place(group))))
    }
}
