//! Pair form on its way into a product: each pair deals its half to the other pair's two servers.
//!
//! This is [`Round::reshare`] for shares that are read once. They are never laid out whole: each piece comes from
//! its key or from the message when it is needed, and stays in the first-level cache.

use super::{
    jmp::{Round, Ticket, Verified},
    keys::{Keys, Mask},
    ring::Ring,
};
use alloc::vec::Vec;
use core::ops::Range;

/// What the two pairs have dealt: `count` elements for each place. A piece has the first of all its places, then the
/// second, and so on.
pub struct Dealt {
    count: usize,
    /// One share of this pair's elements. The rest went by JMP.
    mask: Mask,
    holders: [usize; 2],
    theirs: Share,
}

/// This server's share of the other pair's elements.
enum Share {
    Mask(Mask),
    /// With the first place in the message.
    Message(Ticket, usize),
}

impl Round<'_> {
    /// Each pair deals `count` elements for each of its `places`. For each of its [`Ring::pieces`], `hide` replaces a
    /// mask by this pair's elements less that mask.
    pub fn deal<R: Ring>(
        &mut self,
        places: [Range<usize>; 2],
        count: usize,
        ring: u32,
        hide: impl Fn(Range<usize>, &mut [R]),
    ) -> Dealt {
        let (id, routes) = (self.lane.id, self.routes(0));
        let masks = routes.map(|route| self.lane.keys.reserve(route.receiver));
        let dealer = |pair: usize| routes.iter().position(|route| route.sender.pair() == pair).expect("both deal");
        let [ours, theirs] = [id.pair(), 1 - id.pair()].map(|pair| (dealer(pair), places[pair].clone()));
        let mask = masks[ours.0].expect("only the receiver lacks the key");
        let masked = |keys: &Keys, at: Range<usize>| {
            let mut piece = keys.piece::<R>(mask, count * at.start..count * at.end);
            hide(at, &mut piece);
            piece
        };
        self.pass_pieces(routes[ours.0], R::pieces(ours.1), R::wire(ring), masked);
        let ticket = self.await_pass(routes[theirs.0], count * theirs.1.len(), R::wire(ring));
        let share = masks[theirs.0].map(Share::Mask).or(ticket.map(|ticket| Share::Message(ticket, theirs.1.start)));
        let holders = [routes[ours.0].bystander(), routes[ours.0].receiver].map(|holder| holder.index() ^ id.index());
        Dealt { count, mask, holders, theirs: share.expect("a server has the key or the message") }
    }
}

impl Dealt {
    /// The share of this pair's piece that came from a key.
    pub fn mask<R: Ring>(&self, keys: &Keys, at: Range<usize>) -> Vec<R> {
        keys.piece(self.mask, self.count * at.start..self.count * at.end)
    }

    /// The offsets of the other pair's servers: the one that has the mask, and the one that has the rest.
    pub fn holders(&self) -> [usize; 2] {
        self.holders
    }

    /// Whether this server's share of the other pair's elements came from a key.
    pub fn holds_mask(&self) -> bool {
        matches!(self.theirs, Share::Mask(_))
    }

    /// This server's share of the other pair's piece.
    pub fn share<R: Ring>(&self, keys: &Keys, verified: &Verified, at: Range<usize>) -> Vec<R> {
        let from = |first: usize| self.count * (at.start - first)..self.count * (at.end - first);
        match &self.theirs {
            Share::Mask(mask) => keys.piece(*mask, from(0)),
            Share::Message(ticket, first) => verified.read(ticket, from(*first)),
        }
    }
}
