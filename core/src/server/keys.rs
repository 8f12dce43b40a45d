//! A job's keys: how the servers make them, and the masks and digests that come from them.

use super::{Traffic, ring::Ring};
use crate::{Error, Link, Message, Result, ServerId};
use aes::{
    Aes128, Block,
    cipher::{BlockCipherEncrypt, KeyInit},
};
use alloc::vec::Vec;
use bytemuck::{cast_slice, cast_slice_mut, from_bytes};
use core::{array, ops::Range};
use malod_kernels::{NhKey, counters, nh};
use polyval::{Polyval, universal_hash::UniversalHash};
use rand_core::CryptoRng;
use sha3::{Digest, Sha3_256};
use zeroize::Zeroizing;

/// Bytes of a SHA3-256 hash, and of a contribution to a key.
pub const HASH: usize = 32;
/// Bytes of a voucher's digest.
pub const DIGEST: usize = 16;

pub type Hash = [u8; HASH];

/// SHA3-256 of length-prefixed fields.
pub fn hash(fields: &[&[u8]]) -> Hash {
    let mut hasher = Sha3_256::new();
    for field in fields {
        hasher.update((field.len() as u64).to_le_bytes());
        hasher.update(field);
    }
    hasher.finalize().into()
}

/// Agrees on `job`, and makes this server's three keys from the randomness of all their holders.
///
/// Each peer gets the contributions to, and then a hash of, only the two keys that it also holds.
pub fn agree_on_keys(
    id: ServerId,
    link: &mut dyn Link,
    rng: &mut impl CryptoRng,
    job: &Hash,
) -> Result<(Zeroizing<[Hash; 3]>, Traffic)> {
    let mut own = Zeroizing::new([[0; HASH]; 3]);
    rng.fill_bytes(own.as_flattened_mut());
    let hello = Zeroizing::new([0, 1, 2].map(|peer| {
        let [first, second] = common_slots(id, peer);
        [*job, own[first], own[second]]
    }));
    let mut heard = Zeroizing::new([[[0; HASH]; 3]; 3]);
    let send = hello.each_ref().map(|hello| hello.as_flattened());
    link.exchange(Message::Hello, send, heard.each_mut().map(|hello| hello.as_flattened_mut()))?;
    expect_equal(id, "the job", &[*job; 3], &heard.each_ref().map(|hello| hello[0]))?;

    let keys = Zeroizing::new(array::from_fn(|key| {
        let mut contributions = Zeroizing::new([[0; HASH]; 4]);
        contributions[id.index()] = own[key];
        for peer in 0..3 {
            if let Some(place) = common_slots(id, peer).iter().position(|&slot| slot == key) {
                contributions[id.peers()[peer].index()] = heard[peer][1 + place];
            }
        }
        hash(&[b"malod key", job, &[id.peers()[key].index() as u8], contributions.as_flattened()])
    }));
    let confirmations = for_each_peer(id, b"malod confirm", &keys);
    compare(id, link, Message::Confirm, "their keys", &confirmations)?;
    Ok((keys, Traffic { bytes_sent: 3 * 4 * HASH as u64, rounds: 2 }))
}

/// For each peer, a hash of the two of `held` (keys, or digests of shares) that it holds too.
pub fn for_each_peer(id: ServerId, purpose: &[u8], held: &[Hash; 3]) -> [Hash; 3] {
    array::from_fn(|peer| {
        let [first, second] = common_slots(id, peer);
        hash(&[purpose, &held[first], &held[second]])
    })
}

/// One round in which each peer must send the hash that it is sent.
pub fn compare(id: ServerId, link: &mut dyn Link, kind: Message, what: &'static str, own: &[Hash; 3]) -> Result<()> {
    let mut theirs = [[0; HASH]; 3];
    link.exchange(kind, own.each_ref().map(|hash| &hash[..]), theirs.each_mut().map(|hash| &mut hash[..]))?;
    expect_equal(id, what, own, &theirs)
}

fn expect_equal(id: ServerId, what: &'static str, own: &[Hash; 3], theirs: &[Hash; 3]) -> Result<()> {
    match (0..3).find(|&peer| !same(&own[peer], &theirs[peer])) {
        Some(peer) => Err(Error::Mismatch { what, servers: [id, id.peers()[peer]] }),
        None => Ok(()),
    }
}

/// Compares in a time that does not tell where the first difference lies.
pub fn same(a: &[u8], b: &[u8]) -> bool {
    subtle::ConstantTimeEq::ct_eq(a, b).into()
}

