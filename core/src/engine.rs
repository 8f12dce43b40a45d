//! The few steps that need talking. All else is written once, above them.

use crate::{Distance, Holder, Result, Secret, span::Span, weights::Weights};
use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;
use malod_kernels::Geometry;

/// Whatever can run [`ops`](crate::ops) and plans: a server, the cleartext twin or the cost model.
///
/// Only `ops` reaches its steps, after checking their operands:
///
/// ```compile_fail
/// fn peek(engine: &mut dyn malod_core::Engine, x: &malod_core::Secret) {
///     engine.reveal(x);
/// }
/// ```
#[expect(private_bounds)]
pub trait Engine: Primitives {}

impl<P: Primitives> Engine for P {}

impl dyn Engine + '_ {
    /// A tensor that everyone knows, from each flat index to its value.
    pub fn constant(&self, shape: &[usize], value: impl Fn(usize) -> u64) -> Secret {
        Secret::public(self.holder(), shape, value)
    }
}

/// Work that does not depend on its siblings.
pub type Job<'a> = Box<dyn FnOnce(&mut dyn Engine) -> Result<()> + Send + 'a>;

/// The steps that each engine implements in its own way. They work on one lane, on inputs of tile size, and trust
/// their caller for shapes and holders. Results are flat. A [`Span`] has its input in either form, and says which form
/// its result takes.
///
/// "Either form" is shares or pair form; "pair form" is the plain holder for the twin and the cost model. A value
/// "in `ring`" is right modulo 2^ring only. A value "of `bits`" lies in [-2^(bits-1), 2^(bits-1)).
pub(crate) trait Primitives: Send {
    /// The holder of this engine's shares.
    fn holder(&self) -> Holder;

    /// How many jobs [`Self::parallel`] runs at once.
    fn lanes(&self) -> usize;

    /// How far apart the servers are.
    fn distance(&self) -> Distance;

    /// Runs job j on lane j mod `lanes`, as a one-lane engine.
    fn parallel(&mut self, jobs: Vec<Job<'_>>) -> Result<()>;

    /// Runs the second job on the last lane, and the first on all the others. There must be two lanes or more.
    fn beside(&mut self, jobs: [Job<'_>; 2]) -> Result<()>;

    /// Element-wise products of shares, divided by 2^shift. Products must be of 62 bits unless `shift` is 0.
    fn multiply(&mut self, x: &Secret, y: &Secret, shift: u32) -> Result<Secret>;

    /// `batch` products of an m x k by a k x n matrix of shares, divided by 2^shift as in [`Self::multiply`].
    fn matmul(&mut self, x: &Secret, y: &Secret, batch_m_k_n: [usize; 4], shift: u32) -> Result<Secret>;

    /// x, of 62 bits, divided by 2^shift (1 to 60). Servers round at random, the twin to the nearest.
    fn truncate(&mut self, x: Span, shift: u32) -> Result<()>;

    /// Exactly x mod 2^bits (1 to 63), whatever x is, in a ring of `bits` or more.
    fn low_bits(&mut self, x: Span, bits: u32) -> Result<()>;

    /// The integer 1 where x < 0, else 0. x is of `bits` (2 to 64).
    fn is_negative(&mut self, x: Span, bits: u32) -> Result<()>;

    /// max(x, 0), exactly, in another ring. x is of `bits`, in a ring at least as wide.
    fn rectify(&mut self, x: Span, bits: u32, widening: Widening) -> Result<()>;

    /// Moves x to another ring. If that is wider, x must be of `from` - 1 bits.
    fn widen(&mut self, x: Span, widening: Widening) -> Result<()>;

    /// Tiles of convolutions of `x`, one after another, each laid out as `[pixel][column]` and divided by
    /// 2^(shift + the method's extra bits). It gives pair form in `ring`, from either form and weights in a ring
    /// wider by the bits divided out. The narrower the ring, the cheaper. Secret weights take one round for all tiles.
    fn convolve(&mut self, x: &Secret, tiles: &[Tile], shift: u32, ring: u32) -> Result<Secret>;

    /// For each `Group`, the columns of the `keep` largest keys, best first; a tie goes to the earlier column.
    /// `table` holds shares as `[row][column]`, and row 0 is the keys, of `bits` (at most 40). Groups lie side by
    /// side in both tables. Uses every lane.
    fn top_k(&mut self, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret>;

    /// The greedy pass of NMS over groups of the given sizes, side by side: the integer 1 for each box kept, else 0.
    /// `valid` is 1 or 0 for each box. `margins`, of `bits`, is negative where box i suppresses box j, and lists,
    /// group by group, for each i every j > i. Uses every lane.
    fn suppress(&mut self, margins: &Secret, bits: u32, valid: &Secret, groups: &[usize]) -> Result<Secret>;

    /// Opens shares to all four servers. The cost model gives zeros.
    fn reveal(&mut self, x: &Secret) -> Result<Vec<u64>>;

    /// Checks that all four servers hold the same public bytes.
    fn agree(&mut self, bytes: &[u8]) -> Result<()>;
}

/// A block of a convolution's output.
pub struct Tile<'a> {
    pub weights: &'a Weights,
    pub geometry: Geometry,
    pub bands: Range<usize>,
    pub columns: Range<usize>,
}

impl Tile<'_> {
    /// The bits that are divided out of its product.
    pub(crate) fn shift(&self, shift: u32) -> u32 {
        shift + self.geometry.method.extra_bits()
    }

    /// The patches in some bands.
    pub(crate) fn patches(&self, bands: &Range<usize>) -> usize {
        bands.len() * self.geometry.patches_per_band()
    }

    /// The outputs of each patch.
    pub(crate) fn patch_outputs(&self) -> usize {
        self.geometry.pixels_per_patch() * self.columns.len()
    }
}

/// A move from one ring to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Widening {
    pub from: u32,
    pub ring: u32,
}

impl Widening {
    /// To all 64 bits.
    pub const fn whole(from: u32) -> Self {
        Self { from, ring: 64 }
    }
}

/// Columns that are ranked together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// How many there are.
    pub len: usize,
    /// How many to keep: at most `len`.
    pub keep: usize,
}
