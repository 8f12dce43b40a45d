//! Pair form on its way into a product or into shares: each pair deals its half to the other pair's two servers.
//!
//! This is [`Round::reshare`] for long tensors. Each piece of a share comes from its key or from the message when it is
//! needed, and stays in the first-level cache until it is used or stored.

use super::{
    jmp::{Lane, Round, Ticket, Verified},
    keys::{Keys, Mask},
    ring::Ring,
};
use crate::{Message, Result};
use alloc::vec::Vec;
use core::ops::Range;
use malod_kernels::update;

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
        mut hide: impl FnMut(Range<usize>, &mut [R]),
    ) -> Dealt {
        let (id, routes) = (self.lane.id, self.routes(0));
        let masks = routes.map(|route| self.lane.keys.reserve(route.receiver));
        let [ours, theirs] = [id.pair(), 1 - id.pair()].map(|pair| (self.dealer(pair), places[pair].clone()));
        let mask = masks[ours.0].expect("only the receiver lacks the key");
        let masked = |keys: &Keys, at: Range<usize>| {
            let mut piece = keys.piece::<R>(mask, elements(count, &at, 0));
            hide(at, &mut piece);
            piece
        };
        self.pass_pieces(routes[ours.0], R::pieces(ours.1), R::wire(ring), masked);
        let ticket = self.await_pass(routes[theirs.0], count * theirs.1.len(), R::wire(ring));
        let share = masks[theirs.0].map(Share::Mask).or(ticket.map(|ticket| Share::Message(ticket, theirs.1.start)));
        Dealt { count, mask, holders: self.holders(), theirs: share.expect("a server has the key or the message") }
    }

    /// Which of the routes of pair form is this pair's.
    fn dealer(&self, pair: usize) -> usize {
        self.routes(0).iter().position(|route| route.sender.pair() == pair).expect("both pairs deal")
    }

    /// See [`Dealt::holders`].
    fn holders(&self) -> [usize; 2] {
        let (id, route) = (self.lane.id, self.routes(0)[self.dealer(self.lane.id.pair())]);
        [route.bystander(), route.receiver].map(|holder| holder.index() ^ id.index())
    }
}

impl Lane {
    /// Puts a value in pair form, of which `write` makes any piece, in `out`: as it is in one part, or in three as
    /// shares, which takes a round.
    pub fn store(&mut self, out: &mut [&mut [u64]], ring: u32, write: impl Fn(Range<usize>, &mut [u64])) -> Result<()> {
        let len = out[0].len();
        let [theirs, second, third] = out else {
            write(0..len, out[0]);
            return Ok(());
        };
        let mut round = self.round(Message::Share);
        // The mask is the share that the receiver lacks.
        let [masks, rests] = if round.holders()[1] == 2 { [second, third] } else { [third, second] };
        let dealt = round.deal([0..len, 0..len], 1, ring, |at, piece| {
            let (mask, rest) = (&mut masks[at.clone()], &mut rests[at.clone()]);
            mask.copy_from_slice(piece);
            write(at, piece);
            update(piece, [&*mask], move |value, [mask]| value.sub(mask).as_sent(ring));
            rest.copy_from_slice(piece);
        });
        let verified = round.finish()?;
        u64::pieces(0..len).for_each(|at| theirs[at.clone()].copy_from_slice(&dealt.share(&self.keys, &verified, at)));
        Ok(())
    }
}

impl Dealt {
    /// The share of this pair's piece that came from a key.
    pub fn mask<R: Ring>(&self, keys: &Keys, at: Range<usize>) -> Vec<R> {
        keys.piece(self.mask, elements(self.count, &at, 0))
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
        match &self.theirs {
            Share::Mask(mask) => keys.piece(*mask, elements(self.count, &at, 0)),
            Share::Message(ticket, first) => verified.read(ticket, elements(self.count, &at, *first)),
        }
    }
}

/// Where the elements of some places lie, at `count` a place from the `first` place on.
fn elements(count: usize, places: &Range<usize>, first: usize) -> Range<usize> {
    count * (places.start - first)..count * (places.end - first)
}
