//! Finding, pushing and removing models.

use super::Client;
use crate::{
    Failure,
    failure::require,
    fresh_rng,
    wire::{self, Hello, Listing, Push, Report, Request, Version},
};
use malod_core::{model::Manifest, rand_core::Rng};
use std::collections::BTreeMap;

/// A model that the servers hold.
#[derive(Clone, Debug)]
pub struct RemoteModel {
    /// Its name.
    pub name: String,
    /// How many times it has been pushed.
    pub serial: u32,
    /// Its owner's name, if that is still in the cluster file.
    pub owner: Option<String>,
    /// Its public description.
    pub manifest: Manifest,
    /// What its owner wrote for clients.
    pub notes: String,
    /// Its version in each group that serves it.
    pub(crate) versions: BTreeMap<usize, Version>,
}

impl RemoteModel {
    /// How many groups serve it, and so how many detections are worth running at once.
    pub fn groups(&self) -> usize {
        self.versions.len()
    }

    /// Differs between any two pushes.
    pub fn id(&self) -> [u8; 16] {
        self.versions.values().next().expect("some group serves the model").id
    }
}

/// By name, the newest listing that all of `reports` have, alike in every byte.
pub(super) fn common(reports: &[Report]) -> BTreeMap<&str, &Listing> {
    let listings = reports.iter().take(1).flat_map(|report| &report.models);
    let mut common: Vec<_> = listings.filter(|l| reports.iter().all(|report| report.models.contains(l))).collect();
    common.sort_by_key(|listing| listing.version);
    common.into_iter().map(|listing| (&listing.name[..], listing)).collect()
}

/// The version of `name` that most servers list, if two do. One server's silence must not get a model deleted.
fn most_held(reports: &[Report], name: &str) -> Option<Version> {
    let holders = |listing: &Listing| reports.iter().filter(|report| report.models.contains(listing)).count();
    let listings = reports.iter().flat_map(|report| &report.models).filter(|listing| listing.name == name);
    let (holders, version) = listings.map(|listing| (holders(listing), listing.version)).max()?;
    (holders > 1).then_some(version)
}

impl Client {
    /// The models that can be used now, by name. Groups that do not answer are left out, unless none does.
    pub fn models(&self) -> Result<Vec<RemoteModel>, Failure> {
        self.find(None)
    }

    /// The newest version of a model that all four servers of a group hold.
    pub fn model(&self, name: &str) -> Result<RemoteModel, Failure> {
        wire::check_name(name)?;
        let missing = || Failure::refused(format!("no model named {name} is on all four servers: see `malod status`"));
        self.find(Some(name))?.into_iter().find(|model| model.name == name).ok_or_else(missing)
    }

    fn find(&self, model: Option<&str>) -> Result<Vec<RemoteModel>, Failure> {
        let groups = self.each_group(|group| {
            let reports = self.call(group, &Request::Status { model }).reports().all()?;
            let ours = Hello::new(&self.config.settings, &self.config.groups()[group]).group;
            let agreed = reports.iter().any(|report| report.hello.group == ours);
            require!(agreed, "the servers are in another order in their own cluster files");
            Ok(reports)
        });
        if groups.iter().all(Result::is_err) {
            groups[0].clone()?;
        }
        let mut listings: Vec<_> = (groups.iter().enumerate())
            .flat_map(|(group, reports)| reports.iter().flat_map(|r| common(r).into_values()).map(move |l| (group, l)))
            .collect();
        listings.sort_by_key(|(_, listing)| (&listing.name, std::cmp::Reverse(listing.version)));
        let has_one_owner = |groups: &[(usize, &Listing)]| groups.iter().all(|(_, l)| l.owner == groups[0].1.owner);
        let by_name = listings.chunk_by(|(_, a), (_, b)| a.name == b.name);
        let models = by_name.filter(|groups| model.is_some() || has_one_owner(groups)).map(|groups| {
            let Listing { name, version, owner, manifest, notes } = groups[0].1;
            require!(has_one_owner(groups), "model {name} has different owners in different groups");
            // A group that missed the last push is passed over.
            let current = groups.iter().filter(|(_, listing)| listing.version.id == version.id);
            Ok(RemoteModel {
                name: name.clone(),
                serial: version.serial,
                owner: self.config.members.iter().find(|m| *owner == m.key.0).map(|member| member.name.clone()),
                manifest: Manifest::decode(manifest)?,
                notes: notes.clone(),
                versions: current.map(|(group, listing)| (*group, listing.version)).collect(),
            })
        });
        models.collect()
    }

