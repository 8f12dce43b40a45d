//! Receiving cameras' results.

use super::{Client, call::Answers};
use crate::{
    Failure, Kind,
    wire::{Frame, MAX_RECORDS, Record, Request},
};
use malod_core::{ServerId, client::open, detector::Detection};
use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    thread,
    time::{Duration, Instant},
};

/// The pause after a round that brought nothing, so that a viewer never spins.
const PAUSE: Duration = Duration::from_millis(200);
/// How many delivered frames are remembered, to tell a slow server's copy from a new frame.
const MEMORY: usize = 1024;

/// What became of one frame.
#[derive(Debug)]
pub struct Sighting {
    /// The frame, as at least two servers describe it.
    pub frame: Frame,
    /// When the servers got it, in milliseconds since 1970.
    pub time: u64,
    /// The frames just before it of which there is no result.
    pub missing: Range<u64>,
    /// How many results before it, of this run or an earlier one, the servers had no room to keep.
    pub overflowed: u64,
    /// Its detections, in resized pixels, unless the job failed.
    pub detections: Result<Vec<Detection>, Failure>,
    /// Servers whose output was outvoted.
    pub dissenters: Vec<ServerId>,
}

/// A viewer's place among the results.
pub struct Watch<'a> {
    client: &'a Client,
    camera: Option<&'a str>,
    /// Frames that are done with, oldest first.
    done: VecDeque<[u8; 32]>,
    /// By group and server, the records that it may forget. Each is one that the server itself listed, so that no
    /// server can have another's erased.
    to_forget: Vec<[Vec<[u8; 32]>; 4]>,
    /// Since when each unsettled frame has been known, to one server or credibly.
    waiting: HashMap<([u8; 32], bool), Instant>,
    /// By camera, the run and the number that should come next.
    next: HashMap<String, (u64, u64)>,
}

impl Client {
    /// Follows one camera, or every camera that names this client as its viewer.
    pub fn watch<'a>(&'a self, camera: Option<&'a str>) -> Watch<'a> {
        let (done, to_forget, waiting, next) = Default::default();
        Watch { client: self, camera, done, to_forget, waiting, next }
    }
}

