//! Greedy non-maximum suppression.

use super::{
    basic::check_operands,
    boxes::{MAX_COORDINATE, SIDE_BITS, areas, count, halves},
    tiles::{elementwise, ramp, rewrite_tile},
};
use crate::{Engine, Result, Secret, engine::Widening, error::ensure};
use alloc::vec::Vec;
use core::ops::Range;

/// Labels are below two to this power.
const LABEL_BITS: u32 = 16;

/// The integer 1 for each of `[4, n]` boxes that survives non-maximum suppression, else 0.
///
/// `groups` are the sizes of runs of boxes, each sorted best first. A box survives if its `valid` flag (`[n]`, the
/// integer 1 or 0) is set and no earlier survivor of its group has an intersection over union above `iou` with it.
///
/// - Range: clipped boxes, with x1 <= x2 and y1 <= y2; `iou` from 0 to 1, rounded to thousandths.
/// - Error: none. Nothing is divided or truncated.
/// - Cost: six ReLUs, a product and a comparison for each pair within a group, then a greedy pass on secret bits
///   whose rounds grow with the largest group.
/// - Opens: nothing.
#[doc(alias = "SecNMS")]
pub fn nms(engine: &mut dyn Engine, boxes: &Secret, valid: &Secret, groups: &[usize], iou: f64) -> Result<Secret> {
    check(engine, boxes, valid, groups)?;
    Overlaps::in_groups(engine, boxes, groups, iou)?.suppress(engine, valid)
}

/// [`nms`] over one sorted list, in which only boxes with equal secret `labels` suppress each other.
///
/// - Range: as for [`nms`]; `labels` are `[n]` integers from 0 to 65535.
/// - Error: none.
/// - Cost: that of [`nms`] on one group, with ReLUs 16 bits wider.
/// - Opens: nothing.
#[doc(alias = "batched_nms")]
pub fn nms_by_class(
    engine: &mut dyn Engine,
    boxes: &Secret,
    labels: &Secret,
    valid: &Secret,
    iou: f64,
) -> Result<Secret> {
    check(engine, boxes, valid, &[valid.len()])?;
    check_operands(engine, &[labels, valid])?;
    Overlaps::by_class(engine, boxes, labels, iou)?.suppress(engine, valid)
}

/// [`nms`] as the paper does it: each server works on the opened boxes, and all four compare the outcome.
///
/// - Range and error: as for [`nms`], whose result it equals.
/// - Cost: five opened values a box, and one comparison of digests.
/// - Opens: **every box and its `valid` flag**, in order. The result is shared, but every server knows it.
#[doc(alias = "SecNMS")]
pub fn nms_revealing(
    engine: &mut dyn Engine,
    boxes: &Secret,
    valid: &Secret,
    groups: &[usize],
    iou: f64,
) -> Result<Secret> {
    let n = check(engine, boxes, valid, groups)?;
    let threshold = Threshold::new(iou)?;
    let opened = engine.reveal(&Secret::concat(&[boxes, valid])?)?;
    // An earlier overflow may have left any words here. Bounding them keeps the arithmetic below in range.
    let corner = |i: usize| [0, 1, 2, 3].map(|row| (opened[row * n + i] as i64).clamp(0, MAX_COORDINATE as i64));
    let corners: Vec<_> = (0..n).map(corner).collect();
    let mut keep: Vec<_> = opened[4 * n..].iter().map(|&flag| u8::from(flag == 1)).collect();
    for (i, j) in pairs(groups) {
        if keep[i] & keep[j] == 1 && threshold.is_exceeded(corners[i], corners[j]) {
            keep[j] = 0;
        }
    }
    engine.agree(&keep)?;
    Ok(Secret::public(engine.holder(), &[n], |i| keep[i].into()))
}

/// A threshold t = p/q. The IoU exceeds it where the margin p (a + b) - (p + q) intersection is negative.
#[derive(Clone, Copy)]
struct Threshold {
    per_area: i64,
    per_intersection: i64,
}

impl Threshold {
    fn new(iou: f64) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&iou), "the IoU threshold must be from 0 to 1, not {iou}");
        let thousandths = libm::round(iou * 1000.0) as i64;
        // Lowest terms make the margins narrower.
        let q = (1..1000).find(|q| thousandths * q % 1000 == 0).unwrap_or(1000);
        let p = thousandths * q / 1000;
        Ok(Self { per_area: p, per_intersection: p + q })
    }

    /// Signed width of a margin.
    fn bits(self) -> u32 {
        (2 * self.per_area + self.per_intersection).ilog2() + 2 * MAX_COORDINATE.ilog2() + 2
    }

    fn is_exceeded(self, a: [i64; 4], b: [i64; 4]) -> bool {
        let area = |[x1, y1, x2, y2]: [i64; 4]| (x2 - x1).max(0) * (y2 - y1).max(0);
        let intersection = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        self.per_area * (area(a) + area(b)) < self.per_intersection * intersection
    }
}

