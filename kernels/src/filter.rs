//! Weights, packed once in the order that the matrix product reads them.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use crate::Method;
use crate::backend::{Backend, Kernel};
use crate::gemm::{DEPTH, Product};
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

    /// A filter of the same kind, from a row-major matrix with a row for each word of a patch. With Winograd's method,
    /// the rows stand for transformed words.
    pub fn like(&self, matrix: &[u64]) -> Self {
        Self { method: self.method, ..Self::from_matrix(matrix, self.terms, matrix.len() / self.terms) }
    }

    /// Weighted sums of some `columns`, which must start at a multiple of 32, as a matrix for [`like`](Self::like).
    /// `factors` has a row of `sums` words for each column. The result is right modulo 2^`ring`.
    pub fn combine(&self, columns: Range<usize>, factors: &[u64], sums: usize, ring: u32) -> Vec<u64> {
        assert!(columns.start.is_multiple_of(32) && columns.end <= self.outputs, "no such panel");
        assert_eq!(Some(factors.len()), columns.len().checked_mul(sums), "each column needs a factor for each sum");
        let (mut out, backend) = (vec![0; self.terms.strict_mul(sums)], Backend::best());
        for Block { terms, columns: at, words, ahead } in self.blocks(0..self.terms, columns.clone()) {
            let product = Product {
                a: words,
                b: (factors[(at.start - columns.start) * sums..].as_ptr(), sums),
                out: (out[terms.start * sums..].as_mut_ptr(), sums),
                shape: [terms.len(), at.len(), sums],
                accumulate: true,
                row_pairs: None,
                ahead,
            };
            backend.multiply(product, ring);
        }
        out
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

    /// Cuts some terms and columns into blocks, panel by panel for each [`DEPTH`] of terms.
    pub(crate) fn blocks(&self, terms: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = Block<'_>> {
        let words = |term: usize, column: usize| {
            let width = self.panel.min(self.outputs - column);
            let from = &bytemuck::cast_slice(&self.lines)[column * self.terms + term * width..];
            (&from[..DEPTH.min(self.terms - term) * width], width)
        };
        terms.clone().step_by(DEPTH).flat_map(move |term| {
            let (terms, columns) = (term..terms.end.min(term + DEPTH), columns.clone());
            columns.clone().step_by(self.panel).map(move |column| {
                let (end, (block, width)) = (columns.end.min(column + self.panel), words(term, column));
                let (ahead, _) = if end < columns.end { words(term, end) } else { words(terms.end, columns.start) };
                Block { terms: terms.clone(), columns: column..end, words: (block.as_ptr(), width), ahead }
            })
        })
    }
}

/// A part of one panel.
pub(crate) struct Block<'a> {
    pub terms: Range<usize>,
    pub columns: Range<usize>,
    /// Its first word, and the distance between its terms.
    pub words: (*const u64, usize),
    /// The words of the next block.
    pub ahead: &'a [u64],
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
        unsafe { Weights::apply::<V>((self.plain.as_ptr(), 3 * len), self.panel[..POSITIONS * len].as_mut_ptr(), len) }
    }
}
