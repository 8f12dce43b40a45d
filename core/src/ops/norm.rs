//! The inverse square root, and layer normalisation.

use super::basic::{check_operands, check_within, matmul, multiply, truncate};
use super::layers::MAX_BITS;
use super::maths::{NEWTON_FRACTION, Shortfall, row_sums};
use crate::{
    Engine, Result, Secret,
    error::ensure,
    fixed::{FRACTION, encode_with},
};

/// The most bits that a radicand may have.
const RADICAND_BITS: u32 = 60;

/// 1 / sqrt(x).
///
/// - Range: 2^-16 <= x < 2^30.
/// - Error: 2^-21 of the result, plus 2^-16.
/// - Cost: 22 [`is_negative`](super::is_negative) in the rounds of one, and twelve [`multiply`] a value.
/// - Opens: nothing.
pub fn rsqrt(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
    const HIGH: u32 = 46;
    let [root, power] = inverse_root(engine, x, [0, HIGH])?;
    multiply(engine, &root, &power, NEWTON_FRACTION + HIGH / 2 - FRACTION - FRACTION / 2)
}

/// (x - mean) / sqrt(variance + `epsilon`) along the last axis. A gain and a bias are the caller's to apply.
///
/// - Range: values of `bits`, from 18 to 40, in rows of n values, from 1 to 4096; `epsilon` from 10^-7 to 1.
/// - Error: (1 + |result|)(2^-15 + u / 2^10 + 2u / s), where s is the divisor and u = 2^-16 + 2^(bits-45) sqrt(n).
///   Unless n is a power of two, add 2^(bits-61) n |mean| / s.
/// - Cost: one [`multiply`] a value, one [`truncate`] more if they are wide, and about one [`rsqrt`] a row.
/// - Opens: nothing.
pub fn layer_norm(engine: &mut dyn Engine, x: &Secret, epsilon: f64, bits: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 18..=MAX_BITS)?;
    ensure!((1e-7..=1.0).contains(&epsilon), "epsilon must be from 1e-7 to 1, not {epsilon}");
    let n = x.shape().last().copied().unwrap_or(0);
    ensure!((1..=4096).contains(&n), "layer norm needs rows of 1 to 4096 values, not shape {:?}", x.shape());
    let (rows, n_bits) = (x.len() / n, n.next_power_of_two().ilog2());
    let along_rows = |column: Secret| column.gather(x.shape(), |index| index / n);

    let mean_shift = RADICAND_BITS - bits;
    let means = truncate(engine, &row_sums(x, n).times(encode_with(1.0 / n as f64, mean_shift) as i64), mean_shift)?;
    let centred = x.clone().minus(&along_rows(means)?)?;

    // Wide values lose low bits, so that the sum of their squares fits.
    let dropped = (2 * bits - 1 + n_bits).saturating_sub(RADICAND_BITS).div_ceil(2);
    let coarse = truncate(engine, &centred, dropped)?;
    let (across, down) = (coarse.clone().reshape(&[rows, 1, n])?, coarse.reshape(&[rows, n, 1])?);
    let least = encode_with(epsilon * n as f64, 2 * (FRACTION - dropped)).max(1);
    let squares = matmul(engine, &across, &down, 0)?.add_public(|_| least);
    let [root, power] = inverse_root(engine, &squares, [least.ilog2(), RADICAND_BITS])?;

    // The variance is the sum of squares over n, so the root is scaled by sqrt(n), less a power of two.
    let factor = encode_with(libm::sqrt(n as f64), NEWTON_FRACTION - n_bits.div_ceil(2));
    let kept = NEWTON_FRACTION - dropped;
    let root = truncate(engine, &root.times(factor as i64), 2 * NEWTON_FRACTION - kept)?;
    let scales = multiply(engine, &root, &power, 0)?;
    multiply(engine, &centred, &along_rows(scales)?, kept + RADICAND_BITS / 2 + dropped - n_bits.div_ceil(2) - FRACTION)
}

/// A root with [`NEWTON_FRACTION`] fraction bits, from 1 to 2, and a power of two, whose product is
/// sqrt(2^`high` / x). It takes integers from 2^`low` to 2^`high`, where `high` is even and at least 30.
fn inverse_root(engine: &mut dyn Engine, x: &Secret, [low, high]: [u32; 2]) -> Result<[Secret; 2]> {
    let shortfall = Shortfall::measure(engine, x, [low, high], 2)?;
    let mantissa = multiply(engine, x, &shortfall.power(2), high - NEWTON_FRACTION)?;
    // On [1/4, 1] this line is within 10% of the root, and each step nearly squares the error.
    const SLOPE_FRACTION: u32 = 2;
    let line = mantissa.clone().times(-5).add_public(|_| encode_with(2.16, NEWTON_FRACTION + SLOPE_FRACTION));
    let mut root = truncate(engine, &line, SLOPE_FRACTION)?;
    for _ in 0..3 {
        let scaled = multiply(engine, &mantissa, &root, NEWTON_FRACTION)?;
        let product = multiply(engine, &scaled, &root, NEWTON_FRACTION)?;
        let correction = product.times(-1).add_public(|_| 3 << NEWTON_FRACTION);
        root = multiply(engine, &root, &correction, NEWTON_FRACTION + 1)?;
    }
    Ok([root, shortfall.power(1)])
}
