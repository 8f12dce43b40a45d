//! Each operation against a plain reference, on four servers and on the twin, up to the edges of its range.

mod common;

use common::{on_servers, on_twin};
use malod_core::{
    Distance, Engine, Error, Holder, Result, Secret, ServerId,
    fixed::{ONE, decode, encode},
    ops::{
        self, Filters,
        Method::{Direct, Winograd},
        Pool,
    },
    rand_core::{Rng, SeedableRng},
    twin::Twin,
};
use malod_trial::run_servers;
use rand_chacha::ChaCha20Rng;

/// One unit in the last place.
const UNIT: f64 = 1.0 / ONE as f64;

/// Values and their shape.
type Tensor<'a> = (&'a [i64], &'a [usize]);

const ENGINES: [&str; 3] = ["near servers", "far servers", "twin"];

/// What each of the [`ENGINES`] makes of the inputs.
fn run<const N: usize>(
    inputs: [Tensor; N],
    op: impl Fn(&mut dyn Engine, &[Secret; N]) -> Result<Secret> + Sync,
) -> [Vec<i64>; 3] {
    let inputs = inputs.map(|(values, shape)| (shape.to_vec(), values.iter().map(|&value| value as u64).collect()));
    let op = |engine: &mut dyn Engine, operands: &[Secret]| op(engine, operands.try_into().unwrap());
    [on_servers(Distance::Near, &inputs, op), on_servers(Distance::Far, &inputs, op), on_twin(&inputs, op)]
        .map(|words| words.unwrap().iter().map(|&word| word as i64).collect())
}

/// [`run`] on one flat input.
fn run_on(x: &[i64], op: impl Fn(&mut dyn Engine, &Secret) -> Result<Secret> + Sync) -> [Vec<i64>; 3] {
    run([(x, &[x.len()])], |engine, [x]| op(engine, x))
}

/// Checks that every result is within `slack` units of `exact / 2^shift`, or is its floor or ceiling.
#[track_caller]
fn assert_rounds(results: [Vec<i64>; 3], exact: impl IntoIterator<Item = i128>, shift: u32, slack: i128) {
    let exact: Vec<_> = exact.into_iter().collect();
    for (engine, result) in ENGINES.iter().zip(results) {
        assert_eq!(result.len(), exact.len());
        for (index, (got, exact)) in result.into_iter().zip(&exact).enumerate() {
            let error = (i128::from(got) << shift) - exact;
            assert!(error.abs() < (slack + 1) << shift, "{engine}, value {index}: {got} for {exact} >> {shift}");
        }
    }
}

#[track_caller]
fn assert_exact(results: [Vec<i64>; 3], exact: impl IntoIterator<Item = i64>) {
    assert_rounds(results, exact.into_iter().map(i128::from), 0, 0);
}

/// Checks a fixed-point function against `exact`, within `relative` of it plus `absolute`.
#[track_caller]
fn assert_close(results: [Vec<i64>; 3], x: &[i64], exact: fn(f64) -> f64, relative: f64, absolute: f64) {
    for (engine, result) in ENGINES.iter().zip(results) {
        for (&x, got) in x.iter().zip(result) {
            let (x, got) = (decode(x as u64), decode(got as u64));
            assert!(
                (got - exact(x)).abs() <= exact(x) * relative + absolute,
                "{engine}: {got} at {x}, not {}",
                exact(x)
            );
        }
    }
}

/// Values spread evenly over `bits`.
fn uniform(seed: u64, count: usize, bits: u32) -> Vec<i64> {
    let mut rng = ChaCha20Rng::seed_from_u64(seed);
    (0..count).map(|_| rng.next_u64() as i64 >> (64 - bits)).collect()
}

