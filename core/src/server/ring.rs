//! The rings that protocols compute in, and a server's three ways of holding a vector over one.

use crate::tiling;
use alloc::vec::Vec;
use bytemuck::{Pod, Zeroable};
use core::{array, ops::Range};
use malod_kernels::{NH_WORDS, map, update};

const _: () = assert!(cfg!(target_endian = "little"), "words travel as they lie in memory");

pub trait Ring: Pod + From<bool> + Send + Sync {
    /// An element as it lies in a message, at any address.
    type Bytes: Pod;
    /// Elements that a protocol works on at once: they stay in cache, and in any width fill whole blocks of a digest.
    const PIECE: usize;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn narrow(word: u64) -> Self;
    fn word(self) -> u64;

    /// Negated if `bit`, which is 0 or 1, is set.
    #[inline(always)]
    fn flipped(self, bit: Self) -> Self {
        let mask = Self::zeroed().sub(bit);
        Self::narrow(self.word() ^ mask.word()).sub(mask)
    }

    /// Cuts places into pieces.
    fn pieces(places: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        tiling::pieces(places, Self::PIECE)
    }

    /// Bytes on the wire of an element that matters only modulo 2^ring.
    fn wire(ring: u32) -> usize {
        if size_of::<Self>() == 8 { ring.div_ceil(8) as usize } else { size_of::<Self>() }
    }

    /// Just the bits that travel. All holders of a share or a half keep these, so that they agree on its whole word.
    #[inline(always)]
    fn as_sent(self, ring: u32) -> Self {
        Self::narrow(self.word() & low_mask(8 * Self::wire(ring) as u32))
    }
}

/// A ring of integers.
pub trait Word: Ring + Into<u64> {}

impl<R: Ring + Into<u64>> Word for R {}

macro_rules! ring {
    ($type:ty, $piece:expr, $add:expr, $sub:expr, $mul:expr, $narrow:expr, $word:expr) => {
        impl Ring for $type {
            type Bytes = [u8; size_of::<$type>()];
            const PIECE: usize = $piece;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                $add(self, other)
            }
            #[inline(always)]
            fn sub(self, other: Self) -> Self {
                $sub(self, other)
            }
            #[inline(always)]
            fn mul(self, other: Self) -> Self {
                $mul(self, other)
            }
            #[inline(always)]
            fn narrow(word: u64) -> Self {
                $narrow(word)
            }
            #[inline(always)]
            fn word(self) -> u64 {
                $word(self)
            }
        }
    };
    ($($type:ty),*) => {
        $(ring!($type, 8 * NH_WORDS, Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul, |word| word as Self, u64::from);)*
    };
}
ring!(u16, u32, u64);
ring!(Bits, NH_WORDS, Bits::xor, Bits::xor, |a: Bits, b: Bits| Bits(a.0 & b.0), Bits, |bits: Bits| bits.0);

/// Calls `$lane.$method` with the narrowest word that holds `$ring` bits.
macro_rules! in_narrowest {
    ($ring:expr, $lane:ident.$method:ident $arguments:tt) => {
        match $ring {
            ..=16 => $lane.$method::<u16> $arguments,
            17..=32 => $lane.$method::<u32> $arguments,
            _ => $lane.$method::<u64> $arguments,
        }
    };
}
pub(super) use in_narrowest;

/// Bytes on the wire of an element in that word.
pub fn narrowest(ring: u32) -> usize {
    if ring <= 16 { 2 } else { u64::wire(ring).max(4) }
}

/// 64 bits side by side: adding is XOR and multiplying is AND.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bits(pub u64);

impl Bits {
    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }
}

impl From<bool> for Bits {
    fn from(bit: bool) -> Self {
        Self(bit.into())
    }
}

/// 2^bits - 1, for 1 to 64 bits.
pub fn low_mask(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

/// Adds `addend` to `sum`, where an empty vector stands for zeros.
pub fn accumulate<R: Ring>(sum: &mut Vec<R>, addend: Vec<R>) {
    if sum.is_empty() {
        *sum = addend;
    } else if !addend.is_empty() {
        update(sum, [&addend[..]], |a, [b]| a.add(b));
    }
}

/// Server i's replicated shares i^1, i^2 and i^3. The sum of the last two is its half of the pair form.
pub type Shares<R> = [Vec<R>; 3];

pub fn slices<R>(shares: &[Vec<R>]) -> [&[R]; 3] {
    array::from_fn(|slot| &shares[slot][..])
}

pub fn half<R: Ring>([_, second, third]: [&[R]; 3]) -> Vec<R> {
    map([second, third], |[a, b]| a.add(b))
}

/// A value as a sum of six terms, each known to two servers. Server i has those that it knows with i^1, i^2 and
/// i^3. An empty one is zero at every server, and costs nothing.
pub struct Terms<R>(pub [Vec<R>; 3]);

impl<R: Ring> Terms<R> {
    /// The terms of any bilinear map of shares:
    /// xy = (x0+x1)(y0+y1) + (x2+x3)(y2+y3) + (x0+x2)(y0+y2) + (x1+x3)(y1+y3) - (x0-x3)(y0-y3) - (x1-x2)(y1-y2).
    pub fn bilinear([x1, x2, x3]: [&[R]; 3], [y1, y2, y3]: [&[R]; 3], apply: impl Fn(&[R], &[R]) -> Vec<R>) -> Self {
        let sum = |a, b| map([a, b], |[a, b]: [R; 2]| a.add(b));
        let difference = |a, b| map([a, b], |[a, b]: [R; 2]| a.sub(b));
        Self([
            apply(&sum(x2, x3), &sum(y2, y3)),
            apply(&sum(x1, x3), &sum(y1, y3)),
            apply(&difference(x2, x1), &difference(y1, y2)),
        ])
    }

    /// The terms of an element-wise product of shares: those of [`Self::bilinear`], each in one pass.
    pub fn product([x1, x2, x3]: [&[R]; 3], [y1, y2, y3]: [&[R]; 3]) -> Self {
        let of_sums = |factors| map(factors, |[a, b, c, d]: [R; 4]| a.add(b).mul(c.add(d)));
        let of_differences = map([x2, x1, y1, y2], |[a, b, c, d]| a.sub(b).mul(c.sub(d)));
        Self([of_sums([x2, x3, y2, y3]), of_sums([x1, x3, y1, y3]), of_differences])
    }

    /// A value in pair form.
    pub fn pair(half: Vec<R>) -> Self {
        Self([half, Vec::new(), Vec::new()])
    }

    /// This pair's half of `own` times the other pair's half of `other`, both just shared from pair form.
    /// The other pair's call must mirror this one, so that both mean the same product.
    pub fn cross(own: [&[R]; 3], other: [&[R]; 3]) -> Self {
        let term = |slot: usize| map([own[slot], other[0]], |[a, b]| a.mul(b));
        Self([Vec::new(), term(2), term(1)])
    }

    /// The sum of [`Self::cross`] both ways round.
    pub fn crossed(x: [&[R]; 3], y: [&[R]; 3]) -> Self {
        let term = |slot: usize| map([x[slot], y[0], y[slot], x[0]], |[a, b, c, d]| a.mul(b).add(c.mul(d)));
        Self([Vec::new(), term(2), term(1)])
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.0.iter_mut().zip(other.0).for_each(|(sum, addend)| accumulate(sum, addend));
        self
    }
}
