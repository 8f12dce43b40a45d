//! Bilinear resizing with half-pixel centres: plain as in torchvision's detectors, or filtered as in Pillow.

use image::{DynamicImage, ImageBuffer, Pixel};

use crate::Picture;

impl Picture {
    /// The picture at `height` x `width`: rows of RGB pixels, with 65535 for 1.0. Alpha is dropped.
    pub fn resized(&self, height: usize, width: usize) -> Vec<u16> {
        match &self.0 {
            DynamicImage::ImageRgb8(image) => bilinear(image, 257.0, height, width),
            other => bilinear(&other.to_rgb16(), 1.0, height, width),
        }
    }

    /// As [`resized`](Self::resized), but as Pillow does it: across and then down, antialiased where it shrinks, and
    /// rounded to 8 bits each time. That rounding is enough to change a model's doubtful detections.
    pub fn filtered(&self, height: usize, width: usize) -> Vec<u16> {
        let across = filter(&self.0.to_rgb8(), self.width(), width, 3);
        filter(&across, self.height(), height, 3 * width).into_iter().map(|level| 257 * u16::from(level)).collect()
    }
}

/// Resizes the middle axis of `[any][from][run]` levels to `to`, by a triangle filter with Pillow's integer weights.
fn filter(levels: &[u8], from: usize, to: usize, run: usize) -> Vec<u8> {
    const ONE: u64 = 1 << 22;
    let scale = from as f64 / to as f64;
    let reach = scale.max(1.0);
    let window = |position: usize| {
        let centre = (position as f64 + 0.5) * scale;
        let sources = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(from);
        let weigh = |source: usize| (1.0 - (source as f64 - centre + 0.5).abs() / reach).max(0.0);
        let total: f64 = sources.clone().map(weigh).sum();
        sources.map(|source| (source, (weigh(source) / total * ONE as f64).round() as u64)).collect()
    };
    let windows: Vec<Vec<_>> = (0..to).map(window).collect();
    let mut out = Vec::with_capacity(levels.len() / from * to);
    for (line, window) in levels.chunks(from * run).flat_map(|line| windows.iter().map(move |window| (line, window))) {
        out.extend((0..run).map(|offset| {
            let terms = window.iter().map(|&(source, weight)| weight * u64::from(line[source * run + offset]));
            ((terms.sum::<u64>() + ONE / 2) / ONE).min(255) as u8
        }));
    }
    out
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
