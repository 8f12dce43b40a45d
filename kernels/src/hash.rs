//! Two universal hashes that shrink long messages for checking.

use alloc::{boxed::Box, vec::Vec};
use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};
use core::marker::PhantomData;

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

/// Bytes in a row of [`SubsetSums`].
pub const ROW_BYTES: usize = size_of::<Line>();
/// The sums that [`SubsetSums`] gives.
pub const SUBSETS: usize = 8 * CHOICE_BITS;
/// The bits of a choice that are looked up together: as many as keep all buckets in the first-level cache.
pub(crate) const CHOICE_BITS: usize = 5;

/// [`SUBSETS`] sums of rows of [`ROW_BYTES`], which come a piece at a time.
pub struct SubsetSums<T, F> {
    /// For each of a row's choices, the sum of the rows that made each choice.
    tables: Box<[[Line; 1 << CHOICE_BITS]; 8]>,
    add: F,
    element: PhantomData<T>,
}

impl<T: Pod, F: Fn(T, T) -> T> SubsetSums<T, F> {
    /// Sums of no rows, whose elements `add` adds.
    pub fn new(add: F) -> Self {
        Self { tables: Box::new([[Line::ZERO; _]; _]), add, element: PhantomData }
    }

    /// Cuts `values` into rows, the last one padded with zeros. Each row has eight choices, and the low five bits of
    /// each say whether it joins five of the sums.
    pub fn add(&mut self, values: &[T], choices: &[[u8; 8]]) {
        assert_eq!(size_of_val(values).div_ceil(ROW_BYTES), choices.len(), "each row needs its choices");
        let ((rows, rest), mut last) = (cast_slice::<T, u8>(values).as_chunks::<ROW_BYTES>(), [0; ROW_BYTES]);
        last[..rest.len()].copy_from_slice(rest);
        let (tables, add) = (&mut *self.tables, &self.add);
        for (rows, choices) in [(rows, choices), (&[last], &choices[rows.len()..])] {
            vectorised(
                #[inline(always)]
                || {
                    for (&row, choices) in rows.iter().zip(choices) {
                        for (table, &choice) in tables.iter_mut().zip(choices) {
                            accumulate(&mut table[usize::from(choice) % table.len()], cast(row), add);
                        }
                    }
                },
            );
        }
    }

    /// The sums, back to back.
    pub fn finish(self) -> Vec<T> {
        let mut sums = [Line::ZERO; SUBSETS];
        vectorised(
            #[inline(always)]
            || {
                for (subset, sum) in sums.iter_mut().enumerate() {
                    let buckets = self.tables[subset / CHOICE_BITS].iter().enumerate();
                    let chosen = buckets.filter(|(bucket, _)| bucket >> (subset % CHOICE_BITS) & 1 == 1);
                    chosen.for_each(|(_, &bucket)| accumulate(sum, bucket, &self.add));
                }
            },
        );
        cast_slice(&sums).to_vec()
    }
}

#[inline(always)]
fn accumulate<T: Pod>(sum: &mut Line, row: Line, add: impl Fn(T, T) -> T) {
    let (sum, row) = (cast_slice_mut::<Line, T>(core::slice::from_mut(sum)), [row]);
    sum.iter_mut().zip(cast_slice(&row)).for_each(|(sum, &value)| *sum = add(*sum, value));
}
