//! Weights, packed once in the order that the matrix product reads them.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use crate::Method;
use crate::backend::{Backend, Kernel};
use crate::transpose::transpose;
use crate::vector::{Line, Vector};
use crate::winograd::{POSITIONS, Transform, Weights};

/// The weights of a convolution or a linear layer.
#[derive(Clone)]
pub struct Filter {
    /// `[panel][term][column]`, with a narrower last panel.
    lines: Vec<Line>,
    /// Columns in a panel: as many as the matrix product holds in registers, which divides 32.
    pub(crate) panel: usize,
    /// A term for each word of a patch.
    pub(crate) terms: usize,
    pub(crate) outputs: usize,
    pub(crate) method: Method,
}

impl Filter {
    /// Packs weights laid out `[output][y][x][channel]`.
    pub fn new(weights: &[u64], outputs: usize, kernel: usize, channels: usize, method: Method) -> Self {
        let terms = kernel * kernel * channels;
        assert_eq!(weights.len(), outputs * terms, "the weights do not fit the shape");
        let rows = |columns: &Range<usize>| &weights[columns.start * terms..columns.end * terms];
        if method == Method::Direct {
            return Self::build(terms, outputs, method, |columns, panel| {
                transpose(rows(&columns), terms, panel, columns.len())
            });
        }
        assert_eq!(kernel, 3, "Winograd needs a 3x3 kernel");
        let mut plain = vec![0; terms * Backend::best().run(TileWidth)];
        Self::build(POSITIONS * channels, outputs, method, |columns, panel| {
            let plain = &mut plain[..terms * columns.len()];
            transpose(rows(&columns), terms, plain, columns.len());
            Backend::best().run(Spread { plain, panel });
        })
    }

    /// Packs a row-major matrix of `k` inputs by `n` outputs.
    pub fn from_matrix(matrix: &[u64], k: usize, n: usize) -> Self {
        assert_eq!(matrix.len(), k * n, "the weights do not fit the shape");
        Self::build(k, n, Method::Direct, |columns, panel| {
            for (to, row) in panel.chunks_exact_mut(columns.len()).zip(matrix.chunks_exact(n)) {
                to.copy_from_slice(&row[columns.clone()]);
            }
        })
    }

    fn build(terms: usize, outputs: usize, method: Method, mut fill: impl FnMut(Range<usize>, &mut [u64])) -> Self {
        assert!(terms > 0, "a filter needs an input");
        let (panel, mut lines) = (Backend::best().run(TileWidth), Vec::with_capacity((terms * outputs).div_ceil(8)));
        for start in (0..outputs).step_by(panel) {
            let end = outputs.min(start + panel);
            lines.resize((terms * end).div_ceil(8), Line::splat(0));
            fill(start..end, &mut bytemuck::cast_slice_mut(&mut lines)[terms * start..terms * end]);
        }
        Self { lines, panel, terms, outputs, method }
    }

    /// The panel that starts at `column`, from `term` on, and its width.
    pub(crate) fn panel(&self, column: usize, term: usize) -> (*const u64, usize) {
        let width = self.panel.min(self.outputs - column);
        (bytemuck::cast_slice(&self.lines)[column * self.terms + term * width..].as_ptr(), width)
    }
}

struct TileWidth;

impl Kernel for TileWidth {
    type Output = usize;

    #[inline(always)]
    unsafe fn run<V: Vector>(self) -> usize {
        V::TILE * V::LANES
    }
}

/// Spreads a panel's 9 positions over Winograd's 36.
struct Spread<'a> {
    plain: &'a [u64],
    panel: &'a mut [u64],
}

impl Kernel for Spread<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let len = self.plain.len() / 9;
        // SAFETY: the slices hold 9 and 36 times `len` words.
        unsafe { Weights::apply::<V>(self.plain.as_ptr(), self.panel[..POSITIONS * len].as_mut_ptr(), len) }
    }
}
