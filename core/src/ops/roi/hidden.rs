//! Sampling that opens nothing: bilinear weights for every row and column of the atlas, then two matrix products.

use super::{
    super::tiles::{fill, runs},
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
use alloc::vec::Vec;
use malod_kernels::Geometry;

/// The most fraction bits of a weight. Each one widens a ReLU for every sample and row or column.
const WEIGHT_FRACTION: u32 = 12;

/// Regions and channels in one tile of the products.
const TILE_REGIONS: usize = 200;
const TILE_CHANNELS: usize = 4;

/// `[n, bins, bins, channels]` averages.
pub(super) fn sample(engine: &mut dyn Engine, atlas: &Atlas, regions: &Regions, sampling: Sampling) -> Result<Secret> {
    let Sampling { bins, samples, .. } = sampling;
    let fraction = WEIGHT_FRACTION.min(sampling.spare_bits() / 2);
    let grid = regions.grid(engine, bins * samples, fraction)?;
    let n = grid.at.len() / (2 * bins * samples);
    // A sample that does not count moves clear of the atlas, where all its weights are zero.
    let at = grid.at.plus(&grid.outside.times((atlas.size[atlas.long_axis()] as i64) << fraction))?;

    let mut result = Secret::zeros(engine.holder(), &[n, bins, bins, atlas.channels]);
    for tile in ranges(n, n.div_ceil(n.div_ceil(TILE_REGIONS).max(1))) {
        let along = |axis: usize| {
            at.pair_slice((axis * n + tile.start) * bins * samples..(axis * n + tile.end) * bins * samples)
        };
        let weights = weights(engine, &[0, 1].map(along), atlas, samples, fraction)?;
        let pooled = contract(engine, atlas, &weights, sampling, 2 * fraction)?;
        for (whole, part) in result.parts.iter_mut().zip(&pooled.parts) {
            whole[tile.start * bins * bins * atlas.channels..][..part.len()].copy_from_slice(part);
        }
    }
    Ok(result)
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
        let hats = engine.relu(&distances, bits, ring)?.linear(&[bins * (width + height)], |ramps| {
            let hat = |ramp: &[u64]| ramp[0].wrapping_add(ramp[2]).wrapping_sub(ramp[1] << 1);
            let axes = ramps.chunks(row).flat_map(|bin| [(&bin[..across], width), (&bin[across..], height)]);
            let sum = |ramps: &[u64], cells, j| {
                ramps.chunks(cells + 2).map(|ramp| hat(&ramp[j..])).fold(0, u64::wrapping_add)
            };
            axes.flat_map(|(ramps, cells)| (0..cells).map(move |j| sum(ramps, cells, j))).collect()
        });
        engine.widen(&hats, Widening::whole(ring))
    })?;
    Ok([(0, width), (width, height)]
        .map(|(first, cells)| runs(&both, bins, cells, |bin| bin * (width + height) + first)))
}

/// Weighs the atlas along its long axis, which leaves the least to send, and then along the short one.
fn contract(
    engine: &mut dyn Engine,
    atlas: &Atlas,
    weights: &[Secret; 2],
    sampling: Sampling,
    shift: u32,
) -> Result<Secret> {
    let (bins, axis, channels) = (sampling.bins, atlas.long_axis(), atlas.channels);
    let (long, short, rows) = (atlas.size[axis], atlas.size[1 - axis], weights[0].shape()[0]);
    let n = rows / bins;
    let swap = |[a, b]: [usize; 2]| if axis == 0 { [a, b] } else { [b, a] };
    let cells: Vec<_> = (0..long * short).map(|i| swap([i / short, i % short])).collect();
    // The sums need only a narrow ring. The second factor moves them to the top of the word, to be truncated.
    let unused = sampling.spare_bits() - shift;
    let (ring, across) = (64 - unused, transpose(&weights[1 - axis], bins, short).times(1 << unused));

    let blocks = ranges(channels, TILE_CHANNELS).map(|block| (block.clone(), block.len() * rows * bins));
    let pooled = fill(engine, across.holder(), &[channels * rows * bins], blocks, |engine, block| {
        let (width, columns) = (block.len(), block.len() * short);
        let map = Weights::matrix(&transpose(&atlas.read(&cells, block), short, width), long, columns);
        let tile = Tile { geometry: Geometry::matrix(rows, long), bands: 0..rows, columns: 0..columns };
        let strips = engine.convolve(&weights[axis], &map, &tile, 0, ring)?;
        let strips = engine.widen(&strips, Widening { from: ring, ring, shares: true })?;
        sampling.average(engine, &strips, &across, [n, bins * width, short, bins], shift + unused)
    })?;

    // From [block][region][long bin][channel][short bin].
    pooled.gather(&[n, bins, bins, channels], |i| {
        let (pixel, channel) = (i / channels, i % channels);
        let [along, beside] = swap([pixel % bins, pixel / bins % bins]);
        let first = channel / TILE_CHANNELS * TILE_CHANNELS;
        let row = pixel / (bins * bins) * bins + along;
        (first * rows + row * TILE_CHANNELS.min(channels - first) + channel - first) * bins + beside
    })
}

/// Transposes each of the matrices that `x` holds.
fn transpose(x: &Secret, rows: usize, columns: usize) -> Secret {
    x.linear(&[x.len()], |part| {
        let mut transposed = Vec::with_capacity(part.len());
        for matrix in part.chunks(rows * columns) {
            (0..columns).for_each(|column| transposed.extend(matrix[column..].iter().step_by(columns)));
        }
        transposed
    })
}
