//! Planning, and whole detections on the twin and on four servers.

use malod_core::{
    Distance, Error, Result, client,
    detector::{
        Detection, Event, Job, Op, PIXEL_BYTES, Plan, detect, output_len, resnet50_trunk, tiny_detector, tiny_detr,
    },
    fixed::{decode, encode},
    model::{Architecture, Manifest, Model},
    ops::BOX_UNIT,
    twin::Twin,
};
use malod_trial::{Servers, first_cause};
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

fn job() -> Job {
    Job { proposals: 30, min_score: 0.05, ..Job::new(70, 90) }
}

/// Seeded weights and pixels.
fn inputs(manifest: &Manifest, job: &Job, seed: u64, gain: f64) -> (Vec<u64>, Vec<u64>) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let scales = manifest.layers.iter().flat_map(|layer| {
        std::iter::repeat_n(gain * f64::sqrt(layer.outputs as f64 / layer.weights() as f64), layer.values())
    });
    let weights = scales.map(|scale| encode(scale * f64::from(rng.next_u32() as i32) / 2e9)).collect();
    (weights, (0..job.pixels()).map(|_| rng.next_u64() >> 48).collect())
}

/// Each step's operation and value on the twin. The last is the result.
fn trace(manifest: &Manifest, job: &Job, seed: u64, gain: f64) -> Result<Vec<(Op, Vec<u64>)>> {
    let ((weights, pixels), mut values) = (inputs(manifest, job, seed, gain), Vec::new());
    let model = Model::from_clear(manifest.clone(), &weights)?;
    let result = Plan::new(manifest, job)?.run(&mut Twin::default(), &model, Twin::input(&pixels), &mut |event| {
        if let Event::Value { step, value, .. } = event {
            values.push((step.op.clone(), value.to_vec()));
        }
    })?;
    assert_eq!(Twin::values(&result)?, values[values.len() - 1].1);
    Ok(values)
}

/// torchvision's box coder and clipping.
fn moved(from: [f64; 4], offsets: &[u64], weights: [f64; 2], job: &Job) -> [f64; 4] {
    std::array::from_fn(|corner| {
        let axis = corner % 2;
        let side = from[axis + 2] - from[axis];
        let centre = from[axis] + side * (0.5 + decode(offsets[axis]) / weights[0]);
        let half = side * f64::exp(decode(offsets[axis + 2]) / weights[1]).min(62.5) / 2.0;
        (if corner < 2 { centre - half } else { centre + half }).clamp(0.0, [job.width, job.height][axis] as f64)
    })
}

/// torchvision's small-box filter and batched NMS.
fn survivors(mut all: Vec<Detection>, min_side: f64, iou: f64, most: usize) -> Vec<Detection> {
    let overlap = |a: [f64; 4], b: [f64; 4]| {
        [0, 1].map(|axis| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0)).iter().product::<f64>()
    };
    all.retain(|Detection { bounds: [x1, y1, x2, y2], .. }| (x2 - x1).min(y2 - y1) >= min_side);
    all.sort_by(|a, b| b.score.total_cmp(&a.score));
    let mut kept: Vec<Detection> = Vec::new();
    for next in all {
        let suppresses = |&Detection { bounds: a, label, .. }: &Detection| {
            let b = next.bounds;
            label == next.label && overlap(a, b) > iou * (overlap(a, a) + overlap(b, b) - overlap(a, b))
        };
        if kept.len() < most && !kept.iter().any(suppresses) {
            kept.push(next);
        }
    }
    kept
}

fn assert_close(found: [f64; 4], expected: [f64; 4]) {
    assert!((0..4).all(|corner| (found[corner] - expected[corner]).abs() < 0.1), "{found:?} is not {expected:?}");
}

fn assert_same(found: &[Detection], expected: &[Detection]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_close(found.bounds, expected.bounds);
        assert!(found.label == expected.label && (found.score - expected.score).abs() < 1e-3);
    }
}

