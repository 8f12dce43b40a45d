//! `/metrics` for Prometheus, and `/health`.

use super::{Node, TICK};
use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

#[derive(Default)]
pub struct Counters {
    pub aborted: AtomicU64,
    pub refused: AtomicU64,
    pub strangers: AtomicU64,
    done: AtomicU64,
    microseconds: AtomicU64,
    bytes_sent: AtomicU64,
}

impl Counters {
    pub fn count_job(&self, seconds: f64, bytes_sent: u64) {
        self.done.fetch_add(1, Relaxed);
        self.microseconds.fetch_add((seconds * 1e6) as u64, Relaxed);
        self.bytes_sent.fetch_add(bytes_sent, Relaxed);
    }
}

/// Answers one caller at a time.
pub fn serve(node: &Node, listener: &TcpListener) {
    loop {
        match listener.accept() {
            Ok((socket, _)) => drop(answer(node, &socket)),
            Err(_) => std::thread::sleep(TICK),
        }
    }
}

fn answer(node: &Node, mut socket: &TcpStream) -> io::Result<()> {
    socket.set_read_timeout(Some(TICK))?;
    socket.set_write_timeout(Some(TICK))?;
    let lines = BufReader::new(socket.take(8 << 10)).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (status, body) = match head.first().and_then(|line| line.strip_prefix("GET ")?.split([' ', '?']).next()) {
        Some("/metrics") => ("200 OK", metrics(node)),
        Some("/health") => health(node),
        _ => ("404 Not Found", "Try /metrics or /health.\n".into()),
    };
    let headers = format!("Content-Type: text/plain; version=0.0.4\r\nContent-Length: {}", body.len());
    socket.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n{body}").as_bytes())
}

fn health(node: &Node) -> (&'static str, String) {
    let mut problems = node.peers.problems(node.id);
    problems.extend(node.queue.is_closed().then(|| "the server is stopping".into()));
    if problems.is_empty() {
        ("200 OK", "ok\n".into())
    } else {
        ("503 Service Unavailable", problems.join("\n") + "\n")
    }
}

fn metrics(node: &Node) -> String {
    let Counters { aborted, refused, strangers, done, microseconds, bytes_sent } = &node.counters;
    let count = |counter: &AtomicU64| counter.load(Relaxed) as f64;
    let links = node.id.peers().into_iter().filter(|peer| node.peers.is_up(*peer)).count();
    let reserved = node.settings.memory_mb * 1_000_000 - node.queue.spare_memory();
    let table = [
        ("jobs_done_total", "Detections and pushes that finished.", count(done)),
        ("jobs_aborted_total", "Jobs that were accepted and then given up.", count(aborted)),
        ("requests_refused_total", "Requests from known keys that were refused.", count(refused)),
        ("handshakes_failed_total", "Connections that showed no known key.", count(strangers)),
        ("job_seconds_total", "Wall time of finished jobs.", count(microseconds) / 1e6),
        ("sent_bytes_total", "Bytes that finished jobs sent to other servers.", count(bytes_sent)),
        ("jobs", "Jobs that run or wait.", node.queue.jobs().len() as f64),
        ("jobs_running", "Jobs that run.", node.queue.running() as f64),
        ("reserved_bytes", "Predicted memory of the running jobs.", reserved as f64),
        ("links_up", "Links to the other three servers that work.", links as f64),
        ("models", "Stored versions of models.", node.store.list(None).len() as f64),
    ];
    let lines = table.map(|(name, help, value)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP malod_{name} {help}\n# TYPE malod_{name} {kind}\nmalod_{name} {value}\n")
    });
    lines.concat()
}
