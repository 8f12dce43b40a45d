//! A check of the selected kernels, quick enough for every start.

use alloc::vec::Vec;

use bytemuck::{cast_slice, from_bytes};

use crate::{
    FAST_RING, Filter, Geometry, Method, NH_WORDS, SubsetSums, convolve_with, counters, from_plane, nh, pack, project,
    reference, to_plane, to_planes, unpack, unpatch,
};

/// Whether the kernels of [`Backend::best`](crate::Backend::best) agree with their plain references on this CPU.
pub fn self_check() -> bool {
    let words = |len: usize| (1..=len as u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_pow(3)).collect();
    // Shapes that fill whole tiles of registers, and leave each size of part.
    let (direct, winograd) = (Method::Direct, Method::Winograd);
    let convolutions_agree = [(direct, 5, 37), (direct, 3, 45), (winograd, 3, 53), (winograd, 13, 29)].map(|case| {
        let (method, side, outputs) = case;
        let g = Geometry { batch: 1, height: side, width: side, channels: 3, kernel: 3, stride: 1, padding: 1, method };
        let [map, weights]: [Vec<u64>; 2] = [side * side * 3, outputs * 27].map(words);
        let (filter, expected) =
            (Filter::new(&weights, outputs, 3, 3, method), reference::convolve(&g, &map, &weights));
        [FAST_RING, u64::BITS].into_iter().all(|ring| {
            let [patches] = convolve_with(&g, &[&map], 0..g.bands(), &[], [(&filter, 0..outputs)], ring);
            let low = |word: &u64| word << (64 - ring);
            unpatch(&g, 0..g.bands(), outputs, patches).iter().map(low).eq(expected.iter().map(low))
        })
    });
    let [factors, rows]: [Vec<u64>; 2] = [3 * 11, 11 * 50].map(words);
    let sums_agree =
        project(&Geometry::matrix(11, 50), &rows, 0..11, &factors, 3) == reference::gemm(&factors, &rows, [3, 11, 50]);
    let values: Vec<u64> = words(600);
    let planes_agree = to_planes(&values, 64).iter().enumerate().all(|(bit, plane)| {
        let bits = from_plane::<u64>(plane, values.len());
        *plane == reference::plane(&values, bit) && *plane == to_plane(&bits, 0)
    });
    let (key, block, choices): (Vec<u64>, _, _) = (words(4 * NH_WORDS), &values[..NH_WORDS], cast_slice(&values[..3]));
    let key = from_bytes(cast_slice(&key));
    let mut subsets = SubsetSums::new(u64::wrapping_add);
    subsets.add(&block[..21], choices);
    let hashes_agree = nh(cast_slice(block).as_chunks().0, key) == [reference::nh(block, key)]
        && subsets.finish() == reference::subset_sums(&block[..21], 8, choices);
    let mut packed = Vec::new();
    pack(&values, 6, &mut packed);
    let bytes_agree = counters::<u64>(5..99, 3).into_iter().eq((5..99).flat_map(|number| [number, 3]))
        && packed.chunks(6).zip(&values).all(|(bytes, value)| *bytes == value.to_le_bytes()[..6])
        && unpack(&packed, 6).into_iter().eq(values.iter().map(|value| value << 16 >> 16));
    convolutions_agree == [true; 4] && sums_agree && planes_agree && hashes_agree && bytes_agree
}
