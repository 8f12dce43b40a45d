//! `malod camera provision`.

use crate::{
    cluster::{self, ClusterArgs},
    detect::MIN_SCORE,
    job::JobArgs,
    output::{note, printable},
    send,
};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use malod_cluster::{Client, Identity, Role, ServerEntry};
use malod_core::frame::Name;
use malod_gateway::{Endpoint, Settings};
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

/// The settings block, in a camera's folder.
const SETTINGS_FILE: &str = "settings.bin";

#[derive(Subcommand)]
pub enum CameraCommand {
    /// Make a camera's key and its block of settings, and print its entry for cluster.toml
    Provision(Box<ProvisionArgs>),
    /// Be a provisioned camera: share and send picture files, or frames from standard input
    Send(send::SendArgs),
}

#[derive(Args)]
pub struct ProvisionArgs {
    /// Where to keep the key and settings.bin; a key that is already there is kept
    folder: PathBuf,
    /// What cluster.toml and `malod watch` will call the camera
    #[arg(long, value_parser = name)]
    name: String,
    /// The member of cluster.toml who may see the results
    #[arg(long, value_name = "MEMBER")]
    viewer: String,
    /// The name that the model was pushed under
    #[arg(long, value_name = "NAME", default_value = "starter")]
    model: String,
    /// The time from one frame to the next
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = milliseconds)]
    interval: u32,
    /// The group of four servers to use
    #[arg(long, value_name = "N", default_value_t = 0)]
    group: usize,
    /// Where the camera reaches servers 0 to 3, if not at the addresses in cluster.toml
    #[arg(long, value_name = "HOST:PORT", num_args = 4, action = clap::ArgAction::Set)]
    addresses: Vec<String>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(command: &CameraCommand) -> Result<ExitCode> {
    match command {
        CameraCommand::Provision(args) => provision(args),
        CameraCommand::Send(args) => send::run(args),
    }
}

fn provision(args: &ProvisionArgs) -> Result<ExitCode> {
    let ProvisionArgs { folder, name, viewer, group, .. } = args;
    let ((config, own), file) = (args.cluster.read()?, args.cluster.cluster.display());
    let viewer = config.members.iter().find(|member| member.name == *viewer && member.role != Role::Camera);
    let viewer = viewer.with_context(|| format!("{file}: no client or owner is named {}", args.viewer))?;
    let group = config.groups().get(*group).with_context(|| format!("{file}: there is no group {group}"))?;
    let server = |index: usize| endpoint(&group[index], args.addresses.get(index));
    let servers = [server(0)?, server(1)?, server(2)?, server(3)?];
    let remote = Client::new(&config, &own).model(&args.model)?;
    let model = Name::new(&remote.name).context("the model's name is too long")?;
    let order = args.job.order(&cluster::describe(&remote)?, model, viewer.key.digest(), MIN_SCORE)?;

    let known = Identity::files(folder)[0].exists().then(|| Identity::read(folder)).transpose()?;
    let key = known.as_ref().map(Identity::key);
    let listed = key.and_then(|key| config.member(&key));
    let is_other = listed.is_some_and(|member| member.role != Role::Camera)
        || config.servers.iter().any(|server| Some(server.key) == key);
    ensure!(!is_other, "{}: it holds a key that is not a camera's", folder.display());
    if let Some(member) = listed {
        ensure!(member.name == *name, "{file} calls this camera {}", member.name);
    }
    let is_taken = config.members.iter().any(|member| member.name == *name && Some(member.key) != key);
    ensure!(!is_taken, "{file}: another member is named {name}");
    let identity = known.map_or_else(|| Identity::create(folder), Ok)?;
    let (secret, certificate) = identity.export();
    let settings = Settings::new(order, servers, args.interval, secret, certificate).context("the key is too long")?;
    let path = folder.join(SETTINGS_FILE);
    let write = || {
        // Temporary files are private from the start.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytemuck::bytes_of(&settings))?;
        anyhow::Ok(file.persist(&path)?.sync_all()?)
    };
    write().with_context(|| path.display().to_string())?;

    note(format_args!("Wrote {}. It holds the camera's secret key.\n", printable(path.display())));
    if listed.is_none() {
        note("Add this to cluster.toml on each server, and send the server SIGHUP:\n");
        writeln!(
            std::io::stdout(),
            "\n[[member]]\nname = \"{name}\"\nrole = \"camera\"\nkey = \"{}\"",
            identity.key()
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The settings in a provisioned folder.
pub fn settings(folder: &Path) -> Result<Settings> {
    let path = folder.join(SETTINGS_FILE);
    let read = || anyhow::Ok(Settings::read(&fs::read(&path)?)?);
    read().with_context(|| path.display().to_string())
}

fn endpoint(server: &ServerEntry, address: Option<&String>) -> Result<Endpoint> {
    let address = address.unwrap_or(&server.address);
    let [_uncompressed, key @ ..] = server.key.0;
    let parsed = address.rsplit_once(':').and_then(|(host, port)| {
        Some(Endpoint {
            host: Name::new(host).filter(|_| !host.is_empty())?,
            key,
            port: port.parse().ok().filter(|port| *port > 0)?,
        })
    });
    parsed.with_context(|| format!("the address {address:?} is not host:port, with a host of up to 64 bytes"))
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = malod_cluster::wire::check_name(text).is_ok();
    is_plain.then(|| text.into()).ok_or("expected up to 64 letters, digits, '.', '_' and '-'")
}

fn milliseconds(text: &str) -> Result<u32, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.01..=86400.0).contains(seconds));
    seconds.map(|seconds| (seconds * 1000.0).round() as u32).ok_or("expected 0.01 to 86400 seconds")
}
