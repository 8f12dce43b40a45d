//! Pushing, storing and removing models.

use crate::{
    harness::{CLIENT, Cluster, OWNER, assert_has, eventually},
    tiny,
};
use malod_cluster::{Client, Settings};
use malod_core::{
    detector::{tiny_detector, tiny_detr},
    model::Manifest,
};
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use rustix::process::Signal;
use std::{fs, os::unix::fs::PermissionsExt, thread, time::Instant};

#[test]
fn the_starter_is_pushed_used_listed_and_removed() {
    let mut cluster = Cluster::create(1, &Settings::default());
    cluster.start_all();
    let detect = format!("detect camera.png --min-size 128 --proposals 20 --stats stats.json {CLIENT}");
    assert_has(cluster.malod(1, &detect), "no model named starter");
    assert_has(cluster.malod(0, &format!("model push starter --name starter {OWNER}")), "version 1");
    let said = cluster.malod(0, &detect);
    assert!(said.contains("person") && said.contains("backbone > pyramid") && !said.contains("trial"), "{said}");
    let stats = &serde_json::from_str::<serde_json::Value>(&cluster.read("stats.json")).unwrap()[0];
    assert!(stats["servers"][3]["bytes_sent"].as_u64() > Some(1_000_000) && stats["cpu_seconds"].as_f64() > Some(0.0));
    assert_has(cluster.malod(1, &format!("{detect} --json client/secret.pem")), "would overwrite");

    let set = r#"{"images": [{"id": 1, "file_name": "camera.png"}], "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [22, 65, 264, 442]}]}"#;
    fs::write(cluster.path("set.json"), set).unwrap();
    let eval = format!("eval set.json --images . --min-size 128 --proposals 20 {CLIENT} --json");
    assert_has(cluster.malod(0, &format!("{eval} -")), "\"ap50\": 1.0");
    assert_has(cluster.malod(1, &format!("{eval} client/secret.pem")), "would overwrite");

    let files = [0, 1, 2, 3].map(|server| fs::metadata(&cluster.stored(server)[0]).unwrap());
    assert!(files.iter().all(|file| file.permissions().mode() & 0o077 == 0));
    assert!(files[3].len() * 1000 < files[0].len(), "server 3 needs only seeds");
    assert_has(cluster.malod(0, &format!("model list {CLIENT}")), "starter");
    cluster.malod(0, &format!("model remove starter {OWNER}"));
    assert!((0..4).all(|server| cluster.stored(server).is_empty()));
    assert_has(cluster.malod(1, &format!("model remove starter {OWNER}")), "no model is named starter");
}

#[test]
fn detr_is_served_too() {
    let mut cluster = Cluster::create(1, &Settings::default());
    cluster.start_all();
    let (owner, manifest) = (cluster.client("owner"), tiny_detr());
    let weights = tiny::weights_for(&manifest, 0);
    owner.push("detr", &manifest, &weights, "").unwrap();
    let found = owner.detect(&owner.model("detr").unwrap(), &tiny::job(), &tiny::picture(0), &|_| ()).unwrap();
    let expected = tiny::twin(manifest, &weights, 0);
    assert!(tiny::agree(&found.detections, &expected), "{:?} is not {expected:?}", found.detections);
}

#[test]
fn a_public_model_survives_a_restart_and_finds_the_same() {
    let mut cluster = Cluster::create(1, &Settings::default());
    cluster.start_all();
    let manifest = Manifest { public: true, ..tiny_detector() };
    let weights = tiny::weights_for(&manifest, 0);
    cluster.client("owner").push("open", &manifest, &weights, "").unwrap();
    cluster.stop(3, Signal::KILL);
    cluster.start_all();
    assert_has(cluster.malod(0, &format!("model list {CLIENT}")), "public");
    let client = cluster.client("client");
    let found = client.detect(&client.model("open").unwrap(), &tiny::job(), &tiny::picture(0), &|_| ()).unwrap();
    assert!(tiny::agree(&found.detections, &tiny::twin(manifest, &weights, 0)));
}

#[test]
fn a_client_refuses_labels_that_would_show_what_it_found() {
    let mut cluster = Cluster::create(1, &Settings::default());
    cluster.start_all();
    let (manifest, labels) = (tiny_detector(), ["none".into(), "long".repeat(20_000), "short".into()]);
    let notes = serde_json::json!({"labels": labels, "min_size": 32, "max_size": 32, "proposals": 5, "epsilon": 0});
    cluster.client("owner").push("sly", &manifest, &tiny::weights_for(&manifest, 0), &notes.to_string()).unwrap();
    assert_has(cluster.malod(1, &format!("detect camera.png --model sly {CLIENT}")), "over 100 characters");
}

