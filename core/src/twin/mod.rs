//! The cleartext twin: the servers' fixed-point arithmetic on plain values, with every range checked.
//!
//! It calibrates models, is the oracle in tests, and shows whether a computation fits its widths. It protects nothing.

use crate::{
    Distance, Error, Holder, Result, Secret, Sequential, Task, Workers,
    engine::{Group, Job, Primitives, Tile, Widening},
    span::Span,
    tiling::joined,
};
use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::{cmp::Reverse, convert::identity};
use malod_kernels::{convolve, gemm, map, unpatch, update};

/// The width of what can be truncated.
const PRODUCT_BITS: u32 = 62;

/// An [`Engine`](crate::Engine) on plain values. Where servers round at random, it rounds to the nearest; where they
/// would give a wrong answer, it gives [`Error::Overflow`]. Sums in matrix products and convolutions are checked
/// modulo 2^64, so one that wraps all the way back into range goes unnoticed.
///
/// ```
/// use malod_core::{Error, fixed::encode, ops, twin::Twin};
/// let mut twin = Twin::default();
/// let x = Twin::input(&[encode(-1.5), encode(300.0)]);
/// assert_eq!(Twin::values(&ops::relu(&mut twin, &x, 32)?)?, [0, encode(300.0)]);
/// assert!(matches!(ops::relu(&mut twin, &x, 24), Err(Error::Overflow { needed: 26, allowed: 24, .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Twin {
    workers: Arc<dyn Workers>,
    lanes: usize,
}

impl Default for Twin {
    /// A twin that works on the calling thread.
    fn default() -> Self {
        Self::new(Arc::new(Sequential), 1)
    }
}

impl Twin {
    /// A twin that gives `workers` up to `lanes` tasks at a time.
    pub fn new(workers: Arc<dyn Workers>, lanes: usize) -> Self {
        Self { workers, lanes: lanes.max(1) }
    }

    /// Plain values as a flat tensor of the twin's.
    pub fn input(values: &[u64]) -> Secret {
        flat(values.to_vec())
    }

    /// The values of a tensor of the twin's. Shares give [`Error::ForeignShares`].
    pub fn values(x: &Secret) -> Result<&[u64]> {
        x.expect_holder(Holder::Twin)?;
        Ok(&x.parts[0])
    }
}

impl Primitives for Twin {
    fn holder(&self) -> Holder {
        Holder::Twin
    }

    fn lanes(&self) -> usize {
        self.lanes
    }

    fn distance(&self) -> Distance {
        Distance::Near
    }

    fn parallel(&mut self, jobs: Vec<Job<'_>>) -> Result<()> {
        let mut lanes: Vec<_> = (0..self.lanes.min(jobs.len())).map(|_| (Vec::new(), Ok(()))).collect();
        jobs.into_iter().enumerate().for_each(|(index, job)| lanes[index % self.lanes].0.push(job));
        let tasks = lanes.iter_mut().map(|(jobs, outcome)| -> Task {
            let mut lane = Self { lanes: 1, ..self.clone() };
            Box::new(move || *outcome = jobs.drain(..).try_for_each(|job| job(&mut lane)))
        });
        self.workers.run(tasks.collect());
        lanes.into_iter().try_for_each(|(_, outcome)| outcome)
    }

