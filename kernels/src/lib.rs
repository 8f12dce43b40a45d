//! Arithmetic modulo 2^64 on slices: matrix products, convolution, interpolation, bit transposes and hashes.
//!
//! Each kernel is written once and compiled for every [`Backend`]; the best one that the CPU has is chosen at run time.
//! Matrices are row-major and maps are laid out `[image][y][x][channel]`. Shapes are the caller's own, never a peer's,
//! so a slice of the wrong length is a bug and panics.
#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod backend;
mod bytes;
mod check;
mod convolve;
mod elementwise;
mod filter;
mod gemm;
mod geometry;
mod hash;
mod planes;
mod project;
mod reference;
mod resize;
#[cfg(test)]
mod tests;
mod transpose;
mod vector;
mod winograd;

pub use backend::{Backend, FAST_RING};
pub use bytes::{counters, pack, unpack};
pub use check::self_check;
pub use convolve::{convolve, convolve_with, unpatch};
pub use elementwise::{extend, map, update, zip};
pub use filter::Filter;
pub use gemm::gemm;
pub use geometry::{Geometry, Method};
pub use hash::{NH_WORDS, NhKey, ROW_BYTES, SUBSETS, SubsetSums, nh};
pub use planes::{from_plane, to_plane, to_planes};
pub use project::project;
pub use resize::{bilinear, nearest};
