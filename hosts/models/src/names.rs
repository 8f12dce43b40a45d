//! Finds the state dict among a file's tensors, and gives them torchvision's current names.

use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;

/// Keys under which training scripts keep the state dict, beside the optimiser's state.
const CONTAINERS: [&str; 3] = ["model.", "state_dict.", "model_state_dict."];

/// Unsupported detectors, each with a piece of a tensor name that gives it away.
const OTHER_DETECTORS: [(&str, &str); 8] = [
    ("ctrness", "an FCOS detector"),
    ("classification_head.module_list.", "an SSD detector"),
    ("classification_head.", "a RetinaNet"),
    ("roi_heads.mask_", "a Mask R-CNN"),
    ("roi_heads.keypoint_", "a Keypoint R-CNN"),
    (".block.0.0.", "a MobileNet or EfficientNet"),
    ("transformer.", "a transformer"),
    ("proposal_generator.", "a Detectron2 model"),
];

/// The model's tensors by name, or an error that says what else the file seems to hold.
pub fn state_dict<T>(mut stored: Vec<(String, T)>) -> Result<BTreeMap<String, T>> {
    stored.sort_by(|a, b| a.0.cmp(&b.0));
    for (name, _) in &mut stored {
        // DataParallel and torch.compile add these around any module.
        *name = name.split('.').filter(|part| !["module", "_orig_mod"].contains(part)).collect::<Vec<_>>().join(".");
    }
    while let Some(container) = container(&stored) {
        let inside = |(name, tensor): (String, T)| Some((name.strip_prefix(container)?.to_owned(), tensor));
        stored = stored.into_iter().filter_map(inside).collect();
    }
    let is_detr = stored.iter().any(|(name, _)| name.contains("query_position_embeddings"));
    ensure!(!is_detr, "this seems to be a DETR; give the folder that holds it and its config.json");
    if let Some(kind) = other_model(&stored) {
        bail!(
            "this seems to be {kind}; only torchvision's Faster R-CNN with a ResNet and an FPN, and DETR, are supported"
        );
    }
    let mut tensors = BTreeMap::new();
    for (name, tensor) in stored.into_iter().filter(|(name, _)| !name.ends_with(".num_batches_tracked")) {
        ensure!(tensors.insert(current(&name), tensor).is_none(), "tensor {name:?} is stored under two names");
    }
    Ok(tensors)
}

fn container<T>(stored: &[(String, T)]) -> Option<&'static str> {
    let has = |prefix: &str| stored.iter().any(|(name, _)| name.starts_with(prefix));
    CONTAINERS.into_iter().find(|container| has(container) && !has("backbone."))
}

fn other_model<T>(stored: &[(String, T)]) -> Option<String> {
    let has = |piece: &str| stored.iter().any(|(name, _)| name.contains(piece));
    let Some((first, _)) = stored.first() else { return Some("a file without tensors".into()) };
    if let Some((_, kind)) = OTHER_DETECTORS.iter().find(|(piece, _)| has(piece)) {
        return Some((*kind).into());
    }
    if stored.iter().any(|(name, _)| name.starts_with("backbone.body.layer")) {
        None
    } else if !has("rpn.") && (has("fc.weight") || has("classifier.")) {
        Some("an image classifier".into())
    } else {
        Some(format!("another kind of model (its first tensor is {first:?})"))
    }
}

/// The name that torchvision has used since 0.13.
fn current(name: &str) -> String {
    match name.split('.').collect::<Vec<_>>()[..] {
        ["rpn", "head", "conv", part] => format!("rpn.head.conv.0.0.{part}"),
        ["backbone", "fpn", blocks, level, part] => format!("backbone.fpn.{blocks}.{level}.0.{part}"),
        _ => name.to_owned(),
    }
}
