//! Measures a detector on a labelled data set, as pycocotools does. Knows nothing of how detections are made.

mod classes;
mod coco;
mod dataset;
mod journal;
mod precision;
mod voc;

pub use classes::match_classes;
pub use coco::{coco_results, read_coco_results};
pub use dataset::{Category, Dataset, Detection, Id, Image, Object};
pub use journal::Journal;
pub use precision::{ClassReport, Report, Scores, evaluate};