/// Checks regions and detections against floating-point post-processing of the same head outputs.
fn check_post_processing(job: &Job, seed: u64) -> [usize; 2] {
    let manifest = tiny_detector();
    let (values, plan) = (trace(&manifest, job, seed, 1.5).unwrap(), Plan::new(&manifest, job).unwrap());
    let inputs = |step: usize| plan.steps()[step].inputs.iter().map(|&input| &values[input].1).collect::<Vec<_>>();

    let propose = values.iter().position(|(op, _)| matches!(op, Op::Propose { .. })).unwrap();
    let (Op::Propose { anchors, .. }, head) = (&values[propose].0, inputs(propose)) else { unreachable!() };
    let (mut boxes, mut proposals) = (anchors.boxes().zip(head[0]).zip(head[1].chunks(4)), Vec::new());
    for (label, count) in anchors.counts().enumerate() {
        let mut level: Vec<_> = boxes.by_ref().take(count).collect();
        level.sort_by_key(|&((_, &logit), _)| -(logit as i64));
        proposals.extend(level.iter().take(job.proposals).map(|&((anchor, &logit), offsets)| Detection {
            bounds: moved(anchor, offsets, [1.0; 2], job),
            label,
            score: decode(logit),
        }));
    }
    let regions = survivors(proposals, 1e-3, manifest.proposal_iou, job.proposals);

    let head = inputs(values.len() - 1);
    let count = head[0].len() / 5;
    assert_eq!(head[0][4 * count..].iter().sum::<u64>(), regions.len() as u64);
    let mut candidates = Vec::new();
    for (index, region) in regions.iter().enumerate() {
        let from = [0, 1, 2, 3].map(|row| decode(head[0][row * count + index]) * BOX_UNIT);
        assert_close(from, region.bounds);
        let powers = [0, 1, 2].map(|label| f64::exp(decode(head[1][3 * index + label])));
        candidates.extend([1, 2].map(|label| Detection {
            bounds: moved(from, &head[2][4 * (3 * index + label)..], [10.0, 5.0], job),
            label,
            score: powers[label] / powers.iter().sum::<f64>(),
        }));
    }
    candidates.retain(|candidate| candidate.score > job.min_score);
    let expected = survivors(candidates, 1e-2, manifest.detection_iou, manifest.detections);

    let result = &values[values.len() - 1].1;
    let found = Detection::decode(result);
    assert_eq!(result.len(), output_len(&manifest));
    assert!(result.chunks(manifest.detections).all(|row| row[found.len()..].iter().all(|&unused| unused == 0)));
    assert_same(&found, &expected);
    [regions.len(), found.len()]
}

#[test]
fn post_processing_is_torchvisions() {
    for seed in 0..4 {
        assert!(check_post_processing(&job(), seed)[1] > 0);
    }
}

#[test]
fn unused_places_stay_empty() {
    assert_eq!(check_post_processing(&Job { min_score: 1.0, ..job() }, 0)[1], 0);
    assert!((1..=2).contains(&check_post_processing(&Job { proposals: 1, ..job() }, 0)[1]));
    assert!(check_post_processing(&Job { height: 1, width: 1, proposals: 100, ..job() }, 0)[0] < 100);
}

