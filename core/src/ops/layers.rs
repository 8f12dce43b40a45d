//! The two halves of a network's layer, which trust their caller for shapes and holders.
//!
//! [`product`] leaves its result in pair form, in a ring only as wide as the values. Residuals are added there for
//! free. [`activate`] pools and rectifies in that ring, and widens last.

use super::tiles::{across, fill, holder_of, ramp, rewrite, rewrite_tile, runs};
use crate::{
    Engine, Result, Secret,
    engine::{Tile, Widening},
    fixed::FRACTION,
    tiling::{ranges, split},
    weights::Weights,
};
use alloc::{borrow::Cow, vec::Vec};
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
    /// Whether the result must be shares. Pair form is cheaper.
    pub shares: bool,
}

/// A ring for values of `bits` and their differences, which is cheap to widen to all 64 bits.
pub(crate) fn narrow_ring(bits: u32) -> u32 {
    (bits + 1).max(32)
}

/// A fixed-point convolution plus its bias and any residual, as `[batch * height, width, outputs]` in pair form in
/// `ring`. It takes the place of an owned residual in pair form.
pub(crate) fn product(
    engine: &mut dyn Engine,
    x: &Secret,
    geometry: Geometry,
    (weights, bias): (&Weights, &Secret),
    residual: Option<Cow<Secret>>,
    ring: u32,
) -> Result<Secret> {
    let ([height, width], outputs, holder) = (geometry.output_size(), weights.outputs, holder_of(engine, false));
    let shape = [geometry.batch * height, width, outputs];
    let mut sums = match residual {
        Some(Cow::Owned(residual)) if residual.holder() == holder => residual.reshape(&shape)?,
        Some(residual) => residual.pair_slice(0..residual.len()).reshape(&shape)?,
        None => Secret::zeros(holder, &shape),
    };
    let (bands, columns) = cut(engine.lanes(), &geometry, outputs);
    let (mut pixels, mut tiles) = (sums.parts.iter_mut().flat_map(|part| part.chunks_mut(outputs)), Vec::new());
    for bands in bands {
        let mut rest: Vec<_> = pixels.by_ref().take(geometry.pixels(bands.clone()).len()).collect();
        for columns in &columns {
            let rows: Vec<_> = rest.iter_mut().flat_map(|pixel| pixel.split_off_mut(..columns.len())).collect();
            tiles.push((Tile { weights, geometry, bands: bands.clone(), columns: columns.clone() }, rows));
        }
    }
    across(engine, tiles, |engine, (tile, rows)| {
        let block = engine.convolve(x, slice::from_ref(&tile), FRACTION, ring)?;
        if let ([block], [bias]) = (&block.parts[..], &bias.pair_slice(tile.columns).parts[..]) {
            for (sums, pixel) in rows.into_iter().zip(block.chunks(bias.len())) {
                update(sums, [pixel, bias], |sum, [z, b]| sum.wrapping_add(z).wrapping_add(b));
            }
        }
        Ok(())
    })?;
    Ok(sums)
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
pub(crate) fn activate(engine: &mut dyn Engine, x: Cow<Secret>, activation: Activation) -> Result<Secret> {
    let Activation { bits, pool, relu, widening, shares } = activation;
    let Some(pool) = pool else {
        return rewrite(engine, x, shares, |engine, x| {
            if relu { engine.rectify(x, bits, widening) } else { engine.widen(x, widening) }
        });
    };
    let (x, holder) = (&*x, holder_of(engine, shares));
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
        let sideways = (0..pool.kernel).map(|offset| {
            let start =
                |pixel| pixel / pooled_width * row + pool.source(pixel % pooled_width, offset, width) * channels;
            runs(&tall, rows.len() * pooled_width, channels, start)
        });
        // A zero among the candidates rectifies in the same rounds.
        let zero = relu.then(|| Secret::zeros(tall.holder(), &[rows.len() * pooled_width, channels]));
        let pooled = maximum(engine, sideways.chain(zero), activation)?;
        rewrite_tile(engine, &pooled, shares, |engine, x| engine.widen(x, widening))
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
        let winners = ramp(engine, a?.minus(&b)?, bits + 1, widening.from)?.plus(&b)?;
        left.extend((0..matches).map(|winner| winners.slice(winner * len..(winner + 1) * len)));
    }
    Ok(left.remove(0))
}

impl Activation {
    /// Only widens values of `bits`, from their [`narrow_ring`] to shares in all 64 bits.
    pub fn to_shares(bits: u32) -> Self {
        Self { bits, pool: None, relu: false, widening: Widening::whole(narrow_ring(bits)), shares: true }
    }
}
