//! Bilinear resizing with half-pixel centres: plain as in torchvision's detectors, or filtered as in Pillow.

use image::{DynamicImage, ImageBuffer, Pixel, imageops};

use crate::Picture;

impl Picture {
    /// The picture at `height` x `width`: rows of RGB pixels, with 65535 for 1.0. Alpha is dropped.
    pub fn resized(&self, height: usize, width: usize) -> Vec<u16> {
        match &self.0 {
            DynamicImage::ImageRgb8(image) => bilinear(image, 257.0, height, width),
            other => bilinear(&other.to_rgb16(), 1.0, height, width),
        }
    }

    /// As [`resized`](Self::resized), but a picture that shrinks is antialiased.
    pub fn filtered(&self, height: usize, width: usize) -> Vec<u16> {
        imageops::resize(&self.0.to_rgb16(), width as u32, height as u32, imageops::Triangle).into_raw()
    }
}

/// For each of `to` positions, its two neighbours among `from` and the weight of the second.
fn taps(from: u32, to: usize) -> impl Iterator<Item = (u32, u32, f64)> {
    (0..to).map(move |i| {
        let at = ((i as f64 + 0.5) * f64::from(from) / to as f64 - 0.5).max(0.0);
        (at as u32, (at as u32 + 1).min(from - 1), at.fract())
    })
}

fn bilinear<P>(image: &ImageBuffer<P, Vec<P::Subpixel>>, gain: f64, height: usize, width: usize) -> Vec<u16>
where
    P: Pixel<Subpixel: Into<f64>>,
{
    let mix = |a: f64, b: f64, weight: f64| a + (b - a) * weight;
    let columns: Vec<_> = taps(image.width(), width).collect();
    let mut out = Vec::with_capacity(height * width * 3);
    for (top, bottom, down) in taps(image.height(), height) {
        for &(left, right, across) in &columns {
            out.extend((0..3).map(|channel| {
                let at = |x, y| image.get_pixel(x, y).channels()[channel].into();
                let row = |y| mix(at(left, y), at(right, y), across);
                (mix(row(top), row(bottom), down) * gain).round() as u16
            }));
        }
    }
    out
}