#[test]
fn detr_gives_each_querys_likeliest_class_and_its_clipped_box() {
    let (manifest, mut counts) = (tiny_detr(), Vec::new());
    for (seed, min_score) in (0..4).flat_map(|seed| [0.05, 0.4, 1.0].map(|min_score| (seed, min_score))) {
        let job = Job { min_score, ..job() };
        let (values, plan) = (trace(&manifest, &job, seed, 1.5).unwrap(), Plan::new(&manifest, &job).unwrap());
        let [logits, boxes] = [0, 1].map(|input| &values[plan.steps()[values.len() - 1].inputs[input]].1);
        let answers = logits.chunks(4).zip(boxes.chunks(4)).map(|(logits, centre_and_size)| {
            let powers: Vec<_> = logits.iter().map(|&logit| decode(logit).exp()).collect();
            let label = (0..3).max_by_key(|&label| logits[label] as i64).unwrap();
            let fraction = |index: usize| 1.0 / (1.0 + f64::exp(-decode(centre_and_size[index])));
            let bounds = std::array::from_fn(|corner| {
                let (axis, reach) = (corner % 2, if corner < 2 { -0.5 } else { 0.5 });
                (fraction(axis) + reach * fraction(axis + 2)).clamp(0.0, 1.0) * [job.width, job.height][axis] as f64
            });
            Detection { bounds, label, score: powers[label] / powers.iter().sum::<f64>() }
        });
        let mut expected: Vec<_> = answers.filter(|answer| answer.score > min_score).collect();
        expected.sort_by(|a, b| b.score.total_cmp(&a.score));

        let result = &values[values.len() - 1].1;
        assert_eq!(result.len(), output_len(&manifest));
        assert!(result.chunks(manifest.detections).all(|row| row[expected.len()..].iter().all(|&unused| unused == 0)));
        assert_same(&Detection::decode(result), &expected);
        counts.push(expected.len());
    }
    assert!(counts.contains(&0) && counts.contains(&manifest.detections));
}

/// The sizes are those of `get_size_with_aspect_ratio` in `transformers`.
#[test]
fn detr_resizes_as_transformers_does() {
    let cases = [([480, 640], [800, 1066]), ([640, 427], [1199, 800]), ([300, 1000], [400, 1333]), ([9, 9], [800; 2])];
    for (size, resized) in cases {
        assert_eq!(Architecture::Detr { heads: 8 }.resized(size, 800, 1333), resized);
    }
}

#[test]
fn an_overflow_names_its_layer() {
    let error = trace(&tiny_detector(), &job(), 0, 1e5).unwrap_err();
    assert!(matches!(&error, Error::Overflow { place, .. } if place == "backbone.body.conv1"), "{error}");
}

/// Layers of `bits` and of one bit fewer, in turn.
fn narrowed(mut manifest: Manifest, bits: u32) -> Manifest {
    manifest.layers.iter_mut().zip([bits, bits - 1].into_iter().cycle()).for_each(|(layer, bits)| layer.bits = bits);
    manifest
}

#[test]
fn only_the_sum_with_its_bias_has_to_fit_a_layers_width() {
    let manifest = narrowed(tiny_detector(), 25);
    let (mut weights, pixels) = inputs(&manifest, &job(), 0, 1.0);
    let mut rest = &mut weights[..];
    for layer in &manifest.layers {
        let (weights, biases) = rest.split_off_mut(..layer.values()).unwrap().split_at_mut(layer.weights());
        let (weight, bias) = match layer.name.rsplit('.').next() {
            Some("fc6") => (0.0, 100.0),
            Some("fc7") => (64.0, 1.0 - 6400.0 * layer.inputs as f64),
            _ => continue,
        };
        weights.fill(encode(weight));
        biases.fill(encode(bias));
    }
    let (model, plan) = (Model::from_clear(manifest.clone(), &weights).unwrap(), Plan::new(&manifest, &job()).unwrap());
    let peaks = plan.peaks(&mut Twin::default(), &model, Twin::input(&pixels)).unwrap();
    assert_eq!(peaks[manifest.layers.iter().position(|layer| layer.name.ends_with("fc7")).unwrap()], encode(1.0));
}

#[test]
fn every_faulty_layer_is_named() {
    let complaint = |manifest: &Manifest| Plan::new(manifest, &job()).unwrap_err().to_string();
    let sound = [tiny_detector(), tiny_detr()];
    for (sound, index) in sound.iter().flat_map(|sound| (0..sound.layers.len()).map(move |index| (sound, index))) {
        let (layer, [mut missing, mut misshapen, mut doubled]) =
            (&sound.layers[index], [sound; 3].map(Manifest::clone));
        missing.layers.remove(index);
        misshapen.layers[index].inputs += 1;
        doubled.layers.push(layer.clone());
        for manifest in [missing, misshapen, doubled] {
            assert!(complaint(&manifest).contains(&layer.name), "{}: {}", layer.name, complaint(&manifest));
        }
    }
}

