//! Convolution, a block of patches at a time.

use alloc::vec::Vec;
use core::ops::Range;

use crate::backend::{Backend, Kernel, vectorised};
use crate::gemm::{BLOCK, DEPTH, Product, ROWS, pair_products};
use crate::geometry::Corner;
use crate::vector::{Line, Vector, for_vectors};
use crate::winograd::{Input, Output, POSITIONS, Transform};
use crate::{Filter, Geometry, Method};

/// Words that can be counted on to stay in the second-level cache.
const CACHE: usize = 1 << 15;

/// The rows and columns from which it pays to take terms in pairs.
const PAIRED_FROM: usize = 12;

/// Convolves the sum of `maps` with some `columns` (outputs) of `filter`, which must start at a multiple of 32.
///
/// The result is laid out `[patch][pixel][column]` over the patches of `bands`, and is scaled by
/// [`Method::extra_bits`]. It is linear in each patch, overhanging pixels included.
pub fn convolve(
    geometry: &Geometry,
    maps: &[&[u64]],
    bands: Range<usize>,
    filter: &Filter,
    columns: Range<usize>,
) -> Vec<u64> {
    let [outputs] = convolve_with(geometry, maps, bands, &[], [(filter, columns)], u64::BITS);
    outputs
}

/// [`convolve`] with several filters in one pass, followed by `more` patches, which lie back to back.
/// The results are right modulo 2^`ring`.
pub fn convolve_with<const N: usize>(
    geometry: &Geometry,
    maps: &[&[u64]],
    bands: Range<usize>,
    more: &[u64],
    filters: [(&Filter, Range<usize>); N],
    ring: u32,
) -> [Vec<u64>; N] {
    assert!(more.len().is_multiple_of(geometry.patch_len()), "a patch is incomplete");
    assert!(!maps.is_empty(), "there is no map");
    maps.iter().for_each(|map| geometry.check(map, &bands));
    for (filter, columns) in &filters {
        assert_eq!((filter.terms, filter.method), (geometry.patch_len(), geometry.method), "the filter does not fit");
        assert!(columns.start.is_multiple_of(32) && columns.end <= filter.outputs, "no such panel");
    }
    let mut results = [const { Vec::new() }; N];
    Backend::best().run(Convolution { geometry, maps, bands, more, filters: &filters, ring, results: &mut results });
    results
}

/// Reorders what [`convolve`] gives to `[pixel][column]`, over the geometry's [`pixels`](Geometry::pixels).
pub fn unpatch(geometry: &Geometry, bands: Range<usize>, columns: usize, patches: Vec<u64>) -> Vec<u64> {
    let band_len = geometry.patches_per_band() * geometry.pixels_per_patch() * columns;
    assert_eq!(patches.len(), bands.len() * band_len, "the patches do not fit the geometry");
    if geometry.method == Method::Direct || patches.is_empty() {
        return patches;
    }
    let (tile, width) = (geometry.method.tile(), geometry.output_size()[1]);
    let mut out = Vec::with_capacity(geometry.pixels(bands.clone()).len() * columns);
    for (band, patches) in bands.zip(patches.chunks_exact(band_len)) {
        for y in 0..geometry.pixels(band..band + 1).len() / width {
            for x in (0..width).step_by(tile) {
                out.extend_from_slice(&patches[(x + y) * tile * columns..][..tile.min(width - x) * columns]);
            }
        }
    }
    out
}

/// The checked arguments of [`convolve`].
struct Convolution<'a> {
    geometry: &'a Geometry,
    maps: &'a [&'a [u64]],
    bands: Range<usize>,
    more: &'a [u64],
    filters: &'a [(&'a Filter, Range<usize>)],
    ring: u32,
    /// Empty, and one for each filter.
    results: &'a mut [Vec<u64>],
}

impl Kernel for Convolution<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Geometry { channels, method, .. } = *self.geometry;
        let (terms, pixels) = (self.geometry.patch_len(), self.geometry.pixels_per_patch());
        let widest = self.filters.iter().map(|(_, columns)| columns.len()).max().unwrap_or(0);
        let patches = self.bands.len() * self.geometry.patches_per_band() + self.more.len() / terms;
        let products_len = if method == Method::Winograd { POSITIONS * widest } else { 0 };
        // A spare line keeps rows from falling in the same cache set.
        let [input_step, products_step] = [terms, products_len].map(|len| len.next_multiple_of(8) + 8);
        let block = block_size(patches, input_step + products_step, terms * widest);
        let mut scratch = Vec::<Line>::with_capacity(block * (input_step + products_step) / 8);
        for (result, (_, columns)) in self.results.iter_mut().zip(self.filters) {
            result.reserve_exact(patches.strict_mul(pixels * columns.len()));
        }
        let (mut corners, mut more) = (self.geometry.corners(self.bands.clone()), self.more.chunks_exact(terms));
        // The pixels of one map are patches as they stand. Long ones that are read often would crowd a few cache sets.
        let is_matrix =
            matches!(*self.geometry, Geometry { kernel: 1, stride: 1, padding: 0, .. }) && self.maps.len() == 1;
        let [skipped, in_place] =
            [self.bands.start, self.bands.len()].map(|bands| bands * self.geometry.patches_per_band());
        let in_place = if is_matrix && (terms <= 2 * DEPTH || widest < PAIRED_FROM) { in_place } else { 0 };
        // SAFETY: the scratch holds `block` inputs and as many products, and each stage writes all that the next reads.
        // Patches that are read in place lie wholly inside a map, which was checked against the geometry.
        unsafe {
            let inputs = scratch.as_mut_ptr().cast::<u64>();
            let products = inputs.add(block * input_step);
            for first in (0..patches).step_by(block) {
                let count = block.min(patches - first);
                let rows = if first + count <= in_place {
                    corners.nth(count - 1);
                    (self.maps[0].as_ptr().add((skipped + first) * terms), terms)
                } else {
                    for patch in 0..count {
                        let input = inputs.add(patch * input_step);
                        match corners.next() {
                            Some(corner) => self.patch::<V>(corner, input),
                            None => {
                                input.copy_from(more.next().expect("the patches were counted").as_ptr(), terms);
                                self.transform::<V>(input);
                            }
                        }
                    }
                    (inputs.cast_const(), input_step)
                };
                for (result, filter) in self.results.iter_mut().zip(self.filters) {
                    let (width, out) = (filter.1.len(), result.as_mut_ptr().add(result.len()));
                    if method == Method::Direct {
                        multiply(rows, count, 0..terms, filter, (out, width), self.ring);
                    } else {
                        for position in 0..POSITIONS {
                            let terms = position * channels..(position + 1) * channels;
                            let out = (products.add(position * width), products_step);
                            multiply(rows, count, terms, filter, out, self.ring);
                        }
                        for patch in 0..count {
                            Output::apply::<V>(
                                (products.add(patch * products_step), POSITIONS.isqrt() * width),
                                out.add(patch * pixels * width),
                                width,
                            );
                        }
                    }
                    result.set_len(result.len() + count * pixels * width);
                }
            }
        }
    }
}

