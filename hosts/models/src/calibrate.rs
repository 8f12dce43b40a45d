//! Chooses each layer's bit width and convolution method.

use crate::probes::{SIDE, probes};
use anyhow::{Result, bail};
use malod_core::detector::{Job, Plan};
use malod_core::model::{MAX_BITS, Manifest, Model};
use malod_core::{Error, fixed, twin::Twin};
use std::thread;

/// Every layer can hold 2^4 times the largest value that the probes gave it.
const HEADROOM_BITS: u32 = 4;
/// A layer that the probes barely excite is still given room for this.
const LEAST_PEAK: u64 = 8 * fixed::ONE;
/// Regions that each probe sends through the box head.
const PROPOSALS: usize = 8;
/// Winograd's method quadruples the stored weights, which pays on maps with this many cells.
const WINOGRAD_CELLS: usize = 180;
/// The height and width of the picture that the methods are chosen for.
const TYPICAL_SIZE: [usize; 2] = [320, 448];

/// Checks the architecture and fills in `bits` and `winograd`. Returns each layer's peak on the probes.
pub fn calibrate(manifest: &mut Manifest, weights: &[u64]) -> Result<Vec<f64>> {
    let typical = Plan::new(manifest, &Job::new(TYPICAL_SIZE[0], TYPICAL_SIZE[1]))?;
    // With the headroom held back, the twin stops at the first layer that would lack it.
    manifest.layers.iter_mut().for_each(|layer| layer.bits = MAX_BITS - HEADROOM_BITS);
    let peaks = match peaks(manifest, weights) {
        Err(Error::Overflow { place, needed, allowed }) => {
            bail!("{place} overflows: on the calibration pictures it needs {needed} bits, and {allowed} is the most")
        }
        peaks => peaks?,
    };
    for (layer, &peak) in manifest.layers.iter_mut().zip(&peaks) {
        let signed_width = peak.max(LEAST_PEAK).ilog2() + 2;
        layer.bits = signed_width + HEADROOM_BITS;
    }
    choose_winograd(manifest, &typical);
    Ok(peaks.into_iter().map(fixed::decode).collect())
}

/// Turns Winograd's method on for the 3x3 layers of stride 1 whose maps are large in `plan`.
pub fn choose_winograd(manifest: &mut Manifest, plan: &Plan) {
    for (layer, map) in plan.convolutions() {
        let is_large = map.batch * map.height * map.width >= WINOGRAD_CELLS;
        manifest.layers[layer].winograd |= map.kernel == 3 && map.stride == 1 && is_large;
    }
}

fn peaks(manifest: &Manifest, weights: &[u64]) -> malod_core::Result<Vec<u64>> {
    let plan = &Plan::new(manifest, &Job { proposals: PROPOSALS, ..Job::new(SIDE, SIDE) })?;
    let model = &Model::from_clear(manifest.clone(), weights)?;
    thread::scope(|scope| {
        let runs = probes().map(|probe| {
            let pixels: Vec<u64> = probe.into_iter().map(|byte| u64::from(byte) * 257).collect();
            scope.spawn(move || plan.peaks(&mut Twin::default(), model, Twin::input(&pixels)))
        });
        runs.into_iter().try_fold(vec![0; manifest.layers.len()], |highest, run| {
            let peaks = run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(highest.into_iter().zip(peaks).map(|(a, b)| a.max(b)).collect())
        })
    })
}
