//! Faster R-CNN with a feature pyramid, and DETR, each written once for servers, the twin and the cost model.
//!
//! A [`Job`] and a [`Manifest`](crate::model::Manifest) fix a [`Plan`], which any [`Engine`](crate::Engine) can run.
//! A server calls [`detect`]; the client opens the four outputs and reads them with [`Detection::decode`].
//!
//! DETR's answers are those of `transformers`, with the boxes clipped to the picture. Faster R-CNN's are torchvision's,
//! with one cap: only the best 1000 pairs of region and class (or as many as there are proposals) enter the last NMS.
//! Where that cap bites, the result is a prefix of torchvision's list.
//!
//! ```
//! use malod_core::detector::{Job, Plan, Stage, tiny_detector};
//!
//! let mut manifest = tiny_detector();
//! let job = Job { proposals: 20, ..Job::new(48, 64) };
//! assert_eq!(Plan::new(&manifest, &job)?.stages()[1], Stage::Backbone);
//!
//! manifest.layers.remove(0);
//! assert_eq!(Plan::new(&manifest, &job).unwrap_err().to_string(), "layer backbone.body.conv1 is missing");
//! # Ok::<(), malod_core::Error>(())
//! ```

mod anchors;
mod builder;
mod detections;
mod detr;
mod job;
mod network;
mod plan;
mod proposals;
pub(crate) mod resnet;
pub(crate) mod run;
mod serve;
mod shapes;
mod table;

pub use {
    anchors::Anchors,
    detections::{Detection, output_len},
    detr::Constant,
    job::{Job, PIXEL_BYTES},
    plan::{Op, Plan, Stage, Step},
    run::Event,
    serve::detect,
    shapes::{resnet50_trunk, tiny_detector, tiny_detr},
};
