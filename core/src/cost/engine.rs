//! The engine that counts.

use super::{Spent, protocols::Lane};
use crate::{
    Distance, Holder, Result, Secret,
    engine::{Group, Job, Primitives, Tile, Widening},
    server::{
        public::split_between_mates,
        top_k::select,
        weighted::{Check, computed_in, sums_for},
    },
    span::Span,
    tiling::{split, split_bits},
};
use alloc::{vec, vec::Vec};
use core::{iter, mem, ops::Range};
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

/// About how many words a protocol holds for each value of its tile: shares, terms and masks.
const COPIES: usize = 12;

/// An [`Engine`](crate::Engine) that computes nothing, and counts what a server would spend.
///
/// Its tensors are those of [`Holder::Nobody`], which take no memory. What it opens is all zeros.
pub struct Cost {
    lanes: usize,
    pub(super) lane: Lane,
    /// The most words that the protocols have held at once.
    scratch: u64,
}

impl Cost {
    /// A server with this many lanes, at least one, that has spent nothing.
    pub fn new(lanes: usize, distance: Distance) -> Self {
        Self { lanes: lanes.max(1), lane: Lane { distance, ..Lane::default() }, scratch: 0 }
    }

    /// What has been spent so far.
    pub fn spent(&self) -> Spent {
        self.lane.spent
    }

    /// What was spent since the last call, and the most bytes that protocols and buffers held meanwhile.
    pub(super) fn take(&mut self) -> (Spent, u64) {
        // A server sends a quarter of a round and receives a quarter, and its buffers never shrink.
        (mem::take(&mut self.lane.spent), 8 * mem::take(&mut self.scratch) + self.lane.largest_round / 2)
    }

    fn hold(&mut self, words: usize) {
        self.scratch = self.scratch.max(words as u64);
    }

    /// Runs `protocol` on a tile of `len` values.
    fn tile(&mut self, len: usize, protocol: impl FnOnce(&mut Lane, usize)) -> Result<()> {
        protocol(&mut self.lane, len);
        self.hold(COPIES * len);
        Ok(())
    }

    fn fork<J>(
        &mut self,
        jobs: impl IntoIterator<Item = J>,
        first: usize,
        run: impl Fn(&mut Self, J) -> Result<()>,
    ) -> Result<()> {
        let lanes = iter::once(first).chain(iter::repeat_n(1, self.lanes - first));
        let mut forks: Vec<_> = lanes.map(|lanes| Self::new(lanes, self.distance())).collect();
        let count = forks.len();
        jobs.into_iter().enumerate().try_for_each(|(index, job)| run(&mut forks[index % count], job))?;
        let rounds = self.spent().rounds + forks.iter().map(|fork| fork.spent().rounds).max().unwrap_or(0);
        self.lane.spent = Spent { rounds, ..forks.iter().fold(self.spent(), |sum, fork| sum + fork.spent()) };
        self.lane.largest_round = self.lane.largest_round.max(forks.iter().map(|fork| fork.lane.largest_round).sum());
        self.scratch = self.scratch.max(forks.iter().map(|fork| fork.scratch).sum());
        Ok(())
    }

    fn across(&mut self, tiles: impl Iterator<Item = Range<usize>>, protocol: impl Fn(&mut Lane, usize)) -> Result<()> {
        self.fork(tiles, 1, |cost, tile| cost.tile(tile.len(), &protocol))
    }
}

impl Primitives for Cost {
    fn holder(&self) -> Holder {
        Holder::Nobody
    }

    fn lanes(&self) -> usize {
        self.lanes
    }

    fn distance(&self) -> Distance {
        self.lane.distance
    }

    fn parallel(&mut self, jobs: Vec<Job<'_>>) -> Result<()> {
        self.fork(jobs, 1, |cost, job| job(cost))
    }

