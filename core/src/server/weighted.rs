//! Products with weights, at one matrix product a server.
//!
//! Server i computes (x[i^2] + x[i^3])(y[i^1] + y[i^3]) and sends it, masked, to its mate. No second server knows
//! that term, but each of the other three knows a part, so together they can check random sums of its rows
//! (Freivalds). The sums come from the key that the sender lacks. `docs/security.md` has the argument.

use super::{
    jmp::Lane,
    ring::{Ring, accumulate},
};
use crate::{Message, Result, ServerId, engine::Tile};
use alloc::vec::Vec;
use core::ops::Range;
use malod_kernels::{Filter, Geometry, convolve_with, project, unpatch, update};

/// A forged product passes with a probability of at most two to the minus this.
const SOUNDNESS: u32 = 40;

/// Mates split a product with public weights if each output takes this many multiply-adds.
const WORTH_SPLITTING: usize = 160;

/// The sums that check a product which matters modulo 2^ring. It is computed and sent in all 64 bits, so an error
/// that matters survives a random factor but for one chance in 2^(65 - ring).
pub fn sums_for(ring: u32) -> usize {
    SOUNDNESS.div_ceil(65 - ring) as usize
}

/// The bands that the first and the second server of a pair compute with public weights, if they split them.
pub fn split_between_mates(Tile { geometry, bands, .. }: &Tile) -> Option<[Range<usize>; 2]> {
    let (middle, work) = (bands.start + bands.len() / 2, geometry.patch_len() / geometry.pixels_per_patch());
    (bands.len() > 1 && work >= WORTH_SPLITTING).then_some([bands.start..middle, middle..bands.end])
}

impl Tile {
    /// The patches in some bands, and the outputs of each.
    pub(crate) fn rows(&self, bands: &Range<usize>) -> [usize; 2] {
        [bands.len() * self.geometry.patches_per_band(), self.geometry.pixels_per_patch() * self.columns.len()]
    }

    /// The outputs of some bands of the sum of `x`, and those of some more patches.
    fn products(&self, x: &[&[u64]], bands: &Range<usize>, more: &[u64], filter: &Filter) -> [Vec<u64>; 2] {
        let mut outputs = convolve_with(&self.geometry, x, bands.clone(), more, filter, self.columns.clone());
        let of_more = outputs.split_off(self.rows(bands).iter().product());
        [outputs, of_more]
    }
}

/// Sums of the rows of a matrix.
fn sums_of(matrix: &[u64], [rows, row_len]: [usize; 2], factors: &[u64]) -> Vec<u64> {
    project(&Geometry::matrix(rows, row_len), matrix, 0..rows, factors, factors.len() / rows)
}

impl Lane {
    /// A tile of a convolution, in pair form modulo 2^ring. `filters` are as `Weights` keeps them.
    pub fn weighted(&mut self, x: [&[u64]; 3], filters: &[Filter], tile: &Tile, ring: u32) -> Result<Vec<u64>> {
        let Tile { geometry, bands, columns } = tile;
        let (own_filter, single_filter) = (&filters[0], &filters[1]);
        let (shape @ [rows, row_len], sums) = (tile.rows(bands), sums_for(ring));
        // For each sender: what hides its term from its mate, and the other pair adds back; the factors of the sums;
        // and what hides each voucher from the mate, and cancels in their sum.
        let masks = ServerId::ALL.map(|sender| self.keys.reserve(sender ^ 1));
        let factors = ServerId::ALL.map(|sender| self.keys.draw::<u64>(sender, sums * rows));
        let pads = ServerId::ALL.map(|sender| self.keys.draw::<u64>(sender ^ 1, sums * row_len));
        let [own, mate, near, far] = [0, 1, 2, 3].map(|offset| self.id.index() ^ offset);

        // Server i^2 uses the same weights as this one, and its mate is i^3.
        let both = [&factors[near][..], &factors[far]].concat();
        let mut near_patches = project(geometry, x[0], bands.clone(), &both, 2 * sums);
        let mut other_patches = near_patches.split_off(sums * geometry.patch_len());
        other_patches.extend(project(geometry, x[2], bands.clone(), &factors[mate], sums));
        let [mut half, mut for_near] = tile.products(&x[1..], bands, &near_patches, own_filter);
        let [_, mut for_far] = tile.products(&[], &(0..0), &other_patches, single_filter);
        let for_mate = for_far.split_off(sums * row_len);

        self.keys.stream(masks[own], half.len(), |at, mask| update(&mut half[at], [mask], |t, [r]: [u64; 1]| t.sub(r)));
        let mut added = self.keys.expand::<u64>(masks[near], half.len());
        let hidden = [&sums_of(&added, shape, &factors[near])[..], &pads[near]];
        update(&mut for_near, hidden, |sum, [mask, pad]| sum.sub(mask).sub(pad));
        update(&mut for_far, [&pads[far][..]], |sum, [pad]| sum.add(pad));
        self.keys.stream(masks[far], half.len(), |at, mask| {
            update(&mut added[at.clone()], [mask, &half[at]], |sum, [mask, half]| sum.add(mask).add(half));
        });

        let accept = |message: &[u64], mut vouched| {
            accumulate(&mut vouched, for_mate);
            sums_of(message, shape, &factors[mate]) == vouched
        };
        let round = self.round(Message::Weighted);
        let message = round.pass_to_mates(&half, half.len(), [&for_far, &for_near], 8, accept)?;
        accumulate(&mut added, message);
        Ok(unpatch(geometry, bands.clone(), columns.len(), added))
    }

    /// The same with public weights, from the parts of this pair's half. Each pair multiplies its own half.
    ///
    /// Mates share out a large product, and each checks the other's part with sums that the other does not know.
    pub fn publicly_weighted(&mut self, x: &[&[u64]], filter: &Filter, tile: &Tile, ring: u32) -> Result<Vec<u64>> {
        let Tile { geometry, bands, columns } = tile;
        let Some(parts) = split_between_mates(tile) else {
            let [whole, _] = tile.products(x, bands, &[], filter);
            return Ok(unpatch(geometry, bands.clone(), columns.len(), whole));
        };
        let (place, sums) = (self.id.index() % 2, sums_for(ring));
        let (theirs, shape @ [rows, row_len]) = (&parts[1 - place], tile.rows(&parts[1 - place]));
        let masks = ServerId::ALL.map(|sender| self.keys.reserve(sender));
        let factors = self.keys.expand::<u64>(masks[self.id.index() ^ 1], sums * rows);
        let mut patches = Vec::new();
        x.iter().for_each(|part| accumulate(&mut patches, project(geometry, part, theirs.clone(), &factors, sums)));
        let [own, expected] = tile.products(x, &parts[place], &patches, filter);

        let accept = |message: &[u64], _| sums_of(message, shape, &factors) == expected;
        let message = self.round(Message::Halves).pass_to_mates(&own, rows * row_len, [&[], &[]], 8, accept)?;
        let whole = if place == 0 { [own, message] } else { [message, own] }.concat();
        Ok(unpatch(geometry, bands.clone(), columns.len(), whole))
    }
}

#[test]
fn the_sums_leave_a_forger_one_chance_in_2_to_the_40() {
    assert_eq!([32, 48, 54, 63, 64].map(sums_for), [2, 3, 4, 20, 40]);
}
