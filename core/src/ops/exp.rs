//! The exponential, in few rounds: comparisons find the whole part, and a polynomial does the rest.

use super::{
    basic::{check_operands, is_negative, multiply},
    tiles::fill,
};
use crate::{
    Engine, Result, Secret,
    fixed::{FRACTION, ONE, encode, encode_with},
    tiling::split,
};
use alloc::vec::Vec;
use core::f64::consts::{LN_2, LOG2_E};

/// The width of the inputs.
pub(super) const INPUT_BITS: u32 = 40;

/// For |r| <= 1/2, the product of both r^2 + ar + b is [`GAIN`] e^r to within 1.7 * 10^-5 of it: a minimax fit.
/// Each a is a whole number of 2^-11, so that ar needs no truncation.
const QUADRATICS: [(i64, f64); 2] = [(1163, 6.231639), (7244, 3.892386)];
const GAIN: f64 = 24.256104;

/// Fraction bits of the quadratics, and of their product.
const QUADRATIC_FRACTION: u32 = FRACTION + 11;
const QUARTIC_FRACTION: u32 = 20;

/// e^min(x, 10).
///
/// - Range: |x| < 2^23.
/// - Error: 2^-15 of the result, plus 2^-15.
/// - Cost: 23 [`is_negative`] in the rounds of one, and four [`multiply`] a value.
/// - Opens: nothing.
#[doc(alias = "SNE")]
pub fn exp(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
    check_operands(engine, &[x])?;
    exp_capped(engine, x, 10.0, FRACTION)
}

/// e^min(x, `cap`) with `fraction` fraction bits, for a cap from 0 to 10 and x - cap of 41 bits.
pub(super) fn exp_capped(engine: &mut dyn Engine, x: &Secret, cap: f64, fraction: u32) -> Result<Secret> {
    // Edges lie one apart, from the cap down to where the result is under half a unit.
    let edges = libm::ceil(cap + f64::from(fraction + 1) * LN_2) as usize + 1;
    let tiles = split(engine.lanes(), x.len(), edges).map(|tile| (tile.clone(), tile.len()));
    fill(engine, x.holder(), x.shape(), tiles, |engine, tile| exp_tile(engine, x.slice(tile), cap, edges, fraction))
}

fn exp_tile(engine: &mut dyn Engine, x: Secret, cap: f64, edges: usize, fraction: u32) -> Result<Secret> {
    let x = x.add_public(|_| encode(cap).wrapping_neg());
    let gaps = x.gather(&[x.len(), edges], |index| index / edges)?.add_public(|index| (index % edges) as u64 * ONE);
    let below = is_negative(engine, &gaps, INPUT_BITS + 1)?;
    // A public value by the number of edges above x: it steps at each of them.
    let look_up = |value: &dyn Fn(usize) -> u64| {
        let steps: Vec<_> = (0..edges).map(|edge| value(edge + 1).wrapping_sub(value(edge))).collect();
        let sum = |bits: &[u64]| {
            bits.iter().zip(&steps).fold(0, |sum, (bit, step)| bit.wrapping_mul(*step).wrapping_add(sum))
        };
        let first = value(0);
        below.linear(x.shape(), |part| part.chunks(edges).map(sum).collect()).add_public(|_| first)
    };
    // Between two edges, x is their middle plus r. Beyond the outer ones, r is zero.
    let middle = |above: usize| (0.5 - above as f64).min(0.0);
    let inside = look_up(&|above| u64::from(0 < above && above < edges));
    let r = multiply(engine, &inside, &x.clone().minus(&look_up(&|above| encode(middle(above))))?, 0)?;

    let square = multiply(engine, &r, &r, 2 * FRACTION - QUADRATIC_FRACTION)?;
    let [first, second] = QUADRATICS
        .map(|(a, b)| (a, encode_with(b, QUADRATIC_FRACTION)))
        .map(|(a, b)| r.clone().times(a).add_public(|_| b).plus(&square));
    let quartic = multiply(engine, &first?, &second?, 2 * QUADRATIC_FRACTION - QUARTIC_FRACTION)?;
    let scale_fraction = 60 - QUARTIC_FRACTION - libm::ceil(cap * LOG2_E) as u32;
    let scale = |above| if above < edges { libm::exp(cap + middle(above)) / GAIN } else { 0.0 };
    let scale = look_up(&|above| encode_with(scale(above), scale_fraction));
    multiply(engine, &quartic, &scale, QUARTIC_FRACTION + scale_fraction - fraction)
}
