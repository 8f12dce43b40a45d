//! Matrix transposition, a square of vectors at a time.

use crate::backend::{Backend, Kernel};
use crate::vector::{Vector, for_vectors};

/// Writes the transpose of `from`, whose rows have `width` words, to `to`, whose rows are `step` apart.
pub fn transpose(from: &[u64], width: usize, to: &mut [u64], step: usize) {
    let height = from.len() / width;
    assert!(height <= step && width * step == to.len());
    Backend::best().run(Transpose { from, to, shape: [height, width], step });
}

/// The checked arguments of [`transpose`].
pub struct Transpose<'a> {
    pub from: &'a [u64],
    pub to: &'a mut [u64],
    pub shape: [usize; 2],
    pub step: usize,
}

impl Kernel for Transpose<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { from, to, shape: [height, width], step } = self;
        // SAFETY: each square is cut to the shape.
        unsafe {
            for_vectors!(V, height, |y, rows| {
                for_vectors!(V, width, |x, columns| {
                    let mut square = [V::splat(0); 8];
                    for (i, row) in square[..rows].iter_mut().enumerate() {
                        *row = V::load(from.as_ptr().add((y + i) * width + x), columns);
                    }
                    for (i, column) in V::transpose(square)[..columns].iter().enumerate() {
                        column.store(to.as_mut_ptr().add((x + i) * step + y), rows);
                    }
                });
            });
        }
    }
}
