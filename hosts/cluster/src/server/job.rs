//! One job on one server: its wait for the others, its lanes, and its end.

use super::{Node, TICK};
use crate::{
    Channel, Failure, Kind, PublicKey, at_once,
    channel::{allowance, close},
    failure::require,
    fresh_rng,
    lane::{Lane, Pipe},
    wire::{Control, Done, Mark, Reply, Request, Ticket},
};
use cpu_time::ProcessTime;
use malod_core::{Distance, Link, Server, ServerId, Traffic};
use malod_trial::Threads;
use parking_lot::{Condvar, Mutex};
use std::{
    collections::HashMap,
    net::TcpStream,
    sync::{Arc, Weak, atomic::Ordering::Relaxed, mpsc},
    thread,
    time::{Duration, Instant},
};
use tracing::{Span, info, warn};

/// What a job's threads and the control links share.
pub struct Job {
    pub ticket: Ticket,
    pub caller: PublicKey,
    /// On servers that are near each other, and far apart.
    sizes: [Size; 2],
    state: Mutex<State>,
    changed: Condvar,
}

/// What a job takes.
#[derive(Clone, Copy)]
pub struct Size {
    pub lanes: usize,
    pub distance: Distance,
    /// Predicted bytes, its model's included.
    pub memory: u64,
}

#[derive(Default)]
struct State {
    ready: [bool; 4],
    /// Once server 0 has ordered the job, whether it found the servers far apart.
    far: Option<bool>,
    admitted: bool,
    /// By lane and peer. A pipe leaves `None` when it is put to use.
    pipes: HashMap<(usize, ServerId), Option<Pipe>>,
    sockets: Vec<Weak<TcpStream>>,
    failure: Option<Failure>,
}

impl Job {
    /// Says whether this was the last server to become ready.
    pub fn set_ready(&self, server: ServerId) -> bool {
        self.update(|state| !std::mem::replace(&mut state.ready[server.index()], true) && state.ready == [true; 4])
    }

    /// Says whether that is news.
    pub fn set_ordered(&self, far: bool) -> bool {
        self.update(|state| state.far.is_none() && state.far.replace(far).is_none())
    }

    /// It does not change once the job is ordered.
    pub fn size(&self) -> Size {
        self.sizes[usize::from(self.state.lock().far == Some(true))]
    }

    pub fn set_admitted(&self) {
        self.update(|state| state.admitted = true);
    }

    pub fn add_pipe(&self, lane: usize, peer: ServerId, channel: Channel) -> Result<(), Failure> {
        let pipe = Pipe::new(channel)?;
        self.update(|state| {
            require!(!state.pipes.contains_key(&(lane, peer)), "{peer} opened lane {lane} twice");
            state.sockets.push(Arc::downgrade(pipe.socket()));
            state.pipes.insert((lane, peer), Some(pipe));
            Ok(())
        })
    }

    /// Ends the job wherever it is. The first cause is the one kept.
    pub fn abort(&self, failure: Failure) {
        self.update(|state| {
            state.failure.get_or_insert(failure);
            state.sockets.iter().filter_map(Weak::upgrade).for_each(|socket| close(&socket));
        });
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// Waits until `lacking` has nothing to name.
    fn wait(&self, timeout: Duration, lacking: impl Fn(&State) -> Option<String>) -> Result<(), Failure> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.failure.is_none() && lacking(state).is_some(), timeout);
        let late = || Some(Failure::aborted(format!("waited {} s for {}", timeout.as_secs(), lacking(&state)?)));
        state.failure.clone().or_else(late).map_or(Ok(()), Err)
    }
}

/// A job's place in the queue, until dropped.
pub struct Place<'a> {
    node: &'a Node,
    job: Arc<Job>,
    /// The most bytes of input that a server gets.
    input: usize,
}

/// Notes the stages of a job, for its caller and its statistics.
pub struct Stages {
    start: (Instant, ProcessTime),
    marks: Vec<Mark>,
    names: mpsc::Sender<String>,
}

impl Stages {
    /// Begins a stage, with `traffic` sent so far.
    pub fn begin(&mut self, stage: impl ToString, traffic: Traffic) {
        self.announce(stage.to_string());
        self.mark(stage.to_string(), traffic);
    }

