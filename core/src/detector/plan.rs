//! A detector as plain data: every step, shape and ring, fixed before any secret arrives.

use super::{Constant, Job, anchors::Anchors, builder::Builder, detr, network, resnet};
use crate::{
    Result,
    model::{Architecture, Manifest},
    ops::Pooling,
};
use alloc::vec::Vec;
use core::fmt;
use malod_kernels::Geometry;

/// The parts of a detection, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    /// Lifting and normalising the pixels.
    Input,
    /// SecBackbone.
    Backbone,
    /// SecFPN.
    Pyramid,
    /// SecPG.
    Proposals,
    /// SecPF.
    Filter,
    /// SecRoIA.
    RoiAlign,
    /// DETR's transformer over the cells of the last map.
    Encoder,
    /// DETR's transformer over its queries.
    Decoder,
    /// SecClassification.
    Classification,
    /// Scores, boxes and any NMS within each class.
    Detections,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input",
            Self::Backbone => "backbone",
            Self::Pyramid => "pyramid",
            Self::Proposals => "proposals",
            Self::Filter => "filter",
            Self::RoiAlign => "roi-align",
            Self::Encoder => "encoder",
            Self::Decoder => "decoder",
            Self::Classification => "classification",
            Self::Detections => "detections",
        })
    }
}

/// What a step does. Maps are `[row][column][channel]`; tables have a column for each box.
#[derive(Clone, Debug)]
pub enum Op {
    /// Lifts the pixels, resizes a camera's frame, normalises and pads with zeros.
    Normalise,
    /// SConv or SLinear with the manifest's layer of this index, plus the second input if there is one.
    Convolve(usize, Geometry),
    /// Turns sums into shares.
    Activate {
        /// The signed width of the sums.
        bits: u32,
        /// Whether to take a 3x3 SMaxpool of stride 2 first.
        pool: bool,
        /// Whether to apply SReLU.
        relu: bool,
    },
    /// SNNI to the step's shape.
    Resize,
    /// Every second row and column.
    Subsample,
    /// The cells of several maps, one after another.
    Stack,
    /// From logits and offsets, the best boxes of each level. Rows: score, x1, y1, x2, y2.
    Propose {
        /// Where the boxes start from.
        anchors: Anchors,
        /// The signed width of the logits.
        bits: u32,
    },
    /// NMS within each level, then the best of all. Rows: x1, y1, x2, y2, and 1 or 0 for used or not.
    Filter {
        /// How many boxes each level has.
        groups: Vec<usize>,
        /// The signed width of the scores.
        bits: u32,
    },
    /// From regions and four maps, each region's features.
    RoiAlign(Pooling),
    /// From regions, class logits and offsets, the table that [`Detection::decode`](super::Detection::decode) reads.
    Detect {
        /// How many pairs of region and class enter NMS.
        candidates: usize,
    },
    /// A public tensor.
    Constant(Constant),
    /// The sum of two tensors.
    Add,
    /// Gives each cell's channels a mean of 0 and a variance of 1.
    LayerNorm {
        /// The signed width of the input.
        bits: u32,
    },
    /// The products of queries and keys, as `[head][query][key]`.
    Score {
        /// The manifest's layer that gave the queries. Its width is calibrated to hold these scores too.
        layer: usize,
    },
    /// From scores and values, the values mixed by the scores' softmax.
    Attend {
        /// The signed widths of the scores and of the values.
        bits: [u32; 2],
    },
    /// From each query's class and box logits, the table that [`Detection::decode`](super::Detection::decode) reads.
    Answer,
}

/// One coarse step of a plan.
#[derive(Clone, Debug)]
pub struct Step {
    /// The part of the detector that it belongs to.
    pub stage: Stage,
    /// What it does.
    pub op: Op,
    /// The earlier steps whose results it reads.
    pub inputs: Vec<usize>,
    /// The shape of its result.
    pub shape: Vec<usize>,
    /// Its result is right modulo 2^ring, which is as much as its readers need.
    pub ring: u32,
    /// Whether some reader needs its result as shares, not in pair form.
    pub shares: bool,
}

impl Step {
    /// The manifest's layer whose width its result must fit.
    pub(super) fn layer(&self) -> Option<usize> {
        let (Op::Convolve(layer, _) | Op::Score { layer }) = self.op else { return None };
        Some(layer)
    }
}

/// The public schedule of one job on one model. The last step gives the result.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) manifest: Manifest,
    pub(crate) job: Job,
    pub(super) steps: Vec<Step>,
}

impl Plan {
    /// Plans a detection. A layer that is missing, misshapen or unused is an error that names it.
    pub fn new(manifest: &Manifest, job: &Job) -> Result<Self> {
        let mut builder = Builder::new(manifest, job)?;
        match manifest.architecture {
            Architecture::FasterRcnn => network::faster_rcnn(&mut builder)?,
            Architecture::Detr { heads } => detr::detr(&mut builder, heads)?,
        };
        builder.finish()
    }

    /// Plans a ResNet trunk alone, from pixels to its last map. The manifest must have no other layers.
    pub fn trunk(manifest: &Manifest, height: usize, width: usize) -> Result<Self> {
        let job = Job::new(height, width);
        let mut builder = Builder::new(manifest, &job)?;
        resnet::backbone(&mut builder, 32)?;
        builder.finish()
    }

    /// The steps, in the order that they run.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The stages, in the order that they run.
    pub fn stages(&self) -> Vec<Stage> {
        self.steps.chunk_by(|a, b| a.stage == b.stage).map(|steps| steps[0].stage).collect()
    }

    /// Each use of a layer: its index in the manifest, and the geometry of its input.
    pub fn convolutions(&self) -> impl Iterator<Item = (usize, Geometry)> {
        self.steps.iter().filter_map(|step| match step.op {
            Op::Convolve(layer, geometry) => Some((layer, geometry)),
            _ => None,
        })
    }

    /// Whether the step at `index`, or a later one, reads the result of the step `input`.
    pub(crate) fn is_read_from(&self, index: usize, input: usize) -> bool {
        self.steps[index..].iter().any(|step| step.inputs.contains(&input))
    }

    /// The last input of the step at `index`, if nothing else reads that. The step may overwrite it.
    pub(crate) fn spare_input(&self, index: usize) -> Option<usize> {
        let (&last, others) = self.steps[index].inputs.split_last()?;
        (!self.is_read_from(index + 1, last) && !others.contains(&last)).then_some(last)
    }

    /// The number of values in the result.
    pub fn output_len(&self) -> usize {
        self.steps.last().map_or(0, |step| step.shape.iter().product())
    }
}
