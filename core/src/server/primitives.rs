//! The engine's primitives, on shares.

use super::{
    Server,
    arithmetic::Carried,
    keys,
    ring::{Terms, slices},
};
use crate::{
    Distance, Error, Holder, Message, Result, Secret,
    engine::{Group, Job, Primitives, Tile},
    weights::Weights,
};
use alloc::{borrow::Cow, vec, vec::Vec};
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
        let shares = lane.integers(&sign, x.len())?;
        Ok(self.flat(shares))
    }

    fn relu(&mut self, x: &Secret, bits: u32, ring: u32) -> Result<Secret> {
        let half = self.lane().relu(&half(x), bits, ring)?;
        Ok(self.flat_pair(half))
    }

    fn relu_into_shares(&mut self, x: &Secret, bits: u32, from: u32, ring: u32) -> Result<Secret> {
        let shares = self.lane().relu_into_shares(&half(x), bits, from, ring)?;
        Ok(self.flat(shares))
    }

    fn widen(&mut self, x: &Secret, from: u32, ring: u32) -> Result<Secret> {
        let (lane, half) = (self.lane(), half(x));
        let shares = if from < ring {
            lane.carry_into_shares(Carried::widened(&half, from, ring))
        } else {
            lane.share(half.into_owned(), ring)
        }?;
        Ok(self.flat(shares))
    }

    fn widen_pair(&mut self, x: &Secret, from: u32, ring: u32) -> Result<Secret> {
        let half = self.lane().carry_into_pair(Carried::widened(&half(x), from, ring))?;
        Ok(self.flat_pair(half))
    }

    fn convolve(&mut self, x: &Secret, weights: &Weights, tile: &Tile, shift: u32, ring: u32) -> Result<Secret> {
        let (holder, shift) = (self.holder(), shift + tile.geometry.method.extra_bits());
        let lane = self.lane();
        let mut half = if weights.public {
            let parts: Vec<_> = x.parts[usize::from(x.holder == holder)..].iter().map(Vec::as_slice).collect();
            lane.publicly_weighted(&parts, &weights.filters[0], tile, ring + shift)?
        } else {
            (weights.holder == holder).then_some(()).ok_or(Error::ForeignShares)?;
            lane.weighted(slices(&x.parts), &weights.filters, tile, ring + shift)?
        };
        lane.shift_right(&mut half, 0, shift, ring);
        Ok(self.flat_pair(half))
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
