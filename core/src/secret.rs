//! Secret tensors, and all that can be done to them without talking.

use crate::{Error, Result, ServerId, error::ensure};
use alloc::{vec, vec::Vec};
use core::{fmt, ops::Range};
use malod_kernels::{map, update};

/// Whose view of a tensor a [`Secret`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Three of the four shares, in the order of [`ServerId::peers`].
    Server(ServerId),
    /// Pair form, z = A + B: servers 0 and 1 hold A, servers 2 and 3 hold B. It occurs only inside operations and plans.
    Pair(ServerId),
    /// The twin's: the values themselves.
    Twin,
    /// The cost model's: a shape and no values.
    Nobody,
}

impl Holder {
    pub(crate) fn parts(self) -> usize {
        match self {
            Self::Server(_) => 3,
            Self::Pair(_) | Self::Twin => 1,
            Self::Nobody => 0,
        }
    }

    /// The part that public values are added to: share 0, which is in B.
    fn public_part(self) -> Option<usize> {
        match self {
            Self::Server(id) => id.slot(ServerId::ALL[0]),
            Self::Pair(id) => (id.index() >= 2).then_some(0),
            Self::Twin => Some(0),
            Self::Nobody => None,
        }
    }
}

/// One holder's view of a row-major tensor over Z_2^64.
///
/// Its methods are exact modulo 2^64, send nothing and open nothing.
#[derive(Clone)]
pub struct Secret {
    pub(crate) holder: Holder,
    pub(crate) shape: Vec<usize>,
    pub(crate) parts: Vec<Vec<u64>>,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("holder", &self.holder).field("shape", &self.shape).finish_non_exhaustive()
    }
}

impl Secret {
    /// A tensor of zeros.
    pub fn zeros(holder: Holder, shape: &[usize]) -> Self {
        let parts = (0..holder.parts()).map(|_| vec![0; shape.iter().product()]).collect();
        Self { holder, shape: shape.to_vec(), parts }
    }

    /// A tensor that everyone knows, from each flat index to its value.
    pub fn public(holder: Holder, shape: &[usize], value: impl Fn(usize) -> u64) -> Self {
        Self::zeros(holder, shape).add_public(value)
    }

    /// Whose view this is.
    pub fn holder(&self) -> Holder {
        self.holder
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same values under another shape of the same size.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self> {
        let len = shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis));
        ensure!(len == Some(self.len()), "cannot reshape {:?} to {shape:?}", self.shape);
        self.shape = shape.to_vec();
        Ok(self)
    }

    /// The sum with a tensor of the same shape.
    #[doc(alias = "SAdd")]
    pub fn plus(self, other: &Self) -> Result<Self> {
        self.combine(other, u64::wrapping_add)
    }

    /// The difference with a tensor of the same shape.
    pub fn minus(self, other: &Self) -> Result<Self> {
        self.combine(other, u64::wrapping_sub)
    }

    /// Every value times a public integer.
    pub fn times(mut self, factor: i64) -> Self {
        self.parts
            .iter_mut()
            .for_each(|part| update(part, [], |value, []: [u64; 0]| value.wrapping_mul(factor as u64)));
        self
    }

    /// Every value times a public integer, given by flat index.
    pub fn times_public(mut self, factor: impl Fn(usize) -> u64) -> Self {
        for part in &mut self.parts {
            part.iter_mut().enumerate().for_each(|(index, value)| *value = value.wrapping_mul(factor(index)));
        }
        self
    }

    /// Every value plus a public one, given by flat index.
    pub fn add_public(mut self, addend: impl Fn(usize) -> u64) -> Self {
        if let Some(part) = self.holder.public_part() {
            self.parts[part].iter_mut().enumerate().for_each(|(i, value)| *value = value.wrapping_add(addend(i)));
        }
        self
    }

    /// The values at public flat indices: value i of the result is value `source(i)` of this tensor.
    pub fn gather(&self, shape: &[usize], source: impl Fn(usize) -> usize) -> Result<Self> {
        let mut inside = true;
        let parts = self.parts.iter().map(|part| {
            let pick = |index| part.get(source(index)).copied().unwrap_or_else(|| (inside = false, 0).1);
            (0..shape.iter().product()).map(pick).collect()
        });
        let parts = parts.collect();
        ensure!(inside, "an index lies outside a tensor of shape {:?}", self.shape);
        Ok(Self { holder: self.holder, shape: shape.to_vec(), parts })
    }

    /// Tensors of one holder, one after another, as a flat tensor.
    pub fn concat(pieces: &[&Self]) -> Result<Self> {
        ensure!(!pieces.is_empty(), "there is nothing to concatenate");
        let holder = pieces[0].holder;
        pieces.iter().try_for_each(|piece| piece.expect_holder(holder))?;
        let part = |part: usize| pieces.iter().map(|piece| &piece.parts[part][..]).collect::<Vec<_>>().concat();
        let shape = vec![pieces.iter().map(|piece| piece.len()).sum()];
        Ok(Self { holder, shape, parts: (0..holder.parts()).map(part).collect() })
    }

    /// A flat range of values, which must lie inside the tensor.
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        self.linear(&[range.len()], |part| part[range.clone()].to_vec())
    }

    /// Applies a map that is linear over Z_2^64, and so can work on each share alone.
    pub(crate) fn linear(&self, shape: &[usize], apply: impl Fn(&[u64]) -> Vec<u64>) -> Self {
        Self { holder: self.holder, shape: shape.to_vec(), parts: self.parts.iter().map(|part| apply(part)).collect() }
    }

    /// A flat range in pair form. The twin's and the cost model's tensors have only one form.
    pub(crate) fn pair_slice(&self, range: Range<usize>) -> Self {
        let Holder::Server(id) = self.holder else { return self.slice(range) };
        let half = map([&self.parts[1][range.clone()], &self.parts[2][range]], |[a, b]| a.wrapping_add(b));
        Self { holder: Holder::Pair(id), shape: vec![half.len()], parts: vec![half] }
    }

    /// Pair form divided by 2^`shift`, to within one unit, in a ring narrower by `shift`. Shares cannot do this.
    pub(crate) fn coarsen(mut self, shift: u32) -> Self {
        let carry = match self.holder {
            Holder::Pair(_) => self.holder.public_part().map_or(0, |_| (1 << shift) - 1),
            _ => 1 << (shift - 1),
        };
        for part in &mut self.parts {
            update(part, [], move |value, []: [u64; 0]| (value.wrapping_add(carry) as i64 >> shift) as u64);
        }
        self
    }

    pub(crate) fn expect_holder(&self, holder: Holder) -> Result<()> {
        (self.holder == holder).then_some(()).ok_or(Error::ForeignShares)
    }

    fn combine(mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Result<Self> {
        other.expect_holder(self.holder)?;
        ensure!(self.shape == other.shape, "shapes {:?} and {:?} differ", self.shape, other.shape);
        for (own, theirs) in self.parts.iter_mut().zip(&other.parts) {
            update(own, [&theirs[..]], |a, [b]| operation(a, b));
        }
        Ok(self)
    }
}
