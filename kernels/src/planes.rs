//! Bit transposes: values to bit planes, and back.

use alloc::vec::Vec;

use crate::backend::vectorised;

/// Squares of 64 by 64 bits that are transposed side by side, one in each lane.
const SQUARES: usize = 8;

/// The low `bits` bit planes: bit `i % 64` of word `i / 64` of plane `b` is bit `b` of value `i`. Spare bits are zero.
pub fn to_planes(values: &[u64], bits: usize) -> Vec<Vec<u64>> {
    assert!(bits <= 64, "a word has 64 bits");
    let mut planes: Vec<_> = (0..bits).map(|_| Vec::with_capacity(values.len().div_ceil(64))).collect();
    vectorised(
        #[inline(always)]
        || {
            for values in values.chunks(64 * SQUARES) {
                let mut rows = [[0; SQUARES]; 64];
                for (square, values) in values.chunks(64).enumerate() {
                    rows.iter_mut().zip(values).for_each(|(row, &value)| row[square] = value);
                }
                swap_corners::<32>(&mut rows, bits);
                swap_corners::<16>(&mut rows, bits);
                swap_corners::<8>(&mut rows, bits);
                swap_corners::<4>(&mut rows, bits);
                swap_corners::<2>(&mut rows, bits);
                swap_corners::<1>(&mut rows, bits);
                for (plane, row) in planes.iter_mut().zip(&rows) {
                    match values.len().div_ceil(64) {
                        SQUARES => plane.extend_from_slice(row),
                        words => plane.extend_from_slice(&row[..words]),
                    }
                }
            }
        },
    );
    planes
}

/// One step of the transpose: swaps the off-diagonal `HALF`-bit corners of each block that reaches the first `bits` rows.
#[inline(always)]
fn swap_corners<const HALF: usize>(rows: &mut [[u64; SQUARES]; 64], bits: usize) {
    let mask = u64::MAX / ((1 << HALF) + 1);
    for block in rows.chunks_exact_mut(2 * HALF).take(bits.div_ceil(2 * HALF)) {
        let (upper, lower) = block.as_flattened_mut().split_at_mut(HALF * SQUARES);
        for (upper, lower) in upper.iter_mut().zip(lower) {
            let difference = (*upper >> HALF ^ *lower) & mask;
            *upper ^= difference << HALF;
            *lower ^= difference;
        }
    }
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
