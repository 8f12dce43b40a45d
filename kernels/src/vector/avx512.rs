//! Eight lanes, with a native 64-bit multiply.

use core::arch::{asm, x86_64::*};

use super::Vector;

/// With `IFMA`, a multiply-add is one instruction, and right only modulo 2^52.
#[derive(Clone, Copy)]
pub struct Avx512<const IFMA: bool>(__m512i);

impl<const IFMA: bool> Vector for Avx512<IFMA> {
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
    unsafe fn shr(self, bits: u32) -> Self {
        Self(_mm512_srlv_epi64(self.0, Self::splat(bits.into()).0))
    }

    #[inline(always)]
    unsafe fn blend(self, other: Self, mask: Self) -> Self {
        Self(_mm512_or_si512(_mm512_and_si512(mask.0, self.0), _mm512_andnot_si512(mask.0, other.0)))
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
        if IFMA { Self(_mm512_madd52lo_epu64(sum.0, a.0, b.0)) } else { sum.add(Self(multiply(a.0, b.0))) }
    }

    #[inline(always)]
    unsafe fn end(sum: Self::Sum) -> Self {
        sum
    }

    /// Bytes move only within a pair of lanes, and then two at a time.
    #[inline(always)]
    unsafe fn store_low(self, to: *mut u8, bytes: usize) {
        let Shuffles { squeeze, gather, .. } = &SHUFFLES[bytes - 1];
        let pairs = _mm512_shuffle_epi8(self.0, _mm512_broadcast_i32x4(_mm_loadu_si128(squeeze.as_ptr().cast())));
        _mm512_storeu_si512(to.cast(), _mm512_permutexvar_epi16(_mm512_loadu_si512(gather.as_ptr().cast()), pairs));
    }

    #[inline(always)]
    unsafe fn load_low(from: *const u8, bytes: usize) -> Self {
        let Shuffles { scatter, spread, .. } = &SHUFFLES[bytes - 1];
        let pairs =
            _mm512_permutexvar_epi16(_mm512_loadu_si512(scatter.as_ptr().cast()), _mm512_loadu_si512(from.cast()));
        Self(_mm512_shuffle_epi8(pairs, _mm512_broadcast_i32x4(_mm_loadu_si128(spread.as_ptr().cast()))))
    }
}

/// Where each element comes from, when lanes are cut to their low bytes and back.
#[derive(Clone, Copy)]
struct Shuffles {
    squeeze: [u8; 16],
    gather: [u16; 32],
    scatter: [u16; 32],
    spread: [u8; 16],
}

/// For 1 to 8 bytes.
static SHUFFLES: [Shuffles; 8] = {
    let (mut all, mut at) = ([Shuffles { squeeze: [0; 16], gather: [0; 32], scatter: [0; 32], spread: [0; 16] }; 8], 0);
    while at < 8 * 32 {
        let (Shuffles { squeeze, gather, scatter, spread }, bytes, i) = (&mut all[at / 32], at / 32 + 1, at % 32);
        (gather[i], scatter[i]) = ((i / bytes * 8 + i % bytes) as u16, (i / 8 * bytes + i % 8) as u16);
        if i < 16 {
            (squeeze[i], spread[i]) = ((gather[i] % 16) as u8, scatter[i] as u8);
        }
        at += 1;
    }
    all
};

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
