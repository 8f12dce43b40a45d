//! A check of the selected kernels, quick enough for every start.

use alloc::vec::Vec;

use crate::{Filter, Geometry, Method, convolve, from_plane, reference, to_planes, unpatch};

/// Whether the kernels of [`Backend::best`](crate::Backend::best) agree with their plain references on this CPU.
pub fn self_check() -> bool {
    let words = |len: usize| (1..=len as u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_pow(3)).collect();
    // Shapes that fill whole tiles of registers, and leave parts of others.
    let convolutions_agree =
        [(Method::Direct, 5), (Method::Winograd, 3), (Method::Winograd, 13)].map(|(method, side)| {
            let g =
                Geometry { batch: 1, height: side, width: side, channels: 3, kernel: 3, stride: 1, padding: 1, method };
            let (outputs, bands) = (37, 0..g.bands());
            let [map, weights]: [Vec<u64>; 2] = [side * side * 3, outputs * 27].map(words);
            let patches =
                convolve(&g, &[&map], bands.clone(), &Filter::new(&weights, outputs, 3, 3, method), 0..outputs);
            unpatch(&g, bands, outputs, patches) == reference::convolve(&g, &map, &weights)
        });
    let values: Vec<u64> = words(600);
    let planes_agree = to_planes(&values, 64).iter().enumerate().all(|(bit, plane)| {
        let bits = from_plane::<u64>(plane, values.len());
        *plane == reference::plane(&values, bit) && *plane == reference::plane(&bits, 0)
    });
    convolutions_agree == [true; 3] && planes_agree
}
