//! The models that are in memory, and the names that an owner is changing.

use super::Node;
use crate::{
    Failure, Kind, PublicKey,
    failure::require,
    wire::{self, Listing, MAX_MODELS, Version},
};
use malod_core::model::Model;
use parking_lot::Mutex;
use std::{collections::BTreeSet, sync::Arc};

#[derive(Default)]
pub struct Models {
    /// The least recently used is first.
    loaded: Mutex<Vec<Loaded>>,
    claimed: Mutex<BTreeSet<String>>,
}

struct Loaded {
    listing: Listing,
    bytes: u64,
    model: Arc<Model>,
}

impl Models {
    /// A stored model that takes `bytes` of memory, loaded if need be.
    pub fn get(&self, node: &Node, listing: &Listing, bytes: u64) -> Result<Arc<Model>, Failure> {
        let mut loaded = self.loaded.lock();
        let cached = loaded.iter().position(|other| other.listing == *listing).map(|index| loaded.remove(index).model);
        evict(node, &mut loaded);
        let model = cached.map_or_else(|| node.store.load(listing, None).map(Arc::new), Ok)?;
        loaded.push(Loaded { listing: listing.clone(), bytes, model: model.clone() });
        Ok(model)
    }

    /// Frees the memory that the running jobs were promised.
    pub fn make_room(&self, node: &Node) {
        evict(node, &mut self.loaded.lock());
    }

    /// Keeps a model that has just been stored.
    pub fn keep(&self, listing: Listing, bytes: u64, model: Model) {
        self.loaded.lock().push(Loaded { listing, bytes, model: model.into() });
    }
}

/// A running job's memory includes its model's. Idle models must fit in what is left.
fn evict(node: &Node, loaded: &mut Vec<Loaded>) {
    let is_idle = |loaded: &Loaded| Arc::strong_count(&loaded.model) == 1;
    let mut spare = node.queue.spare_memory();
    loaded.reverse();
    loaded.retain(|loaded| !is_idle(loaded) || spare.checked_sub(loaded.bytes).map(|left| spare = left).is_some());
    loaded.reverse();
}

/// The sole right to change a model, until dropped.
pub struct Claim<'a> {
    node: &'a Node,
    name: &'a str,
}

impl<'a> Claim<'a> {
    pub fn new(node: &'a Node, name: &'a str, owner: &PublicKey) -> Result<Self, Failure> {
        wire::check_name(name)?;
        let (mut claimed, listings) = (node.models.claimed.lock(), node.store.list(None));
        let mut versions = listings.iter().filter(|listing| listing.name == name);
        require!(versions.all(|listing| listing.owner == owner.0), "model {name} belongs to another owner");
        if !claimed.insert(name.into()) {
            return Err(Failure::new(Kind::Busy, format!("model {name} is being pushed or removed")));
        }
        Ok(Self { node, name })
    }

    /// Checks that the store has room for this name.
    pub fn expect_room(&self) -> Result<(), Failure> {
        let mut names = self.node.models.claimed.lock().clone();
        names.extend(self.node.store.list(None).into_iter().map(|listing| listing.name));
        require!(names.len() <= MAX_MODELS, "a server holds at most {MAX_MODELS} models");
        Ok(())
    }

    /// Deletes every version but `keep`. Jobs that are using one finish with it.
    pub fn retire(&self, keep: Option<Version>) -> Result<(), Failure> {
        let stays = |listing: &Listing| listing.name != self.name || Some(listing.version) == keep;
        self.node.store.retire(self.name, keep)?;
        self.node.models.loaded.lock().retain(|loaded| stays(&loaded.listing));
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.node.models.claimed.lock().remove(self.name);
    }
}
