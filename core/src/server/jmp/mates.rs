//! Rounds in which each server sends its mate what no second server knows, under a linear check.

use super::{Keys, Lane, Round, Ticket, read};
use crate::{Error, Message, Result, server::ring::Ring};
use alloc::vec::Vec;
use core::ops::Range;

/// A round whose messages only its check can read. Peers are named by their offsets: 1 is the mate.
pub struct MateRound<'a>(Round<'a>);

/// A claim on part of a [`MateRound`]'s incoming bytes.
pub struct Claim(Ticket);

/// What has arrived, for the length of its check.
pub struct Unchecked<'a>(&'a [Vec<u8>; 3]);

impl Unchecked<'_> {
    pub fn read<R: Ring>(&self, claim: &Claim, at: Range<usize>) -> Vec<R> {
        read(self.0, &claim.0, at)
    }

    pub fn whole<R: Ring>(&self, claim: &Claim) -> Vec<R> {
        self.read(claim, 0..claim.0.len())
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

    /// Exchanges the messages. `check` gives the round's result if they agree, and nothing if they do not.
    pub fn finish<T>(self, check: impl FnOnce(&Keys, Unchecked) -> Option<T>) -> Result<T> {
        let Round { lane: &mut Lane { id, .. }, kind, expected, .. } = self.0;
        let vouchers = (1..3).filter(|&slot| expected[slot] > 0).map(|slot| id.peers()[slot]).collect();
        let cheating = Error::Cheating { kind, sender: id ^ 1, vouchers, receiver: id };
        self.0.finish_and(|lane| check(&lane.keys, Unchecked(&lane.inbox)).ok_or(cheating))
    }
}
