//! A layer's weights, packed once for the products that a holder computes.

use crate::{Error, Holder, Result, Secret};
use alloc::{vec, vec::Vec};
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
        let pack = |words: &[u64]| Filter::new(words, outputs, kernel, inputs, method);
        let filter = match Self::summed_parts(values).collect::<Vec<_>>()[..] {
            [first, third] => Some(pack(&map([first, third], |[a, b]| a.wrapping_add(b)))),
            ref parts => parts.first().map(|part| pack(part)),
        };
        Self { holder: values.holder, public: false, outputs, filter }
    }

    /// The right-hand factor of a matrix product. `fill` adds [`Self::summed_parts`] to zeros, as `[input][output]`.
    pub(crate) fn matrix(holder: Holder, inputs: usize, outputs: usize, fill: impl FnOnce(&mut [u64])) -> Self {
        let filter = (holder != Holder::Nobody).then(|| {
            let mut matrix = vec![0; inputs * outputs];
            fill(&mut matrix);
            Filter::from_matrix(&matrix, inputs, outputs)
        });
        Self { holder, public: false, outputs, filter }
    }

    /// The parts whose sum a holder keeps.
    pub(crate) fn summed_parts(values: &Secret) -> impl Iterator<Item = &[u64]> {
        values.parts.iter().step_by(2).map(Vec::as_slice)
    }

    /// The filter, if `holder` may multiply by it.
    pub(crate) fn filter_for(&self, holder: Holder) -> Result<&Filter> {
        let is_held = self.holder == holder || self.public;
        self.filter.as_ref().filter(|_| is_held).ok_or(Error::ForeignShares)
    }
}
