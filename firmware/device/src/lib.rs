//! What the boards have in common: the settings in flash, DHCP, and TLS to the servers.
//!
//! A board supplies an Ethernet driver and a [`Camera`], and its `memory.x` places the symbol `SETTINGS`.
#![no_std]
#![deny(unsafe_code)]

mod network;
mod pinned;

use embassy_futures::select::{Either, select};
use embassy_net::{Config, StackResources, driver::Driver};
use embassy_time::{Duration, Instant, Timer};
use malod_gateway::{Camera, Counts, Fault, Settings};
use network::{Buffers, Sockets};
use static_cell::ConstStaticCell;

/// The block that `malod camera provision` made, if it has been flashed.
#[allow(unsafe_code)]
pub fn settings() -> Result<Settings, Fault> {
    // SAFETY: the linker puts this in readable flash, which nothing writes while the program runs.
    unsafe extern "C" {
        safe static SETTINGS: [u8; size_of::<Settings>()];
    }
    Settings::read(&SETTINGS)
}

/// Runs the network stack and the gateway. Call it once.
pub async fn run(settings: &Settings, ethernet: impl Driver, camera: &mut impl Camera) -> Result<Counts, Fault> {
    // A socket for each server, for DHCP and for DNS.
    static RESOURCES: ConstStaticCell<StackResources<6>> = ConstStaticCell::new(StackResources::new());
    static BUFFERS: ConstStaticCell<[Buffers; 4]> = ConstStaticCell::new([Buffers::EMPTY; 4]);

    let seed = u64::from_le_bytes(camera.entropy().await?.as_chunks().0[0]);
    let (stack, mut runner) = embassy_net::new(ethernet, Config::dhcpv4(Default::default()), RESOURCES.take(), seed);
    let mut sockets = Sockets { stack, settings, buffers: BUFFERS.take() };
    let Either::Second(result) = select(runner.run(), malod_gateway::run(camera, &mut sockets, &settings.order)).await;
    result
}

/// Spaces frames by the provisioned interval. After a delay it does not hurry to catch up.
pub struct Pace {
    interval: Duration,
    next: Instant,
}

impl Pace {
    /// The first frame is due at once.
    pub fn new(settings: &Settings) -> Self {
        Self { interval: Duration::from_millis(settings.interval.into()), next: Instant::MIN }
    }

    /// Waits until a frame is due.
    pub async fn wait(&mut self) {
        Timer::at(self.next).await;
        self.next = Instant::now() + self.interval;
    }
}
