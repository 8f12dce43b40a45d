//! Four lanes, with a 64-bit product made of two 32-bit multiplies.

use core::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
pub struct Avx2(__m256i);

impl Vector for Avx2 {
    const LANES: usize = 4;
    const TILE: usize = 1;
    /// The products of the low halves, and the two cross terms in 32 bits each.
    type Sum = [__m256i; 2];

    #[inline(always)]
    unsafe fn splat(word: u64) -> Self {
        Self(_mm256_set1_epi64x(word as i64))
    }

    #[inline(always)]
    unsafe fn load(from: *const u64, count: usize) -> Self {
        Self(if count == 4 { _mm256_loadu_si256(from.cast()) } else { _mm256_maskload_epi64(from.cast(), mask(count)) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u64, count: usize) {
        if count == 4 {
            _mm256_storeu_si256(to.cast(), self.0);
        } else {
            _mm256_maskstore_epi64(to.cast(), mask(count), self.0);
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(_mm256_add_epi64(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        Self(_mm256_sub_epi64(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn shl(self, bits: u32) -> Self {
        Self(_mm256_sllv_epi64(self.0, Self::splat(bits.into()).0))
    }

    #[inline(always)]
    unsafe fn shr(self, bits: u32) -> Self {
        Self(_mm256_srlv_epi64(self.0, Self::splat(bits.into()).0))
    }

    #[inline(always)]
    unsafe fn blend(self, other: Self, mask: Self) -> Self {
        Self(_mm256_or_si256(_mm256_and_si256(mask.0, self.0), _mm256_andnot_si256(mask.0, other.0)))
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        let (even, odd) = (_mm256_unpacklo_epi64(self.0, other.0), _mm256_unpackhi_epi64(self.0, other.0));
        [Self(_mm256_permute2x128_si256::<0x20>(even, odd)), Self(_mm256_permute2x128_si256::<0x31>(even, odd))]
    }

    #[inline(always)]
    unsafe fn begin(self) -> Self::Sum {
        [self.0, _mm256_setzero_si256()]
    }

    #[inline(always)]
    unsafe fn mul_add(sum: Self::Sum, a: Self, b: Self) -> Self::Sum {
        let swapped = _mm256_shuffle_epi32::<0b10_11_00_01>(b.0);
        [
            _mm256_add_epi64(sum[0], _mm256_mul_epu32(a.0, b.0)),
            _mm256_add_epi32(sum[1], _mm256_mullo_epi32(a.0, swapped)),
        ]
    }

    #[inline(always)]
    unsafe fn end(sum: Self::Sum) -> Self {
        let cross = _mm256_add_epi32(sum[1], _mm256_srli_epi64::<32>(sum[1]));
        Self(sum[0]).add(Self(cross).shl(32))
    }
}

#[inline(always)]
unsafe fn mask(count: usize) -> __m256i {
    _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), _mm256_setr_epi64x(0, 1, 2, 3))
}
