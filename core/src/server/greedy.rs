//! The greedy pass of NMS on secret bits, eight boxes at a time.
//!
//! For each block of eight boxes and each of the 256 ways in which they may still be alive, a table holds which
//! boxes the block would spare. Tables do not depend on one another, so only choosing an entry is sequential:
//! two rounds a block.

use super::{
    Server,
    jmp::Lane,
    ring::{Bits, Ring, Shares, Terms, accumulate, half, slices},
};
use crate::{Message, Result, Secret, ServerId};
use alloc::{vec, vec::Vec};
use core::array;
use malod_kernels::to_planes;

/// Boxes in a block.
pub const BLOCK: usize = 8;
const PATTERNS: usize = 1 << BLOCK;
/// Boxes whose tables are built together: a whole number of words.
pub const STRETCH: usize = 256;

impl Server {
    pub(super) fn greedy(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret> {
        let overlaps =
            self.across(margins.len(), |lane, tile| lane.negative(&margins.pair_slice(tile).parts[0], bits))?;
        let (overlaps, lane) = (overlaps.concat(), self.lane());

        // Sets of boxes are laid out as [group][word], every group as wide as the largest.
        let boxes = groups.iter().copied().max().unwrap_or(0);
        let (words, count) = (boxes.div_ceil(64), groups.len());
        let members = || groups.iter().enumerate().flat_map(|(group, &len)| (0..len).map(move |i| (group, i)));
        let pairs = members().flat_map(|(group, i)| (i + 1..groups[group]).map(move |j| (group, i, j)));
        let mut rows = vec![Bits(0); boxes.next_multiple_of(BLOCK) * count * words];
        for (pair, (group, i, j)) in pairs.enumerate() {
            rows[(i * count + group) * words + j / 64].0 |= (overlaps[pair / 64] >> (pair % 64) & 1) << (j % 64);
        }
        let rows = lane.reshare(Message::Digits, Terms::pair(rows), 64)?;
        // The lowest bits of arithmetic halves are Boolean halves of the lowest bit.
        let mut alive = vec![Bits(0); count * words];
        for ((group, i), valid) in members().zip(half(slices(&valid.parts))) {
            alive[group * words + i / 64].0 |= (valid & 1) << (i % 64);
        }

        for first in (0..boxes).step_by(STRETCH) {
            let blocks = (boxes - first).min(STRETCH).div_ceil(BLOCK);
            let stretch = Stretch { first, blocks, count, words, skipped: first / 64 };
            let tables = half(slices(&lane.tables(&stretch, &rows)?));
            for block in 0..blocks {
                lane.resolve(&stretch, block, &tables, &mut alive)?;
            }
        }
        let kept: Vec<_> = members().map(|(group, i)| alive[group * words + i / 64].0 >> (i % 64)).collect();
        let kept = lane.integers(&to_planes(&kept, 1)[0], kept.len())?;
        Ok(self.flat(kept))
    }
}

/// Blocks from box `first` on. Their tables leave out the `skipped` words of boxes that are settled.
struct Stretch {
    first: usize,
    blocks: usize,
    count: usize,
    words: usize,
    skipped: usize,
}

impl Stretch {
    fn width(&self) -> usize {
        self.words - self.skipped
    }
}

impl Lane {
    /// Whom each block spares, as `[pattern][block][group][word]`. Each box of a block doubles the patterns.
    fn tables(&mut self, stretch: &Stretch, rows: &Shares<Bits>) -> Result<Shares<Bits>> {
        let (&Stretch { first, blocks, count, words, skipped }, width) = (stretch, stretch.width());
        let mut spared = self.plus_public(build(blocks * count * width, |_, _| Bits(0)), |_| !0);
        for member in 0..BLOCK {
            let len = spared[0].len();
            let this_box = |index: usize| first + index / (count * width) % blocks * BLOCK + member;
            let kept = build(len, |slot, i| spread(&spared[slot][i - i % width..], this_box(i) - first));
            let overlaps = build(len, |slot, i| {
                rows[slot][(this_box(i) * count + i / width % count) * words + skipped + i % width]
            });
            let suppressed = self.and_gate(&kept, &overlaps)?;
            let lost = self.and_gate(&spared, &suppressed)?;
            for (spared, mut lost) in spared.iter_mut().zip(lost) {
                accumulate(&mut lost, spared.clone());
                spared.extend(lost);
            }
        }
        Ok(spared)
    }

