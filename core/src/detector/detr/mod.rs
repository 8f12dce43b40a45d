//! DETR: a ResNet, a transformer, and heads that make a class and a box of each query. It needs no NMS.
//!
//! Layers have their names in `transformers`, less `model.`, and the trunk's as in Faster R-CNN. Every weight belongs
//! to a linear layer: a layer norm's gains are a diagonal one, and the query embeddings are one applied to the identity.

mod constants;
mod results;

pub use constants::Constant;

use super::{
    Op, Stage,
    builder::{Builder, Conv, Value},
    detections, resnet,
};
use crate::{Result, error::ensure};
use alloc::{format, string::String, vec::Vec};

/// What each layer norm adds to the variance.
pub(super) const EPSILON: f64 = 1e-5;

/// Tokens, and the codes that tell them apart.
#[derive(Clone, Copy)]
struct Sequence {
    tokens: Value,
    /// The tokens plus their position codes.
    placed: Value,
    codes: Value,
}

impl Sequence {
    fn new(net: &mut Builder, tokens: Value, codes: Value) -> Self {
        let shape = net.shape(tokens).to_vec();
        Self { tokens, placed: net.step(Op::Add, &[tokens, codes], &shape), codes }
    }
}

pub(super) fn detr(net: &mut Builder, heads: usize) -> Result<Value> {
    let [.., map] = resnet::backbone(net, 1)?;
    let memory = encoder(net, map, heads)?;
    let objects = decoder(net, memory, heads)?;
    predictions(net, objects)
}

fn encoder(net: &mut Builder, map: Value, heads: usize) -> Result<Sequence> {
    net.stage = Stage::Encoder;
    let mut x = net.linear("input_projection", map, Conv::kernel(1))?;
    let (shape, width) = (net.shape(x).to_vec(), net.channels(x));
    ensure!(
        width.is_multiple_of(heads) && width.is_multiple_of(4),
        "layer input_projection has {width} outputs, which is not a multiple of 4 and of the {heads} heads"
    );
    let codes = net.step(Op::Constant(Constant::Positions), &[], &shape);
    for block in blocks(net, "encoder") {
        let cells = Sequence::new(net, x, codes);
        x = attention(net, &format!("{block}.self_attn"), cells, cells, heads)?;
        x = feed_forward(net, &block, x)?;
    }
    Ok(Sequence::new(net, x, codes))
}

fn decoder(net: &mut Builder, memory: Sequence, heads: usize) -> Result<Value> {
    net.stage = Stage::Decoder;
    let (queries, width) = (net.manifest.detections, net.channels(memory.codes));
    let identity = net.step(Op::Constant(Constant::Identity), &[], &[queries, 1, queries]);
    let codes = net.linear("query_position_embeddings", identity, Conv::kernel(1).outputs(width))?;
    let mut x = net.step(Op::Constant(Constant::Zeros), &[], &[queries, 1, width]);
    for block in blocks(net, "decoder") {
        let objects = Sequence::new(net, x, codes);
        x = attention(net, &format!("{block}.self_attn"), objects, objects, heads)?;
        let objects = Sequence::new(net, x, codes);
        x = attention(net, &format!("{block}.encoder_attn"), objects, memory, heads)?;
        x = feed_forward(net, &block, x)?;
    }
    layer_norm(net, "decoder.layernorm", x)
}

fn predictions(net: &mut Builder, objects: Value) -> Result<Value> {
    net.stage = Stage::Classification;
    let logits = net.linear("class_labels_classifier", objects, Conv::kernel(1))?;
    ensure!(net.channels(logits) >= 2, "layer class_labels_classifier has no class but \"no object\"");
    let hidden = net.conv_relu("bbox_predictor.layers.0", objects, Conv::kernel(1))?;
    let hidden = net.conv_relu("bbox_predictor.layers.1", hidden, Conv::kernel(1))?;
    let boxes = net.linear("bbox_predictor.layers.2", hidden, Conv::kernel(1).outputs(4))?;

    net.stage = Stage::Detections;
    Ok(net.step(Op::Answer, &[logits, boxes], &[detections::ROWS, net.manifest.detections]))
}

/// The names of the encoder's or the decoder's blocks. There is at least one.
fn blocks(net: &Builder, part: &str) -> Vec<String> {
    let name = |index| format!("{part}.layers.{index}");
    (0..).take_while(|&index| index == 0 || net.has(&format!("{}.fc1", name(index)))).map(name).collect()
}

/// Each of `own` attends to `others`, adds what it finds, and is normalised.
fn attention(net: &mut Builder, name: &str, own: Sequence, others: Sequence, heads: usize) -> Result<Value> {
    let shape = net.shape(own.tokens).to_vec();
    let (width, query_layer) = (net.channels(own.tokens), format!("{name}.q_proj"));
    let projection = Conv::kernel(1).outputs(width);
    let queries = net.linear(&query_layer, own.placed, projection)?;
    let keys = net.linear(&format!("{name}.k_proj"), others.placed, projection)?;
    let values = net.linear(&format!("{name}.v_proj"), others.tokens, projection)?;

    let count = |x| net.shape(x)[0] * net.shape(x)[1];
    let (pairs, layer) = ([heads, count(queries), count(keys)], net.layer(&query_layer)?.0);
    let scores = net.step(Op::Score { layer }, &[queries, keys], &pairs);
    let mixed = net.step(Op::Attend { bits: [scores, values].map(|x| net.bits(x)) }, &[scores, values], &shape);
    let sum = net.linear(&format!("{name}.out_proj"), mixed, Conv::kernel(1).plus(own.tokens))?;
    layer_norm(net, &format!("{name}_layer_norm"), sum)
}

fn feed_forward(net: &mut Builder, block: &str, x: Value) -> Result<Value> {
    let hidden = net.conv_relu(&format!("{block}.fc1"), x, Conv::kernel(1))?;
    let sum = net.linear(&format!("{block}.fc2"), hidden, Conv::kernel(1).plus(x))?;
    layer_norm(net, &format!("{block}.final_layer_norm"), sum)
}

fn layer_norm(net: &mut Builder, name: &str, x: Value) -> Result<Value> {
    let (shape, gains) = (net.shape(x).to_vec(), Conv::kernel(1).outputs(net.channels(x)));
    let standard = net.step(Op::LayerNorm { bits: net.bits(x) }, &[x], &shape);
    net.linear(name, standard, gains)
}
