//! What a camera and a server say to each other. It needs no allocator.
//!
//! | Camera | Server |
//! |---|---|
//! | a [`Header`] | an [`Answer`] |
//! | [`SKIP`], unless all four were ready; else [`PROCEED`] and a [parcel](crate::sharing::preamble) | [`Answer::Ready`] once it has the parcel |
//! | [`PROCEED`], once all four have theirs | |
//!
//! So no share leaves until four servers have accepted the camera, and no job starts on half a frame. The structures
//! travel as they lie in memory, little-endian.

use bytemuck::{Pod, Zeroable};
use core::fmt;

const _: () = assert!(cfg!(target_endian = "little"));

/// Begins each header, and names this version of the format.
pub const MAGIC: [u8; 8] = *b"malodf01";
/// Gives up the frame.
pub const SKIP: u8 = 0;
/// Goes on with the frame.
pub const PROCEED: u8 = 1;

/// Up to 64 bytes of UTF-8, padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Name([u8; 64]);

impl Name {
    /// `text`, if it fits.
    pub fn new(text: &str) -> Option<Self> {
        let mut name = Self::zeroed();
        name.0.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(name)
    }

    /// The text, or nothing if it is not UTF-8.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

/// What a camera asks to be done with its frames.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    /// The model's name on the servers.
    pub model: Name,
    /// A digest of the one key that may see the results.
    pub viewer: [u8; 32],
    /// Detections must score more than this.
    pub min_score: f64,
    /// The shorter side after resizing.
    pub min_size: u16,
    /// The limit on the longer side.
    pub max_size: u16,
    /// How many regions to examine.
    pub proposals: u16,
    /// 1 to open the proposed boxes to the servers.
    pub reveal_regions: u16,
}

/// The offer of one frame. All four servers get the same one.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// Fresh for each offer, even of the same frame.
    pub nonce: [u8; 32],
    /// Drawn at random when the camera starts.
    pub run: u64,
    /// How many frames the camera captured before this one, in this run.
    pub number: u64,
    /// How many of those it dropped.
    pub dropped: u64,
    /// Rows of the frame.
    pub height: u32,
    /// Columns of the frame. A pixel is three bytes: red, green, blue.
    pub width: u32,
    /// What to do with it.
    pub order: Order,
}

/// A server's one-byte answer to a [`Header`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It will take the frame.
    Ready = 1,
    /// It is still at work on this camera's last frame, or has no room.
    Busy,
    /// It has no model of that name.
    NoModel,
    /// It does not know the viewer.
    NoViewer,
    /// The header is of another version, or the job is beyond its limits.
    Unfit,
    /// It has no link to one of the other servers.
    Alone,
}

impl Answer {
    /// The answer that `byte` stands for.
    pub fn from_byte(byte: u8) -> Option<Self> {
        let all = [Self::Ready, Self::Busy, Self::NoModel, Self::NoViewer, Self::Unfit, Self::Alone];
        all.into_iter().find(|&answer| answer as u8 == byte)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ready => "is ready",
            Self::Busy => "is busy",
            Self::NoModel => "has no model of that name",
            Self::NoViewer => "does not know the viewer",
            Self::Unfit => "cannot take a frame of this size, settings or version",
            Self::Alone => "has no link to one of the other servers",
        })
    }
}
