//! `malod camera` and `malod watch`. `firmware/test.sh` does the like with the ARM binary.

use crate::harness::{CLIENT, Cluster, OWNER, assert_has, eventually};
use malod_cluster::{Channel, Settings};
use malod_core::frame::{Answer, Header, MAGIC, Name, Order, PROCEED};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::unix::fs::PermissionsExt,
    process::Stdio,
    time::Duration,
};

const PROVISION: &str = "camera provision door --name door --viewer client --model tiny --min-score 0.05";

/// Four servers that know the camera `door`, whose viewer is `client`.
fn with_camera(settings: &Settings) -> Cluster {
    let cluster = Cluster::serving(settings);
    let entry = cluster.command(&format!("{PROVISION} {CLIENT}")).output().unwrap().stdout;
    cluster.edit(|text| text + str::from_utf8(&entry).unwrap());
    for server in 0..4 {
        cluster.signal(server, Signal::HUP);
        eventually(|| cluster.read(&format!("{server}.log")).contains("now has 3 members"));
    }
    cluster
}

fn watch(cluster: &Cluster, count: usize) -> Vec<Value> {
    let lines = cluster.malod(0, &format!("watch door --json --count {count} {CLIENT}"));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn await_jobs(cluster: &Cluster, count: usize) {
    eventually(|| (0..4).all(|server| cluster.read(&format!("{server}.log")).matches("done in").count() > count));
}

/// A connection of the camera, and the answer to `header` on it.
fn offer(cluster: &Cluster, header: &Header) -> (Channel, Answer) {
    let server = &cluster.config().servers[0];
    let mut channel = Channel::dial(&cluster.identity("door"), server, Duration::from_secs(60)).unwrap();
    let mut answer = [0];
    channel.send_bytes(bytemuck::bytes_of(header)).unwrap();
    channel.reader().read_exact(&mut answer).unwrap();
    (channel, Answer::from_byte(answer[0]).unwrap())
}

fn header(cluster: &Cluster) -> Header {
    let order = malod_gateway::Settings::read(&fs::read(cluster.path("door/settings.bin")).unwrap()).unwrap().order;
    Header { magic: MAGIC, nonce: [1; 32], run: 0, number: 0, dropped: 0, height: 1000, width: 1000, order }
}

#[test]
fn files_give_the_detections_of_detect_to_the_viewer_alone_even_after_a_restart() {
    let mut cluster = with_camera(&Settings::default());
    let said = cluster.malod(1, "camera send door camera.png missing.png camera.png");
    assert_has(&said, "missing.png");
    assert_has(&said, "2 frames sent, 0 dropped");
    await_jobs(&cluster, 2);
    cluster.stop(1, Signal::KILL);
    cluster.start_all();

    assert_has(cluster.malod(1, &format!("watch door {OWNER}")), "not that camera's viewer");
    for command in ["watch", "detect camera.png --model tiny"] {
        assert_has(cluster.malod(1, &format!("{command} --cluster cluster.toml --identity door")), "a camera's key");
    }
    cluster.malod(0, &format!("detect camera.png --model tiny --min-score 0.05 --json expected.json {CLIENT}"));
    let expected: Value = serde_json::from_str(&cluster.read("expected.json")).unwrap();
    let best = |entry: &Value| entry["detections"][0]["score"].as_f64().unwrap_or_else(|| panic!("{entry}"));
    // Each frame is given once, whichever run of the viewer takes it.
    for frame in 0..2 {
        let [line] = &watch(&cluster, 1)[..] else { panic!("there is no gap") };
        assert_eq!((&line["camera"], &line["frame"], &line["width"]), (&json!("door"), &json!(frame), &json!(512)));
        assert!((best(line) - best(&expected[0])).abs() < 1e-3, "{line} is not {expected}");
    }
}

#[test]
fn busy_servers_cost_a_stream_whole_frames_and_the_viewer_hears_of_the_gap() {
    let cluster = with_camera(&Settings { queue: 1, ..Settings::default() });
    let mut job = cluster.begin_long_job();
    let mut camera =
        cluster.command("camera send door -").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, mut log) = (camera.stdin.take().unwrap(), BufReader::new(camera.stderr.take().unwrap()).lines());
    let frame = [&b"P6 48 32 255\n"[..], &[90; 48 * 32 * 3]].concat();
    for number in 0..2 {
        input.write_all(&frame).unwrap();
        assert_has(log.next().unwrap().unwrap(), &format!("frame {number}: dropped"));
    }
    job.0.kill().and_then(|()| job.0.wait()).unwrap();
    cluster.await_links();
    input.write_all(&[&frame[..], &frame[..100]].concat()).unwrap();
    drop(input);
    assert_has(log.last().unwrap().unwrap(), "expected whole binary PPM frames");
    assert_eq!(camera.wait().unwrap().code(), Some(1));

    let [gap, line] = &watch(&cluster, 1)[..] else { panic!("there is a gap and a frame") };
    assert_eq!(gap["gap"], json!({"first": 0, "count": 2, "overflowed": 0}));
    assert!(line["frame"] == 2 && line["dropped"] == 2 && line["detections"].is_array(), "{line}");
}