/// Values of `bits`: both ends, every power of two with its neighbours, and some of every size.
fn edges(bits: u32) -> Vec<i64> {
    let ends = |width: u32| [i64::MIN, i64::MAX].map(|end| end >> (64 - width));
    let mut values: Vec<_> = (1..=bits).flat_map(|width| uniform(width.into(), 20, width)).collect();
    values.extend((1..bits).flat_map(ends).flat_map(|end| [end - 1, end, end + 1]).chain(ends(bits)));
    values
}

/// Every `step`th fixed-point number from `low` to `high`.
fn sweep(low: f64, high: f64, step: usize) -> impl Iterator<Item = i64> {
    (encode(low) as i64..=encode(high) as i64).step_by(step)
}

fn dot(pairs: impl Iterator<Item = (i64, i64)>) -> i128 {
    pairs.map(|(x, y)| i128::from(x) * i128::from(y)).sum()
}

#[test]
fn products_round_to_a_neighbour() {
    let (mut x, mut y) = (uniform(1, 30_000, 31), uniform(2, 30_000, 31));
    x.extend([-(1 << 61), (1 << 61) - 1, -(1 << 30), 0]);
    y.extend([1, 1, 1 << 31, i64::MIN]);
    for shift in [0, 1, 16, 29, 60] {
        let results = run([(&x, &[x.len()]), (&y, &[y.len()])], |engine, [x, y]| ops::multiply(engine, x, y, shift));
        assert_rounds(results, x.iter().zip(&y).map(|(&x, &y)| i128::from(x) * i128::from(y)), shift, 0);
    }
}

#[test]
fn integer_products_wrap_exactly() {
    let x = edges(64);
    assert_exact(run_on(&x, |engine, x| ops::multiply(engine, x, x, 0)), x.iter().map(|x| x.wrapping_mul(*x)));
}

#[test]
fn truncation_never_wraps() {
    let x = [edges(62), uniform(1, 30_000, 62)].concat();
    for shift in [0, 1, 8, 16, 17, 32, 33, 60] {
        assert_rounds(run_on(&x, |engine, x| ops::truncate(engine, x, shift)), x.iter().map(|&x| x.into()), shift, 0);
    }
}

#[test]
fn servers_round_without_bias() {
    let [ups, ..] = run_on(&[1 << 14; 40_000], |engine, x| ops::truncate(engine, x, 16));
    let ups: i64 = ups.iter().sum();
    assert!((9_600..10_400).contains(&ups), "a quarter was rounded up {ups} times in 40000");
}

#[test]
fn matrix_products_round_once() {
    for (batch, [m, k, n]) in [(None, [1, 1, 1]), (None, [701, 5, 37]), (Some(2), [3, 64, 5]), (Some(50), [25, 3, 21])]
    {
        let count = batch.unwrap_or(1);
        let (x, y) = (uniform(1, count * m * k, 28), uniform(2, count * k * n, 28));
        let shape = |rows, columns| batch.into_iter().chain([rows, columns]).collect::<Vec<_>>();
        let results = run([(&x, &shape(m, k)), (&y, &shape(k, n))], |engine, [x, y]| ops::matmul(engine, x, y, 16));
        let exact = |i| dot((0..k).map(|j| (x[i / n * k + j], y[(i / (m * n) * k + j) * n + i % n])));
        assert_rounds(results, (0..count * m * n).map(exact), 16, 0);
    }
}

/// Long tensors take other forms of the protocols. The length is odd, so that the two pairs send for unequal parts.
#[test]
fn long_tensors_give_the_same_results() {
    let [x, y] = [1, 2].map(|seed| uniform(seed, 200_003, 31));
    let products = || x.iter().zip(&y).map(|(&x, &y)| i128::from(x * y));
    for shift in [0, 16, 30] {
        let results = run([(&x, &[x.len()]), (&y, &[y.len()])], |engine, [x, y]| ops::multiply(engine, x, y, shift));
        assert_rounds(results, products(), shift, 0);
    }
    assert_exact(run_on(&x, |engine, x| ops::low_bits(engine, x, 21)), x.iter().map(|x| x.rem_euclid(1 << 21)));
    for bits in [31, 40] {
        assert_exact(run_on(&x, |engine, x| ops::relu(engine, x, bits)), x.iter().map(|&x| x.max(0)));
    }
}

