//! COCO's average precision for boxes: ten overlap thresholds, 101 recall levels, objects of every size.

use serde::Serialize;

use crate::{Dataset, Detection, Object};

/// The most detections of one class that count in one picture.
const MAX_DETECTIONS: usize = 100;

/// Average precisions, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Scores {
    /// The mean over overlaps of 0.50, 0.55, ... 0.95.
    pub ap: f64,
    /// At an overlap of 0.5.
    pub ap50: f64,
    /// At an overlap of 0.75.
    pub ap75: f64,
}

/// The result for one class.
#[derive(Debug, Serialize)]
pub struct ClassReport {
    /// Its name in the data set.
    pub name: String,
    /// How many objects had to be found.
    pub objects: usize,
    /// How well they were found.
    #[serde(flatten)]
    pub scores: Scores,
}

/// The result for a data set.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The mean over `classes`.
    #[serde(flatten)]
    pub scores: Scores,
    /// How many pictures were scored.
    pub images: usize,
    /// Each scored class that has an object to find.
    pub classes: Vec<ClassReport>,
}

/// Scores `found`, the detections of each of the set's images in order, on the categories that are `scored`.
///
/// Gives `None` if those have no object to find.
pub fn evaluate(set: &Dataset, found: &[Vec<Detection>], scored: impl Fn(usize) -> bool) -> Option<Report> {
    assert_eq!(found.len(), set.images.len(), "one list of detections for each image");
    let categories = set.categories_in_use().filter(|&category| scored(category));
    let classes: Vec<_> = categories.map(|category| class_report(set, found, category)).collect();
    let over = |score: fn(&Scores) -> f64| mean(classes.iter().map(|class| score(&class.scores)));
    let scores = Scores { ap: over(|s| s.ap), ap50: over(|s| s.ap50), ap75: over(|s| s.ap75) };
    (!classes.is_empty()).then_some(Report { scores, images: found.len(), classes })
}

fn class_report(set: &Dataset, found: &[Vec<Detection>], category: usize) -> ClassReport {
    let mut objects = 0;
    let mut outcomes: [Vec<_>; 10] = Default::default();
    for (image, found) in set.images.iter().zip(found) {
        let truth: Vec<_> = image.objects.iter().filter(|object| object.category == category).collect();
        objects += truth.iter().filter(|object| object.is_required()).count();
        let mut found: Vec<_> = found.iter().filter(|detection| detection.category == category).collect();
        found.sort_by(|a, b| b.score.total_cmp(&a.score));
        found.truncate(MAX_DETECTIONS);
        for (step, outcomes) in outcomes.iter_mut().enumerate() {
            // Rounded as numpy's linspace rounds it, which decides overlaps that lie on a threshold.
            outcomes.extend(assign(&found, truth.clone(), step as f64 * ((0.95 - 0.5) / 9.0) + 0.5));
        }
    }
    let aps = outcomes.map(|outcomes| average_precision(outcomes, objects));
    let scores = Scores { ap: mean(aps.into_iter()), ap50: aps[0], ap75: aps[5] };
    ClassReport { name: set.categories[category].name.clone(), objects, scores }
}

/// Gives each detection, best first, the free object that it overlaps most, preferring required ones.
/// Yields its score and whether it hit, or nothing if the object excuses it.
fn assign(found: &[&Detection], mut free: Vec<&Object>, threshold: f64) -> impl Iterator<Item = (f64, bool)> {
    found.iter().filter_map(move |detection| {
        let candidates =
            free.iter().enumerate().map(|(i, object)| (object.is_required(), overlap(detection, object), i));
        let best = candidates.filter(|c| c.1 >= threshold).max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let Some((counts, _, i)) = best else { return Some((detection.score, false)) };
        if !free[i].crowd {
            free.remove(i);
        }
        counts.then_some((detection.score, true))
    })
}

/// Intersection over union, or for a crowd over the detection's own area.
fn overlap(detection: &Detection, object: &Object) -> f64 {
    let (a, b) = (detection.bbox, object.bbox);
    let side = |i: usize| ((a[i] + a[i + 2]).min(b[i] + b[i + 2]) - a[i].max(b[i])).max(0.0);
    let shared = side(0) * side(1);
    let whole = if object.crowd { a[2] * a[3] } else { a[2] * a[3] + b[2] * b[3] - shared };
    if shared > 0.0 { shared / whole } else { 0.0 }
}

fn average_precision(mut outcomes: Vec<(f64, bool)>, objects: usize) -> f64 {
    outcomes.sort_by(|a, b| b.0.total_cmp(&a.0));
    let ranks_of_hits = (1..).zip(outcomes).filter(|(_, (_, hit))| *hit).map(|(rank, _)| f64::from(rank));
    let curve: Vec<_> =
        (1..).map(f64::from).zip(ranks_of_hits).map(|(hits, rank)| (hits / objects as f64, hits / rank)).collect();
    mean((0..101).map(|level| {
        let reached = curve.iter().filter(|(recall, _)| *recall >= f64::from(level) * 0.01);
        reached.map(|(_, precision)| *precision).fold(0.0, f64::max)
    }))
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}