    /// Shares [`Manifest::values`] weights with every group, afresh for each, and gives the new version's number.
    ///
    /// Until all four servers of a group have stored and compared their shares, its previous version serves.
    pub fn push(&self, name: &str, manifest: &Manifest, weights: &[u64], notes: &str) -> Result<u32, Failure> {
        wire::check_name(name)?;
        manifest.check()?;
        require!(weights.len() == manifest.values(), "the manifest does not describe {} values", weights.len());
        let mut rng = fresh_rng()?;
        let mut version = Version { serial: 1, id: [0; 16] };
        rng.fill_bytes(&mut version.id);
        let owner = self.identity.key().0.to_vec();
        let mut listing =
            Listing { name: name.into(), version, owner, manifest: manifest.encode(), notes: notes.into() };
        require!(wire::frame(&listing).len() + 64 <= wire::MAX_LISTING, "the model's labels are too long");
        if self.groups() > 1 {
            listing.version.serial += self.find(Some(name))?.first().map_or(0, |model| model.serial.min(u32::MAX - 1));
        }
        for group in 0..self.groups() {
            let parcels = manifest.share(weights, &mut rng)?;
            let mut push = || {
                let mut call = self.call(group, &Request::Push { model: name });
                let previous = most_held(&call.reports().all()?, name);
                let serial = &mut listing.version.serial;
                *serial = previous.map_or(1, |previous| previous.serial.saturating_add(1)).max(*serial);
                call.accepted(Some(&Push { previous, listing: listing.clone() }))?;
                call.run(&parcels, &|_| ()).0.all()?;
                call.accepted(Some(&())).map_err(|failure| failure.after("the new version is stored, but then "))
            };
            push().map_err(|failure| failure.after(self.place(group)))?;
        }
        Ok(listing.version.serial)
    }

    /// Deletes a model from every server that answers. After a failure, call it again.
    pub fn remove(&self, name: &str) -> Result<(), Failure> {
        wire::check_name(name)?;
        let groups = self.each_group(|group| self.call(group, &Request::Remove { model: name }).reports().all());
        let reports = groups.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        require!(reports.iter().any(|report| !report.models.is_empty()), "no model is named {name}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Settings, wire::decode};

    fn report(serials: &[u32]) -> Report {
        let listing = |&serial| {
            let (owner, manifest, notes) = Default::default();
            Listing { name: "m".into(), version: Version { serial, id: [0; 16] }, owner, manifest, notes }
        };
        let hello = Hello { program: String::new(), settings: Settings::default(), group: [0; 32] };
        Report { hello, problems: Vec::new(), jobs: 0, models: serials.iter().map(listing).collect() }
    }

    #[test]
    fn one_server_can_neither_hide_nor_invent_the_version_that_a_push_keeps() {
        let kept = |lists: [&[u32]; 4]| most_held(&lists.map(report), "m").map(|version| version.serial);
        assert_eq!(kept([&[1], &[], &[1], &[1]]), Some(1));
        assert_eq!(kept([&[1, 2], &[1, 2], &[1, 2], &[1]]), Some(1));
        assert_eq!(kept([&[], &[9], &[], &[]]), None);
    }

    #[test]
    fn an_endless_report_is_refused() {
        let is_read = |report: Report| decode::<Report>(&wire::frame(&report)[5..]).is_ok();
        assert!(is_read(report(&[1; wire::MAX_LIST])) && !is_read(report(&[1; wire::MAX_LIST + 1])));
        assert!(!is_read(Report { problems: vec![String::new(); 100_000], ..report(&[]) }));
    }
}
