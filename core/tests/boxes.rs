//! Ranking, box geometry, suppression and sampling on four servers and the twin, against plain floating point.

mod common;

use common::{Input, on_servers, on_twin};
use malod_core::{
    Distance::{Far, Near},
    Engine, Error, Result, Secret,
    fixed::{decode, encode},
    ops::{self, BOX_UNIT, Group, MAX_SIDE, Pooling, encode_coordinate},
    rand_core::{Rng, SeedableRng},
};
use rand_chacha::ChaCha8Rng;
use std::{array, assert_matches, cmp::Reverse};

/// x1, y1, x2 and y2, in pixels.
type Corners = [f64; 4];

/// One unit in the last place of a value, and of a coordinate in pixels.
const ULP: f64 = 1.0 / 65536.0;
const STEP: f64 = BOX_UNIT * ULP;
const SIDE: f64 = MAX_SIDE as f64;

struct Random(ChaCha8Rng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.0.next_u64() % bound
    }

    /// A number that both values and coordinates hold exactly.
    fn within(&mut self, low: f64, high: f64) -> f64 {
        low + self.below(((high - low) / STEP) as u64 + 1) as f64 * STEP
    }

    fn boxes(&mut self, count: usize, [height, width]: [f64; 2]) -> Vec<Corners> {
        let mut one = |_| {
            let [a, b, c, d] = [width, height, width, height].map(|side| self.within(0.0, side));
            [a.min(c), b.min(d), a.max(c), b.max(d)]
        };
        (0..count).map(&mut one).collect()
    }

    /// Half the values are at the ends of their range, where interpolation errs the most.
    fn map(&mut self, shape: [usize; 3], bits: u32) -> Map {
        let peak = peak(bits) - ULP;
        let mut value = |_| [-peak, peak, self.within(-peak, peak), 1.0][self.below(4) as usize];
        Map { shape, values: (0..shape.iter().product()).map(&mut value).collect() }
    }
}

fn peak(bits: u32) -> f64 {
    2f64.powi(bits as i32 - 17)
}

struct Map {
    shape: [usize; 3],
    values: Vec<f64>,
}

impl Map {
    fn input(&self) -> Input {
        (self.shape.to_vec(), self.values.iter().copied().map(encode).collect())
    }

    /// torchvision's `bilinear_interpolate`.
    fn at(&self, x: f64, y: f64, channel: usize) -> f64 {
        let [height, width, channels] = self.shape;
        if y < -1.0 || y > height as f64 || x < -1.0 || x > width as f64 {
            return 0.0;
        }
        let taps = |at: f64, size: usize| {
            let at = at.clamp(0.0, size as f64 - 1.0);
            [(at as usize, 1.0 - at.fract()), ((at as usize + 1).min(size - 1), at.fract())]
        };
        let row = |y| taps(x, width).map(|(x, weight)| weight * self.values[(y * width + x) * channels + channel]);
        taps(y, height).iter().map(|&(y, weight)| weight * row(y).iter().sum::<f64>()).sum()
    }

    /// Each channel's average over a bin.
    fn bin(&self, [x, y]: [f64; 2], [width, height]: [f64; 2], rate: usize) -> Vec<f64> {
        let step = |i: usize| (i as f64 + 0.5) / rate as f64;
        let sample = |i, channel| self.at(x + width * step(i % rate), y + height * step(i / rate), channel);
        let average = |channel| (0..rate * rate).map(|i| sample(i, channel)).sum::<f64>() / (rate * rate) as f64;
        (0..self.shape[2]).map(average).collect()
    }
}

fn planar<const ROWS: usize>(columns: &[[f64; ROWS]], word: fn(f64) -> u64) -> Input {
    let words = (0..ROWS).flat_map(|row| columns.iter().map(move |column| word(column[row])));
    (vec![ROWS, columns.len()], words.collect())
}

fn boxes(corners: &[Corners]) -> Input {
    planar(corners, encode_coordinate)
}

fn list(words: &[u64]) -> Input {
    (vec![words.len()], words.to_vec())
}

