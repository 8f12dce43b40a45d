//! A cheating server, as a wrapper round its link.

use malod_core::{Link, LinkError, Message};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// What becomes of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Inverts some bits of one byte.
    Flip {
        /// The byte's position, modulo the length: -1 is the last.
        byte: isize,
        /// The bits.
        mask: u8,
    },
    /// The last byte is lost.
    Truncate,
    /// The previous message to that peer goes in its place, cut or padded to the right length.
    Replay,
    /// Nothing is sent.
    Withhold,
}

/// Damages one outgoing message. Clones share their count of messages.
#[derive(Clone, Debug)]
pub struct Fault {
    kind: Message,
    nth: usize,
    damage: Damage,
    seen: Arc<AtomicUsize>,
}

impl Fault {
    /// Strikes message number `nth` of this `kind`, counting from 0. A round has up to three, one a peer.
    pub fn new(kind: Message, nth: usize, damage: Damage) -> Self {
        Self { kind, nth, damage, seen: Arc::default() }
    }

    /// `link` with this fault in it.
    pub fn wrap(&self, link: Box<dyn Link>) -> Box<dyn Link> {
        Box::new(FaultyLink { link, fault: self.clone(), previous: Default::default() })
    }

    /// Whether that message has come up.
    pub fn struck(&self) -> bool {
        self.seen.load(Relaxed) > self.nth
    }
}

struct FaultyLink {
    link: Box<dyn Link>,
    fault: Fault,
    previous: [Vec<u8>; 3],
}

impl Link for FaultyLink {
    fn exchange(&mut self, kind: Message, send: [&[u8]; 3], receive: [&mut [u8]; 3]) -> Result<(), LinkError> {
        let mut send = send.map(<[u8]>::to_vec);
        for (bytes, previous) in send.iter_mut().zip(&mut self.previous).filter(|(bytes, _)| !bytes.is_empty()) {
            let len = bytes.len();
            if kind == self.fault.kind && self.fault.seen.fetch_add(1, Relaxed) == self.fault.nth {
                match self.fault.damage {
                    Damage::Flip { byte, mask } => bytes[byte.rem_euclid(len.cast_signed()).cast_unsigned()] ^= mask,
                    Damage::Truncate => bytes.truncate(len - 1),
                    Damage::Replay => {
                        previous.resize(len, 0);
                        bytes.clone_from(previous);
                    }
                    Damage::Withhold => bytes.clear(),
                }
            }
            previous.clone_from(bytes);
        }
        self.link.exchange(kind, send.each_ref().map(Vec::as_slice), receive)
    }
}
