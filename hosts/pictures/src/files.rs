//! Which files to read, and which to write.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use image::ImageFormat;
use same_file::is_same_file;
use walkdir::WalkDir;

use crate::{Error, decode::format_of};

/// Replaces each folder by the pictures in and below it, sorted by name, leaving out hidden entries.
///
/// Any other path is kept, for [`Picture::open`](crate::Picture::open) to judge. A folder that cannot
/// be read, or holds no picture, gives an error in its place.
pub fn expand(paths: &[PathBuf]) -> Vec<Result<PathBuf, Error>> {
    paths.iter().flat_map(|path| if path.is_dir() { pictures_in(path) } else { vec![Ok(path.clone())] }).collect()
}

fn pictures_in(folder: &Path) -> Vec<Result<PathBuf, Error>> {
    let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let found: Vec<_> = walk
        .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .filter_map(|entry| match entry {
            Ok(entry) => is_picture(entry.path()).then(|| Ok(entry.into_path())),
            Err(error) => Some(Err(Error::new(folder, error))),
        })
        .collect();
    if found.is_empty() { vec![Err(Error::new(folder, "the folder holds no pictures"))] } else { found }
}

/// The name counts as well as the content, so that a damaged picture is reported, not passed over.
fn is_picture(path: &Path) -> bool {
    let sniff = |file| BufReader::new(file).fill_buf().ok().and_then(format_of).is_some();
    let phone_format = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("heic"));
    path.is_file() && (phone_format || ImageFormat::from_path(path).is_ok() || File::open(path).is_ok_and(sniff))
}

/// Whether writing to `output` would overwrite one of `inputs`, through links too.
pub fn is_input(output: &Path, inputs: &[PathBuf]) -> bool {
    output.is_file() && inputs.iter().any(|input| input.is_file() && is_same_file(input, output).unwrap_or(false))
}

/// A PNG path in `folder` for each input: `a.png`, or `a-2.png` and so on where that is an input or taken.
pub fn output_names(inputs: &[PathBuf], folder: &Path) -> Vec<PathBuf> {
    /// Leaves room for the suffix in a 255-byte file name.
    const LONGEST_STEM: usize = 240;
    // Resolved first, because `new/..` names an existing folder only once `new` has been created.
    let resolved = resolve(folder);
    let mut taken = HashSet::new();
    let name_for = |input: &PathBuf| {
        let stem = input.file_stem().unwrap_or("picture".as_ref()).to_string_lossy();
        let stem = &stem[..stem.floor_char_boundary(LONGEST_STEM)];
        let (mut name, mut copy) = (format!("{stem}.png"), 1);
        // Some file systems ignore case.
        while !taken.insert(name.to_lowercase()) || is_input(&resolved.join(&name), inputs) {
            copy += 1;
            name = format!("{stem}-{copy}.png");
        }
        folder.join(name)
    };
    inputs.iter().map(name_for).collect()
}

/// Where `folder` will be once its missing parts exist.
fn resolve(folder: &Path) -> PathBuf {
    folder.components().fold(PathBuf::new(), |mut path, part| {
        if !(part.as_os_str() == ".." && !path.exists() && path.pop()) {
            path.push(part);
        }
        path
    })
}
