//! ReLU: a comparison, then the selection of a value in pair form by a bit in Boolean pair form.

use super::{
    arithmetic::{Carried, add_times},
    jmp::Lane,
    ring::{Ring, Terms, Word, slices},
};
use crate::{Message, Result, engine::Widening};
use alloc::vec::Vec;
use malod_kernels::{from_plane, map, update};

impl Lane {
    /// max(x, 0), in pair form.
    pub fn relu<R: Word>(&mut self, half: &[R], bits: u32, ring: u32) -> Result<Vec<R>> {
        let keep = self.not_negative(half, bits)?;
        self.select(&keep, half, ring)
    }

    /// The terms of max(x, 0) in `ring`, from x in `from`: [`Self::relu`] and widening, in one round after the
    /// comparison. `R` holds the bits between the two rings.
    ///
    /// Where it is kept, x is the widened halves plus 2^from ab, of their top bits a and b. The halves are selected as
    /// in [`Self::select`], and the kept product is (s XOR t) ab = sa (b - tb) + (a - sa) tb.
    pub fn wide_relu<R: Ring>(&mut self, half: Vec<u64>, bits: u32, widening: Widening) -> Result<Terms<u64>> {
        let (len, plane, Widening { from, ring }) = (half.len(), self.not_negative(&half, bits)?, widening);
        let mut round = self.round(Message::Share);
        let carried = Carried::widened(half, widening);
        let tops = (from < ring).then(|| {
            let tops = |flip: u64| map([&carried.plane[..], &plane], |[top, keep]| top & (keep ^ flip));
            [0, !0].map(|flip| round.reshare(Terms::pair(from_plane::<R>(&tops(flip), len)), ring - from))
        });
        let (keep, mut signed) = (from_plane::<u64>(&plane, len), carried.half());
        let kept = map([&keep[..], &signed], |[keep, value]| keep.mul(value));
        update(&mut signed, [&keep[..]], |value, [keep]| value.flipped(keep));
        let pending = [keep, signed].map(|half| round.reshare(Terms::pair(half), ring));
        let verified = round.finish()?;

        let [keep, signed] = pending.map(|shares| shares.complete(&verified));
        let mut terms = Terms::crossed(slices(&keep), slices(&signed));
        terms.0[0] = kept;
        if let Some(tops) = tops {
            let [kept, dropped] = tops.map(|shares| shares.complete(&verified));
            let both = Terms::crossed(slices(&kept), slices(&dropped));
            (1..3).for_each(|term| add_times(&mut terms.0[term], &both.0[term], 1 << from));
        }
        Ok(terms)
    }

    fn not_negative<R: Word>(&mut self, half: &[R], bits: u32) -> Result<Vec<u64>> {
        let mut plane = self.negative(half, bits)?;
        if self.adds_public() {
            plane.iter_mut().for_each(|word| *word = !*word);
        }
        Ok(plane)
    }
}
