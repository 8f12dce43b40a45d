//! Faults that need a network or a disk of the test's own.

use crate::{
    harness::{CLIENT, Cluster, OWNER, assert_has},
    tiny,
};
use malod_cluster::Settings;
use std::process::{self, Command};

/// The namespaces that `network.sh` makes, until dropped.
struct Network(String);

impl Network {
    fn run(&self, arguments: &[&str]) -> bool {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/network.sh");
        Command::new(script).arg(&self.0).args(arguments).status().unwrap().success()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.run(&["down"]);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_partitioned_server_ends_the_job_and_is_taken_back() {
    let network = Network(format!("malod{}", process::id()));
    assert!(network.run(&["up"]));
    let mut cluster = Cluster::create(1, &Settings { silence_seconds: 6, ..Settings::default() });
    for (index, server) in cluster.config().servers.iter().enumerate() {
        cluster.edit(|text| text.replace(&server.address, &format!("10.76.40.{}:7640", 10 + index)));
    }
    let name = network.0.clone();
    cluster.wrap = Box::new(move |identity| {
        let host = identity.strip_prefix("server").unwrap_or("hub");
        ["ip", "netns", "exec", &format!("{name}-{host}")].map(String::from).into()
    });
    cluster.start_all();
    cluster.malod(0, &format!("model push tiny.safetensors --name tiny {OWNER}"));
    for server in ["0", "1", "2", "3"] {
        let job = cluster.begin_long_job();
        assert!(network.run(&["cut", server]));
        assert_has(job.aborts(), &format!("lost server {server}: it was silent"));
        assert!(network.run(&["mend", server]));
        cluster.await_links();
        cluster.malod(0, &format!("detect camera.png --model tiny --min-size 32 --proposals 5 {CLIENT}"));
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_the_previous_version_serving() {
    let mut cluster = Cluster::create(1, &Settings::default());
    let room = tiny::weights(0).len() * 8 * 3 / 2 + 4096;
    let mount = format!("mkdir server1/models && mount -t tmpfs -o size={room} tmpfs server1/models && exec \"$@\"");
    cluster.wrap = Box::new(move |identity| match identity {
        "server1" => ["unshare", "--mount", "sh", "-c", &mount, "sh"].map(String::from).into(),
        _ => Vec::new(),
    });
    cluster.start_all();
    let owner = cluster.client("owner");
    tiny::push(&owner, 0).unwrap();
    assert_has(tiny::push(&owner, 1).unwrap_err(), "server 1: cannot write to its store: No space left");
    tiny::assert_serves(&owner, 0);
    cluster.malod(0, &format!("status {CLIENT}"));
}
