//! Folds each batch norm into the layer before it, and rounds to fixed point.

use crate::checkpoint::Tensor;
use anyhow::{Context, Result, bail, ensure};
use malod_core::fixed;
use malod_core::model::{Layer, MAX_BITS};
use std::collections::BTreeMap;

/// Weights and biases stay below this in magnitude.
const LIMIT: f64 = (1 << 23) as f64;
/// How the names of the ResNet's layers begin. Each of them has a batch norm.
const TRUNK: &str = "backbone.body.";

/// Turns a state dict into layers and their flat values, using every tensor exactly once.
pub fn fold(mut tensors: BTreeMap<String, Tensor>, epsilon: f64) -> Result<(Vec<Layer>, Vec<u64>)> {
    let weights: Vec<_> =
        tensors.extract_if(.., |name, tensor| name.ends_with(".weight") && tensor.shape.len() > 1).collect();
    let mut layers = Vec::new();
    let mut values = Vec::with_capacity(weights.iter().map(|(_, weight)| weight.values.len() + weight.shape[0]).sum());
    for (name, weight) in weights {
        let name = name.trim_end_matches(".weight");
        let layer = describe(name, &weight.shape)?;
        let (scale, bias) = scale_and_bias(name, layer.outputs, &mut tensors, epsilon)?;
        let mut push = |value: f64| {
            ensure!(value.abs() < LIMIT, "layer {} overflows: it has a weight or bias of {value:.2e}", layer.name);
            values.push(fixed::encode(value));
            Ok(())
        };
        // PyTorch keeps a filter as [input][row][column]; the core wants the input last.
        let area = layer.kernel * layer.kernel;
        for (filter, scale) in weight.values.chunks(area * layer.inputs).zip(scale) {
            for cell in 0..area {
                filter[cell..].iter().step_by(area).try_for_each(|&value| push(f64::from(value) * scale))?;
            }
        }
        bias.into_iter().try_for_each(push)?;
        layers.push(layer);
    }
    match tensors.keys().next() {
        Some(name) => bail!("tensor {name:?} is unexpected, or the weight that it belongs to is missing"),
        None => Ok((layers, values)),
    }
}

/// The layer as the core names and shapes it, not yet calibrated.
fn describe(name: &str, shape: &[usize]) -> Result<Layer> {
    ensure!(name.bytes().all(|byte| byte.is_ascii_graphic()), "layer {name:?} is unexpected");
    let follows_roi_align = matches!(name, "roi_heads.box_head.fc6" | "roi_heads.box_head.5");
    let (outputs, inputs, kernel) = match *shape {
        [outputs, inputs, rows, columns] if rows == columns => (outputs, inputs, rows),
        [outputs, inputs] if !follows_roi_align => (outputs, inputs, 1),
        [outputs, inputs] if inputs % 49 == 0 => (outputs, inputs / 49, 7),
        _ => bail!("layer {name} has an unsupported shape, {shape:?}"),
    };
    let short = name.strip_suffix(".0").filter(|_| shape.len() == 4 && !name.starts_with(TRUNK)).unwrap_or(name);
    Ok(Layer { name: short.to_owned(), outputs, kernel, inputs, winograd: false, bits: MAX_BITS })
}

/// Takes a layer's bias and batch norm out of `rest`: what to multiply each output by, and what to add.
fn scale_and_bias(
    name: &str,
    outputs: usize,
    rest: &mut BTreeMap<String, Tensor>,
    epsilon: f64,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let has_bias = rest.contains_key(&format!("{name}.bias"));
    let has_parts =
        |norm: &String| rest.keys().any(|key| key.starts_with(&format!("{norm}.")) && *key != format!("{norm}.bias"));
    let norm = norm_after(name).filter(|norm| name.starts_with(TRUNK) || has_parts(norm));
    let mut take = |module: &str, part: &str| -> Result<Vec<f64>> {
        let name = format!("{module}.{part}");
        let Tensor { shape, values } = rest.remove(&name).with_context(|| format!("tensor {name:?} is missing"))?;
        ensure!(shape == [outputs], "tensor {name:?} has shape {shape:?}, not [{outputs}]");
        Ok(values.into_iter().map(f64::from).collect())
    };

    let mut bias = if has_bias || norm.is_none() { take(name, "bias")? } else { vec![0.0; outputs] };
    let mut scale = vec![1.0; outputs];
    if let Some(norm) = &norm {
        let (gain, shift) = (take(norm, "weight")?, take(norm, "bias")?);
        let (mean, variance) = (take(norm, "running_mean")?, take(norm, "running_var")?);
        for channel in 0..outputs {
            ensure!(variance[channel] + epsilon > 0.0, "batch norm {norm} has a variance that is not positive");
            scale[channel] = gain[channel] / (variance[channel] + epsilon).sqrt();
            bias[channel] = (bias[channel] - mean[channel]) * scale[channel] + shift[channel];
        }
    }
    Ok((scale, bias))
}

/// Where torchvision would keep a layer's batch norm: `bn2` after `conv2`, and `1` after `0`.
fn norm_after(layer: &str) -> Option<String> {
    match layer.rsplit_once('.')? {
        (parent, "0") => Some(format!("{parent}.1")),
        (parent, last) => Some(format!("{parent}.bn{}", last.strip_prefix("conv")?)),
    }
}
