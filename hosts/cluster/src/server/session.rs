//! Serves one request from a known key.

use super::{
    Node, TICK, camera, control,
    detection::{Detection, loading_memory},
    job::{Place, Size},
    models::Claim,
};
use crate::{
    Channel, Failure, Kind, PublicKey, Role,
    failure::require,
    wire::{self, MAX_LISTING, MAX_REQUEST, Push, Reply, Request, Version, parcel_limit},
};
use malod_core::{
    Distance, ServerId,
    client::Parcel,
    cost,
    detector::{Job, Plan},
    model::Manifest,
};
use std::sync::atomic::Ordering::Relaxed;
use tracing::{debug, field::Empty, info, info_span, warn};

pub fn serve(node: &Node, mut channel: Channel, key: PublicKey) {
    if let Some(member) = node.member(&key).filter(|member| member.role == Role::Camera) {
        return camera::serve(node, &mut channel, key, &member.name);
    }
    let body = wire::read_body(&mut channel.reader(), MAX_REQUEST);
    let request = body.as_ref().map_err(Failure::clone).and_then(|body| wire::decode(body));
    match (request, node.server(&key).filter(|peer| *peer < node.id)) {
        (Ok(Request::Control), Some(peer)) => drop(control::run(node, peer, Ok(channel))),
        (Ok(Request::Lane { ticket, lane }), Some(peer)) => join_lane(node, peer, &ticket, lane, channel),
        (request, _) => {
            let member = node.member(&key);
            let _span = info_span!("call", from = member.as_ref().map(|member| &member.name), job = Empty).entered();
            let mut session = Session { node, channel: &mut channel, key, role: member.map(|member| member.role) };
            if let Err(failure) = request.and_then(|request| session.answer(request)) {
                if matches!(failure.kind, Kind::Refused | Kind::Busy) {
                    node.counters.refused.fetch_add(1, Relaxed);
                }
                warn!("{failure}");
                // The caller may have gone.
                let _ = channel.send(&Reply::Failed(failure));
            }
        }
    }
}

fn join_lane(node: &Node, peer: ServerId, ticket: &wire::Ticket, lane: usize, channel: Channel) {
    match node.queue.job(ticket).filter(|_| lane < node.settings.lanes_at(Distance::Far)) {
        Some(job) => job.add_pipe(lane, peer, channel).unwrap_or_else(|failure| job.abort(Failure::aborted(failure))),
        None => debug!("{peer} opened a lane for no job"),
    }
}

struct Session<'a> {
    node: &'a Node,
    channel: &'a mut Channel,
    key: PublicKey,
    role: Option<Role>,
}

impl Session<'_> {
    fn answer(&mut self, request: Request) -> Result<(), Failure> {
        match (request, self.role) {
            (Request::Status { model }, _) => self.channel.send(&Reply::Report(self.node.report(model))),
            (Request::Detect { model, version, job }, Some(Role::Owner | Role::Client)) => {
                self.detect(model, version, job)
            }
            (Request::Watch { camera, seen }, Some(Role::Owner | Role::Client)) => {
                let records =
                    self.node.backlog.fetch(self.key.digest(), camera, &seen[self.node.id.index()], 2 * TICK)?;
                self.channel.send(&Reply::Records(records))
            }
            (Request::Push { model }, Some(Role::Owner)) => self.push(model),
            (Request::Remove { model }, Some(Role::Owner)) => self.remove(model),
            (Request::Push { .. } | Request::Remove { .. }, _) => {
                Err(Failure::refused("only a key with the role owner may change models"))
            }
            _ => Err(Failure::refused("this key's role does not allow that request")),
        }
    }

    fn detect(&mut self, name: &str, version: Version, job: &[u8]) -> Result<(), Failure> {
        let node = self.node;
        let listing = node.store.list(Some(name)).into_iter().find(|listing| listing.version == version);
        let gone = || Failure::refused(format!("version {} of model {name:?} was replaced or removed", version.serial));
        let listing = listing.ok_or_else(gone)?;
        let job = Job::decode(job)?;
        let (len, bytes_each) = (job.pixels(), job.pixel_bytes());
        let (place, detection) = Detection::queue(node, self.key, listing, |_| job)?;
        let limit = parcel_limit(len, bytes_each);
        place.run(
            self.channel,
            &detection.agreement(),
            |channel| {
                let bytes = zeroize::Zeroizing::new(wire::read_body(&mut channel.reader(), limit)?);
                Ok(Parcel::from_bytes(node.id, &bytes, len, bytes_each)?)
            },
            |pixels| Ok((pixels, detection.model(node)?)),
            |(pixels, model), server, stages| detection.run(&model, &pixels, server, stages),
        )
    }

    /// A version serves once all four servers hold it, so there is no moment of commit to die in.
    fn push(&mut self, name: &str) -> Result<(), Failure> {
        let node = self.node;
        let claim = Claim::new(node, name, &self.key)?;
        claim.expect_room()?;
        self.channel.send(&Reply::Report(node.report(Some(name))))?;
        let Push { previous, listing } = self.channel.receive(MAX_LISTING)?;
        let is_new = previous < Some(listing.version);
        require!(listing.name == name && listing.owner == self.key.0 && is_new, "the listing does not fit the push");
        let manifest = Manifest::decode(&listing.manifest)?;
        // Any job tells what the model takes, and whether its layers fit together.
        let cost =
            cost::estimate(&Plan::new(&manifest, &Job { proposals: 1, ..Job::new(64, 64) })?, 1, Distance::Near)?;
        let limit = parcel_limit(manifest.values(), size_of::<u64>());
        let near =
            Size { lanes: node.settings.lanes, distance: Distance::Near, memory: loading_memory(&cost, &manifest) };
        let place = Place::take(node, self.key, &listing.version.id, [near; 2], limit)?;
        place.run(
            self.channel,
            &wire::frame(&listing),
            |channel| {
                claim.retire(previous)?;
                let mut reader = channel.reader();
                let len = wire::read_header(&mut reader, limit)?;
                node.store.stage(&listing, &mut reader, len)
            },
            |staged| {
                node.models.make_room(node);
                Ok((node.store.load(&listing, Some(staged.path()))?, staged))
            },
            |(model, staged), server, _| {
                model.compare_copies(server)?;
                node.store.commit(&listing, staged)?;
                node.models.keep(listing.clone(), cost.model_memory, model);
                Ok(Vec::new())
            },
        )?;
        self.channel.receive::<()>(0)?;
        claim.retire(Some(listing.version))?;
        info!("model {name} is at version {}", listing.version.serial);
        drop(claim);
        self.channel.send(&Reply::Accepted)
    }

    fn remove(&mut self, name: &str) -> Result<(), Failure> {
        let claim = Claim::new(self.node, name, &self.key)?;
        let report = self.node.report(Some(name));
        claim.retire(None)?;
        info!("removed {} versions of model {name}", report.models.len());
        drop(claim);
        self.channel.send(&Reply::Report(report))
    }
}
