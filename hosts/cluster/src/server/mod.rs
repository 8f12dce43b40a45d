//! A long-running server.
//!
//! `gate` lets callers in, and `session` serves each on its own thread. `control` keeps the links to the other
//! servers, over which `queue` puts the jobs in one order. `job` runs one; `models` keeps their weights.
//! `camera` takes frames, and `backlog` holds their results for viewers.

mod backlog;
mod camera;
mod control;
mod detection;
mod gate;
mod job;
mod metrics;
mod models;
mod queue;
mod session;

use crate::{
    Config, Failure, Identity, Kind, Member, PublicKey, ServerEntry, Settings,
    store::Store,
    wire::{Hello, Report},
};
use anyhow::{Context, Result};
use malod_core::{Link, ServerId};
use parking_lot::RwLock;
use std::{
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    sync::Arc,
    thread,
    time::Duration,
};
use tracing::{info, warn};

/// How often keepalives are sent.
const TICK: Duration = Duration::from_millis(500);
/// The first server in the cluster file serves metrics here by default, and the others on the following ports.
const METRICS_PORT: usize = 9640;

/// An operator's own choices.
#[derive(Default)]
pub struct Options {
    /// The folder for shares of models.
    pub store: PathBuf,
    /// Where to listen, if not at the address in the cluster file.
    pub listen: Option<SocketAddr>,
    /// Where to serve `/metrics` and `/health`, if not on loopback.
    pub metrics: Option<SocketAddr>,
    /// For tests that need a dishonest server.
    pub hooks: Option<Box<dyn Hooks>>,
}

/// Sees, and may change, what a server sends.
pub trait Hooks: Send + Sync {
    /// Wraps each lane of each job.
    fn link(&self, link: Box<dyn Link>) -> Box<dyn Link>;
    /// Gets each result before the client does.
    fn output(&self, output: &mut [u8]);
}

/// One server. Its threads run until the process ends.
pub struct Node {
    id: ServerId,
    identity: Identity,
    group: [ServerEntry; 4],
    settings: Settings,
    /// The cluster file as last read, of which only the members count.
    roster: RwLock<Config>,
    store: Store,
    models: models::Models,
    cameras: camera::Cameras,
    backlog: backlog::Backlog,
    peers: control::Peers,
    queue: queue::Queue,
    counters: metrics::Counters,
    hooks: Option<Box<dyn Hooks>>,
}

impl Node {
    /// Starts the server that has `identity` in `config`.
    pub fn start(config: Config, identity: Identity, options: Options) -> Result<Arc<Self>> {
        let index = config.servers.iter().position(|server| server.key == identity.key());
        let index = index.context("this identity is not one of the servers in the cluster file")?;
        let id = ServerId::ALL[index % 4];
        let address = options.listen.map_or(config.servers[index].address.clone(), |address| address.to_string());
        let listener = TcpListener::bind(&address).with_context(|| format!("cannot listen at {address}"))?;
        let monitor = options.metrics.map_or(format!("127.0.0.1:{}", METRICS_PORT + index), |at| at.to_string());
        let monitor = match TcpListener::bind(&monitor).with_context(|| format!("cannot serve metrics at {monitor}")) {
            Err(error) if options.metrics.is_some() => return Err(error),
            monitor => monitor.inspect_err(|error| warn!("{error:#}")).ok(),
        };
        let node = Arc::new(Self {
            id,
            identity,
            group: config.groups()[index / 4].clone(),
            store: Store::open(id, &options.store)?,
            models: Default::default(),
            cameras: Default::default(),
            backlog: Default::default(),
            peers: Default::default(),
            queue: queue::Queue::new(&config.settings),
            counters: Default::default(),
            hooks: options.hooks,
            settings: config.settings.clone(),
            roster: config.into(),
        });
        node.store.problems().iter().for_each(|problem| warn!("{}", Failure::aborted(problem)));
        if let Some(monitor) = monitor {
            info!("metrics are at http://{}/metrics", monitor.local_addr()?);
            node.spawn(move |node| metrics::serve(node, &monitor));
        }
        info!("{id} is listening at {address}, with {} stored models", node.store.list(None).len());
        for peer in id.peers().into_iter().filter(|peer| *peer > id) {
            node.spawn(move |node| control::keep_calling(node, peer));
        }
        node.spawn(move |node| gate::serve(node, &listener));
        Ok(node)
    }

    /// Takes the members from `config`, and ends the jobs of those who have gone.
    pub fn reload(&self, config: Config) {
        if config.settings != self.settings || !config.groups().contains(&self.group) {
            warn!("changes to the servers and the settings need a restart");
        }
        info!("the cluster file now has {} members", config.members.len());
        *self.roster.write() = config;
        for job in self.queue.jobs().iter().filter(|job| self.member(&job.caller).is_none()) {
            job.abort(Failure::refused("this key was revoked"));
        }
    }

    /// Refuses new jobs from now on. Says whether the others have ended.
    pub fn drain(&self) -> bool {
        self.queue.close()
    }

    /// Aborts every job.
    pub fn abandon(&self) {
        self.queue.abort_all(&Failure::new(Kind::Busy, "the server is stopping"));
    }

    fn member(&self, key: &PublicKey) -> Option<Member> {
        self.roster.read().member(key).cloned()
    }

    fn server(&self, key: &PublicKey) -> Option<ServerId> {
        ServerId::new(self.group.iter().position(|server| server.key == *key)?)
    }

    /// Operators may ask the servers of other groups for their status too.
    fn knows(&self, key: &PublicKey) -> bool {
        self.server(key).is_some()
            || self.member(key).is_some()
            || self.roster.read().servers.iter().any(|server| server.key == *key)
    }

    fn hello(&self) -> Hello {
        Hello::new(&self.settings, &self.group)
    }

    fn report(&self, model: Option<&str>) -> Report {
        let mut problems = [self.peers.problems(self.id), self.store.problems()].concat();
        problems.truncate(crate::wire::MAX_LIST);
        Report { hello: self.hello(), problems, jobs: self.queue.jobs().len(), models: self.store.list(model) }
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let node = self.clone();
        if let Err(error) = thread::Builder::new().spawn(move || work(&node)) {
            warn!("cannot start a thread: {error}");
        }
    }
}
