//! The transforms of Winograd's F(4x4, 3x3); see Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
//!
//! The points are 0, 1, -1, 2, -1/2 and infinity. Modulo 2 each meets just one other, so twice the filter's matrix
//! divides only by odd numbers, which is exact in the ring. That leaves a factor of 2 for each axis in the result,
//! where the paper's points would leave 8.

use crate::vector::{Vector, for_vectors};

/// Positions in a transformed patch.
pub const POSITIONS: usize = 36;

const ONE_THIRD: u64 = 0xaaaa_aaaa_aaaa_aaab;
const ONE_FIFTEENTH: u64 = 0xeeee_eeee_eeee_eeef;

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
/// The paper's G, times 2.
pub struct Weights;
/// The paper's A, transposed.
pub struct Output;

impl Transform<6, 6> for Input {
    #[inline(always)]
    unsafe fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 6] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (ca, db, ec, fd) = (c.sub(a), d.sub(b), e.sub(c), f.sub(d));
            let (low, high) = (db.sub(c).shl(1).sub(c), ec.sub(d).shl(1).sub(d));
            [
                ec.sub(ca).sub(db).shl(1).sub(db),
                high.add(low),
                high.sub(low),
                ec.shl(1).add(db),
                ec.sub(db.shl(1)),
                fd.sub(db).sub(ec).shl(1).sub(ec),
            ]
        }
    }
}

impl Transform<3, 6> for Weights {
    #[inline(always)]
    unsafe fn line<V: Vector>([a, b, c]: [V; 3]) -> [V; 6] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (zero, third, fifteenth) = (V::splat(0), V::splat(ONE_THIRD), V::splat(ONE_FIFTEENTH));
            [
                a,
                V::end(V::mul_add(zero.begin(), zero.sub(a).sub(b).sub(c), third)),
                V::end(V::mul_add(zero.begin(), a.sub(b).add(c), third)),
                V::end(V::mul_add(zero.begin(), a.add(b.shl(1)).add(c.shl(2)), fifteenth)),
                V::end(V::mul_add(zero.begin(), b.shl(1).sub(a.shl(2)).sub(c), fifteenth)),
                c,
            ]
        }
    }
}

impl Transform<6, 4> for Output {
    #[inline(always)]
    unsafe fn line<V: Vector>([a, b, c, d, e, f]: [V; 6]) -> [V; 4] {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            let (even, odd, low, high) = (b.add(c), b.sub(c), d.sub(e.shl(1)), d.shl(1).add(e));
            [
                a.add(even).add(d).add(e.shl(3)),
                odd.add(low.shl(1)),
                even.add(high.shl(1)),
                odd.add(d.shl(3)).sub(e).add(f),
            ]
        }
    }
}
