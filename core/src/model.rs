//! A detector's public description, and its weights as one holder keeps them.

use crate::{
    Error, Holder, Result, Secret, Server,
    client::{Digests, Parcel, publish, share},
    error::ensure,
    twin::Twin,
    weights::Weights,
};
use alloc::{string::String, vec, vec::Vec};
use malod_kernels::Method;
use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

/// The widest that a layer's outputs may be, fraction bits and sign included.
pub const MAX_BITS: u32 = 40;

/// A convolution or linear layer, with its batch norm folded in.
///
/// Its values are the weights as `[output][row][column][input]`, then one bias for each output, all in fixed point.
/// The linear layer that follows RoIAlign is a 7x7 convolution; other linear layers are 1x1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// The module's name in torchvision, less the `.0` that `Conv2dNormActivation` adds: `backbone.body.conv1`,
    /// `backbone.body.layer2.0.downsample.0`, `backbone.fpn.inner_blocks.3`, `rpn.head.conv.0`,
    /// `roi_heads.box_head.fc6`, or in a v2 model `roi_heads.box_head.0` to `.3` and `roi_heads.box_head.5`.
    pub name: String,
    /// Output channels.
    pub outputs: usize,
    /// The side of the kernel.
    pub kernel: usize,
    /// Input channels.
    pub inputs: usize,
    /// Whether to use Winograd's method, which needs a 3x3 kernel and stride 1.
    pub winograd: bool,
    /// The signed width of its outputs after bias and residual, fraction bits included: 18 to [`MAX_BITS`].
    pub bits: u32,
}

impl Layer {
    /// The number of weights, without the biases.
    pub fn weights(&self) -> usize {
        self.outputs * self.kernel * self.kernel * self.inputs
    }

    /// The number of weights and biases.
    pub fn values(&self) -> usize {
        self.weights() + self.outputs
    }

    pub(crate) fn method(&self) -> Method {
        if self.winograd { Method::Winograd } else { Method::Direct }
    }
}

/// How a model's layers are wired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Architecture {
    /// torchvision's Faster R-CNN with a feature pyramid.
    FasterRcnn,
    /// DETR, as `transformers` has it. It uses no anchors and no IoU thresholds.
    Detr {
        /// The heads of each attention.
        heads: usize,
    },
}

impl Architecture {
    /// The `[height, width]` that a client resizes a picture to: its shorter side becomes `min_size`, unless that
    /// would take its longer side past `max_size`. The rounding is that of the library which trains such models.
    pub fn resized(self, size: [usize; 2], min_size: usize, max_size: usize) -> [usize; 2] {
        let [short, long] = [size[0].min(size[1]), size[0].max(size[1])].map(|side| side as f64);
        let (min_size, max_size) = (min_size as f64, max_size as f64);
        let resized = |side: f64| match self {
            Self::FasterRcnn => side * f64::min(min_size / short, max_size / long),
            Self::Detr { .. } => {
                let exact = if long / short * min_size > max_size { max_size * short / long } else { min_size };
                match libm::rint(exact) {
                    rounded if rounded == short => side,
                    rounded if side == short => rounded,
                    _ => exact * long / short,
                }
            }
        };
        size.map(|side| (resized(side as f64) as usize).max(1))
    }

    /// Whether that library resizes as Pillow does, which antialiases, rather than by plain interpolation.
    pub fn antialiases(self) -> bool {
        self != Self::FasterRcnn
    }
}

/// All that is public about a model. The default has torchvision's settings and no layers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// How the layers are wired.
    pub architecture: Architecture,
    /// Whether the servers know the weights. That is faster, and hides pictures and results just as well.
    pub public: bool,
    /// The layers, in the order of the flat weights.
    pub layers: Vec<Layer>,
    /// The anchors' sides in pixels, for each of the five pyramid levels.
    pub anchor_sizes: [Vec<f64>; 5],
    /// The anchors' heights over their widths.
    pub aspect_ratios: Vec<f64>,
    /// What is subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f64; 3],
    /// What they are then divided by.
    pub std: [f64; 3],
    /// The IoU above which a proposal suppresses a weaker one.
    pub proposal_iou: f64,
    /// The IoU above which a detection suppresses a weaker one of its class.
    pub detection_iou: f64,
    /// The most detections that a picture can have. DETR has a query for each.
    pub detections: usize,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            architecture: Architecture::FasterRcnn,
            public: false,
            layers: Vec::new(),
            anchor_sizes: [32.0, 64.0, 128.0, 256.0, 512.0].map(|size| vec![size]),
            aspect_ratios: vec![0.5, 1.0, 2.0],
            mean: [0.485, 0.456, 0.406],
            std: [0.229, 0.224, 0.225],
            proposal_iou: 0.7,
            detection_iou: 0.5,
            detections: 100,
        }
    }
}

impl Manifest {
    /// The length of the flat weights: each layer's values, one layer after another.
    pub fn values(&self) -> usize {
        self.layers.iter().map(Layer::values).sum()
    }

    /// Each server's parcel of [`values`](Self::values) fixed-point weights: shares, unless they are [public](Self::public).
    pub fn share(&self, weights: &[u64], rng: &mut impl CryptoRng) -> Result<[Parcel; 4]> {
        Model::expect_values(self, weights.len())?;
        Ok(if self.public { publish(weights) } else { share(weights, size_of::<u64>(), rng) })
    }