/// The twin's result, then that of near and of far servers.
fn on_all(inputs: &[Input], op: impl Fn(&mut dyn Engine, &[Secret]) -> Result<Secret> + Sync) -> [Vec<u64>; 3] {
    [on_twin(inputs, &op), on_servers(Near, inputs, &op), on_servers(Far, inputs, &op)].map(Result::unwrap)
}

#[track_caller]
fn assert_exact(results: [Vec<u64>; 3], expected: &[u64]) {
    assert_eq!(results, [expected; 3]);
}

#[track_caller]
fn assert_close(results: [Vec<u64>; 3], expected: &[f64], bound: impl Fn(usize) -> f64) {
    for result in results {
        assert_eq!(result.len(), expected.len());
        for (i, (&word, expected)) in result.iter().zip(expected).enumerate() {
            assert!((decode(word) - expected).abs() <= bound(i), "value {i} is {}, not {expected}", decode(word));
        }
    }
}

/// A table of keys and column numbers, and what stable sorts of its groups by `rank` keep of it.
fn ranking(keys: &[u64], groups: &[Group], rank: impl Fn(u64) -> i64) -> (Input, Vec<u64>) {
    let mut columns = 0..keys.len() as u64;
    let best = |group: &Group| {
        let mut order: Vec<_> = columns.by_ref().take(group.len).collect();
        order.sort_by_key(|&column| Reverse(rank(keys[column as usize])));
        order.into_iter().take(group.keep)
    };
    let kept: Vec<_> = groups.iter().flat_map(best).collect();
    let table = (vec![2, keys.len()], keys.iter().copied().chain(0..keys.len() as u64).collect());
    (table, kept.iter().map(|&column| keys[column as usize]).chain(kept.clone()).collect())
}

#[test]
fn top_k_is_a_stable_sort_of_each_group() {
    let mut random = Random::new(1);
    let groups = [(300, 40), (0, 0), (1, 1), (9, 0), (17, 17), (50, 1)].map(|(len, keep)| Group { len, keep });
    // Two bits make nearly every comparison a tie.
    for bits in [2, 23, 40] {
        let half = 1u64 << (bits - 1);
        let mut key = |_| [0, 2 * half - 1, random.below(2 * half)][random.below(6).min(2) as usize].wrapping_sub(half);
        let keys: Vec<_> = (0..377).map(&mut key).collect();
        let (table, expected) = ranking(&keys, &groups, |key| key as i64);
        assert_exact(on_all(&[table], |e, x| ops::top_k(e, &x[0], &groups, bits)), &expected);
    }
}

#[test]
fn top_k_ranks_overflowed_keys_by_their_low_bits() {
    let mut random = Random::new(2);
    let keys: Vec<_> = (0..200).map(|_| random.0.next_u64()).collect();
    let groups = [Group { len: 200, keep: 60 }];
    let (table, expected) = ranking(&keys, &groups, |key| i64::from(key as i16));
    let (inputs, op) = ([table], |e: &mut dyn Engine, x: &[Secret]| ops::top_k(e, &x[0], &groups, 16));
    assert_eq!(on_servers(Near, &inputs, op).unwrap(), expected);
    assert_matches!(on_twin(&inputs, op), Err(Error::Overflow { .. }));
}

#[test]
fn decoding_is_within_its_bound() {
    let mut random = Random::new(3);
    for weights in [[1.0; 4], [10.0, 10.0, 5.0, 5.0]] {
        let mut anchors = random.boxes(200, [800.0, 1333.0]);
        let mut offsets: Vec<_> = (0..200).map(|_| weights.map(|weight| weight * random.within(-5.0, 5.0))).collect();
        let far = peak(40) - ULP;
        anchors.extend([[0.0, 0.0, SIDE, SIDE], [0.0, 0.0, SIDE, SIDE], [5.0; 4], [-362.0, -181.0, 362.0, 181.0]]);
        offsets.extend([[far, -far, far, far], [-far, far, -far, -far], [1.0; 4], [0.0; 4]]);
        // Each coordinate in box units, and its bound.
        let corner = |i: usize| {
            let (row, axis, k) = (i / anchors.len(), i / anchors.len() % 2, i % anchors.len());
            let (start, side) = (anchors[k][axis] / BOX_UNIT, (anchors[k][axis + 2] - anchors[k][axis]) / BOX_UNIT);
            let shift = (offsets[k][axis] / weights[axis]).clamp(-1024.0, 1024.0);
            let radius = (offsets[k][axis + 2] / weights[axis + 2]).exp().min(1000.0 / 16.0) * side / 2.0;
            let bound = radius / 4096.0 + (side * (3.0 + 2.0 * shift.abs()) + 2.0) * ULP;
            (start + side * (0.5 + shift) + if row < 2 { -radius } else { radius }, bound)
        };
        let expected: Vec<_> = (0..4 * anchors.len()).map(|i| corner(i).0).collect();
        let inputs = [boxes(&anchors), planar(&offsets, encode)];
        assert_close(on_all(&inputs, |e, x| ops::decode_boxes(e, &x[0], &x[1], weights)), &expected, |i| corner(i).1);
    }
}

