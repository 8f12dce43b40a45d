#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

pub mod fixed;
pub mod frame;
mod id;
pub mod sharing;

pub use id::ServerId;
pub use rand_core;

#[cfg(feature = "alloc")]
pub mod client;
#[cfg(feature = "alloc")]
pub mod cost;
#[cfg(feature = "alloc")]
pub mod detector;
#[cfg(feature = "alloc")]
mod encoding;
#[cfg(feature = "alloc")]
mod engine;
#[cfg(feature = "alloc")]
mod error;
#[cfg(feature = "alloc")]
mod host;
#[cfg(feature = "alloc")]
pub mod model;
#[cfg(feature = "alloc")]
pub mod ops;
#[cfg(feature = "alloc")]
mod secret;
#[cfg(feature = "alloc")]
mod server;
#[cfg(feature = "alloc")]
mod span;
#[cfg(feature = "alloc")]
mod tiling;
#[cfg(feature = "alloc")]
pub mod twin;
#[cfg(feature = "alloc")]
mod weights;

#[cfg(feature = "alloc")]
pub use {
    engine::Engine,
    error::{Error, Result},
    host::{Distance, Link, LinkError, Message, Sequential, Task, Workers},
    malod_kernels::self_check,
    secret::{Holder, Secret},
    server::{PROTOCOL, Server, Traffic},
};
