//! From the region proposal network's outputs to regions: the end of SecPG, and SecPF.

use super::{Plan, anchors::Anchors, table};
use crate::{
    Engine, Result, Secret,
    engine::Group,
    ops::{self, Overlaps, tiles::both},
};
use alloc::vec::Vec;

/// A proposal with a shorter side than this, in pixels, is dropped.
const MIN_SIDE: f64 = 1e-3;

impl Plan {
    /// [`Op::Propose`](super::Op::Propose). Logits rank as their sigmoids do, so only the survivors are decoded.
    pub(super) fn propose(
        &self,
        engine: &mut dyn Engine,
        [logits, offsets]: [&Secret; 2],
        anchors: &Anchors,
        bits: u32,
    ) -> Result<Secret> {
        let count = logits.len();
        let corners: Vec<[u64; 4]> = anchors.boxes().map(|anchor| anchor.map(ops::encode_coordinate)).collect();
        let all = table::stack(&[
            logits,
            &offsets.gather(&[4, count], |index| index % count * 4 + index / count)?,
            &Secret::public(engine.holder(), &[4, count], |index| corners[index % count][index / count]),
        ])?;
        let levels: Vec<Group> = anchors.counts().map(|len| Group { len, keep: len.min(self.job.proposals) }).collect();
        let best = ops::top_k(engine, &all, &levels, bits)?;

        let mut scores = table::row(&best, 0);
        if self.job.reveal_regions {
            // Adding the logit keeps the order where the sigmoid saturates.
            scores = ops::sigmoid(engine, &scores)?.plus(&scores)?;
        }
        let boxes = self.decode(engine, &table::rows(&best, 1..9)?, [1.0; 4])?;
        table::stack(&[&scores, &boxes])
    }

    /// SBBDec and clipping, on a table with offsets in rows 0 to 3 and the boxes that they move in rows 4 to 7.
    pub(super) fn decode(&self, engine: &mut dyn Engine, table: &Secret, weights: [f64; 4]) -> Result<Secret> {
        let boxes = ops::decode_boxes(engine, &table::rows(table, 4..8)?, &table::rows(table, 0..4)?, weights)?;
        ops::clip_boxes(engine, &boxes, [self.job.height, self.job.width])
    }

    /// [`Op::Filter`](super::Op::Filter).
    pub(super) fn filter(
        &self,
        engine: &mut dyn Engine,
        proposals: &Secret,
        levels: &[usize],
        count: usize,
        bits: u32,
    ) -> Result<Secret> {
        let boxes = table::rows(proposals, 1..5)?;
        let (iou, valid) =
            (self.manifest.proposal_iou, |engine: &mut dyn Engine| ops::large_enough(engine, &boxes, MIN_SIDE));
        let flags = if self.job.reveal_regions {
            let valid = valid(engine)?;
            ops::nms_revealing(engine, &boxes, &valid, levels, iou)?
        } else {
            let (overlaps, valid) = both(engine, |engine| Overlaps::in_groups(engine, &boxes, levels, iou), valid)?;
            overlaps.suppress(engine, &valid)?
        };

        // A dropped box gets the lowest score there is.
        let (lowest, columns) = (u64::MAX << (bits - 1), flags.len());
        let in_scores = |value: u64| move |index| if index < columns { value } else { 0 };
        let kept = table::keep(engine, &proposals.clone().add_public(in_scores(lowest.wrapping_neg())), &flags)?;
        let best = table::best(engine, &kept.add_public(in_scores(lowest)), count, bits)?;
        table::rows(&best, 1..6)
    }
}