fn check(engine: &dyn Engine, boxes: &Secret, valid: &Secret, groups: &[usize]) -> Result<usize> {
    let n = count(engine, boxes)?;
    check_operands(engine, &[valid])?;
    ensure!(valid.shape() == [n], "{n} boxes cannot have flags of shape {:?}", valid.shape());
    let grouped = groups.iter().fold(0, |sum, len| len.saturating_add(sum));
    ensure!(grouped == n, "the groups hold {grouped} boxes, but there are {n}");
    Ok(n)
}

/// Each box with every later box of its group.
fn pairs(groups: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let spans = groups.iter().scan(0, |end, len| {
        *end += len;
        Some(*end - len..*end)
    });
    spans.flat_map(|Range { start, end }| (start..end).flat_map(move |i| (i + 1..end).map(move |j| (i, j))))
}

/// Which boxes would suppress which: all of NMS that does not need to know which are valid.
pub(crate) struct Overlaps {
    margins: Secret,
    bits: u32,
    groups: Vec<usize>,
}

impl Overlaps {
    /// For [`nms`].
    pub fn in_groups(engine: &mut dyn Engine, boxes: &Secret, groups: &[usize], iou: f64) -> Result<Self> {
        Self::measure(engine, boxes, SIDE_BITS, groups, Threshold::new(iou)?)
    }

    /// For [`nms_by_class`]: each class moves sideways into a strip of its own.
    pub fn by_class(engine: &mut dyn Engine, boxes: &Secret, labels: &Secret, iou: f64) -> Result<Self> {
        let groups = [labels.len()];
        let (strips, zeros) = (labels.clone().times(MAX_COORDINATE as i64), Secret::zeros(labels.holder(), &groups));
        let apart = Secret::concat(&[&strips, &zeros, &strips, &zeros])?.reshape(boxes.shape())?.plus(boxes)?;
        Self::measure(engine, &apart, SIDE_BITS + LABEL_BITS, &groups, Threshold::new(iou)?)
    }

    /// The flags of the boxes that survive.
    pub fn suppress(self, engine: &mut dyn Engine, valid: &Secret) -> Result<Secret> {
        if self.margins.is_empty() {
            return Ok(valid.clone());
        }
        engine.suppress(&self.margins, self.bits, valid, &self.groups)?.reshape(valid.shape())
    }

    /// For boxes whose coordinates differ by less than a value of `bits`.
    fn measure(
        engine: &mut dyn Engine,
        boxes: &Secret,
        bits: u32,
        groups: &[usize],
        threshold: Threshold,
    ) -> Result<Self> {
        let total = groups.iter().map(|len| len * len.saturating_sub(1) / 2).sum();
        let areas = areas(engine, boxes)?.times(threshold.per_area);
        let boxes = boxes.pair_slice(0..boxes.len());
        let margins = elementwise(engine, &[total], |engine, range| {
            let pairs: Vec<_> = pairs(groups).skip(range.start).take(range.len()).collect();
            let sum = |areas: &[u64]| pairs.iter().map(|&(i, j)| areas[i].wrapping_add(areas[j])).collect();
            let intersections = intersections(engine, &boxes, bits, &pairs)?;
            areas.linear(&[pairs.len()], sum).minus(&intersections.times(threshold.per_intersection))
        })?;
        Ok(Self { margins, bits: threshold.bits(), groups: groups.to_vec() })
    }
}

/// The area that each pair of `boxes`, in pair form, has in common; zero or negative if there is none.
fn intersections(engine: &mut dyn Engine, boxes: &Secret, bits: u32, pairs: &[(usize, usize)]) -> Result<Secret> {
    let (n, len, ring) = (boxes.len() / 4, pairs.len(), bits + 1);
    // For each pair, a coordinate of one of its boxes less another: each is given as its box, 0 or 1, and its row.
    let differences = |terms: &[[[usize; 2]; 2]]| {
        boxes.linear(&[terms.len() * len], |part| {
            let of = |&term: &[[usize; 2]; 2]| {
                pairs.iter().map(move |&(i, j)| term.map(|[which, row]| part[row * n + [i, j][which]]))
            };
            terms.iter().flat_map(of).map(|[a, b]| a.wrapping_sub(b)).collect()
        })
    };
    let [[x1, y1, x2, y2], [u1, v1, u2, v2]] = [0, 1].map(|which| [0, 1, 2, 3].map(|row| [which, row]));
    let ramps = ramp(engine, differences(&[[u1, x1], [v1, y1], [x2, u2], [y2, v2], [u1, x2], [x1, u2]]), bits, ring)?;
    let [before, after, gaps] = [0, 2, 4].map(|first| ramps.slice(first * len..(first + 2) * len));
    // The first box's sides, less what sticks out of the second at either end. Adding the gap between the boxes stops
    // one factor at zero, so that the product is positive only if both are.
    let [across, down] = halves(&differences(&[[x2, x1], [y2, y1]]).minus(&before)?.minus(&after)?);
    let across = halves(&gaps).iter().try_fold(across, Secret::plus)?;
    let factors = Secret::concat(&[&across, &down])?;
    let [across, down] =
        halves(&rewrite_tile(engine, &factors, true, |engine, x| engine.widen(x, Widening::whole(ring)))?);
    engine.multiply(&across, &down, 0)
}
