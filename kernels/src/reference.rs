//! What the tuned kernels compute, written plainly.

use alloc::vec::Vec;

use crate::{Geometry, NhKey, ROW_BYTES, SUBSETS, hash::CHOICE_BITS};

/// Every index of an array of this shape, in row-major order.
pub fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product())
        .map(move |i: usize| core::array::from_fn(|axis| i / shape[axis + 1..].iter().product::<usize>() % shape[axis]))
}

pub fn sum(terms: impl Iterator<Item = u64>) -> u64 {
    terms.fold(0, u64::wrapping_add)
}

pub fn gemm(a: &[u64], b: &[u64], [m, k, n]: [usize; 3]) -> Vec<u64> {
    indices([m, n]).map(|[i, j]| sum((0..k).map(|t| a[i * k + t].wrapping_mul(b[t * n + j])))).collect()
}

/// The `side` by `side` pixels from `[y, x]` of a padded image.
pub fn window(g: &Geometry, map: &[u64], [image, y, x]: [usize; 3], side: usize) -> Vec<u64> {
    let word = |[dy, dx, channel]: [usize; 3]| {
        let y = (y + dy).checked_sub(g.padding).filter(|&y| y < g.height)?;
        let x = (x + dx).checked_sub(g.padding).filter(|&x| x < g.width)?;
        Some(map[((image * g.height + y) * g.width + x) * g.channels + channel])
    };
    indices([side, side, g.channels]).map(|at| word(at).unwrap_or(0)).collect()
}

/// The whole output, `[image][y][x][output]`.
pub fn convolve(g: &Geometry, map: &[u64], weights: &[u64]) -> Vec<u64> {
    let [height, width] = [g.height, g.width].map(|size| (size + 2 * g.padding - g.kernel) / g.stride + 1);
    let pixel = |[image, y, x]: [usize; 3]| {
        let patch = window(g, map, [image, y * g.stride, x * g.stride], g.kernel);
        gemm(weights, &patch, [weights.len() / patch.len(), patch.len(), 1])
    };
    indices([g.batch, height, width]).flat_map(pixel).map(|value| value << g.method.extra_bits()).collect()
}

pub fn plane(values: &[u64], bit: usize) -> Vec<u64> {
    values.chunks(64).map(|values| values.iter().rfold(0, |word, value| word << 1 | value >> bit & 1)).collect()
}

pub fn nh(block: &[u64], key: &NhKey) -> [u64; 2] {
    let half = |half: u64, key: u64| u64::from((half as u32).wrapping_add(key as u32));
    key.map(|[low, high]| sum((0..block.len()).map(|i| half(block[i], low[i]) * half(block[i] >> 32, high[i]))))
}

/// For elements of `bytes` bytes, each in a word of its own, modulo 2^64.
pub fn subset_sums(values: &[u64], bytes: usize, choices: &[[u8; 8]]) -> Vec<u64> {
    let width = ROW_BYTES / bytes;
    let joins = |row: usize, subset: usize| choices[row][subset / CHOICE_BITS] >> (subset % CHOICE_BITS) & 1 == 1;
    let members =
        |[subset, column]: [usize; 2]| (column..values.len()).step_by(width).filter(move |i| joins(i / width, subset));
    indices([SUBSETS, width]).map(|at| sum(members(at).map(|i| values[i]))).collect()
}

#[cfg(test)]
pub fn bilinear(source: &[u64], [h, w, c]: [usize; 3], [new_h, new_w]: [usize; 2], bits: u32) -> Vec<u64> {
    let taps = |i: usize, size: usize, new_size: usize| {
        let centre = ((i as f64 + 0.5) * size as f64 / new_size as f64 - 0.5).max(0.0);
        let weight = (centre.fract() * f64::from(1 << bits)).round() as u64;
        [(centre as usize, (1 << bits) - weight), ((centre as usize + 1).min(size - 1), weight)]
    };
    let value = |[y, x, channel]: [usize; 3]| {
        let corners = indices([2, 2]).map(|[i, j]| (taps(y, h, new_h)[i], taps(x, w, new_w)[j]));
        sum(corners.map(|((y, down), (x, across))| source[(y * w + x) * c + channel].wrapping_mul(down * across)))
    };
    indices([new_h, new_w, c]).map(value).collect()
}
