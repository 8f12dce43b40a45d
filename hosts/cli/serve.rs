//! `malod serve`.

use crate::cluster::ClusterArgs;
use anyhow::Result;
use clap::Args;
use malod_cluster::{Config, Node, Options};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use std::{
    io,
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};
use tracing::{Level, info, warn};

#[derive(Args)]
#[command(
    after_help = "SIGHUP reads the members from the cluster file again. SIGTERM lets running jobs end, then exits."
)]
pub struct ServeArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Keep shares of models here [default: models, in the identity's folder]
    #[arg(long, value_name = "FOLDER")]
    store: Option<PathBuf>,
    /// Listen here, as behind NAT or in a container [default: the address in the cluster file]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Serve /metrics and /health here [default: 127.0.0.1, port 9640 plus the server's number]
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// How long jobs get to end after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    grace: u32,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: Level,
}

pub fn run(args: &ServeArgs) -> Result<ExitCode> {
    tracing_subscriber::fmt().with_max_level(args.log).with_target(false).with_writer(io::stderr).init();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let (config, identity) = args.cluster.read()?;
    let store = args.store.clone().unwrap_or_else(|| args.cluster.identity.join("models"));
    let node =
        Node::start(config, identity, Options { store, listen: args.listen, metrics: args.metrics, hooks: None })?;
    for _ in signals.forever().take_while(|signal| *signal == SIGHUP) {
        match Config::read(&args.cluster.cluster) {
            Ok(config) => node.reload(config),
            Err(error) => warn!("keeping the old members: {error:#}"),
        }
    }

    info!("stopping once the jobs have ended; signal again to stop now");
    let mut drain = |seconds: u32| {
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        while !node.drain() && Instant::now() < deadline && signals.pending().all(|signal| signal == SIGHUP) {
            thread::sleep(Duration::from_millis(50));
        }
    };
    drain(args.grace);
    node.abandon();
    drain(2);
    info!("stopped");
    Ok(ExitCode::SUCCESS)
}
