//! Getting secrets to the servers, and results back.

use crate::{
    Error, Holder, Result, Secret, ServerId,
    error::ensure,
    sharing::{LAST, Seed, Splitter, VERSION, parcel_len, preamble, seed_count},
};
use alloc::{sync::Arc, vec, vec::Vec};
use bytemuck::cast_slice_mut;
use core::fmt;
use malod_kernels::{pack, unpack};
use rand_chacha::ChaCha20Rng;
use rand_core::{CryptoRng, Rng, SeedableRng};
use zeroize::Zeroizing;

/// One server's shares of a secret: seeds for shares 0 to 2, and share 3 in full. Alone it tells nothing.
#[derive(Clone)]
pub struct Parcel {
    server: ServerId,
    len: usize,
    bytes_each: usize,
    seeds: Zeroizing<Vec<Seed>>,
    last: Arc<[u8]>,
}

impl fmt::Debug for Parcel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parcel").field("server", &self.server).field("len", &self.len).finish_non_exhaustive()
    }
}

/// Splits the low `bytes_each` bytes of each value into a parcel for each server.
///
/// # Panics
/// Unless `bytes_each` is 1 to 8.
pub fn share(values: &[u64], bytes_each: usize, rng: &mut impl CryptoRng) -> [Parcel; 4] {
    assert!((1..=8).contains(&bytes_each), "a value has 1 to 8 bytes");
    let (mut splitter, mut last) = (Splitter::new(rng), Vec::with_capacity(values.len() * bytes_each));
    for values in values.chunks(1 << 12) {
        pack(&values.iter().map(|&value| splitter.last_share(value)).collect::<Vec<_>>(), bytes_each, &mut last);
    }
    let last: Arc<[u8]> = last.into();
    ServerId::ALL.map(|server| Parcel {
        server,
        len: values.len(),
        bytes_each,
        seeds: Zeroizing::new(splitter.seeds(server).copied().collect()),
        last: if server == LAST { Arc::default() } else { last.clone() },
    })
}

impl Parcel {
    /// The server that it is for.
    pub fn server(&self) -> ServerId {
        self.server
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes of each value.
    pub fn bytes_each(&self) -> usize {
        self.bytes_each
    }

    /// The wire format: a version byte, the server's number, its seeds, and share 3 in little-endian order.
    pub fn to_bytes(&self) -> Vec<u8> {
        preamble(self.server, self.seeds.iter()).chain(self.last.iter().copied()).collect()
    }

    /// Reads `server`'s parcel of `len` values of `bytes_each` bytes. Take those two from the agreed job.
    pub fn from_bytes(server: ServerId, bytes: &[u8], len: usize, bytes_each: usize) -> Result<Self> {
        ensure!((1..=8).contains(&bytes_each), "a value has 1 to 8 bytes, not {bytes_each}");
        let [VERSION, addressee, body @ ..] = bytes else {
            return Err(Error::Invalid("these bytes are not a parcel of version 1".into()));
        };
        if usize::from(*addressee) != server.index() {
            return Err(Error::ForeignShares);
        }
        ensure!(bytes.len() == parcel_len(server, len, bytes_each), "the parcel does not hold {len} values");
        let (seeds, last) = body.split_at(seed_count(server) * size_of::<Seed>());
        Ok(Self { server, len, bytes_each, seeds: Zeroizing::new(seeds.as_chunks().0.to_vec()), last: last.into() })
    }

    /// The three shares. Their holders must compare digests before anything is computed from them.
    pub(crate) fn expand(&self) -> Shares {
        let expand = |share: ServerId| {
            let mut hasher = blake3::Hasher::new();
            hasher.update(&(self.len as u64).to_le_bytes()).update(&[self.bytes_each as u8]);
            if share == LAST {
                return (unpack(&self.last, self.bytes_each), *hasher.update(&self.last).finalize().as_bytes());
            }
            let (seed, mut words) = (&self.seeds[share.index() - usize::from(share > self.server)], vec![0; self.len]);
            ChaCha20Rng::from_seed(*seed).fill_bytes(cast_slice_mut::<u64, u8>(&mut words));
            (words, *hasher.update(seed).finalize().as_bytes())
        };
        let expanded = self.server.peers().map(expand);
        let digests = Digests { server: self.server, shares: expanded.each_ref().map(|(_, digest)| *digest) };
        let parts = expanded.map(|(words, _)| words).into();
        Shares { secret: Secret { holder: Holder::Server(self.server), shape: vec![self.len], parts }, digests }
    }
}

/// An expanded parcel.
pub(crate) struct Shares {
    pub secret: Secret,
    digests: Digests,
}

impl Shares {
    pub fn digests(&self) -> Digests {
        self.digests.clone()
    }
}

/// A digest of each of a server's shares.
#[derive(Clone)]
pub(crate) struct Digests {
    pub server: ServerId,
    pub shares: [[u8; 32]; 3],
}

/// A result, in the clear.
pub struct Opened {
    /// The values.
    pub values: Vec<u64>,
    /// Servers whose output the other holders of a share outvoted.
    pub dissenters: Vec<ServerId>,
}

/// Opens `len` values from each server's [`output`](crate::Server::output), `None` for a server that gave none.
///
/// A share counts when two of its three holders agree, for one of those is honest.
pub fn open(outputs: [Option<&[u8]>; 4], len: usize) -> Result<Opened> {
    let (mut values, mut dissenters) = (vec![0u64; len], Vec::new());
    for share in ServerId::ALL {
        let copies = share.peers().map(|holder| {
            let output = outputs[holder.index()].filter(|output| output.len() == 3 * 8 * len)?;
            Some(&output[holder.slot(share)? * 8 * len..][..8 * len])
        });
        let agreed = (0..3).find_map(|i| copies[i].filter(|_| copies[i] == copies[(i + 1) % 3]));
        let words = unpack(agreed.ok_or(Error::NoMajority)?, 8);
        values.iter_mut().zip(words).for_each(|(value, word)| *value = value.wrapping_add(word));
        let outvoted = share.peers().into_iter().zip(copies).filter(|(_, copy)| *copy != agreed);
        dissenters.extend(outvoted.map(|(holder, _)| holder).filter(|holder| outputs[holder.index()].is_some()));
    }
    dissenters.sort();
    dissenters.dedup();
    Ok(Opened { values, dissenters })
}
