//! The rounds of the protocols in [`crate::server`], under the same names, with lengths in place of values.

use super::Spent;
use crate::{
    Distance,
    engine::{Tile, Widening},
    server::{
        greedy::{BLOCK, JOINS, PATTERNS, STRETCH},
        keys::{DIGEST, HASH},
        ring::{Ring, narrowest},
        summed::parts,
        trade::{Adder, PAIR, PRODUCT, STRADDLING, sums_terms},
        weighted::Check,
    },
};
use malod_kernels::{ROW_BYTES, SUBSETS};

/// What a lane has spent.
#[derive(Default)]
pub struct Lane {
    pub distance: Distance,
    pub spent: Spent,
    /// The most bytes of any round, which the lane's buffers keep.
    pub largest_round: u64,
}

impl Lane {
    fn round(&mut self, bytes: u64) {
        self.spent = self.spent + Spent { multiply_adds: 0, bytes, rounds: 1 };
        self.largest_round = self.largest_round.max(bytes);
    }

    /// A round of `count` JMPs of `len` elements of `width` bytes.
    pub fn pass(&mut self, count: usize, len: usize, width: usize) {
        self.round(jmps(count, len, width));
    }

    /// A round in which each server sends each other this many hashes.
    pub fn hashes(&mut self, count: usize) {
        self.round((4 * 3 * count * HASH) as u64);
    }

    /// Making and confirming keys, then comparing copies of the model and of the pixels.
    pub fn begin_job(&mut self) {
        [3, 1, 1, 1].into_iter().for_each(|count| self.hashes(count));
    }

    pub fn output(&mut self, len: usize) {
        self.pass(STRADDLING, len, 8);
    }

    pub fn open(&mut self, len: usize) {
        self.pass(4, len, 8);
    }

    pub fn shuffle(&mut self, len: usize) {
        (0..4).for_each(|_| self.pass(3, len, 8));
    }

    /// Terms of elements that travel in `width` bytes.
    fn pair_up(&mut self, len: usize, width: usize) {
        if !sums_terms(len * width) {
            return self.pass(STRADDLING, len, width);
        }
        self.sum_up(len, width);
    }

    fn sum_up(&mut self, len: usize, width: usize) {
        let vouchers = 4 * parts(len).iter().filter(|part| !part.is_empty()).count();
        self.round((2 * len + vouchers * SUBSETS * ROW_BYTES / width.next_power_of_two()) as u64 * width as u64);
    }

    /// A product with bits, for which the pairs deal a bit and `count` elements a value.
    fn times_bit(&mut self, len: usize, width: usize, count: usize) {
        self.round(
            parts(len).iter().map(|part| jmps(1, part.len().div_ceil(64), 8) + jmps(count, part.len(), width)).sum(),
        );
        self.sum_up(len, width);
    }

    pub fn finish_product(&mut self, len: usize, shift: u32) {
        if shift == 0 && !self.distance.goes_by_pair_form(8 * len) {
            return self.pass(PRODUCT, len, 8);
        }
        self.pair_up(len, 8);
        self.widen(len, Widening::whole(64 - shift), true);
    }

    pub fn weighted(&mut self, tiles: &[(&Tile, Check)]) {
        let bytes = tiles.iter().map(|&(tile, Check { sent, computed, sums, decoys })| {
            let each = tile.patch_outputs() + 2 * sums * tile.geometry.pixels_per_patch();
            let patches = tile.patches(&tile.bands) * u64::wire(sent) + decoys * u64::wire(computed);
            patches as u64 * each as u64 + (tile.geometry.patch_len() * sums * u64::wire(computed)) as u64
        });
        self.round(4 * bytes.sum::<u64>());
    }

    pub fn publicly_weighted(&mut self, len: usize, computed: u32) {
        self.round(2 * len as u64 * u64::wire(computed) as u64);
    }

    pub fn rectify(&mut self, len: usize, bits: u32, widening @ Widening { from, ring }: Widening, shares: bool) {
        self.negative(len, bits);
        if !self.distance.selects_wide(len, shares || from < ring) {
            self.times_bit(len, narrowest(from), 3);
            return self.widen(len, widening, shares);
        }
        let tops = if from < ring { jmps(2 * PAIR, len, narrowest(ring - from)) } else { 0 };
        self.round(tops + jmps(2 * PAIR, len, u64::wire(ring)));
        if shares { self.pass(PRODUCT, len, u64::wire(ring)) } else { self.pair_up(len, u64::wire(ring)) }
    }

    pub fn widen(&mut self, len: usize, Widening { from, ring }: Widening, shares: bool) {
        if from < ring { self.settle(len, ring - from, ring, shares) } else { self.store(len, ring, shares) }
    }

    pub fn low_bits(&mut self, len: usize, bits: u32, shares: bool) {
        self.carry(len, bits as usize);
        self.settle(len, 63 - bits, 64, shares);
    }

    pub fn integers(&mut self, len: usize, shares: bool) {
        self.settle(len, 63, 64, shares);
    }

    fn settle(&mut self, len: usize, product_ring: u32, ring: u32, shares: bool) {
        let width = narrowest(product_ring);
        if !shares || self.distance.goes_by_pair_form(len * width) {
            self.times_bit(len, width, 1);
            return self.store(len, ring, shares);
        }
        self.pass(PAIR, len, width);
        self.round(jmps(STRADDLING, len, width) + jmps(PAIR, len, u64::wire(ring)));
    }

    fn store(&mut self, len: usize, ring: u32, shares: bool) {
        if shares {
            self.pass(PAIR, len, u64::wire(ring));
        }
    }

    pub fn negative(&mut self, len: usize, bits: u32) {
        self.carry(len, bits as usize - 1);
    }

    fn carry(&mut self, len: usize, planes: usize) {
        let (adder, words) = (Adder::choose(self.distance, planes, len), len.div_ceil(64));
        let digests = (planes.div_ceil(adder.digit) - 1) * PAIR * DIGEST;
        self.round(jmps(PAIR, adder.codes(planes) * words, 8) + digests as u64);
        adder.merges(planes).into_iter().for_each(|messages| self.pass(messages, words, 8));
        self.pair_up(words, 8);
    }

    /// The greedy pass once the overlaps are known. Gives the words in its largest table.
    pub fn greedy(&mut self, groups: &[usize]) -> usize {
        let boxes = groups.iter().copied().max().unwrap_or(0);
        let (words, count) = (boxes.div_ceil(64), groups.len());
        self.pass(PAIR, boxes.next_multiple_of(BLOCK) * count * words, 8);
        for first in (0..boxes).step_by(STRETCH) {
            let (blocks, entry) = ((boxes - first).min(STRETCH).div_ceil(BLOCK), count * (words - first / 64));
            let gates = JOINS.map(|(_, patterns)| patterns).into_iter().chain([PATTERNS / 2; BLOCK - 1]);
            gates.for_each(|patterns| self.pass(PRODUCT, patterns * blocks * entry, 8));
            for _ in 0..blocks {
                self.pass(2 * PAIR, 2 * PATTERNS * entry, 8);
                self.pair_up(entry, 8);
            }
        }
        self.integers(groups.iter().sum(), true);
        PATTERNS * boxes.min(STRETCH).div_ceil(BLOCK) * count * words
    }
}

fn jmps(count: usize, len: usize, width: usize) -> u64 {
    if len == 0 { 0 } else { count as u64 * (len as u64 * width as u64 + DIGEST as u64) }
}
