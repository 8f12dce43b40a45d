//! Starts, stops and asks servers.

use crate::tiny;
use malod_cluster::{Client, Config, Identity, Settings};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{self, Child, Command, Stdio},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};
use tempfile::TempDir;

pub const CLIENT: &str = "--cluster cluster.toml --identity client";
pub const OWNER: &str = "--cluster cluster.toml --identity owner";
/// A small model in a file.
const CHECKPOINT: &[u8] = include_bytes!("../../hosts/models/tests/fixtures/clean.safetensors");
/// Takes seconds, so that a test can strike in the middle.
pub const LONG_JOB: &str = "--min-size 700 --proposals 1000";

/// A folder with a trial cluster, a picture and a checkpoint, and the servers that run from it.
pub struct Cluster {
    folder: TempDir,
    /// A loopback address that no other test has.
    host: String,
    servers: Vec<Option<Child>>,
    pub wrap: Wrap,
}

/// Words to put before the program, by the identity that it runs under.
type Wrap = Box<dyn Fn(&str) -> Vec<String> + Sync>;

/// Waits for something that must come.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in {:?}", text.to_string());
}

impl Cluster {
    /// No server runs yet.
    pub fn create(groups: usize, settings: &Settings) -> Self {
        static COUNT: AtomicU8 = AtomicU8::new(1);
        let (pid, folder) = (process::id(), TempDir::new().unwrap());
        let host = format!("127.{}.{}.{}", 1 + pid / 256 % 254, pid % 256, COUNT.fetch_add(1, Relaxed));
        Config::create_trial(folder.path(), 7640, groups, settings).unwrap();
        fs::write(folder.path().join("camera.png"), include_bytes!("../../samples/camera.png")).unwrap();
        fs::write(folder.path().join("tiny.safetensors"), CHECKPOINT).unwrap();
        let servers = (0..4 * groups).map(|_| None).collect();
        let cluster = Self { folder, host, servers, wrap: Box::new(|_| Vec::new()) };
        cluster.edit(|text| text.replace("127.0.0.1", &cluster.host));
        cluster
    }

