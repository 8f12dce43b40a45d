//! Widening and truncation, from pair form. Each runs in the narrowest word that holds its ring.

use super::{
    jmp::Lane,
    ring::{Ring, Shares, Terms, in_narrowest, low_mask, slices},
};
use crate::{Message, Result};
use alloc::vec::Vec;
use malod_kernels::{from_plane, map, to_planes, update};

/// The pair form of a value plus `factor` times the product of the two pairs' `bits`, modulo 2^ring.
pub struct Carried {
    pub half: Vec<u64>,
    /// Each 0 or 1.
    pub bits: Vec<u16>,
    factor: u64,
    ring: u32,
}

impl Carried {
    /// In `ring`, a value in [0, 2^(from-1)) that is known modulo 2^from, a narrower ring.
    ///
    /// The halves add up to 2^from or more exactly when either has its top bit set.
    pub fn widened(half: &[u64], from: u32, ring: u32) -> Self {
        let bits = map([half], |[value]| (value >> (from - 1) & 1) as u16);
        let half = map([half], |[value]| (value & low_mask(from)).sub((value >> (from - 1) & 1) << from));
        Self { half, bits, factor: 1 << from, ring }
    }

    /// `half` plus `factor` times the integer of a plane in Boolean pair form: s XOR t = s + t - 2st.
    fn plus_bits(mut half: Vec<u64>, plane: &[u64], factor: u64) -> Self {
        let bits = from_plane::<u16>(plane, half.len());
        update(&mut half, [&bits[..]], |value, [bit]| value.add(factor.mul(bit.into())));
        Self { half, bits, factor: factor.mul(2).wrapping_neg(), ring: 64 }
    }

    /// The bits of the product that matter.
    fn product_ring(&self) -> u32 {
        self.ring.saturating_sub(self.factor.trailing_zeros()).max(1)
    }
}

impl Lane {
    /// Whether this server's pair holds B, the half that public values are added to.
    pub fn adds_public(&self) -> bool {
        self.id.index() >= 2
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
        self.carry_into_shares(Carried::plus_bits(half, &carry, !mask))
    }

    /// Shares of the integers 0 and 1, from `len` bits of a plane in Boolean pair form.
    pub fn integers(&mut self, plane: &[u64], len: usize) -> Result<Shares<u64>> {
        self.carry_into_shares(Carried::plus_bits(alloc::vec![0; len], plane, 1))
    }

    /// The bits become shares; then their product does, and the value with it. Two rounds, or three by pair form.
    pub fn carry_into_shares(&mut self, carried: Carried) -> Result<Shares<u64>> {
        in_narrowest!(carried.product_ring(), self.carry_into_shares_in(carried))
    }

    /// Two rounds: the bits become shares, and their product pair form.
    pub fn carry_into_pair(&mut self, carried: Carried) -> Result<Vec<u64>> {
        in_narrowest!(carried.product_ring(), self.carry_into_pair_in(carried))
    }

    fn carry_into_shares_in<R: Ring>(&mut self, carried: Carried) -> Result<Shares<u64>> {
        if self.distance.goes_by_pair_form(carried.half.len() * R::wire(carried.product_ring())) {
            let (ring, half) = (carried.ring, self.carry_into_pair_in::<R>(carried)?);
            return self.share(half, ring);
        }
        let (terms, ring, factor) = (self.product_of_bits::<R>(&carried)?, carried.product_ring(), carried.factor);
        let mut round = self.round(Message::Product);
        let (both, value) = (round.reshare(terms, ring), round.reshare(Terms::pair(carried.half), carried.ring));
        let verified = round.finish()?;
        let mut shares = value.complete(&verified);
        shares.iter_mut().zip(both.complete(&verified)).for_each(|(share, both)| add_times(share, &both, factor));
        Ok(shares)
    }

    fn carry_into_pair_in<R: Ring>(&mut self, mut carried: Carried) -> Result<Vec<u64>> {
        let terms = self.product_of_bits::<R>(&carried)?;
        let both = self.pair_up(Message::Pair, terms, carried.product_ring())?;
        add_times(&mut carried.half, &both, carried.factor);
        Ok(carried.half)
    }

    fn product_of_bits<R: Ring>(&mut self, carried: &Carried) -> Result<Terms<R>> {
        let bits = Terms::pair(map([&carried.bits[..]], |[bit]| R::narrow(bit.into())));
        let shares = self.reshare(Message::Share, bits, carried.product_ring())?;
        Ok(Terms::cross(slices(&shares), slices(&shares)))
    }
}

pub fn add_times<R: Ring>(sums: &mut [u64], addends: &[R], factor: u64) {
    update(sums, [addends], |sum, [addend]| sum.add(addend.word().mul(factor)));
}
