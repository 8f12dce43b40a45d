//! Time and traffic, for a whole job and for each stage.

use cpu_time::ProcessTime;
use malod_core::Traffic;
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// What a job used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stats {
    /// From the first message to the last.
    #[serde(flatten)]
    pub total: Usage,
    /// The parts of that, in order. Key set-up and input come before the first.
    pub stages: Vec<StageStats>,
}

/// What one stage used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageStats {
    /// Its name.
    pub name: String,
    /// Its times are server 0's.
    #[serde(flatten)]
    pub usage: Usage,
}

/// Time and traffic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Usage {
    /// Wall time.
    pub seconds: f64,
    /// User plus system time, summed over the servers.
    pub cpu_seconds: f64,
    /// Each server's traffic.
    pub servers: Vec<Sent>,
}

/// One server's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    /// Bytes sent to the other three.
    pub bytes_sent: u64,
    /// Rounds of messages.
    pub rounds: u64,
}

impl Stats {
    /// Adds the servers of another process that ran the same stages at the same time.
    pub fn beside(mut self, other: Self) -> Self {
        let stages = self.stages.iter_mut().zip(other.stages).map(|(own, other)| (&mut own.usage, other.usage));
        for (own, other) in stages.chain([(&mut self.total, other.total)]) {
            own.cpu_seconds += other.cpu_seconds;
            own.servers.extend(other.servers);
        }
        self
    }
}

impl Usage {
    /// The bytes that all servers sent.
    pub fn bytes_sent(&self) -> u64 {
        self.servers.iter().map(|server| server.bytes_sent).sum()
    }

    /// The rounds of the server that took most.
    pub fn rounds(&self) -> u64 {
        self.servers.iter().map(|server| server.rounds).max().unwrap_or(0)
    }
}

/// Notes when each stage begins, for one server or for the twin.
#[derive(Clone)]
pub struct Recorder {
    /// The start, then each stage, then the end.
    marks: Vec<Mark>,
}

#[derive(Clone)]
struct Mark {
    stage: String,
    wall: Instant,
    cpu: ProcessTime,
    traffic: Traffic,
}

impl Recorder {
    /// Starts the clocks.
    pub fn start() -> Self {
        let mut recorder = Self { marks: Vec::new() };
        recorder.begin("", Traffic::default());
        recorder
    }

    /// Begins a stage, with `traffic` sent so far.
    pub fn begin(&mut self, stage: impl Into<String>, traffic: Traffic) {
        self.marks.push(Mark { stage: stage.into(), wall: Instant::now(), cpu: ProcessTime::now(), traffic });
    }

    /// Stops the clocks, and merges the records of servers that ran the same stages with their final traffic.
    pub fn finish<const N: usize>(servers: [(Self, Traffic); N]) -> Stats {
        let marks = servers.map(|(mut recorder, traffic)| {
            recorder.begin("", traffic);
            recorder.marks
        });
        let between = |from: usize, to: usize| {
            let sent = |marks: &Vec<Mark>| Sent {
                bytes_sent: marks[to].traffic.bytes_sent - marks[from].traffic.bytes_sent,
                rounds: marks[to].traffic.rounds - marks[from].traffic.rounds,
            };
            let (start, end) = (&marks[0][from], &marks[0][to]);
            Usage {
                seconds: end.wall.duration_since(start.wall).as_secs_f64(),
                cpu_seconds: end.cpu.duration_since(start.cpu).as_secs_f64(),
                servers: marks.iter().map(sent).collect(),
            }
        };
        let end = marks[0].len() - 1;
        let stage = |index: usize| StageStats { name: marks[0][index].stage.clone(), usage: between(index, index + 1) };
        Stats { total: between(0, end), stages: (1..end).map(stage).collect() }
    }
}
