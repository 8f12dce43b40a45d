//! Streams of binary PPM frames, as `ffmpeg -f image2pipe -c:v ppm` writes them.

use crate::{Fault, Size};

/// The longest side that a header may claim.
const MAX_SIDE: u32 = 8192;

/// Reads up to the first pixel of the next frame; `None` at the end of the stream. Values must be of 8 bits.
pub fn header(bytes: &mut impl Iterator<Item = u8>) -> Result<Option<Size>, Fault> {
    let Some(first) = bytes.find(|byte| !byte.is_ascii_whitespace()) else { return Ok(None) };
    if (first, bytes.next()) != (b'P', Some(b'6')) {
        return Err(Fault::Sensor);
    }
    match [(); 3].map(|()| number(bytes)) {
        [Some(width @ 1..=MAX_SIDE), Some(height @ 1..=MAX_SIDE), Some(255)] => Ok(Some([height, width])),
        _ => Err(Fault::Sensor),
    }
}

/// Skips spaces and comments, then reads digits and the one space after them.
fn number(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut value = None::<u32>;
    loop {
        match bytes.next()? {
            digit @ b'0'..=b'9' => {
                value = Some(value.unwrap_or(0).checked_mul(10)?.checked_add((digit - b'0').into())?)
            }
            b'#' if value.is_none() => drop(bytes.find(|&byte| byte == b'\n')),
            byte if !byte.is_ascii_whitespace() => return None,
            _ if value.is_some() => return value,
            _ => (),
        }
    }
}
