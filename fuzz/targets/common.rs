//! What both targets use.

/// `valid`, with each three bytes of `edits` read as a position and the byte to put there.
pub fn edited(mut valid: Vec<u8>, edits: &[u8]) -> Vec<u8> {
    for &[low, high, byte] in edits.as_chunks().0.iter().take(8) {
        let position = usize::from(u16::from_le_bytes([low, high])) % valid.len();
        valid[position] = byte;
    }
    valid
}
