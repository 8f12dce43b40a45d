//! Ranges of a tensor that element-wise steps overwrite, each on its own lane.

use crate::Secret;
use alloc::vec::Vec;
use core::ops::Range;
use malod_kernels::map;

/// A flat range of a step's result, and where its input is.
pub struct Span<'a> {
    pub range: Range<usize>,
    /// Whether the result is shares. Pair form is cheaper.
    pub shares: bool,
    /// That range of each part of the result.
    pub parts: Vec<&'a mut [u64]>,
    /// The input, in either form, unless the result replaces it.
    source: Option<&'a Secret>,
}

impl Secret {
    /// Cuts this tensor into `ranges`, which follow one another from its start.
    pub(crate) fn spans<'a>(
        &'a mut self,
        source: Option<&'a Self>,
        shares: bool,
        ranges: impl Iterator<Item = Range<usize>>,
    ) -> impl Iterator<Item = Span<'a>> {
        let mut rest: Vec<_> = self.parts.iter_mut().map(Vec::as_mut_slice).collect();
        ranges.map(move |range| {
            let parts = rest.iter_mut().map(|part| part.split_off_mut(..range.len()).expect("spans fit")).collect();
            Span { range, shares, parts, source }
        })
    }

    /// All of this tensor.
    pub(crate) fn span<'a>(&'a mut self, source: Option<&'a Self>, shares: bool) -> Span<'a> {
        Span { range: 0..self.len(), shares, parts: self.parts.iter_mut().map(Vec::as_mut_slice).collect(), source }
    }
}

impl Span<'_> {
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Sets each part of the result.
    pub fn write(&mut self, parts: &[Vec<u64>]) {
        self.parts.iter_mut().zip(parts).for_each(|(to, from)| to.copy_from_slice(from));
    }

    /// `convert` of a server's half of each input, or of the twin's value.
    pub fn read<T>(&self, convert: impl Fn(u64) -> T) -> Vec<T> {
        let parts: Vec<&[u64]> = match self.source {
            Some(source) => source.parts.iter().map(|part| &part[self.range.clone()]).collect(),
            None => self.parts.iter().map(|part| &**part).collect(),
        };
        match parts[..] {
            [_, second, third] => map([second, third], move |[a, b]| convert(a.wrapping_add(b))),
            _ => map([parts[0]], move |[value]| convert(value)),
        }
    }
}
