//! Layers on feature maps, which are laid out as `[height, width, channels]`.

use super::{
    basic::{check_operands, check_within},
    layers::{Activation, MAX_BITS, Pool, activate, narrow_ring, product},
};
use crate::{Engine, Error, Result, Secret, error::ensure, weights::Weights};
use alloc::{borrow::Cow, format};
use malod_kernels::{Geometry, Method};

/// The secret weights and biases of a layer, packed once for any number of inputs.
pub struct Filters {
    weights: Weights,
    bias: Secret,
    kernel: usize,
    inputs: usize,
    method: Method,
}

impl Filters {
    /// Packs `weights` of `[outputs, kernel, kernel, inputs]` or `[outputs, inputs]`, and a `bias` of `[outputs]`.
    /// It sends nothing.
    ///
    /// [`Method::Winograd`] is for 3 by 3 kernels at stride 1. It takes a quarter of the multiplications and four
    /// times the memory, and so suits large maps.
    pub fn new(weights: &Secret, bias: &Secret, method: Method) -> Result<Self> {
        bias.expect_holder(weights.holder())?;
        let [outputs, kernel, kernel_width, inputs] = match axes(weights, "weights") {
            Ok([outputs, inputs]) => [outputs, 1, 1, inputs],
            Err(_) => axes(weights, "a convolution's weights")?,
        };
        ensure!(kernel == kernel_width, "a kernel of {kernel} by {kernel_width} is not square");
        ensure!(bias.shape() == [outputs], "a bias of shape {:?} does not fit {outputs} outputs", bias.shape());
        ensure!(method == Method::Direct || kernel == 3, "Winograd's method needs a kernel of 3, not {kernel}");
        let weights = Weights::convolution(weights, outputs, kernel, inputs, method);
        Ok(Self { weights, bias: bias.clone(), kernel, inputs, method })
    }

    fn apply(&self, engine: &mut dyn Engine, x: &Secret, geometry: Geometry, bits: u32) -> Result<Secret> {
        [x, &self.bias].iter().try_for_each(|operand| operand.expect_holder(engine.holder()))?;
        check_within("the width", bits, 2..=MAX_BITS)?;
        let inputs = self.inputs;
        ensure!(geometry.channels == inputs, "filters for {inputs} inputs do not fit shape {:?}", x.shape());
        let sums = product(engine, x, geometry, (&self.weights, &self.bias), None, narrow_ring(bits))?;
        activate(engine, Cow::Owned(sums), Activation::to_shares(bits))
    }
}

/// Convolves a map with secret filters in fixed point, and adds their bias.
///
/// - Range: results of `bits`, from 2 to 40. Fewer than 32 cost less.
/// - Error: under two units in the last place.
/// - Cost: the traffic of about one [`multiply`](super::multiply) an output. A server computes the convolution once,
///   and to check its peers' up to 28 more outputs a patch and 24 more patches a tile: 12 and 11 for layers
///   under 32 bits.
/// - Opens: nothing.
///
/// ```
/// use malod_core::{fixed::encode, ops::{self, Filters, Method}, twin::Twin};
/// let map = Twin::input(&[1.0, 2.0, 3.0, 4.0].map(encode)).reshape(&[2, 2, 1])?;
/// let weights = Twin::input(&[encode(0.25); 4]).reshape(&[1, 2, 2, 1])?;
/// let filters = Filters::new(&weights, &Twin::input(&[encode(-1.0)]), Method::Direct)?;
/// let mean_less_one = ops::convolve(&mut Twin::default(), &map, &filters, 1, 0, 31)?;
/// assert_eq!(Twin::values(&mean_less_one)?, [encode(1.5)]);
/// # Ok::<(), malod_core::Error>(())
/// ```
#[doc(alias = "SConv")]
pub fn convolve(
    engine: &mut dyn Engine,
    x: &Secret,
    filters: &Filters,
    stride: usize,
    padding: usize,
    bits: u32,
) -> Result<Secret> {
    let [height, width, channels] = axes(x, "a map")?;
    let Filters { kernel, method, .. } = *filters;
    check_window([height, width], Pool { kernel, stride, padding }, kernel - 1)?;
    ensure!(method == Method::Direct || stride == 1, "Winograd's method needs a stride of 1, not {stride}");
    filters.apply(engine, x, Geometry { batch: 1, height, width, channels, kernel, stride, padding, method }, bits)
}

/// Multiplies `[rows, inputs]` by secret filters of `[outputs, inputs]` in fixed point, and adds their bias.
///
/// - Range, error, cost and what it opens: as for [`convolve`], with a row for a pixel.
#[doc(alias = "SLinear")]
pub fn linear(engine: &mut dyn Engine, x: &Secret, filters: &Filters, bits: u32) -> Result<Secret> {
    let [rows, width] = axes(x, "a linear layer's input")?;
    ensure!(filters.kernel == 1, "a linear layer needs a kernel of 1, not {}", filters.kernel);
    filters.apply(engine, x, Geometry::matrix(rows, width), bits)?.reshape(&[rows, filters.weights.outputs])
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
    activate(engine, Cow::Borrowed(x), Activation { pool: Some(pool), ..Activation::to_shares(bits) })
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
