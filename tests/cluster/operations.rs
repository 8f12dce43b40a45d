//! What operators do: set up, check, revoke and stop.

use crate::{
    harness::{CLIENT, Cluster, assert_has, eventually},
    tiny,
};
use malod_cluster::{Client, Settings};
use rustix::process::Signal;
use std::{fs, os::unix::fs::PermissionsExt};

#[test]
fn keys_are_private_and_never_replaced_and_a_bad_cluster_file_is_explained() {
    let cluster = Cluster::create(1, &Settings::default());
    cluster.malod(0, "cluster init trial --port 7000");
    assert_has(cluster.read("trial/cluster.toml"), "127.0.0.1:7003");
    assert_eq!(fs::metadata(cluster.path("trial/server2/secret.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(cluster.malod(1, "cluster init trial --port 7000"), "already exists");
    assert_has(cluster.malod(1, "cluster init other --port 65534"), "not all valid");
    assert_has(cluster.malod(1, "keygen owner"), "already holds a key");
    assert_has(cluster.malod(1, &format!("serve {CLIENT}")), "not one of the servers");
    cluster.malod(2, "detect camera.png --cluster cluster.toml");
    cluster.malod(2, &format!("detect camera.png --tamper 1 {CLIENT}"));

    let (good, [owner, client]) =
        (cluster.read("cluster.toml"), ["owner", "client"].map(|n| cluster.identity(n).key()));
    let mistakes = [
        ("lanes = 1", "lanes = 0", "lanes must be 1 to 64"),
        ("lanes = 1", "lane = 1", "cluster.toml: line 4: unknown field `lane`"),
        ("version = 1", "version = 2", "it is in format 2"),
        (":7640", "", "is not host:port"),
        ("key = \"04", "key = \"", "130 hexadecimal digits"),
        (&owner.to_string(), &client.to_string(), "listed twice"),
        ("name = \"owner\"", "name = \"client\"", "two members are named"),
    ];
    for (right, wrong, complaint) in mistakes {
        cluster.edit(|_| good.replace(right, wrong));
        assert_has(cluster.malod(1, &format!("status {CLIENT}")), complaint);
    }
}

#[test]
fn a_differing_setting_or_key_is_named() {
    let mut cluster = Cluster::serving(&Settings::default());
    let (good, status) = (cluster.read("cluster.toml"), format!("status {CLIENT}"));
    assert_has(cluster.malod(0, &status), "model tiny: version 1");
    assert_has(cluster.get(0, "/health"), "200 OK");
    cluster.stop(2, Signal::TERM);
    cluster.edit(|text| text.replace("\nlanes = 1", "\nlanes = 3"));
    cluster.start(2);
    eventually(|| cluster.get(0, "/health").contains("no link to server 2: it has lanes = 3, not 1"));
    cluster.edit(|_| good.clone());
    assert_has(cluster.malod(3, &status), "server 2: it has lanes = 3, not 1");
    assert_has(cluster.malod(3, &format!("detect camera.png --model tiny {CLIENT}")), "lanes = 3");

    let mut swapped = cluster.config();
    swapped.servers.swap(0, 1);
    assert_has(Client::new(&swapped, &cluster.identity("client")).models().unwrap_err(), "in another order");

    cluster.malod(0, "keygen other");
    let [right, wrong] = ["server1", "other"].map(|name| cluster.identity(name).key().to_string());
    cluster.edit(|text| text.replace(&right, &wrong));
    assert_has(cluster.malod(3, &status), "its key is not the one in the cluster file");
}

#[test]
fn one_operator_revokes_a_key_even_in_the_middle_of_its_job() {
    let cluster = Cluster::serving(&Settings::default());
    let (job, listed) = (cluster.begin_long_job(), cluster.read("cluster.toml"));
    cluster.edit(|text| text[..text.rfind("[[member]]").unwrap()].into());
    cluster.signal(2, Signal::HUP);
    assert_has(job.aborts(), "this key was revoked");
    assert_has(tiny::detect(&cluster.client("client"), 0).unwrap_err(), "server 2: this key is not in the server's");
    tiny::assert_serves(&cluster.client("owner"), 0);
    cluster.edit(|_| listed);
    cluster.signal(2, Signal::HUP);
    eventually(|| tiny::detect(&cluster.client("client"), 0).is_ok());
}

#[test]
fn sigterm_lets_the_running_job_finish() {
    let mut cluster = Cluster::serving(&Settings::default());
    let job = cluster.begin_job("--min-size 256 --proposals 200");
    assert_eq!(cluster.stop(0, Signal::TERM), Some(0));
    assert!(job.0.wait_with_output().unwrap().status.success());
}
