//! Runs a plan on any engine.

use super::{Op, Plan, Stage, Step, detr, table};
use crate::{
    Engine, Error, Result, Secret,
    engine::Widening,
    error::ensure,
    fixed::{self, FRACTION},
    model::{Layer, Model},
    ops::{
        self, attention,
        layers::{Activation, Pool, activate, narrow_ring, product},
        tiles::rewrite,
    },
    twin::Twin,
};
use alloc::{borrow::Cow, format, vec, vec::Vec};
use core::mem;

/// ResNet's only pooling.
const POOL: Pool = Pool { kernel: 3, stride: 2, padding: 1 };

/// What a run reports as it goes.
pub enum Event<'a> {
    /// A stage begins.
    Stage(Stage),
    /// The twin has finished a step. Other engines have no values to show.
    Value {
        /// The step.
        step: &'a Step,
        /// Its layer, if it has one. A convolution's value is after bias and residual, before any SReLU.
        layer: Option<&'a Layer>,
        /// Its result.
        value: &'a [u64],
    },
}

/// A plan under way.
pub(crate) struct Run<'a> {
    plan: &'a Plan,
    model: &'a Model,
    pixels: Secret,
    /// The result of each step so far, emptied after its last reader.
    values: Vec<Secret>,
}

impl<'a> Run<'a> {
    pub fn new(plan: &'a Plan, model: &'a Model, pixels: Secret) -> Result<Self> {
        ensure!(*model.manifest() == plan.manifest, "the plan was made for another model");
        ensure!(pixels.len() == plan.job.pixels(), "the job needs {} values, not {}", plan.job.pixels(), pixels.len());
        model.layers.iter().try_for_each(|(_, bias)| bias.expect_holder(pixels.holder()))?;
        Ok(Self { plan, model, pixels, values: Vec::new() })
    }

    /// Runs the steps of `stage`, which must be the next.
    pub fn stage(&mut self, engine: &mut dyn Engine, stage: Stage, observe: &mut dyn FnMut(Event)) -> Result<()> {
        self.pixels.expect_holder(engine.holder())?;
        let (plan, nothing) = (self.plan, Secret::zeros(self.pixels.holder(), &[0]));
        for step in plan.steps[self.values.len()..].iter().take_while(|step| step.stage == stage) {
            let index = self.values.len();
            let (kept, owned) = match plan.spare_input(index) {
                Some(last) => (&step.inputs[..step.inputs.len() - 1], Some(&mut self.values[last])),
                None => (&step.inputs[..], matches!(step.op, Op::Normalise).then_some(&mut self.pixels)),
            };
            let owned = owned.map(|value| Cow::Owned(mem::replace(value, nothing.clone())));
            let inputs = kept.iter().map(|&input| Cow::Borrowed(&self.values[input])).chain(owned).collect();
            let result = plan.apply(engine, self.model, step, inputs).map_err(|error| plan.locate(error, step))?;
            if let Ok(value) = Twin::values(&result) {
                let layer = plan.layer_of(step);
                layer.map_or(Ok(()), |layer| check_width(layer, value))?;
                observe(Event::Value { step, layer, value });
            }
            self.values.push(result.reshape(&step.shape)?);
            let spent = step.inputs.iter().filter(|&&input| !plan.is_read_from(index + 1, input));
            spent.for_each(|&input| self.values[input] = nothing.clone());
        }
        Ok(())
    }

    /// The result of the last step.
    pub fn result(mut self) -> Secret {
        self.values.swap_remove(self.plan.steps.len() - 1)
    }
}