#[test]
fn signs_and_relu_are_exact_at_every_width() {
    for bits in 2..=64 {
        // Large tensors take another adder than small ones.
        let x = [edges(bits), uniform(1, if bits % 16 == 0 { 100_000 } else { 0 }, bits)].concat();
        assert_exact(run_on(&x, |engine, x| ops::is_negative(engine, x, bits)), x.iter().map(|&x| (x < 0).into()));
        assert_exact(run_on(&x, |engine, x| ops::relu(engine, x, bits)), x.iter().map(|&x| x.max(0)));
    }
}

#[test]
fn relu_in_place_is_exact_across_tiles() {
    for (len, bits) in [(1, 32), (600_001, 32), (20_001, 12), (20_001, 64)] {
        let x = uniform(2, len, bits);
        let results = run_on(&x, |engine, x| relu_in_place(engine, x.clone(), bits));
        assert_exact(results, x.iter().map(|&x| x.max(0)));
    }
}

#[test]
fn low_bits_are_exact_for_any_value() {
    let x = edges(64);
    for bits in [1, 2, 8, 16, 31, 32, 33, 63] {
        let exact = x.iter().map(|x| x & (i64::MAX >> (63 - bits)));
        assert_exact(run_on(&x, |engine, x| ops::low_bits(engine, x, bits)), exact);
    }
}

#[test]
fn select_and_clamp_are_exact() {
    let x = edges(64);
    let results = run_on(&x, |engine, x| {
        let negative = ops::is_negative(engine, x, 64)?;
        ops::select(engine, &negative, &x.clone().times(3), x)
    });
    assert_exact(results, x.iter().map(|&x| if x < 0 { x.wrapping_mul(3) } else { x }));

    let x = [edges(40), uniform(1, 30_000, 20)].concat();
    for (low, high) in [(-256, 1 << 17), (7, 7), (-(1 << 39), 1 << 39)] {
        let results = run_on(&x, |engine, x| ops::clamp(engine, x, low as u64, high as u64, 41));
        assert_exact(results, x.iter().map(|&x| x.clamp(low, high)));
    }
}

#[test]
fn floor_and_ceil_are_exact() {
    let one = ONE as i64;
    let mut x: Vec<_> = edges(64).into_iter().chain(sweep(-1.0, 1.0, 1)).collect();
    assert_exact(run_on(&x, ops::floor), x.iter().map(|x| x.div_euclid(one) * one));
    x.iter_mut().for_each(|x| *x = (*x).min(i64::MAX - one + 1));
    assert_exact(run_on(&x, ops::ceil), x.iter().map(|x| x + (one - x.rem_euclid(one)) % one));
}

#[test]
fn exp_is_within_its_bound() {
    let x: Vec<_> = sweep(-17.0, 11.0, 32).chain(sweep(9.9, 10.0, 1)).chain(edges(40)).collect();
    assert_close(run_on(&x, ops::exp), &x, |x| x.min(10.0).exp(), 2.0 * UNIT, 2.0 * UNIT);
}

#[test]
fn sigmoid_is_within_its_bound() {
    let x: Vec<_> = sweep(-17.0, 17.0, 64).chain(edges(40)).collect();
    assert_close(run_on(&x, ops::sigmoid), &x, |x| 1.0 / (1.0 + (-x).exp()), 0.0, 4.0 * UNIT);
}

#[test]
fn reciprocal_is_within_its_bound() {
    let x: Vec<_> = edges(32).into_iter().chain(1..2000).chain(sweep(0.5, 2.0, 31)).filter(|&x| x > 0).collect();
    assert_close(run_on(&x, ops::reciprocal), &x, f64::recip, 0.5f64.powi(26), UNIT);
}

