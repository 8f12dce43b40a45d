//! The paper's ABG. Anchors depend only on shapes, so they are public.

use crate::model::Manifest;
use alloc::vec::Vec;

/// The anchors of all five levels, by level, row, column, aspect ratio and size.
#[derive(Clone, Debug)]
pub struct Anchors {
    /// Each level's rows and columns.
    grids: [[usize; 2]; 5],
    /// Half the width and height of each anchor of one cell, for each level.
    halves: [Vec<[f64; 2]>; 5],
}

impl Anchors {
    pub(super) fn new(manifest: &Manifest, grids: [[usize; 2]; 5]) -> Self {
        let halves = manifest.anchor_sizes.each_ref().map(|sizes| {
            let roots = manifest.aspect_ratios.iter().map(|&ratio| libm::sqrt(ratio));
            let sides = roots.flat_map(|root| sizes.iter().map(move |size| [size / root, size * root]));
            sides.map(|sides| sides.map(|side| libm::rint(side / 2.0))).collect()
        });
        Self { grids, halves }
    }

    pub(super) fn per_cell(&self) -> usize {
        self.halves[0].len()
    }

    /// How many each level has.
    pub fn counts(&self) -> impl Iterator<Item = usize> {
        self.grids.iter().map(|[rows, columns]| rows * columns * self.per_cell())
    }

    /// Each anchor's x1, y1, x2 and y2, in pixels.
    pub fn boxes(&self) -> impl Iterator<Item = [f64; 4]> {
        // As in torchvision, strides are whole quotients of the padded picture, which is four times the first grid.
        let [height, width] = self.grids[0].map(|side| 4 * side);
        self.grids.iter().zip(&self.halves).flat_map(move |(&[rows, columns], halves)| {
            (0..rows * columns).flat_map(move |cell| {
                let (x, y) = ((cell % columns * (width / columns)) as f64, (cell / columns * (height / rows)) as f64);
                halves.iter().map(move |[across, down]| [x - across, y - down, x + across, y + down])
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn match_torchvision_when_the_last_stride_is_not_64() {
        let anchors = Anchors::new(&Manifest::default(), [[24, 40], [12, 20], [6, 10], [3, 5], [2, 3]]);
        let boxes: Vec<_> = anchors.boxes().collect();
        assert_eq!(boxes.len(), anchors.counts().sum());
        assert_eq!(boxes[..2], [[-23.0, -11.0, 23.0, 11.0], [-16.0, -16.0, 16.0, 16.0]]);
        assert_eq!(boxes[boxes.len() - 1], [106.0 - 181.0, 48.0 - 362.0, 106.0 + 181.0, 48.0 + 362.0]);
    }
}
