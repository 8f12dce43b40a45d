//! Sampling that opens nothing: bilinear weights for every row and column of the atlas, then two matrix products.

use super::{
    super::{
        layers::PRODUCT_TILE,
        tiles::{each, fill, holder_of, ramp, rewrite, rewrite_tile, runs},
    },
    Sampling,
    atlas::Atlas,
    grid::Regions,
};
use crate::{
    Engine, Result, Secret,
    engine::{Tile, Widening},
    tiling::{ranges, split},
    weights::Weights,
};
use alloc::{borrow::Cow, vec::Vec};
use core::ops::Range;
use malod_kernels::{Geometry, Method};

/// The most fraction bits of a weight. Each one widens a ReLU for every sample and row or column.
const WEIGHT_FRACTION: u32 = 12;

/// Channels in one tile of the products. Checking a region's second product costs about as much as two more.
const TILE_CHANNELS: usize = 32;

/// Weights that are held at once, for as many regions as that allows.
const MOST_WEIGHTS: usize = 1 << 21;

/// `[n, bins, bins, channels]` averages.
pub(super) fn sample(engine: &mut dyn Engine, atlas: &Atlas, regions: &Regions, sampling: Sampling) -> Result<Secret> {
    let Sampling { bins, samples, .. } = sampling;
    let fraction = WEIGHT_FRACTION.min(sampling.spare_bits() / 2);
    let grid = regions.grid(engine, bins * samples, fraction)?;
    // A sample that does not count moves clear of the atlas, where all its weights are zero.
    let at = grid.at.plus(&grid.outside.times((atlas.size[atlas.long_axis()] as i64) << fraction))?;
    let n = at.len() / (2 * bins * samples);
    let blocks =
        each(engine, ranges(atlas.channels, TILE_CHANNELS), |channels| (channels.clone(), atlas.pack(channels)))?;

    // Sums over a bin's samples, divided by as much of their number as is a power of two.
    let (twos, odd) = sampling.count();
    let bits = sampling.bits + odd.next_power_of_two().ilog2();
    let contraction = Contraction { atlas, blocks, bins, shift: 2 * fraction + twos, ring: bits + 1 };
    let mut sums = Secret::zeros(holder_of(engine, false), &[n, bins, bins, atlas.channels]);
    let turns = n.div_ceil((MOST_WEIGHTS / (bins * (atlas.size[0] + atlas.size[1]))).max(1));
    for regions in ranges(n, n.div_ceil(turns.max(1))) {
        let along = |axis: usize| {
            at.pair_slice((axis * n + regions.start) * bins * samples..(axis * n + regions.end) * bins * samples)
        };
        let weights = weights(engine, &[0, 1].map(along), atlas, samples, fraction)?;
        let pooled = contraction.run(engine, weights)?;
        for (sums, pooled) in sums.parts.iter_mut().zip(&pooled.parts) {
            contraction.reorder(pooled, &mut sums[regions.start * bins * bins * atlas.channels..][..pooled.len()]);
        }
    }
    drop(contraction);
    let sums = rewrite(engine, Cow::Owned(sums), true, |engine, x| engine.widen(x, Widening::whole(bits + 1)))?;
    sampling.divide_by_odd(engine, sums)
}

/// The weight of each cell along each axis of the atlas, summed over the samples of each bin: `[bin, cell]`.
///
/// The bilinear weight max(0, 1 - |at - j|) is the second difference in j of relu(at - j).
fn weights(
    engine: &mut dyn Engine,
    at: &[Secret; 2],
    atlas: &Atlas,
    samples: usize,
    fraction: u32,
) -> Result<[Secret; 2]> {
    let (bins, [width, height]) = (at[0].len() / samples, atlas.size);
    let (bits, holder) = (fraction + (2 * width.max(height)).ilog2() + 2, engine.holder());
    let ring = bits + samples.ilog2();
    let tiles = split(engine.lanes(), bins, samples * (width + height))
        .map(|tile| (tile.clone(), tile.len() * (width + height)));
    // A bin's row holds the knots of each sample along x, then along y.
    let (across, row) = (samples * (width + 2), samples * (width + height + 4));
    let knots: Vec<_> = (0..2)
        .flat_map(|axis| {
            (0..samples).flat_map(move |sample| (0..atlas.size[axis] as u64 + 2).map(move |knot| (axis, sample, knot)))
        })
        .collect();
    let both = fill(engine, holder, &[bins, width + height], tiles, |engine, tile| {
        let at =
            Secret::concat(&at.each_ref().map(|at| at.slice(tile.start * samples..tile.end * samples)).each_ref())?;
        let bins = tile.len();
        let distances = at.linear(&[bins * row], |at| {
            let of = |bin| knots.iter().map(move |&(axis, sample, _)| at[(axis * bins + bin) * samples + sample]);
            (0..bins).flat_map(of).collect()
        });
        let distances = distances.add_public(|i| 1u64.wrapping_sub(knots[i % row].2) << fraction);
        let hats = ramp(engine, distances, bits, ring)?.linear(&[bins * (width + height)], |ramps| {
            let hat = |ramp: &[u64]| ramp[0].wrapping_add(ramp[2]).wrapping_sub(ramp[1] << 1);
            let axes = ramps.chunks(row).flat_map(|bin| [(&bin[..across], width), (&bin[across..], height)]);
            let sum = |ramps: &[u64], cells, j| {
                ramps.chunks(cells + 2).map(|ramp| hat(&ramp[j..])).fold(0, u64::wrapping_add)
            };
            axes.flat_map(|(ramps, cells)| (0..cells).map(move |j| sum(ramps, cells, j))).collect()
        });
        rewrite_tile(engine, &hats, true, |engine, x| engine.widen(x, Widening::whole(ring)))
    })?;
    Ok([(0, width), (width, height)]
        .map(|(first, cells)| runs(&both, bins, cells, |bin| bin * (width + height) + first)))
}

