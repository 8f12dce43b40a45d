//! A detection, whether a client or a camera asks for it.

use super::{
    Node,
    job::{Place, Size, Stages},
};
use crate::{
    Failure, PublicKey,
    wire::{self, Listing, parcel_limit},
};
use malod_core::{
    Distance, Server,
    client::Parcel,
    cost::{self, Estimate},
    detector::{self, Job, Plan},
    model::{Manifest, Model},
};
use std::sync::Arc;

pub struct Detection {
    pub listing: Listing,
    pub manifest: Manifest,
    pub job: Job,
    model_memory: u64,
}

impl Detection {
    /// Plans the job that `job` makes for the model, and takes a place for it.
    pub fn queue(
        node: &Node,
        caller: PublicKey,
        listing: Listing,
        job: impl FnOnce(&Manifest) -> Job,
    ) -> Result<(Place<'_>, Self), Failure> {
        let manifest = Manifest::decode(&listing.manifest)?;
        let mut job = job(&manifest);
        let plan = Plan::new(&manifest, &job)?;
        let price = |distance| {
            let lanes = node.settings.lanes_at(distance);
            let cost = cost::estimate(&plan, lanes, distance)?;
            Ok::<_, Failure>((
                Size { lanes, distance, memory: cost.peak_memory().max(loading_memory(&cost, &manifest)) },
                cost,
            ))
        };
        let ((near, cost), (far, _)) = (price(Distance::Near)?, price(Distance::Far)?);
        let place = Place::take(node, caller, &job.nonce, [near, far], parcel_limit(job.pixels(), job.pixel_bytes()))?;
        // The ticket covers the caller and its nonce, so the servers agree on those and on the model's version.
        job.nonce = blake3::keyed_hash(place.ticket(), &wire::frame(&listing)).into();
        Ok((place, Self { listing, manifest, job, model_memory: cost.model_memory }))
    }

    /// What the servers must agree on.
    pub fn agreement(&self) -> Vec<u8> {
        self.job.to_bytes(&self.manifest)
    }

    /// Loads the model, if need be.
    pub fn model(&self, node: &Node) -> Result<Arc<Model>, Failure> {
        node.models.get(node, &self.listing, self.model_memory)
    }

    /// This server's output.
    pub fn run(
        &self,
        model: &Model,
        pixels: &Parcel,
        server: &mut Server,
        stages: &mut Stages,
    ) -> Result<Vec<u8>, Failure> {
        Ok(detector::detect(server, model, &self.job, pixels, &mut |stage, sent| stages.begin(stage, sent))?)
    }
}

/// Any job may have to load its model, with the parcel in memory.
pub fn loading_memory(cost: &Estimate, manifest: &Manifest) -> u64 {
    cost.loading_memory + (manifest.values() * size_of::<u64>()) as u64
}
