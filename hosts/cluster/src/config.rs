//! `cluster.toml`: who is who, and the settings that the servers share.

use crate::{Identity, PublicKey};
use anyhow::{Context, Result, anyhow, ensure};
use malod_core::Distance;
use serde::{Deserialize, Serialize};
use std::{collections::HashSet, fmt::Write, fs, path::Path, time::Duration};

/// The format of cluster files.
const VERSION: u32 = 1;

/// The public description of a cluster.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The file's format, which is 1 unless it says otherwise.
    pub version: Option<u32>,
    /// What the servers must agree on.
    #[serde(default)]
    pub settings: Settings,
    /// Each four in a row are a group: its servers 0 to 3.
    #[serde(rename = "server")]
    pub servers: Vec<ServerEntry>,
    /// Everyone else.
    #[serde(default, rename = "member")]
    pub members: Vec<Member>,
}

/// What the servers must agree on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Threads for one job on each server, each with its own connections.
    pub lanes: usize,
    /// What `lanes` is raised to when the servers are far apart. More lanes take fewer rounds, and more CPU time.
    pub far_lanes: usize,
    /// The predicted memory that a server's jobs and models may add up to.
    pub memory_mb: u64,
    /// The most jobs that run at once.
    pub jobs: usize,
    /// The most jobs that run or wait. One member may have a quarter of them.
    pub queue: usize,
    /// How long a party may send nothing at all, not even a keepalive.
    pub silence_seconds: u64,
    /// How long a job waits for a message from a server that is alive.
    pub stall_seconds: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { lanes: 1, far_lanes: 8, memory_mb: 8000, jobs: 2, queue: 64, silence_seconds: 10, stall_seconds: 120 }
    }
}

impl Settings {
    /// Servers are far apart when a round trip takes longer than 4 ms.
    pub fn distance(round_trip: Duration) -> Distance {
        if round_trip > Duration::from_millis(4) { Distance::Far } else { Distance::Near }
    }

    /// The lanes of a job on servers at this distance.
    pub fn lanes_at(&self, distance: Distance) -> usize {
        if distance == Distance::Far { self.lanes.max(self.far_lanes) } else { self.lanes }
    }

    /// Each setting's name, value and range.
    fn table(&self) -> [(&'static str, u64, [u64; 2]); 7] {
        let Self { lanes, far_lanes, memory_mb, jobs, queue, silence_seconds, stall_seconds } = *self;
        [
            ("lanes", lanes as u64, [1, 64]),
            ("far_lanes", far_lanes as u64, [1, 64]),
            ("memory_mb", memory_mb, [1, 1 << 24]),
            ("jobs", jobs as u64, [1, 64]),
            ("queue", queue as u64, [1, 1024]),
            ("silence_seconds", silence_seconds, [2, 600]),
            ("stall_seconds", stall_seconds, [2, 86400]),
        ]
    }

    /// Says how `theirs` differs from these, if it does.
    pub(crate) fn difference(&self, theirs: &Self) -> Option<String> {
        let differing = self.table().into_iter().zip(theirs.table()).find(|(ours, theirs)| ours != theirs);
        differing.map(|((name, ours, _), (_, theirs, _))| format!("it has {name} = {theirs}, not {ours}"))
    }

    pub(crate) fn silence(&self) -> Duration {
        Duration::from_secs(self.silence_seconds)
    }

    pub(crate) fn stall(&self) -> Duration {
        Duration::from_secs(self.stall_seconds)
    }
}

/// A server.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServerEntry {
    /// Where the others reach it, as `host:port`.
    pub address: String,
    /// Its key.
    pub key: PublicKey,
}

/// A party that uses the servers.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// What logs and listings call it.
    pub name: String,
    /// What it may do.
    pub role: Role,
    /// Its key.
    pub key: PublicKey,
}

/// What a member may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Pushes and removes its own models, and is a client too.
    Owner,
    /// Runs detections.
    Client,
    /// Sends frames, and gets no results.
    Camera,
}

impl Config {
    /// Reads and checks a cluster file.
    pub fn read(path: &Path) -> Result<Self> {
        (|| Self::parse(&fs::read_to_string(path)?))().with_context(|| path.display().to_string())
    }

    /// Checks the text of a cluster file.
    pub fn parse(text: &str) -> Result<Self> {
        let config: Self = toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            anyhow!("line {}: {}", 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count(), error.message())
        })?;
        let (version, count) = (config.version.unwrap_or(VERSION), config.servers.len());
        ensure!(version == VERSION, "it is in format {version}, but this program reads format {VERSION}");
        ensure!(count > 0 && count.is_multiple_of(4), "servers come in groups of four, but it lists {count}");
        for (name, value, [low, high]) in config.settings.table() {
            ensure!((low..=high).contains(&value), "{name} must be {low} to {high}, not {value}");
        }
        for ServerEntry { address, .. } in &config.servers {
            let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
            ensure!(port.is_some_and(|port| port > 0), "the address {address:?} is not host:port");
        }
        let mut seen = HashSet::new();
        for key in config.servers.iter().map(|server| server.key).chain(config.members.iter().map(|m| m.key)) {
            ensure!(seen.insert(key), "the key {key:.16}... is listed twice");
        }
        let mut names = HashSet::new();
        for Member { name, .. } in &config.members {
            ensure!(names.insert(name), "two members are named {name:?}");
        }
        Ok(config)
    }

    /// Makes a trial cluster on 127.0.0.1 in `folder`: `cluster.toml`, and the identities `server0` and up, `owner`
    /// and `client`. The servers take consecutive ports.
    pub fn create_trial(folder: &Path, port: u16, groups: usize, settings: &Settings) -> Result<Self> {
        let (path, servers) = (folder.join("cluster.toml"), groups.saturating_mul(4));
        ensure!(!path.exists(), "{}: it already exists", path.display());
        ensure!(port > 0 && servers <= 65536 - usize::from(port), "{servers} ports from {port} are not all valid");
        ensure!(groups > 0, "a cluster needs at least one group");
        let mut text = format!("version = {VERSION}\n\n[settings]\n");
        for (name, value, _) in settings.table() {
            writeln!(text, "{name} = {value}")?;
        }
        for index in 0..servers {
            let (key, port) = (Identity::create(&folder.join(format!("server{index}")))?.key(), port + index as u16);
            writeln!(text, "\n[[server]]\naddress = \"127.0.0.1:{port}\"\nkey = \"{key}\"")?;
        }
        for role in ["owner", "client"] {
            let key = Identity::create(&folder.join(role))?.key();
            writeln!(text, "\n[[member]]\nname = \"{role}\"\nrole = \"{role}\"\nkey = \"{key}\"")?;
        }
        fs::write(&path, text).with_context(|| path.display().to_string())?;
        Self::read(&path)
    }

    /// The groups of four servers. Each works alone.
    pub fn groups(&self) -> &[[ServerEntry; 4]] {
        self.servers.as_chunks().0
    }

    /// The member that has this key.
    pub fn member(&self, key: &PublicKey) -> Option<&Member> {
        self.members.iter().find(|member| member.key == *key)
    }
}