    /// Checks that `parcel` has the form that [`share`](Self::share) gives, without expanding it.
    pub fn check_parcel(&self, parcel: &Parcel) -> Result<()> {
        ensure!(parcel.bytes_each() == 8, "weights are shared in 8 bytes each, not {}", parcel.bytes_each());
        Model::expect_values(self, parcel.len())?;
        ensure!(parcel.is_public() == self.public, "the parcel and the manifest differ on whether weights are public");
        Ok(())
    }

    /// Checks that every number lies in its range. Planning checks that the layers fit together.
    pub fn check(&self) -> Result<()> {
        ensure!(self.layers.len() <= 1024, "a model may have at most 1024 layers");
        for Layer { name, outputs, kernel, inputs, winograd, bits } in &self.layers {
            ensure!(name.len() <= 255 && name.bytes().all(|byte| byte.is_ascii_graphic()), "{name:?} is no layer name");
            ensure!(
                (1..=7).contains(kernel) && [outputs, inputs].iter().all(|count| (1..=1 << 15).contains(*count)),
                "layer {name} has an unsupported shape, {outputs}x{inputs}x{kernel}x{kernel}"
            );
            ensure!(!winograd || *kernel == 3, "layer {name} is not 3x3, so it cannot use Winograd's method");
            ensure!((18..=MAX_BITS).contains(bits), "layer {name} has {bits} bits, outside 18 to {MAX_BITS}");
        }
        let weights = self.layers.iter().map(|l| l.outputs as u64 * (l.kernel * l.kernel * l.inputs) as u64);
        ensure!(weights.sum::<u64>() <= 1 << 28, "a model may have at most 2^28 weights");
        let within = |values: &[f64], low: f64, high: f64| {
            (1..=16).contains(&values.len()) && values.iter().all(|value| (low..=high).contains(value))
        };
        let sizes_fit = |sizes: &Vec<f64>| within(sizes, 1.0, 2048.0) && sizes.len() == self.anchor_sizes[0].len();
        ensure!(self.anchor_sizes.iter().all(sizes_fit), "each level needs equally many anchor sizes, from 1 to 2048");
        ensure!(within(&self.aspect_ratios, 0.0625, 16.0), "there must be 1 to 16 aspect ratios, from 1/16 to 16");
        ensure!(within(&self.mean, -1.0, 1.0), "the mean must lie between -1 and 1");
        ensure!(within(&self.std, 1.0 / 256.0, 16.0), "the standard deviation must lie between 1/256 and 16");
        ensure!(within(&[self.proposal_iou, self.detection_iou], 0.0, 1.0), "IoU thresholds must lie between 0 and 1");
        ensure!((1..=1000).contains(&self.detections), "the number of detections must lie between 1 and 1000");
        Ok(())
    }
}

/// A manifest with one holder's weights, packed once and used for any number of jobs.
pub struct Model {
    manifest: Manifest,
    /// The weights and biases of each layer.
    pub(crate) layers: Vec<(Weights, Secret)>,
    /// Digests of a server's shares.
    digests: Option<Digests>,
}

impl Model {
    /// A server's model, from its parcel of [`Manifest::share`].
    pub fn from_parcel(manifest: Manifest, parcel: &Parcel) -> Result<Self> {
        manifest.check_parcel(parcel)?;
        let mut model = Self::pack(manifest, parcel.reader());
        for (_, bias) in model.layers.iter_mut().filter(|_| parcel.is_public()) {
            *bias = Secret::public(Holder::Server(parcel.server()), bias.shape(), |output| bias.parts[0][output]);
        }
        Ok(Self { digests: Some(parcel.digests()), ..model })
    }

    /// The twin's model, from [`Manifest::values`] fixed-point values.
    pub fn from_clear(manifest: Manifest, mut values: &[u64]) -> Result<Self> {
        Self::expect_values(&manifest, values.len())?;
        Ok(Self::pack(manifest, |len| Twin::input(values.split_off(..len).expect("the values were counted"))))
    }

    /// The cost model's, which has shapes and no values.
    pub fn from_shapes(manifest: Manifest) -> Result<Self> {
        manifest.check()?;
        Ok(Self::pack(manifest, |len| Secret::zeros(Holder::Nobody, &[len])))
    }

    /// What is public about it.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Checks, in one round, that the other servers hold the same copies of this server's shares.
    ///
    /// Every job must do so before it uses the weights. [`detect`](crate::detector::detect) does.
    pub fn compare_copies(&self, server: &mut Server) -> Result<()> {
        server.compare_copies(self.digests.as_ref().ok_or(Error::ForeignShares)?)
    }

    fn expect_values(manifest: &Manifest, count: usize) -> Result<()> {
        manifest.check()?;
        ensure!(count == manifest.values(), "the model needs {} values, not {count}", manifest.values());
        Ok(())
    }

    /// Packs a layer at a time, from a source of the `next` so many values.
    fn pack(manifest: Manifest, mut next: impl FnMut(usize) -> Secret) -> Self {
        let layers = manifest.layers.iter().map(|layer| {
            let weights = next(layer.weights());
            let mut weights = Weights::convolution(&weights, layer.outputs, layer.kernel, layer.inputs, layer.method());
            weights.public = manifest.public;
            (weights, next(layer.outputs))
        });
        Self { layers: layers.collect(), manifest, digests: None }
    }
}
