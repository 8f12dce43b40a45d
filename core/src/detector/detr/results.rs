//! From the heads' outputs to the result.

use crate::{
    Engine, Result, Secret,
    detector::{
        Plan,
        detections::{ROWS, SCORE_BITS, SCORE_FRACTION},
        table,
    },
    ops::{self, BOX_UNIT, Group},
};
use alloc::vec;

impl Plan {
    /// [`Op::Answer`](crate::detector::Op::Answer).
    pub(in crate::detector) fn answer(
        &self,
        engine: &mut dyn Engine,
        logits: &Secret,
        boxes: &Secret,
    ) -> Result<Secret> {
        let queries = self.manifest.detections;
        let classes = best_classes(engine, logits, queries)?;
        let corners = corners(engine, boxes, [self.job.height, self.job.width])?;
        let scores = table::row(&classes, 0);
        let likely = self.likely(engine, &scores)?;
        let kept = table::keep(engine, &table::stack(&[&scores, &table::row(&classes, 1), &corners])?, &likely)?;
        table::best(engine, &table::rows(&kept, 0..ROWS)?, queries, SCORE_BITS)
    }
}

/// Rows: the score and the label of each query's likeliest class. The last logit, "no object", is not one.
fn best_classes(engine: &mut dyn Engine, logits: &Secret, queries: usize) -> Result<Secret> {
    let classes = logits.len() / queries - 1;
    let scores = ops::softmax(engine, logits, SCORE_FRACTION)?;
    let scores = scores.gather(&[queries * classes], |index| index + index / classes)?;
    let labels = Secret::public(engine.holder(), scores.shape(), |index| (index % classes) as u64);
    let groups = vec![Group { len: classes, keep: 1 }; queries];
    ops::top_k(engine, &table::stack(&[&scores, &labels])?, &groups, SCORE_BITS)
}

/// Clipped boxes, from the logits of each one's centre and size as fractions of the picture.
fn corners(engine: &mut dyn Engine, logits: &Secret, picture: [usize; 2]) -> Result<Secret> {
    let (count, fractions) = (logits.len() / 4, ops::sigmoid(engine, logits)?);
    let axis = |index: usize| index / count % 2;
    let pick = |first: usize| fractions.gather(&[4, count], |index| index % count * 4 + first + axis(index));
    let reaches = pick(2)?.times_public(|index| if index < 2 * count { u64::MAX } else { 1 });
    let doubled = pick(0)?.times(2).plus(&reaches)?.times_public(|index| picture[1 - axis(index)] as u64);
    let boxes = ops::truncate(engine, &doubled, 1 + (BOX_UNIT as u32).ilog2())?;
    ops::clip_boxes(engine, &boxes, picture)
}
