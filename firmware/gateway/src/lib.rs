//! The camera's whole job: capture, share, send. It knows no board, network or clock, and needs no allocator.
//!
//! Give [`run`] a [`Camera`] and a [`Network`]. The wire format is [`malod_core::frame`].
#![no_std]
#![forbid(unsafe_code)]
#![allow(async_fn_in_trait, reason = "a camera has one thread, so its futures need no Send bound")]

mod events;
mod gateway;
pub mod ppm;
mod settings;
mod upload;

pub use {
    events::{Counts, Event, Fault},
    gateway::run,
    settings::{Endpoint, Settings},
};

use core::time::Duration;
use embedded_io_async::{Read, Write};

/// The height and width of a frame.
pub type Size = [u32; 2];

/// Where frames and entropy come from.
pub trait Camera {
    /// Waits for the next frame and holds it. `None` ends the run.
    async fn capture(&mut self) -> Result<Option<Size>, Fault>;

    /// Copies pixels of the frame, from pixel `first` on, counting row by row.
    fn read(&mut self, first: usize, pixels: &mut [[u8; 3]]) -> Result<(), Fault>;

    /// 32 bytes that nobody can predict, or [`Fault::Entropy`].
    async fn entropy(&mut self) -> Result<[u8; 32], Fault>;

    /// Whether frames go stale. A live camera drops those that it cannot send, and never gives up. Otherwise each
    /// frame waits its turn, and a lasting fault ends the run.
    fn is_live(&self) -> bool {
        true
    }

    /// Hears what happens.
    fn report(&mut self, event: Event);
}

/// The way to the servers, and the passing of time.
pub trait Network {
    /// An encrypted, mutually authenticated connection. It must fail when the server falls silent.
    type Link<'a>: Read + Write
    where
        Self: 'a;

    /// Connects to servers 0 to 3, given fresh entropy.
    async fn connect(&mut self, entropy: [u8; 32]) -> Result<[Self::Link<'_>; 4], Fault>;

    /// The time since any fixed moment.
    fn now() -> Duration;

    /// Waits.
    async fn sleep(duration: Duration);
}
