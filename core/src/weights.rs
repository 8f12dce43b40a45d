//! A layer's weights, packed once for the products that a holder computes.

use crate::{Error, Holder, Result, Secret};
use malod_kernels::{Filter, Method, map};

/// A packed filter. Of secret weights, server i keeps the sum of shares i^1 and i^3, as does server i^2.
pub struct Weights {
    holder: Holder,
    /// Whether all four servers know them.
    pub(crate) public: bool,
    pub(crate) outputs: usize,
    /// The cost model has none.
    filter: Option<Filter>,
}

impl Weights {
    /// From weights laid out as `[output][row][column][input]`.
    pub(crate) fn convolution(values: &Secret, outputs: usize, kernel: usize, inputs: usize, method: Method) -> Self {
        Self::pack(values, outputs, |words| Filter::new(words, outputs, kernel, inputs, method))
    }

    /// From the right-hand factor of a matrix product, laid out as `[input][output]`.
    pub(crate) fn matrix(values: &Secret, inputs: usize, outputs: usize) -> Self {
        Self::pack(values, outputs, |words| Filter::from_matrix(words, inputs, outputs))
    }

    /// The filter, if `holder` may multiply by it.
    pub(crate) fn filter_for(&self, holder: Holder) -> Result<&Filter> {
        let is_held = self.holder == holder || self.public;
        self.filter.as_ref().filter(|_| is_held).ok_or(Error::ForeignShares)
    }

    fn pack(values: &Secret, outputs: usize, pack: impl Fn(&[u64]) -> Filter) -> Self {
        let filter = match &values.parts[..] {
            [first, _, third] => Some(pack(&map([&first[..], third], |[a, b]| a.wrapping_add(b)))),
            parts => parts.first().map(|part| pack(part)),
        };
        Self { holder: values.holder, public: false, outputs, filter }
    }
}
