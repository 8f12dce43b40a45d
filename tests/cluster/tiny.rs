//! A tiny detector, pictures for it, and its right answers.

use malod_cluster::{Client, Failure};
use malod_core::{
    detector::{Detection, Job, Plan, tiny_detector},
    fixed::encode,
    model::{Manifest, Model},
    twin::Twin,
};
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

pub const NAME: &str = "tiny";

pub fn job() -> Job {
    Job { proposals: 12, min_score: 0.05, ..Job::new(32, 48) }
}

pub fn weights(seed: u64) -> Vec<u64> {
    weights_for(&tiny_detector(), seed)
}

/// Mostly positive weights keep the thin layers alive, and small offsets keep the boxes in the picture.
pub fn weights_for(manifest: &Manifest, seed: u64) -> Vec<u64> {
    let (mut rng, mut weights) = (ChaCha8Rng::seed_from_u64(seed), Vec::new());
    for layer in &manifest.layers {
        let inputs = (layer.weights() / layer.outputs) as f64;
        let (mean, spread) = match layer.name.rsplit('.').next() {
            Some("bbox_pred") => (0.0, 0.05),
            Some("cls_score" | "cls_logits") => (0.0, 0.5),
            _ => (0.7, 0.7),
        };
        let mut value = || mean / inputs + spread * f64::from(rng.next_u32() as i32) / 2e9 / inputs.sqrt();
        weights.extend((0..layer.values()).map(|_| encode(value())));
    }
    weights
}

pub fn picture(seed: u64) -> Vec<u64> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..job().pixels()).map(|_| rng.next_u64() >> 48).collect()
}

/// Pushes the weights with this seed.
pub fn push(owner: &Client, seed: u64) -> Result<u32, Failure> {
    let notes = r#"{"labels": [], "min_size": 32, "max_size": 1000, "proposals": 12, "epsilon": 0}"#;
    owner.push(NAME, &tiny_detector(), &weights(seed), notes)
}

/// The twin's answer.
pub fn expected(model: u64, seed: u64) -> Vec<Detection> {
    twin(tiny_detector(), &weights(model), seed)
}

/// The twin's answer with any model.
pub fn twin(manifest: Manifest, weights: &[u64], seed: u64) -> Vec<Detection> {
    let model = Model::from_clear(manifest, weights).unwrap();
    let plan = Plan::new(model.manifest(), &job()).unwrap();
    let result = plan.run(&mut Twin::default(), &model, Twin::input(&picture(seed)), &mut |_| ()).unwrap();
    Detection::decode(Twin::values(&result).unwrap())
}

/// The cluster's answer.
pub fn detect(client: &Client, seed: u64) -> Result<Vec<Detection>, Failure> {
    Ok(client.detect(&client.model(NAME)?, &job(), &picture(seed), &|_| ())?.detections)
}

/// Whether most of `expected` was found. Random rounding may tip a near tie the other way.
pub fn agree(found: &[Detection], expected: &[Detection]) -> bool {
    let same = |a: &Detection, b: &Detection| {
        let near = a.bounds.iter().zip(b.bounds).all(|(a, b)| (a - b).abs() < 0.03);
        near && a.label == b.label && (a.score - b.score).abs() < 5e-4
    };
    2 * expected.iter().filter(|a| found.iter().any(|b| same(a, b))).count() > expected.len()
}

/// Checks that the cluster serves the weights with this seed.
#[track_caller]
pub fn assert_serves(client: &Client, model: u64) {
    let (found, expected) = (detect(client, 0).unwrap(), expected(model, 0));
    assert!(agree(&found, &expected), "{found:?} is not {expected:?}");
}
