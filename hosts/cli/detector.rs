//! A model made ready for pictures: on four servers, or in the clear.

use crate::{
    cluster::RemoteArgs,
    job::JobArgs,
    model::ModelArgs,
    output::{note, warn_outvoted},
};
use anyhow::{Context, Result};
use clap::Args;
use malod_cluster::{Client, Failure, Kind, RemoteModel};
use malod_core::{
    ServerId, Traffic,
    detector::{Detection, Event, Job, Plan},
    model::Model,
    twin::Twin,
};
use malod_pictures::Picture;
use malod_trial::{Cluster, Outcome, Recorder, Stats, Threads, cores, default_lanes};
use serde::Serialize;
use std::{
    collections::VecDeque,
    panic::resume_unwind,
    sync::{Arc, Mutex, OnceLock},
    thread,
};

#[derive(Args, Clone, Debug)]
pub struct DetectorArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub job: JobArgs,
    /// Run the same fixed-point arithmetic without secret sharing
    #[arg(long)]
    pub clear: bool,
    /// Make this server (0 to 3) corrupt a message, to show the abort
    #[arg(long, value_name = "SERVER", value_parser = server, conflicts_with = "clear")]
    tamper: Option<ServerId>,
    #[command(flatten)]
    remote: RemoteArgs,
}

impl DetectorArgs {
    /// The files that no output may overwrite.
    pub fn files(&self) -> Vec<std::path::PathBuf> {
        [self.model.files(), self.remote.files()].concat()
    }
}

fn server(text: &str) -> Result<ServerId, &'static str> {
    text.parse().ok().and_then(ServerId::new).ok_or("expected 0, 1, 2 or 3")
}

/// A detection, in the upright picture's own pixels.
#[derive(Serialize)]
pub struct Found {
    #[serde(rename = "box")]
    pub bounds: [f64; 4],
    pub label: usize,
    pub name: String,
    pub score: f64,
}

impl Found {
    /// Takes detections from the `resized` height and width to the picture's own, and names them.
    pub fn scaled(
        all: Vec<Detection>,
        resized: [usize; 2],
        size: [usize; 2],
        model: Option<&malod_models::Model>,
    ) -> Vec<Self> {
        let scale = [1, 0].map(|axis| size[axis] as f64 / resized[axis] as f64);
        let found = |Detection { bounds, label, score }| Self {
            bounds: std::array::from_fn(|corner| bounds[corner] * scale[corner % 2]),
            label,
            name: model.map_or_else(|| label.to_string(), |model| model.label(label)),
            score,
        };
        all.into_iter().map(found).collect()
    }
}

pub struct Detector {
    pub model: malod_models::Model,
    options: JobArgs,
    min_score: f64,
    backend: Backend,
}

enum Backend {
    Clear(Box<Model>),
    Trial(Box<(Mutex<Cluster>, [Model; 4])>),
    Remote(Box<Remote>),
}

struct Remote {
    client: Client,
    model: RemoteModel,
    /// Why no group could take a job. The rest of the batch does not wait for them again.
    down: OnceLock<Failure>,
}

impl Remote {
    fn detect(&self, job: &Job, pixels: &[u64], on_stage: &dyn Fn(&str)) -> Result<Outcome> {
        self.down.get().cloned().map_or(Ok(()), Err).context("not tried")?;
        let result = self.client.detect(&self.model, job, pixels, on_stage);
        if let Err(failure @ Failure { kind: Kind::Down, .. }) = &result {
            self.down.get_or_init(|| failure.clone());
        }
        Ok(result?)
    }
}

