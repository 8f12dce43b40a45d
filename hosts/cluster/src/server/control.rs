//! The lasting link between two servers. Its thread does no computing, so a slow job never looks like a dead peer.

use super::{Node, TICK};
use crate::{
    Channel, Failure, Kind, Settings,
    channel::close,
    lane::{Pipe, wait},
    wire::{self, Control, Hello, MAX_REQUEST, Request},
};
use malod_core::{Distance, ServerId};
use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags};
use std::{
    io::IoSlice,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};
use tracing::{info, warn};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

type Line = Arc<Mutex<Pipe>>;

/// For each server, the link to it, or why there is none.
pub struct Peers {
    links: Mutex<[Result<Line, Failure>; 4]>,
    changed: Condvar,
    /// For each server, the quickest round trip on its present link: a busy machine only makes some slower.
    round_trips: Mutex<[Option<Duration>; 4]>,
}

impl Default for Peers {
    fn default() -> Self {
        let links = ServerId::ALL.map(|_| Err(Failure::aborted("it has not called")));
        Self { links: links.into(), changed: Condvar::new(), round_trips: Mutex::default() }
    }
}

impl Peers {
    pub fn is_up(&self, peer: ServerId) -> bool {
        self.links.lock()[peer.index()].is_ok()
    }

    /// Whether some peer is far away, which makes every round slow.
    pub fn are_far(&self) -> bool {
        self.round_trips.lock().iter().flatten().any(|&trip| Settings::distance(trip) == Distance::Far)
    }

    /// A line for each link of `id` that is down.
    pub fn problems(&self, id: ServerId) -> Vec<String> {
        let links = self.links.lock();
        let problem = |peer: ServerId| Some(format!("no link to {peer}: {}", links[peer.index()].as_ref().err()?));
        id.peers().into_iter().filter_map(problem).collect()
    }

    /// Fails unless all links are up, after the time that a peer which has just started needs to call.
    pub fn expect_all(&self, id: ServerId) -> Result<(), Failure> {
        let lacking = |links: &mut [Result<Line, _>; 4]| id.peers().iter().any(|peer| links[peer.index()].is_err());
        self.changed.wait_while_for(&mut self.links.lock(), lacking, 3 * LAST_RETRY);
        self.problems(id).first().map_or(Ok(()), |problem| Err(Failure::aborted(problem)))
    }

    pub fn broadcast(&self, message: &Control) {
        let lines: Vec<_> = self.links.lock().iter().flatten().cloned().collect();
        lines.iter().for_each(|line| send(line, message));
    }
}

/// Never waits. These messages are tiny, so a peer that lets the socket fill up is as good as dead.
fn send(line: &Line, message: &Control) {
    let (frame, mut pipe) = (wire::frame(message), line.lock());
    if !pipe.send(&mut &mut [IoSlice::new(&frame)][..]).unwrap_or(false) {
        close(pipe.socket());
    }
}

/// Keeps a link to a higher server.
pub fn keep_calling(node: &Node, peer: ServerId) {
    let mut pause = FIRST_RETRY;
    loop {
        let dialled = Channel::dial(&node.identity, &node.group[peer.index()], node.settings.silence());
        let channel = dialled.and_then(|mut channel| channel.send(&Request::Control).map(|()| channel));
        pause = if run(node, peer, channel) { FIRST_RETRY } else { LAST_RETRY.min(2 * pause) };
        thread::sleep(pause);
    }
}

/// Serves a link until it fails. Says whether it ever worked.
pub fn run(node: &Node, peer: ServerId, channel: Result<Channel, Failure>) -> bool {
    let link = channel.and_then(|channel| greet(node, channel));
    replace(node, peer, None, link.clone());
    let Ok(line) = link else { return false };
    let Err(failure) = listen(node, peer, &line);
    replace(node, peer, Some(&line), Err(failure));
    true
}

