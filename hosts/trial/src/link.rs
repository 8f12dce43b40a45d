//! Links made of bounded queues.

use crossbeam_channel::{Receiver, Sender, bounded};
use malod_core::{Link, LinkError, Message, ServerId};
use std::{array, time::Duration};

/// How many messages a server may run ahead of a peer.
const QUEUE: usize = 4;

/// One lane's links, in the servers' order. Each gives up on a peer that stalls for `timeout`.
pub fn mesh(timeout: Duration) -> [Box<dyn Link>; 4] {
    let queues: [[_; 3]; 4] = array::from_fn(|_| array::from_fn(|_| bounded(QUEUE)));
    ServerId::ALL.map(|id| {
        let peers = id.peers();
        // Two servers have the same slot among each other's peers.
        let outgoing = array::from_fn(|slot| queues[id.index()][slot].0.clone());
        let incoming = array::from_fn(|slot| queues[peers[slot].index()][slot].1.clone());
        Box::new(MemoryLink { peers, outgoing, incoming, timeout }) as _
    })
}

struct MemoryLink {
    peers: [ServerId; 3],
    outgoing: [Sender<Vec<u8>>; 3],
    incoming: [Receiver<Vec<u8>>; 3],
    timeout: Duration,
}

impl Link for MemoryLink {
    fn exchange(&mut self, _: Message, send: [&[u8]; 3], receive: [&mut [u8]; 3]) -> Result<(), LinkError> {
        let fail = |slot: usize, cause: &str| LinkError { peer: self.peers[slot], cause: cause.into() };
        let lost = |slot, timed_out| fail(slot, if timed_out { "it timed out" } else { "it was closed" });
        for (slot, bytes) in send.into_iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
            self.outgoing[slot].send_timeout(bytes.to_vec(), self.timeout).map_err(|e| lost(slot, e.is_timeout()))?;
        }
        for (slot, buffer) in receive.into_iter().enumerate().filter(|(_, buffer)| !buffer.is_empty()) {
            let bytes = self.incoming[slot].recv_timeout(self.timeout).map_err(|e| lost(slot, e.is_timeout()))?;
            if bytes.len() != buffer.len() {
                return Err(fail(slot, "a message had the wrong length"));
            }
            buffer.copy_from_slice(&bytes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delivers_in_order_and_reports_a_wrong_length_silence_and_closing() {
        let [_zero, mut one, mut two, _three] = mesh(Duration::from_millis(1));
        let mut receive = || {
            let mut buffer = [0; 2];
            let result = two.exchange(Message::Share, [&[]; 3], [&mut [], &mut [], &mut buffer]);
            result.map(|()| buffer).map_err(|error| error.to_string())
        };
        let failure = |cause| Err(format!("the link to server 1 failed: {cause}"));
        assert_eq!(receive(), failure("it timed out"));
        for bytes in [&b"ab"[..], b"c"] {
            one.exchange(Message::Share, [&[], &[], bytes], Default::default()).unwrap();
        }
        drop(one);
        assert_eq!(receive(), Ok(*b"ab"));
        assert_eq!(receive(), failure("a message had the wrong length"));
        assert_eq!(receive(), failure("it was closed"));
    }
}
