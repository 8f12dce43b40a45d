//! A layer's weights, packed once for the products that a holder computes.

use crate::{Holder, Secret};
use alloc::{vec, vec::Vec};
use malod_kernels::{Filter, Method, map};

/// Packed filters. Server i keeps two: the sum of shares i^1 and i^3, and share i^2. Clear weights take one.
pub struct Weights {
    pub(crate) holder: Holder,
    /// Whether all four servers know them.
    pub(crate) public: bool,
    pub(crate) outputs: usize,
    pub(crate) filters: Vec<Filter>,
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

    fn pack(values: &Secret, outputs: usize, pack: impl Fn(&[u64]) -> Filter) -> Self {
        let filters = match &values.parts[..] {
            [first, second, third] => vec![pack(&map([&first[..], third], |[a, b]| a.wrapping_add(b))), pack(second)],
            parts => parts.iter().map(|part| pack(part)).collect(),
        };
        Self { holder: values.holder, public: false, outputs, filters }
    }
}
