//! The two halves of a network's layer, which trust their caller for shapes and holders.
//!
//! [`product`] leaves its result in pair form, in a ring only as wide as the values. Residuals are added there for
//! free. [`activate`] pools and rectifies in that ring, and widens last.

use super::tiles::{fill, pair_holder, runs};
use crate::{
    Engine, Result, Secret,
    engine::{Tile, Widening},
    fixed::FRACTION,
    tiling::{ranges, split},
    weights::Weights,
};
use alloc::vec::Vec;
use core::{ops::Range, slice};
use malod_kernels::{Geometry, update};

/// The widest values that a layer may give.
pub(crate) const MAX_BITS: u32 = 40;

/// Outputs in a tile of a product.
pub(super) const PRODUCT_TILE: usize = 1 << 21;

/// Checking a tile costs about as much as this many more patches and columns.
const CHECK_MARGIN: usize = 16;

/// Tiles of columns start at multiples of this, as packed filters require.
const COLUMN_STEP: usize = 32;

/// A square window that slides over a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The side of the window.
    pub kernel: usize,
    /// Input pixels from one window to the next.
    pub stride: usize,
    /// How far windows overhang each edge: at most half the kernel.
    pub padding: usize,
}

impl Pool {
    /// How many windows fit along an axis of `size` pixels.
    pub(crate) fn output(self, size: usize) -> usize {
        (size + 2 * self.padding - self.kernel) / self.stride + 1
    }

    /// The pixel at `offset` in a window. Past the edge it is the edge's, which leaves the maximum as it is.
    fn source(self, window: usize, offset: usize, size: usize) -> usize {
        (window * self.stride + offset).saturating_sub(self.padding).min(size - 1)
    }
}

/// What follows a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Activation {
    /// The width of the values, up to [`MAX_BITS`].
    pub bits: u32,
    pub pool: Option<Pool>,
    pub relu: bool,
    /// From a ring wider than the values, which holds their differences too.
    pub widening: Widening,
}

/// A ring for values of `bits` and their differences, which is cheap to widen to all 64 bits.
pub(crate) fn narrow_ring(bits: u32) -> u32 {
    (bits + 1).max(32)
}

/// A fixed-point convolution plus its bias, as `[batch * height, width, outputs]` in pair form in `ring`.
pub(crate) fn product(
    engine: &mut dyn Engine,
    x: &Secret,
    geometry: Geometry,
    weights: &Weights,
    bias: &Secret,
    ring: u32,
) -> Result<Secret> {
    let ([height, width], outputs) = (geometry.output_size(), weights.outputs);
    let shape = [geometry.batch * height, width, outputs];
    let (bands, columns) = cut(engine.lanes(), &geometry, outputs);
    let tiles = bands.iter().flat_map(|bands| {
        let tile = |columns: &Range<usize>| Tile { weights, geometry, bands: bands.clone(), columns: columns.clone() };
        columns.iter().map(move |columns| (tile(columns), geometry.pixels(bands.clone()).len() * columns.len()))
    });
    let holder = pair_holder(engine);
    let blocks = fill(engine, holder, &shape, tiles, |engine, tile| {
        let mut block = engine.convolve(x, slice::from_ref(&tile), FRACTION, ring)?;
        for (part, bias) in block.parts.iter_mut().zip(&bias.pair_slice(tile.columns).parts) {
            part.chunks_mut(bias.len()).for_each(|pixel| update(pixel, [&bias[..]], |z, [b]| z.wrapping_add(b)));
        }
        Ok(block)
    })?;
    if columns.len() == 1 {
        return Ok(blocks);
    }
    Ok(blocks.linear(&shape, |part| {
        let mut joined = Vec::with_capacity(part.len());
        for pixels in bands.iter().map(|bands| geometry.pixels(bands.clone())) {
            for (pixel, columns) in (0..pixels.len()).flat_map(|pixel| columns.iter().map(move |range| (pixel, range)))
            {
                let block = pixels.start * outputs + pixels.len() * columns.start;
                joined.extend_from_slice(&part[block + pixel * columns.len()..][..columns.len()]);
            }
        }
        joined
    }))
}

