//! Runs work on tiles, across the lanes, and joins the results.

use crate::{
    Distance, Engine, Error, Holder, Result, Secret,
    engine::{Job, Widening},
    span::Span,
    tiling::split,
};
use alloc::{borrow::Cow, boxed::Box, vec::Vec};
use core::{mem, ops::Range};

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
    let ranges = tiles.iter().scan(0, |end, (_, len)| Some(mem::replace(end, *end + len)..*end)).collect::<Vec<_>>();
    let spans = result.spans(None, false, ranges.into_iter()).zip(tiles);
    across(engine, spans, |engine, (mut span, (tile, _))| {
        let piece = work(engine, tile)?;
        piece.expect_holder(holder).map(|()| span.write(&piece.parts))
    })?;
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

/// Runs `work` on each tile, across the lanes.
pub(crate) fn across<T: Send>(
    engine: &mut dyn Engine,
    tiles: impl IntoIterator<Item = T>,
    work: impl Fn(&mut dyn Engine, T) -> Result<()> + Sync,
) -> Result<()> {
    let work = &work;
    engine.parallel(tiles.into_iter().map(|tile| -> Job { Box::new(move |engine| work(engine, tile)) }).collect())
}

/// Overwrites `out`, which has the form that `shares` says, with `step` of `source` or of itself, across the lanes.
pub(crate) fn overwrite(
    engine: &mut dyn Engine,
    out: &mut Secret,
    source: Option<&Secret>,
    shares: bool,
    step: impl Fn(&mut dyn Engine, Span) -> Result<()> + Sync,
) -> Result<()> {
    let tiles = split(engine.lanes(), out.len(), 1);
    across(engine, out.spans(source, shares, tiles), step)
}

/// `step` of either form, as shares or in pair form. The result takes the place of an owned `x` of its own form.
pub(crate) fn rewrite(
    engine: &mut dyn Engine,
    x: Cow<Secret>,
    shares: bool,
    step: impl Fn(&mut dyn Engine, Span) -> Result<()> + Sync,
) -> Result<Secret> {
    let holder = holder_of(engine, shares);
    let (mut out, source) = match x {
        Cow::Owned(x) if x.holder() == holder => (x, None),
        x => (Secret::zeros(holder, x.shape()), Some(x)),
    };
    overwrite(engine, &mut out, source.as_deref(), shares, step)?;
    Ok(out)
}

/// [`rewrite`] for what is a tile already, and is not cut again.
pub(crate) fn rewrite_tile(
    engine: &mut dyn Engine,
    x: &Secret,
    shares: bool,
    step: impl FnOnce(&mut dyn Engine, Span) -> Result<()>,
) -> Result<Secret> {
    let mut out = Secret::zeros(holder_of(engine, shares), x.shape());
    step(engine, out.span(Some(x), shares))?;
    Ok(out)
}

/// max(x, 0) of a tile in pair form, of `bits`, in its own `ring`.
pub(crate) fn ramp(engine: &mut dyn Engine, mut x: Secret, bits: u32, ring: u32) -> Result<Secret> {
    engine.rectify(x.span(None, false), bits, Widening { from: ring, ring })?;
    Ok(x)
}

/// The result of `work`, which sends nothing, on each item, across the lanes.
pub(crate) fn each<I: Send, T: Send>(
    engine: &mut dyn Engine,
    items: impl Iterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Result<Vec<T>> {
    let mut slots: Vec<_> = items.map(|item| (Some(item), None)).collect();
    across(engine, &mut slots, |_, (item, result)| {
        *result = item.take().map(&work);
        Ok(())
    })?;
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

/// The holder of this engine's shares, or of its pair form.
pub(crate) fn holder_of(engine: &dyn Engine, shares: bool) -> Holder {
    match engine.holder() {
        Holder::Server(id) if !shares => Holder::Pair(id),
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
