//! Cuts large tensors into tiles, so that lanes share the work and no message is the size of a layer.

use alloc::vec::Vec;
use core::ops::Range;

/// Values in a tile of element-wise work: enough to hide a round trip, few enough to stay in cache.
const TILE: usize = 1 << 18;

/// Less work than this is not worth a second lane.
const SMALLEST_TILE: usize = 1 << 13;

/// Cuts `0..count` into ranges of at most `most`.
pub fn ranges(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    pieces(0..count, most)
}

/// Cuts a range into ranges of at most `most`.
pub fn pieces(Range { start, end }: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let step = most.max(1);
    (start..end).step_by(step).map(move |start| start..end.min(start + step))
}

/// Cuts `count` items of `size` values each into even ranges of at most about [`TILE`] values, as many for each lane.
pub fn split(lanes: usize, count: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let values = count * size;
    let tiles = values.div_ceil(TILE).next_multiple_of(lanes).min(values / SMALLEST_TILE).max(1);
    ranges(count, count.div_ceil(tiles))
}

/// [`split`] for values that become bits: all ranges but the last fill whole words.
pub fn split_bits(lanes: usize, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    split(lanes, len.div_ceil(64), 64).map(move |words| 64 * words.start..len.min(64 * words.end))
}

/// The results of tiles, one after another. A single one is not copied.
pub fn joined(mut tiles: Vec<Vec<u64>>) -> Vec<u64> {
    if tiles.len() == 1 { tiles.remove(0) } else { tiles.concat() }
}