impl Watch<'_> {
    /// Waits a second or so, and gives up to `most` new sightings, oldest first. It needs three servers of a group.
    ///
    /// The servers hold each until the next call, so a viewer that dies in between gets it again.
    pub fn poll(&mut self, most: usize) -> Result<Vec<Sighting>, Failure> {
        let (groups, before) = (self.fetch()?, std::mem::take(&mut self.waiting));
        let (mut sightings, mut held_up) = (Vec::new(), Vec::new());
        self.to_forget = vec![Default::default(); self.client.groups()];
        for (group, answers) in &groups {
            for (frame, copies) in collate(answers) {
                let is_credible = copies.iter().flatten().count() > 1;
                let since = before.get(&(frame.id, is_credible)).copied().unwrap_or_else(Instant::now);
                let is_late = since.elapsed() > self.client.config.settings.silence();
                let is_settled = if self.done.contains(&frame.id) {
                    true
                } else if !is_credible {
                    // One server's word is not enough. If the frame was real, the next one shows the gap.
                    is_late
                } else {
                    let is_next = sightings.len() < most && !held_up.contains(&&frame.camera);
                    let sighting = is_next.then(|| self.deliver(frame, &copies, is_late)).flatten();
                    held_up.extend(sighting.is_none().then_some(&frame.camera));
                    sighting.map(|sighting| sightings.push(sighting)).is_some()
                };
                if is_settled {
                    let holders = self.to_forget[*group].iter_mut().zip(copies).filter(|(_, copy)| copy.is_some());
                    holders.for_each(|(ids, _)| ids.push(frame.id));
                } else {
                    self.waiting.insert((frame.id, is_credible), since);
                }
            }
        }
        self.done.drain(..self.done.len().saturating_sub(MEMORY));
        if sightings.is_empty() {
            thread::sleep(PAUSE);
        }
        Ok(sightings)
    }

    /// Lets the servers forget the last sightings.
    pub fn close(self) -> Result<(), Failure> {
        self.fetch().map(drop)
    }

    /// What the servers have for this viewer, by the number of each group that works.
    fn fetch(&self) -> Result<Vec<(usize, Listed)>, Failure> {
        let groups = self.client.each_group(|group| {
            let request =
                Request::Watch { camera: self.camera, seen: self.to_forget.get(group).cloned().unwrap_or_default() };
            let answers = self.client.call(group, &request).records();
            let is_broken = answers.0.iter().filter(|answer| answer.is_err()).count() > 1;
            answers.failure().filter(|_| is_broken).map_or(Ok((group, answers)), Err)
        });
        let refusal = groups.iter().any(|group| group.as_ref().is_err_and(|failure| !failure.is_abort()));
        let is_fatal = refusal || groups.iter().all(Result::is_err);
        groups.into_iter().filter(|group| is_fatal || group.is_ok()).collect()
    }

    /// Notes a frame as done, unless more servers may yet help to open it.
    fn deliver(&mut self, frame: &Frame, copies: &Copies, is_late: bool) -> Option<Sighting> {
        let sighting = self.sighting(frame, copies);
        let failed = copies.iter().flatten().filter(|copy| copy.output.is_err()).count();
        (sighting.detections.is_ok() || failed > 1 || is_late).then(|| {
            self.next.insert(frame.camera.clone(), (frame.run, frame.number.saturating_add(1)));
            self.done.push_back(frame.id);
            sighting
        })
    }

    fn sighting(&self, frame: &Frame, copies: &Copies) -> Sighting {
        let known = self.next.get(&frame.camera).filter(|next| next.0 == frame.run);
        let expected = known.map_or_else(|| middle(copies, |copy| copy.expected), |next| next.1);
        let outputs = copies.map(|copy| copy?.output.as_deref().ok());
        let opened = open(outputs, frame.output_len).map_err(|error| {
            let lacking = || Err(Failure::new(Kind::Echo, "it has no result"));
            let said = copies.map(|copy| copy.map_or_else(lacking, |copy| copy.output.clone()));
            Answers(said.into()).failure().unwrap_or_else(|| Failure::aborted(error))
        });
        Sighting {
            frame: frame.clone(),
            time: middle(copies, |copy| copy.time),
            missing: expected.min(frame.number)..frame.number,
            overflowed: middle(copies, |copy| copy.overflowed),
            dissenters: opened.as_ref().map(|opened| opened.dissenters.clone()).unwrap_or_default(),
            detections: opened.map(|opened| Detection::decode(&opened.values)),
        }
    }
}

/// Each server's records.
type Listed = Answers<Vec<Record>>;

/// Each server's record of one frame.
type Copies<'a> = [Option<&'a Record>; 4];

/// Puts together the records that describe a frame alike, in order of arrival.
fn collate(answers: &Listed) -> Vec<(&Frame, Copies<'_>)> {
    let mut frames: Vec<(&Frame, Copies)> = Vec::new();
    for (server, records) in answers.0.iter().enumerate() {
        for record in records.iter().flatten().take(MAX_RECORDS) {
            let index = frames.iter().position(|(frame, _)| **frame == record.frame).unwrap_or(frames.len());
            if index == frames.len() {
                frames.push((&record.frame, [None; 4]));
            }
            frames[index].1[server] = Some(record);
        }
    }
    frames.sort_by_cached_key(|(_, copies)| middle(copies, |copy| copy.time));
    frames
}

/// The median of what the servers say. Of three or four answers, it lies between two honest ones.
fn middle(copies: &Copies, field: fn(&Record) -> u64) -> u64 {
    let mut values: Vec<_> = copies.iter().flatten().map(|copy| field(copy)).collect();
    values.sort_unstable();
    values[(values.len() - 1) / 2]
}
