//! Checking a whole cluster.

use super::{Client, models::common};
use crate::{
    Failure, at_once,
    wire::{Hello, Request, Version},
};
use malod_core::ServerId;
use std::collections::{BTreeMap, BTreeSet};

/// The state of one group of four servers.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// A line for each server that answered, and for each model that serves.
    pub facts: Vec<String>,
    /// A line for each thing that is wrong.
    pub problems: Vec<Failure>,
    /// The version of each model that serves, if all four servers answered.
    serving: Option<BTreeMap<String, Version>>,
}

impl Client {
    /// Checks every server's links, version, settings and models. Gives a result for each group.
    pub fn status(&self) -> Vec<Health> {
        let mut groups = at_once(0..self.groups(), |group| self.health(group));
        let mut all: Vec<_> = groups.iter().flat_map(|health| health.serving.clone()).flatten().collect();
        all.sort();
        let newest: BTreeMap<_, _> = all.into_iter().collect();
        for Health { problems, serving, .. } in &mut groups {
            let Some(serving) = serving else { continue };
            let missed = newest.iter().filter(|(name, newest)| serving.get(*name).is_none_or(|v| v.id != newest.id));
            problems
                .extend(missed.map(|(name, _)| Failure::aborted(format!("it missed the last push of model {name}"))));
        }
        groups
    }

    fn health(&self, group: usize) -> Health {
        let (servers, mut health) = (&self.config.groups()[group], Health::default());
        let answers = self.call(group, &Request::Status { model: None }).reports();
        match answers.failure() {
            Some(refusal) if !refusal.is_abort() => health.problems.push(refusal),
            _ => health.problems.extend(
                ServerId::ALL
                    .iter()
                    .zip(&answers.0)
                    .filter_map(|(id, answer)| Some(Failure::aborted(format!("{id}: {}", answer.as_ref().err()?)))),
            ),
        }
        let reports = ServerId::ALL.into_iter().zip(answers.0).filter_map(|(id, answer)| Some((id, answer.ok()?)));
        let (ids, reports): (Vec<_>, Vec<_>) = reports.unzip();
        let expected = Hello::new(&self.config.settings, servers);
        for (id, report) in ids.iter().zip(&reports) {
            let (address, program) = (&servers[id.index()].address, &report.hello.program);
            health.facts.push(format!("{id} at {address}: malod {program:.32}, {} jobs", report.jobs));
            let problems = expected.difference(&report.hello).into_iter().chain(report.problems.iter().cloned());
            health.problems.extend(problems.take(64).map(|problem| Failure::aborted(format!("{id}: {problem}"))));
        }
        let serving = common(&reports);
        let versions = serving.iter().map(|(name, listing)| (name.to_string(), listing.version));
        health.serving = (ids.len() == 4).then(|| versions.collect());
        let names: BTreeSet<_> = reports.iter().flat_map(|report| &report.models).map(|l| &l.name[..]).collect();
        for name in names {
            if let Some(listing) = serving.get(name) {
                health.facts.push(format!("model {name}: version {}", listing.version.serial));
                continue;
            }
            let held = ids.iter().zip(&reports).map(|(id, report)| {
                let serial = report.models.iter().filter(|l| l.name == name).map(|l| l.version.serial).max();
                serial.map_or(format!("{id} lacks it"), |serial| format!("{id} has version {serial}"))
            });
            let held = held.collect::<Vec<_>>().join(", ");
            health.problems.push(Failure::aborted(format!("model {name} needs another push: {held}")));
        }
        health
    }
}
