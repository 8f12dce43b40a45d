//! Faster R-CNN with a feature pyramid. Depths and widths are those of the manifest's layers.

use super::{
    Op, Stage,
    anchors::Anchors,
    builder::{Builder, Conv, Value},
    detections, resnet,
};
use crate::{Result, error::ensure, ops::Pooling};
use alloc::{format, vec::Vec};

/// The side of a region's features.
const BINS: usize = 7;

pub(super) fn faster_rcnn(net: &mut Builder) -> Result<Value> {
    let maps = resnet::backbone(net, 32)?;
    let levels = pyramid(net, maps)?;
    let regions = proposals(net, &levels)?;
    let features = roi_align(net, regions, &levels[..4]);
    classification(net, regions, features)
}

/// SecFPN: the levels P2 to P6.
fn pyramid(net: &mut Builder, maps: [Value; 4]) -> Result<[Value; 5]> {
    net.stage = Stage::Pyramid;
    let (mut levels, mut above) = ([maps[0]; 5], None);
    for (index, map) in maps.into_iter().enumerate().rev() {
        let mut lateral = Conv::kernel(1);
        if let Some(above) = above {
            let shape = [net.shape(map)[0], net.shape(map)[1], net.channels(above)];
            lateral = lateral.plus(net.step(Op::Resize, &[above], &shape));
        }
        let sum = net.conv(&format!("backbone.fpn.inner_blocks.{index}"), map, lateral)?;
        let inner = net.shares(sum);
        let output = Conv::kernel(3).outputs(net.channels(inner));
        let level = net.conv(&format!("backbone.fpn.layer_blocks.{index}"), inner, output)?;
        (levels[index], above) = (net.shares(level), Some(sum));
    }
    let top = net.shape(levels[3]);
    let shape = [top[0].div_ceil(2), top[1].div_ceil(2), top[2]];
    levels[4] = net.step(Op::Subsample, &[levels[3]], &shape);
    Ok(levels)
}

/// SecPG and SecPF: the regions worth classifying.
fn proposals(net: &mut Builder, levels: &[Value; 5]) -> Result<Value> {
    net.stage = Stage::Proposals;
    let mut hidden = *levels;
    for x in &mut hidden {
        *x = net.conv("rpn.head.conv.0", *x, Conv::kernel(3))?;
        for name in net.numbered("rpn.head.conv", 1) {
            let active = net.relu(*x);
            *x = net.conv(&name, active, Conv::kernel(3))?;
        }
    }
    // The rest works cell by cell, so all levels share its rounds.
    let grids = levels.map(|level| [net.shape(level)[0], net.shape(level)[1]]);
    let cells = grids.iter().map(|[rows, columns]| rows * columns).sum();
    let hidden = net.step(Op::Stack, &hidden, &[cells, 1, 1, net.channels(hidden[0])]);
    let hidden = net.relu(hidden);
    let anchors = Anchors::new(net.manifest, grids);
    let logits = net.linear("rpn.head.cls_logits", hidden, Conv::kernel(1).outputs(anchors.per_cell()))?;
    let offsets = net.linear("rpn.head.bbox_pred", hidden, Conv::kernel(1).outputs(4 * anchors.per_cell()))?;

    let groups: Vec<usize> = anchors.counts().map(|count| count.min(net.job.proposals)).collect();
    let (boxes, bits) = (groups.iter().sum(), net.bits(logits));
    let best = net.step(Op::Propose { anchors, bits }, &[logits, offsets], &[5, boxes]);

    net.stage = Stage::Filter;
    Ok(net.step(Op::Filter { groups, bits }, &[best], &[5, boxes.min(net.job.proposals)]))
}

/// SecRoIA.
fn roi_align(net: &mut Builder, regions: Value, levels: &[Value]) -> Value {
    net.stage = Stage::RoiAlign;
    let bits = levels.iter().map(|&level| net.bits(level)).fold(0, u32::max);
    let pooling = Pooling { picture: [net.job.height, net.job.width], bins: BINS, samples: 2, bits };
    let shape = [net.shape(regions)[1], BINS, BINS, net.channels(levels[0])];
    net.step(Op::RoiAlign(pooling), &[&[regions], levels].concat(), &shape)
}

/// SecClassification, with v1's two linear layers or v2's convolutions and one linear layer.
fn classification(net: &mut Builder, regions: Value, mut x: Value) -> Result<Value> {
    net.stage = Stage::Classification;
    let convolutions = net.numbered("roi_heads.box_head", 0);
    if convolutions.is_empty() {
        x = net.conv_relu("roi_heads.box_head.fc6", x, Conv::flatten(BINS))?;
        x = net.conv_relu("roi_heads.box_head.fc7", x, Conv::kernel(1))?;
    } else {
        for name in &convolutions {
            x = net.conv_relu(name, x, Conv::kernel(3))?;
        }
        x = net.conv_relu(&format!("roi_heads.box_head.{}", convolutions.len() + 1), x, Conv::flatten(BINS))?;
    }
    let logits = net.linear("roi_heads.box_predictor.cls_score", x, Conv::kernel(1))?;
    let classes = net.channels(logits);
    ensure!(classes >= 2, "layer roi_heads.box_predictor.cls_score has no class but the background");
    let offsets = net.linear("roi_heads.box_predictor.bbox_pred", x, Conv::kernel(1).outputs(4 * classes))?;

    net.stage = Stage::Detections;
    let candidates = detections::candidates(net.job, net.shape(regions)[1], classes);
    Ok(net.step(Op::Detect { candidates }, &[regions, logits, offsets], &[detections::ROWS, net.manifest.detections]))
}
