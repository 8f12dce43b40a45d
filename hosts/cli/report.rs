//! One picture's result, as JSON, as a table and as a drawing.

use crate::{detector::Found, output::printable};
use anyhow::Result;
use malod_pictures::{Mark, Picture};
use serde::Serialize;
use std::{
    io::{self, Write},
    path::Path,
};

/// An element of `--json`. It has detections or an error, and a size if the picture could be read.
#[derive(Default, Serialize)]
pub struct Entry {
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub height: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detections: Option<Vec<Found>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Writes a row for each detection, under a header.
pub fn table(console: &mut dyn Write, detections: &[Found]) -> io::Result<()> {
    let names: Vec<_> = detections.iter().map(|found| printable(&found.name)).collect();
    let Some(width) = names.iter().map(|name| name.chars().count().max("object".len())).max() else {
        return writeln!(console, "  nothing found");
    };
    writeln!(console, "  {:width$}  score {:>7} {:>7} {:>7} {:>7}", "object", "x1", "y1", "x2", "y2")?;
    for (name, Found { bounds: [x1, y1, x2, y2], score, .. }) in names.iter().zip(detections) {
        writeln!(console, "  {name:width$}  {score:.3} {x1:7.1} {y1:7.1} {x2:7.1} {y2:7.1}")?;
    }
    Ok(())
}

/// Writes `picture` to `path` with labelled boxes.
pub fn draw(picture: &Picture, detections: &[Found], path: &Path) -> Result<()> {
    let mark = |Found { bounds, label, name, score }: &Found| Mark {
        corners: *bounds,
        label: *label,
        caption: format!("{name} {score:.2}"),
    };
    Ok(picture.draw(&detections.iter().map(mark).collect::<Vec<_>>(), path)?)
}
