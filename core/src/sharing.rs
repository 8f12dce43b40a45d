//! The client's side of sharing. It needs no allocator, and can work a row at a time.

use crate::ServerId;
use core::array;
use rand_chacha::ChaCha20Rng;
use rand_core::{CryptoRng, Rng, SeedableRng};
use zeroize::Zeroizing;

/// What one of shares 0 to 2 expands from.
pub type Seed = [u8; 32];

/// The share that is written out, and the server that lacks it.
pub const LAST: ServerId = ServerId::ALL[3];
/// The first byte of a parcel.
pub(crate) const VERSION: u8 = 1;

/// How `server`'s parcel begins: a version byte, the server's number and its seeds. Share 3 follows, unless the
/// server is [`LAST`].
pub fn preamble<'a>(server: ServerId, seeds: impl Iterator<Item = &'a Seed>) -> impl Iterator<Item = u8> {
    [VERSION, server.index() as u8].into_iter().chain(seeds.flatten().copied())
}

/// The bytes of `server`'s whole parcel of `len` values.
pub fn parcel_len(server: ServerId, len: usize, bytes_each: usize) -> usize {
    let last = if server == LAST { 0 } else { len.saturating_mul(bytes_each) };
    last.saturating_add(2 + seed_count(server) * size_of::<Seed>())
}

pub(crate) fn seed_count(server: ServerId) -> usize {
    2 + usize::from(server == LAST)
}

/// Splits values into four shares. Shares 0 to 2 expand from seeds; only share 3 is written out.
///
/// Server i gets [`Self::seeds`] and, unless it is server 3, share 3. Use a new splitter for every secret.
///
/// ```
/// use malod_core::{rand_core::SeedableRng, sharing::Splitter};
/// # let mut rng = rand_chacha::ChaCha20Rng::seed_from_u64(0);
/// let mut splitter = Splitter::new(&mut rng);
/// let last_share = [10u8, 200, 31].map(|pixel| splitter.last_share(pixel.into()) as u8);
/// assert_ne!(last_share, [10, 200, 31]);
/// ```
pub struct Splitter {
    seeds: Zeroizing<[Seed; 3]>,
    streams: [ChaCha20Rng; 3],
}

impl Splitter {
    /// Draws fresh seeds.
    pub fn new(rng: &mut impl CryptoRng) -> Self {
        let mut seeds = Zeroizing::new([Seed::default(); 3]);
        rng.fill_bytes(seeds.as_flattened_mut());
        Self { streams: array::from_fn(|share| ChaCha20Rng::from_seed(seeds[share])), seeds }
    }

    /// The seeds that `server` may hold, in the order of their shares: two, or three for server 3.
    pub fn seeds(&self, server: ServerId) -> impl Iterator<Item = &Seed> {
        self.seeds.iter().enumerate().filter(move |(share, _)| *share != server.index()).map(|(_, seed)| seed)
    }

    /// Share 3 of the next value. For a value in a smaller ring, send only that many low bytes.
    pub fn last_share(&mut self, value: u64) -> u64 {
        self.streams.iter_mut().fold(value, |rest, stream| rest.wrapping_sub(stream.next_u64()))
    }
}