    /// Looks up a block's entry by the boxes of it that are alive, and keeps alive only whom that spares.
    ///
    /// The index s XOR t, the tables and the set alive, a XOR b, are in pair form. Let the pair that holds s and a have
    /// E, its half of the entry at s XOR p, and the other pair c, whether p is t. The result is the sum over all p of
    /// c E (a XOR b) = c (E a) XOR (c b) E, and of the same the other way round: products of one pair's by the other's.
    fn resolve(&mut self, stretch: &Stretch, block: usize, tables: &[Bits], alive: &mut [Bits]) -> Result<()> {
        let (&Stretch { first, blocks, count, words, skipped }, width) = (stretch, stretch.width());
        let (entry, lead) = (count * width, first + block * BLOCK);
        let own = |group: usize| (alive[group * words + lead / 64].0 >> (lead % 64)) as usize % PATTERNS;
        let place = |i: usize| i / width * words + skipped + i % width;
        let cells = || (0..PATTERNS).flat_map(|pattern| (0..entry).map(move |i| (pattern, i)));
        let chosen = || cells().map(|(pattern, i)| (Bits(u64::from(pattern == own(i / width)).wrapping_neg()), i));
        let entries =
            || cells().map(|(pattern, i)| (tables[((pattern ^ own(i / width)) * blocks + block) * entry + i], i));
        let (whole, living) = (|(bits, _): (Bits, usize)| bits, |(bits, i): (Bits, usize)| bits.mul(alive[place(i)]));
        let halves = [
            chosen().map(whole).chain(chosen().map(living)).collect(),
            entries().map(living).chain(entries().map(whole)).collect(),
        ];
        let mut round = self.round(Message::Digits);
        let pending = halves.map(|half| round.reshare(Terms::pair(half), 64));
        let verified = round.finish()?;
        let [chosen, entries] = pending.map(|shares| shares.complete(&verified));

        let (chosen, entries) = (slices(&chosen), slices(&entries));
        let after = Terms::cross(chosen, entries).plus_cross(entries, chosen).0.map(|term| {
            let mut sum = Vec::new();
            term.chunks(entry).for_each(|pattern| accumulate(&mut sum, pattern.to_vec()));
            sum
        });
        let after = self.pair_up(Message::And, Terms(after), 64)?;
        after.into_iter().enumerate().for_each(|(i, word)| alive[place(i)] = word);
        Ok(())
    }

    fn and_gate(&mut self, x: &Shares<Bits>, y: &Shares<Bits>) -> Result<Shares<Bits>> {
        self.reshare(Message::And, Terms::product(slices(x), slices(y)), 64)
    }

    fn plus_public(&self, mut shares: Shares<Bits>, word: impl Fn(usize) -> u64) -> Shares<Bits> {
        if let Some(first) = self.id.slot(ServerId::ALL[0]) {
            shares[first].iter_mut().enumerate().for_each(|(i, bits)| bits.0 ^= word(i));
        }
        shares
    }
}

/// Shares from each slot and index to a word.
fn build(len: usize, word: impl Fn(usize, usize) -> Bits) -> Shares<Bits> {
    array::from_fn(|slot| (0..len).map(|index| word(slot, index)).collect())
}

/// One bit of a set, in all 64 places.
fn spread(set: &[Bits], bit: usize) -> Bits {
    Bits((set[bit / 64].0 >> (bit % 64) & 1).wrapping_neg())
}
