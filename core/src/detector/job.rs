//! What a client asks for.

use crate::{Result, error::ensure, model::Manifest, ops::MAX_SIDE};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// Pixels are shared modulo 2^16, so that any input is a picture: 0 is black and 65535 is white.
pub const PIXEL_BYTES: usize = 2;

/// The public header of one detection. The client sends each server the same one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Tells this job from every other. A host may hash its client's identity and the model's version into it.
    pub nonce: [u8; 32],
    /// Rows of the picture, once resized.
    pub height: usize,
    /// Columns of the picture, once resized.
    pub width: usize,
    /// The height and width of a camera's frame, which is shared as it is, a byte a value, for the servers to resize.
    /// `None` if the client has resized the picture, and shares [`PIXEL_BYTES`] a value.
    pub frame: Option<[usize; 2]>,
    /// How many proposals to keep: of each level before NMS, and in all after it.
    pub proposals: usize,
    /// Detections must score more than this, from 0 to 1.
    pub min_score: f64,
    /// Whether to open the proposed boxes to the servers, as the paper does. That shows them where the objects are.
    pub reveal_regions: bool,
}

impl Job {
    /// The most pixels that a resized picture may have.
    pub const MAX_AREA: usize = 1 << 22;
    /// The most proposals that a job may ask for.
    pub const MAX_PROPOSALS: usize = 2000;

    /// A job with 1000 proposals and a minimum score of 0.5, which reveals nothing. Its nonce is zero.
    pub fn new(height: usize, width: usize) -> Self {
        Self { nonce: [0; 32], height, width, frame: None, proposals: 1000, min_score: 0.5, reveal_regions: false }
    }

    /// How many values the client shares, laid out as `[row][column][red, green, blue]`.
    pub fn pixels(&self) -> usize {
        let [height, width] = self.frame.unwrap_or([self.height, self.width]);
        height.saturating_mul(width).saturating_mul(3)
    }

    /// The bytes of each value that the client shares.
    pub fn pixel_bytes(&self) -> usize {
        if self.frame.is_some() { 1 } else { PIXEL_BYTES }
    }

    /// Checks that every number lies in its range.
    pub fn check(&self) -> Result<()> {
        let Self { height, width, frame, proposals, min_score, .. } = *self;
        let (area, most) = (Self::MAX_AREA, Self::MAX_PROPOSALS);
        for [height, width] in frame.into_iter().chain([[height, width]]) {
            ensure!(
                [height, width].iter().all(|side| (1..=MAX_SIDE).contains(side)) && height * width <= area,
                "cannot detect at {width}x{height}: the limits are 1 to {MAX_SIDE} pixels a side and {area} in all"
            );
        }
        ensure!((1..=most).contains(&proposals), "the number of proposals must be 1 to {most}, not {proposals}");
        ensure!((0.0..=1.0).contains(&min_score), "the minimum score must lie between 0 and 1, not {min_score}");
        Ok(())
    }

    /// What the servers agree on when they connect. It differs between any two jobs or manifests.
    pub fn to_bytes(&self, manifest: &Manifest) -> Vec<u8> {
        [&b"malod detection"[..], &self.encode(), &manifest.encode()].concat()
    }
}
