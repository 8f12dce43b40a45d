//! Getting secrets to the servers, and results back.

use crate::{
    Error, Holder, Result, Secret, ServerId,
    error::ensure,
    sharing::{LAST, Seed, Splitter, VERSION, parcel_len, preamble, seed_count},
};
use alloc::{sync::Arc, vec, vec::Vec};
use bytemuck::{cast_slice, cast_slice_mut};
use core::fmt;
use malod_kernels::{pack, unpack};
use rand_chacha::ChaCha20Rng;
use rand_core::{CryptoRng, Rng, SeedableRng};
use zeroize::Zeroizing;

/// In place of a server's number, marks a public parcel.
const EVERYONE: u8 = 4;

/// One server's shares of a secret: seeds for shares 0 to 2, and share 3 in full. Alone it tells nothing.
///
/// The parcel of a [public](crate::model::Manifest::public) model has no seeds, and holds the values themselves.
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

/// Parcels that give every server the values themselves.
pub(crate) fn publish(values: &[u64]) -> [Parcel; 4] {
    let (len, last): (_, Arc<[u8]>) = (values.len(), cast_slice(values).into());
    ServerId::ALL.map(|server| Parcel { server, len, bytes_each: 8, seeds: Zeroizing::default(), last: last.clone() })
}

impl Parcel {
    /// Whether it holds values, not shares.
    pub fn is_public(&self) -> bool {
        self.seeds.is_empty()
    }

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
    /// A public parcel has 4 for the server's number, and then its values.
    pub fn to_bytes(&self) -> Vec<u8> {
        let head =
            if self.is_public() { vec![VERSION, EVERYONE] } else { preamble(self.server, self.seeds.iter()).collect() };
        [&head, &self.last[..]].concat()
    }

    /// Reads `server`'s parcel of `len` values of `bytes_each` bytes. Take those two from the agreed job.
    pub fn from_bytes(server: ServerId, bytes: &[u8], len: usize, bytes_each: usize) -> Result<Self> {
        ensure!((1..=8).contains(&bytes_each), "a value has 1 to 8 bytes, not {bytes_each}");
        let [VERSION, addressee, body @ ..] = bytes else {
            return Err(Error::Invalid("these bytes are not a parcel of version 1".into()));
        };
        let (seeds, size) = match *addressee {
            EVERYONE => (0, len.saturating_mul(bytes_each).saturating_add(2)),
            own if usize::from(own) == server.index() => (seed_count(server), parcel_len(server, len, bytes_each)),
            _ => return Err(Error::ForeignShares),
        };
        ensure!(bytes.len() == size, "the parcel does not hold {len} values");
        let (seeds, last) = body.split_at(seeds * size_of::<Seed>());
        Ok(Self { server, len, bytes_each, seeds: Zeroizing::new(seeds.as_chunks().0.to_vec()), last: last.into() })
    }

    /// What the holders of each share must compare before anything is computed from it.
    pub(crate) fn digests(&self) -> Digests {
        let (last, form) = (blake3::hash(&self.last), [self.bytes_each as u8, self.is_public().into()]);
        let shares = self.server.peers().map(|share| {
            let mut hasher = blake3::Hasher::new();
            hasher.update(&(self.len as u64).to_le_bytes()).update(&form).update(&[share.index() as u8]);
            hasher.update(self.seed(share).unwrap_or(last.as_bytes())).finalize().into()
        });
        Digests { server: self.server, shares }
    }

    /// Expands the three shares piece by piece: each call gives the next so many values, in the clear if public.
    pub(crate) fn reader(&self) -> impl FnMut(usize) -> Secret {
        let mut streams = self.server.peers().map(|share| self.seed(share).map(|seed| ChaCha20Rng::from_seed(*seed)));
        let (holder, mut last) =
            (if self.is_public() { Holder::Twin } else { Holder::Server(self.server) }, &self.last[..]);
        move |len| {
            let parts = streams[..holder.parts()].iter_mut().map(|stream| match stream {
                Some(stream) => {
                    let mut words = vec![0; len];
                    stream.fill_bytes(cast_slice_mut::<u64, u8>(&mut words));
                    words
                }
                None => unpack(last.split_off(..len * self.bytes_each).expect("the values exist"), self.bytes_each),
            });
            Secret { holder, shape: vec![len], parts: parts.collect() }
        }
    }

    /// The seed of a share that this server holds, unless that share is written out.
    fn seed(&self, share: ServerId) -> Option<&Seed> {
        (share != LAST && !self.is_public()).then(|| &self.seeds[share.index() - usize::from(share > self.server)])
    }
}

/// A digest of each of a server's shares.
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
