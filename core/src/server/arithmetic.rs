//! Selection, widening and truncation, from pair form. Each runs in the narrowest word that holds its ring.

use super::{
    jmp::Lane,
    ring::{Ring, Shares, Terms, low_mask, slices},
};
use crate::{Message, Result};
use alloc::vec::Vec;
use malod_kernels::{from_plane, map, to_planes, update};

impl Lane {
    /// Whether this server's pair holds B, the half that public values are added to.
    pub fn adds_public(&self) -> bool {
        self.id.index() >= 2
    }

    /// Pair form to shares.
    pub fn share(&mut self, half: Vec<u64>, ring: u32) -> Result<Shares<u64>> {
        self.reshare(Message::Share, Terms::pair(half), ring)
    }

    /// max(x, 0), in pair form.
    pub fn relu(&mut self, half: &[u64], bits: u32, ring: u32) -> Result<Vec<u64>> {
        let mut keep = self.negative(half, bits)?;
        if self.adds_public() {
            keep.iter_mut().for_each(|word| *word = !*word);
        }
        if ring <= 32 {
            self.select(from_plane::<u32>(&keep, half.len()), half, ring)
        } else {
            self.select(from_plane::<u64>(&keep, half.len()), half, ring)
        }
    }

    /// (s XOR t)(A + B) = sA + tB + t * A(1 - 2s) + s * B(1 - 2t).
    fn select<R: Ring>(&mut self, bit: Vec<R>, half: &[u64], ring: u32) -> Result<Vec<u64>> {
        let mask = low_mask(ring);
        let mut signed = map([half], |[value]| R::narrow(value & mask));
        let kept = map([&bit[..], &signed], |[bit, value]| bit.mul(value));
        update(&mut signed, [&kept[..]], |value, [kept]| value.sub(kept).sub(kept));

        let mut round = self.round(Message::Share);
        let pending = [bit, signed].map(|half| round.reshare(Terms::pair(half), ring));
        let verified = round.finish()?;
        let [bit, signed] = pending.map(|shares| shares.complete(&verified));

        let mut terms = Terms::straddling(half.len()).plus(Terms::pair(kept));
        terms.add_cross(slices(&bit), slices(&signed));
        terms.add_cross(slices(&signed), slices(&bit));
        Ok(map([&self.pair_up(Message::Pair, terms, ring)?[..]], |[value]| value.word()))
    }

    /// Shares in `ring` of a value in [0, 2^(from-1)) that is known modulo 2^from.
    ///
    /// The halves add up to 2^from or more exactly when either has its top bit set.
    pub fn widen(&mut self, mut half: Vec<u64>, from: u32, ring: u32) -> Result<Shares<u64>> {
        let mask = low_mask(from.min(ring));
        if from < ring {
            let top = map([&half[..]], |[value]| value >> (from - 1) & 1);
            let both = self.and(&top, ring - from)?;
            update(&mut half, [&top[..], &both], |value, [top, both]| {
                (value & mask).wrapping_add(both.wrapping_sub(top) << from)
            });
        } else if ring < 64 {
            update(&mut half, [], |value, []: [u64; 0]| value & mask);
        }
        self.share(half, ring)
    }

    /// Shares of x / 2^shift, rounded up or down at random, without bias. Offset to be positive, x cannot wrap.
    pub fn truncate(&mut self, mut half: Vec<u64>, shift: u32) -> Result<Shares<u64>> {
        self.shift_right(&mut half, 1 << 62, shift, 64 - shift);
        let mut shares = self.widen(half, 64 - shift, 64)?;
        if let Some(first) = self.id.slot(crate::ServerId::ALL[0]) {
            update(&mut shares[first], [], |value, []: [u64; 0]| value.wrapping_sub(1 << (62 - shift)));
        }
        Ok(shares)
    }

    /// (x + offset) / 2^shift modulo 2^ring, with no message: floor(A / 2^shift) + ceil(B / 2^shift).
    pub fn shift_right(&self, half: &mut [u64], offset: u64, shift: u32, ring: u32) {
        let (offset, mask) = (if self.adds_public() { offset + (1 << shift) - 1 } else { 0 }, low_mask(ring));
        update(half, [], |value, []: [u64; 0]| value.wrapping_add(offset) >> shift & mask);
    }

    /// Shares of x mod 2^bits: the halves' low bits, less their exact carry.
    pub fn low_bits(&mut self, mut half: Vec<u64>, bits: u32) -> Result<Shares<u64>> {
        let carry = self.carry(&to_planes(&half, bits as usize), half.len())?;
        let carry = self.integers(from_plane(&carry, half.len()), 64 - bits)?;
        let mask = low_mask(bits);
        update(&mut half, [&carry[..]], |value, [carry]| (value & mask).wrapping_sub(carry << bits));
        self.share(half, 64)
    }

    /// Bits in Boolean pair form as integers in arithmetic pair form: s XOR t = s + t - 2st.
    pub fn integers(&mut self, mut bit: Vec<u64>, ring: u32) -> Result<Vec<u64>> {
        let both = self.and(&bit, ring)?;
        update(&mut bit, [&both[..]], |bit, [both]| bit.wrapping_sub(both << 1));
        Ok(bit)
    }

    /// One pair's bit times the other's, in pair form.
    fn and(&mut self, bit: &[u64], ring: u32) -> Result<Vec<u64>> {
        match ring {
            ..=16 => self.and_in::<u16>(bit, ring),
            17..=32 => self.and_in::<u32>(bit, ring),
            _ => self.and_in::<u64>(bit, ring),
        }
    }

    fn and_in<R: Ring>(&mut self, bit: &[u64], ring: u32) -> Result<Vec<u64>> {
        let shares = self.reshare(Message::Share, Terms::pair(map([bit], |[bit]| R::narrow(bit))), ring)?;
        let mut terms = Terms::straddling(bit.len());
        terms.add_cross(slices(&shares), slices(&shares));
        Ok(map([&self.pair_up(Message::Pair, terms, ring)?[..]], |[both]| both.word()))
    }
}
