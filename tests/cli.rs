//! The program, as its users run it.

use serde_json::Value;
use std::{fs, path::PathBuf, process::Command};
use tempfile::TempDir;

const CAMERA: &[u8] = include_bytes!("../samples/camera.png");
/// Large enough to find the photographer, and no larger.
const SMALL: &str = "--min-size 128 --proposals 20";

/// A working directory that holds `camera.png`.
struct Folder(TempDir);

struct Run {
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("camera.png", CAMERA);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Runs the program, which must exit with `status`.
    #[track_caller]
    fn malod(&self, status: i32, arguments: &str) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_malod"));
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}: {}", text(output.stderr));
        Run { stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    fn errors(&self) -> Vec<&str> {
        self.stderr.lines().filter_map(|line| line.strip_prefix("error: ")).collect()
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn every_mode_finds_the_photographer() {
    let folder = Folder::new();
    let runs = ["--clear", "--draw out", "--reveal regions", "--public-model"].map(|mode| {
        let run = folder.malod(0, &format!("detect camera.png {SMALL} {mode} --json found.json --stats stats.json"));
        assert_eq!(run.stderr.contains("trial"), mode != "--clear");
        assert!(run.stderr.contains("backbone > pyramid") && run.stdout.contains("person"));
        (folder.json("found.json")[0].clone(), folder.json("stats.json")[0].clone())
    });
    let [(clear, _), secure @ ..] = &runs;
    assert_eq!([&clear["width"], &clear["height"]], [512, 512]);
    let expected = &clear["detections"][0];
    assert!(number(&expected["box"][3]) > 400.0, "boxes are in the original's pixels");
    for (entry, stats) in secure {
        let found = &entry["detections"][0];
        assert!(found["name"] == "person" && found["label"] == 1);
        assert!((number(&found["score"]) - number(&expected["score"])).abs() < 0.01);
        assert!((0..4).all(|corner| (number(&found["box"][corner]) - number(&expected["box"][corner])).abs() < 1.0));
        for server in 0..4 {
            let sent = |usage: &Value| number(&usage["servers"][server]["bytes_sent"]);
            let in_stages: f64 = stats["stages"].as_array().unwrap().iter().map(sent).sum();
            assert!((0.99 * sent(stats)..sent(stats)).contains(&in_stages), "all but key set-up is in a stage");
        }
    }
    let [hidden, revealed, public] = secure.each_ref().map(|(_, stats)| number(&stats["servers"][0]["bytes_sent"]));
    assert!(revealed < hidden && public < hidden);
    assert!(malod_pictures::Picture::open(folder.path("out/camera.png")).is_ok());
}

#[test]
fn any_tampering_server_causes_an_abort() {
    let folder = Folder::new();
    for server in 0..4 {
        let run = folder.malod(3, &format!("detect camera.png missing.png {SMALL} --tamper {server} --json -"));
        assert!(run.errors()[0].starts_with("camera.png: the job was aborted: cheating detected"), "{}", run.stderr);
        let entries: Value = serde_json::from_str(&run.stdout).unwrap();
        assert!(entries[0]["error"].is_string() && entries[0].get("detections").is_none());
    }
}

#[test]
fn a_batch_survives_bad_pictures() {
    let folder = Folder::new();
    folder.write("empty.png", b"");
    folder.write("cut.png", &CAMERA[..5000]);
    let pictures = "empty.png cut.png gone\x1b[2J.png camera.png";
    let run = folder.malod(1, &format!("detect {pictures} {SMALL} --clear --json -"));
    let blamed: Vec<_> = run.errors().iter().map(|line| line.split(": ").next().unwrap()).collect();
    assert_eq!(blamed, ["empty.png", "cut.png", "gone\\u{1b}[2J.png"]);
    let entries: Value = serde_json::from_str(&run.stdout).unwrap();
    assert!((0..3).all(|index| entries[index]["error"].is_string()));
    assert_eq!(entries[3]["detections"][0]["name"], "person");
}

#[test]
fn finding_nothing_is_a_result() {
    let folder = Folder::new();
    let run = folder.malod(0, "detect camera.png --min-size 1 --min-score 1 --json found.json");
    assert!(run.stdout.contains("nothing found"));
    assert_eq!(folder.json("found.json")[0]["detections"], Value::Array(Vec::new()));
}

#[test]
fn a_bad_model_is_named_in_one_line() {
    let folder = Folder::new();
    folder.write("empty.pth", b"");
    for model in ["empty.pth", "missing.pth", "camera.png"] {
        let run = folder.malod(1, &format!("detect camera.png --model {model}"));
        assert!(run.stderr.starts_with(&format!("error: {model}: ")) && run.stderr.lines().count() == 1);
    }
}

#[test]
fn outputs_overwrite_no_input_and_no_other_output() {
    let folder = Folder::new();
    folder.write("other.png", CAMERA);
    folder.write("settings.toml", b"proposals = 20");
    let detect = |status, outputs| {
        folder.malod(status, &format!("detect camera.png --clear --min-size 32 --settings settings.toml {outputs}"))
    };
    for outputs in ["--json ./camera.png", "--json other.png", "--stats settings.toml", "--json a --stats ./a"] {
        assert!(detect(1, outputs).errors()[0].contains("would overwrite"));
    }
    detect(0, "--draw . --json camera-2.png");
    assert!(folder.json("camera-2.png").is_array() && folder.path("camera-3.png").is_file());
    assert!(folder.read("camera.png") == CAMERA && folder.read("other.png") == CAMERA);
    assert_eq!(folder.read("settings.toml"), b"proposals = 20");
}

#[test]
fn misuse_exits_with_2() {
    let folder = Folder::new();
    for options in ["--min-score NaN", "--min-size 0", "--proposals 2001", "--tamper 4", "--tamper 0 --clear"] {
        folder.malod(2, &format!("detect camera.png {options}"));
    }
}

#[test]
fn a_benchmark_reports_four_servers() {
    let run = Folder::new().malod(0, "bench relu --stats -");
    let stats: Value = serde_json::from_str(&run.stdout).unwrap();
    let servers = stats[0]["servers"].as_array().unwrap();
    assert_eq!(servers.len(), 4);
    assert!(servers.iter().all(|server| number(&server["bytes_sent"]) > 4e6 && number(&server["rounds"]) > 0.0));
}

#[test]
fn what_inspect_prints_is_a_settings_file() {
    let folder = Folder::new();
    folder.write("mine.toml", br#"labels = ["none", "a \"walker\""]"#);
    let printed = folder.malod(0, "model inspect --settings mine.toml").stdout;
    for expected in ["walker", "min_size = 320", "headroom", "backbone.body.conv1"] {
        assert!(printed.contains(expected), "{printed}");
    }
    folder.write("printed.toml", printed.as_bytes());
    assert_eq!(folder.malod(0, "model inspect starter --settings printed.toml").stdout, printed);
}

#[test]
fn a_plan_predicts_the_traffic_and_refuses_bad_numbers() {
    let folder = Folder::new();
    folder.malod(0, &format!("plan camera.png {SMALL} --json plan.json"));
    let table = folder.malod(0, &format!("plan camera.png {SMALL} --latency 50 --json far.json")).stdout;
    folder.malod(0, &format!("detect camera.png {SMALL} --stats stats.json"));
    let (plan, stats) = (folder.json("plan.json"), folder.json("stats.json"));
    let sent: f64 = stats[0]["servers"].as_array().unwrap().iter().map(|server| number(&server["bytes_sent"])).sum();
    assert!((number(&plan["bytes_sent"]) / sent - 1.0).abs() < 0.05);
    let far = folder.json("far.json");
    assert!(number(&far["seconds"]) > 0.05 * number(&far["rounds"]) && table.contains("roi-align"));
    for options in ["--size 0x4", "--size 640", "--lanes 0", "--bandwidth 0", "--latency nan"] {
        folder.malod(2, &format!("plan {options}"));
    }
}
