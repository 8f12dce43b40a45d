//! Where each region's samples lie.

use super::{
    super::{
        boxes::{BOX_UNIT, SIDE_BITS, areas, check_picture, halves, is_at_least, sides},
        multiply, relu,
        tiles::both,
        truncate,
    },
    atlas::Atlas,
};
use crate::{
    Engine, Result, Secret,
    error::ensure,
    fixed::{FRACTION, ONE, encode_with},
};
use alloc::vec::Vec;

/// Signed width of a position, in cells.
const POSITION_BITS: u32 = 35;

/// Regions of an atlas, in cells. Each field lists x for all regions, and then y.
pub(super) struct Regions {
    /// From the corner of the region's level.
    start: Secret,
    length: Secret,
    /// The corner of the level in the atlas.
    origin: Secret,
    /// The size of the level.
    cells: Secret,
}

/// Evenly spaced samples, as `[axis][region][sample]`.
pub(super) struct Grid {
    /// Positions in the atlas, held inside the region's level.
    pub at: Secret,
    /// The integer 1 where a sample is too far off its level to count, else 0.
    pub outside: Secret,
}

impl Regions {
    /// A square of one cell around each of `[2, n]` points on the first level.
    pub fn around(atlas: &Atlas, points: &Secret) -> Self {
        let (len, size) = (points.len(), atlas.levels[0].size);
        let public = |words: [u64; 2]| Secret::public(points.holder(), &[len], |i| words[2 * i / len]);
        let start = points.slice(0..len).add_public(|_| (ONE / 2).wrapping_neg());
        Self { start, length: public([ONE; 2]), origin: public([0; 2]), cells: public(size.map(word)) }
    }

    /// Each of `[4, n]` boxes on the level that its area calls for.
    pub fn of_boxes(engine: &mut dyn Engine, atlas: &Atlas, boxes: &Secret, picture: [usize; 2]) -> Result<Self> {
        const SCALE_FRACTION: u32 = 8;
        check_picture(picture)?;
        let n = boxes.len() / 4;
        // A level has 2^depth pixels to a cell.
        let depth = |height: usize| -libm::round(libm::log2(height as f64 / picture[0] as f64));
        let depths: Vec<_> = atlas.levels.iter().map(|level| depth(level.size[1])).collect();
        let fits =
            depths.iter().all(|depth| (-3.0..=12.0).contains(depth)) && depths.is_sorted_by(|a, b| a + 1.0 == *b);
        ensure!(fits, "each level must halve the one before it, at strides from 1/8 to 4096 pixels");

        // torchvision's level is floor(4 + log2(sqrt(area) / 224) + 1e-6), held within the pyramid.
        let least_area = |depth: f64| libm::pow(224.0 / BOX_UNIT * libm::exp2(depth - 4.0 - 1e-6), 2.0);
        let least: Vec<_> = depths[1..].iter().map(|&depth| encode_with(least_area(depth), 2 * FRACTION)).collect();
        let areas = areas(engine, boxes)?.gather(&[least.len(), n], |i| i % n)?;
        let reached = is_at_least(engine, areas, |i| least[i / n], 2 * SIDE_BITS + 4)?;
        // Looks a public value up by secret level, for both axes: it steps at each level that a box has reached.
        let look_up = |value: &dyn Fn(usize, usize) -> u64| {
            (1..depths.len()).try_fold(Secret::public(boxes.holder(), &[2 * n], |i| value(0, i / n)), |sum, level| {
                let step = |i| value(level, i / n).wrapping_sub(value(level - 1, i / n));
                sum.plus(&reached.gather(&[2 * n], |i| (level - 1) * n + i % n)?.times_public(step))
            })
        };

        let scale = look_up(&|level, _| encode_with(BOX_UNIT / libm::exp2(depths[level]), SCALE_FRACTION))?;
        let unscaled = Secret::concat(&[&boxes.slice(0..2 * n), &sides(boxes)?])?;
        let [start, length] =
            halves(&multiply(engine, &unscaled, &Secret::concat(&[&scale, &scale])?, SCALE_FRACTION)?);
        Ok(Self {
            start,
            length: relu(engine, &length.add_public(|_| ONE.wrapping_neg()), POSITION_BITS)?.add_public(|_| ONE),
            origin: look_up(&|level, axis| word(atlas.levels[level].origin[axis]))?,
            cells: look_up(&|level, axis| word(atlas.levels[level].size[axis]))?,
        })
    }

    /// The centres of `count` equal parts of each side, with `fraction` fraction bits (at most 16).
    pub fn grid(&self, engine: &mut dyn Engine, count: usize, fraction: u32) -> Result<Grid> {
        const STEP_FRACTION: u32 = 27;
        let len = self.start.len() * count;
        let spread = |x: &Secret| x.gather(&[len], |i| i / count);
        let step = |i| encode_with(((i % count) as f64 + 0.5) / count as f64, STEP_FRACTION);
        let at =
            spread(&self.start)?.plus(&truncate(engine, &spread(&self.length)?.times_public(step), STEP_FRACTION)?)?;

        // A sample counts from -1 to the size of its level, and is then held between 0 and the last cell.
        let past_end = at.clone().minus(&spread(&self.cells)?)?;
        let strays = Secret::concat(&[&past_end, &at.clone().add_public(|_| ONE).times(-1)])?;
        let ramps = Secret::concat(&[&at, &past_end.add_public(|_| ONE)])?;
        let (ramps, strays) = both(
            engine,
            |engine| relu(engine, &ramps, POSITION_BITS),
            |engine| is_at_least(engine, strays, |_| 1, POSITION_BITS),
        )?;
        let ([positive, excess], [after, before]) = (halves(&ramps), halves(&strays));
        let at = positive.minus(&excess)?.plus(&spread(&self.origin)?)?;
        Ok(Grid { at: truncate(engine, &at, FRACTION - fraction)?, outside: after.plus(&before)? })
    }
}

fn word(cells: usize) -> u64 {
    cells as u64 * ONE
}
