//! A pyramid's levels as one map, so that a secret position can choose the level too.

use crate::{Engine, Result, Secret, error::ensure};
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
            for (target, cell) in part.chunks_exact_mut(channels.len()).zip(cells) {
                for Level { map, origin, size } in &self.levels {
                    let [x, y] = [0, 1].map(|axis| cell[axis].wrapping_sub(origin[axis]));
                    if x < size[0] && y < size[1] {
                        target
                            .copy_from_slice(&map.parts[index][(y * size[0] + x) * self.channels..][channels.clone()]);
                    }
                }
            }
        }
        values
    }
}
