//! Two universal hashes that shrink long messages for checking.

use alloc::vec::Vec;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::{backend::vectorised, vector::Line};

/// Words in a block of [`nh`].
pub const NH_WORDS: usize = 256;

/// For each of two passes, what is added to the low and to the high half of each word. Only the low 32 bits count.
pub type NhKey = [[[u64; NH_WORDS]; 2]; 2];

/// Two passes of UMAC's NH over each block. Under a random key, two blocks collide with probability 2^-64.
pub fn nh(blocks: &[[u8; 8 * NH_WORDS]], key: &NhKey) -> Vec<[u64; 2]> {
    let mut hashes = Vec::with_capacity(blocks.len());
    vectorised(
        #[inline(always)]
        || {
            for block in blocks {
                let mut sums = [0u64; 2];
                for (i, &word) in block.as_chunks().0.iter().enumerate() {
                    let word = u64::from_le_bytes(word);
                    for (sum, [low, high]) in sums.iter_mut().zip(key) {
                        let (low, high) = (word.wrapping_add(low[i]), (word >> 32).wrapping_add(high[i]));
                        *sum = sum.wrapping_add((low & 0xffff_ffff) * (high & 0xffff_ffff));
                    }
                }
                hashes.push(sums);
            }
        },
    );
    hashes
}

/// Bytes in a row of [`subset_sums`].
pub const ROW_BYTES: usize = size_of::<Line>();
/// The sums that [`subset_sums`] gives.
pub const SUBSETS: usize = 8 * CHOICE_BITS;
/// The bits of a choice that are looked up together: as many as keep all buckets in the first-level cache.
pub(crate) const CHOICE_BITS: usize = 5;

/// [`SUBSETS`] sums of rows, back to back. `values` are cut into rows of [`ROW_BYTES`], the last one padded with zeros.
///
/// Each row has eight choices, and the low five bits of each say whether it joins five of the sums.
pub fn subset_sums<T: Pod>(values: &[T], choices: &[[u8; 8]], add: impl Fn(T, T) -> T) -> Vec<T> {
    const BUCKETS: usize = 1 << CHOICE_BITS;
    let width = ROW_BYTES / size_of::<T>();
    assert_eq!(values.len().div_ceil(width), choices.len(), "each row needs its choices");
    let mut sums = [Line::ZERO; SUBSETS];
    vectorised(
        #[inline(always)]
        || {
            let accumulate = |sum: &mut Line, row: Line| {
                let (sum, row) = (cast_slice_mut::<Line, T>(core::slice::from_mut(sum)), [row]);
                sum.iter_mut().zip(cast_slice(&row)).for_each(|(sum, &value)| *sum = add(*sum, value));
            };
            let mut tables = [[Line::ZERO; BUCKETS]; 8];
            for (values, choices) in values.chunks(width).zip(choices) {
                let mut row = [Line::ZERO];
                match values.len() == width {
                    true => cast_slice_mut(&mut row).copy_from_slice(values),
                    false => cast_slice_mut(&mut row)[..values.len()].copy_from_slice(values),
                }
                for (table, &choice) in tables.iter_mut().zip(choices) {
                    accumulate(&mut table[usize::from(choice) % BUCKETS], row[0]);
                }
            }
            for (subset, sum) in sums.iter_mut().enumerate() {
                let buckets = tables[subset / CHOICE_BITS].iter().enumerate();
                let chosen = buckets.filter(|(bucket, _)| bucket >> (subset % CHOICE_BITS) & 1 == 1);
                chosen.for_each(|(_, &bucket)| accumulate(sum, bucket));
            }
        },
    );
    cast_slice(&sums).to_vec()
}
