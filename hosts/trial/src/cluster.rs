//! The four servers, with the model's owner and the client beside them.

use crate::{Damage, Fault, Recorder, Servers, Stats, first_cause, threads::on_four};
use malod_core::{
    Link, Message, Result, ServerId, client,
    detector::{self, Detection, Job, PIXEL_BYTES},
    model::{Manifest, Model},
    rand_core::{Rng, SeedableRng},
};
use rand_chacha::ChaCha20Rng;
use std::io;

/// Four servers that run one job after another, each with fresh keys.
pub struct Cluster {
    lanes: usize,
    cheat: Option<ServerId>,
    rng: ChaCha20Rng,
}

/// What the client gets from a detection.
pub struct Outcome {
    /// Best first, in the resized picture's pixels.
    pub detections: Vec<Detection>,
    /// Servers whose copy of the result was outvoted.
    pub dissenters: Vec<ServerId>,
    /// What the servers used.
    pub stats: Stats,
}

impl Cluster {
    /// Seeds itself from the operating system. The link of `cheat` will flip one bit in each job's first ReLU.
    pub fn new(lanes: usize, cheat: Option<ServerId>) -> io::Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(io::Error::other)?;
        Ok(Self { lanes, cheat, rng: ChaCha20Rng::from_seed(seed) })
    }

    /// Shares a model's flat weights, for any number of jobs.
    pub fn share_model(&mut self, manifest: &Manifest, weights: &[u64]) -> Result<[Model; 4]> {
        let parcels = manifest.share(weights, &mut self.rng)?;
        first_cause(on_four(parcels, |parcel| Model::from_parcel(manifest.clone(), &parcel)))
    }

    /// Shares `pixels`, runs `job` under a fresh nonce and opens the result. `on_stage` hears each stage begin.
    pub fn detect(
        &mut self,
        models: &[Model; 4],
        mut job: Job,
        pixels: &[u64],
        on_stage: &(dyn Fn(&str) + Sync),
    ) -> Result<Outcome> {
        self.rng.fill_bytes(&mut job.nonce);
        let manifest = models[0].manifest();
        let parcels = client::share(pixels, PIXEL_BYTES, &mut self.rng);
        let (cheat, fault) = (self.cheat, Fault::new(Message::And, 0, Damage::Flip { byte: 0, mask: 1 }));
        let wrap = |id, link: Box<dyn Link>| if Some(id) == cheat { fault.wrap(link) } else { link };
        let servers = Servers { lanes: self.lanes, job: &job.to_bytes(manifest), wrap: &wrap, ..Servers::default() };
        let start = Recorder::start();
        let results = first_cause(servers.run_with(&mut self.rng, |server| {
            let (index, mut recorder) = (server.id().index(), start.clone());
            let output = detector::detect(server, &models[index], &job, &parcels[index], &mut |stage, traffic| {
                let name = stage.to_string();
                if index == 0 {
                    on_stage(&name);
                }
                recorder.begin(name, traffic);
            })?;
            Ok((output, (recorder, server.traffic())))
        }))?;
        let stats = Recorder::finish(results.each_ref().map(|(_, record)| record.clone()));
        let outputs = results.each_ref().map(|(output, _)| Some(&output[..]));
        let opened = client::open(outputs, detector::output_len(manifest))?;
        Ok(Outcome { detections: Detection::decode(&opened.values), dissenters: opened.dissenters, stats })
    }
}
