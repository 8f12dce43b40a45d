//! Turning terms, each known to two servers, into shares or pair form; and opening pair form.
//!
//! A term t is split as r + (t - r), with r from the key that the receiver of t - r lacks. So every message is
//! uniformly random to the server that gets it.

use super::{
    jmp::{Lane, Round, Route, Ticket, Verified},
    ring::{Ring, Shares, Terms, accumulate},
    trade::sums_terms,
};
use crate::{Message, Result, ServerId, tiling::ranges};
use alloc::vec::Vec;
use core::mem;
use malod_kernels::update;

/// Sender, voucher and receiver for the two terms known to servers 1, 2 and 3 apart. A term that straddles the
/// pairs goes to its sender's mate.
const ROUTES: [[[usize; 3]; 2]; 3] = [[[0, 1, 2], [3, 2, 1]], [[0, 2, 1], [1, 3, 0]], [[3, 0, 2], [2, 1, 3]]];

/// Sums that still wait for messages of a round.
pub struct Pending<R, const N: usize> {
    sums: [Vec<R>; N],
    awaited: Vec<(usize, Ticket)>,
}

impl<R: Ring, const N: usize> Pending<R, N> {
    pub fn complete(mut self, verified: &Verified) -> [Vec<R>; N] {
        for (sum, ticket) in &self.awaited {
            verified.add_to(&mut self.sums[*sum], ticket);
        }
        self.sums
    }

    fn add(&mut self, sum: Option<usize>, addend: Vec<R>) {
        if let Some(sum) = sum {
            accumulate(&mut self.sums[sum], addend);
        }
    }
}

impl Round<'_> {
    /// The routes of the two terms in one slot of [`Terms`].
    pub fn routes(&self, slot: usize) -> [Route; 2] {
        ROUTES[slot].map(|roles| {
            let [sender, voucher, receiver] =
                roles.map(|role| ServerId::ALL[role] ^ (2 * usize::from(self.lane.swapped)));
            Route { sender, voucher, receiver }
        })
    }

    /// Terms to shares: one element for each of the six terms.
    pub fn reshare<R: Ring>(&mut self, terms: Terms<R>, ring: u32) -> Pending<R, 3> {
        let id = self.lane.id;
        self.split(terms, ring, |route| [id.slot(route.receiver), id.slot(route.bystander())])
    }

    /// Splits each term; `place` names this server's sums for the mask and for the masked term.
    fn split<R: Ring, const N: usize>(
        &mut self,
        terms: Terms<R>,
        ring: u32,
        place: impl Fn(Route) -> [Option<usize>; 2],
    ) -> Pending<R, N> {
        let mut pending = Pending { sums: [const { Vec::new() }; N], awaited: Vec::new() };
        let id = self.lane.id;
        for (slot, mut term) in terms.0.into_iter().enumerate().filter(|(_, term)| !term.is_empty()) {
            let len = term.len();
            for route in self.routes(slot) {
                let (mask, [for_mask, for_masked]) = (self.lane.keys.reserve(route.receiver), place(route));
                let mut masked =
                    if id == route.sender || id == route.voucher { mem::take(&mut term) } else { Vec::new() };
                let mut sum = for_mask.map(|sum| &mut pending.sums[sum]);
                sum.iter_mut().for_each(|sum| sum.reserve_exact(len - sum.len()));
                for (mask, at) in mask.into_iter().flat_map(|mask| ranges(len, u64::PIECE).map(move |at| (mask, at))) {
                    let mask = &self.lane.keys.piece::<R>(mask, at.clone())[..];
                    if let Some(term) = masked.get_mut(at.clone()) {
                        update(term, [mask], move |term, [mask]| term.sub(mask).as_sent(ring));
                    }
                    match &mut sum {
                        Some(sum) if sum.len() < len => sum.extend_from_slice(mask),
                        Some(sum) => update(&mut sum[at], [mask], |sum, [mask]| sum.add(mask)),
                        None => {}
                    }
                }
                pending.awaited.extend(for_masked.zip(self.pass(route, &masked, len, R::wire(ring))));
                pending.add(for_masked, masked);
            }
        }
        pending
    }
}

impl Lane {
    /// Terms to shares, in a round of their own.
    pub fn reshare<R: Ring>(&mut self, kind: Message, terms: Terms<R>, ring: u32) -> Result<Shares<R>> {
        let mut round = self.round(kind);
        let shares = round.reshare(terms, ring);
        Ok(shares.complete(&round.finish()?))
    }

    /// Terms to pair form: one element for each of the four terms that straddle the pairs, or two if they are long.
    pub fn pair_up<R: Ring>(&mut self, kind: Message, mut terms: Terms<R>, ring: u32) -> Result<Vec<R>> {
        let len = terms.0[1].len();
        if sums_terms(len * R::wire(ring)) {
            terms.0[0].resize(len, R::zeroed());
            return self.sum_up(terms, len, ring, None);
        }
        let (id, own) = (self.id, mem::take(&mut terms.0[0]));
        let mut round = self.round(kind);
        let mut half = round.split::<R, 1>(terms, ring, |route| {
            if id == route.sender || id == route.receiver { [None, Some(0)] } else { [Some(0), None] }
        });
        half.add(Some(0), own);
        let [half] = half.complete(&round.finish()?);
        Ok(half)
    }

    /// Opens pair form to all four servers. The other pair's half tells nothing that the value does not.
    pub fn open<R: Ring>(&mut self, kind: Message, half: Vec<R>) -> Result<Vec<R>> {
        let mut round = self.round(kind);
        let routes = ServerId::ALL.map(|sender| Route { sender, voucher: sender ^ 1, receiver: sender ^ 2 });
        let tickets = routes.map(|route| round.pass(route, &half, half.len(), size_of::<R>()));
        let awaited = tickets.into_iter().flatten().map(|ticket| (0, ticket)).collect();
        let [value] = Pending { sums: [half], awaited }.complete(&round.finish()?);
        Ok(value)
    }
}
