//! `malod camera send`: the firmware's gateway, on this machine's files and sockets.

use crate::{
    camera,
    output::{complain, note, printable},
};
use anyhow::{Result, anyhow, ensure};
use clap::Args;
use embedded_io_async::{ErrorKind, ErrorType};
use malod_cluster::{Channel, Identity, PublicKey, ServerEntry};
use malod_core::{ServerId, detector::Job, frame::Answer};
use malod_gateway::{Camera, Counts, Event, Fault, Network, Size, ppm};
use malod_pictures::{Picture, expand};
use std::{
    io::{self, Read},
    path::PathBuf,
    process::ExitCode,
    sync::LazyLock,
    time::{Duration, Instant},
};

/// How long a server may keep the camera waiting.
const SILENCE: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct SendArgs {
    /// The folder from `malod camera provision`
    folder: PathBuf,
    /// Pictures, or folders of them; or - for a live stream of binary PPM frames on standard input
    #[arg(required = true, value_name = "PICTURE_OR_FOLDER")]
    pictures: Vec<PathBuf>,
}

pub fn run(args: &SendArgs) -> Result<ExitCode> {
    let (settings, identity) = (camera::settings(&args.folder)?, Identity::read(&args.folder)?);
    let servers = settings.servers.map(|server| {
        let mut key = [4; 65];
        key[1..].copy_from_slice(&server.key);
        ServerEntry { address: format!("{}:{}", server.host.as_str(), server.port), key: PublicKey(key) }
    });
    let is_stream = args.pictures.iter().any(|path| path.as_os_str() == "-");
    ensure!(!is_stream || args.pictures.len() == 1, "give pictures or -, not both");
    let files = (!is_stream).then(|| expand(&args.pictures).into_iter());
    let (mut frames, mut sockets) = (Frames { files, pixels: Vec::new(), status: 0 }, Sockets { identity, servers });
    match pollster::block_on(malod_gateway::run(&mut frames, &mut sockets, &settings.order)) {
        Ok(Counts { sent, dropped }) => {
            note(format_args!("{sent} frames sent, {dropped} dropped\n"));
            if sent == 0 && dropped > 0 {
                return Ok(3.into());
            }
        }
        Err(Fault::Sensor) => return Err(anyhow!("standard input: expected whole binary PPM frames (P6) of 8 bits")),
        Err(fault @ (Fault::Unreachable(_) | Fault::Lost(_) | Fault::Refused(_, Answer::Alone))) => {
            complain(&fault.into());
            return Ok(3.into());
        }
        Err(fault) => return Err(fault.into()),
    }
    Ok(frames.status.into())
}

struct Frames {
    /// `None` for standard input.
    files: Option<std::vec::IntoIter<Result<PathBuf, malod_pictures::Error>>>,
    pixels: Vec<u8>,
    status: u8,
}

impl Frames {
    fn open(&mut self, path: PathBuf) -> Result<Size> {
        let picture = Picture::open(&path)?;
        // A picture too large to be a frame is scaled down to one.
        let scale = f64::min(1.0, (Job::MAX_AREA as f64 / (picture.height() * picture.width()) as f64).sqrt());
        let [height, width] = [picture.height(), picture.width()].map(|side| ((side as f64 * scale) as usize).max(1));
        Job::new(height, width).check().map_err(|error| malod_pictures::Error::new(&path, error))?;
        self.pixels = picture.resized(height, width).iter().map(|&value| (value >> 8) as u8).collect();
        note(format_args!("{}\n", printable(path.display())));
        Ok([height as u32, width as u32])
    }
}

impl Camera for Frames {
    async fn capture(&mut self) -> Result<Option<Size>, Fault> {
        if self.is_live() {
            let mut input = io::stdin().lock();
            let size = ppm::header(&mut input.by_ref().bytes().map_while(Result::ok))?;
            let [height, width] = size.unwrap_or_default().map(|side| side as usize);
            self.pixels.resize(3 * height * width, 0);
            return input.read_exact(&mut self.pixels).map(|()| size).map_err(|_| Fault::Sensor);
        }
        while let Some(path) = self.files.as_mut().and_then(Iterator::next) {
            match path.map_err(Into::into).and_then(|path| self.open(path)) {
                Ok(size) => return Ok(Some(size)),
                Err(error) => self.status = complain(&error),
            }
        }
        Ok(None)
    }

    fn read(&mut self, first: usize, pixels: &mut [[u8; 3]]) -> Result<(), Fault> {
        pixels.copy_from_slice(&self.pixels.as_chunks().0[first..][..pixels.len()]);
        Ok(())
    }

    async fn entropy(&mut self) -> Result<[u8; 32], Fault> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map(|()| bytes).map_err(|_| Fault::Entropy)
    }

    fn is_live(&self) -> bool {
        self.files.is_none()
    }

    fn report(&mut self, event: Event) {
        note(format_args!("{event}\n"));
    }
}

struct Sockets {
    identity: Identity,
    servers: [ServerEntry; 4],
}

impl Network for Sockets {
    type Link<'a> = Link;

    async fn connect(&mut self, _: [u8; 32]) -> Result<[Link; 4], Fault> {
        let dial = |index: usize| {
            let server = &self.servers[index];
            Channel::dial(&self.identity, server, SILENCE).map(Link).map_err(|failure| {
                note(format_args!("{}: {failure}\n", printable(&server.address)));
                Fault::Unreachable(ServerId::ALL[index])
            })
        };
        Ok([dial(0)?, dial(1)?, dial(2)?, dial(3)?])
    }

    fn now() -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    async fn sleep(duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// It blocks, as the gateway is this program's only task.
struct Link(Channel);

impl ErrorType for Link {
    type Error = ErrorKind;
}

impl embedded_io_async::Read for Link {
    async fn read(&mut self, bytes: &mut [u8]) -> Result<usize, ErrorKind> {
        self.0.reader().read(bytes).map_err(|_| ErrorKind::Other)
    }
}

impl embedded_io_async::Write for Link {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        self.0.send_bytes(bytes).map(|()| bytes.len()).map_err(|_| ErrorKind::Other)
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        Ok(())
    }
}
