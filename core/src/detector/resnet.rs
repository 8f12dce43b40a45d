//! The ResNet trunk that every detector starts with.

use super::{
    Op, Stage,
    builder::{Builder, Conv, Value},
};
use crate::Result;
use alloc::format;

/// SecBackbone: the maps at strides 4, 8, 16 and 32, of the picture padded to a multiple of `multiple`.
pub(super) fn backbone(net: &mut Builder, multiple: usize) -> Result<[Value; 4]> {
    let [height, width] = [net.job.height, net.job.width].map(|side| side.next_multiple_of(multiple));
    let pixels = net.step(Op::Normalise, &[], &[height, width, 3]);

    net.stage = Stage::Backbone;
    let stem = net.conv("backbone.body.conv1", pixels, Conv::kernel(7).stride(2))?;
    let mut maps = [net.pool_relu(stem); 4];
    let mut x = maps[0];
    for (index, map) in maps.iter_mut().enumerate() {
        let name = |block| format!("backbone.body.layer{}.{block}", index + 1);
        x = residual_block(net, &name(0), x, if index == 0 { 1 } else { 2 })?;
        for block in 1.. {
            if !net.has(&format!("{}.conv1", name(block))) {
                break;
            }
            x = residual_block(net, &name(block), x, 1)?;
        }
        *map = x;
    }
    Ok(maps)
}

/// A bottleneck block if the model has blocks of three convolutions, else a basic one.
fn residual_block(net: &mut Builder, block: &str, x: Value, stride: usize) -> Result<Value> {
    let name = |layer| format!("{block}.{layer}");
    let bottleneck = net.manifest.layers.iter().any(|layer| layer.name.ends_with(".conv3"));
    let first = if bottleneck { Conv::kernel(1) } else { Conv::kernel(3).stride(stride) };
    let mut y = net.conv_relu(&name("conv1"), x, first)?;
    if bottleneck {
        y = net.conv_relu(&name("conv2"), y, Conv::kernel(3).stride(stride))?;
    }
    let (last, conv) = if bottleneck { (name("conv3"), Conv::kernel(1)) } else { (name("conv2"), Conv::kernel(3)) };
    let mut shortcut = x;
    if stride != 1 || net.layer(&last)?.1.outputs != net.channels(x) {
        shortcut = net.conv(&name("downsample.0"), x, Conv::kernel(1).stride(stride))?;
    }
    net.conv_relu(&last, y, conv.plus(shortcut))
}
