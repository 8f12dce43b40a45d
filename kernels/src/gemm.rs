//! The blocked matrix product.
//!
//! Multiplying 64-bit lanes costs more than adding them, so large products take two terms at once, as Winograd did
//! in 1968: a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two products serve a whole row or column.

use crate::backend::{Backend, Kernel};
use crate::vector::Vector;

/// Rows in a tile of registers.
pub(crate) const ROWS: usize = 4;
/// Terms summed in one pass, so that a panel stays in cache while the rows go by.
pub(crate) const DEPTH: usize = 256;
/// Rows in a block, which stays in cache while the panels go by.
pub(crate) const BLOCK: usize = 24 * ROWS;

/// Sets `out` (m by n) to `a` (m by k) times `b` (k by n). It neither packs nor allocates; for a large `b` that is used
/// again, [`convolve`](crate::convolve) with a [`Filter`](crate::Filter) is faster.
pub fn gemm(a: &[u64], b: &[u64], out: &mut [u64], shape: [usize; 3]) {
    Backend::best().gemm(a, b, out, shape);
}

impl Backend {
    /// [`gemm`] on this back end.
    pub fn gemm(self, a: &[u64], b: &[u64], out: &mut [u64], [m, k, n]: [usize; 3]) {
        let lengths = [a.len(), b.len(), out.len()].map(Some);
        assert_eq!(lengths, [m.checked_mul(k), k.checked_mul(n), m.checked_mul(n)], "matrices do not fit the shape");
        if k == 0 || n == 0 {
            return out.fill(0);
        }
        for (a, out) in a.chunks(BLOCK * k).zip(out.chunks_mut(BLOCK * n)) {
            for term in (0..k).step_by(DEPTH) {
                self.run(Product {
                    a: (a[term..].as_ptr(), k),
                    b: (b[term * n..].as_ptr(), n),
                    out: (out.as_mut_ptr(), n),
                    shape: [a.len() / k, DEPTH.min(k - term), n],
                    accumulate: term > 0,
                    row_pairs: None,
                    ahead: &[],
                });
            }
        }
    }
}

/// A product of matrices in cache, each given by its first word and the distance between its rows.
/// Whoever makes one vouches that they are valid for `shape`; `out` is only read if `accumulate` is set.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    pub a: (*const u64, usize),
    pub b: (*const u64, usize),
    pub out: (*mut u64, usize),
    pub shape: [usize; 3],
    pub accumulate: bool,
    /// With [`pair_products`] of each row of `a`, terms are taken in pairs.
    pub row_pairs: Option<&'a [u64]>,
    /// What the next product will read from memory. It is fetched meanwhile, at the pace at which `a` is read.
    pub ahead: &'a [u64],
}

/// The sum of the products of neighbouring words. An odd one is left out.
#[inline(always)]
pub(crate) fn pair_products(row: &[u64]) -> u64 {
    row.as_chunks().0.iter().fold(0, |sum, [a, b]: &[u64; 2]| sum.wrapping_add(a.wrapping_mul(*b)))
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (n, step) = (self.shape[2], V::TILE * V::LANES);
        for column in (0..n).step_by(step) {
            let width = step.min(n - column);
            // SAFETY: these columns lie within the shape.
            unsafe {
                match width.div_ceil(V::LANES) {
                    _ if width == step && V::TILE == 1 => self.strip::<V, 1>(column, V::LANES),
                    _ if width == step && V::TILE == 4 => self.strip::<V, 4>(column, V::LANES),
                    4 if V::TILE >= 4 => self.strip::<V, 4>(column, width - 3 * V::LANES),
                    3 if V::TILE >= 3 => self.strip::<V, 3>(column, width - 2 * V::LANES),
                    2 if V::TILE >= 2 => self.strip::<V, 2>(column, width - V::LANES),
                    _ => self.strip::<V, 1>(column, width),
                }
            }
        }
    }
}