/// The bands and the columns of a product's tiles: the cut whose largest tile is cheapest.
fn cut(lanes: usize, geometry: &Geometry, outputs: usize) -> (Vec<Range<usize>>, Vec<Range<usize>>) {
    let (bands, patches) = (geometry.bands(), geometry.patches_per_band());
    let least = (bands * patches * geometry.pixels_per_patch() * outputs).div_ceil(PRODUCT_TILE).max(1);
    let tiles = least.next_multiple_of(lanes);
    let sizes = (1..=tiles / least).map(|across| {
        let width = outputs.div_ceil(across).next_multiple_of(COLUMN_STEP).min(outputs);
        (bands.div_ceil(tiles / outputs.div_ceil(width)), width)
    });
    let cheapest = sizes.min_by_key(|(height, width)| (height * patches + CHECK_MARGIN) * (width + CHECK_MARGIN));
    let (height, width) = cheapest.expect("there is a tile");
    (ranges(bands, height).collect(), ranges(outputs, width).collect())
}

/// Pools, rectifies and widens either form. To be pooled, `x` must be `[height, width, channels]`.
pub(crate) fn activate(engine: &mut dyn Engine, x: &Secret, activation: Activation) -> Result<Secret> {
    let holder = if activation.widening.shares { engine.holder() } else { pair_holder(engine) };
    let Some(pool) = activation.pool else {
        let tiles = split(engine.lanes(), x.len(), 1).map(|range| (range.clone(), range.len()));
        return fill(engine, holder, x.shape(), tiles, |engine, range| activation.finish(engine, x, range));
    };
    let (height, width, channels) = (x.shape[0], x.shape[1], x.shape[2]);
    let (row, pooled_width) = (width * channels, pool.output(width));
    let shape = [pool.output(height), pooled_width, channels];
    let tiles = split(engine.lanes(), shape[0], row).map(|rows| (rows.clone(), rows.len() * shape[1] * channels));
    fill(engine, holder, &shape, tiles, |engine, rows| {
        let down = (0..pool.kernel).map(|offset| {
            let picked = runs(x, rows.len(), row, |y| pool.source(rows.start + y, offset, height) * row);
            picked.pair_slice(0..picked.len())
        });
        let tall = maximum(engine, down, activation)?;
        let across = (0..pool.kernel).map(|offset| {
            let start =
                |pixel| pixel / pooled_width * row + pool.source(pixel % pooled_width, offset, width) * channels;
            runs(&tall, rows.len() * pooled_width, channels, start)
        });
        // A zero among the candidates rectifies in the same rounds.
        let zero = activation.relu.then(|| Secret::zeros(tall.holder(), &[rows.len() * pooled_width, channels]));
        let pooled = maximum(engine, across.chain(zero), activation)?;
        Activation { relu: false, ..activation }.finish(engine, &pooled, 0..pooled.len())
    })
}

/// The element-wise maximum of tensors in pair form, by a tournament of max(a, b) = b + relu(a - b).
fn maximum(
    engine: &mut dyn Engine,
    candidates: impl Iterator<Item = Secret>,
    Activation { bits, widening, .. }: Activation,
) -> Result<Secret> {
    let mut left: Vec<_> = candidates.collect();
    while left.len() > 1 {
        let (matches, len) = (left.len() / 2, left[0].len());
        let [a, b] = [(); 2].map(|()| Secret::concat(&left.split_off(left.len() - matches).iter().collect::<Vec<_>>()));
        let b = b?;
        let winners = engine.relu(&a?.minus(&b)?, bits + 1, widening.from)?.plus(&b)?;
        left.extend((0..matches).map(|winner| winners.slice(winner * len..(winner + 1) * len)));
    }
    Ok(left.remove(0))
}

impl Activation {
    /// Rectifies and widens a flat range.
    fn finish(self, engine: &mut dyn Engine, x: &Secret, range: Range<usize>) -> Result<Secret> {
        let widening = self.widening;
        if self.relu {
            return engine.rectify(x, range, self.bits, widening);
        }
        // Only values from zero up can be widened.
        let offset = 1u64 << (widening.from - 2);
        Ok(engine.widen(&x.pair_slice(range).add_public(|_| offset), widening)?.add_public(|_| offset.wrapping_neg()))
    }
}
