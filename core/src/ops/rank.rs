//! Ranking by secret keys.

use super::{
    Group,
    basic::{check_operands, check_within},
};
use crate::{Engine, Result, Secret, error::ensure};

/// For each group of columns of a `[rows, columns]` table, the `keep` columns with the largest keys, best first.
///
/// Row 0 holds the keys, and the other rows travel with them. A tie goes to the earlier column. Groups lie side by
/// side, in the table and in the result.
///
/// - Range: keys of `bits`, from 2 to 40. Servers rank a wider key by its low bits, so it leaks nothing either.
/// - Error: none.
/// - Cost: one shuffle of the table, and O(len + keep log keep) comparisons a group. Their number, and that of the
///   rounds, is random and independent of the keys.
/// - Opens: the order of a secretly shuffled list of distinct keys, which is uniformly random.
pub fn top_k(engine: &mut dyn Engine, table: &Secret, groups: &[Group], bits: u32) -> Result<Secret> {
    check_operands(engine, &[table])?;
    check_within("the width", bits, 2..=40)?;
    let columns = groups.iter().fold(0, |sum, group| group.len.saturating_add(sum));
    let shape = table.shape();
    ensure!(matches!(*shape, [(1..), n] if n == columns), "expected a table of {columns} columns, not {shape:?}");
    ensure!(groups.iter().all(|group| group.keep <= group.len), "a group cannot keep more columns than it has");
    let most = 1u64 << (63 - bits);
    ensure!(groups.iter().all(|group| group.len as u64 <= most), "top-k ranks at most {most} keys of {bits} bits");
    let kept = [shape[0], groups.iter().map(|group| group.keep).sum()];
    if kept[1] == 0 {
        return Ok(Secret::zeros(table.holder(), &kept));
    }
    engine.top_k(table, groups, bits)?.reshape(&kept)
}
