//! From a file's bytes to upright pixels.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

use crate::{Error, Picture};

/// The most pixels that a picture may have. Larger ones are refused from their header.
pub const MAX_PIXELS: u64 = 128_000_000;

type Cause = Box<dyn std::error::Error>;

impl Picture {
    /// Reads a JPEG, PNG, WebP, TIFF or BMP file, whatever its name, and applies its EXIF orientation.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        read(path).map(Self).map_err(|cause| Error::new(path, cause))
    }
}

/// The supported format that a file's first bytes announce.
pub(crate) fn format_of(start: &[u8]) -> Option<ImageFormat> {
    image::guess_format(start).ok().filter(ImageFormat::reading_enabled)
}

fn read(path: &Path) -> Result<DynamicImage, Cause> {
    let mut file = BufReader::new(File::open(path)?);
    let format = match file.fill_buf()? {
        [] => return Err("the file is empty".into()),
        start => format_of(start).ok_or("not a JPEG, PNG, WebP, TIFF or BMP picture")?,
    };
    if format != ImageFormat::Jpeg {
        return decode(file, format);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if !jpeg_is_whole(&bytes) {
        return Err("the JPEG is cut short or damaged".into());
    }
    decode(Cursor::new(bytes), format)
}

fn decode(source: impl BufRead + Seek, format: ImageFormat) -> Result<DynamicImage, Cause> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(16 * MAX_PIXELS); // Two copies at 16-bit RGBA.
    let mut reader = ImageReader::with_format(source, format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!("{width}x{height} is outside the limit of 1 to {MAX_PIXELS} pixels").into());
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Whether an end marker follows the first scan. The decoder would silently paint a missing part grey.
fn jpeg_is_whole(mut bytes: &[u8]) -> bool {
    loop {
        bytes = match bytes {
            [] => return false,
            [0xFF, 0xDA, scans @ ..] => return scans.windows(2).any(|marker| marker == [0xFF, 0xD9]),
            // Step over whole segments, which may hold a thumbnail with markers of its own.
            [0xFF, 0xC0..=0xCF | 0xDB..=0xFE, high, low, ..] => {
                bytes.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, rest @ ..] => rest,
        }
    }
}
