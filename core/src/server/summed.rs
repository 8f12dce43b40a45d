//! Terms to pair form in half the bytes: a server sends its mate the sum of its two straddling terms.
//!
//! No second server knows that sum, but each server of the other pair knows one of its terms. So they vouch with
//! random subset sums, which add up to those of the message. `docs/security.md` has the argument.

use super::{
    jmp::Lane,
    keys::{HiddenFrom, Keys, Mask},
    ring::{Ring, Terms},
};
use crate::{Message, Result};
use alloc::{vec, vec::Vec};
use bytemuck::cast_slice;
use core::ops::Range;
use malod_kernels::{ROW_BYTES, SUBSETS, SubsetSums, extend, from_plane, map, update};

/// The values that each pair sends for, so that all four servers send alike. Each part starts at a whole word of bits.
pub fn parts(len: usize) -> [Range<usize>; 2] {
    let middle = (len / 2).next_multiple_of(64).min(len);
    [0..middle, middle..len]
}

/// What a server knows of a value's terms, a piece at a time. Both methods append to this server's `half`.
pub trait Summands<R> {
    /// In this pair's part: appends the pair's own term, and replaces the mask by the straddling terms less it.
    fn send(&self, keys: &Keys, at: Range<usize>, half: &mut Vec<R>, mask: &mut [R]);

    /// In the other part: appends the pair's own term plus the masks of the senders two and three away, and turns each
    /// mask into what this server knows of that sender's message, as its mate checks it.
    fn vouch(&self, keys: &Keys, at: Range<usize>, half: &mut Vec<R>, masks: [&mut [R]; 2]);
}

impl<R: Ring> Summands<R> for Terms<R> {
    fn send(&self, _: &Keys, at: Range<usize>, half: &mut Vec<R>, mask: &mut [R]) {
        let [own, near, far] = self.0.each_ref().map(|term| &term[at.clone()]);
        half.extend_from_slice(own);
        update(mask, [near, far], |mask, [near, far]| near.add(far).sub(mask));
    }

    fn vouch(&self, _: &Keys, at: Range<usize>, half: &mut Vec<R>, [near_mask, far_mask]: [&mut [R]; 2]) {
        let [own, near, far] = self.0.each_ref().map(|term| &term[at.clone()]);
        extend(half, [own, near_mask, far_mask], |[own, near, far]| own.add(near).add(far));
        update(near_mask, [near], |mask, [term]| term.sub(mask));
        far_mask.copy_from_slice(far);
    }
}

impl Lane {
    /// Pair form of `len` values. The check negates those of this pair's part that are set in the plane of `flips`.
    pub fn sum_up<R: Ring>(
        &mut self,
        summands: impl Summands<R>,
        len: usize,
        ring: u32,
        flips: Option<&[u64]>,
    ) -> Result<Vec<R>> {
        let (id, parts, width) = (self.id, parts(len), R::wire(ring));
        let (ours, voucher_len) = (parts[id.pair()].clone(), SUBSETS * ROW_BYTES / size_of::<R>());
        // For each sender: what hides its sum from its mate, and the other pair adds back; the subsets; and what hides
        // each voucher from the mate, and cancels in their sum.
        let [masks, subsets, pads] = [HiddenFrom::Mate, HiddenFrom::Sender, HiddenFrom::Mate]
            .map(|hidden_from| self.keys.reserve_by_sender(hidden_from));

        let (mut round, mut half) = (self.mate_round(Message::Summed), Vec::with_capacity(len));
        for (pair, part) in parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty()) {
            if pair == id.pair() {
                for at in R::pieces(part) {
                    let mut message = round.keys().piece::<R>(masks.of(0), at.clone());
                    summands.send(round.keys(), at.clone(), &mut half, &mut message);
                    update(&mut half[at], [&message[..]], move |half, [message]| half.add(message.as_sent(ring)));
                    round.send(1, &message, width);
                }
                continue;
            }
            let mut sums = [2, 3].map(|_| SubsetSums::new(R::add));
            for at in R::pieces(part) {
                let mut known = [2, 3].map(|sender| round.keys().piece::<R>(masks.of(sender), at.clone()));
                summands.vouch(round.keys(), at.clone(), &mut half, known.each_mut().map(|mask| &mut mask[..]));
                for ((sender, known), sums) in (2..).zip(known).zip(&mut sums) {
                    sums.add(&known, cast_slice(&choices::<R>(round.keys(), subsets.of(sender), &at)));
                }
            }
            for (sender, sums) in [2, 3].into_iter().zip(sums) {
                let pad = round.keys().piece::<R>(pads.of(sender), 0..voucher_len);
                let padded = |[sum, pad]: [R; 2]| if sender == 2 { sum.sub(pad) } else { sum.add(pad) };
                round.send(sender ^ 1, &map([&sums.finish()[..], &pad], padded), width);
            }
        }
        // That frees the last round's messages, whose buffers this one reuses.
        drop(summands);

        let voucher_len = if ours.is_empty() { 0 } else { voucher_len };
        let [message, near, far] =
            [(1, ours.len()), (2, voucher_len), (3, voucher_len)].map(|(offset, len)| round.expect(offset, len, width));
        let mut halves = round.finish(vec![half], |keys, received| {
            let mut sums = SubsetSums::new(R::add);
            for at in R::pieces(ours.clone()) {
                let mut message = received.add(&message, at.start - ours.start..at.end - ours.start, 0, at.start);
                if let Some(flips) = flips.map(|flips| bits::<R>(flips, ours.start, &at)) {
                    update(&mut message, [&flips[..]], |value, [flip]| value.flipped(flip));
                }
                sums.add(&message, cast_slice(&choices::<R>(keys, subsets.of(1), &at)));
            }
            let [near, far] = [&near, &far].map(|voucher| received.read(voucher));
            let differences =
                map([&sums.finish()[..voucher_len], &near, &far], |[sum, a, b]| sum.sub(a).sub(b).as_sent(ring));
            differences.iter().fold(0, |any, difference| any | difference.word())
        })?;
        Ok(halves.remove(0))
    }
}

/// Which subsets each row of a piece joins.
fn choices<R: Ring>(keys: &Keys, subsets: Mask, at: &Range<usize>) -> Vec<u64> {
    let row = ROW_BYTES / size_of::<R>();
    keys.piece(subsets, at.start / row..at.end.div_ceil(row))
}

/// A piece of a plane that begins at value `first`, with each bit as 0 or 1.
pub fn bits<R: Ring>(plane: &[u64], first: usize, at: &Range<usize>) -> Vec<R> {
    from_plane(&plane[(at.start - first) / 64..], at.len())
}