#[test]
fn clipping_is_exact() {
    let mut random = Random::new(4);
    let far = peak(40) * BOX_UNIT;
    let mut corners: Vec<Corners> = (0..50).map(|_| array::from_fn(|_| random.within(-300.0, 900.0))).collect();
    corners.extend([[-far, -far, far - STEP, far - STEP], [-STEP, STEP, 641.0 + STEP, 479.0 - STEP]]);
    let clip = |corners: &Corners| array::from_fn(|row| corners[row].clamp(0.0, [641.0, 479.0][row % 2]));
    let expected = boxes(&corners.iter().map(clip).collect::<Vec<_>>()).1;
    assert_exact(on_all(&[boxes(&corners)], |e, x| ops::clip_boxes(e, &x[0], [479, 641])), &expected);
}

#[test]
fn tiny_boxes_are_invalid() {
    let sides = [0.0, 4.0 * STEP, 5.0 * STEP, 40.0 * STEP, 41.0 * STEP, 1.0 - STEP, 1.0, SIDE];
    let corners: Vec<_> = sides.iter().flat_map(|&width| sides.map(|height| [0.0, 0.0, width, height])).collect();
    for least in [0.0, 1e-3, 1e-2, 1.0, SIDE] {
        let expected: Vec<_> = corners.iter().map(|corners| u64::from(corners[2].min(corners[3]) >= least)).collect();
        assert_exact(on_all(&[boxes(&corners)], |e, x| ops::large_enough(e, &x[0], least)), &expected);
    }
}

/// Greedy suppression among boxes with equal labels.
fn survivors(corners: &[Corners], valid: &[u64], labels: &[u64], threshold: f64) -> Vec<u64> {
    let area = |[x1, y1, x2, y2]: Corners| (x2 - x1).max(0.0) * (y2 - y1).max(0.0);
    let iou = |a: Corners, b: Corners| {
        let common = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        common / (area(a) + area(b) - common)
    };
    let mut keep = valid.to_vec();
    for j in 0..keep.len() {
        let beaten = (0..j).any(|i| keep[i] == 1 && labels[i] == labels[j] && iou(corners[i], corners[j]) > threshold);
        keep[j] &= u64::from(!beaten);
    }
    keep
}

/// Checks all three forms, and gives the survivors.
fn check_nms(corners: &[Corners], valid: &[u64], groups: &[usize], iou: f64) -> Vec<u64> {
    let labels: Vec<_> = groups.iter().zip(0..).flat_map(|(&len, label)| vec![label; len]).collect();
    let (inputs, expected) = ([boxes(corners), list(valid), list(&labels)], survivors(corners, valid, &labels, iou));
    assert_exact(on_all(&inputs, |e, x| ops::nms(e, &x[0], &x[1], groups, iou)), &expected);
    assert_exact(on_all(&inputs, |e, x| ops::nms_revealing(e, &x[0], &x[1], groups, iou)), &expected);
    assert_exact(on_all(&inputs, |e, x| ops::nms_by_class(e, &x[0], &x[2], &x[1], iou)), &expected);
    expected
}

#[test]
fn nms_matches_the_greedy_pass() {
    let mut random = Random::new(5);
    // The first case has enough pairs for several tiles.
    for (groups, side, iou) in [(&[190, 0, 1, 70][..], SIDE, 0.7), (&[65, 2], 300.0, 0.5), (&[40], SIDE, 0.333)] {
        let corners = random.boxes(groups.iter().sum(), [side; 2]);
        let valid: Vec<_> = corners.iter().map(|_| random.below(5).min(1)).collect();
        assert_ne!(check_nms(&corners, &valid, groups, iou), valid, "the case suppresses nothing");
    }
}

