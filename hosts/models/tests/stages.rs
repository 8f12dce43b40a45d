//! Imported models match torchvision at every stage.
//!
//! `training/fixtures.py` writes the models and torchvision's outputs. `MALOD_FIXTURES` names another such folder.

use anyhow::Result;
use malod_core::detector::{Detection, Event, Job, Op, Plan, Stage};
use malod_core::{fixed, model::Model, ops::BOX_UNIT, twin::Twin};
use safetensors::SafeTensors;
use std::{collections::HashMap, path::PathBuf};

const PROPOSALS: usize = 12;

/// A tensor of torchvision's, with its channels last if it is a map.
fn expected(file: &SafeTensors, name: &str) -> Vec<f64> {
    let view = file.tensor(name).unwrap();
    let values: Vec<f64> = view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
    let [.., channels, height, width] = *view.shape() else { return values };
    values.chunks(channels * height * width).flat_map(|map| transposed(map, channels)).collect()
}

fn transposed(values: &[f64], rows: usize) -> Vec<f64> {
    (0..values.len()).map(|index| values[index % rows * (values.len() / rows) + index / rows]).collect()
}

/// The twin's values, under the names that torchvision's have.
fn stages(imported: malod_models::Model, pixels: &[f64]) -> Result<HashMap<String, Vec<f64>>> {
    let plan = Plan::new(&imported.manifest, &Job { proposals: PROPOSALS, min_score: 0.05, ..Job::new(60, 90) })?;
    let model = Model::from_clear(imported.manifest, &imported.weights)?;
    let pixels: Vec<u64> = pixels.iter().map(|&byte| byte as u64 * 257).collect();
    let (mut stages, mut used) = (HashMap::new(), PROPOSALS);
    let result = plan.run(&mut Twin::default(), &model, Twin::input(&pixels), &mut |event| {
        let Event::Value { step, layer, value } = event else { return };
        let mut values: Vec<f64> = value.iter().map(|&word| fixed::decode(word)).collect();
        let path: Vec<&str> = layer.map_or(vec![], |layer| layer.name.split('.').collect());
        let name = match (&step.op, &path[..]) {
            // The last layer of each stage overwrites the others.
            (_, [_, "body", stage, ..]) if stage.starts_with("layer") => {
                values.iter_mut().for_each(|value| *value = value.max(0.0));
                format!("C{}", stage[5..].parse::<u8>().unwrap() + 1)
            }
            (_, [_, _, "layer_blocks", level]) => format!("P{}", level.parse::<u8>().unwrap() + 2),
            (Op::Subsample, _) => "P6".into(),
            (_, [.., "cls_logits"]) => "logits".into(),
            (_, ["rpn", _, "bbox_pred"]) => "deltas".into(),
            (Op::Filter { .. }, _) => {
                used = value[4 * PROPOSALS..].iter().sum::<u64>() as usize;
                values = transposed(&values[..4 * PROPOSALS], 4).iter().map(|value| value * BOX_UNIT).collect();
                "proposals".into()
            }
            (_, [.., "cls_score"]) => "class_logits".into(),
            (_, [.., "bbox_pred"]) => "box_deltas".into(),
            _ if step.stage == Stage::RoiAlign => "regions".into(),
            _ => return,
        };
        // torchvision has no rows for the places that NMS left unused.
        values.truncate(values.len() * used / PROPOSALS);
        stages.insert(name, values);
    })?;
    let found = Detection::decode(Twin::values(&result)?);
    stages.insert("boxes".into(), found.iter().flat_map(|found| found.bounds).collect());
    stages.insert("scores".into(), found.iter().map(|found| found.score).collect());
    stages.insert("labels".into(), found.iter().map(|found| found.label as f64).collect());
    Ok(stages)
}

fn matches_torchvision(name: &str) -> Result<()> {
    let folder = PathBuf::from(std::env::var_os("MALOD_FIXTURES").unwrap_or("tests/fixtures".into()));
    let bytes = std::fs::read(folder.join(format!("{name}.stages")))?;
    let file = SafeTensors::deserialize(&bytes)?;
    let imported = malod_models::load(&folder.join(format!("{name}.safetensors")), None, &mut |_, _| ())?;
    let ours = stages(imported, &expected(&file, "pixels"))?;
    let order =
        "C2 C3 C4 C5 P2 P3 P4 P5 P6 logits deltas proposals regions class_logits box_deltas boxes scores labels";
    let mut tolerance = 1e-3;
    for stage in order.split(' ') {
        if stage == "proposals" {
            // From here on, the exponential in box decoding magnifies the weights' rounding.
            tolerance = 1e-2;
        }
        let theirs = match stage {
            "logits" | "deltas" => (2..=6).flat_map(|level| expected(&file, &format!("{stage}{level}"))).collect(),
            _ => expected(&file, stage),
        };
        assert_eq!(ours[stage].len(), theirs.len(), "{stage}");
        let peak = theirs.iter().fold(0.0, |peak, value| value.abs().max(peak));
        let error = ours[stage].iter().zip(&theirs).fold(0.0, |error, (a, b)| (a - b).abs().max(error));
        println!("{name} {stage}: peak {peak:.2}, error {:.4}% of it", 100.0 * error / peak);
        assert!(error < tolerance * peak, "{stage} is off by {error}, with a peak of {peak}");
    }
    Ok(())
}

#[test]
fn v2_matches_torchvision() -> Result<()> {
    matches_torchvision("v2")
}

#[test]
fn resnet34_matches_torchvision() -> Result<()> {
    matches_torchvision("resnet34")
}
