//! Interpolation of one `[y][x][channel]` map.

use alloc::vec::Vec;

use crate::map;

/// Resizes by copying, like PyTorch's `nearest`: output row `y` is source row `y * height / new_height`.
pub fn nearest(source: &[u64], [height, width, channels]: [usize; 3], [new_height, new_width]: [usize; 2]) -> Vec<u64> {
    assert_eq!(source.len(), height * width * channels);
    let mut out = Vec::with_capacity(new_height * new_width * channels);
    for y in 0..new_height {
        for x in 0..new_width {
            let pixel = y * height / new_height * width + x * width / new_width;
            out.extend_from_slice(&source[pixel * channels..][..channels]);
        }
    }
    out
}

/// Resizes like PyTorch's `bilinear` with `align_corners=False`. The weights on each axis are rounded to
/// `weight_bits` fraction bits, so the result has `2 * weight_bits` more of those than the source.
pub fn bilinear(
    source: &[u64],
    [height, width, channels]: [usize; 3],
    [new_height, new_width]: [usize; 2],
    weight_bits: u32,
) -> Vec<u64> {
    assert_eq!(source.len(), height * width * channels);
    let columns: Vec<_> = taps(width, new_width, weight_bits).collect();
    let mut out = Vec::with_capacity(new_height * new_width * channels);
    for (rows, weight) in taps(height, new_height, weight_bits) {
        let rows = rows.map(|y| &source[y * width * channels..][..width * channels]);
        let row = map(rows, move |[a, b]| blend(a, b, weight, weight_bits));
        for &(pixels, weight) in &columns {
            let [left, right] = pixels.map(|x| &row[x * channels..][..channels]);
            out.extend(left.iter().zip(right).map(|(&a, &b)| blend(a, b, weight, weight_bits)));
        }
    }
    out
}

/// For each output position, its two source positions and the weight of the second.
fn taps(size: usize, new_size: usize, weight_bits: u32) -> impl Iterator<Item = ([usize; 2], u64)> {
    let unit = 2 * new_size as u64;
    (0..new_size as u64).map(move |i| {
        let centre = ((2 * i + 1) * size as u64).saturating_sub(unit / 2);
        let first = (centre / unit) as usize;
        ([first, (first + 1).min(size - 1)], (((centre % unit) << weight_bits) + unit / 2) / unit)
    })
}

#[inline(always)]
fn blend(a: u64, b: u64, weight: u64, weight_bits: u32) -> u64 {
    (a << weight_bits).wrapping_add(b.wrapping_sub(a).wrapping_mul(weight))
}
