//! Turns a network's description into steps, checking each layer against its place.

use super::{Job, Op, Plan, Stage, Step};
use crate::{
    Error, Result,
    error::ensure,
    fixed::FRACTION,
    model::{Layer, Manifest},
};
use alloc::{format, string::String, vec, vec::Vec};
use malod_kernels::{Geometry, Method};

/// The result of the step with this index.
pub(super) type Value = usize;

/// How the network uses a layer.
#[derive(Clone, Copy)]
pub(super) struct Conv {
    kernel: usize,
    stride: usize,
    padding: usize,
    outputs: Option<usize>,
    residual: Option<Value>,
}

impl Conv {
    /// A convolution that keeps the map's size.
    pub fn kernel(kernel: usize) -> Self {
        Self { kernel, stride: 1, padding: kernel / 2, outputs: None, residual: None }
    }

    /// A linear layer over a whole map of this side.
    pub fn flatten(side: usize) -> Self {
        Self { padding: 0, ..Self::kernel(side) }
    }

    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Requires this many output channels.
    pub fn outputs(self, outputs: usize) -> Self {
        Self { outputs: Some(outputs), ..self }
    }

    pub fn plus(self, residual: Value) -> Self {
        Self { residual: Some(residual), ..self }
    }
}

pub(super) struct Builder<'a> {
    pub manifest: &'a Manifest,
    pub job: &'a Job,
    /// The stage of the steps to come.
    pub stage: Stage,
    steps: Vec<Step>,
}

impl<'a> Builder<'a> {
    pub fn new(manifest: &'a Manifest, job: &'a Job) -> Result<Self> {
        manifest.check()?;
        job.check()?;
        Ok(Self { manifest, job, stage: Stage::Input, steps: Vec::new() })
    }

    pub fn layer(&self, name: &str) -> Result<(usize, &'a Layer)> {
        let found = self.manifest.layers.iter().enumerate().find(|(_, layer)| layer.name == name);
        found.ok_or_else(|| Error::Invalid(format!("layer {name} is missing")))
    }

    pub fn has(&self, name: &str) -> bool {
        self.layer(name).is_ok()
    }

    /// The names `prefix.first`, `prefix.(first + 1)` and so on, up to the first that the model lacks.
    pub fn numbered(&self, prefix: &str, first: usize) -> Vec<String> {
        (first..).map(|number| format!("{prefix}.{number}")).take_while(|name| self.has(name)).collect()
    }

    pub fn shape(&self, x: Value) -> &[usize] {
        &self.steps[x].shape
    }

    pub fn channels(&self, x: Value) -> usize {
        self.shape(x)[self.shape(x).len() - 1]
    }

    /// The calibrated width of the layer that `x` comes from.
    pub fn bits(&self, x: Value) -> u32 {
        match self.steps[x].op {
            Op::Convolve(layer, _) => self.manifest.layers[layer].bits,
            _ => self.bits(self.steps[x].inputs[0]),
        }
    }

    pub fn step(&mut self, op: Op, inputs: &[Value], shape: &[usize]) -> Value {
        self.steps.push(Step {
            stage: self.stage,
            op,
            inputs: inputs.to_vec(),
            shape: shape.to_vec(),
            ring: 0,
            shares: true,
        });
        self.steps.len() - 1
    }

    /// A layer's sums, from shares of one map or of a batch of maps.
    pub fn conv(&mut self, name: &str, x: Value, conv: Conv) -> Result<Value> {
        let Conv { kernel, stride, padding, outputs, residual } = conv;
        let (index, layer) = self.layer(name)?;
        let (batch, map) = self.shape(x).split_at(self.shape(x).len() - 3);
        let (height, width, channels) = (map[0], map[1], map[2]);
        let outputs = outputs.or(residual.map(|residual| self.channels(residual))).unwrap_or(layer.outputs);
        let found = [layer.outputs, layer.inputs, layer.kernel, layer.kernel];
        let needed = [outputs, channels, kernel, kernel];
        ensure!(found == needed, "layer {name} has shape {found:?}, but its place needs {needed:?}");
        ensure!(!layer.winograd || stride == 1, "layer {name} has stride {stride}, so it cannot use Winograd's method");

        let method = layer.method();
        let geometry =
            Geometry { batch: batch.iter().product(), height, width, channels, kernel, stride, padding, method };
        let shape = [batch, &geometry.output_size(), &[outputs]].concat();
        let inputs: Vec<Value> = [x].into_iter().chain(residual).collect();
        Ok(self.step(Op::Convolve(index, geometry), &inputs, &shape))
    }