fn greet(node: &Node, mut channel: Channel) -> Result<Line, Failure> {
    // If the peer has refused our key, the read says so.
    let sent = channel.send(&node.hello());
    let theirs: Hello = channel.receive(MAX_REQUEST)?;
    node.hello().difference(&theirs).map_or(sent, |difference| Err(Failure::aborted(difference)))?;
    Ok(Arc::new(Pipe::new(channel)?.into()))
}

/// Sets the state of a link, unless `only` is given and has been replaced already. Messages may have been lost with
/// the old link, so every job ends with it.
fn replace(node: &Node, peer: ServerId, only: Option<&Line>, new: Result<Line, Failure>) {
    let mut links = node.peers.links.lock();
    let link = &mut links[peer.index()];
    if only.is_some_and(|only| !link.as_ref().is_ok_and(|line| Arc::ptr_eq(line, only))) {
        return;
    }
    match &new {
        Ok(_) => info!("the link to {peer} is up"),
        Err(failure) if link.as_ref().err() != Some(failure) => warn!("no link to {peer}: {failure}"),
        Err(_) => {}
    }
    if let Ok(old) = link {
        close(old.lock().socket());
        let cause = new.as_ref().err().map_or("it called again".into(), Failure::to_string);
        node.queue.abort_all(&Failure::aborted(format!("lost {peer}: {cause}")));
    }
    *link = new;
    node.peers.changed.notify_all();
}

fn listen(node: &Node, peer: ServerId, line: &Line) -> Result<std::convert::Infallible, Failure> {
    let socket = line.lock().socket().clone();
    let (start, mut pinged, mut quiet) = (Instant::now(), None::<Instant>, Duration::ZERO);
    node.peers.round_trips.lock()[peer.index()] = None;
    // The frame so far: its header, and once that is whole its body too.
    let (mut frame, mut filled) = (vec![0; wire::header(0).len()], 0);
    loop {
        if pinged.is_none_or(|at| at.elapsed() >= TICK) {
            send(line, &Control::Ping(start.elapsed()));
            pinged = Some(Instant::now());
        }
        filled += line.lock().receive(&mut frame[filled..])?;
        if filled < frame.len() {
            if quiet > node.settings.silence() {
                return Err(Failure::aborted(format!("it was silent for {} s", node.settings.silence_seconds)));
            }
            // A pause of this process, or of its whole machine, is not the peer's silence.
            let before = Instant::now();
            wait(&mut [PollFd::new(&socket, PollFlags::IN)], TICK)?;
            quiet += before.elapsed().min(TICK);
            continue;
        }
        let mut body = &frame[..];
        let len = wire::read_header(&mut body, MAX_REQUEST)?;
        if body.len() < len {
            frame.resize(filled + len, 0);
            continue;
        }
        match wire::decode(body)? {
            Control::Ping(time) => send(line, &Control::Pong(time)),
            Control::Pong(time) => {
                let (trip, quickest) =
                    (start.elapsed().saturating_sub(time), &mut node.peers.round_trips.lock()[peer.index()]);
                *quickest = Some(quickest.map_or(trip, |quickest| quickest.min(trip)));
            }
            message => obey(node, peer, message),
        }
        frame.truncate(filled - len);
        (filled, quiet) = (0, Duration::ZERO);
    }
}

/// A client gets a job accepted by all four servers before it sends any input, so an unknown ticket means nothing.
fn obey(node: &Node, peer: ServerId, message: Control) {
    match message {
        Control::Ready(ticket) => node.queue.ready(node, &ticket, peer),
        Control::Start(ticket, far) if peer.index() == 0 => node.queue.order(&ticket, far),
        Control::Abort(ticket, cause) => {
            if let Some(job) = node.queue.job(&ticket) {
                job.abort(Failure::new(Kind::Echo, format!("{peer} gave up: {cause}")));
            }
        }
        Control::Ping(_) | Control::Pong(_) | Control::Start(..) => {}
    }
}
