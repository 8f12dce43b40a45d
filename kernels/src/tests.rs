//! Every kernel against its reference, bit for bit, on every back end that this CPU has.

use core::cell::Cell;
use std::{vec, vec::Vec};

use fastrand::Rng;

use crate::reference::{self, indices};
use crate::*;

std::thread_local! {
    /// Overrides [`Backend::best`].
    pub static BACKEND: Cell<Option<Backend>> = const { Cell::new(None) };
}

fn check<T: PartialEq>(case: impl core::fmt::Debug, expected: T, kernel: impl Fn() -> T) {
    for backend in Backend::available() {
        BACKEND.set(Some(backend));
        assert!(kernel() == expected, "{} differs on {case:?}", backend.name());
    }
}

/// Random words, a quarter of them at the edges of the ring and of its halves.
fn words(rng: &mut Rng, len: usize) -> Vec<u64> {
    let edges = [0, u64::MAX, 1 << 63, u32::MAX.into()];
    (0..len).map(|_| edges.get(rng.usize(..16)).copied().unwrap_or(rng.u64(..))).collect()
}

/// Geometries with a map and some bands: many small ones, then some that span several blocks.
fn convolutions(rng: &mut Rng) -> Vec<(Geometry, Vec<u64>, core::ops::Range<usize>)> {
    let case = |i: usize| {
        let method = [Method::Direct, Method::Winograd][i % 2];
        let (kernel, stride) =
            if method == Method::Direct { ([1, 2, 3, 7][rng.usize(..4)], rng.usize(1..4)) } else { (3, 1) };
        let padding = rng.usize(..4);
        let least = kernel.max(2 * padding + 1) - 2 * padding;
        let (sizes, channels) = match i {
            0..2 => (5..6, 300),
            2..6 => (30..40, 3),
            _ => (0..9, rng.usize(1..20)),
        };
        let [height, width] = [(); 2].map(|()| least + rng.usize(sizes.clone()));
        let g = Geometry { batch: rng.usize(1..4), height, width, channels, kernel, stride, padding, method };
        let start = rng.usize(..=g.bands());
        let bands = if i < 30 { 0..g.bands() } else { start..rng.usize(start..=g.bands()) };
        (g, words(rng, g.batch * height * width * channels), bands)
    };
    (0..120).map(case).collect()
}

#[test]
fn matrix_products_match() {
    let rng = &mut Rng::with_seed(1);
    for shape @ [m, k, n] in indices([14, 3, 42]).chain([[1, 16, 256], [7, 200, 56], [101, 515, 67]]) {
        let (a, b) = (words(rng, m * k), words(rng, k * n));
        let expected = reference::gemm(&a, &b, shape);
        check(shape, expected.clone(), || {
            let mut out = vec![7; m * n];
            gemm(&a, &b, &mut out, shape);
            out
        });
        if k > 0 {
            check(shape, expected, || {
                convolve(&Geometry::matrix(m, k), &[&a], 0..m, &Filter::from_matrix(&b, k, n), 0..n)
            });
        }
    }
}

#[test]
fn convolutions_match() {
    let rng = &mut Rng::with_seed(2);
    for (g, whole, bands) in convolutions(rng) {
        let outputs = rng.usize(1..100);
        let start = rng.usize(..outputs) / 32 * 32;
        let columns = start..if rng.bool() { outputs } else { rng.usize(start..=outputs) };
        let weights = words(rng, outputs * g.kernel * g.kernel * g.channels);
        let mask = words(rng, whole.len());
        let masked = map([&whole, &mask], |[a, b]| a.wrapping_sub(b));
        let maps: &[&[u64]] = if rng.bool() { &[&whole] } else { &[&masked, &mask] };
        let all = reference::convolve(&g, &whole, &weights);
        assert_eq!(g.pixels(0..g.bands()), 0..all.len() / outputs);
        let expected = g.pixels(bands.clone()).flat_map(|pixel| all[pixel * outputs..][columns.clone()].to_vec());
        check((g, &bands, &columns), expected.collect(), || {
            let filter = Filter::new(&weights, outputs, g.kernel, g.channels, g.method);
            unpatch(&g, bands.clone(), columns.len(), convolve(&g, maps, bands.clone(), &filter, columns.clone()))
        });
    }
}

#[test]
fn projections_match_and_commute_with_convolution() {
    let rng = &mut Rng::with_seed(3);
    for (g, map, bands) in convolutions(rng) {
        let (across, step) = (g.patches_per_band(), g.stride * g.method.tile());
        let corners =
            indices([g.batch, g.bands() / g.batch, across]).take(bands.end * across).skip(bands.start * across);
        let patches: Vec<_> =
            corners.map(|[image, y, x]| reference::window(&g, &map, [image, y * step, x * step], g.side())).collect();
        let sums = rng.usize(1..14);
        let factors = words(rng, sums * patches.len());
        let projected = reference::gemm(&factors, &patches.concat(), [sums, patches.len(), g.patch_len()]);
        check((g, &bands), projected.clone(), || project(&g, &map, bands.clone(), &factors, sums));

        let filter = Filter::new(&words(rng, 5 * g.kernel * g.kernel * g.channels), 5, g.kernel, g.channels, g.method);
        let output = convolve(&g, &[&map], bands.clone(), &filter, 0..5);
        let rows = Geometry::matrix(patches.len(), 5 * g.pixels_per_patch());
        let expected = [output.clone(), project(&rows, &output, 0..patches.len(), &factors, sums)].concat();
        check((g, &bands), [expected], || convolve_with(&g, &[&map], bands.clone(), &projected, [(&filter, 0..5)], 64));
    }
}

