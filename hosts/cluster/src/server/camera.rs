//! A server's side of [`malod_core::frame`]. Each frame becomes a job, and its output goes to the backlog.

use super::{Node, detection::Detection, job::Place};
use crate::{
    Channel, Client, Failure, Kind, Member, PublicKey, Role,
    channel::{allowance, close},
    failure::require,
    wire::{Frame, Listing},
};
use bytemuck::{Zeroable, bytes_of_mut};
use malod_core::{
    client::Parcel,
    detector::{Job, output_len},
    frame::{Answer, Header, MAGIC, PROCEED},
    model::Manifest,
    sharing::parcel_len,
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    io::Read,
    net::TcpStream,
    sync::{Arc, Weak},
    thread,
    time::{Duration, SystemTime},
};
use tracing::{Span, debug, field::Empty, info, info_span, warn};
use zeroize::Zeroizing;

/// How long a camera may send nothing. One with a longer interval just connects again.
const IDLE: Duration = Duration::from_secs(300);

/// Each camera's newest connection.
#[derive(Default)]
pub struct Cameras(Mutex<HashMap<PublicKey, Weak<TcpStream>>>);

impl Cameras {
    /// Closes the camera's previous connection. A board that resets says no goodbye, and would find itself busy.
    fn replace(&self, key: PublicKey, channel: &Channel) {
        let previous = self.0.lock().insert(key, Arc::downgrade(&channel.socket()));
        previous.and_then(|socket| socket.upgrade()).inspect(|socket| close(socket));
    }
}

/// Takes frames until the camera goes.
pub fn serve(node: &Node, channel: &mut Channel, key: PublicKey, name: &str) {
    node.cameras.replace(key, channel);
    thread::scope(|scope| {
        let mut next_frame = || {
            let _span = info_span!("camera", name, job = Empty).entered();
            let mut header = Header::zeroed();
            channel.set_silence(IDLE);
            channel.reader().read_exact(bytes_of_mut(&mut header))?;
            require!(node.member(&key).is_some_and(|member| member.role == Role::Camera), "this key was revoked");
            let Some((place, detection, pixels)) = take(node, channel, key, &header)? else { return Ok(()) };
            info!("frame {} has come", header.number);

            let (frame, span) = (describe(name, &header, &detection), Span::current());
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            scope.spawn(move || {
                let _span = span.entered();
                let output = place.run_unattended(
                    &detection.agreement(),
                    || detection.model(node),
                    |model, server, stages| detection.run(&model, &pixels, server, stages),
                );
                let output = output.inspect_err(|failure| warn!("{failure}"));
                node.backlog.keep(header.order.viewer, frame, since_epoch.as_millis() as u64, output);
            });
            Ok::<_, Failure>(())
        };
        while next_frame().inspect_err(|failure| debug!("camera {name}: {failure}")).is_ok() {}
        // The last job may go on for long, and the camera must not wait for that to hear of the end.
        close(&channel.socket());
    });
}

/// Answers a header, and reads the parcel if the frame goes ahead.
fn take<'a>(
    node: &'a Node,
    channel: &mut Channel,
    key: PublicKey,
    header: &Header,
) -> Result<Option<(Place<'a>, Detection, Parcel)>, Failure> {
    let admitted = admit(node, key, header);
    channel.send_bytes(&[*admitted.as_ref().err().unwrap_or(&Answer::Ready) as u8])?;
    let Ok((place, detection)) = admitted else { return proceeds(channel).map(|_| None) };
    let len = detection.job.pixels();
    // Server 3 hears nothing while the camera sends the other three their rows.
    channel.set_silence(allowance(node.settings.silence(), 3 * len));
    if !proceeds(channel)? {
        return Ok(None);
    }
    let mut upload = || {
        let mut bytes = Zeroizing::new(vec![0; parcel_len(node.id, len, 1)]);
        channel.reader().read_exact(&mut bytes)?;
        let pixels = Parcel::from_bytes(node.id, &bytes, len, 1)?;
        channel.send_bytes(&[Answer::Ready as u8])?;
        require!(proceeds(channel)?, "the camera took its frame back");
        Ok(pixels)
    };
    let pixels = upload().map_err(|failure| place.give_up(failure, "upload"))?;
    Ok(Some((place, detection, pixels)))
}

fn proceeds(channel: &mut Channel) -> Result<bool, Failure> {
    let mut byte = [0];
    channel.reader().read_exact(&mut byte)?;
    Ok(byte == [PROCEED])
}

/// Finds the frame a place in the queue. A camera has one at most.
fn admit<'a>(node: &'a Node, key: PublicKey, header: &Header) -> Result<(Place<'a>, Detection), Answer> {
    let Header { magic, nonce, height, width, order, .. } = *header;
    if magic != MAGIC {
        return Err(Answer::Unfit);
    }
    if node.queue.jobs().iter().any(|job| job.caller == key) {
        return Err(Answer::Busy);
    }
    let is_viewer = |member: &Member| member.role != Role::Camera && member.key.digest() == order.viewer;
    node.roster.read().members.iter().any(is_viewer).ok_or(Answer::NoViewer)?;
    let listing = serving(node, order.model.as_str())?;
    let frame = [height as usize, width as usize];
    let job = |manifest: &Manifest| {
        let [height, width] = manifest.architecture.resized(frame, order.min_size.into(), order.max_size.into());
        Job {
            // The servers agree on the nonce, and so on the whole header: the viewer above all.
            nonce: blake3::keyed_hash(&nonce, bytemuck::bytes_of(header)).into(),
            frame: Some(frame),
            proposals: order.proposals.into(),
            min_score: order.min_score,
            reveal_regions: order.reveal_regions == 1,
            height,
            width,
        }
    };
    Detection::queue(node, key, listing, job).map_err(|failure| match failure.kind {
        Kind::Refused => {
            warn!("{failure}");
            Answer::Unfit
        }
        Kind::Busy => Answer::Busy,
        Kind::Aborted | Kind::Echo | Kind::Down => Answer::Alone,
    })
}

/// The version that serves. Only while a push is unfinished is there a choice, which the other servers settle.
fn serving(node: &Node, name: &str) -> Result<Listing, Answer> {
    let mut listings = node.store.list(Some(name));
    if listings.len() > 1 {
        let client = Client::new(&node.roster.read(), &node.identity);
        let model = client.model(name).map_err(|_| Answer::Busy)?;
        listings.retain(|listing| model.versions.values().any(|version| *version == listing.version));
    }
    listings.pop().ok_or(Answer::NoModel)
}

fn describe(camera: &str, header: &Header, Detection { listing, manifest, job, .. }: &Detection) -> Frame {
    Frame {
        id: job.nonce,
        camera: camera.into(),
        run: header.run,
        number: header.number,
        dropped: header.dropped,
        size: [header.height as usize, header.width as usize],
        resized: [job.height, job.width],
        model: listing.name.clone(),
        version: listing.version.id,
        output_len: output_len(manifest),
    }
}
