//! Sampling that opens nothing: bilinear weights for every row and column of the atlas, then two matrix products.

use super::{
    super::{
        layers::{Activation, PRODUCT_TILE, activate},
        tiles::{each, fill, runs},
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
use alloc::vec::Vec;
use malod_kernels::{Geometry, Method};

/// The most fraction bits of a weight. Each one widens a ReLU for every sample and row or column.
const WEIGHT_FRACTION: u32 = 12;

/// Channels in one tile of the products. Checking a region's second product costs about as much as two more.
const TILE_CHANNELS: usize = 32;

/// `[n, bins, bins, channels]` averages.
pub(super) fn sample(engine: &mut dyn Engine, atlas: &Atlas, regions: &Regions, sampling: Sampling) -> Result<Secret> {
    let Sampling { bins, samples, .. } = sampling;
    let fraction = WEIGHT_FRACTION.min(sampling.spare_bits() / 2);
    let grid = regions.grid(engine, bins * samples, fraction)?;
    // A sample that does not count moves clear of the atlas, where all its weights are zero.
    let at = grid.at.plus(&grid.outside.times((atlas.size[atlas.long_axis()] as i64) << fraction))?;
    let len = at.len() / 2;
    let weights = weights(engine, &[at.pair_slice(0..len), at.pair_slice(len..2 * len)], atlas, samples, fraction)?;

    // Sums over a bin's samples, divided by as much of their number as is a power of two.
    let (twos, odd) = sampling.count();
    let bits = sampling.bits + odd.next_power_of_two().ilog2();
    let sums = contract(engine, atlas, weights, bins, 2 * fraction + twos, bits + 1)?;
    let sums =
        activate(engine, &sums, Activation { bits, pool: None, relu: false, widening: Widening::whole(bits + 1) })?;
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

/// Weighs the atlas along its long axis, which leaves the least to send, and then along the short one. The result is
/// divided by 2^`shift`, in pair form in `ring`.
fn contract(
    engine: &mut dyn Engine,
    atlas: &Atlas,
    weights: [Secret; 2],
    bins: usize,
    shift: u32,
    ring: u32,
) -> Result<Secret> {
    let (axis, channels) = (atlas.long_axis(), atlas.channels);
    let (long, short, n) = (atlas.size[axis], atlas.size[1 - axis], weights[0].shape()[0] / bins);
    let swap = |[a, b]: [usize; 2]| if axis == 0 { [a, b] } else { [b, a] };
    let cells: Vec<_> = (0..long * short).map(|i| swap([i / short, i % short])).collect();
    let blocks: Vec<_> = ranges(channels, TILE_CHANNELS).collect();
    let maps = each(engine, blocks.iter().cloned(), |block| {
        let width = block.len();
        Weights::matrix(&transpose(&atlas.read(&cells, block), short, width), long, width * short)
    })?;
    let along = weights[axis].pair_slice(0..n * bins * long);
    let across = each(engine, 0..n, |region| {
        let weights = weights[1 - axis].slice(region * bins * short..(region + 1) * bins * short);
        Weights::convolution(&weights, bins, 1, short, Method::Direct)
    })?;
    drop(weights);

    let strips = n * bins * short * channels.min(TILE_CHANNELS);
    let cuts = strips.div_ceil(PRODUCT_TILE).max(engine.lanes().div_ceil(blocks.len()));
    let tiles = blocks.iter().zip(&maps).flat_map(|(block, map)| {
        ranges(n, n.div_ceil(cuts))
            .map(move |regions| ((regions.clone(), block.len(), map), regions.len() * bins * bins * block.len()))
    });
    let pooled =
        fill(engine, along.holder(), &[channels * n * bins * bins], tiles, |engine, (regions, width, weights)| {
            let (geometry, bands) = (Geometry::matrix(n * bins, long), regions.start * bins..regions.end * bins);
            let strips = engine.convolve(
                &along,
                &[Tile { weights, geometry, bands, columns: 0..width * short }],
                0,
                ring + shift,
            )?;
            let (geometry, rows) = (Geometry::matrix(strips.len() / short, short), bins * width);
            let tile = |(index, weights)| Tile {
                weights,
                geometry,
                bands: index * rows..(index + 1) * rows,
                columns: 0..bins,
            };
            engine.convolve(&strips, &across[regions].iter().enumerate().map(tile).collect::<Vec<_>>(), shift, ring)
        })?;

    // From [block][region][long bin][channel][short bin].
    Ok(pooled.linear(&[n, bins, bins, channels], |pooled| {
        let mut ordered = Vec::with_capacity(pooled.len());
        for (pixel, block) in (0..n * bins * bins).flat_map(|pixel| blocks.iter().map(move |block| (pixel, block))) {
            let [along, beside] = swap([pixel % bins, pixel / bins % bins]);
            let first = (block.start * n * bins + (pixel / (bins * bins) * bins + along) * block.len()) * bins + beside;
            ordered.extend(pooled[first..].iter().step_by(bins).take(block.len()));
        }
        ordered
    }))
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
