//! The few vector operations that the kernels are written in.
// Each method of a back end is a line of intrinsics under the trait's one contract.
#![allow(unsafe_op_in_unsafe_fn)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

/// Eight words on a cache line of their own.
pub type Line = wide::u64x8;

/// Lanes of wrapping `u64`. Every method needs the CPU to have the implementer's instructions.
pub trait Vector: Copy {
    /// Words in a vector: at most a [`Line`].
    const LANES: usize;
    /// Vectors across a tile of the matrix product: at most four.
    const TILE: usize;
    /// A running sum of products.
    type Sum: Copy;

    unsafe fn splat(word: u64) -> Self;
    /// Reads `count <= LANES` words, and zeroes the other lanes.
    unsafe fn load(from: *const u64, count: usize) -> Self;
    /// Writes the first `count <= LANES` lanes.
    unsafe fn store(self, to: *mut u64, count: usize);
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn shl(self, bits: u32) -> Self;
    unsafe fn shr(self, bits: u32) -> Self;
    /// The bits of `self` where `mask` has ones, and of `other` elsewhere.
    unsafe fn blend(self, other: Self, mask: Self) -> Self;
    /// The lanes of both vectors in turn, starting with `self`'s first.
    unsafe fn interleave(self, other: Self) -> [Self; 2];
    /// A sum that starts at `self`.
    unsafe fn begin(self) -> Self::Sum;
    /// `sum + a * b`. Work on `b` alone is shared between the rows of a tile.
    unsafe fn mul_add(sum: Self::Sum, a: Self, b: Self) -> Self::Sum;
    unsafe fn end(sum: Self::Sum) -> Self;

    /// Writes the low `bytes` bytes of each lane, back to back, and anything in the rest of a vector's room.
    #[inline(always)]
    unsafe fn store_low(self, to: *mut u8, bytes: usize) {
        let mut words = [0; 8];
        self.store(words.as_mut_ptr(), Self::LANES);
        for (lane, word) in words[..Self::LANES].iter().enumerate() {
            to.add(lane * bytes).cast::<[u8; 8]>().write(word.to_le_bytes());
        }
    }

    /// Undoes [`store_low`](Self::store_low), with anything in the high bytes. It may read a whole vector's room.
    #[inline(always)]
    unsafe fn load_low(from: *const u8, bytes: usize) -> Self {
        let mut words = [0; 8];
        for (lane, word) in words[..Self::LANES].iter_mut().enumerate() {
            *word = u64::from_le_bytes(*from.add(lane * bytes).cast());
        }
        Self::load(words.as_ptr(), Self::LANES)
    }

    /// Asks for the cache line of any address, valid or not, to be brought near.
    #[inline(always)]
    unsafe fn prefetch(_word: *const u64) {
        #[cfg(target_arch = "x86_64")]
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T1 }>(_word.cast());
    }

    /// Transposes the square of the first `LANES` rows.
    #[inline(always)]
    unsafe fn transpose(mut rows: [Self; 8]) -> [Self; 8] {
        for _ in 0..Self::LANES.ilog2() {
            let before = rows;
            for i in 0..Self::LANES / 2 {
                [rows[2 * i], rows[2 * i + 1]] = before[i].interleave(before[i + Self::LANES / 2]);
            }
        }
        rows
    }
}

/// Runs `$body` for each vector of `$len` words, with its offset and its number of words. The body is compiled twice,
/// so that whole vectors need no mask.
macro_rules! for_vectors {
    ($vector:ty, $len:expr, |$at:ident, $count:ident| $body:block) => {{
        let (len, mut $at) = ($len, 0);
        while $at + <$vector>::LANES <= len {
            let $count = <$vector>::LANES;
            $body
            $at += $count;
        }
        if $at < len {
            let $count = len - $at;
            $body
        }
    }};
}
pub(crate) use for_vectors;