#[test]
fn a_name_with_two_owners_is_refused() {
    let mut cluster = Cluster::create(2, &Settings::default());
    cluster.add_member("rival", "owner");
    cluster.start_all();
    for (group, owner) in ["owner", "rival"].into_iter().enumerate() {
        let mut config = cluster.config();
        config.servers = config.groups()[group].to_vec();
        tiny::push(&Client::new(&config, &cluster.identity(owner)), 0).unwrap();
    }
    assert_has(cluster.client("client").model(tiny::NAME).unwrap_err(), "different owners");
}

#[test]
fn a_server_killed_during_a_push_leaves_one_whole_version() {
    let mut cluster = Cluster::serving(&Settings::default());
    let (owner, mut rng, start) = (cluster.client("owner"), ChaCha8Rng::seed_from_u64(1), Instant::now());
    let (mut serial, mut serving) = (tiny::push(&owner, 1).unwrap(), 1);
    let span = start.elapsed();
    for round in 2..18 {
        let pushed = thread::scope(|scope| {
            let push = scope.spawn(|| tiny::push(&owner, round));
            thread::sleep(span.mul_f64(f64::from(rng.next_u32()) / 4e9));
            cluster.stop(round as usize % 4, Signal::KILL);
            push.join().unwrap()
        });
        cluster.start_all();
        let now = owner.model(tiny::NAME).unwrap().serial;
        assert!(pushed.is_err() || now == serial + 1);
        if now > serial {
            (serial, serving) = (now, round);
        }
        tiny::assert_serves(&owner, serving);
    }
    tiny::push(&owner, 0).unwrap();
    assert!((0..4).all(|server| cluster.stored(server).len() == 1));
}

#[test]
fn an_owner_killed_during_a_push_leaves_one_whole_version() {
    let cluster = Cluster::serving(&Settings::default());
    let (owner, mut rng) = (cluster.client("owner"), ChaCha8Rng::seed_from_u64(2));
    let begin = || cluster.begin(&format!("model push tiny.safetensors --name tiny {OWNER}"), "Sharing").0;
    let (mut push, start) = (begin(), Instant::now());
    assert!(push.wait().unwrap().success());
    let (span, pushed) = (start.elapsed(), tiny::detect(&owner, 0).unwrap());
    for _ in 0..10 {
        // The name stays locked until each server has noticed the last death.
        eventually(|| tiny::push(&owner, 0).is_ok());
        let (serial, mut push) = (owner.model(tiny::NAME).unwrap().serial, begin());
        thread::sleep(span.mul_f64(f64::from(rng.next_u32()) / 4e9));
        push.kill().and_then(|()| push.wait()).unwrap();
        eventually(|| owner.status()[0].facts.iter().filter(|fact| fact.ends_with(" 0 jobs")).count() == 4);
        let model = owner.model(tiny::NAME).unwrap();
        let found = owner.detect(&model, &tiny::job(), &tiny::picture(0), &|_| ()).unwrap().detections;
        assert!(tiny::agree(&found, &if model.serial == serial { tiny::expected(0, 0) } else { pushed.clone() }));
    }
}

#[test]
fn a_version_that_only_three_servers_stored_never_serves() {
    let mut cluster = Cluster::serving(&Settings::default());
    let old = [0, 1, 2, 3].map(|server| cluster.stored(server).remove(0)).map(|path| (fs::read(&path).unwrap(), path));
    tiny::push(&cluster.client("owner"), 1).unwrap();
    fs::remove_file(&cluster.stored(2)[0]).unwrap();
    for (server, (bytes, path)) in old.iter().enumerate() {
        cluster.stop(server, Signal::KILL);
        fs::write(path, bytes).unwrap();
    }
    cluster.start_all();
    tiny::assert_serves(&cluster.client("client"), 0);
}

#[test]
fn a_damaged_file_is_named_and_a_push_mends_the_model() {
    let mut cluster = Cluster::serving(&Settings::default());
    cluster.stop(1, Signal::TERM);
    let path = cluster.stored(1).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[5000] ^= 1;
    fs::write(path, bytes).unwrap();
    cluster.start_all();
    let status = cluster.malod(3, &format!("status {CLIENT}"));
    assert_has(&status, "is damaged: its checksum is wrong");
    assert_has(&status, "server 1 lacks it");
    assert!(tiny::detect(&cluster.client("client"), 0).is_err());
    tiny::push(&cluster.client("owner"), 1).unwrap();
    tiny::assert_serves(&cluster.client("client"), 1);
}
