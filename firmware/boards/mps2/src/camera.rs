//! A camera made of two files in QEMU's working folder: `frames.ppm` and `entropy`.

use embassy_time::Timer;
use malod_device::Pace;
use malod_gateway::{Camera, Event, Fault, Settings, Size, ppm};
use semihosting::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    println,
};

pub struct Files {
    frames: File,
    entropy: File,
    pace: Pace,
    /// Where the pixels of the held frame start and end in the file.
    span: [u64; 2],
}

impl Files {
    pub fn open(settings: &Settings) -> Result<Self, Fault> {
        let frames = File::open(c"frames.ppm").map_err(|_| Fault::Sensor)?;
        let entropy = File::open(c"entropy").map_err(|_| Fault::Entropy)?;
        // A stored file would give the same seeds at every start. A device or a pipe has no length.
        entropy.metadata().ok().filter(|metadata| metadata.len() == 0).ok_or(Fault::Entropy)?;
        Ok(Self { frames, entropy, pace: Pace::new(settings), span: [0; 2] })
    }
}

impl Camera for Files {
    async fn capture(&mut self) -> Result<Option<Size>, Fault> {
        self.pace.wait().await;
        let mut start = self.span[1];
        self.frames.seek(SeekFrom::Start(start)).map_err(|_| Fault::Sensor)?;
        let size = ppm::header(&mut core::iter::from_fn(|| {
            let mut byte = [0];
            self.frames.read_exact(&mut byte).ok()?;
            start += 1;
            Some(byte[0])
        }))?;
        if size.is_none() {
            // QEMU is about to exit. Let the last frame's last bytes leave it first.
            Timer::after_millis(300).await;
        }
        let [height, width] = size.unwrap_or_default().map(u64::from);
        self.span = [start, start + 3 * height * width];
        Ok(size)
    }

    fn read(&mut self, first: usize, pixels: &mut [[u8; 3]]) -> Result<(), Fault> {
        let found = self.frames.seek(SeekFrom::Start(self.span[0] + 3 * first as u64));
        found.and_then(|_| self.frames.read_exact(pixels.as_flattened_mut())).map_err(|_| Fault::Sensor)
    }

    async fn entropy(&mut self) -> Result<[u8; 32], Fault> {
        let mut bytes = [0; 32];
        self.entropy.read_exact(&mut bytes).map_err(|_| Fault::Entropy)?;
        Ok(bytes)
    }

    fn report(&mut self, event: Event) {
        println!("{event}");
    }
}