    fn beside(&mut self, jobs: [Job<'_>; 2]) -> Result<()> {
        self.parallel(jobs.into())
    }

    fn multiply(&mut self, x: &Secret, y: &Secret, shift: u32) -> Result<Secret> {
        let (x, y) = (Self::values(x)?, Self::values(y)?);
        if shift > 0 {
            let products = x.iter().zip(y).map(|(&x, &y)| i128::from(x as i64) * i128::from(y as i64));
            let spread = products.fold(0, |spread, product| spread | (product ^ (product >> 127)));
            require("product", 129 - spread.leading_zeros(), PRODUCT_BITS)?;
        }
        Ok(flat(rounded("product", map([x, y], |[x, y]| x.wrapping_mul(y)), shift)?))
    }

    fn matmul(&mut self, x: &Secret, y: &Secret, [batch, m, k, n]: [usize; 4], shift: u32) -> Result<Secret> {
        let (x, y) = (Self::values(x)?, Self::values(y)?);
        let mut sums = vec![0; batch * m * n];
        for item in 0..batch {
            let out = &mut sums[item * m * n..][..m * n];
            gemm(&x[item * m * k..][..m * k], &y[item * k * n..][..k * n], out, [m, k, n]);
        }
        Ok(flat(rounded("matrix product", sums, shift)?))
    }

    fn truncate(&mut self, mut x: Span, shift: u32) -> Result<()> {
        rounded("truncation", x.read(identity), shift).map(|values| x.write(&[values]))
    }

    fn low_bits(&mut self, mut x: Span, bits: u32) -> Result<()> {
        x.write(&[x.read(|x| x & ((1 << bits) - 1))]);
        Ok(())
    }

    fn is_negative(&mut self, x: Span, bits: u32) -> Result<()> {
        apply("comparison", x, bits, |x| x >> 63)
    }

    fn rectify(&mut self, x: Span, bits: u32, Widening { from, .. }: Widening) -> Result<()> {
        apply("ReLU", x, bits.min(from), |x| (x as i64).max(0) as u64)
    }

    fn widen(&mut self, x: Span, Widening { from, ring }: Widening) -> Result<()> {
        apply("widening", x, if from < ring { from - 1 } else { u64::BITS }, identity)
    }

    fn convolve(&mut self, x: &Secret, tiles: &[Tile], shift: u32, ring: u32) -> Result<Secret> {
        let mut all = Vec::new();
        for tile @ Tile { weights, geometry, bands, columns } in tiles {
            let filter = weights.filter_for(Holder::Twin)?;
            let patches = convolve(geometry, &[Self::values(x)?], bands.clone(), filter, columns.clone());
            let mut sums = unpatch(geometry, bands.clone(), columns.len(), patches);
            round(&mut sums, tile.shift(shift));
            // Only the sum with a bias or a residual has to fit a narrow ring, and its reader checks that.
            checked("convolution", &sums, ring.max(32))?;
            all.push(sums);
        }
        Ok(flat(joined(all)))
    }

    fn top_k(&mut self, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret> {
        let table = Self::values(table)?;
        let width = groups.iter().map(|group| group.len).sum();
        let keys = checked("ranking", &table[..width], bits)?;
        let (mut chosen, mut start) = (Vec::new(), 0);
        for group in groups {
            let mut order: Vec<_> = (start..start + group.len).collect();
            order.sort_by_key(|&column| Reverse(keys[column] as i64));
            chosen.extend_from_slice(&order[..group.keep]);
            start += group.len;
        }
        Ok(flat(table.chunks(width.max(1)).flat_map(|row| chosen.iter().map(|&column| row[column])).collect()))
    }

    fn suppress(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret> {
        let mut margins = checked("suppression", Self::values(margins)?, bits)?.iter();
        let (mut kept, mut end) = (Self::values(valid)?.to_vec(), 0);
        for len in groups {
            end += len;
            for first in end - len..end {
                for (later, margin) in (first + 1..end).zip(&mut margins) {
                    kept[later] &= !(kept[first] & (margin >> 63));
                }
            }
        }
        Ok(flat(kept))
    }

    fn reveal(&mut self, x: &Secret) -> Result<Vec<u64>> {
        Ok(Self::values(x)?.to_vec())
    }

    fn agree(&mut self, _bytes: &[u8]) -> Result<()> {
        Ok(())
    }
}

fn flat(values: Vec<u64>) -> Secret {
    Secret { holder: Holder::Twin, shape: vec![values.len()], parts: vec![values] }
}

/// Gives `x` the results of `f`, if all its values are of `bits`.
fn apply(place: &str, mut x: Span, bits: u32, f: impl Fn(u64) -> u64) -> Result<()> {
    let values = x.read(identity);
    update(x.parts[0], [checked(place, &values, bits)?], |_, [value]| f(value));
    Ok(())
}

/// Divides by 2^shift, to the nearest.
fn round(values: &mut [u64], shift: u32) {
    let half = (1u64 << shift) >> 1;
    update(values, [], |value, []: [u64; 0]| (value.wrapping_add(half) as i64 >> shift) as u64);
}

/// [`round`], for values that a server would truncate.
fn rounded(place: &str, mut values: Vec<u64>, shift: u32) -> Result<Vec<u64>> {
    if shift > 0 {
        checked(place, &values, PRODUCT_BITS)?;
        round(&mut values, shift);
    }
    Ok(values)
}

/// The values, if all are of `bits`.
fn checked<'a>(place: &str, values: &'a [u64], bits: u32) -> Result<&'a [u64]> {
    let spread = values.iter().fold(0, |spread, &value| spread | (value ^ (value as i64 >> 63) as u64));
    require(place, 65 - spread.leading_zeros(), bits).map(|()| values)
}

fn require(place: &str, needed: u32, allowed: u32) -> Result<()> {
    if needed > allowed { Err(Error::Overflow { place: place.into(), needed, allowed }) } else { Ok(()) }
}
