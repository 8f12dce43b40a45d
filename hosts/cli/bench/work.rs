//! What the servers of a benchmark are given, and what they do with it.

use anyhow::Result;
use malod_core::{
    Server,
    client::{Parcel, share},
    detector::{self, Job, PIXEL_BYTES, Plan},
    model::{Manifest, Model},
    ops::{self, Filters, Method},
    rand_core::CryptoRng,
};
use malod_trial::Recorder;
use serde::{Deserialize, Serialize};

pub const TRUNK_SIDE: usize = 224;
const MAP: [usize; 3] = [56, 56, 256];
const FILTERS: [usize; 4] = [256, 3, 3, 256];
const RELUS: usize = 4_000_000;

#[derive(Clone, Serialize, Deserialize)]
pub enum Work {
    Trunk(Manifest),
    Conv,
    Relu,
    Detect(Manifest, Job),
}

/// The part that is timed.
pub type Timed<'a> = Box<dyn FnOnce(&mut Server, &mut Recorder) -> malod_core::Result<()> + 'a>;

impl Work {
    /// What the servers agree on.
    pub fn header(&self) -> Vec<u8> {
        if let Self::Detect(manifest, job) = self { job.to_bytes(manifest) } else { b"bench".into() }
    }

    /// Two inputs for each server: weights, and what they are applied to.
    pub fn inputs(&self, rng: &mut impl CryptoRng) -> Result<[[Parcel; 4]; 2]> {
        let (weights, len, bytes_each) = match self {
            Self::Trunk(manifest) => {
                (manifest.share(&noise(manifest.values()), rng)?, 3 * TRUNK_SIDE * TRUNK_SIDE, PIXEL_BYTES)
            }
            Self::Detect(manifest, job) => (manifest.share(&noise(manifest.values()), rng)?, job.pixels(), PIXEL_BYTES),
            Self::Conv => (share(&noise(FILTERS.iter().product()), 8, rng), MAP.iter().product(), 8),
            Self::Relu => (share(&[], 8, rng), RELUS, 8),
        };
        Ok([weights, share(&noise(len), bytes_each, rng)])
    }

    /// Does what happens once for all jobs, such as packing the weights.
    pub fn prepare(&self, server: &mut Server, [weights, x]: [Parcel; 2]) -> Result<Timed<'_>> {
        Ok(match self {
            Self::Trunk(manifest) => {
                let plan = Plan::trunk(manifest, TRUNK_SIDE, TRUNK_SIDE)?;
                let model = Model::from_parcel(manifest.clone(), &weights)?;
                Box::new(move |server, _| {
                    model.compare_copies(server)?;
                    let pixels = server.input(&x)?;
                    plan.run(server, &model, pixels, &mut |_| ()).map(drop)
                })
            }
            Self::Detect(manifest, job) => {
                let model = Model::from_parcel(manifest.clone(), &weights)?;
                Box::new(move |server, recorder| {
                    let mut on_stage = |stage: detector::Stage, traffic| recorder.begin(stage.to_string(), traffic);
                    detector::detect(server, &model, job, &x, &mut on_stage).map(drop)
                })
            }
            Self::Conv => {
                let (weights, x) = (server.input(&weights)?.reshape(&FILTERS)?, server.input(&x)?.reshape(&MAP)?);
                let filters = Filters::new(&weights, &weights.gather(&FILTERS[..1], |i| i)?, Method::Winograd)?;
                Box::new(move |server, _| ops::convolve(server, &x, &filters, 1, 1, 32).map(drop))
            }
            Self::Relu => {
                let mut x = server.input(&x)?;
                Box::new(move |server, _| ops::relu_in_place(server, &mut x, 32))
            }
        })
    }
}

/// Scattered 16-bit values.
pub fn noise(len: usize) -> Vec<u64> {
    (0..len as u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48).collect()
}
