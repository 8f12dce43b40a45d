//! One lane of a job: three TLS connections that a single thread drives without blocking.

use crate::{
    Channel, Failure,
    channel::{allowance, pull},
};
use malod_core::{Link, LinkError, Message, ServerId};
use nix::{libc, setsockopt_impl, sockopt_impl, sys::socket::setsockopt};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::Connection;
use std::{
    io::{self, BufReader, ErrorKind, IoSlice, Read, Write},
    net::TcpStream,
    sync::Arc,
    time::{Duration, Instant},
};

/// Bytes moved by one system call: enough to make its cost vanish, and few enough to stay in cache.
const BATCH: usize = 256 << 10;

/// Bytes before each message: its length, and zeros. With only eight, TLS would copy every record to 13 bytes past its
/// place in a page, where AMD's processors copy 15 times slower.
const HEADER: usize = 64;

/// Bytes that a peer may have on their way at first: the message of a tile.
const WINDOW: usize = 4 << 20;

sockopt_impl!(LowWater, SetOnly, libc::SOL_SOCKET, libc::SO_RCVLOWAT, usize);

/// Linux grows a receive buffer only round trip by round trip, and a fixed size is capped by `rmem_max`. But it also
/// grows it at once to fit a low-water mark, and leaves it so.
fn open_window(socket: &TcpStream) -> io::Result<()> {
    // It is only a hint, but a mark left high would hold short messages back.
    Ok(setsockopt(socket, LowWater, &WINDOW).map_or(Ok(()), |()| setsockopt(socket, LowWater, &1))?)
}

/// A TLS connection that never blocks.
pub struct Pipe {
    tls: Connection,
    /// On its own, rustls would read one record or less at a time.
    incoming: BufReader<Shared>,
}

struct Shared(Arc<TcpStream>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Pipe {
    pub fn new(channel: Channel) -> io::Result<Self> {
        let (mut tls, socket) = channel.into_nonblocking()?;
        open_window(&socket)?;
        tls.set_buffer_limit(Some(BATCH));
        Ok(Self { tls, incoming: BufReader::with_capacity(BATCH, Shared(socket)) })
    }

    pub fn socket(&self) -> &Arc<TcpStream> {
        &self.incoming.get_ref().0
    }

    /// Sends as much as it can, and advances `slices` past it. True if all of it has left.
    pub fn send(&mut self, slices: &mut &mut [IoSlice]) -> io::Result<bool> {
        loop {
            while self.tls.wants_write() {
                if ready(self.tls.write_tls(&mut &*self.incoming.get_ref().0))?.is_none() {
                    return Ok(false);
                }
            }
            if slices.is_empty() {
                return Ok(true);
            }
            let taken = self.tls.writer().write_vectored(slices)?;
            IoSlice::advance_slices(slices, taken);
        }
    }

    /// Fills as much of `buffer` as it can, and says how much.
    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match ready(self.tls.reader().read(&mut buffer[filled..]))? {
                Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Some(count) => filled += count,
                None if ready(pull(&mut self.tls, &mut self.incoming))?.is_none() => break,
                None => {}
            }
        }
        Ok(filled)
    }
}

/// `None` if the call would have blocked.
fn ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

/// Waits until a socket is ready. False after `timeout`.
pub fn wait(sockets: &mut [PollFd], timeout: Duration) -> io::Result<bool> {
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    Ok(rustix::io::retry_on_intr(|| poll(sockets, Some(&timeout)))? > 0)
}

/// A link to the three peers.
///
/// A message is preceded by its length, which is only compared with the schedule's.
pub struct Lane {
    pub peers: [ServerId; 3],
    pub pipes: [Pipe; 3],
    pub stall: Duration,
}

fn header(message: &[u8]) -> [u8; HEADER] {
    let mut header = [0; HEADER];
    header[..8].copy_from_slice(&(message.len() as u64).to_le_bytes());
    header
}

/// A message on its way in.
struct Incoming<'a> {
    header: [u8; HEADER],
    body: &'a mut [u8],
    filled: usize,
}

impl Incoming<'_> {
    /// True once it is whole.
    fn advance(&mut self, pipe: &mut Pipe) -> io::Result<bool> {
        if self.filled < HEADER {
            self.filled += pipe.receive(&mut self.header[self.filled..])?;
        }
        let Some(filled) = self.filled.checked_sub(HEADER) else { return Ok(false) };
        if self.header != header(self.body) {
            return Err(io::Error::other("a message had the wrong length"));
        }
        self.filled += pipe.receive(&mut self.body[filled..])?;
        Ok(self.filled == HEADER + self.body.len())
    }
}

impl Link for Lane {
    fn exchange(&mut self, _: Message, send: [&[u8]; 3], receive: [&mut [u8]; 3]) -> Result<(), LinkError> {
        let peers = self.peers;
        let fail = |slot: usize| move |error| LinkError { peer: peers[slot], cause: Failure::from(error).text };
        let headers = send.map(header);
        let mut slices = [0, 1, 2].map(|slot| [IoSlice::new(&headers[slot]), IoSlice::new(send[slot])]);
        let mut outgoing = slices.each_mut().map(|slices| &mut slices[..]);
        let mut sending = send.map(|bytes| !bytes.is_empty());
        let mut receiving = receive.each_ref().map(|buffer| !buffer.is_empty());
        let mut incoming = receive.map(|body| Incoming { header: [0; HEADER], body, filled: 0 });
        let bytes = (0..3).map(|slot| send[slot].len() + incoming[slot].body.len()).sum();
        let (mut awake, deadline) = ([true; 3], Instant::now() + allowance(self.stall, bytes));
        loop {
            for slot in 0..3 {
                if awake[slot] && sending[slot] {
                    sending[slot] = !self.pipes[slot].send(&mut outgoing[slot]).map_err(fail(slot))?;
                }
            }
            for slot in 0..3 {
                if awake[slot] && receiving[slot] {
                    receiving[slot] = !incoming[slot].advance(&mut self.pipes[slot]).map_err(fail(slot))?;
                }
            }
            let pending = || (0..3).filter(|&slot| sending[slot] || receiving[slot]);
            let Some(first) = pending().next() else { return Ok(()) };
            let watch = |slot: usize| {
                let mut events = PollFlags::empty();
                events.set(PollFlags::OUT, sending[slot]);
                events.set(PollFlags::IN, receiving[slot]);
                PollFd::new(self.pipes[slot].socket(), events)
            };
            let mut sockets: Vec<_> = pending().map(watch).collect();
            // A trickle does not put the deadline off.
            let left = deadline.saturating_duration_since(Instant::now()).min(self.stall);
            if left.is_zero() || !wait(&mut sockets, left).map_err(fail(first))? {
                return Err(fail(first)(io::Error::other(format!("a round stalled for {} s", self.stall.as_secs()))));
            }
            pending().zip(sockets).for_each(|(slot, socket)| awake[slot] = !socket.revents().is_empty());
        }
    }
}
