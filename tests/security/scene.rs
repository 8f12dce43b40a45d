//! A tiny detector, and whole jobs on it with every link recorded.

use crate::recording::{Recorder, Round};
use malod_core::{
    Distance, Link, Result, ServerId, client,
    detector::{self, Job, PIXEL_BYTES, Plan},
    fixed::encode,
    model::{Manifest, Model},
    rand_core::{Rng, SeedableRng},
    twin::Twin,
};
use malod_trial::Servers;
use rand_chacha::ChaCha20Rng;
use std::{iter, time::Duration};

pub struct Scene {
    pub job: Job,
    pub distance: Distance,
    manifest: Manifest,
    weights: Vec<u64>,
    models: [Model; 4],
}

pub struct Run {
    pub outputs: [Result<Vec<u8>>; 4],
    pub rounds: [Vec<Round>; 4],
}

impl Scene {
    /// `adjust` may change the job and the model, which is a Faster R-CNN.
    pub fn new(adjust: impl FnOnce(&mut Job, &mut Manifest)) -> Self {
        let (mut job, mut manifest) =
            (Job { proposals: 6, min_score: 0.05, ..Job::new(32, 32) }, detector::tiny_detector());
        adjust(&mut job, &mut manifest);
        let mut rng = ChaCha20Rng::seed_from_u64(0);
        let mut weights = Vec::new();
        for layer in &manifest.layers {
            let inputs = (layer.weights() / layer.outputs) as f64;
            // The trunk's weights are positive, so that its layers of one channel stay alive.
            let (low, high) =
                if layer.name.contains("body") { (0.0, 1.0 / inputs) } else { (-inputs.powf(-0.5), inputs.powf(-0.5)) };
            let draws = iter::repeat_with(|| f64::from(rng.next_u32()) / f64::from(u32::MAX));
            weights.extend(draws.take(layer.values()).map(|draw| encode(low + draw * (high - low))));
        }
        let parcels = manifest.share(&weights, &mut rng).unwrap();
        let models = parcels.map(|parcel| Model::from_parcel(manifest.clone(), &parcel).unwrap());
        Self { job, distance: Distance::Near, manifest, weights, models }
    }

    /// Makes a scene's model a DETR, with six cells to attend to.
    pub fn detr(job: &mut Job, manifest: &mut Manifest) {
        (job.height, job.width, *manifest) = (33, 65, detector::tiny_detr());
    }

    /// A picture from each value's index to its brightness.
    pub fn picture(&self, brightness: impl Fn(u64) -> u64) -> Vec<u64> {
        (0..self.job.pixels() as u64).map(|index| brightness(index) & 0xffff).collect()
    }

    /// Many shapes in middling colours.
    pub fn crowd(&self) -> Vec<u64> {
        self.picture(|index| 20_000 + (index / 12).pow(3) * (1 + index % 3) * 977 % 20_000)
    }

    /// The twin's result.
    pub fn in_the_clear(&self, picture: &[u64]) -> Result<Vec<u64>> {
        let (model, plan) =
            (Model::from_clear(self.manifest.clone(), &self.weights)?, Plan::new(&self.manifest, &self.job)?);
        let result = plan.run(&mut Twin::default(), &model, Twin::input(picture), &mut |_| ())?;
        Ok(Twin::values(&result)?.to_vec())
    }

    /// One job. The recording shows what each server meant to send, before `wrap` has its say.
    pub fn run(&self, seed: u64, picture: &[u64], wrap: impl Fn(ServerId, Box<dyn Link>) -> Box<dyn Link>) -> Run {
        let parcels = client::share(picture, PIXEL_BYTES, &mut ChaCha20Rng::seed_from_u64(!seed));
        let recorder = Recorder::default();
        let servers = Servers {
            distance: self.distance,
            timeout: Duration::from_secs(60),
            job: &self.job.to_bytes(&self.manifest),
            wrap: &|id, link| recorder.wrap(id, wrap(id, link)),
            ..Servers::default()
        };
        let outputs = servers.run(seed, |server| {
            let own = server.id().index();
            detector::detect(server, &self.models[own], &self.job, &parcels[own], &mut |_, _| ())
        });
        Run { outputs, rounds: recorder.finish() }
    }

    pub fn honest_run(&self, seed: u64, picture: &[u64]) -> Run {
        let run = self.run(seed, picture, |_, link| link);
        assert!(run.outputs.iter().all(Result::is_ok), "{:?}", run.outputs.map(Result::err));
        run
    }

    /// What the client makes of the outputs.
    pub fn open(&self, outputs: &[Result<Vec<u8>>; 4]) -> Result<client::Opened> {
        client::open(outputs.each_ref().map(|output| output.as_deref().ok()), detector::output_len(&self.manifest))
    }
}
