//! The bytes that a server holds outside the protocols: its model, and the results of a plan's steps.

use crate::{
    detector::{Op, Plan, Stage},
    model::{Layer, Manifest},
};
use alloc::vec::Vec;

/// Bytes of a value in pair form, and as shares.
const PAIR: u64 = 8;
const SHARES: u64 = 24;

/// A packed filter a layer, and shares of its biases.
pub fn model(manifest: &Manifest) -> u64 {
    let bytes = |layer: &Layer| {
        let packed = layer.weights() as u64 * if layer.winograd { 4 } else { 1 };
        PAIR * packed + SHARES * layer.outputs as u64
    };
    manifest.layers.iter().map(bytes).sum()
}

/// The model, beside the shares of its largest layer.
pub fn loading(manifest: &Manifest) -> u64 {
    let largest = manifest.layers.iter().map(Layer::values).max().unwrap_or(0);
    model(manifest) + (SHARES + PAIR) * largest as u64
}

/// The most that the results of steps take at any time during `stage`.
pub fn values(plan: &Plan, stage: Stage) -> u64 {
    // A camera's frame, as it came and lifted, may be larger than any map.
    let frame =
        if stage == Stage::Input && plan.job.frame.is_some() { (SHARES + PAIR) * plan.job.pixels() as u64 } else { 0 };
    let (steps, mut each, mut peak) = (plan.steps(), Vec::new(), 0);
    for (index, step) in steps.iter().enumerate() {
        each.push(match step.op {
            Op::Convolve(..) | Op::Score { .. } => PAIR,
            Op::Resize | Op::Subsample | Op::Stack => each[step.inputs[0]],
            Op::Normalise | Op::Activate { .. } if !step.shares => PAIR,
            _ => SHARES,
        });
        let size = |index: usize| each[index] * steps[index].shape.iter().product::<usize>() as u64;
        let is_in_place = plan.spare_input(index).is_some_and(|input| each[input] == each[index]);
        let copies = match step.op {
            // The pixels as shares, beside two tensors in pair form.
            Op::Normalise => 5,
            Op::Activate { pool: false, .. } if is_in_place => 0,
            Op::Convolve(..) if is_in_place && step.inputs.len() > 1 => 0,
            _ => 1,
        };
        // RoIAlign packs an atlas, half as large again as its first map, and each lane may be packing a part of it.
        let packed = match step.op {
            Op::RoiAlign(_) if !plan.job.reveal_regions => 2 * size(step.inputs[1]) / SHARES * PAIR,
            _ => 0,
        };
        let is_needed = |&earlier: &usize| plan.is_read_from(index, earlier);
        if step.stage == stage {
            peak = peak.max((0..index).filter(is_needed).map(size).sum::<u64>() + copies * size(index) + packed);
        }
    }
    frame + peak
}
