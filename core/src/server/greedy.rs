//! The greedy pass of NMS on secret bits, eight boxes at a time.
//!
//! For each block of eight boxes and each of the 256 ways in which they may still be alive, a table holds which
//! boxes the block would spare. Tables do not depend on one another, so only choosing an entry is sequential:
//! five rounds a block.

use super::{
    Server,
    jmp::Lane,
    ring::{Bits, Ring, Shares, Terms, accumulate, half, slices},
};
use crate::{Message, Result, Secret, ServerId};
use alloc::vec;
use core::array;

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
        // The lowest bits of arithmetic shares are Boolean shares of the lowest bit.
        let mut alive: Shares<Bits> = array::from_fn(|slot| {
            let mut set = vec![Bits(0); count * words];
            for ((group, i), valid) in members().zip(&valid.parts[slot]) {
                set[group * words + i / 64].0 |= (valid & 1) << (i % 64);
            }
            set
        });

        for first in (0..boxes).step_by(STRETCH) {
            let blocks = (boxes - first).min(STRETCH).div_ceil(BLOCK);
            let stretch = Stretch { first, blocks, count, words, skipped: first / 64 };
            let tables = lane.tables(&stretch, &rows)?;
            for block in 0..blocks {
                lane.resolve(&stretch, block, &tables, &mut alive)?;
            }
        }
        let alive = half(slices(&alive));
        let kept = members().map(|(group, i)| alive[group * words + i / 64].0 >> (i % 64) & 1).collect();
        let kept = lane.integers(kept, 64)?;
        let kept = lane.share(kept, 64)?;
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
    fn resolve(
        &mut self,
        stretch: &Stretch,
        block: usize,
        tables: &Shares<Bits>,
        alive: &mut Shares<Bits>,
    ) -> Result<()> {
        const SET: usize = PATTERNS / 64;
        let (&Stretch { first, blocks, count, words, skipped }, width) = (stretch, stretch.width());
        // As [member][group][pattern]: whether the pattern is right about that member. Then about all of them.
        let states = build(BLOCK * count * SET, |slot, i| {
            spread(&alive[slot][i / SET % count * words..], first + block * BLOCK + i / (count * SET))
        });
        let mut matches = self.plus_public(states, |i| {
            (0..64).fold(0, |word, bit| word | (!(i % SET * 64 + bit) as u64 >> (i / (count * SET)) & 1) << bit)
        });
        while matches[0].len() > count * SET {
            let upper = matches.each_mut().map(|part| part.split_off(part.len() / 2));
            matches = self.and_gate(&matches, &upper)?;
        }

        let entry = count * width;
        let chosen = build(PATTERNS * entry, |slot, i| spread(&matches[slot][i % entry / width * SET..], i / entry));
        let entries = build(PATTERNS * entry, |slot, i| tables[slot][(i / entry * blocks + block) * entry + i % entry]);
        let spared = Terms::bilinear(slices(&chosen), slices(&entries), |chosen, entries| {
            let sum =
                |word| (word..chosen.len()).step_by(entry).fold(Bits(0), |sum, i| sum.add(chosen[i].mul(entries[i])));
            (0..entry).map(sum).collect()
        });
        let spared = self.reshare(Message::And, spared, 64)?;

        let place = |i: usize| i / width * words + skipped + i % width;
        let survivors = self.and_gate(&build(entry, |slot, i| alive[slot][place(i)]), &spared)?;
        for (alive, survivors) in alive.iter_mut().zip(survivors) {
            survivors.into_iter().enumerate().for_each(|(i, word)| alive[place(i)] = word);
        }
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
