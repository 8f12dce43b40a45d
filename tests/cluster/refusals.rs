//! Callers that are unknown, out of their role, malformed or idle.

use crate::{
    harness::{CLIENT, Cluster, assert_has, eventually},
    tiny,
};
use malod_cluster::{
    Channel, Failure, Kind, Settings,
    wire::{self, Listing, MAX_REPLY, Push, Reply, Request, Version},
};
use malod_core::{
    client::{Parcel, share},
    detector::{Job, PIXEL_BYTES},
};
use rand_chacha::{ChaCha20Rng, rand_core::SeedableRng};
use std::{
    assert_matches,
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

fn dial(cluster: &Cluster, identity: &str, server: usize) -> Channel {
    Channel::dial(&cluster.identity(identity), &cluster.config().servers[server], Duration::from_secs(60)).unwrap()
}

fn ask(cluster: &Cluster, identity: &str, server: usize, request: &Request) -> (Channel, Reply) {
    let mut channel = dial(cluster, identity, server);
    channel.send(request).unwrap();
    let reply = channel.receive(MAX_REPLY).unwrap();
    (channel, reply)
}

#[track_caller]
fn failure(channel: &mut Channel) -> Failure {
    loop {
        match channel.receive(MAX_REPLY).unwrap() {
            Reply::Progress(_) => {}
            reply => return refusal(reply),
        }
    }
}

#[track_caller]
fn refusal(reply: Reply) -> Failure {
    let Reply::Failed(failure) = reply else { panic!("{reply:?} is no refusal") };
    failure
}

fn listing(cluster: &Cluster) -> Listing {
    let Reply::Report(mut report) = ask(cluster, "client", 0, &Request::Status { model: None }).1 else { panic!() };
    report.models.remove(0)
}

fn submit(cluster: &Cluster, identity: &str, server: usize, job: &Job) -> (Channel, Reply) {
    let request = Request::Detect { model: tiny::NAME, version: listing(cluster).version, job: &job.encode() };
    ask(cluster, identity, server, &request)
}

/// Server 1 gets its parcel from another sharing of the same values, if `odd`.
fn parcels(values: &[u64], bytes_each: usize, odd: bool) -> [Parcel; 4] {
    let sharing = |seed| share(values, bytes_each, &mut ChaCha20Rng::seed_from_u64(seed));
    [0, 1, 2, 3].map(|server| sharing(u64::from(odd && server == 1))[server].clone())
}

/// Uploads, and gives all four failures.
fn failures(mut channels: [Channel; 4], parcels: &[Parcel; 4]) -> String {
    channels.iter_mut().zip(parcels).for_each(|(channel, parcel)| channel.send_body(&parcel.to_bytes()).unwrap());
    channels.each_mut().map(|channel| failure(channel).text).join("; ")
}

#[test]
fn keys_keep_to_their_roles() {
    let mut cluster = Cluster::create(1, &Settings::default());
    cluster.add_member("rival", "owner");
    cluster.start_all();
    tiny::push(&cluster.client("owner"), 0).unwrap();
    cluster.malod(0, "keygen stranger");
    let said = cluster.malod(1, "detect camera.png --model tiny --cluster cluster.toml --identity stranger");
    assert_has(said, "servers 0, 1, 2, 3: this key is not in the server's cluster file");
    assert_has(cluster.malod(1, &format!("model remove tiny {CLIENT}")), "only a key with the role owner");
    assert_has(tiny::push(&cluster.client("client"), 1).unwrap_err(), "only a key with the role owner");
    assert_has(tiny::push(&cluster.client("rival"), 1).unwrap_err(), "belongs to another owner");
    assert_has(cluster.client("rival").remove(tiny::NAME).unwrap_err(), "belongs to another owner");
    assert_has(refusal(submit(&cluster, "server0", 1, &tiny::job()).1), "role does not allow");
    for request in [Request::Control, Request::Lane { ticket: [0; 32], lane: 0 }] {
        assert_has(refusal(ask(&cluster, "owner", 3, &request).1), "role does not allow");
    }
    for model in ["../x", "/x", ".x", "a/b", "", "a\n"] {
        for request in [Request::Push { model }, Request::Remove { model }] {
            assert_has(refusal(ask(&cluster, "owner", 0, &request).1), "is not a model's name");
        }
    }
    tiny::assert_serves(&cluster.client("client"), 0);
}

#[test]
fn inconsistent_headers_and_shares_abort() {
    let cluster = Cluster::serving(&Settings::default());
    for (odd_header, cause) in [(true, "disagree about the job"), (false, "disagree about their copies")] {
        let channels = [0, 1, 2, 3].map(|server| {
            let job = Job { reveal_regions: odd_header && server == 1, nonce: [odd_header.into(); 32], ..tiny::job() };
            submit(&cluster, "client", server, &job).0
        });
        assert_has(failures(channels, &parcels(&tiny::picture(0), PIXEL_BYTES, !odd_header)), cause);
    }

    let old = listing(&cluster);
    let push =
        Push { previous: Some(old.version), listing: Listing { version: Version { serial: 2, id: [7; 16] }, ..old } };
    let channels = [0, 1, 2, 3].map(|server| {
        let mut channel = ask(&cluster, "owner", server, &Request::Push { model: tiny::NAME }).0;
        channel.send(&push).unwrap();
        assert_matches!(channel.receive(MAX_REPLY), Ok(Reply::Accepted));
        channel
    });
    assert_has(tiny::push(&cluster.client("owner"), 2).unwrap_err(), "is being pushed or removed");
    assert_has(failures(channels, &parcels(&tiny::weights(1), 8, true)), "disagree about their copies");
    assert!((0..4).all(|server| cluster.stored(server).len() == 1));
    tiny::assert_serves(&cluster.client("client"), 0);
}

#[test]
fn garbage_huge_lengths_and_idle_connections_cost_little() {
    let cluster = Cluster::serving(&Settings { silence_seconds: 6, ..Settings::default() });
    tiny::assert_serves(&cluster.client("client"), 0);
    let (address, before) = (&cluster.config().servers[0].address, cluster.peak_kilobytes(0));
    let frames: [(&[u8], _); 3] = [
        (&wire::header(u32::MAX), "exceeds the limit"),
        (&[9, 0, 0, 0, 0], "version 9 of the wire format"),
        (&[wire::VERSION, 2, 0, 0, 0, 255, 255], "malformed"),
    ];
    for (bytes, cause) in frames {
        let mut channel = dial(&cluster, "client", 0);
        channel.send_bytes(bytes).unwrap();
        assert_has(failure(&mut channel), cause);
    }
    let mut channel = submit(&cluster, "client", 0, &tiny::job()).0;
    channel.send_bytes(&wire::header(u32::MAX)).unwrap();
    assert_has(failure(&mut channel), "exceeds the limit");
    assert_has(refusal(submit(&cluster, "client", 0, &Job::new(1 << 40, 1 << 40)).1), "the limits are");

    let connect = |index: usize| {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all([&b""[..], b"", b"\x16\x03\x01\x3f\xff\x01", b"GET / HTTP/1.1\r\n\r\n"][index % 4]).unwrap();
        socket
    };
    let idle: Vec<_> = (0..400).map(connect).collect();
    let mut stalled = [0, 1, 2, 3].map(|server| submit(&cluster, "client", server, &tiny::job()).0);
    tiny::assert_serves(&cluster.client("client"), 0);
    assert!(cluster.peak_kilobytes(0) < before + 100_000);
    assert!(stalled.iter_mut().all(|channel| failure(channel).text == "it went silent"));
    for mut socket in idle {
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let closed = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_matches!(closed, Ok(_) | Err(std::io::ErrorKind::ConnectionReset));
    }
}

#[test]
fn a_trickling_upload_is_cut_off() {
    let cluster = Cluster::serving(&Settings { silence_seconds: 6, ..Settings::default() });
    let mut channel = submit(&cluster, "client", 0, &Job::new(1000, 1000)).0;
    channel.send_bytes(&wire::header(6_000_000)).unwrap();
    eventually(|| channel.send_bytes(&[0]).is_err());
    assert_has(cluster.read("0.log"), "it went silent");
}

#[test]
fn the_queue_and_the_memory_budget_are_kept() {
    let mut cluster =
        Cluster::create(1, &Settings { queue: 2, memory_mb: 50, silence_seconds: 60, ..Settings::default() });
    cluster.add_member("third", "client");
    cluster.start_all();
    tiny::push(&cluster.client("owner"), 0).unwrap();
    let said = cluster.malod(1, &format!("detect camera.png --model tiny --min-size 2000 --max-size 2000 {CLIENT}"));
    assert_has(said, "but memory_mb is 50");

    let first = submit(&cluster, "client", 0, &tiny::job());
    assert_has(refusal(submit(&cluster, "client", 0, &tiny::job()).1), "this nonce is under way");
    assert_has(cluster.malod(3, &format!("detect camera.png --model tiny {CLIENT}")), "the queue is full for this key");
    let second = submit(&cluster, "owner", 0, &tiny::job());
    let refused = refusal(submit(&cluster, "third", 0, &tiny::job()).1);
    assert_eq!((refused.kind, &refused.text[..]), (Kind::Busy, "the queue is full, with 2 jobs"));
    drop((first, second));
    eventually(|| tiny::detect(&cluster.client("client"), 0).is_ok());
}
