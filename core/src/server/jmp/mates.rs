//! Rounds in which each server sends its mate what no second server knows, under a linear check.

use super::{Keys, Lane, Round, Ticket, read};
use crate::{Error, Message, Result, server::ring::Ring};
use alloc::vec::Vec;
use core::ops::Range;
use malod_kernels::update;

/// A round whose messages only its check can read. Peers are named by their offsets: 1 is the mate.
pub struct MateRound<'a>(Round<'a>);

/// A claim on part of a [`MateRound`]'s incoming bytes.
pub struct Claim(Ticket);

/// What has arrived, for the length of its check, and the sums that it is added to meanwhile.
pub struct Unchecked<'a, R> {
    inbox: &'a [Vec<u8>; 3],
    sums: Vec<Vec<R>>,
}

impl<R: Ring> Unchecked<'_, R> {
    /// A voucher.
    pub fn read(&self, claim: &Claim) -> Vec<R> {
        read(self.inbox, &claim.0, 0..claim.0.len())
    }

    /// Some elements of a message, which are also added to one of the sums, from a `place` on.
    pub fn add(&mut self, claim: &Claim, at: Range<usize>, sum: usize, place: usize) -> Vec<R> {
        let elements = read::<R>(self.inbox, &claim.0, at);
        update(&mut self.sums[sum][place..][..elements.len()], [&elements[..]], |sum, [element]| sum.add(element));
        elements
    }
}

impl Lane {
    pub fn mate_round(&mut self, kind: Message) -> MateRound<'_> {
        MateRound(self.round(kind))
    }
}

impl MateRound<'_> {
    pub fn keys(&self) -> &Keys {
        &self.0.lane.keys
    }

    /// Appends elements of `width` bytes to the message for a peer.
    pub fn send<R: Ring>(&mut self, offset: usize, value: &[R], width: usize) {
        self.0.send(self.0.lane.id ^ offset, value, width);
    }

    /// Claims the next `len` elements from a peer.
    pub fn expect(&mut self, offset: usize, len: usize, width: usize) -> Claim {
        Claim(self.0.expect(self.0.lane.id ^ offset, len, width))
    }

    /// Sends elements to a peer, and claims as many from it.
    pub fn swap<R: Ring>(&mut self, offset: usize, value: &[R], width: usize) -> Claim {
        self.send(offset, value, width);
        self.expect(offset, value.len(), width)
    }

    /// Exchanges the messages, and gives back the `sums` if `check` finds no wrong bit. It returns nothing else.
    pub fn finish<R>(
        self,
        sums: Vec<Vec<R>>,
        check: impl Fn(&Keys, &mut Unchecked<R>) -> u64 + Sync,
    ) -> Result<Vec<Vec<R>>> {
        let Round { lane: &mut Lane { id, .. }, kind, expected, .. } = self.0;
        self.0.finish_and(|lane| {
            let mut unchecked = Unchecked { inbox: &lane.inbox, sums };
            if check(&lane.keys, &mut unchecked) == 0 {
                return Ok(unchecked.sums);
            }
            let vouchers = (1..3).filter(|&slot| expected[slot] > 0).map(|slot| id.peers()[slot]).collect();
            Err(Error::Cheating { kind, sender: id ^ 1, vouchers, receiver: id })
        })
    }
}