#[test]
fn softmax_is_within_its_bound() {
    for (width, fraction) in [(1, 16), (2, 23), (3, 16), (64, 16), (91, 23), (1 << 16, 23)] {
        let rows = (500 / width).max(1);
        let mut x = [17, 20, 40].map(|bits| uniform(1, rows * width, bits)).concat();
        x.extend((0..width).map(|_| -(1 << 39)));
        x.extend((0..width).map(|column| if column == width / 2 { (1 << 39) - 1 } else { -(1 << 39) }));
        let unit = 0.5f64.powi(fraction as i32);
        let bound = 4.0 * UNIT + width as f64 * 0.5f64.powi(22) + unit;
        for result in run([(&x, &[x.len() / width, width])], |engine, [x]| ops::softmax(engine, x, fraction)) {
            for (row, got) in x.chunks(width).zip(result.chunks(width)) {
                let peak = row.iter().max().unwrap();
                let powers: Vec<_> = row.iter().map(|x| decode((x - peak) as u64).exp()).collect();
                let sum: f64 = powers.iter().sum();
                for (power, &got) in powers.iter().zip(got) {
                    let (got, exact) = (got as f64 * unit, power / sum);
                    assert!((got - exact).abs() <= bound, "{got}, not {exact}, in a row of {width}");
                }
            }
        }
    }
}

#[test]
fn rsqrt_is_within_its_bound() {
    let x: Vec<_> = edges(47).into_iter().chain(1..2000).chain(sweep(0.25, 4.0, 61)).filter(|&x| x > 0).collect();
    assert_close(run_on(&x, ops::rsqrt), &x, |x| x.sqrt().recip(), 0.5f64.powi(21), UNIT);
}

fn reals(words: &[i64]) -> Vec<f64> {
    words.iter().map(|&word| decode(word as u64)).collect()
}

#[test]
fn layer_norm_is_within_its_bound() {
    let cases = [(1, 18, 1e-5), (2, 40, 1e-7), (3, 25, 1.0), (100, 31, 1e-5), (256, 27, 1e-5), (4096, 40, 1e-5)];
    for (n, bits, epsilon) in cases {
        // Rows of every spread, about zero and far from it; then flat, lopsided and split between the extremes.
        let [low, high] = [i64::MIN, i64::MAX].map(|end| end >> (64 - bits));
        let mut x: Vec<_> = (1..=bits).flat_map(|width| uniform(width.into(), n, width)).collect();
        x.extend(x.clone().iter().map(|x| x / 2 + high / 2));
        let shapes: [fn(usize) -> bool; 3] = [|_| true, |column| column == 0, |column| column % 2 == 0];
        x.extend(shapes.iter().flat_map(|is_low| (0..n).map(move |column| if is_low(column) { low } else { high })));

        let count = n as f64;
        let unit = UNIT + 2f64.powi(bits as i32 - 45) * count.sqrt();
        for result in run([(&x, &[x.len() / n, n])], |engine, [x]| ops::layer_norm(engine, x, epsilon, bits)) {
            for (row, got) in reals(&x).chunks(n).zip(reals(&result).chunks(n)) {
                let mean = row.iter().sum::<f64>() / count;
                let divisor = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count + epsilon).sqrt();
                let drift = if n.is_power_of_two() { 0.0 } else { 2f64.powi(bits as i32 - 61) * count * mean.abs() };
                let bound = 2.0 * UNIT + unit / 1024.0 + (2.0 * unit + drift) / divisor;
                for (x, got) in row.iter().zip(got) {
                    let exact = (x - mean) / divisor;
                    assert!(
                        (got - exact).abs() <= (1.0 + exact.abs()) * bound,
                        "{got}, not {exact}: {n} of {bits} bits"
                    );
                }
            }
        }
    }
}

