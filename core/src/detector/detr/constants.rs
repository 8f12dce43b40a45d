//! The public tensors that DETR starts from.

use crate::{
    Holder, Secret,
    fixed::{ONE, encode},
};
use core::f64::consts::TAU;

/// The longest wavelength of the position codes, in sides of the map.
const TEMPERATURE: f64 = 10_000.0;

/// A public map, `[row][column][channel]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    /// All zero.
    Zeros,
    /// One in channel i of cell i.
    Identity,
    /// Sines and cosines of each cell's row in the first half of the channels, and of its column in the second.
    Positions,
}

impl Constant {
    pub(in crate::detector) fn tensor(self, holder: Holder, shape: &[usize]) -> Secret {
        let (rows, columns, channels) = (shape[0], shape[1], shape[2]);
        Secret::public(holder, shape, |index| {
            let (cell, channel, half) = (index / channels, index % channels, channels / 2);
            match self {
                Self::Zeros => 0,
                Self::Identity => ONE * u64::from(cell == channel),
                Self::Positions if channel < half => position(cell / columns, rows, channel, half),
                Self::Positions => position(cell % columns, columns, channel - half, half),
            }
        })
    }
}

/// `libm` gives the same bits on every machine, as servers need.
fn position(place: usize, side: usize, channel: usize, channels: usize) -> u64 {
    let wavelength = libm::pow(TEMPERATURE, (channel & !1) as f64 / channels as f64);
    let angle = (place + 1) as f64 / (side as f64 + 1e-6) * TAU / wavelength;
    encode(if channel.is_multiple_of(2) { libm::sin(angle) } else { libm::cos(angle) })
}
