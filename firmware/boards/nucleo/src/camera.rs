//! Frames from the DCMI, and entropy from the hardware generator.

use crate::{
    ov7670::{self, HEIGHT, WIDTH},
    watchdog,
};
use defmt::{Display2Format, info};
use embassy_stm32::{
    dcmi::Dcmi,
    peripherals::{DCMI, RNG},
    rng::Rng,
};
use embassy_time::{Duration, WithTimeout};
use malod_device::Pace;
use malod_gateway::{Camera, Event, Fault, Settings, Size};
use static_cell::ConstStaticCell;

/// Two pixels to a word.
type Frame = [u32; HEIGHT * WIDTH / 2];
static FRAME: ConstStaticCell<Frame> = ConstStaticCell::new([0; _]);

const TIMEOUT: Duration = Duration::from_secs(2);

pub struct Sensor {
    dcmi: Dcmi<'static, DCMI>,
    rng: Rng<'static, RNG>,
    frame: &'static mut Frame,
    pace: Pace,
    interval: u32,
}

impl Sensor {
    pub fn new(dcmi: Dcmi<'static, DCMI>, rng: Rng<'static, RNG>, settings: &Settings) -> Self {
        Self { dcmi, rng, frame: FRAME.take(), pace: Pace::new(settings), interval: settings.interval }
    }
}

impl Camera for Sensor {
    async fn capture(&mut self) -> Result<Option<Size>, Fault> {
        self.pace.wait().await;
        let captured = self.dcmi.capture(self.frame).with_timeout(TIMEOUT).await;
        matches!(captured, Ok(Ok(()))).then_some(Some([HEIGHT as u32, WIDTH as u32])).ok_or(Fault::Sensor)
    }

    fn read(&mut self, first: usize, pixels: &mut [[u8; 3]]) -> Result<(), Fault> {
        for (index, pixel) in (first..).zip(pixels) {
            *pixel = ov7670::rgb(self.frame[index / 2].to_le_bytes().as_chunks().0[index % 2]);
        }
        Ok(())
    }

    async fn entropy(&mut self) -> Result<[u8; 32], Fault> {
        let mut bytes = [0; 32];
        let filled = self.rng.async_fill_bytes(&mut bytes).with_timeout(TIMEOUT).await;
        matches!(filled, Ok(Ok(()))).then_some(bytes).ok_or(Fault::Entropy)
    }

    fn report(&mut self, event: Event) {
        watchdog::allow(self.interval);
        info!("{}", Display2Format(&event));
    }
}
