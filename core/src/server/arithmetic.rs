//! Widening and truncation, from pair form. Each ends with one product of two bits, in the narrowest word that holds it.

use super::{
    jmp::Lane,
    ring::{Ring, Shares, Terms, Word, in_narrowest, low_mask, slices},
};
use crate::{Message, Result, engine::Widening};
use alloc::{vec, vec::Vec};
use malod_kernels::{from_plane, map, to_plane, to_planes, update, zip};

/// The pair form of a value plus `factor` times the product of the two pairs' bits in `plane`, modulo 2^ring.
pub struct Carried<R> {
    /// This pair's half is the signed number in the low `from` bits of each word, less `offset`.
    words: Vec<R>,
    from: u32,
    offset: u64,
    /// Empty if there is nothing to add.
    pub plane: Vec<u64>,
    factor: u64,
    ring: u32,
}

impl<R: Word> Carried<R> {
    /// In `ring`, a value that is known modulo 2^from. If that is narrower, the value must lie in [0, 2^(from-1)):
    /// then the halves add up to 2^from or more exactly when either has its top bit set.
    pub fn widened(words: Vec<R>, Widening { from, ring }: Widening) -> Self {
        let (plane, factor) = if from < ring { (to_plane(&words, from - 1), 1 << from) } else { (Vec::new(), 0) };
        Self { words, from, offset: 0, plane, factor, ring }
    }

    /// This pair's half, without the product.
    pub fn half(&self) -> Vec<u64> {
        let own = self.own();
        map([&self.words[..]], move |[word]| own(word))
    }

    fn own(&self) -> impl Fn(R) -> u64 + Copy + use<R> {
        let (spare, offset) = (64 - self.from, self.offset);
        move |word| (((word.word() << spare) as i64 >> spare) as u64).sub(offset)
    }

    /// The bits of the product that matter.
    fn product_ring(&self) -> u32 {
        self.ring.saturating_sub(self.factor.trailing_zeros()).max(1)
    }
}

impl Carried<u64> {
    /// The integers 0 and 1, from `len` bits of a plane in Boolean pair form.
    pub fn integers(plane: Vec<u64>, len: usize) -> Self {
        Self::plus_bits(vec![0; len], plane, 1)
    }

    /// `half` plus `factor` times the integer of a plane in Boolean pair form: s XOR t = s + t - 2st.
    fn plus_bits(mut half: Vec<u64>, plane: Vec<u64>, factor: u64) -> Self {
        let bits = from_plane::<u16>(&plane, half.len());
        add_times(&mut half, &bits, factor);
        Self { words: half, from: 64, offset: 0, plane, factor: factor.mul(2).wrapping_neg(), ring: 64 }
    }
}

impl Lane {
    /// Whether this server's pair holds B, the half that public values are added to.
    pub fn adds_public(&self) -> bool {
        self.id.pair() == 1
    }

    /// [`Carried::widened`] for a value of `from` - 1 bits. Offset to be positive, it cannot wrap.
    pub fn signed<R: Word>(&self, mut words: Vec<R>, widening: Widening) -> Carried<R> {
        if !self.adds_public() {
            return Carried::widened(words, widening);
        }
        let offset = 1 << (widening.from - 2);
        update(&mut words, [], move |word, []: [R; 0]| word.add(R::narrow(offset)));
        Carried { offset, ..Carried::widened(words, widening) }
    }

    /// x / 2^shift, rounded up or down at random, without bias.
    pub fn truncated(&self, mut half: Vec<u64>, shift: u32) -> Carried<u64> {
        if shift == 0 {
            return Carried::widened(half, Widening::whole(64));
        }
        self.shift_right(&mut half, shift, 64 - shift);
        self.signed(half, Widening::whole(64 - shift))
    }

    /// x / 2^shift modulo 2^ring, with no message: floor(A / 2^shift) + ceil(B / 2^shift).
    pub fn shift_right(&self, half: &mut [u64], shift: u32, ring: u32) {
        let (carry, mask) = (if self.adds_public() { (1 << shift) - 1 } else { 0 }, low_mask(ring));
        update(half, [], |value, []: [u64; 0]| value.wrapping_add(carry) >> shift & mask);
    }

    /// x mod 2^bits: the halves' low bits, less their exact carry.
    pub fn low_bits(&mut self, mut half: Vec<u64>, bits: u32) -> Result<Carried<u64>> {
        let (carry, mask) = (self.carry(&to_planes(&half, bits as usize), half.len())?, low_mask(bits));
        update(&mut half, [], |value, []: [u64; 0]| value & mask);
        Ok(Carried::plus_bits(half, carry, !mask))
    }

    /// Writes what `carried` stands for to `out`: one part for pair form, or three for shares. Its product takes two
    /// rounds, and long shares one more.
    pub fn settle(&mut self, carried: Carried<impl Word>, out: &mut [&mut [u64]]) -> Result<()> {
        if carried.plane.is_empty() {
            let own = carried.own();
            return self
                .store(out, carried.ring, |at, to| update(to, [&carried.words[at]], move |_, [word]| own(word)));
        }
        in_narrowest!(carried.product_ring(), self.settle_in(carried, out))
    }

    /// [`Self::settle`], to new shares.
    pub fn shares_of(&mut self, carried: Carried<u64>) -> Result<Shares<u64>> {
        let mut shares = [(); 3].map(|()| vec![0; carried.words.len()]);
        self.settle(carried, &mut shares.each_mut().map(Vec::as_mut_slice))?;
        Ok(shares)
    }

    fn settle_in<P: Ring>(&mut self, carried: Carried<impl Word>, out: &mut [&mut [u64]]) -> Result<()> {
        let (len, ring, factor, own) = (carried.words.len(), carried.product_ring(), carried.factor, carried.own());
        if out.len() == 1 || self.distance.goes_by_pair_form(len * P::wire(ring)) {
            let both = self.both_bits::<P>(&carried.plane, len, ring)?;
            return self.store(out, carried.ring, |at, to| {
                zip(to, &carried.words[at.clone()], &both[at], move |word, both| own(word).add(both.word().mul(factor)))
            });
        }
        // The bits become shares; then their product does, and the value with it.
        let bits = self.reshare(Message::Share, Terms::pair(from_plane::<P>(&carried.plane, len)), ring)?;
        let terms = Terms::cross(slices(&bits), slices(&bits));
        let mut round = self.round(Message::Product);
        let (both, value) = (round.reshare(terms, ring), round.reshare(Terms::pair(carried.half()), carried.ring));
        let verified = round.finish()?;
        for ((out, value), both) in out.iter_mut().zip(value.complete(&verified)).zip(both.complete(&verified)) {
            zip(out, &value, &both, move |value, both| value.add(both.word().mul(factor)));
        }
        Ok(())
    }
}

pub fn add_times<R: Ring>(sums: &mut [u64], addends: &[R], factor: u64) {
    update(sums, [addends], |sum, [addend]| sum.add(addend.word().mul(factor)));
}