#[test]
fn a_bad_header_is_refused_and_a_camera_that_resets_is_not_locked_out() {
    let cluster = with_camera(&Settings { silence_seconds: 600, ..Settings::default() });
    let good = header(&cluster);
    let order = |order| Header { order, ..good };
    let own_key = cluster.identity("door").key().digest();
    for (header, answer) in [
        (Header { magic: *b"malodf02", ..good }, Answer::Unfit),
        (Header { height: 0, ..good }, Answer::Unfit),
        (Header { height: u32::MAX, width: u32::MAX, ..good }, Answer::Unfit),
        (order(Order { min_score: f64::NAN, ..good.order }), Answer::Unfit),
        (order(Order { proposals: 0, ..good.order }), Answer::Unfit),
        (order(Order { min_size: u16::MAX, max_size: u16::MAX, ..good.order }), Answer::Unfit),
        (order(Order { model: Name::new("../tiny").unwrap(), ..good.order }), Answer::NoModel),
        (order(Order { viewer: [0; 32], ..good.order }), Answer::NoViewer),
        (order(Order { viewer: own_key, ..good.order }), Answer::NoViewer),
    ] {
        assert_eq!(offer(&cluster, &header).1, answer, "{header:?}");
    }

    let (mut abandoned, answer) = offer(&cluster, &good);
    assert_eq!(answer, Answer::Ready);
    abandoned.send_bytes(&[PROCEED]).unwrap();
    eventually(|| offer(&cluster, &good).1 == Answer::Ready);
}

#[test]
fn provisioning_keeps_the_key_private_and_bad_input_changes_nothing() {
    let cluster = with_camera(&Settings::default());
    let settings = || fs::read(cluster.path("door/settings.bin")).unwrap();
    let (before, key) = (settings(), cluster.identity("door").key());
    assert_eq!(fs::metadata(cluster.path("door/settings.bin")).unwrap().permissions().mode() & 0o77, 0);
    for (arguments, complaint) in [
        ("door --name door --viewer door --model tiny", "no client or owner is named door"),
        ("door --name door --viewer client --model none", "none"),
        ("door --name door --viewer client --model tiny --group 1", "no group 1"),
        ("door --name door --viewer client --model tiny --addresses a:1 b:1 c d:1", "not host:port"),
        ("door --name gate --viewer client --model tiny", "calls this camera door"),
        ("gate --name owner --viewer client --model tiny", "another member is named owner"),
        ("owner --name gate --viewer client --model tiny", "not a camera's"),
    ] {
        assert_has(cluster.malod(1, &format!("camera provision {arguments} {CLIENT}")), complaint);
    }
    assert!(settings() == before && !cluster.path("gate").exists());

    cluster.malod(0, &format!("{PROVISION} --interval 60 {CLIENT}"));
    assert!(settings() != before && cluster.identity("door").key() == key);
}