    /// Four servers with the tiny model's first weights.
    pub fn serving(settings: &Settings) -> Self {
        let mut cluster = Self::create(1, settings);
        cluster.start_all();
        tiny::push(&cluster.client("owner"), 0).unwrap();
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Rewrites the cluster file.
    pub fn edit(&self, change: impl FnOnce(String) -> String) {
        fs::write(self.path("cluster.toml"), change(self.read("cluster.toml"))).unwrap();
    }

    /// Lists a new key, for servers that start or reload later.
    pub fn add_member(&self, name: &str, role: &str) {
        let key = self.malod(0, &format!("keygen {name}")).lines().next().unwrap().to_owned();
        self.edit(|text| format!("{text}\n[[member]]\nname = \"{name}\"\nrole = \"{role}\"\n{key}\n"));
    }

    pub fn config(&self) -> Config {
        Config::read(&self.path("cluster.toml")).unwrap()
    }

    pub fn identity(&self, name: &str) -> Identity {
        Identity::read(&self.path(name)).unwrap()
    }

    pub fn client(&self, name: &str) -> Client {
        Client::new(&self.config(), &self.identity(name))
    }

    /// The files in a server's store.
    pub fn stored(&self, server: usize) -> Vec<PathBuf> {
        fs::read_dir(self.path(&format!("server{server}/models"))).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    pub fn monitor(&self, server: usize) -> String {
        format!("{}:{}", self.host, 9640 + server)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let identity = arguments.split(' ').skip_while(|word| *word != "--identity").nth(1).unwrap_or_default();
        let mut command = Command::new("env");
        command.args((self.wrap)(identity)).arg(env!("CARGO_BIN_EXE_malod")).args(arguments.split(' '));
        command.current_dir(&self.folder);
        command
    }

    /// Runs the program, which must exit with `status`. Gives its standard output, then its standard error.
    #[track_caller]
    pub fn malod(&self, status: i32, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}: {text}");
        text
    }

    pub fn start(&mut self, server: usize) {
        let log = File::create(self.path(&format!("{server}.log"))).unwrap();
        // In a namespace of its own, a server has no loopback address.
        let monitor = if self.config().servers[server].address.starts_with("127.") {
            self.monitor(server)
        } else {
            "0.0.0.0:0".into()
        };
        let arguments = format!("serve --cluster cluster.toml --identity server{server} --metrics {monitor}");
        self.servers[server] = Some(self.command(&arguments).stderr(log).spawn().unwrap());
    }

    /// Starts the servers that do not run, and waits for their links.
    pub fn start_all(&mut self) {
        for server in 0..self.servers.len() {
            if self.servers[server].is_none() {
                self.start(server);
            }
        }
        self.await_links();
    }

    pub fn await_links(&self) {
        eventually(|| {
            let output = self.command(&format!("status {OWNER}")).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            text.matches(", 0 jobs").count() == self.servers.len() && !text.contains("no link")
        });
    }

    pub fn signal(&self, server: usize, signal: Signal) {
        kill_process(Pid::from_child(self.servers[server].as_ref().unwrap()), signal).unwrap();
    }

    /// Signals a server, and gives its exit status.
    pub fn stop(&mut self, server: usize, signal: Signal) -> Option<i32> {
        self.signal(server, signal);
        self.servers[server].take().unwrap().wait().unwrap().code()
    }

    fn process(&self, server: usize) -> PathBuf {
        format!("/proc/{}", self.servers[server].as_ref().unwrap().id()).into()
    }

    /// The most memory that a server has had resident. The present figure swings with the allocator's caches.
    pub fn peak_kilobytes(&self, server: usize) -> u64 {
        let status = fs::read_to_string(self.process(server).join("status")).unwrap();
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap()
    }

    /// How many threads and open files a server has.
    pub fn handles(&self, server: usize) -> usize {
        ["task", "fd"].iter().map(|list| fs::read_dir(self.process(server).join(list)).unwrap().count()).sum()
    }

    pub fn get(&self, server: usize, path: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(self.monitor(server)).unwrap(), String::new());
        socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    pub fn metric(&self, server: usize, name: &str) -> f64 {
        let (text, prefix) = (self.get(server, "/metrics"), format!("malod_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    /// Starts a detection on the tiny model, and returns once it is in the backbone.
    pub fn begin_job(&self, options: &str) -> Running {
        self.begin(&format!("detect camera.png --model tiny --json - {options} {CLIENT}"), "backbone")
    }

    /// Starts the program, and returns once its progress has shown `sign`.
    pub fn begin(&self, arguments: &str, sign: &str) -> Running {
        let mut child = self.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut progress, mut byte) = (Vec::new(), [0]);
        while !progress.ends_with(sign.as_bytes()) {
            let count = child.stderr.as_mut().unwrap().read(&mut byte).unwrap();
            assert_eq!(count, 1, "{}", String::from_utf8_lossy(&progress));
            progress.extend(byte);
        }
        Running(child)
    }

    pub fn begin_long_job(&self) -> Running {
        self.begin_job(LONG_JOB)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (index, server) in self.servers.iter_mut().enumerate() {
            let _ = server.as_mut().map(|server| (server.kill(), server.wait()));
            if thread::panicking() {
                let log = fs::read_to_string(self.folder.path().join(format!("{index}.log"))).unwrap_or_default();
                let tail: Vec<_> = log.lines().rev().take(12).collect();
                tail.iter().rev().for_each(|line| eprintln!("{index}: {line}"));
            }
        }
    }
}

/// A client in the middle of a job.
pub struct Running(pub Child);

impl Running {
    /// Checks that it exits with status 3 and no result. Gives its error.
    #[track_caller]
    pub fn aborts(self) -> String {
        let output = self.0.wait_with_output().unwrap();
        let entry = &serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()[0];
        assert!(output.status.code() == Some(3) && entry.get("detections").is_none(), "{output:?}");
        assert_has(&entry["error"], "aborted during ");
        entry["error"].as_str().unwrap().into()
    }
}
