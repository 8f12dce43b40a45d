//! Comparison: the carry of A + B, bit-sliced across a tensor.
//!
//! Each pair shares its digits in thermometer code, T_k = [digit >= k]. Whether two digits generate or propagate a
//! carry is then a sum of products of one pair's code by the other's, so a digit of three bits takes one round and
//! costs what ripple carry would: eight bits of traffic a bit. Short tensors take longer digits, and so fewer rounds.

use super::{
    jmp::Lane,
    ring::{Bits, Shares, Terms, accumulate, slices},
    trade::Adder,
};
use crate::{Message, Result};
use alloc::{vec, vec::Vec};
use bytemuck::cast_vec;
use malod_kernels::{map, to_planes, update};

/// Neighbouring digits.
struct Span {
    generate: Terms<Bits>,
    /// Terms, plus shares at hand. The lowest span has no carry to propagate.
    propagate: Option<(Terms<Bits>, Shares<Bits>)>,
}

impl Lane {
    /// Whether each value of `bits` in pair form is negative: a bit plane in Boolean pair form.
    pub fn negative(&mut self, half: &[u64], bits: u32) -> Result<Vec<u64>> {
        let mut planes = to_planes(half, bits as usize);
        let top = planes.pop().expect("a value has a sign bit");
        let mut sign = self.carry(&planes, half.len())?;
        update(&mut sign, [&top[..]], |carry, [top]| carry ^ top);
        Ok(sign)
    }

    /// The carry out of the sum of the two pairs' bit planes, lowest first, in Boolean pair form.
    pub fn carry(&mut self, planes: &[Vec<u64>], len: usize) -> Result<Vec<u64>> {
        let (adder, words) = (Adder::choose(self.distance, planes.len(), len), len.div_ceil(64));
        let digits = planes.rchunks(adder.digit).rev();
        let codes: Vec<_> = digits.clone().flat_map(thermometer).collect();
        let codes = self.reshare(Message::Digits, Terms::pair(cast_vec(codes.concat())), 64)?;

        let mut first = 0;
        let mut spans = Vec::new();
        for digit in digits {
            let max = (1 << digit.len()) - 1;
            let code = |k: usize| slices(&codes).map(|part| &part[(first + k - 1) * words..][..words]);
            // The sum of A's T_k times B's T_l over all k + l in `sums`.
            let convolution = |sums: [usize; 2]| {
                let pairs =
                    sums.into_iter().flat_map(|sum| ((sum - max).max(1)..sum.min(max + 1)).map(move |k| (k, sum - k)));
                let mut pairs = pairs.map(|(k, l)| (code(k), code(l)));
                let (own, other) = pairs.next().expect("some digits have such a sum");
                pairs.fold(Terms::cross(own, other), |sum, (own, other)| sum.plus_cross(own, other))
            };
            spans.push(Span {
                generate: convolution([max + 1, max + 2]),
                propagate: (first > 0).then(|| (convolution([max, max + 2]), code(max).map(<[Bits]>::to_vec))),
            });
            first += max;
        }
        while spans.len() > 1 {
            let rest = spans.split_off(if adder.tree { spans.len() / 2 * 2 } else { 2 });
            spans = self.merge(spans)?;
            spans.extend(rest);
        }
        let all = spans.pop().expect("there is a bit to add");
        Ok(cast_vec(self.pair_up(Message::And, all.generate, 64)?))
    }

    /// Merges spans two by two, in one round.
    fn merge(&mut self, spans: Vec<Span>) -> Result<Vec<Span>> {
        let mut round = self.round(Message::And);
        let mut spans = spans.into_iter();
        let mut merges = Vec::new();
        while let (Some(low), Some(high)) = (spans.next(), spans.next()) {
            let carry = round.reshare(low.generate, 64);
            let propagates = [low.propagate, high.propagate];
            let propagates = propagates.map(|both| both.map(|(terms, at_hand)| (round.reshare(terms, 64), at_hand)));
            merges.push((carry, propagates, high.generate));
        }
        let verified = round.finish()?;
        let merged = merges.into_iter().map(|(carry, propagates, generate)| {
            let [low, high] = propagates.map(|both| {
                let (pending, at_hand) = both?;
                let mut shares = pending.complete(&verified);
                shares.iter_mut().zip(at_hand).for_each(|(sum, addend)| accumulate(sum, addend));
                Some(shares)
            });
            let high = high.expect("only the lowest span does not propagate");
            Span {
                generate: generate.plus(Terms::product(slices(&high), slices(&carry.complete(&verified)))),
                propagate: low.map(|low| (Terms::product(slices(&high), slices(&low)), Shares::default())),
            }
        });
        Ok(merged.collect())
    }
}

/// The planes [digit >= k] for k = 1, 2, ..., from the digit's bit planes.
fn thermometer(digit: &[Vec<u64>]) -> Vec<Vec<u64>> {
    digit.iter().fold(vec![], |lower: Vec<Vec<u64>>, top| {
        let either = lower.iter().map(|plane| map([&plane[..], top], |[low, top]| low | top));
        let both = lower.iter().map(|plane| map([&plane[..], top], |[low, top]| low & top));
        either.chain([top.clone()]).chain(both).collect()
    })
}
