//! The rounds of the protocols in [`crate::server`], under the same names, with lengths in place of values.

use super::Spent;
use crate::{
    Distance,
    server::{
        greedy::{BLOCK, JOINS, PATTERNS, STRETCH},
        keys::{DIGEST, HASH},
        trade::{Adder, PAIR, PRODUCT, STRADDLING, sums_terms},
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
        let voucher = SUBSETS * ROW_BYTES / width.next_power_of_two();
        self.round((2 * len as u64 + 8 * voucher as u64) * width as u64);
    }

    pub fn finish_product(&mut self, len: usize, shift: u32) {
        if shift == 0 && !self.distance.goes_by_pair_form(8 * len) {
            return self.pass(PRODUCT, len, 8);
        }
        self.pair_up(len, 8);
        self.widen(len, 64 - shift, 64);
    }

    pub fn weighted(&mut self, [rows, row_len]: [usize; 2], sums: usize) {
        self.round(4 * 8 * (rows + 2 * sums) as u64 * row_len as u64);
    }

    pub fn publicly_weighted(&mut self, [rows, row_len]: [usize; 2]) {
        self.round(2 * 8 * rows as u64 * row_len as u64);
    }

    pub fn relu(&mut self, len: usize, bits: u32, ring: u32) {
        self.negative(len, bits);
        self.pass(2 * PAIR, len, narrowest(ring));
        self.pair_up(len, narrowest(ring));
    }

    pub fn relu_into_shares(&mut self, len: usize, bits: u32, from: u32, ring: u32) {
        self.negative(len, bits);
        let tops = if from < ring { jmps(2 * PAIR, len, narrowest(ring - from)) } else { 0 };
        self.round(tops + jmps(2 * PAIR, len, wire(ring)));
        self.pass(PRODUCT, len, wire(ring));
    }

    pub fn widen(&mut self, len: usize, from: u32, ring: u32) {
        if from < ring { self.carry_into_shares(len, ring - from, ring) } else { self.pass(PAIR, len, wire(ring)) }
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

    pub fn carry_into_pair(&mut self, len: usize, product_ring: u32) {
        self.pass(PAIR, len, narrowest(product_ring));
        self.pair_up(len, narrowest(product_ring));
    }

    pub fn negative(&mut self, len: usize, bits: u32) {
        self.carry(len, bits as usize - 1);
    }

    fn carry(&mut self, len: usize, planes: usize) {
        let (adder, words) = (Adder::choose(self.distance, planes, len), len.div_ceil(64));
        self.pass(PAIR, adder.codes(planes) * words, 8);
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

/// Bytes of an element, in the narrowest word that holds `ring`.
fn narrowest(ring: u32) -> usize {
    if ring <= 16 { 2 } else { wire(ring).max(4) }
}

fn wire(ring: u32) -> usize {
    ring.div_ceil(8) as usize
}