impl Detector {
    /// Loads the model and shares it. `min_score` applies unless the user gave one.
    pub fn start(args: &DetectorArgs, min_score: f64) -> Result<Self> {
        if args.job.reveal.is_some() && !args.clear {
            note("The servers will see the candidate regions, if the model has any.\n");
        }
        if let Some((client, remote, model)) = args.remote.connect(&args.model.model)? {
            return Ok(Self {
                model,
                options: args.job.clone(),
                min_score,
                backend: Backend::Remote(Remote { client, model: remote, down: OnceLock::new() }.into()),
            });
        }
        let mut model = args.model.load()?;
        let weights = std::mem::take(&mut model.weights);
        let backend = if args.clear {
            note("Computing in the clear: nothing is secret-shared.\n");
            Backend::Clear(Model::from_clear(model.manifest.clone(), &weights)?.into())
        } else {
            note("This is a trial: all four servers run inside this process, so it holds every share.\n");
            let mut cluster = Cluster::new(default_lanes(), args.tamper)?;
            let models = cluster.share_model(&model.manifest, &weights)?;
            Backend::Trial((cluster.into(), models).into())
        };
        Ok(Self { model, options: args.job.clone(), min_score, backend })
    }

    /// How many pictures are worth running at once.
    pub fn width(&self) -> usize {
        if let Backend::Remote(remote) = &self.backend { remote.model.groups() } else { 1 }
    }

    /// Tells a cluster's model from those of other pushes.
    pub fn push_id(&self) -> Option<[u8; 16]> {
        if let Backend::Remote(remote) = &self.backend { Some(remote.model.id()) } else { None }
    }

    /// Runs `work` on [`width`](Self::width) inputs at once, and gives the results to `finish` in order.
    pub fn batch<I: Send, T: Send>(
        &self,
        mut inputs: impl Iterator<Item = I>,
        work: impl Fn(I) -> T + Sync,
        mut finish: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            let mut running = VecDeque::new();
            loop {
                running.extend(inputs.by_ref().take(self.width() - running.len()).map(|i| scope.spawn(|| work(i))));
                let Some(oldest) = running.pop_front() else { return Ok(()) };
                finish(oldest.join().unwrap_or_else(|panic| resume_unwind(panic)))?;
            }
        })
    }

    /// The objects in `picture`, best first. `on_stage` hears each stage begin.
    pub fn detect(&self, picture: &Picture, on_stage: &(dyn Fn(&str) + Sync)) -> Result<(Vec<Found>, Stats)> {
        let job = self.job(picture.height(), picture.width())?;
        let resize = if self.model.manifest.architecture.antialiases() { Picture::filtered } else { Picture::resized };
        let pixels: Vec<u64> = resize(picture, job.height, job.width).into_iter().map(u64::from).collect();
        let outcome = self.run(&job, &pixels, on_stage)?;
        warn_outvoted(&outcome.dissenters);
        let (resized, size) = ([job.height, job.width], [picture.height(), picture.width()]);
        Ok((Found::scaled(outcome.detections, resized, size, Some(&self.model)), outcome.stats))
    }

    /// The job for a picture of this size, if that is within the limits.
    fn job(&self, height: usize, width: usize) -> Result<Job> {
        let job = self.options.job(&self.model, height, width, self.min_score);
        job.check()?;
        Ok(job)
    }

    /// Runs `job` on pixels of its size.
    fn run(&self, job: &Job, pixels: &[u64], on_stage: &(dyn Fn(&str) + Sync)) -> Result<Outcome> {
        match &self.backend {
            Backend::Clear(model) => in_the_clear(model, job, pixels, on_stage),
            Backend::Remote(remote) => remote.detect(job, pixels, on_stage),
            Backend::Trial(trial) => {
                let (mut cluster, models) = (trial.0.lock().expect("a panic ends the program"), &trial.1);
                cluster.detect(models, job.clone(), pixels, on_stage).context("the job was aborted")
            }
        }
    }
}

fn in_the_clear(model: &Model, job: &Job, pixels: &[u64], on_stage: &dyn Fn(&str)) -> Result<Outcome> {
    let (mut twin, mut recorder) = (Twin::new(Arc::new(Threads), cores()), Recorder::start());
    let result = Plan::new(model.manifest(), job)?.run(&mut twin, model, Twin::input(pixels), &mut |event| {
        if let Event::Stage(stage) = event {
            on_stage(&stage.to_string());
            recorder.begin(stage.to_string(), Traffic::default());
        }
    })?;
    let detections = Detection::decode(Twin::values(&result)?);
    Ok(Outcome { detections, dissenters: Vec::new(), stats: Recorder::finish([(recorder, Traffic::default())]) })
}
