//! Operations on shares.

mod basic;
pub(crate) mod maths;
pub(crate) mod tiles;

pub(crate) use basic::{check_operands, clamp_each};
pub use basic::{clamp, is_negative, low_bits, matmul, multiply, relu, select, truncate};
pub use maths::{ceil, exp, floor, reciprocal, sigmoid, softmax};
