//! The rounds of the protocols in [`crate::server`], under the same names, with lengths in place of values.

use super::Spent;
use crate::{
    Distance,
    engine::{Tile, Widening},
    server::{
        greedy::{BLOCK, JOINS, PATTERNS, STRETCH},
        keys::{DIGEST, HASH},
        ring::narrowest,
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
        self.widen(len, Widening::whole(64 - shift));
    }

    pub fn weighted(&mut self, tiles: &[(&Tile, Check)]) {
        let bytes = tiles.iter().map(|&(tile, Check { sent, computed, sums, decoys })| {
            let each = tile.patch_outputs() + 2 * sums * tile.geometry.pixels_per_patch();
            let patches = tile.patches(&tile.bands) * wire(sent) + decoys * wire(computed);
            patches as u64 * each as u64 + (tile.geometry.patch_len() * sums * wire(computed)) as u64
        });
        self.round(4 * bytes.sum::<u64>());
    }

    pub fn publicly_weighted(&mut self, len: usize, computed: u32) {
        self.round(2 * len as u64 * wire(computed) as u64);
    }

    pub fn relu(&mut self, len: usize, bits: u32, ring: u32) {
        self.negative(len, bits);
        self.times_bit(len, narrowest(ring), 3);
    }

    pub fn rectify(&mut self, len: usize, bits: u32, widening @ Widening { from, ring, shares }: Widening) {
        if !self.distance.selects_wide(len) {
            self.relu(len, bits, from);
            return self.widen(len, widening);
        }
        self.negative(len, bits);
        let tops = if from < ring { jmps(2 * PAIR, len, narrowest(ring - from)) } else { 0 };
        self.round(tops + jmps(2 * PAIR, len, wire(ring)));
        if shares { self.pass(PRODUCT, len, wire(ring)) } else { self.pair_up(len, wire(ring)) }
    }

    pub fn widen(&mut self, len: usize, Widening { from, ring, shares }: Widening) {
        match (from < ring, shares) {
            (true, true) => self.carry_into_shares(len, ring - from, ring),
            (true, false) => self.carry_into_pair(len, ring - from),
            (false, true) => self.pass(PAIR, len, wire(ring)),
            (false, false) => {}
        }
    }

    pub fn low_bits(&mut self, len: usize, bits: u32) {
        self.carry(len, bits as usize);
        self.carry_into_shares(len, 63 - bits, 64);
    }

    pub fn integers(&mut self, len: usize) {
        self.carry_into_shares(len, 63, 64);
    }

    fn carry_into_shares(&mut self, len: usize, product_ring: u32, ring: u32) {
        if self.distance.goes_by_pair_form(len * narrowest(product_ring)) {
            self.carry_into_pair(len, product_ring);
            return self.pass(PAIR, len, wire(ring));
        }
        self.pass(PAIR, len, narrowest(product_ring));
        self.round(jmps(STRADDLING, len, narrowest(product_ring)) + jmps(PAIR, len, wire(ring)));
    }

    fn carry_into_pair(&mut self, len: usize, product_ring: u32) {
        self.times_bit(len, narrowest(product_ring), 1);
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
        self.integers(groups.iter().sum());
        PATTERNS * boxes.min(STRETCH).div_ceil(BLOCK) * count * words
    }
}

fn jmps(count: usize, len: usize, width: usize) -> u64 {
    if len == 0 { 0 } else { count as u64 * (len as u64 * width as u64 + DIGEST as u64) }
}

fn wire(ring: u32) -> usize {
    ring.div_ceil(8) as usize
}