/// The slots of the two keys or shares that a peer holds too, in an order that both agree on.
fn common_slots(id: ServerId, peer: usize) -> [usize; 2] {
    let mut slots = [(peer + 1) % 3, (peer + 2) % 3];
    slots.sort_by_key(|&slot| id.peers()[slot]);
    slots
}

/// A mask that has yet to be expanded.
#[derive(Clone, Copy)]
pub struct Mask {
    slot: usize,
    draw: u64,
}

/// Whom a sender's mask is hidden from, at that server's offset from it.
#[derive(Clone, Copy)]
pub enum HiddenFrom {
    Sender = 0,
    Mate = 1,
    Voucher = 2,
}

/// A mask for each of four senders.
pub struct BySender([Option<Mask>; 4]);

impl BySender {
    /// That of the sender at this offset from the holder, who must have its key.
    pub fn of(&self, offset: usize) -> Mask {
        self.0[offset].expect("its key is held")
    }
}

/// One lane's keys. The ciphers and hashes wipe themselves when dropped.
pub struct Keys {
    id: ServerId,
    ciphers: [Aes128; 3],
    hashes: [Polyval; 3],
    /// The words of an [`NhKey`] for each.
    compressors: [Zeroizing<Vec<u64>>; 3],
    /// Advances alike at all four servers, so that no two masks share a counter block.
    draws: u64,
}

impl Keys {
    pub fn for_lane(id: ServerId, job_keys: &[Hash; 3], lane: usize) -> Self {
        let keys =
            Zeroizing::new(job_keys.each_ref().map(|key| hash(&[b"malod lane", key, &(lane as u64).to_le_bytes()])));
        let halves = |slot: usize| keys[slot].as_chunks::<16>().0;
        let mut keys = Self {
            id,
            ciphers: array::from_fn(|slot| Aes128::new((&halves(slot)[0]).into())),
            hashes: array::from_fn(|slot| Polyval::new((&halves(slot)[1]).into())),
            compressors: Default::default(),
            draws: 1,
        };
        for slot in 0..3 {
            *keys.compressors[slot] = keys.piece(Mask { slot, draw: 1 }, 0..size_of::<NhKey>() / 8);
        }
        keys
    }

    /// Names the next mask under `key`. All four servers must ask; the one that lacks the key gets none.
    pub fn reserve(&mut self, key: ServerId) -> Option<Mask> {
        self.draws += 1;
        Some(Mask { slot: self.id.slot(key)?, draw: self.draws })
    }

    /// Names a mask for each sender, under the key that one server lacks.
    pub fn reserve_by_sender(&mut self, hidden_from: HiddenFrom) -> BySender {
        let masks = ServerId::ALL.map(|sender| self.reserve(sender ^ hidden_from as usize));
        BySender(array::from_fn(|offset| masks[self.id.index() ^ offset]))
    }

    /// Some elements of a mask: AES-128 in counter mode.
    pub fn piece<R: Ring>(&self, Mask { slot, draw }: Mask, at: Range<usize>) -> Vec<R> {
        let each = size_of::<Block>() / size_of::<R>();
        let mut piece = counters::<R>((at.start / each) as u64..at.end.div_ceil(each) as u64, draw);
        self.ciphers[slot].encrypt_blocks(Block::cast_slice_from_core_mut(cast_slice_mut(&mut piece)));
        piece.drain(..at.start % each);
        piece.truncate(at.len());
        piece
    }

    /// Reserves a mask and expands it. The server that lacks `key` gets an empty vector.
    pub fn draw<R: Ring>(&mut self, key: ServerId, len: usize) -> Vec<R> {
        self.reserve(key).map_or_else(Vec::new, |mask| self.piece(mask, 0..len))
    }

    /// Begins the digest of a message from `sender`, under the key that it lacks. The sender never sees such a digest,
    /// and the length is public, so the key serves for the whole job.
    pub fn digest(&self, sender: ServerId) -> Digester<'_> {
        let slot = self.id.slot(sender).expect("a sender does not vouch for itself");
        Digester { hash: self.hashes[slot].clone(), compressor: from_bytes(cast_slice(&self.compressors[slot])) }
    }
}

/// NH of each whole block, then POLYVAL.
pub struct Digester<'a> {
    hash: Polyval,
    compressor: &'a NhKey,
}

impl Digester<'_> {
    /// Takes the next piece. Only the last may end inside a block.
    pub fn update(&mut self, piece: &[u8]) {
        let (blocks, rest) = piece.as_chunks();
        self.hash.update_padded(cast_slice(&nh(blocks, self.compressor)));
        self.hash.update_padded(rest);
    }

    pub fn finish(self) -> [u8; DIGEST] {
        self.hash.finalize().into()
    }
}
