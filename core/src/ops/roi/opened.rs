//! The paper's sampling: the cells are opened and read directly, and only their weights stay secret.

use super::{
    super::{boxes::halves, low_bits, multiply, tiles::fill},
    Sampling,
    atlas::Atlas,
    grid::Regions,
};
use crate::{
    Engine, Result, Secret,
    fixed::{FRACTION, ONE},
    tiling::split,
};
use alloc::vec::Vec;

/// `[n, bins, bins, channels]` averages.
pub(super) fn sample(engine: &mut dyn Engine, atlas: &Atlas, regions: &Regions, sampling: Sampling) -> Result<Secret> {
    let (Sampling { bins, samples, .. }, channels) = (sampling, atlas.channels);
    let grid = regions.grid(engine, bins * samples, FRACTION)?;
    let (len, n) = (grid.at.len(), grid.at.len() / (2 * bins * samples));
    let beyond = low_bits(engine, &grid.at, FRACTION)?;
    let floors = engine.reveal(&grid.at.minus(&beyond)?)?;

    // A tap is a sample's lower or upper cell on one axis. They are listed as [axis][region][bin][sample][tap].
    let inside = grid.outside.times(-1).add_public(|_| 1);
    let upper = multiply(engine, &beyond, &inside, 0)?;
    let weights = Secret::concat(&[&inside.times(ONE as i64).minus(&upper)?, &upper])?;
    let [x_weights, y_weights] = halves(&weights.gather(&[2 * len], |tap| tap % 2 * len + tap / 2)?);
    // After an overflow this may be any cell; the atlas reads those that it lacks as zero.
    let cell = |tap: usize| usize::try_from((floors[tap / 2] >> FRACTION) + tap as u64 % 2).unwrap_or(usize::MAX);

    let (side, fraction) = (2 * samples, (sampling.spare_bits() - 1).min(2 * FRACTION));
    let taps = side * side;
    let tiles = split(engine.lanes(), n * bins * bins, (taps * channels).div_ceil(4));
    let tiles = tiles.map(|tile| (tile.clone(), tile.len() * channels));
    fill(engine, x_weights.holder(), &[n, bins, bins, channels], tiles, |engine, tile| {
        let count = tile.len() * taps;
        let x_tap = |i: usize| {
            let pixel = tile.start + i / taps;
            (pixel / (bins * bins) * bins + pixel % bins) * side + i % side
        };
        let y_tap = |i: usize| (tile.start + i / taps) / bins * side + i % taps / side;
        let (across, down) = (x_weights.gather(&[count], x_tap)?, y_weights.gather(&[count], y_tap)?);
        let weights = engine.multiply(&across, &down, 2 * FRACTION - fraction)?;
        let cells: Vec<_> = (0..count).map(|i| [cell(x_tap(i)), cell(len + y_tap(i))]).collect();
        let (values, sizes) = (atlas.read(&cells, 0..channels), [tile.len(), 1, taps, channels]);
        let sums = engine.matmul(&weights, &values, sizes, fraction + sampling.count().0)?;
        sampling.divide_by_odd(engine, sums)
    })
}
