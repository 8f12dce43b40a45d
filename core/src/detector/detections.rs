//! From the box head's outputs to the result, and from the opened result to detections.

use super::{Job, Plan, table};
use crate::{
    Engine, Result, Secret, fixed,
    model::Manifest,
    ops::{self, Overlaps, tiles::both},
};
use alloc::vec::Vec;

/// The result's rows: score, label, x1, y1, x2, y2.
pub(super) const ROWS: usize = 6;
/// Fraction bits of a score. With 16, confident boxes would tie.
pub(super) const SCORE_FRACTION: u32 = 23;
/// The signed width of a score, or of the difference of two.
pub(super) const SCORE_BITS: u32 = SCORE_FRACTION + 2;
/// What the box head's offsets are divided by.
const OFFSET_WEIGHTS: [f64; 4] = [10.0, 10.0, 5.0, 5.0];
/// A detection with a shorter side than this, in pixels, is dropped.
const MIN_SIDE: f64 = 1e-2;
/// So many candidates enter NMS, unless the job has more proposals.
const CANDIDATES: usize = 1000;

/// One object in a picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// x1, y1, x2 and y2, in pixels of the picture that was shared.
    pub bounds: [f64; 4],
    /// The class. Faster R-CNN never gives 0, its background.
    pub label: usize,
    /// The class's probability.
    pub score: f64,
}

impl Detection {
    /// The detections in an opened result, best first.
    pub fn decode(values: &[u64]) -> Vec<Self> {
        let slots = values.len() / ROWS;
        let read = |slot: usize| {
            let [score, label, corners @ ..]: [u64; ROWS] = core::array::from_fn(|row| values[row * slots + slot]);
            Self {
                bounds: corners.map(|corner| fixed::decode(corner) * ops::BOX_UNIT),
                label: label as usize,
                score: (score as i64 as f64 / f64::from(1 << SCORE_FRACTION)).min(1.0),
            }
        };
        (0..slots).map(read).filter(|detection| detection.score > 0.0).collect()
    }
}

/// The number of values in the result of any detection with this model. Unused places are zero.
pub fn output_len(manifest: &Manifest) -> usize {
    ROWS * manifest.detections
}

/// How many pairs of region and class enter NMS. A region's scores sum to 1, so few of them can pass the minimum.
pub(super) fn candidates(job: &Job, regions: usize, classes: usize) -> usize {
    let passing = ((1.0 / job.min_score.abs()) as usize).min(classes - 1);
    (regions * passing).min(CANDIDATES.max(job.proposals))
}

impl Plan {
    /// [`Op::Detect`](super::Op::Detect).
    pub(super) fn detections(&self, engine: &mut dyn Engine, inputs: [&Secret; 3], count: usize) -> Result<Secret> {
        let best = self.best_candidates(engine, inputs, count)?;
        let (scores, labels, boxes) = (table::row(&best, 0), table::row(&best, 1), table::rows(&best, 2..ROWS)?);
        let valid = |engine: &mut dyn Engine| {
            let (likely, large) = (self.likely(engine, &scores)?, ops::large_enough(engine, &boxes, MIN_SIDE)?);
            ops::multiply(engine, &likely, &large, 0)
        };
        let iou = self.manifest.detection_iou;
        let (overlaps, valid) = both(engine, |engine| Overlaps::by_class(engine, &boxes, &labels, iou), valid)?;
        let flags = overlaps.suppress(engine, &valid)?;

        // The candidates are in order, and ties keep it: ranking by flag moves the kept ones to the front.
        let kept = table::stack(&[&flags, &table::rows(&table::keep(engine, &best, &flags)?, 0..ROWS)?])?;
        let (slots, used) = (self.manifest.detections, self.manifest.detections.min(count));
        let result = table::rows(&table::best(engine, &kept, used, 2)?, 1..1 + ROWS)?;
        let padded = result.gather(&[ROWS, slots], |index| index / slots * used + index % slots % used)?;
        Ok(padded.times_public(|index| u64::from(index % slots < used)))
    }

    /// The `count` best pairs of a region and a class but the background, with the rows of the result.
    fn best_candidates(
        &self,
        engine: &mut dyn Engine,
        [regions, logits, offsets]: [&Secret; 3],
        count: usize,
    ) -> Result<Secret> {
        let n = regions.shape()[1];
        let classes = logits.len() / n;
        let columns = n * (classes - 1);
        let region = |index: usize| index % columns / (classes - 1);
        let label = |index: usize| index % (classes - 1) + 1;
        let pair = |index: usize| region(index) * classes + label(index);

        let labels = Secret::public(engine.holder(), &[columns], |index| label(index) as u64);
        let coded = Secret::concat(&[
            &offsets.gather(&[4, columns], |index| pair(index) * 4 + index / columns)?,
            &regions.gather(&[4, columns], |index| index / columns * n + region(index))?,
        ])?
        .reshape(&[8, columns])?;
        let score = |engine: &mut dyn Engine| {
            let scores = ops::softmax(engine, &logits.clone().reshape(&[n, classes])?, SCORE_FRACTION)?;
            ops::multiply(
                engine,
                &scores.gather(&[columns], pair)?,
                &table::row(regions, 4).gather(&[columns], region)?,
                0,
            )
        };
        // If ranking drops none, decoding need not wait for it.
        if columns == count {
            let (scores, boxes) = both(engine, score, |engine| self.decode(engine, &coded, OFFSET_WEIGHTS))?;
            return table::best(engine, &table::stack(&[&scores, &labels, &boxes])?, count, SCORE_BITS);
        }
        let all = table::stack(&[&score(engine)?, &labels, &coded])?;
        drop((labels, coded));
        let best = table::best(engine, &all, count, SCORE_BITS)?;
        let boxes = self.decode(engine, &table::rows(&best, 2..10)?, OFFSET_WEIGHTS)?;
        table::stack(&[&table::row(&best, 0), &table::row(&best, 1), &boxes])
    }

    /// The integer 1 where a score is above the job's minimum, else 0.
    pub(super) fn likely(&self, engine: &mut dyn Engine, scores: &Secret) -> Result<Secret> {
        let minimum = fixed::encode_with(self.job.min_score, SCORE_FRACTION);
        ops::is_negative(engine, &scores.clone().times(-1).add_public(|_| minimum), SCORE_BITS)
    }
}
