//! Gives DETR's tensors the names and the forms of the core's layers.

use crate::checkpoint::Tensor;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// The widest row that the core normalises.
const MAX_WIDTH: usize = 4096;

/// Spellings that differ between versions of `transformers`, each with the core's.
const SPELLINGS: [(&str, &str); 9] = [
    ("backbone.conv_encoder.model.", "backbone.body."),
    ("backbone.model.", "backbone.body."),
    ("body.embedder.embedder.convolution.", "body.conv1."),
    ("body.embedder.embedder.normalization.", "body.bn1."),
    (".shortcut.convolution.", ".downsample.0."),
    (".shortcut.normalization.", ".downsample.1."),
    (".o_proj.", ".out_proj."),
    (".mlp.fc1.", ".fc1."),
    (".mlp.fc2.", ".fc2."),
];

/// A [`Naming`](crate::checkpoint::Naming), for trunks from `timm` or from `transformers`.
pub fn names(stored: Vec<(String, usize)>) -> Result<BTreeMap<String, usize>> {
    let mut tensors = BTreeMap::new();
    for (name, index) in stored.into_iter().filter(|(name, _)| !name.ends_with(".num_batches_tracked")) {
        ensure!(!name.contains("mask_head."), "this is a DETR for segmentation, which is not supported");
        let short = name.strip_prefix("model.").unwrap_or(&name).to_owned();
        let respelt = SPELLINGS.iter().fold(short, |name, (theirs, ours)| name.replace(theirs, ours));
        let ours = in_resnet_stage(&respelt).unwrap_or(respelt);
        ensure!(tensors.insert(ours, index).is_none(), "tensor {name:?} is stored under two names");
    }
    Ok(tensors)
}

/// torchvision's name for a tensor in a stage of the ResNet in `transformers`, which counts from 0.
fn in_resnet_stage(name: &str) -> Option<String> {
    let next = |number: &str| Some(u32::from(number.parse::<u8>().ok()?) + 1);
    let path: Vec<&str> = name.strip_prefix("backbone.body.encoder.stages.")?.split('.').collect();
    let [stage, "layers", block, ref inner @ ..] = path[..] else { return None };
    let inner = match *inner {
        ["layer", number, "convolution", part] => format!("conv{}.{part}", next(number)?),
        ["layer", number, "normalization", part] => format!("bn{}.{part}", next(number)?),
        _ => inner.join("."),
    };
    Some(format!("backbone.body.layer{}.{block}.{inner}", next(stage)?))
}

/// Makes the layer norms' gains and the query embeddings into linear layers, and scales the queries for attention.
///
/// A tensor of another shape is left for the checks that every layer gets.
pub fn to_linear_layers(tensors: &mut BTreeMap<String, Tensor>, heads: usize) {
    let mut added = BTreeMap::new();
    for (name, Tensor { shape, values }) in tensors.iter_mut() {
        match shape[..] {
            [width @ ..=MAX_WIDTH] if name.ends_with("norm.weight") => {
                let entry = |index| if index % (width + 1) == 0 { values[index / width] } else { 0.0 };
                (*values, *shape) = ((0..width * width).map(entry).collect(), vec![width, width]);
            }
            [queries, width] if name == "query_position_embeddings.weight" => {
                let entry = |index| values[index % queries * width + index / queries];
                (*values, *shape) = ((0..width * queries).map(entry).collect(), vec![width, queries]);
                added.insert(name.replace("weight", "bias"), Tensor { shape: vec![width], values: vec![0.0; width] });
            }
            [width, ..] if name.contains(".q_proj.") => {
                let scale = (heads as f32 / width as f32).sqrt();
                values.iter_mut().for_each(|value| *value *= scale);
            }
            _ => {}
        }
    }
    tensors.append(&mut added);
}
