//! Each server in turn dies, freezes or cheats.

use crate::{
    harness::{CLIENT, Cluster, LONG_JOB, assert_has, eventually},
    tiny,
};
use malod_cluster::{Hooks, Node, Options, Settings};
use malod_core::{Link, Message};
use malod_trial::{Damage, Fault};
use rustix::process::Signal;
use std::sync::{Arc, Mutex};

#[test]
fn a_killed_server_ends_the_job_and_serves_again_from_its_store() {
    let mut cluster = Cluster::serving(&Settings { lanes: 2, ..Settings::default() });
    for server in 0..4 {
        let job = cluster.begin_long_job();
        cluster.stop(server, Signal::KILL);
        assert_has(job.aborts(), &format!("server {server}: the connection was closed"));
        assert_has(cluster.malod(3, &format!("status {CLIENT}")), &format!("no link to server {server}"));
        cluster.start_all();
        tiny::assert_serves(&cluster.client("client"), 0);
    }
}

#[test]
fn a_frozen_server_ends_the_job_and_is_taken_back() {
    let cluster = Cluster::serving(&Settings { silence_seconds: 6, ..Settings::default() });
    for server in 0..4 {
        let job = cluster.begin_long_job();
        cluster.signal(server, Signal::STOP);
        assert_has(job.aborts(), &format!("lost server {server}: it was silent for 6 s"));
        eventually(|| cluster.get(server ^ 1, "/health").starts_with("HTTP/1.1 503"));
        cluster.signal(server, Signal::CONT);
        cluster.await_links();
        tiny::assert_serves(&cluster.client("client"), 0);
    }
}

#[test]
fn a_batch_does_not_wait_for_a_lost_server_again_and_again() {
    let mut cluster = Cluster::serving(&Settings::default());
    let job = cluster.begin_job(&format!("camera.png camera.png camera.png {LONG_JOB}"));
    cluster.stop(3, Signal::KILL);
    let output = job.0.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(String::from_utf8(output.stdout).unwrap().matches("not tried: ").count(), 2);
}

#[derive(Clone, Default)]
enum Conduct {
    #[default]
    Honest,
    Damages(Fault),
    Lies,
    /// Longer than any silence that is put up with.
    Dawdles,
}

#[derive(Clone, Default)]
struct Cheat(Arc<Mutex<Conduct>>);

impl Cheat {
    /// Runs `server` inside this process, and the others as usual.
    fn among(server: usize, settings: &Settings) -> (Self, Cluster) {
        let (cheat, mut cluster) = (Self::default(), Cluster::create(1, settings));
        let options = Options {
            store: cluster.path("store"),
            metrics: cluster.monitor(server).parse().ok(),
            hooks: Some(Box::new(cheat.clone())),
            ..Options::default()
        };
        Node::start(cluster.config(), cluster.identity(&format!("server{server}")), options).unwrap();
        (0..4).filter(|other| *other != server).for_each(|other| cluster.start(other));
        cluster.await_links();
        tiny::push(&cluster.client("owner"), 0).unwrap();
        (cheat, cluster)
    }

    fn set(&self, conduct: Conduct) {
        *self.0.lock().unwrap() = conduct;
    }
}

impl Hooks for Cheat {
    fn link(&self, link: Box<dyn Link>) -> Box<dyn Link> {
        match &*self.0.lock().unwrap() {
            Conduct::Damages(fault) => return fault.wrap(link),
            Conduct::Dawdles => std::thread::sleep(std::time::Duration::from_secs(9)),
            Conduct::Honest | Conduct::Lies => {}
        }
        link
    }

    fn output(&self, output: &mut [u8]) {
        if let Conduct::Lies = *self.0.lock().unwrap() {
            output.iter_mut().for_each(|byte| *byte ^= 1);
        }
    }
}

#[test]
fn a_corrupted_message_ends_the_job_and_a_wrong_output_is_outvoted() {
    for server in 0..4 {
        let (cheat, cluster) = Cheat::among(server, &Settings::default());
        let damages = [(Damage::Flip { byte: 0, mask: 1 }, "cheating detected"), (Damage::Truncate, "wrong length")];
        for (damage, cause) in damages {
            cheat.set(Conduct::Damages(Fault::new(Message::Weighted, 20, damage)));
            let error = cluster.begin_job("--min-size 64").aborts();
            assert_has(&error, cause);
            assert_has(&error, &format!("server {server}"));
        }
        cheat.set(Conduct::Lies);
        tiny::assert_serves(&cluster.client("client"), 0);
        let said = cluster.malod(0, &format!("detect camera.png --model tiny {CLIENT}"));
        assert_has(said, &format!("warning: server {server} sent a wrong copy"));
    }
}

#[test]
fn a_slow_server_is_not_taken_for_a_dead_one() {
    let (cheat, cluster) = Cheat::among(1, &Settings { silence_seconds: 6, far_lanes: 1, ..Settings::default() });
    cheat.set(Conduct::Dawdles);
    tiny::assert_serves(&cluster.client("client"), 0);
}

#[test]
fn a_live_server_that_holds_a_message_back_ends_the_job() {
    let (cheat, cluster) = Cheat::among(2, &Settings { stall_seconds: 4, far_lanes: 1, ..Settings::default() });
    cheat.set(Conduct::Dawdles);
    assert_has(tiny::detect(&cluster.client("client"), 0).unwrap_err(), "server 2 failed: a round stalled for 4 s");
}

#[test]
fn a_vanished_client_frees_the_servers() {
    let cluster = Cluster::serving(&Settings::default());
    let mut job = cluster.begin_long_job().0;
    job.kill().and_then(|()| job.wait()).unwrap();
    eventually(|| (0..4).all(|server| cluster.metric(server, "jobs") == 0.0));
    assert_eq!(cluster.metric(0, "jobs_aborted_total"), 1.0);
    tiny::assert_serves(&cluster.client("client"), 0);
}
