//! `malod eval`.

use crate::{
    detector::{Detector, DetectorArgs, Found},
    output::{Output, complain, console, note, printable},
    report,
};
use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use malod_eval::{Dataset, Detection, Image, Journal, Report, Scores, coco_results, evaluate, match_classes};
use malod_pictures::{Picture, is_input, output_names};
use malod_trial::Stats;
use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

/// Low, because average precision also counts the doubtful detections.
const MIN_SCORE: f64 = 0.05;

#[derive(Args)]
pub struct EvalArgs {
    /// A COCO annotation file, a folder with annotations.json and images/, or a Pascal VOC folder or split list
    dataset: PathBuf,
    /// Where the pictures are, if not in the usual place
    #[arg(long, value_name = "FOLDER")]
    images: Option<PathBuf>,
    #[command(flatten)]
    detector: DetectorArgs,
    /// Write the scores as JSON; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the detections as COCO results, for pycocotools
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Write each picture with labelled boxes into this folder
    #[arg(long, value_name = "FOLDER")]
    draw: Option<PathBuf>,
    /// Write each job's time and traffic as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Keep finished pictures here until the run ends [default: malod-eval-ID.journal]
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
}

pub fn run(args: &EvalArgs) -> Result<ExitCode> {
    let set = Dataset::open(&args.dataset, args.images.as_deref())?;
    let pictures = set.images.iter().map(|image| image.path.clone());
    let mut taken: Vec<_> = pictures.chain(set.sources.clone()).chain(args.detector.files()).collect();
    let detector = Detector::start(&args.detector, MIN_SCORE)?;
    let classes = classes(&detector, &set).with_context(|| args.dataset.display().to_string())?;

    let identity = identity(args, &detector, &set)?;
    let journal_path = args.journal.clone().unwrap_or_else(|| format!("malod-eval-{identity}.journal").into());
    ensure!(!is_input(&journal_path, &taken), "{}: writing here would overwrite an input", journal_path.display());
    let journal = Journal::open(&journal_path, &identity)?;
    taken.push(journal_path);
    if let Some(folder) = &args.draw {
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    }
    let mut create = |path: &Option<PathBuf>| path.as_ref().map(|path| Output::create(path, &mut taken)).transpose();
    let (json, results, stats) = (create(&args.json)?, create(&args.results)?, create(&args.stats)?);
    let drawings = args.draw.as_ref().map(|folder| output_names(&taken, folder)).unwrap_or_default();

    let mut run = Run { detector: &detector, classes, journal, stats: Vec::new() };
    let found = run.all(&set, &drawings)?;
    let report = evaluate(&set, &found, |category| run.classes.contains(&Some(category)));
    let report = report.context("no object of the model's classes to find")?;
    // A closed pipe, as after `head`, should not cost the files.
    let _ = table(&mut console(&taken), &report);
    json.map(|output| output.write_json(&report)).transpose()?;
    results.map(|output| output.write_json(&coco_results(&set, &found))).transpose()?;
    stats.map(|output| output.write_json(&run.stats)).transpose()?;
    run.journal.remove()?;
    Ok(ExitCode::SUCCESS)
}

/// The data set's category for each of the model's labels. Says which categories are left out.
fn classes(detector: &Detector, set: &Dataset) -> Result<Vec<Option<usize>>> {
    let labels = &detector.model.settings.labels;
    let classes = match_classes(labels, &set.categories);
    let (known, unknown): (Vec<_>, Vec<_>) = set.categories_in_use().partition(|&c| classes.contains(&Some(c)));
    let unknown = unknown.iter().map(|&c| set.categories[c].name.as_str()).collect::<Vec<_>>().join(", ");
    if known.is_empty() {
        bail!("the model has no label for any class with objects here ({unknown}); name its labels with --settings");
    }
    if !unknown.is_empty() {
        note(format_args!("Left out, as the model has no such label: {}\n", printable(unknown)));
    }
    Ok(classes)
}

