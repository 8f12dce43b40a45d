//! The greedy pass of NMS on secret bits, eight boxes at a time.
//!
//! For each block of eight boxes and each of the 256 ways in which they may still be alive, a table holds which
//! boxes the block would spare. Tables do not depend on one another, so only choosing an entry is sequential:
//! two rounds a block.

use super::{
    Server,
    arithmetic::Carried,
    jmp::Lane,
    ring::{Bits, Ring, Shares, Terms, accumulate, half, slices},
};
use crate::{Message, Result, Secret, ServerId, tiling::split_bits};
use alloc::{vec, vec::Vec};
use core::iter;
use malod_kernels::{to_plane, update};

/// Boxes in a block.
pub const BLOCK: usize = 8;
pub const PATTERNS: usize = 1 << BLOCK;
/// The rounds that join the tables of single boxes two by two: the patterns of each before, and of all after.
pub const JOINS: [(usize, usize); 3] = [(2, 16), (4, 32), (16, PATTERNS)];
/// Boxes whose tables are built together: a whole number of words.
pub const STRETCH: usize = 256;

impl Server {
    pub(super) fn greedy(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret> {
        let overlaps = self.across(split_bits(self.lanes.len(), margins.len()), |lane, tile| {
            lane.negative(&margins.pair_slice(tile).parts[0], bits)
        })?;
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
        let kept = lane.shares_of(Carried::integers(to_plane(&kept, 0), kept.len()))?;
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
    /// Whom each block spares, as `[pattern][block][group][word]`.
    ///
    /// A pattern first names the boxes that are kept, so that its entry is a product, made in three rounds. Then, box
    /// by box, it comes to name those that are alive: such a box is kept if the ones before it spare it.
    fn tables(&mut self, stretch: &Stretch, rows: &Shares<Bits>) -> Result<Shares<Bits>> {
        let (&Stretch { first, blocks, count, words, skipped }, width) = (stretch, stretch.width());
        let size = blocks * count * width;
        let entries = |table: &Shares<Bits>, count: usize, source: &dyn Fn(usize) -> usize| {
            table
                .each_ref()
                .map(|part| (0..count).map(|i| &part[source(i) * size..][..size]).collect::<Vec<_>>().concat())
        };
        // Each box alone has two patterns: it spares everyone, or whom it does not overlap.
        let mut table = rows.each_ref().map(|rows| {
            let row = |member, set: usize| {
                &rows[((first + set / count * BLOCK + member) * count + set % count) * words..][skipped..words]
            };
            let alone = |member| {
                iter::repeat_n(Bits(0), size).chain((0..blocks * count).flat_map(move |set| row(member, set)).copied())
            };
            (0..BLOCK).flat_map(alone).collect::<Vec<_>>()
        });
        if let Some(public) = self.id.slot(ServerId::ALL[0]) {
            table[public].iter_mut().for_each(|bits| bits.0 = !bits.0);
        }
        for (patterns, len) in JOINS {
            let joined = patterns * patterns;
            let low = entries(&table, len, &|i| i / joined * 2 * patterns + i % patterns);
            let high = entries(&table, len, &|i| (i / joined * 2 + 1) * patterns + i % joined / patterns);
            table = self.and_gate(&low, &high)?;
        }
        for member in 1..BLOCK {
            let (bit, earlier) = (1 << member, |i: usize| i % (1 << member));
            let without = |i: usize| 2 * i - earlier(i);
            let mut kept = entries(&table, PATTERNS / 2, &earlier);
            for (index, set) in kept.iter_mut().flat_map(|part| part.chunks_mut(width).enumerate()) {
                let place = index / count % blocks * BLOCK + member;
                set.fill(Bits((set[place / 64].0 >> (place % 64) & 1).wrapping_neg()));
            }
            let [mut change, other] = [bit, 0].map(|bit| entries(&table, PATTERNS / 2, &|i| without(i) + bit));
            change.iter_mut().zip(&other).for_each(|(change, other)| update(change, [&other[..]], |a, [b]| a.add(b)));
            for ((part, change), other) in table.iter_mut().zip(self.and_gate(&kept, &change)?).zip(other) {
                for (i, (change, other)) in change.chunks(size).zip(other.chunks(size)).enumerate() {
                    update(&mut part[(without(i) + bit) * size..][..size], [change, other], |_, [a, b]| a.add(b));
                }
            }
        }
        Ok(table)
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
        let chosen: Vec<_> =
            cells().map(|(pattern, i)| Bits(u64::from(pattern == own(i / width)).wrapping_neg())).collect();
        let entries: Vec<_> =
            cells().map(|(pattern, i)| tables[((pattern ^ own(i / width)) * blocks + block) * entry + i]).collect();
        let before: Vec<_> = (0..entry).map(|i| alive[place(i)]).collect();
        let living =
            |all: &[Bits]| all.iter().zip(before.iter().cycle()).map(|(bits, &alive)| bits.mul(alive)).collect();
        let (chosen_living, entries_living) = (living(&chosen), living(&entries));
        let halves = [[chosen, chosen_living].concat(), [entries_living, entries].concat()];
        let mut round = self.round(Message::Digits);
        let pending = halves.map(|half| round.reshare(Terms::pair(half), 64));
        let verified = round.finish()?;
        let [chosen, entries] = pending.map(move |shares| shares.complete(&verified));

        let (chosen, entries) = (slices(&chosen), slices(&entries));
        let after = Terms::crossed(chosen, entries).0.map(|term| {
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
}