#[test]
fn the_resnet50_trunk_has_its_published_size() {
    let manifest = resnet50_trunk(31);
    let plan = Plan::trunk(&manifest, 224, 224).unwrap();
    let products = plan.convolutions().map(|(layer, geometry)| {
        manifest.layers[layer].weights() as u64 * geometry.output_size().iter().product::<usize>() as u64
    });
    assert_eq!((products.sum::<u64>() / 1_000_000, plan.output_len()), (4087, 7 * 7 * 2048));
}

#[test]
fn jobs_outside_the_limits_are_refused() {
    let sizes = [[0, 9], [9, 8193], [4096, 4096], [usize::MAX; 2]].map(|[height, width]| Job::new(height, width));
    let counts = [0, Job::MAX_PROPOSALS + 1].map(|proposals| Job { proposals, ..job() });
    let scores = [-0.1, 1.1, f64::NAN].map(|min_score| Job { min_score, ..job() });
    for job in sizes.iter().chain(&counts).chain(&scores) {
        assert!(matches!(Plan::new(&tiny_detector(), job), Err(Error::Invalid(_))), "{job:?}");
    }
}

#[test]
fn the_agreed_bytes_cover_job_and_manifest() {
    let changes: [fn(&mut Job, &mut Manifest); 9] = [
        |job, _| job.nonce[31] = 1,
        |job, _| std::mem::swap(&mut job.height, &mut job.width),
        |job, _| job.reveal_regions = true,
        |job, _| job.min_score = 0.5,
        |_, manifest| manifest.layers[3].bits -= 1,
        |_, manifest| manifest.architecture = Architecture::Detr { heads: 1 },
        |_, manifest| manifest.layers.swap(1, 2),
        |_, manifest| manifest.anchor_sizes[4][0] = 500.0,
        |_, manifest| manifest.detection_iou = 0.4,
    ];
    for change in changes {
        let (mut other, mut manifest) = (job(), tiny_detector());
        change(&mut other, &mut manifest);
        assert_ne!(other.to_bytes(&manifest), job().to_bytes(&tiny_detector()));
    }
}

/// A detection on four servers that agreed on `agreed`. Server `stale` holds another sharing of the weights.
fn serve(
    distance: Distance,
    manifest: Manifest,
    job: &Job,
    agreed: &Job,
    stale: Option<usize>,
) -> Result<Vec<Detection>> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let (weights, pixels) = inputs(&manifest, job, 0, 1.5);
    let sharings = [(); 2].map(|()| manifest.share(&weights, &mut rng).unwrap());
    let pixels = client::share(&pixels, PIXEL_BYTES, &mut rng);
    let servers = Servers { lanes: 2, distance, job: &agreed.to_bytes(&manifest), ..Servers::default() };
    let outputs = first_cause(servers.run(0, |server| {
        let id = server.id().index();
        let model = Model::from_parcel(manifest.clone(), &sharings[usize::from(stale == Some(id))][id])?;
        detect(server, &model, job, &pixels[id], &mut |_, _| ())
    }))?;
    let opened = client::open(outputs.each_ref().map(|output| Some(&output[..])), output_len(&manifest))?;
    Ok(Detection::decode(&opened.values))
}

#[test]
fn servers_find_what_the_twin_finds() {
    for (manifest, reveal_regions) in [(tiny_detector(), false), (tiny_detector(), true), (tiny_detr(), false)] {
        let expected = Detection::decode(&trace(&manifest, &job(), 0, 1.5).unwrap().pop().unwrap().1);
        let job = Job { reveal_regions, ..job() };
        assert!(!expected.is_empty());
        for distance in [Distance::Near, Distance::Far] {
            assert_same(&serve(distance, manifest.clone(), &job, &job, None).unwrap(), &expected);
        }
    }
}

