//! A party server with a transport of its own: it serves one detection over Unix sockets.
//!
//! Start `unix_server FOLDER ID` for each ID from 0 to 3, then `unix_client FOLDER PICTURE`. The folder's permissions
//! are all that guards the sockets, so take it from `mktemp -d`. Between machines, use mutual TLS.

use malod_core::{
    Distance, Link, LinkError, Message, Sequential, Server, ServerId,
    client::Parcel,
    detector::{self, Job, PIXEL_BYTES},
    model::{Manifest, Model},
    rand_core::{TryCryptoRng, TryRng, UnwrapErr, utils::next_word_via_fill},
};
use std::{
    env,
    error::Error,
    fs::File,
    io::{self, Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(120);

fn main() -> Result<(), Box<dyn Error>> {
    let [_, folder, id] = &env::args().collect::<Vec<_>>()[..] else { Err("usage: unix_server FOLDER ID")? };
    let (folder, id) = (Path::new(folder), id.parse().ok().and_then(ServerId::new).ok_or("the ID must be 0 to 3")?);

    // Here the client owns the model too. A service would load its model once, and hold each job to that manifest.
    let (mut client, _) = UnixListener::bind(folder.join(id.index().to_string()))?.accept()?;
    let (job, manifest) = (Job::decode(&read_frame(&client)?)?, Manifest::decode(&read_frame(&client)?)?);
    let header = job.to_bytes(&manifest);
    let weights = Parcel::from_bytes(id, &read_frame(&client)?, manifest.values(), 8)?;
    let pixels = Parcel::from_bytes(id, &read_frame(&client)?, job.pixels(), PIXEL_BYTES)?;
    let model = Model::from_parcel(manifest, &weights)?;

    let [first, second, third] = id.peers().map(|peer| meet(folder, id, peer));
    let link = Box::new(Sockets { id, streams: [first?, second?, third?] });
    let mut rng = UnwrapErr(Entropy(File::open("/dev/urandom")?));
    let mut server = Server::connect(id, vec![link], Distance::Near, Arc::new(Sequential), &mut rng, &header)?;
    let output = detector::detect(&mut server, &model, &job, &pixels, &mut |_stage, _traffic| ())?;
    eprintln!("{id}: {:?}", server.traffic());
    Ok(client.write_all(&output)?)
}

/// A stream to each peer, in the order of [`ServerId::peers`].
struct Sockets {
    id: ServerId,
    streams: [UnixStream; 3],
}

impl Link for Sockets {
    fn exchange(&mut self, _: Message, send: [&[u8]; 3], receive: [&mut [u8]; 3]) -> Result<(), LinkError> {
        let fail = |slot: usize, error: io::Error| LinkError { peer: self.id.peers()[slot], cause: error.to_string() };
        let streams = &self.streams;
        // All four servers send at once, and more than a socket holds, so sending needs its own threads.
        thread::scope(|scope| {
            let senders = [0, 1, 2].map(|slot| scope.spawn(move || (&streams[slot]).write_all(send[slot])));
            for (slot, buffer) in receive.into_iter().enumerate() {
                (&streams[slot]).read_exact(buffer).map_err(|error| fail(slot, error))?;
            }
            let mut sent = senders.into_iter().map(|sender| sender.join().expect("writing does not panic")).enumerate();
            sent.try_for_each(|(slot, result)| result.map_err(|error| fail(slot, error)))
        })
    }
}

/// The lower server of a pair listens, and the higher one calls until it answers.
fn meet(folder: &Path, id: ServerId, peer: ServerId) -> io::Result<UnixStream> {
    let (path, start) = (folder.join(format!("{}-{}", id.min(peer).index(), id.max(peer).index())), Instant::now());
    let stream = loop {
        match if id < peer { Ok(UnixListener::bind(&path)?.accept()?.0) } else { UnixStream::connect(&path) } {
            Err(_) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(20)),
            result => break result?,
        }
    };
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Four bytes of length, then the content.
fn read_frame(mut stream: &UnixStream) -> io::Result<Vec<u8>> {
    let (mut len, mut frame) = ([0; 4], Vec::new());
    stream.read_exact(&mut len)?;
    stream.take(u32::from_le_bytes(len).into()).read_to_end(&mut frame)?;
    Ok(frame)
}

/// The system's random generator. The `getrandom` crate's `SysRng` does the same.
struct Entropy(File);

impl TryCryptoRng for Entropy {}

impl TryRng for Entropy {
    type Error = io::Error;

    fn try_next_u32(&mut self) -> io::Result<u32> {
        next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> io::Result<u64> {
        next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact(bytes)
    }
}
