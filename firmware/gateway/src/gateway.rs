//! The life of a camera: connect, send frames, back off, connect again.

use crate::{Camera, Counts, Event, Fault, Network, Size, upload};
use core::time::Duration;
use embedded_io_async::{Read, Write};
use malod_core::{
    frame::{Answer, Header, MAGIC, Order},
    rand_core::{Rng, SeedableRng},
    sharing::{LAST, Splitter},
};
use rand_chacha::ChaCha20Rng;

/// A link that was working is made again at once. After that the delay doubles, from the first of these to the last.
const DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// A camera that is not live gives up rather than wait this long.
const PATIENCE: Duration = Duration::from_secs(8);
/// How often such a camera offers its frame to busy servers.
const POLL: Duration = Duration::from_millis(100);

struct Gateway<'a, C> {
    camera: &'a mut C,
    order: &'a Order,
    run: u64,
    counts: Counts,
    /// The frame that the camera holds, until it is sent or dropped.
    held: Option<Size>,
    delay: Duration,
    /// A one-way mark of the last draw of entropy.
    last_draw: Option<u64>,
}

/// Tells one seed from another, and nothing about what it expands to: shares use stream 0.
fn mark(seed: &[u8; 32]) -> u64 {
    let mut rng = ChaCha20Rng::from_seed(*seed);
    rng.set_stream(1);
    rng.next_u64()
}

/// Sends the camera's frames until they end, or until a fault that waiting will not cure.
pub async fn run<N: Network>(camera: &mut impl Camera, network: &mut N, order: &Order) -> Result<Counts, Fault> {
    let (counts, held, delay, last_draw) = Default::default();
    let mut gateway = Gateway { camera, order, run: 0, counts, held, delay, last_draw };
    gateway.run = ChaCha20Rng::from_seed(gateway.entropy().await?).next_u64();
    loop {
        let streamed = match network.connect(gateway.entropy().await?).await {
            Ok(mut links) => gateway.stream::<N>(&mut links).await,
            Err(fault) => Err(fault),
        };
        let Err(fault) = streamed else { return Ok(gateway.counts) };
        if !gateway.back_off::<N>(fault).await? {
            return Ok(gateway.counts);
        }
    }
}

impl<C: Camera> Gateway<'_, C> {
    /// The number of the frame that is held, or comes next.
    fn frame(&self) -> u64 {
        self.counts.sent + self.counts.dropped
    }

    /// New entropy. A generator that is stuck counts as one that has failed.
    async fn entropy(&mut self) -> Result<[u8; 32], Fault> {
        let bytes = self.camera.entropy().await?;
        let draw = mark(&bytes);
        (self.last_draw.replace(draw) != Some(draw)).then_some(bytes).ok_or(Fault::Entropy)
    }

    async fn hold(&mut self) -> Result<Option<Size>, Fault> {
        if self.held.is_none() {
            self.held = self.camera.capture().await?;
        }
        Ok(self.held)
    }

    fn drop_frame(&mut self) {
        if self.held.take().is_some() {
            self.camera.report(Event::Dropped { frame: self.frame(), total: self.counts.dropped + 1 });
            self.counts.dropped += 1;
        }
    }

    async fn stream<N: Network>(&mut self, links: &mut [impl Read + Write; 4]) -> Result<(), Fault> {
        let mut waiting = None;
        while let Some([height, width]) = self.hold().await? {
            // Each attempt draws new entropy, so no seed serves twice.
            let mut rng = ChaCha20Rng::from_seed(self.entropy().await?);
            let (mut nonce, frame, dropped) = ([0; 32], self.frame(), self.counts.dropped);
            rng.fill_bytes(&mut nonce);
            let (run, order) = (self.run, *self.order);
            let header = Header { magic: MAGIC, nonce, run, number: frame, dropped, height, width, order };

            if upload::offer(links, &header).await? {
                let splitter = Splitter::new(&mut rng);
                let mut marks = [0; 3];
                marks.iter_mut().zip(splitter.seeds(LAST)).for_each(|(slot, seed)| *slot = mark(seed) as u32);
                self.camera.report(Event::Sending { frame, marks });
                upload::send(links, self.camera, [height, width], splitter).await?;
                self.camera.report(Event::Sent { frame, bytes: upload::bytes([height, width]) });
                (self.held, self.counts.sent) = (None, self.counts.sent + 1);
            } else if self.camera.is_live() {
                self.drop_frame();
            } else {
                if waiting.replace(frame) != Some(frame) {
                    self.camera.report(Event::Waiting { frame });
                }
                N::sleep(POLL).await;
            }
            self.delay = Duration::ZERO;
        }
        Ok(())
    }

    /// Waits after `fault`, unless it is final. Tells whether frames remain.
    async fn back_off<N: Network>(&mut self, fault: Fault) -> Result<bool, Fault> {
        let (delay, is_live) = (self.delay, self.camera.is_live());
        let is_final = match fault {
            Fault::Unprovisioned | Fault::OtherVersion | Fault::Entropy | Fault::Sensor => true,
            Fault::Unreachable(_) | Fault::Lost(_) | Fault::Refused(_, Answer::Alone) => !is_live && delay >= PATIENCE,
            Fault::Refused(..) | Fault::WrongKey(_) => !is_live,
        };
        if is_final {
            return Err(fault);
        }
        self.camera.report(Event::Down { fault, delay });
        self.delay = (2 * delay).clamp(DELAYS[0], DELAYS[1]);
        if !is_live {
            N::sleep(delay).await;
            return Ok(true);
        }
        // A live camera keeps capturing, so that the frames which the outage cost are counted.
        let end = N::now() + delay;
        while N::now() < end {
            self.drop_frame();
            if self.hold().await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
