//! Products and comparisons.

use super::tiles::{elementwise, fill, overwrite, rewrite, rewrite_tile};
use crate::{Engine, Error, Result, Secret, engine::Widening, error::ensure, span::Span, tiling::split};
use alloc::{borrow::Cow, format};
use core::ops::{Range, RangeInclusive};

/// Element-wise products, divided by 2^`shift`: 16 for fixed point, 0 for integers.
///
/// - Range: `shift` up to 60. Unless it is 0, each product must be of 62 bits: below 2^29 in fixed point.
/// - Error: rounded up or down at random, without bias. Exact modulo 2^64 if `shift` is 0.
/// - Cost: one product a value, with its truncation.
/// - Opens: nothing.
#[doc(alias = "SMult")]
pub fn multiply(engine: &mut dyn Engine, x: &Secret, y: &Secret, shift: u32) -> Result<Secret> {
    check_operands(engine, &[x, y])?;
    check_within("the shift", shift, 0..=60)?;
    elementwise(engine, x.shape(), |engine, range| engine.multiply(&x.slice(range.clone()), &y.slice(range), shift))
}

/// The product of `[m, k]` by `[k, n]`, or of `[batch, m, k]` by `[batch, k, n]`, divided by 2^`shift`.
///
/// - Range and error: as for [`multiply`], for each whole sum.
/// - Cost: the traffic of one [`multiply`] an output, whatever `k` is, and three matrix products a server.
/// - Opens: nothing.
pub fn matmul(engine: &mut dyn Engine, x: &Secret, y: &Secret, shift: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_operands(engine, &[y])?;
    check_within("the shift", shift, 0..=60)?;
    let (lanes, holder) = (engine.lanes(), engine.holder());
    let rows = |x: &Secret, range: &Range<usize>, size| x.slice(range.start * size..range.end * size);
    match (x.shape(), y.shape()) {
        (&[m, k], &[inner, n]) if k == inner && k > 0 => {
            let tiles = split(lanes, m, n).map(|range| (range.clone(), range.len() * n));
            fill(engine, holder, &[m, n], tiles, |engine, range| {
                engine.matmul(&rows(x, &range, k), y, [1, range.len(), k, n], shift)
            })
        }
        (&[batch, m, k], &[count, inner, n]) if (batch, k) == (count, inner) && k > 0 => {
            let tiles = split(lanes, batch, m * n).map(|range| (range.clone(), range.len() * m * n));
            fill(engine, holder, &[batch, m, n], tiles, |engine, range| {
                engine.matmul(&rows(x, &range, m * k), &rows(y, &range, k * n), [range.len(), m, k, n], shift)
            })
        }
        (x, y) => Err(Error::Invalid(format!("cannot multiply matrices of shapes {x:?} and {y:?}"))),
    }
}

/// Every value divided by 2^`shift`.
///
/// - Range: values of 62 bits, `shift` up to 60. Within it, the result never wraps.
/// - Error: rounded up or down at random, without bias.
/// - Cost: one truncation a value; nothing if `shift` is 0.
/// - Opens: nothing.
pub fn truncate(engine: &mut dyn Engine, x: &Secret, shift: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the shift", shift, 0..=60)?;
    if shift == 0 {
        return Ok(x.clone());
    }
    rewrite(engine, Cow::Borrowed(x), true, |engine, x| engine.truncate(x, shift))
}

/// Every value modulo 2^`bits`, as a number from 0 up. It also lifts values that were shared in a ring of `bits`.
///
/// - Range: any value; `bits` from 1 to 63.
/// - Error: none.
/// - Cost: about one [`is_negative`] of `bits`.
/// - Opens: nothing.
pub fn low_bits(engine: &mut dyn Engine, x: &Secret, bits: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 1..=63)?;
    rewrite(engine, Cow::Borrowed(x), true, |engine, x| engine.low_bits(x, bits))
}

