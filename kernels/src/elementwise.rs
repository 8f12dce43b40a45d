//! Element-by-element loops, compiled around the caller's closure.

use alloc::vec::Vec;

use crate::backend::vectorised;

/// Applies `f` across slices of one length.
#[inline]
pub fn map<T: Copy, U, const N: usize>(inputs: [&[T]; N], f: impl Fn([T; N]) -> U) -> Vec<U> {
    let mut out = Vec::with_capacity(inputs[0].len());
    extend(&mut out, inputs, f);
    out
}

/// Appends what [`map`] gives to `out`.
#[inline]
pub fn extend<T: Copy, U, const N: usize>(out: &mut Vec<U>, inputs: [&[T]; N], f: impl Fn([T; N]) -> U) {
    let len = inputs[0].len();
    out.reserve(len);
    visit(
        &mut out.spare_capacity_mut()[..len],
        inputs,
        #[inline(always)]
        move |slot, values| {
            slot.write(f(values));
        },
    );
    // SAFETY: `visit` wrote each of these elements.
    unsafe { out.set_len(out.len() + len) };
}

/// Sets each element of `out` to `f` of the matching elements of two slices of different types.
#[inline]
pub fn zip<A: Copy, B: Copy, U>(out: &mut [U], first: &[A], second: &[B], f: impl Fn(A, B) -> U) {
    assert!(first.len() == out.len() && second.len() == out.len(), "slices differ in length");
    vectorised(
        #[inline(always)]
        move || {
            for ((slot, &a), &b) in out.iter_mut().zip(first).zip(second) {
                *slot = f(a, b);
            }
        },
    );
}

/// Replaces each element of `out` by `f` of it and of the matching inputs.
#[inline]
pub fn update<T: Copy, U: Copy, const N: usize>(out: &mut [U], inputs: [&[T]; N], f: impl Fn(U, [T; N]) -> U) {
    visit(
        out,
        inputs,
        #[inline(always)]
        move |slot, values| *slot = f(*slot, values),
    );
}

#[inline]
fn visit<T: Copy, U, const N: usize>(out: &mut [U], inputs: [&[T]; N], f: impl Fn(&mut U, [T; N])) {
    assert!(inputs.iter().all(|input| input.len() == out.len()), "slices differ in length");
    vectorised(
        #[inline(always)]
        move || {
            for (i, slot) in out.iter_mut().enumerate() {
                // SAFETY: every input is as long as `out`.
                f(slot, core::array::from_fn(|j| unsafe { *inputs[j].get_unchecked(i) }));
            }
        },
    );
}
