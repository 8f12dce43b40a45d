//! Sums of chosen patches, for Freivalds' check of a convolution.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use crate::Geometry;
use crate::backend::{Backend, Kernel};
use crate::vector::Vector;

/// Patches that [`project`] returns.
pub const PROJECTIONS: usize = 40;

/// Selector bits that pick a bucket. A patch is added to one bucket in each group, not to each of its projections.
const BITS: usize = 5;
const GROUPS: usize = PROJECTIONS / BITS;
/// Vectors in a strip of a patch: few enough that all its buckets fit the first-level cache.
const STRIP: usize = 2;
/// How many patches ahead to prefetch.
const AHEAD: usize = 12;

/// Returns [`PROJECTIONS`] patches, laid out for [`Geometry::of_patches`]. Patch `r` is the sum of the patches `p`,
/// counted from the start of `bands`, for which `selectors[p]` has bit `r` set.
pub fn project(geometry: &Geometry, map: &[u64], bands: Range<usize>, selectors: &[u64]) -> Vec<u64> {
    geometry.check(map, &bands);
    assert_eq!(selectors.len(), bands.len() * geometry.patches_per_band(), "each patch needs a selector");
    Backend::best().run(Projection { geometry, map, bands, selectors })
}

/// The checked arguments of [`project`].
struct Projection<'a> {
    geometry: &'a Geometry,
    map: &'a [u64],
    bands: Range<usize>,
    selectors: &'a [u64],
}

impl Kernel for Projection<'_> {
    type Output = Vec<u64>;

    #[inline(always)]
    unsafe fn run<V: Vector>(self) -> Vec<u64> {
        let Self { geometry, map, bands, selectors } = self;
        let (row_len, patch_len) = (geometry.row_len(), geometry.patch_len());
        let mut out = vec![0; PROJECTIONS * patch_len];
        let mut rows = Vec::with_capacity(selectors.len());
        // SAFETY: the caller vouches for the instructions, and each load and store is of a checked slice.
        unsafe {
            let mut buckets = [[[V::splat(0); STRIP]; 1 << BITS]; GROUPS];
            for row in 0..geometry.side() {
                rows.clear();
                geometry.corners(bands.clone()).for_each(|corner| rows.push(geometry.row(corner, row)));
                for start in (0..row_len).step_by(STRIP * V::LANES) {
                    let strip = start..row_len.min(start + STRIP * V::LANES);
                    let (first, last) = (strip.len().min(V::LANES), rows.len().saturating_sub(1));
                    for (patch, ((inside, from), &selector)) in rows.iter().zip(selectors).enumerate() {
                        let next = map.as_ptr().wrapping_add(rows[last.min(patch + AHEAD)].1 + strip.end - 1);
                        V::prefetch(next.wrapping_sub(V::LANES));
                        V::prefetch(next);
                        let padded;
                        let words = if inside.start <= strip.start && strip.end <= inside.end {
                            map.as_ptr().add(from + strip.start - inside.start)
                        } else {
                            padded = pad(&map[*from..], inside.clone(), strip.clone());
                            padded.as_ptr()
                        };
                        let words = [V::load(words, first), V::load(words.wrapping_add(V::LANES), strip.len() - first)];
                        for (group, buckets) in buckets.iter_mut().enumerate() {
                            add(&mut buckets[(selector >> (group * BITS)) as usize % (1 << BITS)], words);
                        }
                    }
                    for (group, buckets) in buckets.iter_mut().enumerate() {
                        for bit in (0..BITS).rev() {
                            let to = &mut out[(group * BITS + bit) * patch_len + row * row_len..][strip.clone()];
                            for (to, sum) in to.chunks_mut(V::LANES).zip(fold(buckets, bit)) {
                                sum.store(to.as_mut_ptr(), to.len());
                            }
                        }
                    }
                }
            }
        }
        out
    }
}

/// A strip of a patch's row, whose words `inside` are the first of `words`, and whose others are zero.
#[cold]
#[inline(never)]
fn pad(words: &[u64], inside: Range<usize>, strip: Range<usize>) -> [u64; STRIP * 8] {
    let mut padded = [0; STRIP * 8];
    let (start, end) = (strip.start.max(inside.start), strip.end.min(inside.end));
    if start < end {
        padded[start - strip.start..end - strip.start]
            .copy_from_slice(&words[start - inside.start..end - inside.start]);
    }
    padded
}

/// Sums the buckets whose highest bit is `bit`, and empties each into the bucket without that bit.
#[inline(always)]
unsafe fn fold<V: Vector>(buckets: &mut [[V; STRIP]], bit: usize) -> [V; STRIP] {
    let (without, with) = buckets.split_at_mut(1 << bit);
    // SAFETY: the caller vouches for the instructions.
    unsafe {
        let zero = [V::splat(0); STRIP];
        let mut sum = zero;
        for (without, with) in without.iter_mut().zip(with) {
            add(&mut sum, *with);
            add(without, core::mem::replace(with, zero));
        }
        sum
    }
}

#[inline(always)]
unsafe fn add<V: Vector>(sum: &mut [V; STRIP], words: [V; STRIP]) {
    // SAFETY: the caller vouches for the instructions.
    *sum = unsafe { [sum[0].add(words[0]), sum[1].add(words[1])] };
}