/// softmax(q k^T) v for each head, in floating point.
fn attention([queries, keys, values]: [Vec<f64>; 3], width: usize, depth: usize) -> Vec<f64> {
    let mixtures = queries.chunks(depth).zip((0..width).step_by(depth).cycle()).flat_map(|(query, first)| {
        let score = |key: &[f64]| query.iter().zip(&key[first..]).map(|(q, k)| q * k).sum::<f64>();
        let peak = keys.chunks(width).map(score).fold(f64::MIN, f64::max);
        let powers: Vec<_> = keys.chunks(width).map(|key| (score(key) - peak).exp()).collect();
        let mix = |column: usize| powers.iter().zip(values.chunks(width)).map(|(p, v)| p * v[column]).sum::<f64>();
        (first..first + depth).map(|column| mix(column) / powers.iter().sum::<f64>()).collect::<Vec<_>>()
    });
    mixtures.collect()
}

#[test]
fn attention_is_within_its_bound() {
    // Queries, keys, heads and the depth of each; the widths of queries and keys, of values, and of scores.
    let cases = [
        ([1, 1, 1, 1], [17, 40, 18]),
        ([7, 2, 3, 1], [17, 32, 18]),
        ([33, 75, 4, 8], [18, 20, 23]),
        ([100, 301, 3, 5], [19, 30, 30]),
        ([40, 9, 2, 1], [24, 18, 32]),
        ([40, 10, 1, 1], [28, 32, 40]),
        ([2, 1 << 14, 1, 2], [19, 25, 24]),
        ([2, 1000, 1, 2], [19, 40, 24]),
    ];
    for ([m, n, heads, depth], [factor_bits, value_bits, bits]) in cases {
        let width = heads * depth;
        let (mut queries, keys) = (uniform(1, m * width, factor_bits), uniform(2, n * width, factor_bits));
        // The first query's scores all tie, which gives the largest sum of weights.
        queries[..width].fill(0);
        // The first column's values are all as low as they may be, which gives the largest sum of values.
        let mut values = uniform(3, n * width, value_bits);
        values.iter_mut().step_by(width).for_each(|value| *value = -1 << (value_bits - 1));
        let coarseness = (2f64.powi(value_bits as i32 - 38) * n.max(64) as f64).max(1.0);
        let largest = reals(&values).into_iter().map(f64::abs).fold(0.0, f64::max);
        let bound = (16.0 + n as f64 / 4.0) * UNIT * largest + 8.0 * UNIT * coarseness;
        let exact = attention([&queries, &keys, &values].map(|words| reals(words)), width, depth);
        let inputs = [(&queries[..], &[m, width][..]), (&keys, &[n, width]), (&values, &[n, width])];
        for result in run(inputs, |engine, inputs| ops::attention(engine, inputs.each_ref(), heads, [bits, value_bits]))
        {
            assert_eq!(result.len(), exact.len());
            for (got, exact) in reals(&result).into_iter().zip(&exact) {
                assert!((got - exact).abs() <= bound, "{got}, not {exact}, over {n} keys");
            }
        }
    }
}

/// For each window over a map in turn, the place in the window and in the map of each pixel that it covers.
fn windows([height, width]: [usize; 2], Pool { kernel, stride, padding }: Pool) -> Vec<Vec<(usize, usize)>> {
    let starts = |size| (0..=size + 2 * padding - kernel).step_by(stride);
    let inside = |at: usize, size| at.checked_sub(padding).filter(|&at| at < size);
    let window = |(y, x)| {
        let pixel = |tap| Some((tap, inside(y + tap / kernel, height)? * width + inside(x + tap % kernel, width)?));
        (0..kernel * kernel).filter_map(pixel).collect()
    };
    starts(height).flat_map(|y| starts(width).map(move |x| (y, x))).map(window).collect()
}

