//! The engine's primitives, on shares.

use super::{
    Server,
    arithmetic::Carried,
    keys,
    ring::{Terms, Word, in_narrowest, narrowest, slices},
};
use crate::{
    Distance, Holder, Message, Result, Secret,
    engine::{Group, Job, Primitives, Tile, Widening},
    error::ensure,
    tiling::joined,
};
use alloc::{borrow::Cow, vec, vec::Vec};
use core::ops::Range;
use malod_kernels::{gemm, map};

impl Primitives for Server {
    fn holder(&self) -> Holder {
        Holder::Server(self.id())
    }

    fn lanes(&self) -> usize {
        self.lanes.len()
    }

    fn distance(&self) -> Distance {
        self.lanes[0].distance
    }

    fn parallel(&mut self, jobs: Vec<Job<'_>>) -> Result<()> {
        self.fork(jobs, 1, |server, job| job(server))
    }

    fn beside(&mut self, jobs: [Job<'_>; 2]) -> Result<()> {
        self.fork(jobs.into(), self.lanes.len() - 1, |server, job| job(server))
    }

    fn multiply(&mut self, x: &Secret, y: &Secret, shift: u32) -> Result<Secret> {
        self.finish_product(Terms::product(slices(&x.parts), slices(&y.parts)), shift)
    }

    fn matmul(&mut self, x: &Secret, y: &Secret, [batch, m, k, n]: [usize; 4], shift: u32) -> Result<Secret> {
        let terms = Terms::bilinear(slices(&x.parts), slices(&y.parts), |x, y| {
            let mut out = vec![0; batch * m * n];
            for i in 0..batch {
                gemm(&x[i * m * k..][..m * k], &y[i * k * n..][..k * n], &mut out[i * m * n..][..m * n], [m, k, n]);
            }
            out
        });
        self.finish_product(terms, shift)
    }

    fn truncate(&mut self, x: &Secret, shift: u32) -> Result<Secret> {
        let shares = self.lane().truncate(half(x).into_owned(), shift)?;
        Ok(self.flat(shares))
    }

    fn low_bits(&mut self, x: &Secret, bits: u32) -> Result<Secret> {
        let shares = self.lane().low_bits(half(x).into_owned(), bits)?;
        Ok(self.flat(shares))
    }

    fn is_negative(&mut self, x: &Secret, bits: u32) -> Result<Secret> {
        let lane = self.lane();
        let sign = lane.negative(&half(x), bits)?;
        let shares = lane.integers(sign, x.len())?;
        Ok(self.flat(shares))
    }

    fn relu(&mut self, x: &Secret, bits: u32, ring: u32) -> Result<Secret> {
        in_narrowest!(ring, self.relu_in(x, 0..x.len(), bits, Widening { from: ring, ring, shares: false }))
    }

    fn rectify(&mut self, x: &Secret, range: Range<usize>, bits: u32, widening: Widening) -> Result<Secret> {
        let (Widening { from, ring, shares }, lane) = (widening, self.lane());
        if !lane.distance.selects_wide(range.len()) {
            return in_narrowest!(from, self.relu_in(x, range, bits, widening));
        }
        let terms = in_narrowest!(ring.saturating_sub(from), lane.wide_relu(&narrowed(x, range), bits, from, ring))?;
        match shares {
            true => lane.reshare(Message::Product, terms, ring).map(|shares| self.flat(shares)),
            false => lane.pair_up(Message::Pair, terms, ring).map(|half| self.flat_pair(half)),
        }
    }

    fn widen(&mut self, x: &Secret, widening: Widening) -> Result<Secret> {
        self.widen_half(&half(x), widening)
    }

    fn convolve(&mut self, x: &Secret, tiles: &[Tile], shift: u32, ring: u32) -> Result<Secret> {
        let parts: Vec<_> = x.parts[usize::from(x.holder == self.holder())..].iter().map(Vec::as_slice).collect();
        let (lane, ring_of) = (self.lane(), |tile: &Tile| ring + tile.shift(shift));
        let mut halves = if tiles.iter().any(|tile| tile.weights.public) {
            ensure!(tiles.iter().all(|tile| tile.weights.public), "public and secret weights cannot share a round");
            tiles.iter().map(|tile| lane.publicly_weighted(&parts, tile, ring_of(tile))).collect()
        } else {
            lane.weighted(&parts, tiles, ring_of)
        }?;
        halves.iter_mut().zip(tiles).for_each(|(half, tile)| lane.shift_right(half, 0, tile.shift(shift), ring));
        Ok(self.flat_pair(joined(halves)))
    }

    fn top_k(&mut self, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret> {
        self.rank(table, groups, bits)
    }

    fn suppress(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret> {
        self.greedy(margins, bits, valid, groups)
    }

    fn reveal(&mut self, x: &Secret) -> Result<Vec<u64>> {
        self.lane().open(Message::Reveal, half(x).into_owned())
    }

    fn agree(&mut self, bytes: &[u8]) -> Result<()> {
        self.lane().compare("a public result", &[keys::hash(&[b"malod public", bytes]); 3])
    }
}

impl Server {
    /// Selects in words of `R`, and then widens.
    fn relu_in<R: Word>(&mut self, x: &Secret, range: Range<usize>, bits: u32, widening: Widening) -> Result<Secret> {
        let positive = self.lane().relu(&narrowed::<R>(x, range), bits, widening.from)?;
        self.widen_half(&positive, widening)
    }

    fn widen_half<R: Word>(&mut self, half: &[R], Widening { from, ring, shares }: Widening) -> Result<Secret> {
        let (lane, words) = (self.lane(), || map([half], |[value]| value.word()));
        if shares && from < ring && !lane.distance.goes_by_pair_form(half.len() * narrowest(ring - from)) {
            return lane.carry_into_shares(Carried::widened(half, from, ring)).map(|shares| self.flat(shares));
        }
        let half = if from < ring { in_narrowest!(ring - from, lane.widen(half, from, ring))? } else { words() };
        if shares { lane.share(half, ring).map(|shares| self.flat(shares)) } else { Ok(self.flat_pair(half)) }
    }

    fn finish_product(&mut self, terms: Terms<u64>, shift: u32) -> Result<Secret> {
        let lane = self.lane();
        let shares = if shift > 0 {
            let half = lane.pair_up(Message::Pair, terms, 64)?;
            lane.truncate(half, shift)?
        } else if lane.distance.goes_by_pair_form(size_of_val(&terms.0[0][..])) {
            let half = lane.pair_up(Message::Pair, terms, 64)?;
            lane.share(half, 64)?
        } else {
            lane.reshare(Message::Product, terms, 64)?
        };
        Ok(self.flat(shares))
    }

    fn flat_pair(&self, half: Vec<u64>) -> Secret {
        Secret { holder: Holder::Pair(self.id()), shape: vec![half.len()], parts: vec![half] }
    }
}

/// This server's half of a tensor in either form.
fn half(x: &Secret) -> Cow<'_, [u64]> {
    match &x.parts[..] {
        [half] => Cow::Borrowed(half),
        shares => Cow::Owned(super::ring::half(slices(shares))),
    }
}

/// The same for a flat range, in words of `R`.
fn narrowed<R: Word>(x: &Secret, range: Range<usize>) -> Vec<R> {
    match &x.parts[..] {
        [half] => map([&half[range]], |[value]| R::narrow(value)),
        shares => map([&shares[1][range.clone()], &shares[2][range]], |[a, b]| R::narrow(a.wrapping_add(b))),
    }
}
