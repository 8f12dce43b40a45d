//! ReLU: a comparison, then the selection of a value in pair form by a bit in Boolean pair form.

use super::{
    arithmetic::{Carried, add_times},
    jmp::{Lane, Round, Verified},
    ring::{Ring, Shares, Terms, in_narrowest, slices},
};
use crate::{Message, Result};
use alloc::vec::Vec;
use malod_kernels::{from_plane, map, update};

impl Lane {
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