/// The greedy pass builds its tables 256 boxes at a time. Here every box that is suppressed follows its suppressor in
/// a chain, so that decisions cross words, blocks and those stretches.
#[test]
fn nms_follows_chains_through_long_groups() {
    let (mut random, groups) = (Random::new(9), [600, 300, 70]);
    let link = |i: usize| [3 * (i % 75), 20 * (i / 75)].map(|corner| corner as f64);
    let mut corners: Vec<_> = (0..970).map(link).map(|[x, y]| [x, y, x + 10.0, y + 10.0]).collect();
    // Some are copies of any earlier box.
    (100..970).step_by(7).for_each(|i| corners[i] = corners[random.below(i as u64) as usize]);
    let valid: Vec<_> = corners.iter().map(|_| random.below(9).min(1)).collect();
    let kept = check_nms(&corners, &valid, &groups, 0.5);
    assert!([256..512, 512..600, 856..900].into_iter().all(|late| kept[late.clone()] != valid[late]));
}

#[test]
fn nms_at_its_edges() {
    let strip = |x1, x2| [x1, 0.0, x2, 10.0];
    // An IoU equal to the threshold does not suppress.
    let ties = [strip(0.0, 10.0), strip(0.0, 7.0), strip(0.0, 10.0), strip(0.0, 7.0 + STEP)];
    assert_eq!(check_nms(&ties, &[1; 4], &[2, 2], 0.7), [1, 1, 1, 0]);
    // Neither a suppressed box nor an invalid one suppresses.
    let chain = [0.0, 3.0, 6.0, 9.0].map(|x| strip(x, x + 10.0));
    assert_eq!(check_nms(&chain, &[1; 4], &[4], 0.5), [1, 0, 1, 0]);
    assert_eq!(check_nms(&chain, &[0, 1, 1, 1], &[4], 0.5), [0, 1, 0, 1]);
    assert_eq!(check_nms(&chain, &[0; 4], &[4], 0.5), [0; 4]);
    assert_eq!(check_nms(&chain[..1], &[1], &[1], 0.5), [1]);
    assert_eq!(check_nms(&[], &[], &[], 0.5), []);
    // The widest margins; boxes that are apart on both axes; empty and tiny boxes.
    let (whole, tiny) = ([0.0, 0.0, SIDE, SIDE], [0.0, 0.0, STEP, STEP]);
    let extremes = [tiny, [SIDE; 4], [0.0, SIDE, SIDE, SIDE], [0.0, 0.0, SIDE, 0.0], whole, whole, tiny, [0.0; 4]];
    for iou in [0.0, 0.001, 0.7, 0.999, 1.0] {
        check_nms(&extremes, &[1; 8], &[8], iou);
        check_nms(&[whole; 2], &[1; 2], &[1, 1], iou);
    }
}

#[test]
fn classes_are_suppressed_apart() {
    let mut random = Random::new(6);
    let corners = random.boxes(120, [SIDE; 2]);
    let labels: Vec<_> = corners.iter().map(|_| [0, 1, 65534, 65535][random.below(4) as usize]).collect();
    let expected = survivors(&corners, &[1; 120], &labels, 0.3);
    let inputs = [boxes(&corners), list(&labels), list(&[1; 120])];
    assert_exact(on_all(&inputs, |e, x| ops::nms_by_class(e, &x[0], &x[1], &x[2], 0.3)), &expected);
}

/// torchvision's `MultiScaleRoIAlign`, with channels last.
fn pooled(maps: &[Map], corners: &[Corners], Pooling { picture, bins, samples, .. }: Pooling) -> Vec<f64> {
    let depth = |map: &Map| -(map.shape[0] as f64 / picture[0] as f64).log2().round();
    let region = |&[x1, y1, x2, y2]: &Corners| {
        let wanted = (4.0 + (((x2 - x1) * (y2 - y1)).sqrt() / 224.0).log2() + 1e-6).floor();
        let map = &maps[((wanted - depth(&maps[0])) as usize).min(maps.len() - 1)];
        let scale = (-depth(map)).exp2();
        let size = [x2 - x1, y2 - y1].map(|side| (side * scale).max(1.0) / bins as f64);
        let corner = move |i| [x1 * scale + size[0] * (i % bins) as f64, y1 * scale + size[1] * (i / bins) as f64];
        (0..bins * bins).flat_map(move |i| map.bin(corner(i), size, samples))
    };
    corners.iter().flat_map(region).collect()
}