#[test]
fn convolutions_match_the_definition() {
    let cases = [
        ([1, 1, 1], 1, [1, 1, 0], Direct, 40),
        ([9, 7, 5], 70, [3, 1, 1], Direct, 31),
        ([23, 30, 3], 8, [7, 2, 3], Direct, 40),
        ([60, 41, 2], 65, [2, 1, 0], Direct, 32),
        ([8, 9, 16], 33, [1, 2, 0], Direct, 31),
        ([9, 7, 5], 70, [3, 1, 1], Winograd, 40),
        ([30, 21, 3], 4, [3, 1, 0], Winograd, 31),
        ([1, 2, 3], 4, [3, 1, 2], Winograd, 31),
    ];
    for (shape @ [height, width, channels], outputs, [kernel, stride, padding], method, bits) in cases {
        let (x, bias) = (uniform(1, height * width * channels, bits - 11), uniform(2, outputs, bits - 1));
        let taps = kernel * kernel;
        let weights = uniform(3, outputs * taps * channels, 22);
        let inputs = [(&x[..], &shape[..]), (&weights, &[outputs, kernel, kernel, channels]), (&bias, &[outputs])];
        let results = run(inputs, |engine, [x, weights, bias]| {
            ops::convolve(engine, x, &Filters::new(weights, bias, method)?, stride, padding, bits)
        });
        let mut exact = Vec::new();
        for window in windows([height, width], Pool { kernel, stride, padding }) {
            for (filter, &bias) in weights.chunks(taps * channels).zip(&bias) {
                let terms = |&(tap, pixel): &(usize, usize)| {
                    dot((0..channels).map(|c| (x[pixel * channels + c], filter[tap * channels + c])))
                };
                exact.push(window.iter().map(terms).sum::<i128>() + (i128::from(bias) << 16));
            }
        }
        assert_rounds(results, exact, 16, 1);
    }
}

#[test]
fn linear_layers_hold_at_the_edges_of_their_range() {
    let x = edges(39);
    let (weights, bias) = ([2 * ONE as i64, -(ONE as i64), 12_345], [0, -5, 1 << 30]);
    let inputs = [(&x[..], &[x.len(), 1][..]), (&weights, &[3, 1]), (&bias, &[3])];
    let results =
        run(inputs, |engine, [x, weights, bias]| ops::linear(engine, x, &Filters::new(weights, bias, Direct)?, 40));
    let exact = x.iter().flat_map(|&x| [0, 1, 2].map(|o| dot([(x, weights[o]), (bias[o], ONE as i64)].into_iter())));
    assert_rounds(results, exact, 16, 1);
}

#[test]
fn max_pool_is_exact() {
    let cases = [([1, 1, 1], [3, 2, 1]), ([61, 50, 17], [3, 2, 1]), ([7, 8, 3], [2, 2, 0]), ([5, 6, 2], [1, 2, 0])];
    for (shape @ [height, width, channels], [kernel, stride, padding]) in cases {
        for bits in [2, 31, 32, 40] {
            let pool = Pool { kernel, stride, padding };
            let mut x = uniform(1, height * width * channels, bits);
            x.iter_mut().step_by(5).for_each(|x| *x = if *x < 0 { i64::MIN } else { i64::MAX } >> (64 - bits));
            let results = run([(&x, &shape)], |engine, [x]| ops::max_pool(engine, x, pool, bits));
            let peak = |window: &[(usize, usize)], c| window.iter().map(|(_, pixel)| x[pixel * channels + c]).max();
            let windows = windows([height, width], pool);
            assert_exact(results, windows.iter().flat_map(|window| (0..channels).filter_map(move |c| peak(window, c))));
        }
    }
}

#[test]
fn nearest_takes_any_size() {
    let x = uniform(1, 5 * 7 * 2, 64);
    for (height, width) in [(1, 1), (10, 14), (3, 20), (13, 4)] {
        let exact = |i: usize| x[(i / 2 / width * 5 / height * 7 + i / 2 % width * 7 / width) * 2 + i % 2];
        let results = run([(&x, &[5, 7, 2])], |_, [x]| ops::nearest(x, height, width));
        assert_exact(results, (0..height * width * 2).map(exact));
    }
}

