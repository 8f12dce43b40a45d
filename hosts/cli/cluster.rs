//! A member's view of a cluster: `malod keygen`, `cluster init`, `status`, and `model push`, `list` and `remove`.

use crate::output::{note, printable};
use anyhow::{Context, Result};
use clap::{Args, Subcommand, value_parser};
use malod_cluster::{Client, Config, Identity, RemoteModel, Settings};
use malod_models::Model;
use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

#[derive(Args, Clone, Debug)]
pub struct ClusterArgs {
    /// The cluster's public cluster.toml
    #[arg(long, value_name = "FILE")]
    pub cluster: PathBuf,
    /// Your key, from `malod keygen`
    #[arg(long, value_name = "FOLDER")]
    pub identity: PathBuf,
}

impl ClusterArgs {
    pub fn read(&self) -> Result<(Config, Identity)> {
        let (config, identity) = (Config::read(&self.cluster)?, Identity::read(&self.identity)?);
        if config.member(&identity.key()).is_some_and(|member| member.role == malod_cluster::Role::Camera) {
            anyhow::bail!(
                "{}: it holds a camera's key, which is only for `malod camera send`",
                self.identity.display()
            );
        }
        Ok((config, identity))
    }

    pub fn client(&self) -> Result<Client> {
        self.read().map(|(config, identity)| Client::new(&config, &identity))
    }
}

/// The same options, for commands that also work without a cluster.
#[derive(Args, Clone, Debug)]
pub struct RemoteArgs {
    /// Use the servers in this cluster.toml; --model is then the name that the model was pushed under
    #[arg(long, value_name = "FILE", requires = "identity", conflicts_with_all = ["clear", "tamper", "settings", "public_model"])]
    cluster: Option<PathBuf>,
    /// Your key in that cluster, from `malod keygen`
    #[arg(long, value_name = "FOLDER", requires = "cluster")]
    identity: Option<PathBuf>,
}

impl RemoteArgs {
    /// With `--cluster`, a client, its model `name`, and that model without weights.
    pub fn connect(&self, name: &Path) -> Result<Option<(Client, RemoteModel, Model)>> {
        let Some((cluster, identity)) = self.cluster.clone().zip(self.identity.clone()) else { return Ok(None) };
        let client = ClusterArgs { cluster, identity }.client()?;
        let remote = client.model(&name.to_string_lossy())?;
        let model = describe(&remote)?;
        Ok(Some((client, remote, model)))
    }

    /// The files that no output may overwrite.
    pub fn files(&self) -> Vec<PathBuf> {
        self.cluster.iter().cloned().chain(self.identity.iter().flat_map(|folder| Identity::files(folder))).collect()
    }
}

/// A cluster's model, without weights.
pub fn describe(remote: &RemoteModel) -> Result<Model> {
    let read = || {
        let settings: malod_models::Settings = serde_json::from_str(&remote.notes)?;
        malod_models::check_labels(&settings.labels).map(|()| settings)
    };
    let settings = read().context("the model's owner gave it unusable settings")?;
    Ok(Model { manifest: remote.manifest.clone(), weights: Vec::new(), settings, peaks: Vec::new() })
}

#[derive(Args)]
pub struct KeygenArgs {
    /// Where to keep the key
    folder: PathBuf,
}

pub fn keygen(args: &KeygenArgs) -> Result<ExitCode> {
    let key = Identity::create(&args.folder)?.key();
    note(format_args!("The secret key stays in {}. Put this in cluster.toml:\n", printable(args.folder.display())));
    say(format_args!("key = \"{key}\""));
    Ok(ExitCode::SUCCESS)
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Make a trial cluster on 127.0.0.1: cluster.toml, and the identities server0 to server3, owner and client
    Init {
        /// Where to put them
        folder: PathBuf,
        /// The first of the servers' consecutive ports
        #[arg(long, value_name = "BASE", default_value_t = 7640)]
        port: u16,
        /// How many groups of four servers to make
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
        groups: u8,
    },
}

pub fn run(ClusterCommand::Init { folder, port, groups }: &ClusterCommand) -> Result<ExitCode> {
    let settings = Settings { lanes: malod_trial::default_lanes().min(64), ..Settings::default() };
    let config = Config::create_trial(folder, *port, usize::from(*groups), &settings)?;
    say(format_args!(
        "Made a trial cluster. One machine holds every key, so it hides nothing. In {}:",
        folder.display()
    ));
    for index in 0..config.servers.len() {
        say(format_args!("  malod serve --cluster cluster.toml --identity server{index} &"));
    }
    say("  malod model push starter --name starter --cluster cluster.toml --identity owner");
    say("  malod detect PICTURE --cluster cluster.toml --identity client");
    Ok(ExitCode::SUCCESS)
}

pub fn status(args: &ClusterArgs) -> Result<ExitCode> {
    let (groups, mut status) = (args.client()?.status(), 0);
    for (group, health) in groups.iter().enumerate() {
        if groups.len() > 1 {
            say(format_args!("group {group}"));
        }
        health.facts.iter().for_each(say);
        for problem in &health.problems {
            say(format_args!("problem: {problem}"));
            status = status.max(if problem.is_abort() { 3 } else { 1 });
        }
    }
    if status == 0 {
        say("All links are up, and the servers agree on version, settings and models.");
    }
    Ok(status.into())
}

#[derive(Subcommand)]
pub enum RemoteCommand {
    /// Import a model here and give each server its shares; no server sees a weight
    Push {
        /// starter, coco, coco-v2, a checkpoint file, or a DETR folder or Hugging Face name
        #[arg(value_name = "NAME_OR_FILE")]
        model: PathBuf,
        /// What clients will call it in --model
        #[arg(long)]
        name: String,
        /// A TOML file with the model's label names, anchors and other settings
        #[arg(long, value_name = "FILE")]
        settings: Option<PathBuf>,
        /// Give the servers the weights themselves, which is faster; pictures and results stay secret
        #[arg(long)]
        public_model: bool,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// List the models that a cluster serves
    List(ClusterArgs),
    /// Delete one of your models from a cluster
    Remove {
        /// The name that it was pushed under
        name: String,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
}

pub fn model(command: &RemoteCommand) -> Result<ExitCode> {
    match command {
        RemoteCommand::Push { model, name, settings, public_model, cluster } => {
            malod_cluster::wire::check_name(name)?;
            let (client, mut model) = (cluster.client()?, crate::model::load(model, settings.as_deref())?);
            model.manifest.public = *public_model;
            let verb = if *public_model { "Publishing" } else { "Sharing" };
            note(format_args!("{verb} {} weights\n", model.weights.len()));
            let serial =
                client.push(name, &model.manifest, &model.weights, &serde_json::to_string(&model.settings)?)?;
            say(format_args!("Model {name} is serving, at version {serial}."));
        }
        RemoteCommand::List(cluster) => {
            let models = cluster.client()?.models()?;
            say(format_args!("{:24} {:>7} {:>17}  owner", "name", "version", "weights"));
            for RemoteModel { name, serial, owner, manifest, .. } in models {
                let owner = owner.as_deref().unwrap_or("(revoked)");
                let form = if manifest.public { "public" } else { "secret" };
                say(format_args!("{name:24} {serial:7} {:10} {form}  {owner}", manifest.values()));
            }
        }
        RemoteCommand::Remove { name, cluster } => {
            cluster.client()?.remove(name)?;
            say(format_args!("Removed model {name}."));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints a line that may hold a server's words. A closed pipe is no reason to stop.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{}", printable(line));
}
