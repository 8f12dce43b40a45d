//! Pictures as users have them: finding, decoding, resizing, and drawing results on them.

mod decode;
mod draw;
mod files;
mod resize;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

pub use decode::MAX_PIXELS;
pub use draw::Mark;
pub use files::{expand, is_input, output_names};

/// A decoded picture, turned upright.
pub struct Picture(image::DynamicImage);

impl Picture {
    /// The upright width in pixels; never zero.
    pub fn width(&self) -> usize {
        self.0.width() as usize
    }

    /// The upright height in pixels; never zero.
    pub fn height(&self) -> usize {
        self.0.height() as usize
    }
}

/// Shows the size only: the pixels are the client's secret.
impl fmt::Debug for Picture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Picture({}x{})", self.width(), self.height())
    }
}

/// A file that could not be used. It displays as one line, with control characters escaped.
#[derive(Debug)]
pub struct Error {
    /// The file or folder at fault.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: String,
}

impl Error {
    /// Blames `cause` on the file at `path`.
    pub fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string().trim().to_owned() }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = format!("{}: {}", self.path.display(), self.cause);
        line.chars().try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { c.fmt(f) })
    }
}

impl std::error::Error for Error {}