fn zero_filters(holder: Holder, shape: &[usize], method: ops::Method) -> Result<Filters> {
    Filters::new(&Secret::zeros(holder, shape), &Secret::zeros(holder, &shape[..1]), method)
}

fn relu_in_place(engine: &mut dyn Engine, mut x: Secret, bits: u32) -> Result<Secret> {
    ops::relu_in_place(engine, &mut x, bits).map(|()| x)
}

/// An operation on one operand.
type Unary = fn(&mut dyn Engine, &Secret) -> Result<Secret>;

const ELEMENTWISE: [Unary; 16] = [
    |engine, x| ops::multiply(engine, x, x, 16),
    |engine, x| ops::truncate(engine, x, 16),
    |engine, x| ops::low_bits(engine, x, 16),
    |engine, x| ops::is_negative(engine, x, 32),
    |engine, x| ops::relu(engine, x, 32),
    |engine, x| relu_in_place(engine, x.clone(), 32),
    |engine, x| ops::select(engine, x, x, x),
    |engine, x| ops::clamp(engine, x, 0, 1, 32),
    |engine, x| ops::softmax(engine, x, 16),
    |engine, x| ops::layer_norm(engine, x, 1e-5, 32),
    ops::floor,
    ops::ceil,
    ops::exp,
    ops::reciprocal,
    ops::rsqrt,
    ops::sigmoid,
];

#[test]
fn empty_tensors_stay_empty() {
    for op in ELEMENTWISE {
        assert_exact(run([(&[], &[0, 3])], |engine, [x]| op(engine, x)), []);
    }
}

#[test]
fn foreign_shares_are_refused_before_anything_is_sent() {
    let layers: [Unary; 5] = [
        |engine, x| ops::attention(engine, [x; 3], 1, [32; 2]),
        |engine, x| ops::matmul(engine, x, x, 16),
        |engine, x| ops::max_pool(engine, x, Pool { kernel: 1, stride: 1, padding: 0 }, 32),
        |engine, x| {
            let own = zero_filters(engine.constant(&[], |_| 0).holder(), &[1; 4], Direct)?;
            ops::convolve(engine, x, &own, 1, 0, 32)
        },
        |engine, x| {
            let own = engine.constant(&[1; 2], |_| 0);
            ops::linear(engine, &own, &zero_filters(x.holder(), &[1; 2], Direct)?, 32)
        },
    ];
    run_servers(1, 1, |server| {
        let (id, before) = (server.id(), server.traffic());
        let neighbour = ServerId::ALL[(id.index() + 1) % 4];
        for holder in [Holder::Server(neighbour), Holder::Pair(id), Holder::Twin, Holder::Nobody] {
            for op in ELEMENTWISE.iter().chain(&layers) {
                assert_eq!(op(server, &Secret::zeros(holder, &[1; 3])).unwrap_err(), Error::ForeignShares);
            }
        }
        assert_eq!(server.traffic(), before);
        assert_eq!(Twin::values(&Secret::zeros(Holder::Server(id), &[1])), Err(Error::ForeignShares));
    });
}

