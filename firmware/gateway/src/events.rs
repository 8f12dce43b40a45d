//! What the gateway reports. None of it is secret.

use core::{fmt, time::Duration};
use malod_core::{ServerId, frame::Answer};

/// Why frames are not getting through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The settings block is missing or damaged.
    Unprovisioned,
    /// The settings block is of a version that this program does not read.
    OtherVersion,
    /// The random generator failed, or repeated itself.
    Entropy,
    /// No frame could be had.
    Sensor,
    /// A server could not be reached.
    Unreachable(ServerId),
    /// A server did not prove that it holds its pinned key.
    WrongKey(ServerId),
    /// A link broke, fell silent, or was closed by a server that does not know this camera.
    Lost(ServerId),
    /// A server turned the frame down.
    Refused(ServerId, Answer),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unprovisioned => write!(f, "no valid settings: make them with `malod camera provision`"),
            Self::OtherVersion => write!(f, "the settings are of another version: run `malod camera provision` again"),
            Self::Entropy => write!(f, "the random generator failed, so nothing is sent"),
            Self::Sensor => write!(f, "cannot read a frame"),
            Self::Unreachable(server) => write!(f, "cannot reach {server}"),
            Self::WrongKey(server) => write!(f, "{server} did not prove that it has its pinned key"),
            Self::Lost(server) => write!(f, "{server} went away, or does not know this camera"),
            Self::Refused(server, answer) => write!(f, "{server} {answer}"),
        }
    }
}

impl core::error::Error for Fault {}

/// What has become of the frames so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Frames that all four servers took.
    pub sent: u64,
    /// Frames that none of them worked on.
    pub dropped: u64,
}

/// A step of the gateway.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Event {
    /// The servers are ready for this frame. `marks` has a one-way fingerprint of each of its seeds.
    Sending { frame: u64, marks: [u32; 3] },
    /// The servers have this frame. `bytes` is the sum over the four links, before encryption.
    Sent { frame: u64, bytes: usize },
    /// The servers are busy, and this frame waits for them.
    Waiting { frame: u64 },
    /// This frame was dropped, which makes `total`.
    Dropped { frame: u64, total: u64 },
    /// The links are down, and will be made again after `delay`.
    Down { fault: Fault, delay: Duration },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sending { frame, marks: [a, b, c] } => {
                write!(f, "frame {frame}: sending, seeds marked {a:08x} {b:08x} {c:08x}")
            }
            Self::Sent { frame, bytes } => write!(f, "frame {frame}: sent {bytes} bytes"),
            Self::Waiting { frame } => write!(f, "frame {frame}: waiting, as a server is busy"),
            Self::Dropped { frame, total } => write!(f, "frame {frame}: dropped ({total} so far)"),
            Self::Down { fault, delay } => write!(f, "{fault}; trying again in {} ms", delay.as_millis()),
        }
    }
}
