//! Rounding, the reciprocal, and what is built from it and the exponential.

use super::basic::{check_operands, check_within, is_negative, low_bits, multiply, relu, select};
use super::exp::{INPUT_BITS, exp_capped};
use super::tiles::runs;
use crate::{
    Engine, Result, Secret,
    error::ensure,
    fixed::{FRACTION, ONE, encode_with},
};
use alloc::vec::Vec;

/// Fraction bits of the powers in [`sigmoid`] and [`softmax`].
const EXP_FRACTION: u32 = 23;

/// Fraction bits inside Newton's iteration.
pub(super) const NEWTON_FRACTION: u32 = 29;

/// The largest whole number that is not above `x`, in fixed point.
///
/// - Range: any value.
/// - Error: none.
/// - Cost: one [`low_bits`] of 16 bits a value.
/// - Opens: nothing.
///
/// ```
/// use malod_core::{fixed::encode, ops, twin::Twin};
/// let whole = ops::floor(&mut Twin::default(), &Twin::input(&[-1.25, -1.0, 2.75].map(encode)))?;
/// assert_eq!(Twin::values(&whole)?, [-2.0, -1.0, 2.0].map(encode));
/// # Ok::<(), malod_core::Error>(())
/// ```
#[doc(alias = "SFloor")]
pub fn floor(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
    x.clone().minus(&low_bits(engine, x, FRACTION)?)
}

/// The smallest whole number that is not below `x`, in fixed point.
///
/// - Range: up to 2^47 - 1, the largest whole number in fixed point.
/// - Error, cost and what it opens: as for [`floor`].
#[doc(alias = "SCeil")]
pub fn ceil(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
    floor(engine, &x.clone().add_public(|_| ONE - 1))
}

/// 1 / x.
///
/// - Range: 2^-16 <= x < 2^15.
/// - Error: 2^-26 of the result, plus 2^-16.
/// - Cost: 30 [`is_negative`] in the rounds of one, and eight [`multiply`] a value.
/// - Opens: nothing.
pub fn reciprocal(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
    invert(engine, x, [0, 31], 2 * FRACTION)
}

/// 1 / (1 + e^-x).
///
/// - Range: |x| < 2^23.
/// - Error: 2^-14.
/// - Cost: 19 comparisons in the rounds of two, and 14 [`multiply`] a value.
/// - Opens: nothing.
#[doc(alias = "SSigmoid")]
pub fn sigmoid(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
    let negative = is_negative(engine, x, INPUT_BITS)?;
    let minus_magnitude = select(engine, &negative, x, &x.clone().times(-1))?;
    let denominator = exp_capped(engine, &minus_magnitude, 0.0, EXP_FRACTION)?.add_public(|_| 1 << EXP_FRACTION);
    let upper = invert(engine, &denominator, [EXP_FRACTION, EXP_FRACTION + 1], EXP_FRACTION + FRACTION)?;
    select(engine, &negative, &upper.clone().times(-1).add_public(|_| ONE), &upper)
}

/// Softmax along the last axis, with `fraction` fraction bits in the result: 16 for fixed point, or up to 23.
///
/// - Range: |x| < 2^23, in rows of n values, from 1 to 2^16.
/// - Error: 2^-14 + n * 2^-22, plus one unit in the last place.
/// - Cost: one [`relu`], 18 [`is_negative`] and five [`multiply`] a value, and about one [`reciprocal`] a row.
/// - Opens: nothing.
///
/// ```
/// use malod_core::{fixed::encode, ops, twin::Twin};
/// let logits = Twin::input(&[7.0, 7.0, 0.0, 3f64.ln()].map(encode)).reshape(&[2, 2])?;
/// let scores = ops::softmax(&mut Twin::default(), &logits, 16)?;
/// assert_eq!(Twin::values(&scores)?, [0.5, 0.5, 0.25, 0.75].map(encode));
/// # Ok::<(), malod_core::Error>(())
/// ```
pub fn softmax(engine: &mut dyn Engine, x: &Secret, fraction: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the number of fraction bits", fraction, FRACTION..=EXP_FRACTION)?;
    let width = x.shape().last().copied().unwrap_or(0);
    ensure!((1..=1 << 16).contains(&width), "softmax needs rows of 1 to 65536 values, not shape {:?}", x.shape());
    let along_rows = |column: Secret| column.gather(x.shape(), |index| index / width);

    let peaks = row_maxima(x.clone(), width, |gaps| relu(engine, &gaps, INPUT_BITS + 1))?;
    let below_peak = x.clone().minus(&along_rows(peaks)?)?;
    let powers = exp_capped(engine, &below_peak, 0.0, EXP_FRACTION)?;
    let sums = row_sums(&powers, width);
    let octaves = [EXP_FRACTION, EXP_FRACTION + width.ilog2() + 1];
    let scales = invert(engine, &sums, octaves, EXP_FRACTION + NEWTON_FRACTION)?;
    multiply(engine, &powers, &along_rows(scales)?, EXP_FRACTION + NEWTON_FRACTION - fraction)
}