/// The integer 1 (not the fixed-point one) where `x` is negative, else 0.
///
/// - Range: values of `bits`, from 2 to 64.
/// - Error: none.
/// - Cost: one comparison a value, whose traffic grows with `bits`.
/// - Opens: nothing.
pub fn is_negative(engine: &mut dyn Engine, x: &Secret, bits: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 2..=64)?;
    rewrite(engine, Cow::Borrowed(x), true, |engine, x| engine.is_negative(x, bits))
}

/// max(x, 0).
///
/// - Range: values of `bits`, from 2 to 64.
/// - Error: none.
/// - Cost: one comparison and one selection a value.
/// - Opens: nothing.
#[doc(alias = "SReLU")]
pub fn relu(engine: &mut dyn Engine, x: &Secret, bits: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 2..=64)?;
    rewrite(engine, Cow::Borrowed(x), true, |engine, x| rectify(engine, x, bits))
}

/// [`relu`] that overwrites `x`, and so needs no memory for its result. After an abort or an overflow, `x` is of no use.
pub fn relu_in_place(engine: &mut dyn Engine, x: &mut Secret, bits: u32) -> Result<()> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 2..=64)?;
    overwrite(engine, x, None, true, |engine, x| rectify(engine, x, bits))
}

fn rectify(engine: &mut dyn Engine, x: Span, bits: u32) -> Result<()> {
    // Selecting in half the bits saves more traffic than widening costs, but takes more rounds.
    let from = if bits <= 32 && !engine.distance().selects_wide(x.len(), true) { 32 } else { 64 };
    engine.rectify(x, bits, Widening::whole(from))
}

/// `if_one` where `bit` is the integer 1, and `if_zero` where it is 0.
///
/// - Range: any values; `bit` as [`is_negative`] gives it.
/// - Error: none.
/// - Cost: one product a value.
/// - Opens: nothing.
pub fn select(engine: &mut dyn Engine, bit: &Secret, if_one: &Secret, if_zero: &Secret) -> Result<Secret> {
    multiply(engine, bit, &if_one.clone().minus(if_zero)?, 0)?.plus(if_zero)
}

/// Every value held between public bounds, which are words as [`encode`](crate::fixed::encode) gives them.
///
/// - Range: `x - low` and `x - high` must be of `bits`, from 2 to 64.
/// - Error: none.
/// - Cost: two [`relu`] a value, in the rounds of one.
/// - Opens: nothing.
pub fn clamp(engine: &mut dyn Engine, x: &Secret, low: u64, high: u64, bits: u32) -> Result<Secret> {
    ensure!(low as i64 <= high as i64, "the lower bound {} exceeds the upper bound {}", low as i64, high as i64);
    clamp_each(engine, x, |_| [low, high], bits)
}

/// [`clamp`], with bounds given by flat index.
pub(crate) fn clamp_each(
    engine: &mut dyn Engine,
    x: &Secret,
    bounds: impl Fn(usize) -> [u64; 2] + Sync,
    bits: u32,
) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 2..=64)?;
    elementwise(engine, x.shape(), |engine, range| {
        let (start, len) = (range.start, range.len());
        let past = |side: usize| x.pair_slice(range.clone()).add_public(|i| bounds(start + i)[side].wrapping_neg());
        let both = Secret::concat(&[&past(0), &past(1)])?;
        let excess = rewrite_tile(engine, &both, true, |engine, x| engine.rectify(x, bits, Widening::whole(64)))?;
        Ok(excess.slice(0..len).minus(&excess.slice(len..2 * len))?.add_public(|i| bounds(start + i)[0]))
    })
}

/// Checks that all operands are this engine's shares, and of one shape.
pub(crate) fn check_operands(engine: &dyn Engine, operands: &[&Secret]) -> Result<()> {
    operands.iter().try_for_each(|x| {
        ensure!(x.shape() == operands[0].shape(), "shapes {:?} and {:?} differ", operands[0].shape(), x.shape());
        x.expect_holder(engine.holder())
    })
}

pub(crate) fn check_within(name: &str, value: u32, range: RangeInclusive<u32>) -> Result<()> {
    ensure!(range.contains(&value), "{name} must be from {} to {}, not {value}", range.start(), range.end());
    Ok(())
}