/// Weighs the atlas along its long axis, which leaves the least to send, and then along the short one.
struct Contraction<'a> {
    atlas: &'a Atlas<'a>,
    /// Its channels, packed block by block.
    blocks: Vec<(Range<usize>, Weights)>,
    bins: usize,
    /// The bits that are divided out of the result.
    shift: u32,
    /// The ring of what is left.
    ring: u32,
}

impl Contraction<'_> {
    /// Pair form, laid out as `[block][region][long bin][channel][short bin]`.
    fn run(&self, engine: &mut dyn Engine, weights: [Secret; 2]) -> Result<Secret> {
        let &Self { atlas, ref blocks, bins, shift, ring } = self;
        let axis = atlas.long_axis();
        let (long, short, n) = (atlas.size[axis], atlas.size[1 - axis], weights[0].shape()[0] / bins);
        let along = weights[axis].pair_slice(0..n * bins * long);
        let across = each(engine, 0..n, |region| {
            let weights = weights[1 - axis].slice(region * bins * short..(region + 1) * bins * short);
            Weights::convolution(&weights, bins, 1, short, Method::Direct)
        })?;
        drop(weights);

        let strips = n * bins * short * atlas.channels.min(TILE_CHANNELS);
        let cuts = strips.div_ceil(PRODUCT_TILE).max(engine.lanes().div_ceil(blocks.len()));
        let tiles = blocks.iter().flat_map(|block| ranges(n, n.div_ceil(cuts)).map(move |regions| (block, regions)));
        let tiles =
            tiles.map(|(block, regions)| ((block, regions.clone()), regions.len() * bins * bins * block.0.len()));
        let shape = [n * bins * bins * atlas.channels];
        fill(engine, along.holder(), &shape, tiles, |engine, ((channels, weights), regions)| {
            let (geometry, bands) = (Geometry::matrix(n * bins, long), regions.start * bins..regions.end * bins);
            let tile = Tile { weights, geometry, bands, columns: 0..channels.len() * short };
            let strips = engine.convolve(&along, &[tile], 0, ring + shift)?;
            let geometry = Geometry::matrix(strips.len() / short, short);
            let tiles = ranges(geometry.batch, bins * channels.len()).zip(&across[regions]);
            let tiles: Vec<_> =
                tiles.map(|(bands, weights)| Tile { weights, geometry, bands, columns: 0..bins }).collect();
            engine.convolve(&strips, &tiles, shift, ring)
        })
    }

    /// Lays what [`Self::run`] gave out as `[region][y][x][channel]`.
    fn reorder(&self, pooled: &[u64], out: &mut [u64]) {
        let (bins, channels) = (self.bins, self.atlas.channels);
        let rows = pooled.len() / (bins * channels);
        for (pixel, out) in out.chunks_mut(channels).enumerate() {
            let place = [pixel % bins, pixel / bins % bins];
            let (along, beside) = (place[self.atlas.long_axis()], place[1 - self.atlas.long_axis()]);
            for (block, _) in &self.blocks {
                let first = (block.start * rows + (pixel / (bins * bins) * bins + along) * block.len()) * bins + beside;
                out[block.clone()]
                    .iter_mut()
                    .zip(pooled[first..].iter().step_by(bins))
                    .for_each(|(to, &from)| *to = from);
            }
        }
    }
}