    /// A layer's outputs as shares, after SReLU.
    pub fn conv_relu(&mut self, name: &str, x: Value, conv: Conv) -> Result<Value> {
        self.conv(name, x, conv).map(|sums| self.relu(sums))
    }

    /// A layer's outputs as shares, with no activation.
    pub fn linear(&mut self, name: &str, x: Value, conv: Conv) -> Result<Value> {
        self.conv(name, x, conv).map(|sums| self.shares(sums))
    }

    pub fn shares(&mut self, sums: Value) -> Value {
        self.activate(sums, false, false)
    }

    pub fn relu(&mut self, sums: Value) -> Value {
        self.activate(sums, false, true)
    }

    /// SMaxpool, then SReLU: the same as the reverse, with a quarter of the SReLUs.
    pub fn pool_relu(&mut self, sums: Value) -> Value {
        self.activate(sums, true, true)
    }

    fn activate(&mut self, sums: Value, pool: bool, relu: bool) -> Value {
        let mut shape = self.shape(sums).to_vec();
        if pool {
            shape[..2].iter_mut().for_each(|side| *side = side.div_ceil(2));
        }
        self.step(Op::Activate { bits: self.bits(sums), pool, relu }, &[sums], &shape)
    }

    pub fn finish(mut self) -> Result<Plan> {
        self.narrow_rings();
        self.spare_shares();
        let plan = Plan { manifest: self.manifest.clone(), job: self.job.clone(), steps: self.steps };
        let mut used = vec![false; plan.manifest.layers.len()];
        plan.convolutions().for_each(|(layer, _)| used[layer] = true);
        for (layer, used) in plan.manifest.layers.iter().zip(used) {
            ensure!(used, "layer {} has no place in this network", layer.name);
        }
        Ok(plan)
    }

    /// Leaves in pair form what only layers read, as their input or their residual.
    fn spare_shares(&mut self) {
        for index in (0..self.steps.len() - 1).rev() {
            let mut readers = self.steps[index..].iter().filter(|later| later.inputs.contains(&index));
            self.steps[index].shares = readers.any(|reader| !matches!(reader.op, Op::Convolve(..)));
        }
    }

    /// Works back from the result, giving each value the smallest ring that serves all its readers.
    ///
    /// Widening by 16 bits or fewer is cheapest. So, up to 32 bits, an activation starts from the ring of the layers that
    /// read it, though its own values may need less.
    fn narrow_rings(&mut self) {
        let (mut needed, mut cheapest) = (vec![0; self.steps.len()], vec![0; self.steps.len()]);
        needed[self.steps.len() - 1] = u64::BITS;
        for (index, step) in self.steps.iter_mut().enumerate().rev() {
            step.ring = needed[index];
            if let Op::Convolve(layer, geometry) = step.op {
                step.ring = step.ring.max(self.manifest.layers[layer].bits + 1);
                if geometry.method == Method::Direct {
                    cheapest[step.inputs[0]] = step.ring.min(32).max(cheapest[step.inputs[0]]);
                }
            }
            for (position, &input) in step.inputs.iter().enumerate() {
                needed[input] = needed[input].max(match step.op {
                    Op::Convolve(_, geometry) if position == 0 => step.ring + FRACTION + geometry.method.extra_bits(),
                    Op::Convolve(..) | Op::Resize | Op::Subsample | Op::Stack | Op::Add => step.ring,
                    Op::Activate { bits, .. } => cheapest[index].max(bits + 1),
                    _ => u64::BITS,
                });
            }
        }
    }
}
