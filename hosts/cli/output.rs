//! Files and messages that the program writes.

use anyhow::{Context, Result, ensure};
use malod_core::ServerId;
use malod_pictures::{Picture, is_input};
use malod_trial::Usage;
use serde::Serialize;
use std::{
    fmt::Display,
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

/// A file or standard output, opened before the work so that a bad path fails at once.
pub struct Output {
    path: PathBuf,
    writer: Box<dyn Write>,
}

impl Output {
    /// Opens `path`, or standard output for `-`. The file must be none of `taken`, and then joins them.
    pub fn create(path: &Path, taken: &mut Vec<PathBuf>) -> Result<Self> {
        let name = path.display();
        let writer: Box<dyn Write> = if is_stdout(path) {
            ensure!(!taken.iter().any(|other| is_stdout(other)), "only one output can go to standard output");
            Box::new(io::stdout())
        } else {
            ensure!(!is_input(path, taken), "{name}: writing here would overwrite an input or another output");
            // As in `detect --json *.jpg`.
            ensure!(!path.is_file() || Picture::open(path).is_err(), "{name}: writing here would overwrite a picture");
            Box::new(File::create(path).with_context(|| name.to_string())?)
        };
        taken.push(path.to_owned());
        Ok(Self { path: path.to_owned(), writer })
    }

    /// Writes `value` as the whole content.
    pub fn write_json(self, value: &impl Serialize) -> Result<()> {
        let mut writer = BufWriter::new(self.writer);
        let written = serde_json::to_writer_pretty(&mut writer, value).map_err(io::Error::from);
        let written = written.and_then(|()| writeln!(writer)).and_then(|()| writer.flush());
        written.with_context(|| self.path.display().to_string())
    }
}

fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Where tables go: standard output, unless one of the `taken` outputs has it.
pub fn console(taken: &[PathBuf]) -> Box<dyn Write> {
    if taken.iter().any(|path| is_stdout(path)) { Box::new(io::stderr()) } else { Box::new(io::stdout()) }
}

/// `text` on one line, with nothing in it that a terminal would obey.
pub fn printable(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.to_string().chars().map(escape).collect()
}

/// Writes progress to standard error. Losing it is no reason to stop.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}

/// Names the servers whose copy of a result was wrong.
pub fn warn_outvoted(dissenters: &[ServerId]) {
    for server in dissenters {
        note(format_args!("warning: {server} sent a wrong copy of the result, and was outvoted\n"));
    }
}

/// Prints `error` as one line, and gives the exit status that it calls for.
pub fn complain(error: &anyhow::Error) -> u8 {
    note(format_args!("error: {}\n", printable(format_args!("{error:#}"))));
    let is_abort = error.chain().any(|cause| cause.downcast_ref().is_some_and(malod_core::Error::is_abort));
    if is_abort || error.downcast_ref().is_some_and(malod_cluster::Failure::is_abort) { 3 } else { 1 }
}

/// Time and traffic in one line.
pub fn summary(usage: &Usage) -> String {
    let time = format!("{:.2} s, {:.2} CPU-s", usage.seconds, usage.cpu_seconds);
    match usage.bytes_sent() {
        0 => time,
        bytes => format!("{time}, {:.1} MB sent in {} rounds", bytes as f64 / 1e6, usage.rounds()),
    }
}
