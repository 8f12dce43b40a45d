//! Receiving cameras' results.

use super::{
    Client,
    ledger::{Ledger, Listed, Sighting},
};
use crate::{Failure, wire::Request};
use std::{thread, time::Duration};

/// The pause after a round that brought nothing, so that a viewer never spins.
const PAUSE: Duration = Duration::from_millis(200);

/// A viewer's place among the results.
pub struct Watch<'a> {
    client: &'a Client,
    camera: Option<&'a str>,
    ledger: Ledger,
}

impl Client {
    /// Follows one camera, or every camera that names this client as its viewer.
    pub fn watch<'a>(&'a self, camera: Option<&'a str>) -> Watch<'a> {
        Watch { client: self, camera, ledger: Ledger::default() }
    }
}

impl Watch<'_> {
    /// Waits a second or so, and gives up to `most` new sightings, oldest first. It needs three servers of a group.
    ///
    /// The servers hold each until the next call, so a viewer that dies in between gets it again.
    pub fn poll(&mut self, most: usize) -> Result<Vec<Sighting>, Failure> {
        let groups = self.fetch()?;
        let sightings = self.ledger.settle(&groups, most, self.client.config.settings.silence());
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
            let request = Request::Watch { camera: self.camera, seen: self.ledger.seen(group) };
            let answers = self.client.call(group, &request).records();
            let is_broken = answers.0.iter().filter(|answer| answer.is_err()).count() > 1;
            answers.failure().filter(|_| is_broken).map_or(Ok((group, answers)), Err)
        });
        let refusal = groups.iter().any(|group| group.as_ref().is_err_and(|failure| !failure.is_abort()));
        let is_fatal = refusal || groups.iter().all(Result::is_err);
        groups.into_iter().filter(|group| is_fatal || group.is_ok()).collect()
    }
}
