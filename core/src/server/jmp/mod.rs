//! Joint message passing: one server sends, another vouches in the same round, and the receiver checks.
//!
//! Received bytes are private to this module. A round gives them up, through a [`Verified`] or as the result of
//! a [`mates`] check, only once all its checks have passed.

mod mates;

pub use mates::{Claim, MateRound, Unchecked};

use super::{
    Traffic,
    keys::{self, DIGEST, Hash, Keys},
    ring::{Ring, accumulate},
};
use crate::{Distance, Error, Link, Message, Result, ServerId};
use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use bytemuck::{cast, cast_slice, cast_vec};
use core::{
    array,
    ops::{Deref, Range},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use malod_kernels::{map, pack, unpack, update};

/// One thread's share of a server: its own link, keys and buffers.
pub struct Lane {
    pub id: ServerId,
    pub distance: Distance,
    /// Boxed, so that moving a lane leaves no copy behind.
    pub keys: Box<Keys>,
    pub traffic: Traffic,
    /// The pairs swap roles every round, to even out the traffic.
    pub swapped: bool,
    link: Option<Box<dyn Link>>,
    /// Set once any lane of this server has failed.
    failed: Arc<AtomicBool>,
    outbox: [Vec<u8>; 3],
    /// Shared with the last round's [`Verified`], for as long as that lives.
    inbox: Arc<[Vec<u8>; 3]>,
}

impl Lane {
    pub fn new(
        id: ServerId,
        distance: Distance,
        keys: Box<Keys>,
        link: Box<dyn Link>,
        failed: Arc<AtomicBool>,
    ) -> Self {
        let (traffic, outbox, inbox) = Default::default();
        Self { id, distance, keys, link: Some(link), failed, traffic, swapped: false, outbox, inbox }
    }

    pub fn round(&mut self, kind: Message) -> Round<'_> {
        self.outbox.iter_mut().for_each(Vec::clear);
        Round { lane: self, kind, expected: [0; 3], checks: Vec::new() }
    }

    /// Checks that each peer holds the hash given for it.
    pub fn compare(&mut self, what: &'static str, hashes: &[Hash; 3]) -> Result<()> {
        let id = self.id;
        self.talk(size_of_val(hashes), |_, link| keys::compare(id, link, Message::Agree, what, hashes))
    }

    /// Closes the link. No lane of this server begins another round.
    pub fn abort(&mut self) {
        self.failed.store(true, Relaxed);
        self.link = None;
    }

    /// Runs one round, and keeps the link only if it succeeds.
    fn talk<T>(&mut self, bytes: usize, round: impl FnOnce(&mut Self, &mut dyn Link) -> Result<T>) -> Result<T> {
        let mut link = self.link.take().filter(|_| !self.failed.load(Relaxed)).ok_or(Error::Aborted)?;
        self.traffic.bytes_sent += bytes as u64;
        self.traffic.rounds += 1;
        self.swapped ^= true;
        let result = round(self, &mut *link).inspect_err(|_| self.abort())?;
        self.link = Some(link);
        Ok(result)
    }
}

/// Who does what for one value.
#[derive(Clone, Copy)]
pub struct Route {
    pub sender: ServerId,
    pub voucher: ServerId,
    pub receiver: ServerId,
}

impl Route {
    /// The fourth server.
    pub fn bystander(self) -> ServerId {
        self.sender ^ self.voucher.index() ^ self.receiver.index()
    }
}

/// A claim on part of a round's incoming bytes.
#[derive(Clone)]
pub struct Ticket {
    slot: usize,
    bytes: Range<usize>,
    width: usize,
}

impl Ticket {
    fn len(&self) -> usize {
        self.bytes.len() / self.width
    }
}

/// Messages that travel together. All four servers make the same calls, so lengths never come from a peer.
pub struct Round<'a> {
    pub lane: &'a mut Lane,
    kind: Message,
    expected: [usize; 3],
    checks: Vec<(Route, Ticket, Ticket)>,
}