#[test]
fn combining_columns_commutes_with_convolution() {
    let rng = &mut Rng::with_seed(13);
    for (g, map, bands) in convolutions(rng) {
        let (outputs, sums) = (rng.usize(1..100), rng.usize(1..42));
        let start = rng.usize(..outputs) / 32 * 32;
        let columns = start..rng.usize(start + 1..=outputs);
        let weights = words(rng, outputs * g.kernel * g.kernel * g.channels);
        let pack = || Filter::new(&weights, outputs, g.kernel, g.channels, g.method);
        let (whole, factors) =
            (convolve(&g, &[&map], bands.clone(), &pack(), columns.clone()), words(rng, columns.len() * sums));
        let combined = reference::gemm(&whole, &factors, [whole.len() / columns.len(), columns.len(), sums]);
        for ring in [FAST_RING, FAST_RING + 1, 64] {
            let low = |words: &Vec<u64>| crate::map([words], |[word]| word << (64 - ring));
            check((g, &bands, &columns, ring), [&combined, &whole].map(low), || {
                let filter = pack();
                let combination = filter.like(&filter.combine(columns.clone(), &factors, sums, ring));
                let filters = [(&combination, 0..sums), (&filter, columns.clone())];
                convolve_with(&g, &[&map], bands.clone(), &[], filters, ring).each_ref().map(low)
            });
        }
    }
}

#[test]
fn counters_count() {
    for (first, len) in [0, 0xffff_fffe].into_iter().flat_map(|first| (0..40).map(move |len| (first, len))) {
        let expected: Vec<u64> = (first..first + len).flat_map(|number| [number, 7]).collect();
        check(len, bytemuck::cast_slice(&expected).to_vec(), || counters::<u16>(first..first + len, 7));
    }
}

#[test]
fn the_start_up_check_passes() {
    check("the start-up check", true, self_check);
}

#[test]
fn planes_match() {
    let rng = &mut Rng::with_seed(4);
    for (len, bits) in [0, 1, 63, 64, 65, 512, 1100].into_iter().flat_map(|len| (0..=64).map(move |bits| (len, bits))) {
        let values = words(rng, len);
        let halves = map([&values], |[value]| value as u32);
        let planes: Vec<_> = (0..bits).map(|bit| reference::plane(&values, bit)).collect();
        check((len, bits), planes[..bits.min(32)].to_vec(), || to_planes(&halves, bits.min(32)));
        check((len, bits), planes.clone(), || (0..bits as u32).map(|bit| to_plane(&values, bit)).collect());
        check((len, bits), planes, || to_planes(&values, bits));
        let low = reference::plane(&values, 0);
        check(len, values.iter().map(|value| value & 1).collect(), || from_plane::<u64>(&low, len));
        check(len, halves.iter().map(|value| value & 1).collect(), || from_plane::<u32>(&low, len));
    }
}

#[test]
fn packing_keeps_the_low_bytes() {
    let rng = &mut Rng::with_seed(5);
    for (len, bytes) in indices([90, 8]).map(|[len, bytes]| (len, bytes + 1)) {
        let values = words(rng, len);
        let low = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(bytes));
        let mut packed: Vec<_> = [9].into_iter().chain(low).collect();
        check((len, bytes), packed.clone(), || {
            let mut out = vec![9];
            pack(&values, bytes, &mut out);
            out
        });
        packed.resize(packed.len() + rng.usize(..bytes), 0xff);
        check((len, bytes), map([&values], |[value]| value & u64::MAX >> (64 - 8 * bytes)), || {
            unpack(&packed[1..], bytes)
        });
    }
}

#[test]
fn elementwise_loops_match() {
    let rng = &mut Rng::with_seed(6);
    for len in 0..100 {
        let (a, b) = (words(rng, len), words(rng, len));
        let expected: Vec<_> = a.iter().zip(&b).map(|(a, b)| a.wrapping_sub(*b)).collect();
        check(len, expected.clone(), || map([&a, &b], |[a, b]| a.wrapping_sub(b)));
        check(len, expected.clone(), || {
            let mut out = vec![1; len];
            zip(&mut out, &a, &b, u64::wrapping_sub);
            out
        });
        check(len, [&b[..], &expected].concat(), || {
            let mut out = b.clone();
            extend(&mut out, [&a, &b], |[a, b]| a.wrapping_sub(b));
            out
        });
        check(len, expected, || {
            let mut out = a.clone();
            update(&mut out, [&b], |a, [b]| a.wrapping_sub(b));
            out
        });
    }
}

