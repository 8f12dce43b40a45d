//! Where a protocol has one form with fewer bytes and another with fewer rounds, which of them runs.
//!
//! The choices depend only on public sizes and on the [`Distance`], and the cost model makes the same ones.

use crate::Distance;
use alloc::{vec, vec::Vec};
use malod_kernels::{ROW_BYTES, SUBSETS};

/// Messages that turn pair form into shares.
pub const PAIR: usize = 2;
/// Messages for the terms that straddle the pairs.
pub const STRADDLING: usize = 4;
/// Messages that turn all the terms of a product into shares.
pub const PRODUCT: usize = 6;

impl Distance {
    /// The bytes that one lane would send, among all four servers, to save a round.
    fn round_bytes(self) -> usize {
        match self {
            Self::Near => 1 << 16,
            Self::Far => 1 << 20,
        }
    }

    /// The comparisons that one batch of a sort may spend on extra pivots, which save batches.
    pub(crate) fn comparisons(self) -> usize {
        match self {
            Self::Near => 1 << 16,
            Self::Far => 1 << 18,
        }
    }

    /// Whether terms of so many `bytes` each reach shares by way of pair form: two messages less, one round more.
    pub(crate) fn goes_by_pair_form(self, bytes: usize) -> bool {
        sums_terms(bytes) && PAIR * bytes > self.round_bytes()
    }

    /// Whether a ReLU of `len` values, which `then_moves` to a wider ring or to shares, selects there: about 24 bytes a
    /// value more, two rounds less.
    pub(crate) fn selects_wide(self, len: usize, then_moves: bool) -> bool {
        then_moves && 24 * len <= 2 * self.round_bytes()
    }
}

/// Whether a server sends the sum of its two straddling terms, of so many `bytes` each, and not each by JMP.
/// That halves the messages, but their vouchers are longer.
pub fn sums_terms(bytes: usize) -> bool {
    bytes >= 16 * SUBSETS * ROW_BYTES
}

/// The shape of an adder.
#[derive(Clone, Copy)]
pub struct Adder {
    /// Bits in each digit but the lowest, which takes what is left.
    pub digit: usize,
    /// Whether all neighbouring spans merge in a round, or only the lowest two.
    pub tree: bool,
}

impl Adder {
    /// The cheapest one for so many bit `planes` of `len` values.
    pub fn choose(distance: Distance, planes: usize, len: usize) -> Self {
        let adders = (3..=10).flat_map(|digit| [true, false].map(|tree| Self { digit, tree }));
        let price = |adder: &Self| {
            let merges = adder.merges(planes);
            let messages = PAIR * adder.codes(planes) + merges.iter().sum::<usize>();
            messages * 8 * len.div_ceil(64) + merges.len() * distance.round_bytes()
        };
        adders.min_by_key(price).expect("there are adders")
    }

    /// The planes of all the digits' thermometer codes.
    pub fn codes(self, planes: usize) -> usize {
        planes / self.digit * ((1 << self.digit) - 1) + (1 << (planes % self.digit)) - 1
    }

    /// The messages, of one plane each, in each round that merges spans.
    pub fn merges(self, planes: usize) -> Vec<usize> {
        // The messages that share each span's generate or propagate bit.
        let (mut spans, mut rounds) = (vec![STRADDLING; planes.div_ceil(self.digit)], Vec::new());
        while spans.len() > 1 {
            let merged = if self.tree { spans.len() / 2 * 2 } else { 2 };
            // A merge shares both bits of its lower span and one of its higher. The lowest span has only one.
            rounds.push(spans[..merged].chunks(2).map(|pair| 2 * pair[0] + pair[1]).sum::<usize>() - spans[0]);
            spans.splice(..merged, (0..merged / 2).map(|_| PRODUCT));
        }
        rounds
    }
}
