//! Many jobs, and several groups.

use crate::{
    harness::{CLIENT, Cluster, assert_has, eventually},
    tiny,
};
use malod_cluster::{Client, Settings};
use rustix::process::Signal;
use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

#[test]
fn concurrent_clients_get_their_own_answers_and_memory_stays_flat() {
    let mut cluster = Cluster::create(1, &Settings { jobs: 3, far_lanes: 1, ..Settings::default() });
    (0..8).for_each(|client| cluster.add_member(&format!("client{client}"), "client"));
    cluster.start_all();
    tiny::push(&cluster.client("owner"), 0).unwrap();
    let idle = [0, 1, 2, 3].map(|server| cluster.handles(server));
    let answers: Vec<_> = (0..8).map(|seed| tiny::expected(0, seed)).collect();
    let peak_after = |jobs: usize| {
        thread::scope(|scope| {
            for seed in 0..8 {
                let (client, answers) = (cluster.client(&format!("client{seed}")), &answers);
                scope.spawn(move || {
                    for _ in 0..jobs {
                        let found = tiny::detect(&client, seed as u64).unwrap();
                        let matches: Vec<_> = (0..8).filter(|other| tiny::agree(&found, &answers[*other])).collect();
                        assert_eq!(matches, [seed], "{found:?} is not {:?}", answers[seed]);
                    }
                });
            }
        });
        [0, 1, 2, 3].map(|server| cluster.peak_kilobytes(server))
    };
    let (warm, end) = (peak_after(5), peak_after(20));
    eprintln!("peak kB after 40 jobs: {warm:?}; after 200: {end:?}");
    assert!((0..4).all(|server| end[server] < warm[server] * 3 / 2), "{warm:?} grew to {end:?}");
    eventually(|| (0..4).all(|server| cluster.handles(server) <= idle[server]));
    assert_eq!(cluster.metric(3, "jobs_done_total"), 201.0);
}

/// Passes one way of a connection on, 5 ms late.
fn delay(mut from: TcpStream, mut to: TcpStream) {
    let mut buffer = vec![0; 1 << 20];
    to.set_nodelay(true).unwrap();
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        thread::sleep(Duration::from_millis(5));
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

#[test]
fn far_servers_use_more_lanes() {
    let mut cluster = Cluster::create(1, &Settings { far_lanes: 3, ..Settings::default() });
    (1..4).for_each(|server| cluster.start(server));
    eventually(|| cluster.read("3.log").contains("is listening"));
    // Server 0 alone reaches server 3 through a relay, which counts its calls.
    let (address, calls) = (cluster.config().servers[3].address.clone(), Arc::new(AtomicUsize::new(0)));
    let relay = TcpListener::bind(address.replace(":7643", ":0")).unwrap();
    eventually(|| (1..3).all(|server| cluster.read(&format!("{server}.log")).contains("is listening")));
    let direct = cluster.read("cluster.toml");
    cluster.edit(|text| text.replace(&address, &relay.local_addr().unwrap().to_string()));
    let counted = calls.clone();
    thread::spawn(move || {
        for near in relay.incoming().map(Result::unwrap) {
            let Ok(far) = TcpStream::connect(&address) else { return };
            counted.fetch_add(1, Relaxed);
            for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(|| delay(from, to));
            }
        }
    });
    cluster.start(0);
    eventually(|| cluster.read("0.log").contains("is listening"));
    cluster.edit(|_| direct);
    cluster.await_links();
    tiny::push(&cluster.client("owner"), 0).unwrap();
    let before = calls.load(Relaxed);
    tiny::assert_serves(&cluster.client("client"), 0);
    assert_eq!(calls.load(Relaxed) - before, 3);
}

#[test]
fn a_batch_spreads_over_the_groups_and_avoids_a_broken_one() {
    let mut cluster = Cluster::create(2, &Settings::default());
    cluster.start_all();
    tiny::push(&cluster.client("owner"), 0).unwrap();
    let detect = format!("detect {}--model tiny --json found.json {CLIENT}", "camera.png ".repeat(6));
    cluster.malod(0, &detect);
    let done = [0, 4].map(|server| cluster.metric(server, "jobs_done_total") - 1.0);
    assert!(done[0] > 0.0 && done[1] > 0.0 && done[0] + done[1] == 6.0, "{done:?}");

    let (client, model) = (cluster.client("client"), cluster.client("client").model(tiny::NAME).unwrap());
    cluster.stop(1, Signal::KILL);
    let found = client.detect(&model, &tiny::job(), &tiny::picture(0), &|_| ()).unwrap().detections;
    assert!(tiny::agree(&found, &tiny::expected(0, 0)));
    cluster.malod(0, &detect);

    // As if a push had ended after the first group.
    cluster.start_all();
    let mut first_group = cluster.config();
    first_group.servers.truncate(4);
    tiny::push(&Client::new(&first_group, &cluster.identity("owner")), 1).unwrap();
    assert_has(cluster.malod(3, &format!("status {CLIENT}")), "it missed the last push of model tiny");
    assert_eq!(client.model(tiny::NAME).unwrap().groups(), 1);
    tiny::assert_serves(&client, 1);
}