#[test]
fn interpolation_matches() {
    let rng = &mut Rng::with_seed(7);
    for _ in 0..200 {
        let [h, w, c, new_h, new_w] = [(); 5].map(|()| rng.usize(1..14));
        let (shape, size, source) = ([h, w, c], [new_h, new_w], words(rng, h * w * c));
        check((shape, size), reference::bilinear(&source, shape, size, 8), || bilinear(&source, shape, size, false, 8));
    }
    for antialias in [false, true] {
        assert_eq!(bilinear(&[0, 1], [1, 2, 1], [1, 4], antialias, 2), [0, 4, 12, 16]);
    }
    // Halving weighs four pixels by 1, 3, 3 and 1, where plain interpolation takes only the middle two.
    let spike = [0, 0, 0, 0, 1, 0, 0, 0];
    assert_eq!(bilinear(&spike, [1, 8, 1], [1, 4], true, 3), [0, 8, 24, 0]);
    assert_eq!(bilinear(&spike, [8, 1, 1], [4, 1], false, 3), [0, 0, 32, 0]);
    assert_eq!(
        nearest(&[1, 2, 3, 4, 5, 6], [2, 3, 1], [3, 5]),
        [[1, 1, 2, 2, 3], [1, 1, 2, 2, 3], [4, 4, 5, 5, 6]].concat()
    );
    assert_eq!(nearest(&[1, 2, 3, 4, 5, 6], [1, 3, 2], [1, 2]), [1, 2, 3, 4]);
}

#[test]
fn nh_matches() {
    let rng = &mut Rng::with_seed(11);
    for blocks in 0..4 {
        let (key, message) = (words(rng, 4 * NH_WORDS), words(rng, blocks * NH_WORDS));
        let key = bytemuck::from_bytes(bytemuck::cast_slice(&key));
        let expected: Vec<_> = message.chunks(NH_WORDS).map(|block| reference::nh(block, key)).collect();
        check(blocks, expected, || nh(bytemuck::cast_slice(&message).as_chunks().0, key));
    }
}

#[test]
fn subset_sums_match() {
    fn check_as<T: bytemuck::Pod + PartialEq>(rng: &mut Rng, len: usize, narrow: fn(u64) -> T, add: fn(T, T) -> T) {
        let narrowed = |words: &[u64]| words.iter().map(|&word| narrow(word)).collect::<Vec<_>>();
        let (values, choices) = (words(rng, len), words(rng, (len * size_of::<T>()).div_ceil(ROW_BYTES)));
        let choices = bytemuck::cast_slice(&choices);
        let expected = narrowed(&reference::subset_sums(&values, size_of::<T>(), choices));
        check((len, size_of::<T>()), expected, || {
            let mut sums = SubsetSums::new(add);
            let values = narrowed(&values);
            values
                .chunks(3 * ROW_BYTES / size_of::<T>())
                .zip(choices.chunks(3))
                .for_each(|(rows, choices)| sums.add(rows, choices));
            sums.finish()
        });
    }
    let rng = &mut Rng::with_seed(12);
    for len in [0, 1, 8, 31, 32, 33, 2500] {
        check_as(rng, len, |word| word as u16, u16::wrapping_add);
        check_as(rng, len, |word| word as u32, u32::wrapping_add);
        check_as(rng, len, |word| word, u64::wrapping_add);
    }
}

#[test]
fn wrong_shapes_panic_before_any_unchecked_read() {
    let (g, filter) = (Geometry::matrix(2, 2), Filter::from_matrix(&[0; 4], 2, 2));
    let calls: [&(dyn Fn() + core::panic::RefUnwindSafe); 10] = [
        &|| drop(map([&[0; 2], &[0; 1]], |[a, b]| a + b)),
        &|| gemm(&[0; 4], &[0; 3], &mut [0; 4], [2, 2, 2]),
        &|| drop(convolve(&g, &[&[0; 4], &[0; 3]], 0..2, &filter, 0..2)),
        &|| drop(convolve(&g, &[&[0; 4]], 0..3, &filter, 0..2)),
        &|| drop(convolve(&g, &[&[0; 4]], 0..2, &filter, 0..3)),
        &|| drop(convolve(&Geometry::matrix(1, 4), &[&[0; 4]], 0..1, &filter, 0..2)),
        &|| drop(convolve(&g, &[], 0..2, &filter, 0..2)),
        &|| drop(filter.combine(0..3, &[0; 3], 1, 64)),
        &|| drop(filter.combine(0..2, &[0; 3], 2, 64)),
        &|| drop(project(&g, &[0; 4], 0..2, &[0], 1)),
    ];
    for (i, call) in calls.into_iter().enumerate() {
        assert!(std::panic::catch_unwind(call).is_err(), "call {i} was accepted");
    }
}