impl Product<'_> {
    /// Computes `W` vectors of every row, from `column` on. The last vector has `last` words.
    #[inline(always)]
    unsafe fn strip<V: Vector, const W: usize>(self, column: usize, last: usize) {
        let (m, mut row) = (self.shape[0], 0);
        // SAFETY: the strip lies within the shape, and each tile has no more rows than are left.
        unsafe {
            let mut column_pairs = [V::splat(0).begin(); W];
            for term in (0..self.paired_terms()).step_by(2) {
                let [even, odd] = [self.right::<V, W>(term, column, last), self.right::<V, W>(term + 1, column, last)];
                for w in 0..W {
                    column_pairs[w] = V::mul_add(column_pairs[w], even[w], odd[w]);
                }
            }
            while row < m {
                row += match m - row {
                    ROWS.. => self.tile::<V, ROWS, W>(row, column, last, column_pairs),
                    3.. => self.tile::<V, 3, W>(row, column, last, column_pairs),
                    2.. => self.tile::<V, 2, W>(row, column, last, column_pairs),
                    _ => self.tile::<V, 1, W>(row, column, last, column_pairs),
                };
            }
        }
    }

    #[inline(always)]
    fn paired_terms(self) -> usize {
        if self.row_pairs.is_some() { self.shape[1] / 2 * 2 } else { 0 }
    }

    /// One term of a strip of `b`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "counted loops unroll into registers")]
    unsafe fn right<V: Vector, const W: usize>(self, term: usize, column: usize, last: usize) -> [V; W] {
        // SAFETY: the caller's term and strip lie within the shape.
        unsafe {
            let (from, mut right) = (self.b.0.add(term * self.b.1 + column), [V::splat(0); W]);
            for w in 0..W {
                right[w] = V::load(from.add(w * V::LANES), if w + 1 == W { last } else { V::LANES });
            }
            right
        }
    }

    /// Computes `R` rows of `W` vectors in registers, and returns `R`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "counted loops unroll into registers")]
    unsafe fn tile<V: Vector, const R: usize, const W: usize>(
        self,
        row: usize,
        column: usize,
        last: usize,
        column_pairs: [V::Sum; W],
    ) -> usize {
        let count = |w: usize| if w + 1 == W { last } else { V::LANES };
        // SAFETY: the tile lies within the shape.
        unsafe {
            let a = self.a.0.add(row * self.a.1);
            let ahead =
                self.ahead.get(row * self.shape[1]..).filter(|rest| !rest.is_empty()).map_or(a, <[u64]>::as_ptr);
            let out = |r: usize, w: usize| self.out.0.add((row + r) * self.out.1 + column + w * V::LANES);
            let mut sums = [[V::splat(0).begin(); W]; R];
            for r in 0..R {
                for w in 0..W {
                    let mut start = if self.accumulate { V::load(out(r, w), count(w)) } else { V::splat(0) };
                    if let Some(row_pairs) = self.row_pairs {
                        start = start.sub(V::splat(row_pairs[row + r])).sub(V::end(column_pairs[w]));
                    }
                    sums[r][w] = start.begin();
                }
            }
            for pair in 0..self.paired_terms() / 2 {
                V::prefetch(ahead.wrapping_add(2 * R * pair));
                let [even, odd] = [self.right::<V, W>(2 * pair, column, last), self.right(2 * pair + 1, column, last)];
                for r in 0..R {
                    let left = a.add(r * self.a.1 + 2 * pair);
                    let (first, second) = (V::splat(*left), V::splat(*left.add(1)));
                    for w in 0..W {
                        sums[r][w] = V::mul_add(sums[r][w], first.add(odd[w]), second.add(even[w]));
                    }
                }
            }
            for term in self.paired_terms()..self.shape[1] {
                V::prefetch(ahead.wrapping_add(R * term));
                let right = self.right::<V, W>(term, column, last);
                for r in 0..R {
                    let left = V::splat(*a.add(r * self.a.1 + term));
                    for w in 0..W {
                        sums[r][w] = V::mul_add(sums[r][w], left, right[w]);
                    }
                }
            }
            for r in 0..R {
                for w in 0..W {
                    V::end(sums[r][w]).store(out(r, w), count(w));
                }
            }
        }
        R
    }
}