impl Plan {
    /// Runs every step on [`Job::pixels`](super::Job::pixels) values, dropping each result after its last reader.
    ///
    /// The twin stops at a value that is wider than planned, and names the layer. A server that serves clients should
    /// call [`detect`](super::detect), which first checks the job and the model against the other servers'.
    pub fn run(
        &self,
        engine: &mut dyn Engine,
        model: &Model,
        pixels: Secret,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Secret> {
        let mut run = Run::new(self, model, pixels)?;
        for stage in self.stages() {
            observe(Event::Stage(stage));
            run.stage(engine, stage, observe)?;
        }
        Ok(run.result())
    }

    /// The largest magnitude that each of the manifest's layers gives on one picture, for calibration.
    pub fn peaks(&self, twin: &mut Twin, model: &Model, pixels: Secret) -> Result<Vec<u64>> {
        let mut peaks = vec![0; self.manifest.layers.len()];
        self.run(twin, model, pixels, &mut |event| {
            if let Event::Value { step, value, .. } = event
                && let Some(layer) = step.layer()
            {
                peaks[layer] = peak(value).max(peaks[layer]);
            }
        })?;
        Ok(peaks)
    }

    fn apply(
        &self,
        engine: &mut dyn Engine,
        model: &Model,
        step: &Step,
        mut inputs: Vec<Cow<Secret>>,
    ) -> Result<Secret> {
        let (shape, ring) = (&step.shape, step.ring);
        let x = || &*inputs[0];
        match step.op {
            Op::Normalise => self.normalise(engine, inputs.remove(0), step),
            Op::Convolve(layer, geometry) => {
                let ((weights, bias), residual) = (&model.layers[layer], inputs.split_off(1).pop());
                product(engine, &inputs[0], geometry, (weights, bias), residual, ring)
            }
            Op::Activate { bits, pool, relu } => {
                let widening = Widening { from: narrow_ring(bits).min(self.steps[step.inputs[0]].ring), ring };
                let activation = Activation { bits, pool: pool.then_some(POOL), relu, widening, shares: step.shares };
                activate(engine, inputs.remove(0), activation)
            }
            Op::Resize => ops::nearest(x(), shape[0], shape[1]),
            Op::Subsample => x().gather(shape, |index| {
                let (cell, channel) = (index / shape[2], index % shape[2]);
                2 * (cell / shape[1] * x().shape()[1] + cell % shape[1]) * shape[2] + channel
            }),
            Op::Stack => Secret::concat(&borrowed(&inputs)),
            Op::Propose { ref anchors, bits } => self.propose(engine, [x(), &inputs[1]], anchors, bits),
            Op::Filter { ref groups, bits } => self.filter(engine, x(), groups, shape[1], bits),
            Op::RoiAlign(ref pooling) => {
                let roi_align = if self.job.reveal_regions { ops::roi_align_revealing } else { ops::roi_align };
                roi_align(engine, &borrowed(&inputs[1..]), &table::rows(x(), 0..4)?, pooling)
            }
            Op::Constant(constant) => Ok(constant.tensor(engine.holder(), shape)),
            Op::Add => x().clone().plus(&inputs[1]),
            Op::LayerNorm { bits } => ops::layer_norm(engine, x(), detr::EPSILON, bits),
            Op::Score { layer } => {
                attention::score(engine, x(), &inputs[1], shape[0], self.manifest.layers[layer].bits)
            }
            Op::Attend { bits } => attention::attend(engine, x(), &inputs[1], bits),
            Op::Answer => self.answer(engine, x(), &inputs[1]),
            Op::Detect { candidates } => self.detections(engine, [x(), &inputs[1], &inputs[2]], candidates),
        }
    }

    /// (pixel / white - mean) / std, in the top left corner of a map of zeros.
    fn normalise(&self, engine: &mut dyn Engine, pixels: Cow<Secret>, step: &Step) -> Result<Secret> {
        /// Fraction bits of the bilinear weights along each axis.
        const WEIGHT_BITS: u32 = 12;
        let (shape, bits) = (&step.shape, 8 * self.job.pixel_bytes() as u32);
        let mut lifted = rewrite(engine, pixels, false, |engine, x| engine.low_bits(x, bits))?;
        // `guard` is the extra fraction bits of the public factors.
        let (mut white, mut guard) = ((1u64 << bits) - 1, 24);
        if let Some([rows, columns]) = self.job.frame {
            let size = [self.job.height, self.job.width];
            let antialias = self.manifest.architecture.antialiases();
            let resize = |part: &[u64]| malod_kernels::bilinear(part, [rows, columns, 3], size, antialias, WEIGHT_BITS);
            lifted = lifted.linear(&[size[0] * size[1] * 3], resize);
            (white, guard) = (white << (2 * WEIGHT_BITS), 32);
        }
        let (mean, std) = (self.manifest.mean, self.manifest.std);
        let encode = |value| fixed::encode_with(value, FRACTION + guard);
        let factors = std.map(|std| encode(1.0 / (white as f64 * std)));
        let addends = [0, 1, 2].map(|colour| encode(-mean[colour] / std[colour]));
        let scaled = lifted.times_public(|index| factors[index % 3]).add_public(|index| addends[index % 3]);
        let normal = rewrite(engine, Cow::Owned(scaled), step.shares, |engine, x| engine.truncate(x, guard))?;
        Ok(normal.linear(shape, |part| {
            let mut padded = vec![0; shape.iter().product()];
            for (padded, row) in padded.chunks_mut(3 * shape[1]).zip(part.chunks(3 * self.job.width)) {
                padded[..row.len()].copy_from_slice(row);
            }
            padded
        }))
    }

    fn layer_of(&self, step: &Step) -> Option<&Layer> {
        step.layer().map(|layer| &self.manifest.layers[layer])
    }

    /// Makes an overflow name its layer, or else its stage.
    fn locate(&self, mut error: Error, step: &Step) -> Error {
        if let Error::Overflow { place, .. } = &mut error {
            let within = || format!("{place} in stage {}", step.stage);
            *place = self.layer_of(step).map_or_else(within, |layer| layer.name.clone());
        }
        error
    }
}

fn borrowed<'a>(inputs: &'a [Cow<Secret>]) -> Vec<&'a Secret> {
    inputs.iter().map(Cow::as_ref).collect()
}

fn peak(values: &[u64]) -> u64 {
    values.iter().map(|&value| (value as i64).unsigned_abs()).fold(0, u64::max)
}

fn check_width(layer: &Layer, values: &[u64]) -> Result<()> {
    let needed = u64::BITS + 1 - peak(values).leading_zeros();
    if needed > layer.bits {
        return Err(Error::Overflow { place: layer.name.clone(), needed, allowed: layer.bits });
    }
    Ok(())
}
