//! Four TLS connections over `embassy-net`.

use crate::pinned::Pinned;
use embassy_net::{Stack, dns::DnsQueryType, tcp::TcpSocket};
use embassy_time::{Duration, Instant, Timer, WithTimeout};
use embedded_io_async::{ErrorKind, ErrorType, Read, Write};
use embedded_tls::{Aes128GcmSha256, FlushPolicy, TlsConfig, TlsConnection, TlsContext, TlsError};
use malod_core::ServerId;
use malod_gateway::{Fault, Network, Settings};
use rand_chacha::{ChaCha20Rng, rand_core::SeedableRng};

/// How long a server may keep the camera waiting.
const TIMEOUT: Duration = Duration::from_secs(20);

/// The memory of one connection. A server sends only its handshake and single bytes, so short records are enough.
pub struct Buffers {
    tcp_in: [u8; 2048],
    tcp_out: [u8; 16384],
    tls_in: [u8; 4096],
    tls_out: [u8; 4096],
}

impl Buffers {
    pub const EMPTY: Self = Self { tcp_in: [0; _], tcp_out: [0; _], tls_in: [0; _], tls_out: [0; _] };
}

pub struct Sockets<'a> {
    pub stack: Stack<'a>,
    pub settings: &'a Settings,
    pub buffers: &'a mut [Buffers; 4],
}

type Link<'a> = TlsConnection<'a, Socket<'a>, Aes128GcmSha256>;

impl Network for Sockets<'_> {
    type Link<'a>
        = Link<'a>
    where
        Self: 'a;

    async fn connect(&mut self, entropy: [u8; 32]) -> Result<[Link<'_>; 4], Fault> {
        // Without an address from DHCP, the first connection fails and says so.
        let _ = self.stack.wait_config_up().with_timeout(TIMEOUT).await;
        let (mut rng, mut links) = (ChaCha20Rng::from_seed(entropy), heapless::Vec::<_, 4>::new());
        for (server, buffers) in ServerId::ALL.into_iter().zip(self.buffers.iter_mut()) {
            let link = open(self.stack, self.settings, server, buffers, &mut rng).with_timeout(TIMEOUT).await;
            links.extend([link.map_err(|_| Fault::Unreachable(server))??]);
        }
        Ok(links.into_array().unwrap_or_else(|_| unreachable!()))
    }

    fn now() -> core::time::Duration {
        core::time::Duration::from_micros(Instant::now().as_micros())
    }

    async fn sleep(duration: core::time::Duration) {
        Timer::after_micros(duration.as_micros() as u64).await;
    }
}

async fn open<'a>(
    stack: Stack<'a>,
    settings: &Settings,
    server: ServerId,
    buffers: &'a mut Buffers,
    rng: &mut ChaCha20Rng,
) -> Result<Link<'a>, Fault> {
    let (endpoint, unreachable) = (&settings.servers[server.index()], Fault::Unreachable(server));
    let addresses = stack.dns_query(endpoint.host.as_str(), DnsQueryType::A).await.map_err(|_| unreachable)?;
    let mut socket = TcpSocket::new(stack, &mut buffers.tcp_in, &mut buffers.tcp_out);
    socket.set_nagle_enabled(false);
    socket.connect((*addresses.first().ok_or(unreachable)?, endpoint.port)).await.map_err(|_| unreachable)?;

    let mut link = TlsConnection::new(Socket(socket), &mut buffers.tls_in, &mut buffers.tls_out);
    let mut pinned = Pinned::new(settings, endpoint, rng).ok_or(Fault::Unprovisioned)?;
    match link.open(TlsContext::new(&TlsConfig::new(), &mut pinned)).await {
        // embedded-tls also finishes a handshake in which the server signed nothing.
        Ok(()) if pinned.is_proven() => (),
        Ok(()) | Err(TlsError::InvalidSignature) => return Err(Fault::WrongKey(server)),
        Err(_) => return Err(unreachable),
    }
    link.set_flush_policy(FlushPolicy::Relaxed);
    Ok(link)
}

/// A TCP socket whose every wait ends.
pub struct Socket<'a>(TcpSocket<'a>);

async fn timely<T, E>(operation: impl Future<Output = Result<T, E>>) -> Result<T, ErrorKind> {
    operation.with_timeout(TIMEOUT).await.map_err(|_| ErrorKind::TimedOut)?.map_err(|_| ErrorKind::ConnectionReset)
}

impl ErrorType for Socket<'_> {
    type Error = ErrorKind;
}

impl Read for Socket<'_> {
    async fn read(&mut self, bytes: &mut [u8]) -> Result<usize, ErrorKind> {
        timely(self.0.read(bytes)).await
    }
}

impl Write for Socket<'_> {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        timely(self.0.write(bytes)).await
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        timely(self.0.flush()).await
    }
}
