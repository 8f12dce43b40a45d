//! The four processes of a benchmark. Each tells its parent where it listens, is briefed, and reports what it used.

use super::work::Work;
use anyhow::{Context, Result};
use malod_cluster::{Identity, PublicKey, ServerEntry, Settings, fresh_rng, mesh, wire};
use malod_core::{Distance, Server, ServerId, client::Parcel};
use malod_trial::{Recorder, Stats, Threads};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    env, fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpListener},
    process::{self, Child, ChildStdout, Command, Stdio},
    sync::Arc,
    thread,
};

/// A server's address and key.
type Card = (String, String);
/// What a server used, and its peak memory in bytes where the system tells.
type Used = (Stats, Option<u64>);

/// Two parcels follow it.
#[derive(Serialize, Deserialize)]
struct Brief {
    server: usize,
    cards: Vec<Card>,
    lanes: usize,
    work: Work,
    /// The values in each parcel, and the bytes of each value.
    sizes: [[usize; 2]; 2],
}

/// Runs `work` on four new processes. They end when this one does, as their standard input closes.
pub fn run(work: &Work, lanes: usize) -> Result<Used> {
    let start = || -> Result<(BufReader<ChildStdout>, Child)> {
        let mut command = Command::new(env::current_exe()?);
        let mut child = command.args(["bench", "server"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok((BufReader::new(child.stdout.take().expect("it is piped")), child))
    };
    let mut servers = [start()?, start()?, start()?, start()?];
    let cards = servers.iter_mut().map(|(out, _)| read_line(out)).collect::<Result<Vec<Card>>>()?;
    let inputs = work.inputs(&mut fresh_rng()?)?;
    let sizes = inputs.each_ref().map(|[parcel, ..]| [parcel.len(), parcel.bytes_each()]);
    for (server, (_, child)) in servers.iter_mut().enumerate() {
        let stdin = child.stdin.as_mut().expect("it is piped");
        stdin.write_all(&wire::frame(&Brief { server, cards: cards.clone(), lanes, work: work.clone(), sizes }))?;
        for bytes in inputs.iter().map(|parcels| parcels[server].to_bytes()) {
            stdin.write_all(&wire::header(bytes.len().try_into()?)).and_then(|()| stdin.write_all(&bytes))?;
        }
    }
    drop(inputs);
    let used = servers.iter_mut().map(|(out, _)| read_line(out)).collect::<Result<Vec<Used>>>()?;
    servers.iter_mut().try_for_each(|(_, child)| child.wait().map(drop))?;
    let memory = used.iter().map(|(_, memory)| *memory).max().flatten();
    Ok((used.into_iter().map(|(stats, _)| stats).reduce(Stats::beside).expect("there are four"), memory))
}

/// One server's whole life.
pub fn serve() -> Result<()> {
    let (identity, listener) = (Identity::generate()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    write_line(&(listener.local_addr()?.to_string(), identity.key().to_string()))?;
    let Brief { server, cards, lanes, work, sizes } = wire::read(&mut io::stdin(), usize::MAX)?;
    let id = ServerId::new(server).context("there are four servers")?;
    let [weights, x] = sizes.map(|[len, bytes_each]| {
        anyhow::Ok(Parcel::from_bytes(id, &wire::read_body(&mut io::stdin(), usize::MAX)?, len, bytes_each)?)
    });
    thread::spawn(|| io::stdin().read(&mut [0]).map(|_| process::exit(3)));

    let entry = |(address, key)| Some(ServerEntry { address, key: PublicKey::try_from(key).ok()? });
    let group: Option<Vec<_>> = cards.into_iter().map(entry).collect();
    let group = group.and_then(|group| group.try_into().ok()).context("there are four servers")?;
    let settings = Settings { lanes, ..Settings::default() };
    let links = || mesh(id, &identity, &listener, &group, &settings);
    let connect = |links| {
        anyhow::Ok(Server::connect(id, links, Distance::Near, Arc::new(Threads), &mut fresh_rng()?, &work.header())?)
    };
    let timed = work.prepare(&mut connect(links()?)?, [weights?, x?])?;
    // A handshake also waits until all four are prepared.
    let (links, mut recorder) = (links()?, Recorder::start());
    let mut server = connect(links)?;
    timed(&mut server, &mut recorder)?;
    write_line(&(Recorder::finish([(recorder, server.traffic())]), peak_memory()))
}

fn peak_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

fn write_line(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

fn read_line<T: DeserializeOwned>(from: &mut impl BufRead) -> Result<T> {
    Ok(serde_json::from_str(&from.lines().next().context("a server of the benchmark stopped")??)?)
}
