//! Joint message passing: one server sends, another vouches in the same round, and the receiver checks.
//!
//! Received bytes are private to this module. A round gives them up, through a [`Verified`] or as the result of
//! [`Round::pass_to_mates`], only once all its checks have passed.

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
    ops::Range,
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
    inbox: [Vec<u8>; 3],
    scratch: Vec<u8>,
}

impl Lane {
    pub fn new(
        id: ServerId,
        distance: Distance,
        keys: Box<Keys>,
        link: Box<dyn Link>,
        failed: Arc<AtomicBool>,
    ) -> Self {
        let (traffic, outbox, inbox, scratch) = Default::default();
        Self { id, distance, keys, link: Some(link), failed, traffic, swapped: false, outbox, inbox, scratch }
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
    fn talk(&mut self, bytes: usize, round: impl FnOnce(&mut Self, &mut dyn Link) -> Result<()>) -> Result<()> {
        let mut link = self.link.take().filter(|_| !self.failed.load(Relaxed)).ok_or(Error::Aborted)?;
        self.traffic.bytes_sent += bytes as u64;
        self.traffic.rounds += 1;
        self.swapped ^= true;
        round(self, &mut *link).inspect_err(|_| self.abort())?;
        self.link = Some(link);
        Ok(())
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

/// Messages that travel together. All four servers make the same calls, so lengths never come from a peer.
pub struct Round<'a> {
    pub lane: &'a mut Lane,
    kind: Message,
    expected: [usize; 3],
    checks: Vec<(Route, Ticket, Ticket)>,
}

impl<'a> Round<'a> {
    /// JMP of `len` elements of `width` bytes. Only the sender and the voucher read `value`, and only the receiver
    /// gets a ticket.
    pub fn pass<R: Ring>(&mut self, route: Route, value: &[R], len: usize, width: usize) -> Option<Ticket> {
        let id = self.lane.id;
        if id == route.sender {
            self.send(route.receiver, value, width);
        } else if id == route.voucher {
            let Lane { keys, scratch, .. } = &mut *self.lane;
            let digest = if width == size_of::<R>() {
                keys.digest(route.sender, cast_slice(value))
            } else {
                scratch.clear();
                encode(value, width, scratch);
                keys.digest(route.sender, scratch)
            };
            let slot = self.slot(route.receiver);
            self.lane.outbox[slot].extend(digest);
        } else if id == route.receiver {
            let (value, digest) = (self.expect(route.sender, len, width), self.expect(route.voucher, 1, DIGEST));
            self.checks.push((route, value.clone(), digest));
            return Some(value);
        }
        None
    }

    /// Exchanges the messages and checks every digest.
    pub fn finish(self) -> Result<Verified<'a>> {
        self.finish_and(|_| Ok(()))
    }

    /// A round in which each server passes `message` to its mate and gets `len` elements back, under a linear check.
    ///
    /// `vouchers`, which may be empty, are for the servers 2 and 3 away. `accept` gets the mate's message and the sum
    /// of its vouchers. All elements travel in `width` bytes.
    pub fn pass_to_mates<R: Ring>(
        mut self,
        message: &[R],
        len: usize,
        [near, far]: [&[R]; 2],
        width: usize,
        accept: impl FnOnce(&[R], Vec<R>) -> bool,
    ) -> Result<Vec<R>> {
        let (id, kind) = (self.lane.id, self.kind);
        let tickets = [(1, message, len), (2, near, near.len()), (3, far, far.len())].map(|(offset, value, len)| {
            self.send(id ^ offset, value, width);
            self.expect(id ^ offset, len, width)
        });
        let (mut received, mut vouched) = (Vec::new(), Vec::new());
        self.finish_and(|lane| {
            add(&mut received, &lane.inbox, &tickets[0]);
            tickets[1..].iter().for_each(|ticket| add(&mut vouched, &lane.inbox, ticket));
            let vouchers = if vouched.is_empty() { Vec::new() } else { vec![id ^ 2, id ^ 3] };
            accept(&received, vouched).then_some(()).ok_or(Error::Cheating {
                kind,
                sender: id ^ 1,
                vouchers,
                receiver: id,
            })
        })?;
        Ok(received)
    }

    fn finish_and(self, check: impl FnOnce(&Lane) -> Result<()>) -> Result<Verified<'a>> {
        let Self { lane, kind, expected, checks } = self;
        lane.talk(lane.outbox.iter().map(Vec::len).sum(), |lane, link| {
            let mut lengths = expected.into_iter();
            let receive = lane.inbox.each_mut().map(|inbox| {
                let len = lengths.next().unwrap_or_default();
                if inbox.len() < len {
                    *inbox = vec![0; len];
                }
                &mut inbox[..len]
            });
            link.exchange(kind, array::from_fn(|slot| &lane.outbox[slot][..]), receive)?;
            for (Route { sender, voucher, receiver }, value, digest) in checks {
                if !keys::same(&lane.keys.digest(sender, bytes(&lane.inbox, &value)), bytes(&lane.inbox, &digest)) {
                    return Err(Error::Cheating { kind, sender, vouchers: vec![voucher], receiver });
                }
            }
            check(lane)
        })?;
        Ok(Verified(&lane.inbox))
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
pub struct Verified<'a>(&'a [Vec<u8>; 3]);

impl Verified<'_> {
    /// Adds a message to `sum`, where an empty vector stands for zeros.
    pub fn add_to<R: Ring>(&self, sum: &mut Vec<R>, ticket: &Ticket) {
        add(sum, self.0, ticket);
    }
}

fn bytes<'a>(inbox: &'a [Vec<u8>; 3], ticket: &Ticket) -> &'a [u8] {
    &inbox[ticket.slot][ticket.bytes.clone()]
}

fn encode<R: Ring>(value: &[R], width: usize, out: &mut Vec<u8>) {
    if width == size_of::<R>() { out.extend_from_slice(cast_slice(value)) } else { pack(cast_slice(value), width, out) }
}

fn add<R: Ring>(sum: &mut Vec<R>, inbox: &[Vec<u8>; 3], ticket: &Ticket) {
    let bytes = bytes(inbox, ticket);
    if ticket.width < size_of::<R>() {
        accumulate(sum, cast_vec(unpack(bytes, ticket.width)));
    } else if sum.is_empty() {
        *sum = map([cast_slice::<u8, R::Bytes>(bytes)], |[element]| cast(element));
    } else {
        update(sum, [cast_slice::<u8, R::Bytes>(bytes)], |sum, [element]| sum.add(cast(element)));
    }
}
