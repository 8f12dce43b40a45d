//! The options that shape a job.

use clap::{Args, ValueEnum, builder::RangedU64ValueParser};
use malod_core::{
    detector::Job,
    frame::{Name, Order},
    ops::MAX_SIDE,
};
use malod_models::Model;

#[derive(Args, Clone, Debug)]
pub struct JobArgs {
    /// Resize the shorter side to N pixels [default: the model's, else 800]
    #[arg(long, value_name = "N", value_parser = side())]
    min_size: Option<usize>,
    /// Keep the longer side within N pixels [default: the model's, else 1333]
    #[arg(long, value_name = "N", value_parser = side())]
    max_size: Option<usize>,
    /// Examine up to N regions [default: the model's, else 1000]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=Job::MAX_PROPOSALS as u64))]
    proposals: Option<usize>,
    /// Keep detections that score above S, from 0 to 1 [default: 0.5; eval: 0.05]
    #[arg(long, value_name = "S", value_parser = score)]
    min_score: Option<f64>,
    /// Let the servers see something, to save time
    #[arg(long, value_name = "WHAT")]
    pub reveal: Option<Reveal>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Reveal {
    /// The candidate boxes, but not their scores or classes
    Regions,
}

impl JobArgs {
    /// The job for a picture of this size, with `min_score` unless the user gave one.
    pub fn job(&self, model: &Model, height: usize, width: usize, min_score: f64) -> Job {
        let settings = &model.settings;
        let (min_size, max_size) =
            (self.min_size.unwrap_or(settings.min_size), self.max_size.unwrap_or(settings.max_size));
        let [height, width] = model.manifest.architecture.resized([height, width], min_size, max_size);
        Job {
            proposals: self.proposals.unwrap_or(settings.proposals),
            min_score: self.min_score.unwrap_or(min_score),
            reveal_regions: self.reveal == Some(Reveal::Regions),
            ..Job::new(height, width)
        }
    }

    /// The same choices, for a camera whose frames the servers resize.
    pub fn order(&self, model: &Model, name: Name, viewer: [u8; 32], min_score: f64) -> anyhow::Result<Order> {
        let (settings, job) = (&model.settings, self.job(model, 1, 1, min_score));
        Ok(Order {
            model: name,
            viewer,
            min_score: job.min_score,
            min_size: self.min_size.unwrap_or(settings.min_size).try_into()?,
            max_size: self.max_size.unwrap_or(settings.max_size).try_into()?,
            proposals: job.proposals.try_into()?,
            reveal_regions: job.reveal_regions.into(),
        })
    }
}

/// Parses WIDTHxHEIGHT.
pub fn size(text: &str) -> Result<[usize; 2], &'static str> {
    let side = |text: &str| text.parse::<usize>().ok().filter(|&side| side > 0);
    let sides = text.split_once('x').and_then(|(width, height)| Some([side(width)?, side(height)?]));
    sides.ok_or("expected a size such as 640x480")
}

fn side() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=MAX_SIDE as u64)
}

fn score(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|score| (0.0..=1.0).contains(score)).ok_or("expected a number from 0 to 1")
}
