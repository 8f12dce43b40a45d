//! Layers on feature maps, which are laid out as `[height, width, channels]`.

use super::{
    basic::{check_operands, check_within},
    layers::{Activation, MAX_BITS, Pool, activate, narrow_ring, product},
};
use crate::{Engine, Error, Result, Secret, error::ensure, weights::Weights};
use alloc::format;
use malod_kernels::{Geometry, Method};

/// Convolves a map with secret `weights` of `[outputs, kernel, kernel, channels]`, and adds a `bias` of `[outputs]`.
///
/// - Range: results below 2^23 in magnitude.
/// - Error: two units in the last place.
/// - Cost: the traffic of about one [`multiply`](super::multiply) an output. A server computes the convolution once,
///   and 120 more pixels a tile to check its peers'.
/// - Opens: nothing.
#[doc(alias = "SConv")]
pub fn convolve(
    engine: &mut dyn Engine,
    x: &Secret,
    weights: &Secret,
    bias: &Secret,
    stride: usize,
    padding: usize,
) -> Result<Secret> {
    let [height, width, channels] = axes(x, "a map")?;
    let [outputs, kernel, kernel_width, inputs] = axes(weights, "a convolution's weights")?;
    let fits = kernel == kernel_width && inputs == channels;
    ensure!(fits, "weights of shape {:?} are not square filters for {channels} channels", weights.shape());
    check_window([height, width], Pool { kernel, stride, padding }, kernel - 1)?;
    let geometry = Geometry { batch: 1, height, width, channels, kernel, stride, padding, method: Method::Direct };
    affine(engine, [x, weights, bias], geometry, outputs)
}

/// Multiplies `[rows, inputs]` by secret `weights` of `[outputs, inputs]`, and adds a `bias` of `[outputs]`.
///
/// - Range, error, cost and what it opens: as for [`convolve`], with a row for a pixel.
#[doc(alias = "SLinear")]
pub fn linear(engine: &mut dyn Engine, x: &Secret, weights: &Secret, bias: &Secret) -> Result<Secret> {
    let [rows, width] = axes(x, "a linear layer's input")?;
    let [outputs, inputs] = axes(weights, "a linear layer's weights")?;
    ensure!(inputs == width, "weights for {inputs} inputs do not fit rows of {width}");
    affine(engine, [x, weights, bias], Geometry::matrix(rows, width), outputs)?.reshape(&[rows, outputs])
}

/// The largest value in each window of a map, channel by channel.
///
/// - Range: values of `bits`, from 2 to 40.
/// - Error: none.
/// - Cost: (kernel - 1) * (stride + 1) [`relu`](super::relu) an output.
/// - Opens: nothing.
#[doc(alias = "SMaxpool")]
pub fn max_pool(engine: &mut dyn Engine, x: &Secret, pool: Pool, bits: u32) -> Result<Secret> {
    check_operands(engine, &[x])?;
    check_within("the width", bits, 2..=MAX_BITS)?;
    let [height, width, _] = axes(x, "a map")?;
    check_window([height, width], pool, pool.kernel / 2)?;
    activate(engine, x, Activation { bits, pool: Some(pool), relu: false, ring: 64 })
}

/// Resizes a map to any size by copying, like PyTorch's `nearest`.
///
/// - Range: any values.
/// - Error: none.
/// - Cost: it sends nothing, and so needs no engine.
/// - Opens: nothing.
#[doc(alias = "SNNI")]
pub fn nearest(x: &Secret, height: usize, width: usize) -> Result<Secret> {
    let source = axes(x, "a map")?;
    ensure!(height > 0 && width > 0, "cannot resize a map to {height} by {width}");
    Ok(x.linear(&[height, width, source[2]], |part| malod_kernels::nearest(part, source, [height, width])))
}

fn affine(engine: &mut dyn Engine, operands: [&Secret; 3], geometry: Geometry, outputs: usize) -> Result<Secret> {
    operands.iter().try_for_each(|operand| operand.expect_holder(engine.holder()))?;
    let [x, weights, bias] = operands;
    ensure!(bias.shape() == [outputs], "a bias of shape {:?} does not fit {outputs} outputs", bias.shape());
    let weights = Weights::convolution(weights, outputs, geometry.kernel, geometry.channels, geometry.method);
    let sums = product(engine, x, geometry, &weights, bias, narrow_ring(MAX_BITS))?;
    activate(engine, &sums, Activation { bits: MAX_BITS, pool: None, relu: false, ring: 64 })
}

/// The shape of `x`, which must have `N` axes and some values.
fn axes<const N: usize>(x: &Secret, name: &str) -> Result<[usize; N]> {
    let axes = x.shape().try_into().ok().filter(|_| !x.is_empty());
    axes.ok_or_else(|| Error::Invalid(format!("{name} must have {N} non-empty axes, not shape {:?}", x.shape())))
}

fn check_window(size: [usize; 2], Pool { kernel, stride, padding }: Pool, most_padding: usize) -> Result<()> {
    ensure!(kernel > 0 && stride > 0, "the kernel and the stride must be at least 1");
    ensure!(padding <= most_padding, "a kernel of {kernel} allows a padding of {most_padding}, not {padding}");
    let fits = size.iter().all(|side| side.saturating_add(padding.saturating_mul(2)) >= kernel);
    ensure!(fits, "a kernel of {kernel} does not fit a map of {size:?} with a padding of {padding}");
    Ok(())
}
