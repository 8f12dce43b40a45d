//! `malod detect`.

use crate::{
    detector::{Detector, DetectorArgs},
    output::{Output, complain, console, note, printable, summary},
    report::{self, Entry},
};
use anyhow::{Context, Result};
use clap::Args;
use malod_pictures::{Picture, expand, output_names};
use malod_trial::Stats;
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

/// The score that a detection needs unless the user says otherwise.
pub const MIN_SCORE: f64 = 0.5;

#[derive(Args)]
pub struct DetectArgs {
    /// JPEG, PNG, WebP, TIFF or BMP files, or folders of them
    #[arg(required = true, value_name = "PICTURE_OR_FOLDER")]
    pictures: Vec<PathBuf>,
    #[command(flatten)]
    detector: DetectorArgs,
    /// Write the detections as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write each picture with labelled boxes into this folder
    #[arg(long, value_name = "FOLDER")]
    draw: Option<PathBuf>,
    /// Write each job's time and traffic as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

pub fn run(args: &DetectArgs) -> Result<ExitCode> {
    let inputs = expand(&args.pictures);
    let paths = inputs.iter().map(|input| input.as_ref().unwrap_or_else(|error| &error.path).clone());
    let mut taken: Vec<_> = paths.chain(args.detector.files()).collect();
    let detector = Detector::start(&args.detector, MIN_SCORE)?;
    if let Some(folder) = &args.draw {
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    }
    let mut create = |path: &Option<PathBuf>| path.as_ref().map(|path| Output::create(path, &mut taken)).transpose();
    let (json, stats) = (create(&args.json)?, create(&args.stats)?);
    let drawings = args.draw.as_ref().map(|folder| output_names(&taken, folder)).unwrap_or_default();

    let mut batch = Batch { detector, console: console(&taken), stats: Vec::new() };
    let (mut entries, mut status, count) = (Vec::new(), 0, inputs.len());
    for (index, (input, path)) in inputs.into_iter().zip(&taken).enumerate() {
        let mut entry = Entry { image: path.display().to_string(), ..Entry::default() };
        let (position, drawing) = (format!("[{}/{count}]", index + 1), drawings.get(index).map(PathBuf::as_path));
        let picture = input.and_then(Picture::open).map_err(anyhow::Error::from);
        if let Err(error) = picture.and_then(|picture| batch.process(&picture, &position, drawing, &mut entry)) {
            status = status.max(complain(&error));
            entry.error = entry.detections.is_none().then(|| format!("{error:#}"));
        }
        entries.push(entry);
    }
    json.map(|output| output.write_json(&entries)).transpose()?;
    stats.map(|output| output.write_json(&batch.stats)).transpose()?;
    Ok(status.into())
}

struct Batch {
    detector: Detector,
    console: Box<dyn Write>,
    stats: Vec<Stats>,
}

impl Batch {
    /// Detects, draws and prints, filling `entry` in as far as it gets.
    fn process(&mut self, picture: &Picture, position: &str, drawing: Option<&Path>, entry: &mut Entry) -> Result<()> {
        (entry.width, entry.height) = (Some(picture.width()), Some(picture.height()));
        note(format_args!("{position} sharing"));
        let result = self.detector.detect(picture, &|stage| note(format_args!(" > {stage}")));
        note('\n');
        let (detections, stats) = result.with_context(|| entry.image.clone())?;
        let (detections, usage) = (entry.detections.insert(detections), summary(&stats.total));
        self.stats.push(stats);
        // A closed pipe, as after `head`, should not cost the files.
        let _ = writeln!(self.console, "{}: {usage}", printable(&entry.image));
        let _ = report::table(&mut self.console, detections);
        if let Some(path) = drawing {
            report::draw(picture, detections, path)?;
            let _ = writeln!(self.console, "  drawn in {}", printable(path.display()));
        }
        Ok(())
    }
}
