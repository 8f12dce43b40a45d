//! A blocking TLS connection on which nothing waits for ever.

use crate::{Failure, Identity, PublicKey, ServerEntry, tls, wire};
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};
use serde::Serialize;
use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

/// The slowest transfer that is waited for, in bytes a second.
const SLOWEST: usize = 16 << 10;

/// How long a transfer of `bytes` may take.
pub(crate) fn allowance(silence: Duration, bytes: usize) -> Duration {
    silence + Duration::from_secs_f64(bytes as f64 / SLOWEST as f64)
}

/// Closes a socket, which wakes every thread that waits on it.
pub(crate) fn close(socket: &TcpStream) {
    // It may be closed already.
    let _ = socket.shutdown(Shutdown::Both);
}

/// A mutually authenticated connection.
pub struct Channel {
    tls: Connection,
    socket: Timed,
}

/// A socket that gives up after a silence, or at a deadline that only moving bytes put off.
struct Timed {
    socket: Arc<TcpStream>,
    silence: Duration,
    deadline: Instant,
}

impl Channel {
    /// Calls `server`, and checks its key. If it refuses ours, the first read says so.
    pub fn dial(identity: &Identity, server: &ServerEntry, silence: Duration) -> Result<Self, Failure> {
        let mut socket = Err(io::Error::other("the name has no address"));
        for address in server.address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, silence));
        }
        let socket = socket?;
        let tls = ClientConnection::new(tls::client(identity, server.key), socket.peer_addr()?.ip().into());
        Self::handshake(tls.map_err(Failure::aborted)?.into(), socket.into(), silence)
    }

    /// Answers a call, and says whose it is.
    pub(crate) fn accept(
        config: Arc<ServerConfig>,
        socket: Arc<TcpStream>,
        silence: Duration,
    ) -> Result<(Self, PublicKey), Failure> {
        let channel =
            Self::handshake(ServerConnection::new(config).map_err(Failure::aborted)?.into(), socket, silence)?;
        let key = channel.tls.peer_certificates().and_then(|chain| tls::key_of(chain.first()?));
        Ok((channel, key.ok_or_else(|| Failure::refused("it has no key"))?))
    }

    fn handshake(mut tls: Connection, socket: Arc<TcpStream>, silence: Duration) -> Result<Self, Failure> {
        socket.set_nodelay(true)?;
        let mut socket = Timed { socket, silence, deadline: Instant::now() + silence };
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        Ok(Self { tls, socket })
    }

    /// Sends a message.
    pub fn send(&mut self, message: &impl Serialize) -> Result<(), Failure> {
        self.send_bytes(&wire::frame(message))
    }

    /// Sends a frame around `body`.
    pub fn send_body(&mut self, body: &[u8]) -> Result<(), Failure> {
        self.send_bytes(&wire::header(u32::try_from(body.len()).map_err(Failure::refused)?))?;
        self.send_bytes(body)
    }

    /// Sends bytes as they are.
    pub fn send_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        self.begin();
        while !bytes.is_empty() {
            bytes = &bytes[self.tls.writer().write(bytes)?..];
            while self.tls.wants_write() {
                self.tls.write_tls(&mut self.socket)?;
            }
        }
        Ok(())
    }

    /// A reader for one transfer, which fails if that stops or trickles.
    pub fn reader(&mut self) -> impl Read {
        self.begin();
        Reader(self)
    }

    /// Receives a message of at most `limit` bytes.
    pub fn receive<T: serde::de::DeserializeOwned>(&mut self, limit: usize) -> Result<T, Failure> {
        wire::read(&mut self.reader(), limit)
    }

    /// Changes how long the peer may send nothing.
    pub(crate) fn set_silence(&mut self, silence: Duration) {
        self.socket.silence = silence;
    }

    /// The socket, for closing it from another thread.
    pub(crate) fn socket(&self) -> Arc<TcpStream> {
        self.socket.socket.clone()
    }

    /// Gives the connection up, for use without blocking.
    pub(crate) fn into_nonblocking(self) -> io::Result<(Connection, Arc<TcpStream>)> {
        self.socket.socket.set_nonblocking(true)?;
        Ok((self.tls, self.socket.socket))
    }

    fn begin(&mut self) {
        self.socket.deadline = Instant::now() + self.socket.silence;
    }
}

struct Reader<'a>(&'a mut Channel);

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Channel { tls, socket } = self.0;
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => pull(tls, socket)?,
                result => return result,
            }
        }
    }
}

/// Reads once from `socket`, and decrypts what came.
pub(crate) fn pull(tls: &mut Connection, socket: &mut dyn Read) -> io::Result<()> {
    tls.read_tls(socket)?;
    tls.process_new_packets().map(drop).map_err(io::Error::other)
}

impl Timed {
    /// Tries again when a signal interrupts, as one does to any socket with a timeout.
    fn patiently(&mut self, mut call: impl FnMut(&TcpStream, Duration) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now()).min(self.silence);
            match if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { call(&self.socket, left) } {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.inspect(|&bytes| self.deadline += allowance(Duration::ZERO, bytes)),
            }
        }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|mut socket, left| socket.set_read_timeout(Some(left)).and_then(|()| socket.read(buffer)))
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice]) -> io::Result<usize> {
        self.patiently(|mut socket, left| {
            socket.set_write_timeout(Some(left)).and_then(|()| socket.write_vectored(slices))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