/// 2^`scale` / x, for integers x from 2^`low` to 2^`high`, at most 31 octaves apart.
pub(super) fn invert(engine: &mut dyn Engine, x: &Secret, [low, high]: [u32; 2], scale: u32) -> Result<Secret> {
    let power = Shortfall::measure(engine, x, [low, high], 1)?.power(1);
    let finer = x.clone().times(1 << NEWTON_FRACTION.saturating_sub(high));
    let mantissa = multiply(engine, &finer, &power, high.saturating_sub(NEWTON_FRACTION))?;
    // On [1/2, 1] this line is within 9% of the reciprocal, and each step squares the error.
    let mut estimate = mantissa.clone().times(-2).add_public(|_| encode_with(2.9142, NEWTON_FRACTION));
    for _ in 0..3 {
        let product = multiply(engine, &mantissa, &estimate, NEWTON_FRACTION)?;
        let correction = product.times(-1).add_public(|_| 2 << NEWTON_FRACTION);
        estimate = multiply(engine, &estimate, &correction, NEWTON_FRACTION)?;
    }
    multiply(engine, &estimate, &power, high + NEWTON_FRACTION - scale)
}

/// How many whole strides of octaves each value lies below a power of two: a 1 for each, then zeros.
pub(super) struct Shortfall {
    below: Secret,
    shape: Vec<usize>,
}

impl Shortfall {
    /// For integers from 2^`low` to 2^`high`, in the rounds of one comparison.
    pub fn measure(engine: &mut dyn Engine, x: &Secret, [low, high]: [u32; 2], stride: u32) -> Result<Self> {
        let steps = ((high - low).div_ceil(stride) - 1) as usize;
        let gaps = x.gather(&[x.len(), steps], |index| index / steps)?;
        let gaps = gaps.add_public(|index| (1u64 << (high - stride * (1 + (index % steps) as u32))).wrapping_neg());
        Ok(Self { below: is_negative(engine, &gaps, high + 1)?, shape: x.shape().to_vec() })
    }

    /// 2^(`octaves` * the number of strides).
    pub fn power(&self, octaves: usize) -> Secret {
        let (count, steps) = (self.below.shape()[0], self.below.shape()[1]);
        let weigh = |part: &[u64], index| sum((0..steps).map(|step| part[index * steps + step] << (octaves * step)));
        let series = self.below.linear(&self.shape, |part| (0..count).map(|index| weigh(part, index)).collect());
        series.times((1 << octaves) - 1).add_public(|_| 1)
    }
}

/// The largest of each row of `width` values, by a tournament. In a row of odd length, the middle value meets itself.
pub(super) fn row_maxima(
    mut best: Secret,
    mut width: usize,
    mut relu: impl FnMut(Secret) -> Result<Secret>,
) -> Result<Secret> {
    let rows = best.len() / width;
    while width > 1 {
        let half = width.div_ceil(2);
        let from = |first| runs(&best, rows, half, |row| row * width + first);
        let (left, right) = (from(0), from(width - half));
        best = relu(left.minus(&right)?)?.plus(&right)?;
        width = half;
    }
    Ok(best)
}

/// The sum of each row of `width` values.
pub(super) fn row_sums(x: &Secret, width: usize) -> Secret {
    x.linear(&[x.len() / width], |part| part.chunks(width).map(|row| sum(row.iter().copied())).collect())
}

fn sum(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(0, u64::wrapping_add)
}
