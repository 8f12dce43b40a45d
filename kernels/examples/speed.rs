//! Times the kernels on one core: `cargo run --release -p malod-kernels --example speed`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use malod_kernels::*;

/// Prints the best rate seen in a third of a second, in billions of `unit` a second.
fn report<T>(name: &str, work: usize, unit: &str, mut run: impl FnMut() -> T) {
    let (start, repeats, mut best) = (Instant::now(), 100_000usize.div_ceil(work), Duration::MAX);
    while start.elapsed() < Duration::from_millis(333) {
        let start = Instant::now();
        (0..repeats).for_each(|_| drop(black_box(run())));
        best = best.min(start.elapsed());
    }
    println!("{name:48} {:7.2} G{unit}/s", (work * repeats) as f64 / best.as_nanos() as f64);
}

fn main() {
    let rng = &mut fastrand::Rng::with_seed(0);
    let mut words = |len: usize| (0..len).map(|_| rng.u64(..)).collect::<Vec<_>>();
    for backend in Backend::available() {
        for shape @ [m, k, n] in [[1, 16, 256], [7, 200, 56], [192, 192, 192]] {
            let (a, b, mut out) = (words(m * k), words(k * n), words(m * n));
            report(&format!("gemm {m}x{k}x{n}, {}", backend.name()), m * k * n, "MAC", || {
                backend.gemm(&a, &b, &mut out, shape)
            });
        }
    }

    println!("\nOn {}, counting the products of a direct convolution:", Backend::best().name());
    let (direct, winograd) = (Method::Direct, Method::Winograd);
    for (size, channels, kernel, stride, outputs, method) in [
        (224, 3, 7, 2, 64, direct),
        (56, 64, 1, 1, 256, direct),
        (56, 256, 1, 1, 64, direct),
        (56, 256, 1, 1, 3, direct),
        (7, 512, 1, 1, 2048, direct),
        (14, 256, 3, 1, 256, direct),
        (56, 64, 3, 1, 64, winograd),
        (56, 256, 3, 1, 256, winograd),
    ] {
        let g = Geometry { batch: 1, height: size, width: size, channels, kernel, stride, padding: kernel / 2, method };
        let (map, weights) = (words(size * size * channels), words(outputs * kernel * kernel * channels));
        let (bands, factors) = (0..g.bands(), words(3 * g.bands() * g.patches_per_band()));
        let new_filter = || Filter::new(&weights, outputs, kernel, channels, method);
        let (filter, work) = (new_filter(), g.pixels(bands.clone()).len() * weights.len());
        let name = format!("{method:?} {kernel}x{kernel}, {size}x{size}x{channels} to {outputs}");
        report(&name, work, "MAC", || convolve(&g, &[&map], bands.clone(), &filter, 0..outputs));
        report("    Filter::new", weights.len(), "word", new_filter);
        report("    project", factors.len() * g.patch_len(), "MAC", || project(&g, &map, bands.clone(), &factors, 3));
    }

    let (len, mut bytes) = (1 << 13, Vec::new());
    let (a, mut b, shift) = (words(len), words(len), black_box(3));
    println!();
    report("map", len, "word", || map([&a, &b], |[a, b]| a.wrapping_mul(b) >> shift));
    report("update", len, "word", || update(&mut b, [&a], |b, [a]| a.wrapping_mul(b) >> shift));
    report("to_planes, 32 bits", len, "word", || to_planes(&a, 32));
    report("from_plane", len, "word", || from_plane::<u64>(&a, len));
    report("pack, 5 bytes", len, "word", || {
        bytes.clear();
        pack(&a, 5, &mut bytes);
    });
    report("unpack, 5 bytes", len, "word", || unpack(&bytes, 5));
}
