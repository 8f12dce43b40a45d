//! Words to and from bytes, little-endian.

use alloc::vec::Vec;
use bytemuck::Pod;
use core::{mem::MaybeUninit, ops::Range};

use crate::backend::{Backend, Kernel, vectorised};
use crate::vector::Vector;

/// Appends the low `bytes` (1 to 8) bytes of each value to `out`.
pub fn pack(values: &[u64], bytes: usize, out: &mut Vec<u8>) {
    assert!((1..=8).contains(&bytes), "a word has 1 to 8 bytes");
    Backend::best().run(Pack { values, bytes, out });
}

/// Undoes [`pack`], with zeroes in the high bytes. An incomplete last value is dropped.
pub fn unpack(data: &[u8], bytes: usize) -> Vec<u64> {
    assert!((1..=8).contains(&bytes), "a word has 1 to 8 bytes");
    Backend::best().run(Unpack { data, bytes })
}

struct Pack<'a> {
    values: &'a [u64],
    bytes: usize,
    out: &'a mut Vec<u8>,
}

impl Kernel for Pack<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { values, bytes, out } = self;
        out.reserve(values.len() * bytes);
        let (most, last) = values.split_at(in_whole_vectors::<V>(values.len() * bytes, bytes));
        // SAFETY: each vector is written over the excess of the one before, and ends within what was reserved.
        unsafe {
            let to = out.as_mut_ptr().add(out.len());
            for at in (0..most.len()).step_by(V::LANES) {
                V::load(most.as_ptr().add(at), V::LANES).store_low(to.add(at * bytes), bytes);
            }
            out.set_len(out.len() + most.len() * bytes);
        }
        last.iter().for_each(|value| out.extend_from_slice(&value.to_le_bytes()[..bytes]));
    }
}

struct Unpack<'a> {
    data: &'a [u8],
    bytes: usize,
}

impl Kernel for Unpack<'_> {
    type Output = Vec<u64>;

    #[inline(always)]
    unsafe fn run<V: Vector>(self) -> Vec<u64> {
        let Self { data, bytes } = self;
        let (most, mut out) = (in_whole_vectors::<V>(data.len(), bytes), Vec::<u64>::with_capacity(data.len() / bytes));
        // SAFETY: each vector is read from within `data`, and written within the capacity.
        unsafe {
            let (zero, low) = (V::splat(0), V::splat(u64::MAX >> (64 - 8 * bytes)));
            for at in (0..most).step_by(V::LANES) {
                V::load_low(data.as_ptr().add(at * bytes), bytes)
                    .blend(zero, low)
                    .store(out.as_mut_ptr().add(at), V::LANES);
            }
            out.set_len(most);
        }
        let last = data[most * bytes..].chunks_exact(bytes);
        out.extend(last.map(|value| value.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))));
        out
    }
}

/// How many values of `bytes` bytes lie in vectors that start at least a vector's room before the end of `len`.
fn in_whole_vectors<V: Vector>(len: usize, bytes: usize) -> usize {
    len.checked_sub(8 * V::LANES).map_or(0, |room| (room / (bytes * V::LANES) + 1) * V::LANES)
}

/// Counter blocks for a cipher, as elements of up to 16 bytes: each of `numbers`, followed by `nonce`.
pub fn counters<T: Pod>(numbers: Range<u64>, nonce: u64) -> Vec<T> {
    const { assert!(16 % size_of::<T>() == 0) };
    let blocks = numbers.clone().count();
    let len = blocks.strict_mul(16 / size_of::<T>());
    let mut out = Vec::<T>::with_capacity(len);
    // SAFETY: the capacity holds these bytes, which need no alignment and no value yet.
    let slots =
        unsafe { core::slice::from_raw_parts_mut(out.as_mut_ptr().cast::<MaybeUninit<[[u8; 8]; 2]>>(), blocks) };
    vectorised(
        #[inline(always)]
        || {
            for (i, slot) in slots.iter_mut().enumerate() {
                slot.write([numbers.start + i as u64, nonce].map(u64::to_le_bytes));
            }
        },
    );
    // SAFETY: every block was written, and any bytes are a `T`.
    unsafe { out.set_len(len) };
    out
}
