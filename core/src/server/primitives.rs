//! The engine's primitives, on shares.

use super::{
    Server,
    arithmetic::Carried,
    keys,
    ring::{Ring, Terms, Word, in_narrowest, slices},
};
use crate::{
    Distance, Holder, Message, Result, Secret,
    engine::{Group, Job, Primitives, Tile, Widening},
    error::ensure,
    span::Span,
    tiling::joined,
};
use alloc::{vec, vec::Vec};
use malod_kernels::gemm;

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

    fn truncate(&mut self, mut x: Span, shift: u32) -> Result<()> {
        let quotient = self.lane().truncated(x.read(u64::narrow), shift);
        self.lane().settle(quotient, &mut x.parts)
    }

    fn low_bits(&mut self, mut x: Span, bits: u32) -> Result<()> {
        let low = self.lane().low_bits(x.read(u64::narrow), bits)?;
        self.lane().settle(low, &mut x.parts)
    }

    fn is_negative(&mut self, mut x: Span, bits: u32) -> Result<()> {
        let sign = self.lane().negative(&x.read(u64::narrow), bits)?;
        self.lane().settle(Carried::integers(sign, x.len()), &mut x.parts)
    }

    fn rectify(&mut self, mut x: Span, bits: u32, widening @ Widening { from, ring }: Widening) -> Result<()> {
        let lane = self.lane();
        if !lane.distance.selects_wide(x.len(), x.shares || from < ring) {
            return in_narrowest!(from, self.rectify_in(x, bits, widening));
        }
        let terms = in_narrowest!(ring.saturating_sub(from), lane.wide_relu(x.read(u64::narrow), bits, widening))?;
        let parts = match x.shares {
            true => lane.reshare(Message::Product, terms, ring)?.into(),
            false => vec![lane.pair_up(Message::Pair, terms, ring)?],
        };
        x.write(&parts);
        Ok(())
    }

    fn widen(&mut self, x: Span, widening: Widening) -> Result<()> {
        in_narrowest!(widening.from, self.widen_in(x, widening))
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
        halves.iter_mut().zip(tiles).for_each(|(half, tile)| lane.shift_right(half, tile.shift(shift), ring));
        let half = joined(halves);
        Ok(Secret { holder: Holder::Pair(self.id()), shape: vec![half.len()], parts: vec![half] })
    }

    fn top_k(&mut self, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret> {
        self.rank(table, groups, bits)
    }

    fn suppress(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret> {
        self.greedy(margins, bits, valid, groups)
    }

    fn reveal(&mut self, x: &Secret) -> Result<Vec<u64>> {
        self.lane().open(Message::Reveal, x.pair_slice(0..x.len()).parts.remove(0))
    }

    fn agree(&mut self, bytes: &[u8]) -> Result<()> {
        self.lane().compare("a public result", &[keys::hash(&[b"malod public", bytes]); 3])
    }
}

impl Server {
    /// Selects in words of `R`, and then widens.
    fn rectify_in<R: Word>(&mut self, mut x: Span, bits: u32, widening: Widening) -> Result<()> {
        let positive = self.lane().relu(&x.read(R::narrow), bits, widening.from)?;
        self.lane().settle(Carried::widened(positive, widening), &mut x.parts)
    }

    fn widen_in<R: Word>(&mut self, mut x: Span, widening: Widening) -> Result<()> {
        let wide = self.lane().signed(x.read(R::narrow), widening);
        self.lane().settle(wide, &mut x.parts)
    }

    fn finish_product(&mut self, terms: Terms<u64>, shift: u32) -> Result<Secret> {
        let lane = self.lane();
        let shares = if shift > 0 || lane.distance.goes_by_pair_form(size_of_val(&terms.0[0][..])) {
            let half = lane.pair_up(Message::Pair, terms, 64)?;
            lane.shares_of(lane.truncated(half, shift))?
        } else {
            lane.reshare(Message::Product, terms, 64)?
        };
        Ok(self.flat(shares))
    }
}
