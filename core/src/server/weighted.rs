//! Products with weights, at one matrix product a server.
//!
//! Server i computes (x[i^2] + x[i^3])(y[i^1] + y[i^3]) and sends it, masked, to its mate. No second server knows
//! that term, but each of the other three knows a part, so together they can check 40 random sums of its rows
//! (Freivalds). The sums come from the key that the sender lacks. `docs/security.md` has the argument.

use super::{
    jmp::Lane,
    ring::{Ring, accumulate, low_mask},
};
use crate::{Message, Result, ServerId, engine::Tile};
use alloc::vec::Vec;
use malod_kernels::{Filter, Geometry, PROJECTIONS, convolve, project, unpatch, update};

/// The randomness of one sender's message.
struct Draws {
    /// Hides the term from the mate; the other pair adds it back.
    mask: Vec<u64>,
    /// Which rows go into each sum. Unknown to the sender.
    selectors: Vec<u64>,
    /// Hides each voucher from the mate, and cancels in their sum.
    pad: Vec<u64>,
}

impl Lane {
    /// A tile of a convolution, in pair form modulo 2^ring. `filters` are as `Weights` keeps them.
    pub fn weighted(&mut self, x: [&[u64]; 3], filters: &[Filter], tile: &Tile, ring: u32) -> Result<Vec<u64>> {
        let Tile { geometry, bands, columns } = tile;
        let (own_filter, single_filter) = (&filters[0], &filters[1]);
        let (rows, row_len) = (bands.len() * geometry.patches_per_band(), geometry.pixels_per_patch() * columns.len());
        let mut draws = ServerId::ALL.map(|sender| Draws {
            mask: self.keys.draw(sender ^ 1, rows * row_len),
            selectors: self.keys.draw(sender, rows),
            pad: self.keys.draw(sender ^ 1, PROJECTIONS * row_len),
        });
        let id = self.id.index();
        let [own, mate, near, far] = draws.get_disjoint_mut([id, id ^ 1, id ^ 2, id ^ 3]).expect("four servers");

        let sums_of_product = |share: &[u64], filter, draws: &Draws| {
            let patches = project(geometry, share, bands.clone(), &draws.selectors);
            convolve(&geometry.of_patches(PROJECTIONS), &[&patches], 0..PROJECTIONS, filter, columns.clone())
        };
        let sums_of = |rows_of: &[u64], draws: &Draws| {
            project(&Geometry::matrix(rows, row_len), rows_of, 0..rows, &draws.selectors)
        };

        let mut half = convolve(geometry, &x[1..], bands.clone(), own_filter, columns.clone());
        update(&mut half, [&own.mask[..]], |term, [mask]| term.sub(mask));
        // Server i^2 uses the same weights as this one, and its mate is i^3.
        let mut for_near = sums_of_product(x[0], own_filter, near);
        update(&mut for_near, [&sums_of(&near.mask, near)[..], &near.pad], |sum, [mask, pad]| sum.sub(mask).sub(pad));
        let mut for_far = sums_of_product(x[0], single_filter, far);
        update(&mut for_far, [&far.pad[..]], |sum, [pad]| sum.add(pad));
        let for_mate = sums_of_product(x[2], single_filter, mate);

        let width = u64::wire(ring);
        let accept = |message: &[u64], mut vouched| {
            accumulate(&mut vouched, for_mate);
            let errors = sums_of(message, mate).into_iter().zip(vouched).fold(0, |errors, (a, b)| errors | (a ^ b));
            errors & low_mask(8 * width as u32) == 0
        };
        let message = self.round(Message::Weighted).pass_with_vouchers(&half, [&for_far, &for_near], width, accept)?;
        update(&mut half, [&message[..], &near.mask, &far.mask], |half, [a, b, c]| half.add(a).add(b).add(c));
        Ok(unpatch(geometry, bands.clone(), columns.len(), half))
    }
}
