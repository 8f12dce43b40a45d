//! A labelled data set, whatever its format on disk.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::{coco, voc};

/// Pictures with their true objects.
#[derive(Debug, PartialEq)]
pub struct Dataset {
    /// Sorted by id, which is how pycocotools breaks ties between scores.
    pub images: Vec<Image>,
    /// The classes that objects and detections index.
    pub categories: Vec<Category>,
    /// The annotation files that were read.
    pub sources: Vec<PathBuf>,
}

/// An identifier, kept as the data set wrote it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub enum Id {
    /// COCO's own kind.
    Number(i64),
    /// VOC's kind, and some labelling tools'.
    Text(String),
}

impl TryFrom<Value> for Id {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        // Data frames write 1 as 1.0.
        let whole = value.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 1e15).map(|x| x as i64);
        let id = value.as_i64().or(whole).map(Self::Number).or(value.as_str().map(|text| Self::Text(text.into())));
        id.ok_or("an id must be a whole number or a string")
    }
}

/// A class of objects.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Category {
    /// Its id in the data set.
    pub id: Id,
    /// Its name in the data set.
    pub name: String,
}

/// One labelled picture.
#[derive(Debug, PartialEq)]
pub struct Image {
    /// Its id in the data set.
    pub id: Id,
    /// Its file.
    pub path: PathBuf,
    /// The width and height that the boxes refer to, if stated.
    pub size: Option<[f64; 2]>,
    /// What it shows.
    pub objects: Vec<Object>,
}

/// One true object.
#[derive(Debug, PartialEq)]
pub struct Object {
    /// An index into [`Dataset::categories`].
    pub category: usize,
    /// `[x, y, width, height]` in pixels.
    pub bbox: [f64; 4],
    /// A COCO crowd: it need not be found, and excuses any detections inside it.
    pub crowd: bool,
    /// A VOC difficult object: it need not be found, and excuses one detection.
    pub difficult: bool,
}

impl Object {
    /// Whether missing it costs recall.
    pub(crate) fn is_required(&self) -> bool {
        !self.crowd && !self.difficult
    }
}

/// One detected object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    /// An index into [`Dataset::categories`].
    pub category: usize,
    /// `[x, y, width, height]` in pixels.
    pub bbox: [f64; 4],
    /// The detector's confidence.
    pub score: f64,
}

impl Dataset {
    /// Reads a COCO annotation file, a folder with `annotations.json`, a VOC folder, or a VOC split's `.txt` list.
    ///
    /// `images` replaces the format's usual picture folder.
    pub fn open(path: &Path, images: Option<&Path>) -> Result<Self> {
        let annotations = path.join("annotations.json");
        let mut set = if annotations.is_file() {
            coco::read(&annotations, images)?
        } else if path.join(voc::ANNOTATIONS).is_dir() {
            voc::read_folder(path, images)?
        } else if path.is_dir() {
            bail!("{path:?}: holds neither annotations.json (COCO) nor Annotations/ (Pascal VOC)")
        } else if path.extension().is_some_and(|extension| extension == "txt") {
            voc::read_split(path, images)?
        } else {
            coco::read(path, images)?
        };
        ensure!(!set.images.is_empty(), "{path:?}: the data set lists no pictures");
        for Image { path, .. } in set.images.iter_mut().filter(|image| !image.path.exists()) {
            *path = respelled(path).unwrap_or_else(|| path.clone());
        }
        set.images.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(set)
    }

    /// The categories that have an object to find, in order.
    pub fn categories_in_use(&self) -> impl Iterator<Item = usize> {
        let objects = self.images.iter().flat_map(|image| &image.objects).filter(|object| object.is_required());
        objects.map(|object| object.category).collect::<BTreeSet<_>>().into_iter()
    }
}

/// The file whose name has the same accents, composed or apart: macOS and other systems differ in that.
fn respelled(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    let forms = [name.nfc().collect::<String>(), name.nfd().collect()];
    forms.into_iter().map(|name| path.with_file_name(name)).find(|path| path.exists())
}

/// Hands the text of the file at `path` to `parse`, and names the file in any error.
pub(crate) fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let parsed = fs::read(path).map_err(Into::into).and_then(|bytes| parse(&encoding_rs::UTF_8.decode(&bytes).0));
    parsed.with_context(|| format!("{path:?}"))
}