impl Round<'_> {
    /// JMP of `len` elements of `width` bytes. Only the sender and the voucher read `value`, and only the receiver
    /// gets a ticket.
    pub fn pass<R: Ring>(&mut self, route: Route, value: &[R], len: usize, width: usize) -> Option<Ticket> {
        self.pass_pieces(route, (len > 0).then_some(value), width, |_, value| value);
        self.await_pass(route, len, width)
    }

    /// The sender's and the voucher's side of a JMP, made a piece at a time. All but the last fill whole blocks of a
    /// digest.
    pub fn pass_pieces<R: Ring, P, V: Deref<Target = [R]>>(
        &mut self,
        route: Route,
        pieces: impl IntoIterator<Item = P>,
        width: usize,
        mut make: impl FnMut(&Keys, P) -> V,
    ) {
        let (id, mut pieces) = (self.lane.id, pieces.into_iter().peekable());
        if id == route.sender {
            pieces.for_each(|piece| self.send(route.receiver, &make(&self.lane.keys, piece), width));
        } else if id == route.voucher && pieces.peek().is_some() {
            let (mut digest, mut packed) = (self.lane.keys.digest(route.sender), Vec::new());
            for piece in pieces.map(|piece| make(&self.lane.keys, piece)) {
                if width == size_of::<R>() {
                    digest.update(cast_slice(&piece));
                } else {
                    packed.clear();
                    encode(&piece, width, &mut packed);
                    digest.update(&packed);
                }
            }
            let (digest, slot) = (digest.finish(), self.slot(route.receiver));
            self.lane.outbox[slot].extend(digest);
        }
    }

    /// The receiver's side of a JMP.
    pub fn await_pass(&mut self, route: Route, len: usize, width: usize) -> Option<Ticket> {
        let value = (self.lane.id == route.receiver).then(|| self.expect(route.sender, len, width))?;
        if len > 0 {
            let digest = self.expect(route.voucher, 1, DIGEST);
            self.checks.push((route, value.clone(), digest));
        }
        Some(value)
    }

    /// Exchanges the messages and checks every digest.
    pub fn finish(self) -> Result<Verified> {
        self.finish_and(|lane| Ok(Verified(lane.inbox.clone())))
    }

    fn finish_and<T>(self, check: impl FnOnce(&Lane) -> Result<T>) -> Result<T> {
        let Self { lane, kind, expected, checks } = self;
        lane.talk(lane.outbox.iter().map(Vec::len).sum(), |lane, link| {
            let mut lengths = expected.into_iter();
            let receive = Arc::make_mut(&mut lane.inbox).each_mut().map(|inbox| {
                let len = lengths.next().unwrap_or_default();
                if inbox.len() < len {
                    *inbox = vec![0; len];
                }
                &mut inbox[..len]
            });
            link.exchange(kind, array::from_fn(|slot| &lane.outbox[slot][..]), receive)?;
            for (Route { sender, voucher, receiver }, value, digest) in checks {
                let mut own = lane.keys.digest(sender);
                own.update(bytes(&lane.inbox, &value));
                if !keys::same(&own.finish(), bytes(&lane.inbox, &digest)) {
                    return Err(Error::Cheating { kind, sender, vouchers: vec![voucher], receiver });
                }
            }
            check(lane)
        })
    }

    fn send<R: Ring>(&mut self, to: ServerId, value: &[R], width: usize) {
        let slot = self.slot(to);
        encode(value, width, &mut self.lane.outbox[slot]);
    }

    fn expect(&mut self, from: ServerId, len: usize, width: usize) -> Ticket {
        let slot = self.slot(from);
        let start = self.expected[slot];
        self.expected[slot] += len * width;
        Ticket { slot, bytes: start..self.expected[slot], width }
    }

    fn slot(&self, peer: ServerId) -> usize {
        self.lane.id.slot(peer).expect("no route leads from a server to itself")
    }
}

/// Proof that every message of a round matched its voucher.
pub struct Verified(Arc<[Vec<u8>; 3]>);

impl Verified {
    /// Some elements of a message.
    pub fn read<R: Ring>(&self, ticket: &Ticket, at: Range<usize>) -> Vec<R> {
        read(&self.0, ticket, at)
    }

    /// Adds a message to `sum`, where an empty vector stands for zeros.
    pub fn add_to<R: Ring>(&self, sum: &mut Vec<R>, ticket: &Ticket) {
        if sum.is_empty() || ticket.width < size_of::<R>() {
            accumulate(sum, self.read(ticket, 0..ticket.len()));
        } else {
            update(sum, [cast_slice::<u8, R::Bytes>(bytes(&self.0, ticket))], |sum, [element]| sum.add(cast(element)));
        }
    }
}

fn bytes<'a>(inbox: &'a [Vec<u8>; 3], ticket: &Ticket) -> &'a [u8] {
    &inbox[ticket.slot][ticket.bytes.clone()]
}

fn encode<R: Ring>(value: &[R], width: usize, out: &mut Vec<u8>) {
    if width == size_of::<R>() { out.extend_from_slice(cast_slice(value)) } else { pack(cast_slice(value), width, out) }
}

fn read<R: Ring>(inbox: &[Vec<u8>; 3], ticket: &Ticket, at: Range<usize>) -> Vec<R> {
    let bytes = &bytes(inbox, ticket)[at.start * ticket.width..at.end * ticket.width];
    if ticket.width == size_of::<R>() {
        map([cast_slice::<u8, R::Bytes>(bytes)], |[element]| cast(element))
    } else {
        cast_vec(unpack(bytes, ticket.width))
    }
}