    fn announce(&self, stage: String) {
        // The listener outlives the job.
        let _ = self.names.send(stage);
    }

    fn mark(&mut self, stage: String, Traffic { bytes_sent, rounds }: Traffic) {
        let [seconds, cpu_seconds] = [self.start.0.elapsed(), self.start.1.elapsed()].map(|time| time.as_secs_f64());
        self.marks.push(Mark { stage, seconds, cpu_seconds, bytes_sent, rounds });
    }
}

impl<'a> Place<'a> {
    /// Queues the job that `caller` names by `nonce`, with its sizes on near and far servers.
    pub fn take(
        node: &'a Node,
        caller: PublicKey,
        nonce: &[u8],
        [near, far]: [Size; 2],
        input: usize,
    ) -> Result<Self, Failure> {
        node.peers.expect_all(node.id)?;
        let ticket = blake3::Hasher::new_derive_key("malod ticket").update(&caller.0).update(nonce).finalize().into();
        let sizes = [near, if far.memory <= node.settings.memory_mb * 1_000_000 { far } else { near }];
        let job = Arc::new(Job { ticket, caller, sizes, state: Mutex::default(), changed: Condvar::new() });
        node.queue.enter(&job)?;
        Span::current().record("job", hex::encode(&ticket[..4]));
        Ok(Self { node, job, input })
    }

    pub fn ticket(&self) -> &Ticket {
        &self.job.ticket
    }

    /// Accepts the job, lets `receive` read its input, and runs it in its turn, keeping the caller informed.
    ///
    /// `prepare` runs once there is memory for the job. `work` runs once the servers have agreed on `agreement`.
    pub fn run<I: Send, P>(
        self,
        channel: &mut Channel,
        agreement: &[u8],
        receive: impl FnOnce(&mut Channel) -> Result<I, Failure>,
        prepare: impl FnOnce(I) -> Result<P, Failure> + Send,
        work: impl FnOnce(P, &mut Server, &mut Stages) -> Result<Vec<u8>, Failure> + Send,
    ) -> Result<(), Failure> {
        let mut stage = String::from("upload");
        let result = channel.send(&Reply::Accepted).and_then(|()| receive(channel)).and_then(|input| {
            let (names, stages) = mpsc::channel();
            thread::scope(|scope| {
                let worker = scope.spawn(|| self.compute(agreement, names, || prepare(input), work));
                self.relay(channel, &stages, &mut stage);
                worker.join().unwrap_or_else(|_| Err(Failure::aborted("the job crashed")))
            })
        });
        // A caller that is slow to read keeps its place, but holds up no other job.
        channel.send(&Reply::Done(self.finish(result, &stage)?))
    }

    /// Runs a job whose input has come and whose caller does not wait, and gives its output.
    pub fn run_unattended<P>(
        self,
        agreement: &[u8],
        prepare: impl FnOnce() -> Result<P, Failure>,
        work: impl FnOnce(P, &mut Server, &mut Stages) -> Result<Vec<u8>, Failure>,
    ) -> Result<Vec<u8>, Failure> {
        let (names, stages) = mpsc::channel();
        let result = self.compute(agreement, names, prepare, work);
        Ok(self.finish(result, &stages.try_iter().last().unwrap_or("upload".into()))?.output)
    }

    fn finish(&self, result: Result<Done, Failure>, stage: &str) -> Result<Done, Failure> {
        let done = result.map_err(|failure| self.give_up(failure, stage))?;
        if let Some(Mark { seconds, bytes_sent, rounds, .. }) = done.marks.last() {
            self.node.counters.count_job(*seconds, *bytes_sent);
            info!("done in {seconds:.2} s, with {bytes_sent} bytes sent in {rounds} rounds");
        }
        self.node.queue.release(&self.job.ticket);
        Ok(done)
    }

