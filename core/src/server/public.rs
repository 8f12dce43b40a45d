//! Products with public weights. Each pair multiplies its own half, which needs no message.
//!
//! Mates share out a large product, and each checks the other's part by random sums of its rows (Freivalds), from the
//! key that the other lacks.

use super::{
    jmp::Lane,
    keys::HiddenFrom,
    ring::{Ring, accumulate, low_mask},
    weighted::{computed_in, sums_for},
};
use crate::{Holder, Message, Result, engine::Tile};
use alloc::{vec, vec::Vec};
use core::ops::Range;
use malod_kernels::{Geometry, convolve_with, project, unpatch};

/// Mates split a product if each output takes this many multiply-adds.
const WORTH_SPLITTING: usize = 160;

/// The bands that the first and the second server of a pair compute, if they split them.
pub fn split_between_mates(Tile { geometry, bands, .. }: &Tile) -> Option<[Range<usize>; 2]> {
    let (middle, work) = (bands.start + bands.len() / 2, geometry.patch_len() / geometry.pixels_per_patch());
    (bands.len() > 1 && work >= WORTH_SPLITTING).then_some([bands.start..middle, middle..bands.end])
}

impl Lane {
    /// A tile of a convolution, in pair form modulo 2^ring, from the parts of this pair's half. Above the ring,
    /// mates' words may differ.
    pub fn publicly_weighted(&mut self, x: &[&[u64]], tile: &Tile, ring: u32) -> Result<Vec<u64>> {
        let (Tile { geometry, bands, columns, .. }, filter) = (tile, tile.weights.filter_for(Holder::Server(self.id))?);
        let Some(parts) = split_between_mates(tile) else {
            let [whole] = convolve_with(geometry, x, bands.clone(), &[], [(filter, columns.clone())], ring);
            return Ok(unpatch(geometry, bands.clone(), columns.len(), whole));
        };
        let (place, computed, row_len) = (self.id.index() % 2, computed_in(ring), tile.patch_outputs());
        let (sums, width) = (sums_for(ring, computed), u64::wire(computed));
        let (ours, theirs) = (parts[place].clone(), parts[1 - place].clone());
        let rows = tile.patches(&theirs);
        let factors = self.keys.reserve_by_sender(HiddenFrom::Sender).of(1);
        let factors = self.keys.piece(factors, 0..sums * rows);
        let mut patches = Vec::new();
        x.iter().for_each(|part| accumulate(&mut patches, project(geometry, part, theirs.clone(), &factors, sums)));
        let [mut own] = convolve_with(geometry, x, ours.clone(), &patches, [(filter, columns.clone())], computed);
        let expected = own.split_off(tile.patches(&ours) * row_len);

        let mut round = self.mate_round(Message::Halves);
        round.send(1, &own, width);
        let claim = round.expect(1, rows * row_len, width);
        let mut checked = round.finish(vec![vec![0; rows * row_len]], |_, received| {
            let message = received.add(&claim, 0..rows * row_len, 0, 0);
            let sums = project(&Geometry::matrix(rows, row_len), &message, 0..rows, &factors, sums);
            sums.iter().zip(&expected).fold(0, |any, (sum, expected)| any | sum ^ expected) & low_mask(computed)
        })?;
        let message = checked.remove(0);
        let whole = if place == 0 { [own, message] } else { [message, own] }.concat();
        Ok(unpatch(geometry, bands.clone(), columns.len(), whole))
    }
}
