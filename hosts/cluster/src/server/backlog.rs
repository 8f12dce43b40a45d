//! Shares of cameras' results, held in memory until their viewer has them.

use crate::{
    Failure,
    failure::require,
    wire::{Frame, MAX_RECORDS, Record},
};
use parking_lot::{Condvar, Mutex};
use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

/// The most results that are held for one camera. Beyond it the oldest go.
const LIMIT: usize = 256;

#[derive(Default)]
pub struct Backlog {
    feeds: Mutex<BTreeMap<FeedName, Feed>>,
    grown: Condvar,
}

/// The digest of a viewer's key, and a camera's name.
type FeedName = ([u8; 32], String);

#[derive(Default)]
struct Feed {
    records: VecDeque<Record>,
    /// The run and number of the last frame that the viewer took.
    last: Option<(u64, u64)>,
    /// How many results have gone unseen since then.
    overflowed: u64,
}

impl Backlog {
    /// Holds the outcome of a frame that came at `time`.
    pub fn keep(&self, viewer: [u8; 32], frame: Frame, time: u64, output: Result<Vec<u8>, Failure>) {
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry((viewer, frame.camera.clone())).or_default();
        if feed.records.len() == LIMIT {
            feed.records.pop_front();
            feed.overflowed += 1;
        }
        feed.records.push_back(Record { frame, time, output, expected: 0, overflowed: 0 });
        self.grown.notify_all();
    }

    /// Forgets the frames that `viewer` has `seen`, and gives its oldest others, waiting a while if there are none.
    pub fn fetch(
        &self,
        viewer: [u8; 32],
        camera: Option<&str>,
        seen: &[[u8; 32]],
        wait: Duration,
    ) -> Result<Vec<Record>, Failure> {
        let mut feeds = self.feeds.lock();
        feeds.iter_mut().filter(|(name, _)| name.0 == viewer).for_each(|(_, feed)| feed.forget(seen));
        let is_wanted = |name: &FeedName| name.0 == viewer && camera.is_none_or(|camera| camera == name.1);
        self.grown.wait_while_for(
            &mut feeds,
            |feeds| feeds.iter().all(|(name, feed)| !is_wanted(name) || feed.records.is_empty()),
            wait,
        );
        let has_sent = feeds.keys().any(|name| Some(&*name.1) == camera);
        require!(!has_sent || feeds.keys().any(is_wanted), "this key is not that camera's viewer");
        let wanted = feeds.iter().filter(|(name, _)| is_wanted(name));
        // The cameras take turns, so that none can crowd the others out.
        let mut records: Vec<_> = wanted.flat_map(|(_, feed)| feed.oldest().enumerate()).collect();
        records.sort_by_key(|(turn, record)| (*turn, record.time));
        Ok(records.into_iter().take(MAX_RECORDS).map(|(_, record)| record).collect())
    }
}

impl Feed {
    fn forget(&mut self, seen: &[[u8; 32]]) {
        let is_seen = |record: &Record| seen.contains(&record.frame.id);
        if let Some(Record { frame, .. }) = self.records.iter().rfind(|record| is_seen(record)) {
            (self.last, self.overflowed) = (Some((frame.run, frame.number)), 0);
        }
        self.records.retain(|record| !is_seen(record));
    }

    fn oldest(&self) -> impl Iterator<Item = Record> {
        self.records.iter().take(MAX_RECORDS).enumerate().map(|(index, record)| Record {
            expected: self.last.filter(|last| last.0 == record.frame.run).map_or(0, |last| last.1.saturating_add(1)),
            overflowed: if index == 0 { self.overflowed } else { 0 },
            ..record.clone()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VIEWER: [u8; 32] = [1; 32];

    fn filled(count: u64) -> Backlog {
        let backlog = Backlog::default();
        for number in 0..count {
            let id = blake3::hash(&number.to_le_bytes()).into();
            backlog.keep(VIEWER, Frame { id, camera: "door".into(), number, ..Frame::default() }, number, Ok(vec![]));
        }
        backlog
    }

    #[test]
    fn an_overflow_is_counted_until_the_viewer_has_heard_of_it() {
        let backlog = filled(LIMIT as u64 + 5);
        let first = |seen: &[_]| backlog.fetch(VIEWER, None, seen, Duration::ZERO).unwrap().remove(0);
        let record = first(&[]);
        assert_eq!((record.frame.number, record.expected, record.overflowed), (5, 0, 5));
        let record = first(&[record.frame.id]);
        assert_eq!((record.frame.number, record.expected, record.overflowed), (6, 6, 0));
    }

    #[test]
    fn one_camera_cannot_crowd_another_out() {
        let backlog = filled(100);
        backlog.keep(VIEWER, Frame { camera: "yard".into(), ..Frame::default() }, 1000, Ok(vec![]));
        assert_eq!(backlog.fetch(VIEWER, None, &[], Duration::ZERO).unwrap()[1].frame.camera, "yard");
    }

    #[test]
    fn another_key_can_neither_read_nor_delete() {
        let backlog = filled(1);
        let fetch = |viewer, camera, seen: &[_]| backlog.fetch(viewer, camera, seen, Duration::ZERO);
        let id = fetch(VIEWER, None, &[]).unwrap()[0].frame.id;
        assert!(fetch([2; 32], None, &[id]).unwrap().is_empty());
        assert!(fetch([2; 32], Some("door"), &[id]).is_err());
        assert_eq!(fetch(VIEWER, Some("door"), &[]).unwrap().len(), 1);
    }
}
