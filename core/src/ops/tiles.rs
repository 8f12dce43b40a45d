//! Runs work on tiles, across the lanes, and joins the results.

use crate::{Distance, Engine, Error, Holder, Result, Secret, engine::Job, tiling::split};
use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

/// Runs `work` on each tile, across the lanes, and lays the results one after another in a tensor of `shape`.
///
/// Each tile comes with the length of its result, and `holder` is the form that `work` gives.
pub(crate) fn fill<T: Send>(
    engine: &mut dyn Engine,
    holder: Holder,
    shape: &[usize],
    tiles: impl IntoIterator<Item = (T, usize)>,
    work: impl Fn(&mut dyn Engine, T) -> Result<Secret> + Sync,
) -> Result<Secret> {
    let mut tiles: Vec<_> = tiles.into_iter().filter(|(_, len)| *len > 0).collect();
    if tiles.len() == 1 {
        return work(engine, tiles.remove(0).0)?.reshape(shape);
    }
    if engine.lanes() == 1 {
        // Tiles that come in order need no zeros to overwrite.
        let mut parts: Vec<_> = (0..holder.parts()).map(|_| Vec::with_capacity(shape.iter().product())).collect();
        for (tile, len) in tiles {
            let piece = work(engine, tile)?.reshape(&[len])?;
            piece.expect_holder(holder)?;
            parts.iter_mut().zip(&piece.parts).for_each(|(whole, part)| whole.extend_from_slice(part));
        }
        return Ok(Secret { holder, shape: shape.to_vec(), parts });
    }
    let mut result = Secret::zeros(holder, shape);
    let mut rest: Vec<_> = result.parts.iter_mut().map(Vec::as_mut_slice).collect();
    let work = &work;
    let jobs = tiles.into_iter().map(|(tile, len)| -> Job {
        let targets: Vec<_> = rest.iter_mut().map(|part| part.split_off_mut(..len).expect("tiles fit")).collect();
        Box::new(move |engine| {
            let piece = work(engine, tile)?;
            piece.expect_holder(holder)?;
            targets.into_iter().zip(&piece.parts).for_each(|(target, part)| target.copy_from_slice(part));
            Ok(())
        })
    });
    engine.parallel(jobs.collect())?;
    Ok(result)
}

/// Shares of `shape`, from `work` on flat ranges of it.
pub(crate) fn elementwise(
    engine: &mut dyn Engine,
    shape: &[usize],
    work: impl Fn(&mut dyn Engine, Range<usize>) -> Result<Secret> + Sync,
) -> Result<Secret> {
    let tiles = split(engine.lanes(), shape.iter().product(), 1).map(|range| (range.clone(), range.len()));
    let holder = engine.holder();
    fill(engine, holder, shape, tiles, work)
}

/// The result of `work`, which sends nothing, on each item, across the lanes.
pub(crate) fn each<I: Send, T: Send>(
    engine: &mut dyn Engine,
    items: impl Iterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Result<Vec<T>> {
    let (mut slots, work): (Vec<_>, _) = (items.map(|item| (Some(item), None)).collect(), &work);
    let jobs = slots.iter_mut().map(|(item, result)| -> Job {
        Box::new(move |_| {
            *result = item.take().map(work);
            Ok(())
        })
    });
    engine.parallel(jobs.collect())?;
    Ok(slots.into_iter().flat_map(|(_, result)| result).collect())
}

/// The results of two independent computations. Far servers run them in the same rounds, the `small` one on one lane.
pub(crate) fn both<A: Send, B: Send>(
    engine: &mut dyn Engine,
    large: impl FnOnce(&mut dyn Engine) -> Result<A> + Send,
    small: impl FnOnce(&mut dyn Engine) -> Result<B> + Send,
) -> Result<(A, B)> {
    if engine.distance() == Distance::Near || engine.lanes() == 1 {
        return Ok((large(engine)?, small(engine)?));
    }
    let (mut first, mut second) = (None, None);
    engine.beside([
        Box::new(|engine| large(engine).map(|result| first = Some(result))),
        Box::new(|engine| small(engine).map(|result| second = Some(result))),
    ])?;
    first.zip(second).ok_or(Error::Aborted)
}

/// The holder of this engine's pair form.
pub(crate) fn pair_holder(engine: &dyn Engine) -> Holder {
    match engine.holder() {
        Holder::Server(id) => Holder::Pair(id),
        holder => holder,
    }
}

/// `count` runs of `len` values; run i starts at flat index `start(i)`, and must lie inside `x`.
pub(crate) fn runs(x: &Secret, count: usize, len: usize, start: impl Fn(usize) -> usize) -> Secret {
    x.linear(&[count, len], |part| {
        let mut picked = Vec::with_capacity(count * len);
        (0..count).for_each(|run| picked.extend_from_slice(&part[start(run)..][..len]));
        picked
    })
}