    fn beside(&mut self, jobs: [Job<'_>; 2]) -> Result<()> {
        self.fork(jobs, self.lanes - 1, |cost, job| job(cost))
    }

    fn multiply(&mut self, x: &Secret, y: &Secret, shift: u32) -> Result<Secret> {
        self.matmul(x, y, [x.len(), 1, 1, 1], shift)
    }

    fn matmul(&mut self, x: &Secret, y: &Secret, sizes: [usize; 4], shift: u32) -> Result<Secret> {
        let [batch, m, _, n] = sizes;
        self.lane.spent.multiply_adds += 3 * sizes.iter().map(|&size| size as u64).product::<u64>();
        self.hold(5 * (x.len() + y.len()));
        self.tile(batch * m * n, |lane, len| lane.finish_product(len, shift))?;
        Ok(Secret::zeros(Holder::Nobody, &[batch * m * n]))
    }

    fn truncate(&mut self, x: Span, shift: u32) -> Result<()> {
        self.widen(x, Widening::whole(64 - shift))
    }

    fn low_bits(&mut self, x: Span, bits: u32) -> Result<()> {
        self.tile(x.len(), |lane, len| lane.low_bits(len, bits, x.shares))
    }

    fn is_negative(&mut self, x: Span, bits: u32) -> Result<()> {
        self.lane.negative(x.len(), bits);
        self.tile(x.len(), |lane, len| lane.integers(len, x.shares))
    }

    fn rectify(&mut self, x: Span, bits: u32, widening: Widening) -> Result<()> {
        self.tile(x.len(), |lane, len| lane.rectify(len, bits, widening, x.shares))
    }

    fn widen(&mut self, x: Span, widening: Widening) -> Result<()> {
        self.tile(x.len(), |lane, len| lane.widen(len, widening, x.shares))
    }

    fn convolve(&mut self, _: &Secret, tiles: &[Tile], shift: u32, ring: u32) -> Result<Secret> {
        let (mut checked, mut len) = (Vec::new(), 0);
        for tile @ Tile { weights, geometry, bands, columns } in tiles {
            let (rows, width, ring) = (tile.patches(bands), columns.len(), ring + tile.shift(shift));
            // For each word of a patch.
            let products = if !weights.public {
                let check @ Check { sums, decoys, .. } = Check::new(ring, width);
                checked.push((tile, check));
                (rows + decoys) * (width + 2 * sums) + sums * width
            } else if split_between_mates(tile).is_some() {
                self.lane.publicly_weighted(rows * tile.patch_outputs(), computed_in(ring));
                (rows / 2 + sums_for(ring, computed_in(ring))) * width
            } else {
                rows * width
            };
            self.lane.spent.multiply_adds += products as u64 * geometry.patch_len() as u64;
            len += geometry.pixels(bands.clone()).len() * width;
        }
        if !checked.is_empty() {
            self.lane.weighted(&checked);
        }
        // The products, before and after they are reordered.
        self.hold(2 * len);
        Ok(Secret::zeros(Holder::Nobody, &[len]))
    }

    fn top_k(&mut self, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret> {
        let columns: usize = groups.iter().map(|group| group.len).sum();
        let index_bits = groups.iter().map(|group| group.len.next_power_of_two().ilog2()).max().unwrap_or(0);
        self.across(split(self.lanes, columns, 1), |lane, len| lane.low_bits(len, bits, true))?;
        let rows = table.len().checked_div(columns).unwrap_or(0);
        let tiles = split(self.lanes, rows + 1, columns).map(|rows| rows.start * columns..rows.end * columns);
        self.across(tiles, Lane::shuffle)?;
        // The shares of the caller's table, of that with the keys, of the shuffled tiles and of their whole.
        self.hold(4 * 3 * (table.len() + columns));

        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let keys: Vec<_> = (0..columns).map(|_| rng.next_u64()).collect();
        let best = select(self.distance(), groups, |pairs| {
            self.across(split(self.lanes, pairs.len(), 1), |lane, len| {
                lane.negative(len, bits + index_bits + 1);
                lane.open(len.div_ceil(64));
            })?;
            Ok(pairs.iter().map(|&[a, b]| keys[a] < keys[b]).collect())
        })?;
        Ok(Secret::zeros(Holder::Nobody, &[rows * best.len()]))
    }

    fn suppress(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret> {
        self.across(split_bits(self.lanes, margins.len()), |lane, len| lane.negative(len, bits))?;
        let table = self.lane.greedy(groups);
        self.hold(COPIES * table);
        // The margins lie beside the tiles that made them.
        self.scratch += 3 * margins.len() as u64;
        Ok(Secret::zeros(Holder::Nobody, &[valid.len()]))
    }

    fn reveal(&mut self, x: &Secret) -> Result<Vec<u64>> {
        self.lane.open(x.len());
        Ok(vec![0; x.len()])
    }

    fn agree(&mut self, _: &[u8]) -> Result<()> {
        self.lane.hashes(1);
        Ok(())
    }
}
