//! One detection.

use super::{Client, RemoteModel};
use crate::{
    Failure, Kind,
    failure::require,
    fresh_rng,
    wire::{Mark, Request},
};
use malod_core::{
    client::{open, share},
    detector::{self, Detection, Job},
    rand_core::Rng,
};
use malod_trial::{Outcome, Sent, StageStats, Stats, Usage};
use std::time::{Duration, Instant};

/// How long a group that could not take a job is tried last.
const SHUNNED: Duration = Duration::from_secs(30);

impl Client {
    /// Shares `pixels`, runs `job` under a fresh nonce and opens the result. `on_stage` hears each stage begin.
    ///
    /// The job goes to the group that has fewest of this client's jobs, or to the next if that one cannot take it.
    /// A job that was aborted after it began is not tried again.
    pub fn detect(
        &self,
        model: &RemoteModel,
        job: &Job,
        pixels: &[u64],
        on_stage: &dyn Fn(&str),
    ) -> Result<Outcome, Failure> {
        job.check()?;
        require!(pixels.len() == job.pixels(), "the job needs {} values, not {}", job.pixels(), pixels.len());
        let (mut rng, mut job, mut untried) = (fresh_rng()?, job.clone(), model.versions.clone());
        rng.fill_bytes(&mut job.nonce);
        let parcels = share(pixels, job.pixel_bytes(), &mut rng);
        let mut all_down = true;
        let (turn, mut call) = loop {
            let turn = Turn::take(self, untried.keys().copied());
            let version = untried.remove(&turn.group).expect("the turn is at one of these groups");
            let mut call = self.call(turn.group, &Request::Detect { model: &model.name, version, job: &job.encode() });
            let Err(failure) = call.accepted(None::<&()>) else { break (turn, call) };
            all_down &= failure.kind == Kind::Aborted;
            self.load.lock()[turn.group].failed = Some(Instant::now());
            if untried.is_empty() {
                let kind = if all_down { Kind::Down } else { failure.kind };
                return Err(Failure { kind, ..failure }.after(self.place(turn.group)));
            }
        };
        let (answers, stage) = call.run(&parcels, on_stage);
        let outputs = std::array::from_fn(|server| answers.0[server].as_ref().ok().map(|done| &done.output[..]));
        let opened = open(outputs, detector::output_len(&model.manifest)).map_err(|error| {
            let failure = answers.failure().unwrap_or_else(|| Failure::new(Kind::Aborted, error));
            failure.after(format!("the job was aborted during {stage}: {}", self.place(turn.group)))
        })?;
        let marks: Vec<_> =
            answers.0.iter().map(|answer| answer.as_ref().map_or(&[][..], |done| &done.marks)).collect();
        Ok(Outcome {
            detections: Detection::decode(&opened.values),
            dissenters: opened.dissenters,
            stats: stats(&marks),
        })
    }
}

/// Counts a job against a group, until dropped.
struct Turn<'a> {
    client: &'a Client,
    group: usize,
}

impl<'a> Turn<'a> {
    fn take(client: &'a Client, groups: impl Iterator<Item = usize>) -> Self {
        let mut load = client.load.lock();
        let rank = |&group: &usize| (load[group].failed.is_some_and(|at| at.elapsed() < SHUNNED), load[group].jobs);
        let group = groups.min_by_key(rank).expect("some group serves the model");
        load[group].jobs += 1;
        Self { client, group }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.client.load.lock()[self.group].jobs -= 1;
    }
}

/// Merges what the servers say that they used. Wall times are those of the first that answered.
fn stats(servers: &[&[Mark]]) -> Stats {
    let first = servers.iter().position(|marks| !marks.is_empty()).unwrap_or(0);
    let between = |from: Option<usize>, to: usize| {
        let mark = |marks: &[Mark], index: Option<usize>| index.and_then(|i| marks.get(i).cloned()).unwrap_or_default();
        let spans: Vec<_> = servers.iter().map(|marks| (mark(marks, from), mark(marks, Some(to)))).collect();
        // The cap keeps sums of a liar's figures from overflowing.
        let grown = |start: u64, end: u64| end.saturating_sub(start).min(u64::MAX / 4);
        let sent = |(start, end): &(Mark, Mark)| Sent {
            bytes_sent: grown(start.bytes_sent, end.bytes_sent),
            rounds: grown(start.rounds, end.rounds),
        };
        Usage {
            seconds: spans[first].1.seconds - spans[first].0.seconds,
            cpu_seconds: spans.iter().map(|(start, end)| end.cpu_seconds - start.cpu_seconds).sum(),
            servers: spans.iter().map(sent).collect(),
        }
    };
    let end = servers[first].len().saturating_sub(1);
    let stage = |i: usize| StageStats { name: servers[first][i].stage.clone(), usage: between(Some(i), i + 1) };
    Stats { total: between(None, end), stages: (0..end.min(64)).map(stage).collect() }
}
