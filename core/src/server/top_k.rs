//! Top-k: make the keys distinct, shuffle in secret, then sort with opened comparisons.
//!
//! What is opened is the order of a uniformly shuffled list of distinct keys, whatever the keys were.

use super::{
    Server,
    jmp::{Lane, Route},
    ring::{Bits, Ring, Shares, accumulate, half, slices},
};
use crate::{Distance, Holder, Message, Result, Secret, ServerId, engine::Group, tiling::split};
use alloc::vec::Vec;
use bytemuck::{cast_slice, cast_vec};
use core::ops::Range;
use malod_kernels::{from_plane, update};

impl Server {
    pub(super) fn rank(&mut self, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret> {
        let columns: usize = groups.iter().map(|group| group.len).sum();
        let rows = table.len().checked_div(columns).unwrap_or(0);
        let lanes = self.lanes.len();
        let index_bits = groups.iter().map(|group| group.len.next_power_of_two().ilog2()).max().unwrap_or(0);

        // Reduced exactly and followed by their index, the keys are distinct even after an overflow.
        let unsigned = table.pair_slice(0..columns).add_public(|_| 1 << (bits - 1));
        let reduced = self.across(split(lanes, columns, 1), |lane, tile| {
            let keys = lane.low_bits(unsigned.parts[0][tile].to_vec(), bits)?;
            lane.shares_of(keys)
        })?;
        let reduced = self.flat(joined(&reduced));
        let tiebreak: Vec<_> = groups.iter().flat_map(|group| (0..group.len as u64).rev()).collect();
        let keys = reduced.times(1 << index_bits).add_public(|column| tiebreak[column]);

        let all = Secret::concat(&[table, &keys])?;
        let permutations = ServerId::ALL.map(|blind| self.lane().permutation(blind, groups));
        let shuffled = joined(&self.across(split(lanes, rows + 1, columns), |lane, rows| {
            let shares = slices(&all.parts).map(|part| part[rows.start * columns..rows.end * columns].to_vec());
            lane.shuffle(shares, &permutations)
        })?);
        let keys = half(slices(&shuffled).map(|part| &part[table.len()..]));
        let best = select(self.lanes[0].distance, groups, |pairs| {
            let tiles = self.across(split(lanes, pairs.len(), 1), |lane, tile| {
                let differences: Vec<_> = pairs[tile].iter().map(|&[a, b]| keys[a].sub(keys[b])).collect();
                let less = lane.negative(&differences, bits + index_bits + 1)?;
                let less = lane.open::<Bits>(Message::Order, cast_vec(less))?;
                Ok(from_plane::<u32>(cast_slice(&less), differences.len()))
            })?;
            Ok(tiles.into_iter().flatten().map(|less| less == 1).collect())
        })?;
        // That took a random number of rounds, which must not show in the schedule from here on.
        self.lanes.iter_mut().for_each(|lane| lane.swapped = false);
        let shuffled = Secret { holder: Holder::Server(self.id()), shape: all.shape, parts: shuffled.into() };
        shuffled.gather(&[rows * best.len()], |index| index / best.len() * columns + best[index % best.len()])
    }
}

/// The columns of each group's largest keys, best first, given a way to ask in batches whether one key is less than
/// another. It is quicksort with many pivots, leaving alone what lies past `keep`.
pub fn select(
    distance: Distance,
    groups: &[Group],
    mut less: impl FnMut(&[[usize; 2]]) -> Result<Vec<bool>>,
) -> Result<Vec<usize>> {
    let mut order: Vec<usize> = (0..groups.iter().map(|group| group.len).sum()).collect();
    let kept = ranges(groups).zip(groups).map(|(all, group)| all.start..all.start + group.keep);
    // Runs of `order` that are not yet sorted, each with the end of what its group keeps.
    let mut runs: Vec<_> = ranges(groups).zip(kept.clone().map(|kept| kept.end)).collect();
    loop {
        runs.retain(|(run, limit)| run.len() > 1 && run.start < *limit);
        let Some(longest) = runs.iter().map(|(run, _)| run.len()).max() else { break };
        let cost = |pivots: usize| runs.iter().map(|(run, _)| comparisons(run.len(), pivots)).sum::<usize>();
        let pivots = (2..=longest).take_while(|&pivots| cost(pivots) <= distance.comparisons()).last().unwrap_or(1);
        let pairs = |run: &Range<usize>| (0..run.len()).flat_map(|i| (0..i.min(pivots)).map(move |pivot| [i, pivot]));
        let asked = runs.iter().flat_map(|(run, _)| pairs(run).map(|pair| pair.map(|i| order[run.start + i])));
        let mut answers = less(&asked.collect::<Vec<_>>())?.into_iter();

        for (run, limit) in core::mem::take(&mut runs) {
            // Twice the number of pivots above each key, so that a pivot fits between its two buckets.
            let mut places: Vec<_> = (0..run.len()).map(|i| (usize::from(i < pivots), order[run.start + i])).collect();
            for ([i, pivot], less) in pairs(&run).zip(&mut answers) {
                if less {
                    places[i].0 += 2;
                } else if i < pivots {
                    places[pivot].0 += 2;
                }
            }
            places.sort_by_key(|&(place, _)| place);
            order[run.clone()].iter_mut().zip(&places).for_each(|(slot, &(_, column))| *slot = column);
            let mut start = run.start;
            for bucket in places.chunk_by(|a, b| a.0 == b.0) {
                runs.push((start..start + bucket.len(), limit));
                start += bucket.len();
            }
        }
    }
    Ok(kept.flatten().map(|place| order[place]).collect())
}

fn joined(tiles: &[Shares<u64>]) -> Shares<u64> {
    [0, 1, 2].map(|slot| tiles.iter().map(|tile| &tile[slot][..]).collect::<Vec<_>>().concat())
}

/// Each key meets the pivots before it.
fn comparisons(len: usize, pivots: usize) -> usize {
    let pivots = pivots.min(len);
    pivots * (len - pivots) + pivots * (pivots - 1) / 2
}

fn ranges(groups: &[Group]) -> impl Iterator<Item = Range<usize>> + Clone {
    groups.iter().scan(0, |end, group| {
        *end += group.len;
        Some(*end - group.len..*end)
    })
}

impl Lane {
    /// Permutes the columns of some rows of a table, in four passes, each unknown to one server.
    ///
    /// In the pass hidden from server g, its new shares are fresh masks, and the other three assemble share g.
    fn shuffle(&mut self, mut shares: Shares<u64>, permutations: &[Vec<usize>; 4]) -> Result<Shares<u64>> {
        let (id, len) = (self.id, shares[0].len());
        for (blind, permutation) in ServerId::ALL.into_iter().zip(permutations) {
            let permuted = |share: ServerId| match (id.slot(blind), id.slot(share)) {
                (Some(_), Some(slot)) => {
                    let mut rows = Vec::with_capacity(len);
                    shares[slot]
                        .chunks(permutation.len())
                        .for_each(|row| rows.extend(permutation.iter().map(|&i| row[i])));
                    rows
                }
                _ => Vec::new(),
            };
            let (mut fresh, mut assembled, mut ticket) = (Shares::default(), permuted(blind), None);
            let mut round = self.round(Message::Shuffle);
            for [receiver, sender, voucher] in [[1, 2, 3], [2, 3, 1], [3, 1, 2]].map(|roles| roles.map(|i| blind ^ i)) {
                let (mask, mut masked) = (round.lane.keys.draw::<u64>(receiver, len), permuted(receiver));
                if !masked.is_empty() {
                    update(&mut masked, [&mask[..]], |value, [mask]| value.sub(mask));
                }
                ticket = round.pass(Route { sender, voucher, receiver }, &masked, len, 8).or(ticket);
                accumulate(&mut assembled, masked);
                if let Some(slot) = id.slot(receiver) {
                    fresh[slot] = mask;
                }
            }
            let verified = round.finish()?;
            if let Some((slot, ticket)) = id.slot(blind).zip(ticket) {
                verified.add_to(&mut assembled, &ticket);
                fresh[slot] = assembled;
            }
            shares = fresh;
        }
        Ok(shares)
    }

    /// Fisher-Yates within each group. The server that lacks `key` gets the identity.
    fn permutation(&mut self, key: ServerId, groups: &[Group]) -> Vec<usize> {
        let mut permutation: Vec<usize> = ranges(groups).flatten().collect();
        let places = ranges(groups).flat_map(|group| group.clone().map(move |place| (group.start, place)));
        for ((start, place), random) in places.zip(self.keys.draw::<u64>(key, permutation.len())) {
            let choices = (place - start + 1) as u128;
            permutation.swap(place, start + ((u128::from(random) * choices) >> 64) as usize);
        }
        permutation
    }
}
