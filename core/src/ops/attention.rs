//! Multi-head attention.
//!
//! Nearly all its cost is the softmax, which differs from [`softmax`](super::softmax) in four ways. The scores stay
//! in pair form in a narrow ring until they are clamped. Each row's peak is found to within a half, which is near
//! enough to keep the exponential in its domain. That is found by squaring, which sends far less than
//! [`exp`](super::exp). And the sums divide the few outputs, not the many weights.

use super::basic::{check_operands, check_within, multiply, truncate};
use super::layers::{MAX_BITS, narrow_ring, product};
use super::maths::{NEWTON_FRACTION, invert, row_maxima};
use super::tiles::{fill, holder_of, ramp, rewrite_tile, runs};
use crate::{
    Engine, Result, Secret,
    engine::Widening,
    error::ensure,
    fixed::{FRACTION, encode, encode_with},
    tiling::split,
    weights::Weights,
};
use alloc::vec::Vec;
use malod_kernels::Geometry;

/// Fraction bits of a key's weight.
const WEIGHT_FRACTION: u32 = 22;

/// Peaks are found without the scores' lowest bits, in units of a half.
const COARSE_SHIFT: u32 = FRACTION - 1;

/// A score further below its peak counts as this far: its weight is under one unit.
const LOWEST_GAP: f64 = -16.0;

/// softmax(q k^T) v for each head, from `[m, width]` queries and `[n, width]` keys and values, as `[m, width]`.
///
/// Each head has its own `width / heads` columns. Scale the queries beforehand.
///
/// - Range: scores q k^T of `score_bits` and values of `value_bits`, each from 18 to 40; n up to 2^14.
/// - Error: (2^-12 + n * 2^-18) of the largest |v|, plus 2^-13 max(1, 2^(value_bits-32), n * 2^(value_bits-38)).
/// - Cost: for each of the heads * m * n scores, two [`relu`](super::relu) in a narrow ring and six [`multiply`].
/// - Opens: nothing.
///
/// ```
/// use malod_core::{fixed::encode, ops, twin::Twin};
/// let column = |values: [f64; 2]| Twin::input(&values.map(encode)).reshape(&[2, 1]);
/// let (queries, keys, values) = (column([0.0, 30.0])?, column([1.0, -1.0])?, column([2.0, 4.0])?);
/// let mixed = ops::attention(&mut Twin::default(), [&queries, &keys, &values], 1, [24, 20])?;
/// assert_eq!(Twin::values(&mixed)?, [3.0, 2.0].map(encode));
/// # Ok::<(), malod_core::Error>(())
/// ```
pub fn attention(
    engine: &mut dyn Engine,
    [queries, keys, values]: [&Secret; 3],
    heads: usize,
    [score_bits, value_bits]: [u32; 2],
) -> Result<Secret> {
    check_operands(engine, &[queries])?;
    check_operands(engine, &[keys, values])?;
    check_within("the width of the scores", score_bits, 18..=MAX_BITS)?;
    check_within("the width of the values", value_bits, 18..=MAX_BITS)?;
    let shapes = (queries.shape(), keys.shape());
    ensure!(
        matches!(shapes, (&[(1..), width @ (1..)], &[1..=0x4000, same]) if width == same && width.is_multiple_of(heads)),
        "cannot attend with {heads} heads from shape {:?} to shape {:?}",
        shapes.0,
        shapes.1
    );
    let scores = score(engine, queries, keys, heads, score_bits)?;
    attend(engine, &scores, values, [score_bits, value_bits])
}

/// The products of queries and keys, whose last axis is their width, as `[head][query][key]` in pair form.
pub(crate) fn score(
    engine: &mut dyn Engine,
    queries: &Secret,
    keys: &Secret,
    heads: usize,
    bits: u32,
) -> Result<Secret> {
    let width = keys.shape()[keys.shape().len() - 1];
    let (m, n, depth) = (queries.len() / width, keys.len() / width, width / heads);
    let (holder, bias) = (holder_of(engine, false), Secret::zeros(keys.holder(), &[n]));
    fill(engine, holder, &[heads, m, n], (0..heads).map(|head| (head, m * n)), |engine, head| {
        let own = |x, count| runs(x, count, depth, |row| row * width + head * depth);
        let keys = Weights::convolution(&own(keys, n), n, 1, depth, super::Method::Direct);
        product(engine, &own(queries, m), Geometry::matrix(m, depth), (&keys, &bias), None, score_ring(bits))
    })
}

