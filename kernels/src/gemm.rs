//! The blocked matrix product.

use crate::backend::{Backend, Kernel};
use crate::vector::Vector;

/// Rows in a tile of registers.
pub(crate) const ROWS: usize = 6;
/// Columns in a panel of the right-hand matrix.
pub(crate) const PANEL: usize = 32;
/// Terms summed in one pass, so that a panel stays in cache while the rows go by.
pub(crate) const DEPTH: usize = 256;
/// Rows in a block, which stays in cache while the panels go by.
pub(crate) const BLOCK: usize = 16 * ROWS;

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
                });
            }
        }
    }
}

/// A product of matrices in cache, each given by its first word and the distance between its rows.
/// Whoever makes one vouches that they are valid for `shape`; `out` is only read if `accumulate` is set.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub a: (*const u64, usize),
    pub b: (*const u64, usize),
    pub out: (*mut u64, usize),
    pub shape: [usize; 3],
    pub accumulate: bool,
}

impl Kernel for Product {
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

impl Product {
    /// Computes `W` vectors of every row, from `column` on. The last vector has `last` words.
    #[inline(always)]
    unsafe fn strip<V: Vector, const W: usize>(self, column: usize, last: usize) {
        let (m, mut row) = (self.shape[0], 0);
        while row < m {
            // SAFETY: each tile has no more rows than are left.
            row += unsafe {
                match m - row {
                    ROWS.. => self.tile::<V, ROWS, W>(row, column, last),
                    4.. => self.tile::<V, 4, W>(row, column, last),
                    2.. => self.tile::<V, 2, W>(row, column, last),
                    _ => self.tile::<V, 1, W>(row, column, last),
                }
            };
        }
    }

    /// Computes `R` rows of `W` vectors in registers, and returns `R`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "counted loops unroll into registers")]
    unsafe fn tile<V: Vector, const R: usize, const W: usize>(self, row: usize, column: usize, last: usize) -> usize {
        let count = |w: usize| if w + 1 == W { last } else { V::LANES };
        // SAFETY: the tile lies within the shape.
        unsafe {
            let (a, b) = (self.a.0.add(row * self.a.1), self.b.0.add(column));
            let out = |r: usize, w: usize| self.out.0.add((row + r) * self.out.1 + column + w * V::LANES);
            let mut sums = [[V::splat(0).begin(); W]; R];
            if self.accumulate {
                for r in 0..R {
                    for w in 0..W {
                        sums[r][w] = V::load(out(r, w), count(w)).begin();
                    }
                }
            }
            for term in 0..self.shape[1] {
                let mut right = [V::splat(0); W];
                for w in 0..W {
                    right[w] = V::load(b.add(term * self.b.1 + w * V::LANES), count(w));
                }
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
