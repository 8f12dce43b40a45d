//! Boxes: decoding, clipping and sizes.

use super::{
    basic::{check_operands, clamp_each},
    clamp,
    exp::exp_capped,
    is_negative, multiply,
    tiles::both,
    truncate,
};
use crate::{
    Engine, Result, Secret,
    error::ensure,
    fixed::{FRACTION, ONE, encode, encode_with},
};

/// Pixels in one unit of a box coordinate. A unit this large lets products of areas fit the ring untruncated.
///
/// A list of n boxes is a `[4, n]` tensor whose rows are x1, y1, x2 and y2.
pub const BOX_UNIT: f64 = 16.0;

/// The longest side of a picture, in pixels.
pub const MAX_SIDE: usize = 8192;

/// The word of the largest clipped coordinate.
pub(super) const MAX_COORDINATE: u64 = MAX_SIDE as u64 * ONE / BOX_UNIT as u64;

/// Signed width of a difference of clipped coordinates.
pub(super) const SIDE_BITS: u32 = MAX_COORDINATE.ilog2() + 2;

/// Signed width of offsets and of boxes before clipping, with a bit to spare for subtracting a bound.
const WIDE_BITS: u32 = 41;

/// The word of a box coordinate that is given in pixels.
pub fn encode_coordinate(pixels: f64) -> u64 {
    encode(pixels / BOX_UNIT)
}

/// Moves and scales each anchor by its offsets dx, dy, dw and dh, which are first divided by `weights`.
///
/// The centre moves by dx times the width, and the width grows by e^dw. All three tensors are `[4, n]`. As in
/// torchvision, dw is capped at ln(1000/16). A move is capped at 1024 widths.
///
/// - Range: anchors with sides up to [`MAX_SIDE`], offsets of 40 bits, weights from 1 to 16.
/// - Error: that of [`exp`](super::exp) on the sides. The centre is within 2^-15 (1 + |dx|) widths and one unit in the last place.
/// - Cost: four truncations and products, two clamps and two exponentials a box.
/// - Opens: nothing.
#[doc(alias = "SBBDec")]
pub fn decode_boxes(engine: &mut dyn Engine, anchors: &Secret, offsets: &Secret, weights: [f64; 4]) -> Result<Secret> {
    const WEIGHT_FRACTION: u32 = 22;
    check_operands(engine, &[anchors, offsets])?;
    let n = count(engine, anchors)?;
    ensure!(weights.iter().all(|weight| (1.0..=16.0).contains(weight)), "weights must be from 1 to 16: {weights:?}");
    let inverses = weights.map(|weight| encode_with(1.0 / weight, WEIGHT_FRACTION));
    let offsets = match weights {
        [1.0, 1.0, 1.0, 1.0] => offsets.clone(),
        _ => truncate(engine, &offsets.clone().times_public(|i| inverses[i / n]), WEIGHT_FRACTION)?,
    };
    let [moves, growths] = halves(&offsets);
    let (growths, moves) = both(
        engine,
        |engine| exp_capped(engine, &growths, libm::log(1000.0 / 16.0), FRACTION),
        |engine| clamp(engine, &moves, encode(-1024.0), encode(1024.0), WIDE_BITS),
    )?;

    // In half sides: how far the new centre is from the anchor's corner, and the new corners from that centre.
    let factors = Secret::concat(&[&moves.times(2).add_public(|_| ONE), &growths])?;
    let sides = sides(anchors)?;
    let [shifts, radii] = halves(&multiply(engine, &factors, &Secret::concat(&[&sides, &sides])?, FRACTION + 1)?);
    let centres = anchors.slice(0..2 * n).plus(&shifts)?;
    Secret::concat(&[&centres.clone().minus(&radii)?, &centres.plus(&radii)?])?.reshape(&[4, n])
}

/// Holds `[4, n]` boxes inside a picture of `[height, width]` pixels.
///
/// - Range: coordinates of 40 bits, as [`decode_boxes`] gives them; a picture with sides up to [`MAX_SIDE`].
/// - Error: none.
/// - Cost: four clamps a box.
/// - Opens: nothing.
pub fn clip_boxes(engine: &mut dyn Engine, boxes: &Secret, picture: [usize; 2]) -> Result<Secret> {
    let n = count(engine, boxes)?;
    check_picture(picture)?;
    let [height, width] = picture.map(|side| encode_coordinate(side as f64));
    clamp_each(engine, boxes, |i| [0, [width, height][i / n % 2]], WIDE_BITS)
}

/// The integer 1 for each of `[4, n]` boxes whose sides are both at least `min_side` pixels, else 0.
///
/// - Range: clipped boxes; `min_side` from 0 to [`MAX_SIDE`].
/// - Error: none.
/// - Cost: two comparisons and a product a box.
/// - Opens: nothing.
pub fn large_enough(engine: &mut dyn Engine, boxes: &Secret, min_side: f64) -> Result<Secret> {
    count(engine, boxes)?;
    ensure!((0.0..=MAX_SIDE as f64).contains(&min_side), "the least side must be from 0 to {MAX_SIDE}: {min_side}");
    let least = libm::ceil(min_side / BOX_UNIT * ONE as f64) as u64;
    let [wide, tall] = halves(&is_at_least(engine, sides(boxes)?, |_| least, SIDE_BITS + 1)?);
    multiply(engine, &wide, &tall, 0)
}

/// How many boxes there are, if they are this engine's and `[4, n]`.
pub(super) fn count(engine: &dyn Engine, boxes: &Secret) -> Result<usize> {
    check_operands(engine, &[boxes])?;
    ensure!(matches!(boxes.shape(), [4, _]), "boxes must have the shape [4, n], not {:?}", boxes.shape());
    Ok(boxes.shape()[1])
}

pub(super) fn check_picture(picture: [usize; 2]) -> Result<()> {
    let fits = picture.iter().all(|side| (1..=MAX_SIDE).contains(side));
    ensure!(fits, "a picture's sides must be from 1 to {MAX_SIDE} pixels, not {picture:?}");
    Ok(())
}

/// The first and second half of a tensor, flat.
pub(super) fn halves(x: &Secret) -> [Secret; 2] {
    [x.slice(0..x.len() / 2), x.slice(x.len() / 2..x.len())]
}

/// All the widths, then all the heights.
pub(super) fn sides(boxes: &Secret) -> Result<Secret> {
    let [starts, ends] = halves(boxes);
    ends.minus(&starts)
}

/// Exact areas, with twice the fraction bits.
pub(super) fn areas(engine: &mut dyn Engine, boxes: &Secret) -> Result<Secret> {
    let [widths, heights] = halves(&sides(boxes)?);
    multiply(engine, &widths, &heights, 0)
}

/// The integer 1 where `x` reaches a public bound, given by flat index.
pub(super) fn is_at_least(
    engine: &mut dyn Engine,
    x: Secret,
    bound: impl Fn(usize) -> u64,
    bits: u32,
) -> Result<Secret> {
    is_negative(engine, &x.times(-1).add_public(|i| bound(i).wrapping_sub(1)), bits)
}
