//! Terms to pair form in half the bytes: a server sends its mate the sum of its two straddling terms.
//!
//! No second server knows that sum, but each server of the other pair knows one of its terms. So they vouch with
//! random subset sums, which add up to those of the message. `docs/security.md` has the argument.

use super::{
    jmp::Lane,
    ring::{Ring, Terms, low_mask},
};
use crate::{Message, Result, ServerId};
use alloc::{vec, vec::Vec};
use bytemuck::cast_slice;
use core::ops::Range;
use malod_kernels::{ROW_BYTES, SUBSETS, subset_sums, update};

/// The values that each pair sends for, so that all four servers send alike.
fn parts(len: usize) -> [Range<usize>; 2] {
    [0..len / 2, len / 2..len]
}

impl Lane {
    /// [`Self::pair_up`] for long terms.
    pub fn pair_up_summed<R: Ring>(&mut self, terms: Terms<R>, ring: u32) -> Result<Vec<R>> {
        let Terms([mut half, mut first, second]) = terms;
        if half.is_empty() {
            half = vec![R::zeroed(); first.len()];
        }
        let (width, row) = (R::wire(ring), ROW_BYTES / size_of::<R>());
        // All holders of a half keep just the bits that are sent, so that they agree on its whole word.
        let sent = low_mask(8 * width as u32);
        let cut = |value: R| R::narrow(value.word() & sent);
        let [own, mate, near, far] = [0, 1, 2, 3].map(|offset| self.id.index() ^ offset);
        let part = |sender: usize| parts(first.len())[sender / 2].clone();
        let (ours, theirs) = (part(own), part(near));

        // For each sender: what hides its sum from its mate, and the other pair adds back; the subsets; and what hides
        // each voucher from the mate, and cancels in their sum.
        let masks = ServerId::ALL.map(|sender| self.keys.reserve(sender ^ 1));
        let subsets =
            ServerId::ALL.map(|sender| self.keys.draw::<u64>(sender, part(sender.index()).len().div_ceil(row)));
        let pads = ServerId::ALL.map(|sender| self.keys.draw::<R>(sender ^ 1, SUBSETS * row));
        let sums_of = |values: &[R], sender: usize| subset_sums(values, cast_slice(&subsets[sender]), R::add);

        let [message, near_term] = first.get_disjoint_mut([ours.clone(), theirs.clone()]).expect("parts are disjoint");
        let [our_half, their_half] = half.get_disjoint_mut([ours.clone(), theirs.clone()]).expect("parts are disjoint");
        self.keys.stream::<R>(masks[own], ours.len(), |at, mask| {
            let other = &second[ours.clone()][at.clone()];
            update(&mut message[at.clone()], [other, mask], |term, [other, mask]| cut(term.add(other).sub(mask)));
            update(&mut our_half[at.clone()], [&message[at]], |half, [message]| half.add(message));
        });
        self.keys.stream::<R>(masks[near], theirs.len(), |at, mask| {
            update(&mut near_term[at.clone()], [mask], |term, [mask]| term.sub(mask));
            update(&mut their_half[at], [mask], |half, [mask]| half.add(mask));
        });
        self.keys.stream::<R>(masks[far], theirs.len(), |at, mask| {
            update(&mut their_half[at], [mask], |half, [mask]| half.add(mask));
        });
        let (mut for_near, mut for_far) = (sums_of(near_term, near), sums_of(&second[theirs], far));
        update(&mut for_near, [&pads[near][..]], |sum, [pad]| sum.sub(pad));
        update(&mut for_far, [&pads[far][..]], |sum, [pad]| sum.add(pad));

        let accept = |message: &[R], vouched: Vec<R>| {
            let differences = sums_of(message, mate).into_iter().zip(vouched).map(|(a, b)| cut(a.sub(b)).word());
            differences.fold(0, |any, difference| any | difference) == 0
        };
        let round = self.round(Message::Summed);
        let received = round.pass_to_mates(message, ours.len(), [&for_far, &for_near], width, accept)?;
        update(our_half, [&received[..]], |half, [received]| half.add(received));
        Ok(half)
    }
}
