//! Turns what the servers list for a viewer into sightings, believing no single one of them.

use super::call::Answers;
use crate::{
    Failure, Kind,
    wire::{Frame, MAX_RECORDS, Record},
};
use malod_core::{ServerId, client::open, detector::Detection};
use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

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

#[derive(Default)]
pub struct Ledger {
    /// Frames that are done with, oldest first.
    done: VecDeque<[u8; 32]>,
    /// By group and server, the records that it may forget. Each is one that the server itself listed, so that no
    /// server can have another's erased.
    to_forget: HashMap<usize, [Vec<[u8; 32]>; 4]>,
    /// Since when each unsettled frame has been known, to one server or credibly.
    waiting: HashMap<([u8; 32], bool), Instant>,
    /// By camera, the run and the number that should come next.
    next: HashMap<String, (u64, u64)>,
}

impl Ledger {
    /// Gives up to `most` new sightings from the lists of these groups. A frame waits `patience` for more copies.
    pub fn settle(&mut self, groups: &[(usize, Listed)], most: usize, patience: Duration) -> Vec<Sighting> {
        let (before, mut sightings, mut held_up) = (std::mem::take(&mut self.waiting), Vec::new(), Vec::new());
        self.to_forget.clear();
        for (group, answers) in groups {
            for (frame, copies) in collate(answers) {
                let is_credible = copies.iter().flatten().count() > 1;
                let since = before.get(&(frame.id, is_credible)).copied().unwrap_or_else(Instant::now);
                let is_late = since.elapsed() >= patience;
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
                    let holders = self
                        .to_forget
                        .entry(*group)
                        .or_default()
                        .iter_mut()
                        .zip(copies)
                        .filter(|(_, copy)| copy.is_some());
                    holders.for_each(|(ids, _)| ids.push(frame.id));
                } else {
                    self.waiting.insert((frame.id, is_credible), since);
                }
            }
        }
        self.done.drain(..self.done.len().saturating_sub(MEMORY));
        sightings
    }

    /// What each server of `group` may now forget.
    pub fn seen(&self, group: usize) -> [Vec<[u8; 32]>; 4] {
        self.to_forget.get(&group).cloned().unwrap_or_default()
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
pub type Listed = Answers<Vec<Record>>;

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

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    /// An honest record of a frame in which nothing was found.
    fn record(number: u8) -> Record {
        let frame = Frame { id: [number; 32], number: number.into(), output_len: 1, ..Frame::default() };
        Record { frame, time: 1000 + u64::from(number), output: Ok(vec![0; 24]), expected: 0, overflowed: 0 }
    }

    fn lists(records: [&[Record]; 4]) -> [(usize, Listed); 1] {
        [(0, Answers(records.map(|records| Ok(records.to_vec())).into()))]
    }

    #[test]
    fn one_server_can_neither_invent_a_frame_nor_have_a_real_one_erased() {
        let (mut ledger, real) = (Ledger::default(), &[record(7)]);
        assert!(ledger.settle(&lists([&[], real, &[], &[]]), 9, Duration::ZERO).is_empty());
        assert_eq!(ledger.seen(0), [vec![], vec![[7; 32]], vec![], vec![]]);
        assert!(ledger.settle(&lists([real, &[], real, real]), 9, LONG)[0].detections.is_ok());
    }

    #[test]
    fn one_server_can_neither_change_a_result_nor_hide_a_gap() {
        let (honest, output) = (&[record(7)], Ok(vec![1; 24]));
        let lie = &[Record { time: 0, output, expected: 7, overflowed: 5, ..record(7) }];
        let sighting = Ledger::default().settle(&lists([honest, honest, lie, honest]), 9, LONG).remove(0);
        assert_eq!((sighting.time, sighting.missing, sighting.overflowed), (1007, 0..7, 0));
        assert!(sighting.detections.is_ok() && sighting.dissenters == [ServerId::ALL[2]]);
    }

    #[test]
    fn frames_wait_for_a_third_copy_and_come_once_and_in_order() {
        let (mut ledger, both) = (Ledger::default(), &[record(0), record(2)]);
        let lacking = lists([both, both, &both[1..], &[]]);
        assert!(ledger.settle(&lacking, 9, LONG).is_empty());
        let late = ledger.settle(&lacking, 9, Duration::ZERO);
        let summary = |sighting: &Sighting| (sighting.missing.clone(), sighting.detections.is_ok());
        assert_eq!(late.iter().map(summary).collect::<Vec<_>>(), [(0..0, false), (1..2, true)]);
        assert!(ledger.settle(&lists([both; 4]), 9, LONG).is_empty());
        assert!(ledger.seen(0).iter().all(|ids| ids.len() == 2));
    }
}
