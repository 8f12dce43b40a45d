//! A pyramid's levels as one map, so that a secret position can choose the level too.

use crate::{Engine, Result, Secret, error::ensure, weights::Weights};
use alloc::vec::Vec;
use core::ops::Range;

/// The longest side of a map.
const MAX_CELLS: usize = 1 << 14;

/// A view of maps side by side. The first is followed, along its longer axis, by a stack of the others.
///
/// Pairs here are `[x, y]`.
pub(super) struct Atlas<'a> {
    pub levels: Vec<Level<'a>>,
    pub size: [usize; 2],
    pub channels: usize,
}

pub(super) struct Level<'a> {
    map: &'a Secret,
    pub origin: [usize; 2],
    pub size: [usize; 2],
}

impl<'a> Atlas<'a> {
    pub fn new(engine: &dyn Engine, maps: &[&'a Secret]) -> Result<Self> {
        ensure!(!maps.is_empty(), "there is no map to sample");
        let mut atlas = Self { levels: Vec::new(), size: [0; 2], channels: *maps[0].shape().last().unwrap_or(&0) };
        let (mut origin, mut long) = ([0; 2], 0);
        for &map in maps {
            map.expect_holder(engine.holder())?;
            let shape = map.shape();
            ensure!(
                matches!(*shape, [1..=MAX_CELLS, 1..=MAX_CELLS, channels @ (1..)] if channels == atlas.channels),
                "maps must be [height, width, channels], with sides up to {MAX_CELLS} and equal channels, not {shape:?}"
            );
            let size = [shape[1], shape[0]];
            atlas.size = [0, 1].map(|axis| atlas.size[axis].max(origin[axis] + size[axis]));
            atlas.levels.push(Level { map, origin, size });
            if atlas.levels.len() == 1 {
                long = atlas.long_axis();
                origin[long] = size[long];
            } else {
                origin[1 - long] += size[1 - long];
            }
        }
        Ok(atlas)
    }

    pub fn long_axis(&self) -> usize {
        usize::from(self.size[1] > self.size[0])
    }

    /// Some channels of some cells, as `[cell, channel]`. A cell that no level covers is zero.
    pub fn read(&self, cells: &[[usize; 2]], channels: Range<usize>) -> Secret {
        let mut values = Secret::zeros(self.levels[0].map.holder, &[cells.len(), channels.len()]);
        for (index, part) in values.parts.iter_mut().enumerate() {
            for (target, &cell) in part.chunks_exact_mut(channels.len()).zip(cells) {
                if let Some((map, first)) = self.find(cell) {
                    target.copy_from_slice(&map.parts[index][first..][channels.clone()]);
                }
            }
        }
        values
    }

    /// Some channels as the right-hand factor of a product along the long axis: `[long][channel][short]`.
    pub fn pack(&self, channels: Range<usize>) -> Weights {
        let axis = self.long_axis();
        let (long, short) = (self.size[axis], self.size[1 - axis]);
        Weights::matrix(self.levels[0].map.holder, long, channels.len() * short, |matrix| {
            for (along, row) in matrix.chunks_mut(channels.len() * short).enumerate() {
                for beside in 0..short {
                    let Some((map, first)) = self.find(if axis == 0 { [along, beside] } else { [beside, along] })
                    else {
                        continue;
                    };
                    for part in Weights::summed_parts(map) {
                        let sums = row[beside..].iter_mut().step_by(short);
                        sums.zip(&part[first..][channels.clone()])
                            .for_each(|(sum, value)| *sum = sum.wrapping_add(*value));
                    }
                }
            }
        })
    }

    /// The map that covers a cell, and the index of the cell's first channel in it.
    fn find(&self, cell: [usize; 2]) -> Option<(&'a Secret, usize)> {
        self.levels.iter().find_map(|Level { map, origin, size }| {
            let [x, y] = [0, 1].map(|axis| cell[axis].wrapping_sub(origin[axis]));
            (x < size[0] && y < size[1]).then(|| (*map, (y * size[0] + x) * self.channels))
        })
    }
}
