//! Comparison: the carry of A + B, bit-sliced across a tensor.
//!
//! Each pair shares its digits in thermometer code, T_k = [digit >= k]. Whether two digits generate or propagate a
//! carry is then a sum of products of one pair's code by the other's, so a digit of three bits takes one round and
//! costs what ripple carry would: eight bits of traffic a bit. Short tensors take longer digits, and so fewer rounds.

use super::{
    jmp::Lane,
    ring::{Bits, Ring, Terms, slices},
    trade::Adder,
};
use crate::{Message, Result};
use alloc::{vec, vec::Vec};
use bytemuck::cast_vec;
use malod_kernels::{map, to_planes, update};

/// Neighbouring digits.
struct Span<'a> {
    generate: Terms<Bits>,
    /// Terms, plus shares at hand, if any. The lowest span has no carry to propagate.
    propagate: Option<(Terms<Bits>, [&'a [Bits]; 3])>,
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
        let mut codes = vec![0; adder.codes(planes.len()) * words];
        let mut rest = &mut codes[..];
        for digit in digits.clone() {
            thermometer(digit, rest.split_off_mut(..((1 << digit.len()) - 1) * words).expect("the codes were counted"));
        }
        let codes = self.reshare(Message::Digits, Terms::pair(cast_vec(codes)), 64)?;

        let (mut first, zeros) = (0, vec![Bits(0); words]);
        let mut spans = Vec::new();
        for digit in digits {
            let max = (1 << digit.len()) - 1;
            let code = |slot: usize, k: usize| match (1..=max).contains(&k) {
                true => &codes[slot][(first + k - 1) * words..][..words],
                false => &zeros[..],
            };
            // The sum of A's T_k times B's T_l over all k + l in `sums`, as in `Terms::cross`.
            let convolution = |sums: [usize; 2]| {
                let [second, third] = [2, 1].map(|own| {
                    let factors = |k: usize| [code(own, k), code(0, sums[0] - k), code(0, sums[1] - k)];
                    let mut term = map(factors(1), |[a, b, c]| a.mul(b.add(c)));
                    (2..=max).for_each(|k| update(&mut term, factors(k), |sum, [a, b, c]| sum.add(a.mul(b.add(c)))));
                    term
                });
                Terms([Vec::new(), second, third])
            };
            spans.push(Span {
                generate: convolution([max + 1, max + 2]),
                propagate: (first > 0).then(|| (convolution([max, max + 2]), [0, 1, 2].map(|slot| code(slot, max)))),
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
    fn merge<'a>(&mut self, spans: Vec<Span<'a>>) -> Result<Vec<Span<'a>>> {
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
                for (sum, addend) in shares.iter_mut().zip(at_hand).filter(|(_, addend)| !addend.is_empty()) {
                    update(sum, [addend], |sum, [addend]| sum.add(addend));
                }
                Some(shares)
            });
            let high = high.expect("only the lowest span does not propagate");
            Span {
                generate: generate.plus(Terms::product(slices(&high), slices(&carry.complete(&verified)))),
                propagate: low.map(|low| (Terms::product(slices(&high), slices(&low)), Default::default())),
            }
        });
        Ok(merged.collect())
    }
}

/// Fills `code` with the planes [digit >= k] for k = 1, 2, ..., from the digit's bit planes.
fn thermometer(digit: &[Vec<u64>], code: &mut [u64]) {
    for (bit, top) in digit.iter().enumerate() {
        // From the code of the lower bits: either that or this bit, this bit, and both.
        let (lower, higher) = code.split_at_mut(((1 << bit) - 1) * top.len());
        let (middle, higher) = higher.split_at_mut(top.len());
        middle.copy_from_slice(top);
        for (low, high) in lower.chunks_mut(top.len()).zip(higher.chunks_mut(top.len())) {
            update(high, [low, top], |_, [low, top]| low & top);
            update(low, [&top[..]], |low, [top]| low | top);
        }
    }
}
