//! Two lanes, on whatever the target has at compile time.

use wide::u64x2;

use super::Vector;

#[derive(Clone, Copy)]
pub struct Portable(u64x2);

impl Vector for Portable {
    const LANES: usize = 2;
    const TILE: usize = 1;
    type Sum = Self;

    #[inline(always)]
    unsafe fn splat(word: u64) -> Self {
        Self(u64x2::splat(word))
    }

    #[inline(always)]
    unsafe fn load(from: *const u64, count: usize) -> Self {
        Self(u64x2::from_array(match count {
            0 => [0, 0],
            1 => [*from, 0],
            _ => *from.cast(),
        }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u64, count: usize) {
        to.copy_from_nonoverlapping(self.0.to_array().as_ptr(), count);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }

    #[inline(always)]
    unsafe fn shl(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    #[inline(always)]
    unsafe fn shr(self, bits: u32) -> Self {
        Self(self.0 >> bits)
    }

    #[inline(always)]
    unsafe fn blend(self, other: Self, mask: Self) -> Self {
        Self(mask.0 & self.0 | !mask.0 & other.0)
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        let ([a, b], [c, d]) = (self.0.to_array(), other.0.to_array());
        [Self(u64x2::from_array([a, c])), Self(u64x2::from_array([b, d]))]
    }

    #[inline(always)]
    unsafe fn begin(self) -> Self::Sum {
        self
    }

    #[inline(always)]
    unsafe fn mul_add(sum: Self::Sum, a: Self, b: Self) -> Self::Sum {
        Self(sum.0 + a.0 * b.0)
    }

    #[inline(always)]
    unsafe fn end(sum: Self::Sum) -> Self {
        sum
    }
}
