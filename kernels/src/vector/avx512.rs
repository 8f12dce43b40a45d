//! Eight lanes, with a native 64-bit multiply.

use core::arch::{asm, x86_64::*};

use super::Vector;

#[derive(Clone, Copy)]
pub struct Avx512(__m512i);

impl Vector for Avx512 {
    const LANES: usize = 8;
    const TILE: usize = 4;
    type Sum = Self;

    #[inline(always)]
    unsafe fn splat(word: u64) -> Self {
        Self(_mm512_set1_epi64(word as i64))
    }

    #[inline(always)]
    unsafe fn load(from: *const u64, count: usize) -> Self {
        Self(_mm512_maskz_loadu_epi64(mask(count), from.cast()))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u64, count: usize) {
        _mm512_mask_storeu_epi64(to.cast(), mask(count), self.0);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(_mm512_add_epi64(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        Self(_mm512_sub_epi64(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn shl(self, bits: u32) -> Self {
        Self(_mm512_sllv_epi64(self.0, Self::splat(bits.into()).0))
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        let (low, high) = (_mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15));
        [Self(_mm512_permutex2var_epi64(self.0, low, other.0)), Self(_mm512_permutex2var_epi64(self.0, high, other.0))]
    }

    #[inline(always)]
    unsafe fn begin(self) -> Self::Sum {
        self
    }

    #[inline(always)]
    unsafe fn mul_add(sum: Self::Sum, a: Self, b: Self) -> Self::Sum {
        sum.add(Self(multiply(a.0, b.0)))
    }

    #[inline(always)]
    unsafe fn end(sum: Self::Sum) -> Self {
        sum
    }
}

/// `vpmullq` over its own first factor. On Sapphire Rapids it waits for its destination's last writer, so products
/// that the compiler put in one spare register would run one after another.
#[inline]
#[target_feature(enable = "avx512f,avx512dq")]
unsafe fn multiply(mut a: __m512i, b: __m512i) -> __m512i {
    asm!("vpmullq {a}, {a}, {b}", a = inout(zmm_reg) a, b = in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    a
}

#[inline(always)]
fn mask(count: usize) -> __mmask8 {
    ((1u32 << count) - 1) as u8
}
