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

    let (mut console, count) = (console(&taken), inputs.len());
    let (mut entries, mut all_stats, mut status) = (Vec::new(), Vec::new(), 0);
    let work = |(index, input): (usize, Result<_, _>)| {
        let mut entry = Entry { image: taken[index].display().to_string(), ..Entry::default() };
        let position = format!("[{}/{count}]", index + 1);
        let picture = input.and_then(Picture::open).map_err(anyhow::Error::from);
        let result = picture.and_then(|picture| Ok((detect(&detector, &picture, &position, &mut entry)?, picture)));
        (entry, result)
    };
    detector.batch(inputs.into_iter().enumerate(), work, |(mut entry, result)| {
        let shown = result.and_then(|(stats, picture)| {
            let usage = summary(&stats.total);
            all_stats.push(stats);
            show(&mut console, &entry, &usage, drawings.get(entries.len()).map(|path| (&picture, path.as_path())))
        });
        if let Err(error) = shown {
            status = status.max(complain(&error));
            entry.error = entry.detections.is_none().then(|| format!("{error:#}"));
        }
        entries.push(entry);
        Ok(())
    })?;
    json.map(|output| output.write_json(&entries)).transpose()?;
    stats.map(|output| output.write_json(&all_stats)).transpose()?;
    Ok(status.into())
}

/// Detects with live progress, filling `entry` in as far as it gets. Pictures that run at once get a line a stage.
fn detect(detector: &Detector, picture: &Picture, position: &str, entry: &mut Entry) -> Result<Stats> {
    (entry.width, entry.height) = (Some(picture.width()), Some(picture.height()));
    let result = if detector.width() > 1 {
        detector.detect(picture, &|stage| note(format_args!("{position} {stage}\n")))
    } else {
        note(format_args!("{position} sharing"));
        let result = detector.detect(picture, &|stage| note(format_args!(" > {stage}")));
        note('\n');
        result
    };
    let (detections, stats) = result.with_context(|| entry.image.clone())?;
    entry.detections = Some(detections);
    Ok(stats)
}

/// Prints a picture's detections, and draws them.
fn show(console: &mut dyn Write, entry: &Entry, usage: &str, drawing: Option<(&Picture, &Path)>) -> Result<()> {
    let detections = entry.detections.as_deref().unwrap_or_default();
    // A closed pipe, as after `head`, should not cost the files.
    let _ = writeln!(console, "{}: {usage}", printable(&entry.image));
    let _ = report::table(console, detections);
    if let Some((picture, path)) = drawing {
        report::draw(picture, detections, path)?;
        let _ = writeln!(console, "  drawn in {}", printable(path.display()));
    }
    Ok(())
}
