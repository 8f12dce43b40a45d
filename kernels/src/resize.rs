//! Interpolation of one `[y][x][channel]` map.

use alloc::{vec, vec::Vec};

use crate::update;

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

/// Resizes like PyTorch's `bilinear` with `align_corners=False` and this `antialias`. The weights on each axis are
/// rounded to `weight_bits` fraction bits, so the result has `2 * weight_bits` more of those than the source.
pub fn bilinear(
    source: &[u64],
    [height, width, channels]: [usize; 3],
    [new_height, new_width]: [usize; 2],
    antialias: bool,
    weight_bits: u32,
) -> Vec<u64> {
    assert_eq!(source.len(), height * width * channels);
    let columns: Vec<_> = (0..new_width).map(|x| taps(x, width, new_width, antialias, weight_bits)).collect();
    let mut out = Vec::with_capacity(new_height * new_width * channels);
    for y in 0..new_height {
        let mut row = vec![0u64; width * channels];
        for (y, weight) in taps(y, height, new_height, antialias, weight_bits) {
            let line = &source[y * row.len()..][..row.len()];
            update(&mut row, [line], |sum, [value]| sum.wrapping_add(value.wrapping_mul(weight)));
        }
        for taps in &columns {
            let term = |channel: usize, &(x, weight): &(usize, u64)| row[x * channels + channel].wrapping_mul(weight);
            out.extend(
                (0..channels).map(|channel| taps.iter().map(|tap| term(channel, tap)).fold(0, u64::wrapping_add)),
            );
        }
    }
    out
}

/// The source positions under a triangle around one output position, with weights that sum to exactly one.
fn taps(position: usize, size: usize, new_size: usize, antialias: bool, weight_bits: u32) -> Vec<(usize, u64)> {
    // A source pixel is `unit` long.
    let (unit, centre) = (2 * new_size as u64, (2 * position as u64 + 1) * size as u64);
    let reach = if antialias { unit.max(2 * size as u64) } else { unit };
    let sources = centre.saturating_sub(reach) / unit..((centre + reach) / unit + 1).min(size as u64);
    let height = |source: u64| reach.saturating_sub(centre.abs_diff(source * unit + unit / 2));
    let total: u64 = sources.clone().map(height).sum();
    let rounded = |sum: u64| ((sum << weight_bits) + total / 2) / total;
    let mut sum = 0;
    let weigh = |source| {
        sum += height(source);
        (source as usize, rounded(sum) - rounded(sum - height(source)))
    };
    sources.rev().map(weigh).collect()
}