    /// Passes each stage on, and repeats it as a keepalive, until the work ends.
    fn relay(&self, channel: &mut Channel, stages: &mpsc::Receiver<String>, stage: &mut String) {
        let mut listening = true;
        loop {
            match stages.recv_timeout(TICK) {
                Ok(next) => *stage = next,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if listening && let Err(failure) = channel.send(&Reply::Progress(stage.clone())) {
                self.job.abort(failure.after("lost the caller: "));
                listening = false;
            }
        }
    }

    /// Tells the other servers that the job is off, and gives the best known cause.
    pub fn give_up(&self, failure: Failure, stage: &str) -> Failure {
        // A closed lane is only the symptom, when the control links know the cause.
        let known = self.job.state.lock().failure.clone().filter(|_| failure.kind == Kind::Echo);
        let failure = known.unwrap_or(failure);
        self.node.peers.broadcast(&Control::Abort(self.job.ticket, failure.text.chars().take(500).collect()));
        self.node.counters.aborted.fetch_add(1, Relaxed);
        warn!("gave up during {stage}");
        failure
    }

    fn compute<P>(
        &self,
        agreement: &[u8],
        names: mpsc::Sender<String>,
        prepare: impl FnOnce() -> Result<P, Failure>,
        work: impl FnOnce(P, &mut Server, &mut Stages) -> Result<Vec<u8>, Failure>,
    ) -> Result<Done, Failure> {
        let mut stages = Stages { start: (Instant::now(), ProcessTime::now()), marks: Vec::new(), names };
        self.wait_for_turn(&stages)?;
        stages.announce("set-up".into());
        let prepared = prepare()?;
        stages.start = (Instant::now(), ProcessTime::now());
        let (links, distance) = (self.links()?, self.job.size().distance);
        let mut server =
            Server::connect(self.node.id, links, distance, Arc::new(Threads), &mut fresh_rng()?, agreement)?;
        let mut output = work(prepared, &mut server, &mut stages)?;
        stages.mark(String::new(), server.traffic());
        self.node.hooks.iter().for_each(|hooks| hooks.output(&mut output));
        Ok(Done { output, marks: stages.marks })
    }

    fn wait_for_turn(&self, stages: &Stages) -> Result<(), Failure> {
        let Self { node, job, input } = self;
        node.peers.broadcast(&Control::Ready(job.ticket));
        node.queue.ready(node, &job.ticket, node.id);
        job.wait(allowance(node.settings.silence(), *input) + node.settings.silence(), |state| {
            let late = ServerId::ALL.into_iter().find(|server| !state.ready[server.index()]);
            let lacking = late.map_or("server 0 to order the job".into(), |late| format!("{late} to get its input"));
            state.far.is_none().then_some(lacking)
        })?;
        if !job.state.lock().admitted {
            stages.announce("queue".into());
        }
        // Each job before this one ends, by itself or by a timeout.
        job.wait(Duration::MAX, |state| (!state.admitted).then(String::new))
    }

    /// Calls the higher servers, once for each lane, and waits for the calls of the lower ones.
    fn links(&self) -> Result<Vec<Box<dyn Link>>, Failure> {
        let Self { node, job, .. } = self;
        let (peers, lanes, stall) = (node.id.peers(), 0..job.size().lanes, node.settings.stall());
        let pairs = || lanes.clone().flat_map(|lane| peers.map(|peer| (lane, peer)));
        let calls = at_once(pairs().filter(|(_, peer)| *peer > node.id), |(lane, peer)| {
            let call = || {
                let mut channel = Channel::dial(&node.identity, &node.group[peer.index()], node.settings.silence())?;
                channel.send(&Request::Lane { ticket: job.ticket, lane })?;
                job.add_pipe(lane, peer, channel)
            };
            call().map_err(|failure| Failure::aborted(format!("cannot open a lane to {peer}: {failure}")))
        });
        calls.into_iter().collect::<Result<(), _>>()?;
        job.wait(stall, |state| {
            pairs().find(|pair| !state.pipes.contains_key(pair)).map(|(_, peer)| format!("{peer} to open its lanes"))
        })?;
        let mut state = job.state.lock();
        let links = lanes.clone().map(|lane| {
            let mut take = |peer| state.pipes.insert((lane, peer), None).flatten().expect("every pipe has come");
            let link: Box<dyn Link> = Box::new(Lane { peers, pipes: peers.map(&mut take), stall });
            node.hooks.iter().fold(link, |link, hooks| hooks.link(link))
        });
        Ok(links.collect())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.node.queue.leave(&self.job.ticket);
    }
}
