//! Widening and truncation, from pair form. Each runs in the narrowest word that holds its ring.

use super::{
    jmp::Lane,
    ring::{Ring, Shares, Terms, Word, in_narrowest, low_mask, slices},
};
use crate::{Message, Result};
use alloc::vec::Vec;
use malod_kernels::{from_plane, map, to_plane, to_planes, update, zip};

/// The pair form of a value plus `factor` times the product of the two pairs' bits in `plane`, modulo 2^ring.
pub struct Carried {
    pub half: Vec<u64>,
    pub plane: Vec<u64>,
    factor: u64,
    ring: u32,
}

impl Carried {
    /// In `ring`, a value in [0, 2^(from-1)) that is known modulo 2^from, a narrower ring.
    ///
    /// The halves add up to 2^from or more exactly when either has its top bit set.
    pub fn widened<R: Word>(half: &[R], from: u32, ring: u32) -> Self {
        Self {
            half: map([half], move |[value]| extended(value, from)),
            plane: to_plane(half, from - 1),
            factor: 1 << from,
            ring,
        }
    }

    /// `half` plus `factor` times the integer of a plane in Boolean pair form: s XOR t = s + t - 2st.
    fn plus_bits(mut half: Vec<u64>, plane: Vec<u64>, factor: u64) -> Self {
        let bits = from_plane::<u16>(&plane, half.len());
        add_times(&mut half, &bits, factor);
        Self { half, plane, factor: factor.mul(2).wrapping_neg(), ring: 64 }
    }

    /// The bits of the product that matter.
    fn product_ring(&self) -> u32 {
        self.ring.saturating_sub(self.factor.trailing_zeros()).max(1)
    }
}

impl Lane {
    /// Whether this server's pair holds B, the half that public values are added to.
    pub fn adds_public(&self) -> bool {
        self.id.pair() == 1
    }

    /// Pair form to shares.
    pub fn share(&mut self, half: Vec<u64>, ring: u32) -> Result<Shares<u64>> {
        self.reshare(Message::Share, Terms::pair(half), ring)
    }

    /// Shares of x / 2^shift, rounded up or down at random, without bias. Offset to be positive, x cannot wrap.
    pub fn truncate(&mut self, mut half: Vec<u64>, shift: u32) -> Result<Shares<u64>> {
        self.shift_right(&mut half, 1 << 62, shift, 64 - shift);
        let mut carried = Carried::widened(&half, 64 - shift, 64);
        if self.adds_public() {
            update(&mut carried.half, [], |value, []: [u64; 0]| value.sub(1 << (62 - shift)));
        }
        self.carry_into_shares(carried)
    }

    /// (x + offset) / 2^shift modulo 2^ring, with no message: floor(A / 2^shift) + ceil(B / 2^shift).
    pub fn shift_right(&self, half: &mut [u64], offset: u64, shift: u32, ring: u32) {
        let (offset, mask) = (if self.adds_public() { offset + (1 << shift) - 1 } else { 0 }, low_mask(ring));
        update(half, [], |value, []: [u64; 0]| value.wrapping_add(offset) >> shift & mask);
    }

    /// Shares of x mod 2^bits: the halves' low bits, less their exact carry.
    pub fn low_bits(&mut self, mut half: Vec<u64>, bits: u32) -> Result<Shares<u64>> {
        let (carry, mask) = (self.carry(&to_planes(&half, bits as usize), half.len())?, low_mask(bits));
        update(&mut half, [], |value, []: [u64; 0]| value & mask);
        self.carry_into_shares(Carried::plus_bits(half, carry, !mask))
    }

    /// Shares of the integers 0 and 1, from `len` bits of a plane in Boolean pair form.
    pub fn integers(&mut self, plane: Vec<u64>, len: usize) -> Result<Shares<u64>> {
        self.carry_into_shares(Carried::plus_bits(alloc::vec![0; len], plane, 1))
    }

    /// The bits become shares; then their product does, and the value with it. Two rounds, or three by pair form.
    pub fn carry_into_shares(&mut self, carried: Carried) -> Result<Shares<u64>> {
        in_narrowest!(carried.product_ring(), self.carry_into_shares_in(carried))
    }

    /// Pair form of what [`Carried::widened`] stands for, in two rounds. `R` holds the bits between the two rings.
    pub fn widen<R: Ring>(&mut self, half: &[impl Word], from: u32, ring: u32) -> Result<Vec<u64>> {
        let both = self.both_bits::<R>(&to_plane(half, from - 1), half.len(), ring - from)?;
        Ok(zip(half, &both, move |value, both| extended(value, from).add(both.word() << from)))
    }

    fn carry_into_shares_in<R: Ring>(&mut self, mut carried: Carried) -> Result<Shares<u64>> {
        let (ring, factor) = (carried.product_ring(), carried.factor);
        if self.distance.goes_by_pair_form(carried.half.len() * R::wire(ring)) {
            let both = self.both_bits::<R>(&carried.plane, carried.half.len(), ring)?;
            add_times(&mut carried.half, &both, factor);
            return self.share(carried.half, carried.ring);
        }
        let bits =
            self.reshare(Message::Share, Terms::pair(from_plane::<R>(&carried.plane, carried.half.len())), ring)?;
        let terms = Terms::cross(slices(&bits), slices(&bits));
        let mut round = self.round(Message::Product);
        let (both, value) = (round.reshare(terms, ring), round.reshare(Terms::pair(carried.half), carried.ring));
        let verified = round.finish()?;
        let mut shares = value.complete(&verified);
        shares.iter_mut().zip(both.complete(&verified)).for_each(|(share, both)| add_times(share, &both, factor));
        Ok(shares)
    }
}

/// A half, less 2^from if its top bit is set.
#[inline(always)]
fn extended(half: impl Ring, from: u32) -> u64 {
    ((half.word() << (64 - from)) as i64 >> (64 - from)) as u64
}

pub fn add_times<R: Ring>(sums: &mut [u64], addends: &[R], factor: u64) {
    update(sums, [addends], |sum, [addend]| sum.add(addend.word().mul(factor)));
}