/// Checks both forms on a random pyramid over the padded picture.
fn check_roi_align(random: &mut Random, corners: &[Corners], channels: usize, pooling: Pooling) {
    let [height, width] = pooling.picture.map(|side| side.next_multiple_of(32));
    let maps = [4, 8, 16, 32].map(|stride| random.map([height / stride, width / stride, channels], pooling.bits));
    let inputs: Vec<_> = maps.iter().map(Map::input).chain([boxes(corners)]).collect();
    let (expected, peak) = (pooled(&maps, corners, pooling), peak(pooling.bits));
    let hidden_bound = peak / 512.0 * if pooling.bits > 36 { 4.0 } else { 1.0 };
    for (revealing, bound) in [(false, hidden_bound), (true, peak / 2048.0)] {
        let align = if revealing { ops::roi_align_revealing } else { ops::roi_align };
        let results = on_all(&inputs, |e, x| align(e, &[&x[0], &x[1], &x[2], &x[3]], &x[4], &pooling));
        assert_close(results, &expected, |_| bound + 2.0 * ULP);
    }
}

#[test]
fn roi_align_chooses_levels_and_handles_edges() {
    let mut random = Random::new(7);
    for (picture, channels, bits) in [([470, 600], 9, 32), ([640, 480], 1, 40)] {
        let [height, width] = picture.map(|side| side as f64);
        let mut corners = random.boxes(6, [height, width]);
        // torchvision moves each boundary down by a millionth, so that the second of these is on it too.
        for side in [112.0, 224.0, 448.0] {
            corners.extend([0.0, STEP, 0.01].map(|less| [3.0, 5.0, 3.0 + side, 5.0 + side - less]));
        }
        corners.extend([[0.0; 4], [0.0, 0.0, width, height], [width, height, width, height], [9.0, 9.0, 9.01, 400.0]]);
        check_roi_align(&mut random, &corners, channels, Pooling { picture, bins: 7, samples: 2, bits });
    }
}

#[test]
fn roi_align_at_other_sizes() {
    let mut random = Random::new(8);
    // Heavy padding changes the inferred scales, so samples fall off the maps. The thin picture's weights are made in
    // two turns, and 70 channels fill two blocks and begin a third.
    let cases = [
        ([40, 150], 20, 7, 2, 70),
        ([1, 9], 5, 2, 1, 2),
        ([64, 50], 300, 2, 3, 2),
        ([32, 2048], 450, 7, 1, 1),
        ([32, 32], 0, 7, 2, 2),
    ];
    for (picture, count, bins, samples, channels) in cases {
        let corners = random.boxes(count, picture.map(|side| side as f64));
        check_roi_align(&mut random, &corners, channels, Pooling { picture, bins, samples, bits: 30 });
    }
}

#[test]
fn roi_align_keeps_the_ends_of_every_width() {
    let corners = boxes(&Random::new(10).boxes(5, [32.0; 2]));
    for (bits, samples) in [(2, 2), (2, 3), (17, 2), (25, 2), (25, 3), (26, 2), (40, 2), (40, 3)] {
        for end in [-1i64 << (bits - 1), (1 << (bits - 1)) - 1] {
            let pooling = Pooling { picture: [32; 2], bins: 2, samples, bits };
            let results = on_all(&[list(&[end as u64; 64]), corners.clone()], |e, x| {
                ops::roi_align(e, &[&x[0].clone().reshape(&[8, 8, 1])?], &x[1], &pooling)
            });
            let expected = end as f64 * ULP;
            assert_close(results, &[expected; 20], |_| if samples == 2 { 0.0 } else { expected.abs() / 4096.0 + ULP });
        }
    }
}

