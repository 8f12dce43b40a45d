//! Products with bits in Boolean pair form, in two rounds: the selection of values, and the AND of the two pairs' bits.
//!
//! Each pair sums for half of the values. Its own bit t need not be dealt as a whole element: dealt as t = f XOR g, it
//! gives (1 - 2f) t = g - f, shares of which the other pair has for nothing. So they vouch for the messages times
//! 1 - 2f, and the mate, which knows f, checks that. `docs/security.md` has the argument.

use super::{
    dealt::Dealt,
    jmp::{Lane, Verified},
    keys::Keys,
    ring::{Bits, Ring},
    summed::{Summands, bits, parts},
};
use crate::{Message, Result};
use alloc::vec::Vec;
use bytemuck::cast_vec;
use core::ops::Range;
use malod_kernels::{extend, map, update};

impl Lane {
    /// (s XOR t)(A + B) = sA + tB + t * A(1 - 2s) + s * B(1 - 2t), in pair form: five elements a value.
    pub fn select<R: Ring>(&mut self, plane: &[u64], half: &[R], ring: u32) -> Result<Vec<R>> {
        self.times_bit(plane, half, half.len(), ring)
    }

    /// The integer st, in pair form: three elements a value.
    pub fn both_bits<R: Ring>(&mut self, plane: &[u64], len: usize, ring: u32) -> Result<Vec<R>> {
        self.times_bit(plane, &[], len, ring)
    }

    /// tX + sY, where the pair that sums has t and Y, and the other s and X. With no `half`, X is s and Y is zero.
    fn times_bit<R: Ring>(&mut self, plane: &[u64], half: &[R], len: usize, ring: u32) -> Result<Vec<R>> {
        let (parts, pair) = (parts(len), self.id.pair());
        let words = parts.clone().map(|part| part.start.div_ceil(64)..part.end.div_ceil(64));
        let (ours, theirs, others) = (parts[pair].start, parts[1 - pair].start, [parts[1].clone(), parts[0].clone()]);
        let hide_flipped = |flips: Vec<R>, at: Range<usize>, mask: &mut [R]| {
            update(mask, [&half[at], &flips], |mask, [value, flip]| value.flipped(flip).sub(mask));
        };

        let mut round = self.round(Message::Share);
        let t = round.deal::<Bits>(words.clone(), 1, 64, |at, f| update(f, [&plane[at]], |f, [t]| f.add(Bits(t))));
        let f: Vec<u64> = t.mask(&round.lane.keys, words[pair].clone());
        let s = round.deal::<R>(others.clone(), 1, ring, |at, mask| {
            update(mask, [&bits::<R>(plane, 0, &at)[..]], |mask, [s]| s.sub(mask));
        });
        let values = (!half.is_empty()).then(|| {
            let g = map([&plane[words[pair].clone()], &f], |[t, f]| t ^ f);
            let x = round.deal(others, 1, ring, |at, mask| hide_flipped(bits(plane, 0, &at), at, mask));
            [x, round.deal(parts, 1, ring, |at, mask| hide_flipped(bits(&g, ours, &at), at, mask))]
        });
        let verified = round.finish()?;
        let their_t = cast_vec(t.share::<Bits>(&self.keys, &verified, words[1 - pair].clone()));
        let product = Product { plane, half, verified, s, values, their_t, theirs, has_f: t.holds_mask() };
        self.sum_up(product, len, ring, Some(&f))
    }
}

/// What a server knows once everything is dealt.
struct Product<'a, R> {
    plane: &'a [u64],
    half: &'a [R],
    verified: Verified,
    s: Dealt,
    /// X, and (1 - 2f) Y.
    values: Option<[Dealt; 2]>,
    /// The other pair's f or g, from the start of its part.
    their_t: Vec<u64>,
    theirs: usize,
    has_f: bool,
}

impl<R: Ring> Summands<R> for Product<'_, R> {
    fn send(&self, keys: &Keys, at: Range<usize>, half: &mut Vec<R>, mask: &mut [R]) {
        let (t, s) = (bits::<R>(self.plane, 0, &at), self.s.share::<R>(keys, &self.verified, at.clone()));
        let Some([x, _]) = &self.values else {
            half.resize(at.end, R::zeroed());
            return update(mask, [&t[..], &s], |mask, [t, s]| t.mul(s).sub(mask));
        };
        let (value, x) = (&self.half[at.clone()], x.share::<R>(keys, &self.verified, at));
        extend(half, [value, &t], |[value, t]| value.mul(t));
        update(mask, [&t[..], &x, &s, value], |mask, [t, x, s, value]| t.mul(x).add(s.mul(value.flipped(t))).sub(mask));
    }

    fn vouch(&self, keys: &Keys, at: Range<usize>, half: &mut Vec<R>, mut masks: [&mut [R]; 2]) {
        let (s, s_mask) = (bits::<R>(self.plane, 0, &at), self.s.mask::<R>(keys, at.clone()));
        let (t, has_f) = (bits::<R>(&self.their_t, self.theirs, &at), self.has_f);
        if self.s.holders()[0] == 3 {
            masks.reverse();
        }
        let [for_mask, for_rest] = masks;
        // Only the server that has f can flip the sender's mask. Its share of the flipped t is -f.
        let known =
            move |mask: R, t: R, x: R| if has_f { R::zeroed().sub(t.mul(x)).sub(mask.flipped(t)) } else { t.mul(x) };
        let Some([x, y]) = &self.values else {
            extend(half, [&*for_mask, for_rest], |[first, second]| first.add(second));
            update(for_mask, [&t[..], &s_mask], move |mask, [t, s]| known(mask, t, s));
            return update(for_rest, [&t[..], &s, &s_mask], move |mask, [t, s, s_mask]| known(mask, t, s.sub(s_mask)));
        };
        let (value, x_mask, y) =
            (&self.half[at.clone()], x.mask::<R>(keys, at.clone()), y.share::<R>(keys, &self.verified, at));
        extend(half, [value, &s, for_mask, for_rest], |[value, s, first, second]| value.mul(s).add(first).add(second));
        update(for_mask, [&t[..], &x_mask, &s_mask, &y], move |mask, [t, x, s, y]| known(mask, t, x).add(s.mul(y)));
        update(for_rest, [&t[..], &x_mask, &s_mask, &y, value, &s], move |mask, [t, x_mask, s_mask, y, value, s]| {
            known(mask, t, value.flipped(s).sub(x_mask)).add(s.sub(s_mask).mul(y))
        });
    }
}