#[test]
fn narrow_rings_give_the_same_result() {
    let expected = Detection::decode(&trace(&tiny_detector(), &job(), 0, 1.5).unwrap().pop().unwrap().1);
    for (bits, public) in [(25, false), (25, true), (26, false), (26, true), (28, false)] {
        let manifest = Manifest { public, ..narrowed(tiny_detector(), bits) };
        assert_same(&serve(Distance::Near, manifest, &job(), &job(), None).unwrap(), &expected);
    }
}

#[test]
fn public_weights_give_the_same_result() {
    for manifest in [tiny_detector(), tiny_detr()] {
        let expected = Detection::decode(&trace(&manifest, &job(), 0, 1.5).unwrap().pop().unwrap().1);
        assert_same(
            &serve(Distance::Near, Manifest { public: true, ..manifest }, &job(), &job(), None).unwrap(),
            &expected,
        );
    }
}

#[test]
fn a_server_refuses_the_twins_model_and_pixels_before_it_sends_anything() {
    let (manifest, job) = (Manifest { public: true, ..tiny_detector() }, job());
    let ((weights, pixels), plan) = (inputs(&manifest, &job, 0, 1.0), Plan::new(&manifest, &job).unwrap());
    let model = Model::from_clear(manifest, &weights).unwrap();
    let outcomes = Servers::default().run(0, |server| {
        let before = server.traffic();
        Ok((plan.run(server, &model, Twin::input(&pixels), &mut |_| ()).err(), server.traffic() == before))
    });
    assert!(outcomes.iter().all(|outcome| *outcome == Ok((Some(Error::ForeignShares), true))));
}

#[test]
fn servers_refuse_a_job_that_they_did_not_agree_on() {
    let error =
        serve(Distance::Near, tiny_detector(), &Job { reveal_regions: true, ..job() }, &job(), None).unwrap_err();
    assert_eq!(error.to_string(), "the servers agreed on another job or model");
}

#[test]
fn servers_refuse_unequal_copies_of_the_weights() {
    for stale in 0..4 {
        assert!(matches!(
            serve(Distance::Near, tiny_detector(), &job(), &job(), Some(stale)),
            Err(Error::Mismatch { .. })
        ));
    }
}

#[test]
fn a_frame_is_lifted_and_resized() {
    let job = Job { frame: Some([16, 100]), ..Job::new(32, 50) };
    let manifest = tiny_detector();
    // Ramps, which bilinear resizing keeps, under high bits that the lift must drop.
    let ramp = |row: f64, column: f64, colour: usize| 3.0 * row + 2.0 * column + colour as f64;
    let pixel = |i: usize| ramp((i / 300) as f64, (i / 3 % 100) as f64, i % 3) as u64 + ((i as u64) << 8);
    let model = Model::from_clear(manifest.clone(), &inputs(&manifest, &job, 0, 1.0).0).unwrap();
    let (pixels, mut input) = (Twin::input(&(0..job.pixels()).map(pixel).collect::<Vec<_>>()), Vec::new());
    let mut keep_input = |event: Event| match event {
        Event::Value { value, .. } if input.is_empty() => input = value.to_vec(),
        _ => (),
    };
    Plan::new(&manifest, &job).unwrap().run(&mut Twin::default(), &model, pixels, &mut keep_input).unwrap();
    for (i, &value) in input.iter().enumerate().filter(|(i, _)| i / 3 % 64 < 50) {
        let (row, column) = ((i / 192) as f64 / 2.0 - 0.25, (i / 3 % 64) as f64 * 2.0 + 0.5);
        let level = ramp(row.clamp(0.0, 15.0), column, i % 3) / 255.0;
        assert!((decode(value) - (level - manifest.mean[i % 3]) / manifest.std[i % 3]).abs() < 1e-4, "value {i}");
    }
}