/// From what [`score`] gave, each query's mixture of the values, as `[query][width]`.
pub(crate) fn attend(
    engine: &mut dyn Engine,
    scores: &Secret,
    values: &Secret,
    [score_bits, value_bits]: [u32; 2],
) -> Result<Secret> {
    let (heads, m, n) = (scores.shape()[0], scores.shape()[1], scores.shape()[2]);
    let (width, holder) = (values.len() / n, engine.holder());
    // Wide values lose low bits, so that two products fit: a sum of n weighted values, and that sum times its scale.
    let room = u32::min(61 - WEIGHT_FRACTION - n.next_power_of_two().ilog2(), 61 - NEWTON_FRACTION);
    let dropped = value_bits.saturating_sub(room);
    // Each head's values gain a column of ones, whose mixture is the sum of the weights.
    let (depth, columns) = (width / heads, width / heads + 1);
    let is_value = |index: usize| index % columns < depth;
    let extended = truncate(engine, values, dropped)?
        .gather(&[heads, n, columns], |i| i / columns % n * width + i / columns / n * depth + i % columns % depth)?
        .times_public(|index| is_value(index).into())
        .add_public(|index| u64::from(!is_value(index)) << WEIGHT_FRACTION);

    let tiles = split(engine.lanes(), heads * m, n).map(|rows| (rows.clone(), rows.len() * columns));
    let mixtures = fill(engine, holder, &[heads * m, columns], tiles, |engine, rows| {
        let weights = weigh(engine, scores.slice(rows.start * n..rows.end * n), n, score_bits)?;
        let mut pieces = Vec::new();
        for head in rows.start / m..rows.end.div_ceil(m) {
            let [start, end] = [head, head + 1].map(|head| (head * m).clamp(rows.start, rows.end) - rows.start);
            let values = extended.slice(head * n * columns..(head + 1) * n * columns);
            let shape = [1, end - start, n, columns];
            pieces.push(engine.matmul(&weights.slice(start * n..end * n), &values, shape, WEIGHT_FRACTION)?);
        }
        Secret::concat(&pieces.iter().collect::<Vec<_>>())
    })?;

    let sums = mixtures.gather(&[heads * m], |row| row * columns + depth)?;
    let octaves = [WEIGHT_FRACTION - 1, WEIGHT_FRACTION + n.ilog2() + 2];
    let scales = invert(engine, &sums, octaves, WEIGHT_FRACTION + NEWTON_FRACTION)?;
    let row = |index: usize| index % width / depth * m + index / width;
    let mixtures = mixtures.gather(&[m, width], |index| row(index) * columns + index % depth)?;
    Ok(multiply(engine, &mixtures, &scales.gather(&[m, width], row)?, NEWTON_FRACTION)?.times(1 << dropped))
}

/// The ring that holds scores of `bits`, and their distances from a rounded peak.
fn score_ring(bits: u32) -> u32 {
    narrow_ring(bits + 1)
}

/// Shares of e^(score - peak), from rows of `n` scores in pair form. A peak is within a half of its row's largest.
fn weigh(engine: &mut dyn Engine, scores: Secret, n: usize, bits: u32) -> Result<Secret> {
    let (ring, gap_bits, low) = (score_ring(bits), bits + 2, encode(LOWEST_GAP));
    let peaks = row_maxima(scores.clone().coarsen(COARSE_SHIFT), n, |gaps| {
        ramp(engine, gaps, gap_bits - COARSE_SHIFT, ring - COARSE_SHIFT)
    })?;
    let floors = peaks.times(1 << COARSE_SHIFT).add_public(|_| low);
    let floors = floors.gather(scores.shape(), |index| index / n)?;
    // The domain's span of 16 alone takes 22 bits.
    let (gaps, gap_bits) = (scores.minus(&floors)?, gap_bits.max(FRACTION + 6));
    let gaps = rewrite_tile(engine, &gaps, true, |engine, x| engine.rectify(x, gap_bits, Widening::whole(ring)))?;
    exp_by_squaring(engine, gaps.add_public(|_| low))
}

/// Weights e^x, to within 2^-16, for x from [`LOWEST_GAP`] to 1/2: Taylor's series of degree 4 at y = x / 16, squared
/// four times.
fn exp_by_squaring(engine: &mut dyn Engine, x: Secret) -> Result<Secret> {
    const SQUARINGS: u32 = 4;
    const INNER: u32 = 23;
    const COEFFICIENT_FRACTION: u32 = 15;
    let y = x.times(1 << (INNER - FRACTION - SQUARINGS));
    let square = multiply(engine, &y, &y, INNER)?;
    // 1 + y + (12 + 4y + y^2) y^2 / 24
    let factor = y.clone().times(4).plus(&square)?.add_public(|_| 12 << INNER);
    let scaled = square.times(encode_with(1.0 / 24.0, COEFFICIENT_FRACTION) as i64);
    let tail = multiply(engine, &factor, &scaled, INNER + COEFFICIENT_FRACTION)?;
    let mut power = tail.plus(&y)?.add_public(|_| 1 << INNER);
    for _ in 1..SQUARINGS {
        power = multiply(engine, &power, &power, INNER)?;
    }
    multiply(engine, &power, &power, 2 * INNER - WEIGHT_FRACTION)
}
