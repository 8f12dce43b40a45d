//! Selection, widening and truncation, from pair form. Each runs in the narrowest word that holds its ring.

use super::{
    jmp::{Lane, Round, Verified},
    ring::{Ring, Shares, Terms, low_mask, slices},
};
use crate::{Message, Result};
use alloc::vec::Vec;
use malod_kernels::{from_plane, map, to_planes, update};

/// Calls `$lane.$method` with the narrowest word that holds `$ring` bits.
macro_rules! in_narrowest {
    ($ring:expr, $lane:ident.$method:ident $arguments:tt) => {
        match $ring {
            ..=16 => $lane.$method::<u16> $arguments,
            17..=32 => $lane.$method::<u32> $arguments,
            _ => $lane.$method::<u64> $arguments,
        }
    };
}

/// The pair form of a value plus `factor` times the product of the two pairs' `bits`, modulo 2^ring.
pub struct Carried {
    half: Vec<u64>,
    /// Each 0 or 1.
    bits: Vec<u16>,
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

impl Round<'_> {
    /// Shares the factors of (s XOR t)(A + B) = sA + tB + t * A(1 - 2s) + s * B(1 - 2t). Once the round is verified,
    /// the result gives that product's terms.
    fn selection<R: Ring>(
        &mut self,
        bit: Vec<R>,
        half: &[u64],
        ring: u32,
    ) -> impl FnOnce(&Verified) -> Terms<R> + use<R> {
        let mut signed = map([half], |[value]| R::narrow(value));
        let kept = map([&bit[..], &signed], |[bit, value]| bit.mul(value));
        update(&mut signed, [&kept[..]], |value, [kept]| value.sub(kept).sub(kept));
        let pending = [bit, signed].map(|half| self.reshare(Terms::pair(half), ring));
        move |verified| {
            let [bit, signed] = pending.map(|shares| shares.complete(verified));
            let cross = |own: usize| {
                map([&bit[own][..], &signed[0], &signed[own], &bit[0]], |[s, b, a, t]: [R; 4]| s.mul(b).add(a.mul(t)))
            };
            Terms([kept, cross(2), cross(1)])
        }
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

    /// max(x, 0), in pair form.
    pub fn relu(&mut self, half: &[u64], bits: u32, ring: u32) -> Result<Vec<u64>> {
        let keep = self.not_negative(half, bits)?;
        in_narrowest!(ring, self.select(&keep, half, ring))
    }

    fn select<R: Ring + From<bool>>(&mut self, plane: &[u64], half: &[u64], ring: u32) -> Result<Vec<u64>> {
        let mut round = self.round(Message::Share);
        let selection = round.selection(from_plane::<R>(plane, half.len()), half, ring);
        let terms = selection(&round.finish()?);
        Ok(map([&self.pair_up(Message::Pair, terms, ring)?[..]], |[value]| value.word()))
    }

    /// Shares of max(x, 0) in `ring`, from x in `from`: [`Self::relu`] and widening, in the rounds of the first.
    ///
    /// Where it is kept, x is the widened halves plus 2^from ab, of their top bits a and b. The kept product is
    /// (s XOR t) ab = sa (b - tb) + (a - sa) tb.
    pub fn relu_into_shares(&mut self, half: &[u64], bits: u32, from: u32, ring: u32) -> Result<Shares<u64>> {
        let keep = self.not_negative(half, bits)?;
        in_narrowest!(ring.saturating_sub(from), self.select_into_shares(&keep, half, from, ring))
    }

    fn select_into_shares<R: Ring>(
        &mut self,
        plane: &[u64],
        half: &[u64],
        from: u32,
        ring: u32,
    ) -> Result<Shares<u64>> {
        let keep = from_plane::<u64>(plane, half.len());
        let mut round = self.round(Message::Share);
        let carried = (from < ring).then(|| Carried::widened(half, from, ring));
        let tops = carried.as_ref().map(|carried| {
            let tops = map([&carried.bits[..]], |[top]| u64::from(top));
            let halves = [0, 1].map(|flip| map([&tops[..], &keep], |[top, keep]| R::narrow(top & (keep ^ flip))));
            halves.map(|half| round.reshare(Terms::pair(half), ring - from))
        });
        let selection = round.selection(keep, carried.as_ref().map_or(half, |carried| &carried.half), ring);
        let verified = round.finish()?;
        let mut terms = selection(&verified);
        if let Some(tops) = tops {
            let [kept, dropped] = tops.map(|shares| shares.complete(&verified));
            let both = Terms::cross(slices(&kept), slices(&dropped)).plus_cross(slices(&dropped), slices(&kept));
            (1..3).for_each(|term| add_times(&mut terms.0[term], &both.0[term], 1 << from));
        }
        self.reshare(Message::Product, terms, ring)
    }

    fn not_negative(&mut self, half: &[u64], bits: u32) -> Result<Vec<u64>> {
        let mut plane = self.negative(half, bits)?;
        if self.adds_public() {
            plane.iter_mut().for_each(|word| *word = !*word);
        }
        Ok(plane)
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

fn add_times<R: Ring>(sums: &mut [u64], addends: &[R], factor: u64) {
    update(sums, [addends], |sum, [addend]| sum.add(addend.word().mul(factor)));
}
