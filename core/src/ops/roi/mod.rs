//! Bilinear sampling of secret maps at secret positions.

mod atlas;
mod grid;
mod hidden;
mod opened;

use super::{
    basic::{check_operands, check_within, truncate},
    boxes::count,
};
use crate::{Engine, Result, Secret, error::ensure, fixed::encode_with};
use {atlas::Atlas, grid::Regions};

/// The public settings of RoIAlign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pooling {
    /// The picture's height and width in pixels, without padding. They set each level's scale.
    pub picture: [usize; 2],
    /// Bins along each side of a region, from 1 to 256: 7 in Faster R-CNN.
    pub bins: usize,
    /// Samples along each side of a bin: 2 in Faster R-CNN. At most 1024, and 2^floor(23 - `bits` / 2).
    pub samples: usize,
    /// The signed width of the maps' values, from 2 to 40.
    pub bits: u32,
}

/// torchvision's `MultiScaleRoIAlign`: each of `[4, n]` boxes, pooled from the level that its area calls for.
///
/// Each level is `[height, width, channels]`, and half as high as the one before it. The result is
/// `[n, bins, bins, channels]`. As with `aligned=False`, a region is at least one cell wide, and a sample more than
/// one cell past the last counts as zero.
///
/// - Range: clipped boxes, and the limits of [`Pooling`].
/// - Error: positions are rounded to 2^-12 of a cell, which costs at most 2^-9 of the maps' largest magnitude. At two
///   samples, that doubles for every two `bits` above 36.
/// - Cost: for each box and channel, `bins` multiply-adds a cell of all the levels, and the traffic of `bins` products
///   for each cell of the first level's shorter side.
/// - Opens: nothing, not even the level.
#[doc(alias = "SecRoIA")]
pub fn roi_align(engine: &mut dyn Engine, levels: &[&Secret], boxes: &Secret, pooling: &Pooling) -> Result<Secret> {
    let (atlas, regions, sampling) = prepare(engine, levels, boxes, pooling)?;
    hidden::sample(engine, &atlas, &regions, sampling)
}

/// [`roi_align`] as the paper does it, by the method of [`bilinear_revealing`].
///
/// - Range: as for [`roi_align`].
/// - Error: 2^-11 of the maps' largest magnitude, and two units in the last place.
/// - Cost: that of [`bilinear_revealing`] for each bin.
/// - Opens: **each box's level, and the cell of each of its samples**: so the box, to within a cell.
#[doc(alias = "SecRoIA")]
pub fn roi_align_revealing(
    engine: &mut dyn Engine,
    levels: &[&Secret],
    boxes: &Secret,
    pooling: &Pooling,
) -> Result<Secret> {
    let (atlas, regions, sampling) = prepare(engine, levels, boxes, pooling)?;
    opened::sample(engine, &atlas, &regions, sampling)
}

/// Bilinear samples of a `[height, width, channels]` map at `[2, n]` points (all x, then all y), as `[n, channels]`.
///
/// Points are in cells, and a whole number falls on a cell. Each result is the average of `rate` by `rate` samples,
/// spread evenly over a square of one cell around its point. A sample up to one cell off the map takes the value at
/// the edge, and one further off counts as zero.
///
/// - Range: points within 2^16 cells; a map of `bits`; `bits` and `rate` as in [`Pooling`], so 128 samples at 32 bits.
/// - Error: 2^-12 of the map's largest magnitude, and two units in the last place.
/// - Cost: for each point, 10 `rate` comparisons, 4 `rate`^2 products, and the traffic of one product a channel.
/// - Opens: **the cell of each sample**, held inside the map. The weights and values stay secret.
#[doc(alias = "SBI")]
pub fn bilinear_revealing(
    engine: &mut dyn Engine,
    map: &Secret,
    points: &Secret,
    rate: usize,
    bits: u32,
) -> Result<Secret> {
    check_operands(engine, &[points])?;
    ensure!(matches!(points.shape(), [2, _]), "points must have the shape [2, n], not {:?}", points.shape());
    let (atlas, sampling) = (Atlas::new(engine, &[map])?, Sampling::new(1, rate, bits)?);
    opened::sample(engine, &atlas, &Regions::around(&atlas, points), sampling)?
        .reshape(&[points.len() / 2, atlas.channels])
}

fn prepare<'a>(
    engine: &mut dyn Engine,
    levels: &[&'a Secret],
    boxes: &Secret,
    pooling: &Pooling,
) -> Result<(Atlas<'a>, Regions, Sampling)> {
    count(engine, boxes)?;
    let (atlas, sampling) = (Atlas::new(engine, levels)?, Sampling::new(pooling.bins, pooling.samples, pooling.bits)?);
    let regions = Regions::of_boxes(engine, &atlas, boxes, pooling.picture)?;
    Ok((atlas, regions, sampling))
}

/// How regions are divided, and the width of what is sampled.
#[derive(Clone, Copy)]
struct Sampling {
    bins: usize,
    samples: usize,
    bits: u32,
}

impl Sampling {
    fn new(bins: usize, samples: usize, bits: u32) -> Result<Self> {
        check_within("the width", bits, 2..=40)?;
        ensure!((1..=256).contains(&bins), "bins must be from 1 to 256, not {bins}");
        let most = 1 << ((46 - bits) / 2).min(10);
        ensure!((1..=most).contains(&samples), "a map of {bits} bits allows 1 to {most} samples, not {samples}");
        Ok(Self { bins, samples, bits })
    }

    /// The bits that a truncation's 62 leave for weights, after the sum over a bin: at least 16.
    fn spare_bits(self) -> u32 {
        62 - self.bits - 2 * self.samples.next_power_of_two().ilog2()
    }

    /// The samples in a bin, as the exponent of a power of two and an odd factor.
    fn count(self) -> (u32, usize) {
        let count = self.samples * self.samples;
        (count.trailing_zeros(), count >> count.trailing_zeros())
    }

    fn divide_by_odd(self, engine: &mut dyn Engine, sums: Secret) -> Result<Secret> {
        let ((_, odd), fraction) = (self.count(), 61 - self.bits.max(16));
        if odd == 1 {
            return Ok(sums);
        }
        truncate(engine, &sums.times(encode_with(1.0 / odd as f64, fraction) as i64), fraction)
    }
}
