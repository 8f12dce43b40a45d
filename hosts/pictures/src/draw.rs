//! Labelled boxes on a copy of the picture.

use std::path::Path;

use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};
use image::{ImageFormat, Rgb, RgbImage};

use crate::{Error, Picture};

/// Light colours, on which black text is legible.
const PALETTE: [[u8; 3]; 6] =
    [[255, 214, 10], [80, 230, 120], [90, 200, 250], [255, 140, 105], [215, 160, 255], [255, 150, 200]];
/// The side of a glyph, in dots.
const GLYPH: u32 = 8;

/// One box to draw.
#[derive(Clone, Debug)]
pub struct Mark {
    /// `[x1, y1, x2, y2]` in the upright picture's pixels.
    pub corners: [f64; 4],
    /// The class number, which picks the colour.
    pub label: usize,
    /// The text above the box.
    pub caption: String,
}

impl Picture {
    /// Writes the picture to `path` as a PNG with `marks` on it, the first on top.
    pub fn draw(&self, marks: &[Mark], path: &Path) -> Result<(), Error> {
        let mut canvas = self.0.to_rgb8();
        let (width, height) = canvas.dimensions();
        let dot = width.max(height).div_ceil(700);
        let colour = |mark: &Mark| PALETTE[mark.label % PALETTE.len()];
        let corners = |mark: &Mark| [0, 1, 2, 3].map(|i| (mark.corners[i].round() as u32).min([width, height][i % 2]));
        for mark in marks.iter().rev() {
            outline(&mut canvas, corners(mark), dot + 1, colour(mark));
        }
        for mark in marks.iter().rev() {
            let [x, y, ..] = corners(mark);
            caption(&mut canvas, &mark.caption, x, y, dot, colour(mark));
        }
        canvas.save_with_format(path, ImageFormat::Png).map_err(|cause| Error::new(path, cause))
    }
}

fn outline(canvas: &mut RgbImage, [x1, y1, x2, y2]: [u32; 4], thickness: u32, colour: [u8; 3]) {
    fill(canvas, [x1, y1, x2, y1 + thickness], colour);
    fill(canvas, [x1, y1, x1 + thickness, y2], colour);
    fill(canvas, [x1, y2.saturating_sub(thickness), x2, y2], colour);
    fill(canvas, [x2.saturating_sub(thickness), y1, x2, y2], colour);
}

/// Writes `text` on a plate above (`x`, `y`), moved as needed to stay in the picture.
fn caption(canvas: &mut RgbImage, text: &str, x: u32, y: u32, dot: u32, colour: [u8; 3]) {
    let (width, height) = ((text.chars().count() as u32 * GLYPH + 2) * dot, (GLYPH + 4) * dot);
    let (x, y) = (x.min(canvas.width().saturating_sub(width)), y.saturating_sub(height));
    fill(canvas, [x, y, x + width, y + height], colour);
    for (place, c) in (0..).zip(text.chars()) {
        let glyph = BASIC_FONTS.get(c).or(LATIN_FONTS.get(c)).or(GREEK_FONTS.get(c)).or(BASIC_FONTS.get('?'));
        for (row, bits) in (0..).zip(glyph.unwrap_or_default()) {
            for column in (0..GLYPH).filter(|column| bits >> column & 1 == 1) {
                let (x, y) = (x + (place * GLYPH + column + 1) * dot, y + (row + 2) * dot);
                fill(canvas, [x, y, x + dot, y + dot], [0; 3]);
            }
        }
    }
}

fn fill(canvas: &mut RgbImage, [x1, y1, x2, y2]: [u32; 4], colour: [u8; 3]) {
    for y in y1..y2.min(canvas.height()) {
        for x in x1..x2.min(canvas.width()) {
            canvas.put_pixel(x, y, Rgb(colour));
        }
    }
}
