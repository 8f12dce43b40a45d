//! Weighted sums of patches, for Freivalds' check of a convolution.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use crate::Geometry;
use crate::backend::Backend;
use crate::gemm::Product;

/// Patches that are summed in one pass: few enough for the cache to follow them all.
const RUN: usize = 8;

/// Returns `sums` patches, back to back. `factors` has a row for each, and in it a factor for
/// every patch of `bands`.
pub fn project(geometry: &Geometry, map: &[u64], bands: Range<usize>, factors: &[u64], sums: usize) -> Vec<u64> {
    geometry.check(map, &bands);
    let (patches, patch_len) = (bands.len() * geometry.patches_per_band(), geometry.patch_len());
    assert_eq!(Some(factors.len()), sums.checked_mul(patches), "each patch needs a factor for each sum");
    let (mut out, backend) = (vec![0; sums.strict_mul(patch_len)], Backend::best());
    for row in 0..geometry.side() {
        let mut rows = geometry.corners(bands.clone()).map(|corner| geometry.row(corner, row)).enumerate().peekable();
        while let Some((patch, (inside, from))) = rows.next() {
            // Rows that lie evenly spaced in the map are a matrix as they stand.
            let (mut count, step) = (1, rows.peek().map_or(0, |(_, (_, next))| next.saturating_sub(from)));
            while count < RUN && rows.next_if(|(_, next)| *next == (inside.clone(), from + count * step)).is_some() {
                count += 1;
            }
            // The map was checked against the geometry, and `out` and `factors` have `sums` rows.
            backend.run(Product {
                a: (factors.as_ptr().wrapping_add(patch), patches),
                b: (map.as_ptr().wrapping_add(from), step),
                out: (out.as_mut_ptr().wrapping_add(row * geometry.row_len() + inside.start), patch_len),
                shape: [sums, count, inside.len()],
                accumulate: true,
                row_pairs: None,
                ahead: &[],
            });
        }
    }
    out
}
