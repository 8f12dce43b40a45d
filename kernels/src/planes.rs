//! Bit transposes: values to bit planes, and back.

use alloc::vec::Vec;
use bytemuck::{Pod, cast_mut, cast_slice, cast_slice_mut};

use crate::backend::{Backend, Kernel, vectorised};
use crate::transpose::Transpose;
use crate::vector::{Line, Vector};

/// Words of each plane that are made side by side, one in each lane.
const WORDS: usize = 8;

/// The low `bits` bit planes: bit `i % 64` of word `i / 64` of plane `b` is bit `b` of value `i`. Spare bits are zero.
pub fn to_planes<T: Pod + Into<u64>>(values: &[T], bits: usize) -> Vec<Vec<u64>> {
    assert!(bits <= 8 * size_of::<T>(), "the values have no such bit");
    let mut planes: Vec<_> = (0..bits).map(|_| Vec::with_capacity(values.len() / 64 + WORDS)).collect();
    for (half, planes) in planes.chunks_mut(32).enumerate() {
        Backend::best().run(Planes { values, lowest: 32 * half, planes });
    }
    planes
}

/// Up to 32 planes, from the `lowest` bit on.
struct Planes<'a, T> {
    values: &'a [T],
    lowest: usize,
    planes: &'a mut [Vec<u64>],
}

impl<T: Pod + Into<u64>> Kernel for Planes<'_, T> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (whole, rest) = self.values.as_chunks::<{ 64 * WORDS }>();
        let mut last = [[T::zeroed(); 64 * WORDS]];
        last[0][..rest.len()].copy_from_slice(rest);
        let (mut pairs, mut rows) = ([[Line::ZERO; 4]; WORDS], [Line::ZERO; 32]);
        for values in whole.iter().chain(&last[..usize::from(!rest.is_empty())]) {
            // Each half of a word is a row of one of two squares of 32 by 32 bits.
            for (pairs, values) in pairs.iter_mut().zip(values.as_chunks::<64>().0) {
                for (i, pair) in cast_mut::<_, [u64; 32]>(pairs).iter_mut().enumerate() {
                    *pair = values[i].into() >> self.lowest & 0xffff_ffff | values[i + 32].into() >> self.lowest << 32;
                }
            }
            // SAFETY: the caller vouches for the instructions, and both arrays have `WORDS` by 32 words.
            unsafe {
                let (from, to) = (cast_slice(&pairs), cast_slice_mut(&mut rows));
                Transpose { from, to, shape: [WORDS, 32], step: WORDS }.run::<V>();
                for lane in (0..WORDS).step_by(V::LANES) {
                    let rows = rows.as_mut_ptr().cast::<u64>().add(lane);
                    for row in 0..8 {
                        swap_corners::<V, 4>(rows.add(row * WORDS), 8);
                    }
                    for block in 0..4 {
                        swap_corners::<V, 8>(rows.add(8 * block * WORDS), 1);
                    }
                }
            }
            self.planes.iter_mut().zip(&rows).for_each(|(plane, row)| plane.extend_from_slice(row.as_array()));
        }
        self.planes.iter_mut().for_each(|plane| plane.truncate(self.values.len().div_ceil(64)));
    }
}

/// The steps of the transpose that mix `N` rows, `apart` from one another. Each swaps the off-diagonal corners of blocks.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "counted loops unroll into registers")]
unsafe fn swap_corners<V: Vector, const N: usize>(first: *mut u64, apart: usize) {
    // SAFETY: the caller vouches for the instructions and the rows.
    unsafe {
        let mut rows = [V::splat(0); N];
        for row in 0..N {
            rows[row] = V::load(first.add(row * apart * WORDS), V::LANES);
        }
        for step in 0..N.ilog2() {
            let (half, before) = ((apart as u32) << step, rows);
            let low = V::splat(u64::MAX / ((1 << half) + 1));
            for row in 0..N {
                let (own, other) = (before[row], before[row ^ 1 << step]);
                rows[row] = if row >> step & 1 == 0 {
                    own.blend(other.shl(half), low)
                } else {
                    other.shr(half).blend(own, low)
                };
            }
        }
        for row in 0..N {
            rows[row].store(first.add(row * apart * WORDS), V::LANES);
        }
    }
}

/// One of the planes of [`to_planes`].
pub fn to_plane<T: Copy + Into<u64>>(values: &[T], bit: u32) -> Vec<u64> {
    let mut plane = Vec::with_capacity(values.len().div_ceil(64));
    vectorised(
        #[inline(always)]
        || {
            let word = |values: &[T]| {
                (0..).zip(values).fold(0, |word, (i, &value): (u64, _)| word | (value.into() >> bit & 1) << i)
            };
            let (whole, rest) = values.as_chunks::<64>();
            for values in whole {
                plane.push(word(values));
            }
            plane.extend((!rest.is_empty()).then(|| word(rest)));
        },
    );
    plane
}

/// The first `len` bits of a plane, each as 0 or 1.
pub fn from_plane<T: From<bool>>(plane: &[u64], len: usize) -> Vec<T> {
    let plane = &plane[..len.div_ceil(64)];
    let mut out = Vec::with_capacity(plane.len() * 64);
    vectorised(
        #[inline(always)]
        || {
            for (slots, &word) in out.spare_capacity_mut().as_chunks_mut::<64>().0.iter_mut().zip(plane) {
                for (bit, slot) in slots.iter_mut().enumerate() {
                    slot.write(T::from(word >> bit & 1 == 1));
                }
            }
        },
    );
    // SAFETY: 64 values were written for each word.
    unsafe { out.set_len(len) };
    out
}