#[test]
fn bilinear_samples_are_within_their_bound_at_any_rate() {
    let mut random = Random::new(9);
    for (rate, bits) in [(1, 40), (2, 32), (3, 17), (7, 40), (8, 40), (21, 36)] {
        let map = random.map([5, 7, 3], bits);
        let mut points: Vec<_> = (0..30).map(|_| [random.within(-2.0, 8.0), random.within(-2.0, 6.0)]).collect();
        points.extend([[0.0, 0.0], [3.0, 2.0], [6.0, 4.0], [7.0, 5.0], [-1.0, -1.0], [7.0 + ULP, 0.0]]);
        points.extend([[0.0, -1.0 - ULP], [65536.0, -65536.0]].iter().skip(usize::from(rate > 1)));
        let expected: Vec<_> = points.iter().flat_map(|[x, y]| map.bin([x - 0.5, y - 0.5], [1.0; 2], rate)).collect();
        let results = on_all(&[map.input(), planar(&points, encode)], |e, x| {
            ops::bilinear_revealing(e, &x[0], &x[1], rate, bits)
        });
        assert_close(results, &expected, |_| peak(bits) / 4096.0 + 2.0 * ULP);
    }
}

#[test]
fn garbage_after_an_overflow_neither_panics_nor_aborts() {
    let mut random = Random::new(10);
    let shapes = [&[4, 30][..], &[30], &[8, 8, 2], &[4, 4, 2]];
    let inputs =
        shapes.map(|shape| (shape.to_vec(), (0..shape.iter().product()).map(|_| random.0.next_u64()).collect()));
    let pooling = Pooling { picture: [32, 32], bins: 2, samples: 2, bits: 32 };
    let result = on_servers(Near, &inputs, |e, x| {
        ops::nms(e, &x[0], &x[1], &[30], 0.7)?;
        ops::nms_revealing(e, &x[0], &x[1].clone().times(0).add_public(|_| 1), &[30], 0.7)?;
        ops::roi_align(e, &[&x[2], &x[3]], &x[0], &pooling)?;
        ops::roi_align_revealing(e, &[&x[2], &x[3]], &x[0], &pooling)
    });
    assert_eq!(result.unwrap().len(), 30 * 2 * 2 * 2);
}

#[test]
fn misuse_is_a_typed_error() {
    const POOLING: Pooling = Pooling { picture: [32, 32], bins: 7, samples: 2, bits: 32 };
    type Op = fn(&mut dyn Engine, &[Secret]) -> Result<Secret>;
    let misuses: [(Op, &str); 12] = [
        (|e, x| ops::top_k(e, &x[0], &[Group { len: 4, keep: 1 }], 32), "4 columns"),
        (|e, x| ops::top_k(e, &x[0], &[Group { len: 3, keep: 4 }], 32), "cannot keep"),
        (|e, x| ops::decode_boxes(e, &x[0], &x[0], [0.0; 4]), "weights"),
        (|e, x| ops::clip_boxes(e, &x[1], [32, 32]), "[4, n]"),
        (|e, x| ops::clip_boxes(e, &x[0], [32, MAX_SIDE + 1]), "picture"),
        (|e, x| ops::large_enough(e, &x[0], f64::NAN), "least side"),
        (|e, x| ops::nms(e, &x[0], &x[1], &[usize::MAX, 4], 0.5), "groups"),
        (|e, x| ops::nms_revealing(e, &x[0], &x[1], &[3], 1.5), "IoU"),
        (|e, x| ops::roi_align(e, &[], &x[0], &POOLING), "no map"),
        (|e, x| ops::roi_align(e, &[&x[2], &x[2]], &x[0], &POOLING), "halve"),
        (|e, x| ops::roi_align(e, &[&x[2]], &x[0], &Pooling { samples: 0, ..POOLING }), "samples"),
        (|e, x| ops::bilinear_revealing(e, &x[2], &x[0], 2, 32), "[2, n]"),
    ];
    let inputs = [boxes(&[[0.0; 4]; 3]), list(&[1; 3]), (vec![8, 8, 1], vec![0; 64])];
    for (op, cause) in misuses {
        let result = on_twin(&inputs, op);
        assert_matches!(&result, Err(Error::Invalid(message)) if message.contains(cause), "{cause}");
    }
}