#[test]
fn wrong_shapes_and_parameters_are_named() {
    let twin = &mut Twin::default();
    let zeros = |shape: &[usize]| Secret::zeros(Holder::Twin, shape);
    let (matrix, map) = (&zeros(&[2, 3]), &zeros(&[2, 2, 3]));
    let filters = &zero_filters(Holder::Twin, &[4, 3, 3, 3], Winograd).unwrap();
    let packing = |shape, outputs, method| Filters::new(&zeros(shape), &zeros(&[outputs]), method).map(|_| zeros(&[]));
    let pool = |kernel, stride, padding| Pool { kernel, stride, padding };
    let refusals = [
        (ops::multiply(twin, matrix, &zeros(&[3, 2]), 16), "[2, 3] and [3, 2] differ"),
        (ops::select(twin, map, matrix, matrix), "differ"),
        (ops::matmul(twin, matrix, matrix, 16), "cannot multiply"),
        (ops::matmul(twin, map, &zeros(&[3, 3, 1]), 16), "cannot multiply"),
        (ops::truncate(twin, matrix, 61), "from 0 to 60, not 61"),
        (ops::low_bits(twin, matrix, 64), "from 1 to 63"),
        (ops::is_negative(twin, matrix, 65), "from 2 to 64"),
        (ops::relu(twin, matrix, 1), "from 2 to 64"),
        (ops::clamp(twin, matrix, 0, encode(-1.0), 32), "exceeds the upper bound"),
        (ops::softmax(twin, matrix, 24), "from 16 to 23"),
        (ops::softmax(twin, &zeros(&[2, 0]), 16), "rows of 1 to"),
        (ops::layer_norm(twin, matrix, 0.0, 32), "epsilon must be"),
        (ops::layer_norm(twin, &zeros(&[4097]), 1e-5, 32), "rows of 1 to 4096"),
        (ops::attention(twin, [matrix; 3], 2, [32; 2]), "cannot attend with 2 heads"),
        (ops::attention(twin, [matrix; 3], 0, [32; 2]), "cannot attend with 0 heads"),
        (ops::attention(twin, [&zeros(&[2, 4]), matrix, matrix], 1, [32; 2]), "cannot attend"),
        (ops::attention(twin, [matrix, matrix, map], 1, [32; 2]), "differ"),
        (packing(&[4, 3, 3], 4, Direct), "4 non-empty axes"),
        (packing(&[4, 3, 2, 3], 4, Direct), "not square"),
        (packing(&[4, 3], 3, Direct), "does not fit 4 outputs"),
        (packing(&[4, 3], 4, Winograd), "a kernel of 3, not 1"),
        (ops::convolve(twin, matrix, filters, 1, 1, 32), "3 non-empty axes"),
        (ops::convolve(twin, &zeros(&[2, 2, 2]), filters, 1, 1, 32), "for 3 inputs"),
        (ops::convolve(twin, map, filters, 0, 1, 32), "at least 1"),
        (ops::convolve(twin, map, filters, 2, 1, 32), "a stride of 1, not 2"),
        (ops::convolve(twin, map, filters, 1, 0, 32), "does not fit a map"),
        (ops::convolve(twin, map, filters, 1, 1, 41), "from 2 to 40"),
        (ops::linear(twin, matrix, filters, 32), "a kernel of 1, not 3"),
        (ops::max_pool(twin, map, pool(3, 1, 2), 32), "a padding of 1, not 2"),
        (ops::max_pool(twin, map, pool(2, 1, 0), 41), "from 2 to 40"),
        (ops::nearest(map, 0, 4), "cannot resize"),
    ];
    for (result, cause) in refusals {
        assert!(matches!(&result, Err(Error::Invalid(text)) if text.contains(cause)), "{result:?}, not {cause:?}");
    }
}

#[test]
fn the_twin_reports_values_just_out_of_range() {
    let cases: [(Unary, i64, u32, u32); 5] = [
        (|engine, x| ops::relu(engine, x, 32), 1 << 31, 33, 32),
        (|engine, x| ops::is_negative(engine, x, 8), -129, 9, 8),
        (|engine, x| ops::truncate(engine, x, 1), 1 << 61, 63, 62),
        // This product wraps to zero.
        (|engine, x| ops::multiply(engine, x, x, 16), 1 << 32, 66, 62),
        (ops::sigmoid, 1 << 39, 41, 40),
    ];
    for (op, value, needs, allows) in cases {
        let mut words = vec![0; 30_000];
        words[29_999] = value as u64;
        let error = on_twin(&[(vec![words.len()], words)], |engine, x| op(engine, &x[0])).unwrap_err();
        assert!(
            matches!(error, Error::Overflow { needed, allowed, .. } if (needed, allowed) == (needs, allows)),
            "{error}"
        );
    }
}
