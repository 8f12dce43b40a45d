//! Words to and from their low bytes, little-endian.

use alloc::vec::Vec;

/// Appends the low `bytes` (1 to 8) bytes of each value to `out`.
pub fn pack(values: &[u64], bytes: usize, out: &mut Vec<u8>) {
    assert!((1..=8).contains(&bytes), "a word has 1 to 8 bytes");
    let len = values.len() * bytes;
    out.reserve(len);
    let spare = &mut out.spare_capacity_mut()[..len];
    // Whole words are written, each over the excess of the one before, while they fit.
    let (most, last) = values.split_at(whole_words(len, bytes));
    for (i, value) in most.iter().enumerate() {
        // SAFETY: eight bytes from here lie within `spare`.
        unsafe { spare.as_mut_ptr().add(i * bytes).cast::<[u8; 8]>().write(value.to_le_bytes()) };
    }
    // SAFETY: these bytes were just written.
    unsafe { out.set_len(out.len() + most.len() * bytes) };
    last.iter().for_each(|value| out.extend_from_slice(&value.to_le_bytes()[..bytes]));
}

/// Undoes [`pack`], with zeroes in the high bytes. An incomplete last value is dropped.
pub fn unpack(data: &[u8], bytes: usize) -> Vec<u64> {
    assert!((1..=8).contains(&bytes), "a word has 1 to 8 bytes");
    let (most, mask) = (whole_words(data.len(), bytes), u64::MAX >> (64 - 8 * bytes));
    let mut out = Vec::with_capacity(data.len() / bytes);
    // SAFETY: eight bytes from each of these offsets lie within `data`.
    out.extend((0..most).map(|i| u64::from_le_bytes(unsafe { *data.as_ptr().add(i * bytes).cast() }) & mask));
    let last = data[most * bytes..].chunks_exact(bytes);
    out.extend(last.map(|value| value.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))));
    out
}

/// How many values of `bytes` bytes start at least eight bytes before the end of `len`.
fn whole_words(len: usize, bytes: usize) -> usize {
    len.checked_sub(8).map_or(0, |room| room / bytes + 1)
}