/// A digest of all that decides a picture's journal entry, bar the picture.
fn identity(args: &EvalArgs, detector: &Detector, set: &Dataset) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    format!("{} {:?} {:?}", env!("CARGO_PKG_VERSION"), args.detector, set.categories).hash(&mut hasher);
    (args.dataset.canonicalize()?, detector.push_id()).hash(&mut hasher);
    for file in args.detector.model.files().iter().filter(|file| file.is_file()) {
        fs::read(file).with_context(|| file.display().to_string())?.hash(&mut hasher);
    }
    Ok(format!("{:016x}", hasher.finish()))
}

struct Run<'a> {
    detector: &'a Detector,
    classes: Vec<Option<usize>>,
    journal: Journal,
    stats: Vec<Stats>,
}

impl Run<'_> {
    /// Every image's detections. A bad picture lets the rest finish, but a score without it would mislead.
    fn all(&mut self, set: &Dataset, drawings: &[PathBuf]) -> Result<Vec<Vec<Detection>>> {
        let count = set.images.len();
        let todo: Vec<_> = (0..count).filter(|&index| self.journal.get(&set.images[index]).is_none()).collect();
        let resumed = count - todo.len();
        if resumed > 0 {
            note(format_args!("Resuming: {resumed} of {count} pictures are already done.\n"));
        }
        let (start, detector) = (Instant::now(), self.detector);
        let work = |(done, &index): (usize, &usize)| {
            let picture = Picture::open(&set.images[index].path);
            (done, index, picture.map(|picture| (detector.detect(&picture, &|_| ()), picture)))
        };
        detector.batch((1..).zip(&todo), work, |(done, index, result)| {
            let image = &set.images[index];
            match result {
                Ok((found, picture)) => self.one(image, &picture, found, drawings.get(index).map(PathBuf::as_path))?,
                Err(error) => {
                    complain(&error.into());
                    return Ok(());
                }
            }
            let left = start.elapsed().mul_f64((todo.len() - done) as f64 / self.stats.len() as f64).as_secs();
            let left = format!("{}:{:02}:{:02}", left / 3600, left / 60 % 60, left % 60);
            note(format_args!("[{}/{count}] {}, {left} left\n", resumed + done, printable(image.path.display())));
            Ok(())
        })?;
        let found: Vec<_> = set.images.iter().filter_map(|image| self.journal.get(image)).map(<[_]>::to_vec).collect();
        let missing = count - found.len();
        ensure!(missing == 0, "{missing} of {count} pictures could not be read; fix that and run again to resume");
        Ok(found)
    }

    fn one(
        &mut self,
        image: &Image,
        picture: &Picture,
        found: Result<(Vec<Found>, Stats)>,
        drawing: Option<&Path>,
    ) -> Result<()> {
        let name = printable(image.path.display());
        let size @ [width, height] = [picture.width() as f64, picture.height() as f64];
        if let Some([w, h]) = image.size.filter(|&stated| stated != size && stated != [0.0; 2]) {
            note(format_args!("warning: {name} is {width}x{height} upright, but was annotated as {w}x{h}\n"));
        }
        let (found, stats) = found.context(name)?;
        self.stats.push(stats);
        drawing.map(|path| report::draw(picture, &found, path)).transpose()?;
        let detection = |&Found { bounds: [x1, y1, x2, y2], label, score, .. }: &Found| {
            Some(Detection { category: (*self.classes.get(label)?)?, bbox: [x1, y1, x2 - x1, y2 - y1], score })
        };
        self.journal.record(image, &found.iter().filter_map(detection).collect::<Vec<_>>())
    }
}

fn table(console: &mut dyn Write, report: &Report) -> io::Result<()> {
    let classes = report.classes.iter().map(|class| (printable(&class.name), class.objects, class.scores));
    let all = ("all".to_owned(), report.classes.iter().map(|class| class.objects).sum(), report.scores);
    writeln!(console, "    AP    AP50    AP75  objects  class")?;
    for (name, objects, Scores { ap, ap50, ap75 }) in classes.chain([all]) {
        writeln!(console, "{ap:.4}  {ap50:.4}  {ap75:.4}  {objects:7}  {name}")?;
    }
    Ok(())
}
