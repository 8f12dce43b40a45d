//! Finished pictures, kept on disk so that an interrupted evaluation can resume.
//!
//! The file is JSON lines: a header with the format's version and the run's identity, then one line a picture.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use crate::{Detection, Image};

const VERSION: u32 = 1;

/// An append-only record of detections, locked while it is open.
pub struct Journal {
    path: PathBuf,
    file: File,
    done: HashMap<String, Vec<Detection>>,
}

impl Journal {
    /// Opens or creates the journal at `path`. `run` names all that decides the detections, bar the pictures.
    ///
    /// A file that belongs to another run or version, or is no journal, is refused and left as it is.
    pub fn open(path: &Path, run: &str) -> Result<Self> {
        Self::load(path, run).with_context(|| format!("{path:?}"))
    }

    fn load(path: &Path, run: &str) -> Result<Self> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.try_lock().context("another evaluation is using this journal")?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let header = line(&json!({ "malod_eval_journal": VERSION, "run": run }))?;
        if header.starts_with(&bytes) {
            file.write_all(&header[bytes.len()..])?;
            bytes.clone_from(&header);
        }
        ensure!(
            bytes.starts_with(&header),
            "not a journal of this model, data set and options; remove it or name another"
        );
        let (mut done, mut sound) = (HashMap::new(), header.len());
        for entry in bytes[sound..].split_inclusive(|&byte| byte == b'\n').take_while(|entry| entry.ends_with(b"\n")) {
            let Ok((stamp, found)) = serde_json::from_slice(entry) else { break };
            done.insert(stamp, found);
            sound += entry.len();
        }
        // Drop whatever an interruption left half written.
        file.set_len(sound as u64)?;
        file.seek(std::io::SeekFrom::End(0))?;
        Ok(Self { path: path.to_owned(), file, done })
    }

    /// The detections recorded for `image`, unless its file has changed since.
    pub fn get(&self, image: &Image) -> Option<&[Detection]> {
        self.done.get(&stamp(image)).map(Vec::as_slice)
    }

    /// Records the detections of `image`.
    pub fn record(&mut self, image: &Image, found: &[Detection]) -> Result<()> {
        let stamp = stamp(image);
        self.file.write_all(&line(&(&stamp, found))?).with_context(|| format!("{:?}", self.path))?;
        self.done.insert(stamp, found.to_vec());
        Ok(())
    }

    /// Deletes the journal of a finished run.
    pub fn remove(self) -> Result<()> {
        drop(self.file);
        std::fs::remove_file(&self.path).with_context(|| format!("{:?}", self.path))
    }
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(value)? + "\n").into_bytes())
}

/// Identifies a picture by its place, length and time of change.
fn stamp(image: &Image) -> String {
    let version =
        |file: Metadata| Some((file.len(), file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()));
    let (length, changed) = image.path.metadata().ok().and_then(version).unwrap_or_default();
    format!("{length} {changed} {}", image.path.canonicalize().as_ref().unwrap_or(&image.path).display())
}
