//! Manifests of standard architectures, for benchmarks and tests.

use crate::model::{Architecture, Layer, Manifest};
use alloc::{format, string::String, vec::Vec};

/// The layers of ResNet-50's trunk, for [`Plan::trunk`](super::Plan::trunk): `bits` wide, with direct convolutions.
pub fn resnet50_trunk(bits: u32) -> Manifest {
    let layers = bottleneck_trunk(64, [3, 4, 6, 3]).into_iter().map(|layer| Layer { bits, ..layer });
    Manifest { layers: layers.collect(), ..Manifest::default() }
}

/// A whole detector with two classes and a few channels, which runs in moments. It is for tests and examples.
pub fn tiny_detector() -> Manifest {
    const WIDTH: usize = 4;
    let mut layers = bottleneck_trunk(1, [1; 4]);
    for level in 0..4 {
        layers.push(layer(format!("backbone.fpn.inner_blocks.{level}"), WIDTH, 1, 4 << level));
        layers.push(Layer {
            winograd: level == 0,
            ..layer(format!("backbone.fpn.layer_blocks.{level}"), WIDTH, 3, WIDTH)
        });
    }
    let heads = [
        ("rpn.head.conv.0", WIDTH, 3),
        ("rpn.head.cls_logits", 3, 1),
        ("rpn.head.bbox_pred", 12, 1),
        ("roi_heads.box_head.fc6", WIDTH, 7),
        ("roi_heads.box_head.fc7", WIDTH, 1),
        ("roi_heads.box_predictor.cls_score", 3, 1),
        ("roi_heads.box_predictor.bbox_pred", 12, 1),
    ];
    layers.extend(heads.map(|(name, outputs, kernel)| layer(name.into(), outputs, kernel, WIDTH)));
    Manifest { layers, detections: 10, ..Manifest::default() }
}

/// A whole DETR with three classes, five queries, and one block each in its encoder and decoder. It is for tests.
pub fn tiny_detr() -> Manifest {
    const WIDTH: usize = 8;
    const QUERIES: usize = 5;
    let mut layers = bottleneck_trunk(1, [1; 4]);
    let mut square =
        Vec::from(["decoder.layernorm", "bbox_predictor.layers.0", "bbox_predictor.layers.1"].map(String::from));
    for name in ["encoder.layers.0.self_attn", "decoder.layers.0.self_attn", "decoder.layers.0.encoder_attn"] {
        square
            .extend([".q_proj", ".k_proj", ".v_proj", ".out_proj", "_layer_norm"].map(|part| format!("{name}{part}")));
    }
    for name in ["encoder", "decoder"] {
        square.extend(["fc1", "fc2", "final_layer_norm"].map(|part| format!("{name}.layers.0.{part}")));
    }
    layers.extend(square.into_iter().map(|name| layer(name, WIDTH, 1, WIDTH)));
    let others = [
        ("input_projection", WIDTH, 32),
        ("query_position_embeddings", WIDTH, QUERIES),
        ("class_labels_classifier", 4, WIDTH),
        ("bbox_predictor.layers.2", 4, WIDTH),
    ];
    layers.extend(others.map(|(name, outputs, inputs)| layer(name.into(), outputs, 1, inputs)));
    Manifest { architecture: Architecture::Detr { heads: 2 }, layers, detections: QUERIES, ..Manifest::default() }
}

fn bottleneck_trunk(stem: usize, depths: [usize; 4]) -> Vec<Layer> {
    let (mut layers, mut inputs) = (Vec::from([layer("backbone.body.conv1".into(), stem, 7, 3)]), stem);
    for (index, depth) in depths.into_iter().enumerate() {
        let width = stem << index;
        for block in 0..depth {
            let name = |part| format!("backbone.body.layer{}.{block}.{part}", index + 1);
            layers.push(layer(name("conv1"), width, 1, inputs));
            layers.push(layer(name("conv2"), width, 3, width));
            layers.push(layer(name("conv3"), 4 * width, 1, width));
            layers.extend((block == 0).then(|| layer(name("downsample.0"), 4 * width, 1, inputs)));
            inputs = 4 * width;
        }
    }
    layers
}

fn layer(name: String, outputs: usize, kernel: usize, inputs: usize) -> Layer {
    Layer { name, outputs, kernel, inputs, winograd: false, bits: 31 }
}