impl Convolution<'_> {
    /// Writes one patch at `to`, as the products take it.
    #[inline(always)]
    unsafe fn patch<V: Vector>(&self, corner: Corner, to: *mut u64) {
        // SAFETY: `to` has room for a patch, and the maps were checked against the geometry.
        unsafe {
            if let (Method::Winograd, [map]) = (self.geometry.method, self.maps)
                && let Some((first, step)) = self.geometry.inner_rows(corner)
            {
                return Input::apply::<V>((map.as_ptr().add(first), step), to, self.geometry.channels);
            }
            self.gather::<V>(corner, to);
            self.transform::<V>(to);
        }
    }

    /// Applies the method's transform to a patch, in place.
    #[inline(always)]
    unsafe fn transform<V: Vector>(&self, patch: *mut u64) {
        if self.geometry.method == Method::Winograd {
            // SAFETY: the caller vouches for a whole patch.
            unsafe { Input::apply::<V>((patch, self.geometry.row_len()), patch, self.geometry.channels) }
        }
    }

    /// Writes one patch of the sum of the maps at `to`.
    #[inline(always)]
    unsafe fn gather<V: Vector>(&self, corner: Corner, to: *mut u64) {
        let row_len = self.geometry.row_len();
        for row in 0..self.geometry.side() {
            let (inside, from) = self.geometry.row(corner, row);
            // SAFETY: `to` has room for a patch, and the maps were checked against the geometry.
            unsafe {
                let to = to.add(row * row_len);
                if inside.len() < row_len {
                    to.write_bytes(0, inside.start);
                    to.add(inside.end).write_bytes(0, row_len - inside.end);
                }
                for_vectors!(V, inside.len(), |at, count| {
                    let mut sum = V::splat(0);
                    for map in self.maps {
                        sum = sum.add(V::load(map.as_ptr().add(from + at), count));
                    }
                    sum.store(to.add(inside.start + at), count);
                });
            }
        }
    }
}

/// Multiplies some `terms` of `rows` patches by the same terms of some columns of a filter.
unsafe fn multiply(
    a: (*const u64, usize),
    rows: usize,
    terms: Range<usize>,
    (filter, columns): &(&Filter, Range<usize>),
    out: (*mut u64, usize),
    ring: u32,
) {
    let (backend, mut row_pairs) = (Backend::best(), [0; BLOCK]);
    let is_paired = rows.min(columns.len()) >= PAIRED_FROM;
    for block in filter.blocks(terms.clone(), columns.clone()) {
        let (first, depth) = (a.0.wrapping_add(block.terms.start), block.terms.len());
        if is_paired && block.columns.start == columns.start {
            vectorised(
                #[inline(always)]
                || {
                    for (row, sum) in row_pairs[..rows].iter_mut().enumerate() {
                        // SAFETY: the caller vouches for these terms of each row.
                        *sum = pair_products(unsafe { core::slice::from_raw_parts(first.add(row * a.1), depth) });
                    }
                },
            );
        }
        let product = Product {
            a: (first, a.1),
            b: block.words,
            out: (out.0.wrapping_add(block.columns.start - columns.start), out.1),
            shape: [rows, depth, block.columns.len()],
            accumulate: block.terms.start > terms.start,
            row_pairs: is_paired.then_some(&row_pairs),
            ahead: block.ahead,
        };
        backend.multiply(product, ring);
    }
}

/// Patches in a block: few enough to stay in cache, unless the filter is the dearer one to read again.
fn block_size(patches: usize, scratch_per_patch: usize, filter_len: usize) -> usize {
    let most = (CACHE.max(filter_len) / scratch_per_patch).clamp(4 * ROWS, BLOCK);
    patches.div_ceil(patches.div_ceil(most).max(1)).max(1).next_multiple_of(ROWS)
}
