//! Comparison: the carry of A + B, bit-sliced across a tensor.
//!
//! Each pair shares its digits in thermometer code, T_k = [digit >= k]. Whether two digits generate or propagate a
//! carry is then a sum of products of one pair's code by the other's, so a digit of three bits takes one round and
//! costs what ripple carry would: eight bits of traffic a bit. Short tensors take longer digits, and so fewer rounds.

use super::{
    jmp::Lane,
    ring::{Bits, Ring, Terms, Word, slices},
    trade::Adder,
};
use crate::{Message, Result};
use alloc::{vec, vec::Vec};
use bytemuck::{cast_slice, cast_vec};
use core::ops::Range;
use malod_kernels::{extend, to_planes, update};

/// Neighbouring digits. The lowest span has no carry to propagate.
struct Span {
    generate: Terms<Bits>,
    propagate: Option<Terms<Bits>>,
}

impl Span {
    /// Appends some words to the terms in one `slot`, from the shares of the two pairs' codes that its holders have.
    fn extend(&mut self, slot: usize, [ours, theirs]: [&[Bits]; 2], at: Range<usize>) {
        let (len, max) = (at.len(), ours.len() / at.len());
        // Appends the sum of A's T_k times B's T_l over all k + l in `sums`.
        let convolve = |term: &mut Vec<Bits>, sums: [usize; 2]| {
            let factors = |k| [plane(ours, k, len), plane(theirs, sums[0] - k, len), plane(theirs, sums[1] - k, len)];
            extend(term, factors(1), |[a, b, c]| a.mul(b.add(c)));
            // The others are even in number, and go two at a time.
            for ([a, b, c], [d, e, f]) in (2..max).step_by(2).map(|k| (factors(k), factors(k + 1))) {
                update(&mut term[at.clone()], [a, b, c, d, e, f], |sum, [a, b, c, d, e, f]| {
                    sum.add(a.mul(b.add(c))).add(d.mul(e.add(f)))
                });
            }
        };
        convolve(&mut self.generate.0[slot], [max + 1, max + 2]);
        let Some(Terms(propagate)) = &mut self.propagate else { return };
        convolve(&mut propagate[slot], [max, max + 2]);
        // A digit of all ones propagates against zero. Each share of that joins a term of its holders.
        if slot == 1 {
            let ones = [ours, theirs].map(|code| plane(code, max, len));
            update(&mut propagate[slot][at], ones, |sum, [a, b]| sum.add(a).add(b));
        }
    }
}

/// T_k of a code with `len` words a plane, or zeros where it has none.
fn plane(code: &[Bits], k: usize, len: usize) -> &[Bits] {
    k.checked_sub(1).and_then(|k| code.get(k * len..(k + 1) * len)).unwrap_or(&[Bits(0); Bits::PIECE][..len])
}

impl Lane {
    /// Whether each value of `bits` in pair form is negative: a bit plane in Boolean pair form.
    pub fn negative<R: Word>(&mut self, half: &[R], bits: u32) -> Result<Vec<u64>> {
        let mut planes = to_planes(half, bits as usize);
        let top = planes.pop().expect("a value has a sign bit");
        let mut sign = self.carry(&planes, half.len())?;
        update(&mut sign, [&top[..]], |carry, [top]| carry ^ top);
        Ok(sign)
    }

    /// The carry out of the sum of the two pairs' bit planes, lowest first, in Boolean pair form.
    pub fn carry(&mut self, planes: &[Vec<u64>], len: usize) -> Result<Vec<u64>> {
        let adder = Adder::choose(self.distance, planes.len(), len);
        let mut spans = self.digits(planes.rchunks(adder.digit).rev(), len.div_ceil(64))?;
        while spans.len() > 1 {
            let rest = spans.split_off(if adder.tree { spans.len() / 2 * 2 } else { 2 });
            spans = self.merge(spans)?;
            spans.extend(rest);
        }
        let all = spans.pop().expect("there is a bit to add");
        Ok(cast_vec(self.pair_up(Message::And, all.generate, 64)?))
    }

    /// A span for each digit, in one round.
    fn digits<'a>(&mut self, digits: impl Iterator<Item = &'a [Vec<u64>]>, words: usize) -> Result<Vec<Span>> {
        let mut round = self.round(Message::Digits);
        let deal = |digit: &'a [Vec<u64>]| {
            (digit, round.deal([0..words, 0..words], (1 << digit.len()) - 1, 64, |at, mask| add_code(digit, at, mask)))
        };
        let dealt: Vec<_> = digits.map(deal).collect();
        let verified = round.finish()?;
        let spans = dealt.into_iter().enumerate().map(|(place, (digit, dealt))| {
            let empty = || Terms([0, words, words].map(Vec::with_capacity));
            let mut span = Span { generate: empty(), propagate: (place > 0).then(empty) };
            let [has_mask, has_rest] = dealt.holders();
            for at in Bits::pieces(0..words) {
                let theirs = dealt.share(&self.keys, &verified, at.clone());
                let mut ours = dealt.mask(&self.keys, at.clone());
                span.extend(has_mask - 1, [&ours, &theirs], at.clone());
                add_code(digit, at.clone(), &mut ours);
                span.extend(has_rest - 1, [&ours, &theirs], at);
            }
            span
        });
        Ok(spans.collect())
    }

    /// Merges spans two by two, in one round.
    fn merge(&mut self, spans: Vec<Span>) -> Result<Vec<Span>> {
        let mut round = self.round(Message::And);
        let mut spans = spans.into_iter();
        let mut merges = Vec::new();
        while let (Some(low), Some(high)) = (spans.next(), spans.next()) {
            let carry = round.reshare(low.generate, 64);
            let propagates = [low.propagate, high.propagate].map(|terms| terms.map(|terms| round.reshare(terms, 64)));
            merges.push((carry, propagates, high.generate));
        }
        let verified = round.finish()?;
        let merged = merges.into_iter().map(|(carry, propagates, generate)| {
            let [low, high] = propagates.map(|pending| pending.map(|pending| pending.complete(&verified)));
            let high = high.expect("only the lowest span does not propagate");
            Span {
                generate: generate.plus(Terms::product(slices(&high), slices(&carry.complete(&verified)))),
                propagate: low.map(|low| Terms::product(slices(&high), slices(&low))),
            }
        });
        Ok(merged.collect())
    }
}

/// Adds some words of the planes [digit >= k] for k = 1, 2, ..., from the digit's bit planes.
fn add_code(digit: &[Vec<u64>], at: Range<usize>, sums: &mut [Bits]) {
    let Some((top, lower)) = digit.split_last() else { return };
    let (top, mut code) = (cast_slice(&top[at.clone()]), vec![Bits(0); (sums.len() - at.len()) / 2]);
    add_code(lower, at.clone(), &mut code);
    // From the code of the lower bits: either that or the top bit, the top bit, and both.
    let (below, rest) = sums.split_at_mut(code.len());
    let (middle, above) = rest.split_at_mut(at.len());
    update(middle, [top], |sum, [top]| sum.add(top));
    for ((low, below), above) in code.chunks(at.len()).zip(below.chunks_mut(at.len())).zip(above.chunks_mut(at.len())) {
        update(below, [low, top], |sum, [low, top]| sum.add(Bits(low.0 | top.0)));
        update(above, [low, top], |sum, [low, top]| sum.add(low.mul(top)));
    }
}
