//! Tables: tensors with a column for each box and a row for each of its properties.

use crate::{Engine, Result, Secret, engine::Group, ops};
use core::ops::Range;

/// Some rows of a table.
pub(super) fn rows(table: &Secret, rows: Range<usize>) -> Result<Secret> {
    let columns = table.shape()[1];
    table.slice(rows.start * columns..rows.end * columns).reshape(&[rows.len(), columns])
}

/// One row of a table, flat.
pub(super) fn row(table: &Secret, row: usize) -> Secret {
    let columns = table.shape()[1];
    table.slice(row * columns..(row + 1) * columns)
}

/// A table of these rows and tables. The first must be one row.
pub(super) fn stack(pieces: &[&Secret]) -> Result<Secret> {
    let (all, columns) = (Secret::concat(pieces)?, pieces[0].len());
    let rows = all.len() / columns;
    all.reshape(&[rows, columns])
}

/// Zeroes the columns whose flag is 0, and appends the flags as a row.
pub(super) fn keep(engine: &mut dyn Engine, table: &Secret, flags: &Secret) -> Result<Secret> {
    let (rows, columns) = (table.shape()[0], table.shape()[1]);
    let kept = ops::multiply(engine, table, &flags.gather(table.shape(), |index| index % columns)?, 0)?;
    Secret::concat(&[&kept, flags])?.reshape(&[rows + 1, columns])
}

/// The `keep` columns with the largest first row, which is of `bits`, best first.
pub(super) fn best(engine: &mut dyn Engine, table: &Secret, keep: usize, bits: u32) -> Result<Secret> {
    ops::top_k(engine, table, &[Group { len: table.shape()[1], keep }], bits)
}
