//! The transforms of Winograd's F(4x4, 3x3), after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
//!
//! Scaled by 8, the filter's matrix divides only by three, which is exact in the ring. That leaves a factor of 8 for
//! each axis in the result.

use crate::vector::{Vector, for_vectors};

/// Positions in a transformed patch.
pub const POSITIONS: usize = 36;

const ONE_THIRD: u64 = 0xaaaa_aaaa_aaaa_aaab;

/// A linear map from `I` values to `O`, to be applied along both axes of a square.
pub trait Transform<const I: usize, const O: usize> {
    unsafe fn line<V: Vector>(values: [V; I]) -> [V; O];

    /// Transforms `len` squares, from `I` rows of `[I][len]` that lie `step` apart at `from`, to `[O][O][len]` at `to`.
    /// The two may be the same.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "counted loops unroll into registers")]
    unsafe fn apply<V: Vector>((from, step): (*const u64, usize), to: *mut u64, len: usize) {
        // SAFETY: the caller vouches for both arrays.
        unsafe {
            for_vectors!(V, len, |at, count| {
                let mut columns = [[V::splat(0); I]; O];
                for y in 0..I {
                    let mut row = [V::splat(0); I];
                    for x in 0..I {
                        row[x] = V::load(from.add(y * step + x * len + at), count);
                    }
                    let row = Self::line(row);
                    for x in 0..O {
                        columns[x][y] = row[x];
                    }
                }
                for x in 0..O {
                    let column = Self::line(columns[x]);
                    for y in 0..O {
                        column[y].store(to.add((y * O + x) * len + at), count);
                    }
                }
            });
        }
    }
}

/// The paper's B, transposed.
pub struct Input;
/// The paper's G, times 8.
pub struct Weights;
/// The paper's A, transposed.
pub struct Output;

impl Transform<6, 6> for Input {
    #[inline(always)]
    unsafe fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 6] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (even, odd) = (e.sub(c), d.sub(b));
            let (even4, odd4) = (e.sub(c.shl(2)), d.sub(b.shl(2)));
            [
                a.sub(c).shl(2).add(even),
                even4.add(odd4),
                even4.sub(odd4),
                even.add(odd.shl(1)),
                even.sub(odd.shl(1)),
                f.sub(d).sub(odd.shl(2)),
            ]
        }
    }
}

impl Transform<3, 6> for Weights {
    #[inline(always)]
    unsafe fn line<V: Vector>([a, b, c]: [V; 3]) -> [V; 6] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (zero, third) = (V::splat(0), V::splat(ONE_THIRD));
            let a3 = V::end(V::mul_add(zero.begin(), a, third));
            let b3 = V::end(V::mul_add(zero.begin(), b, third));
            let c3 = V::end(V::mul_add(zero.begin(), c, third));
            let (near, far) = (zero.sub(a3).sub(c3), a3.add(c3.shl(2)));
            [a.shl(1), near.sub(b3).shl(2), near.add(b3).shl(2), far.add(b3.shl(1)), far.sub(b3.shl(1)), c.shl(3)]
        }
    }
}

impl Transform<6, 4> for Output {
    #[inline(always)]
    unsafe fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 4] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (even1, odd1, even2, odd2) = (b.add(c), b.sub(c), d.add(e), d.sub(e));
            [a.add(even1).add(even2), odd1.add(odd2.shl(1)), even1.add(even2.shl(2)), odd1.add(odd2.shl(3)).add(f)]
        }
    }
}
