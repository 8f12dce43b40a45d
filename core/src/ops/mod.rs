//! Operations on shares.

mod basic;
pub(crate) mod layers;
mod maps;
pub(crate) mod maths;
pub(crate) mod tiles;

pub(crate) use basic::{check_operands, clamp_each};
pub use basic::{clamp, is_negative, low_bits, matmul, multiply, relu, select, truncate};
pub use layers::Pool;
pub use maps::{convolve, linear, max_pool, nearest};
pub use maths::{ceil, exp, floor, reciprocal, sigmoid, softmax};
