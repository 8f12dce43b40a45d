//! Operations on shares, to compose into a computation of your own.
//!
//! All four servers must call the same operations, with the same shapes and parameters, in the same order. Each
//! operation takes any [`Engine`](crate::Engine): try yours on the [`Twin`](crate::twin::Twin) first, which reports a
//! value out of range. Servers cannot see one; they give a wrong answer, and still learn nothing.
//!
//! Numbers are in [fixed point](crate::fixed) unless an operation says otherwise. A value *of `bits`* is a word in
//! [-2^(bits-1), 2^(bits-1)), so 32 bits hold fixed-point numbers below 2^15. Sums, public factors and rearrangements
//! send nothing, and are methods of [`Secret`](crate::Secret). Rounds hardly depend on a tensor's size, so give
//! independent work to one call.
//!
//! A wrong shape or parameter gives [`Error::Invalid`](crate::Error::Invalid), and another server's shares give
//! [`Error::ForeignShares`](crate::Error::ForeignShares).
//!
//! ```
//! use malod_core::{Engine, Result, Secret, client, fixed, ops, rand_core::SeedableRng, twin::Twin};
//!
//! /// x * sigmoid(x).
//! fn swish(engine: &mut dyn Engine, x: &Secret) -> Result<Secret> {
//!     let gate = ops::sigmoid(engine, x)?;
//!     ops::multiply(engine, x, &gate, fixed::FRACTION)
//! }
//!
//! let values = [-1.0, 2.0].map(fixed::encode);
//! swish(&mut Twin::default(), &Twin::input(&values))?;
//!
//! # let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(0);
//! let parcels = client::share(&values, 8, &mut rng);
//! let outputs = malod_trial::run_servers(0, 1, |server| {
//!     let x = server.input(&parcels[server.id().index()])?;
//!     let y = swish(server, &x)?;
//!     server.output(&y)
//! });
//! let opened = client::open(outputs.each_ref().map(|output| output.as_deref().ok()), 2)?;
//! assert!((fixed::decode(opened.values[0]) + 0.2689).abs() < 1e-3);
//! assert!((fixed::decode(opened.values[1]) - 1.7616).abs() < 1e-3);
//! # Ok::<(), malod_core::Error>(())
//! ```

pub(crate) mod attention;
mod basic;
mod boxes;
mod exp;
pub(crate) mod layers;
mod maps;
pub(crate) mod maths;
mod nms;
mod norm;
mod rank;
mod roi;
pub(crate) mod tiles;

pub use crate::engine::Group;
pub use attention::attention;
pub use basic::{clamp, is_negative, low_bits, matmul, multiply, relu, relu_in_place, select, truncate};
pub use boxes::{BOX_UNIT, MAX_SIDE, clip_boxes, decode_boxes, encode_coordinate, large_enough};
pub use exp::exp;
pub use layers::Pool;
pub use malod_kernels::Method;
pub use maps::{Filters, convolve, linear, max_pool, nearest};
pub use maths::{ceil, floor, reciprocal, sigmoid, softmax};
pub(crate) use nms::Overlaps;
pub use nms::{nms, nms_by_class, nms_revealing};
pub use norm::{layer_norm, rsqrt};
pub use rank::top_k;
pub use roi::{Pooling, bilinear_revealing, roi_align, roi_align_revealing};
