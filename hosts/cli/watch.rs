//! `malod watch`.

use crate::{
    cluster::{self, ClusterArgs},
    detector::Found,
    output::{note, printable, warn_outvoted},
    report,
};
use anyhow::{Result, ensure};
use clap::Args;
use malod_cluster::{Client, Role, Sighting, wire::Frame};
use malod_models::Model;
use serde_json::json;
use std::{
    collections::HashMap,
    io::{self, Write},
    process::ExitCode,
    thread,
    time::{Duration, SystemTime},
};

#[derive(Args)]
pub struct WatchArgs {
    /// One camera's name [default: every camera that has you as its viewer]
    camera: Option<String>,
    /// Write JSON Lines rather than tables
    #[arg(long)]
    json: bool,
    /// Stop after N frames
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub fn run(args: &WatchArgs) -> Result<ExitCode> {
    let (config, identity) = args.cluster.read()?;
    if let Some(camera) = &args.camera {
        let is_known = config.members.iter().any(|member| member.name == *camera && member.role == Role::Camera);
        ensure!(is_known, "{}: no camera is named {camera}", args.cluster.cluster.display());
    }
    let client = Client::new(&config, &identity);
    let (mut watch, mut left) = (client.watch(args.camera.as_deref()), args.count.unwrap_or(usize::MAX));
    let (mut printer, mut has_answered) = (Printer { client: &client, models: HashMap::new(), json: args.json }, false);
    while left > 0 {
        match watch.poll(left) {
            Ok(sightings) => {
                (left, has_answered) = (left - sightings.len(), true);
                sightings.into_iter().try_for_each(|sighting| printer.print(sighting))?;
            }
            Err(failure) if has_answered && failure.is_abort() => {
                note(format_args!("warning: {failure}; trying again\n"));
                thread::sleep(Duration::from_secs(2));
            }
            Err(failure) => return Err(failure.into()),
        }
    }
    watch.close()?;
    Ok(ExitCode::SUCCESS)
}

struct Printer<'a> {
    client: &'a Client,
    /// By name and version, for their labels.
    models: HashMap<(String, [u8; 16]), Model>,
    json: bool,
}

impl Printer<'_> {
    fn print(&mut self, sighting: Sighting) -> Result<()> {
        let Sighting { frame, time, missing, overflowed, detections, dissenters } = sighting;
        let Frame { camera, number, dropped, size: [height, width], .. } = &frame;
        let (mut out, name) = (io::stdout().lock(), printable(camera));
        let time = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(time.min(1 << 47)));
        warn_outvoted(&dissenters);
        if !missing.is_empty() || overflowed > 0 {
            let (first, count) = (missing.start, missing.end - missing.start);
            if self.json {
                let gap = json!({"first": first, "count": count, "overflowed": overflowed});
                writeln!(out, "{}", json!({"camera": camera, "gap": gap}))?;
            } else {
                let causes = format!("the camera has dropped {dropped} in all; the backlog lost {overflowed}");
                writeln!(out, "{name}: gap of {count} frames from frame {first} ({causes})")?;
            }
        }

        let model = self.model(&frame);
        let found = detections.map(|all| Found::scaled(all, frame.resized, frame.size, model));
        if self.json {
            let mut line = json!({
                "camera": camera, "run": format!("{:016x}", frame.run), "frame": number, "dropped": dropped,
                "time": time.to_string(), "width": width, "height": height,
            });
            match found {
                Ok(found) => line["detections"] = json!(found),
                Err(failure) => line["error"] = json!(failure.to_string()),
            }
            return Ok(writeln!(out, "{line}")?);
        }
        writeln!(out, "{name}: frame {number} at {time}")?;
        match found {
            Ok(found) => Ok(report::table(&mut out, &found)?),
            Err(failure) => Ok(writeln!(out, "  the job was aborted: {failure}")?),
        }
    }

    /// `None` if the servers cannot say, or that version has been replaced: labels are then only numbers.
    fn model(&mut self, frame: &Frame) -> Option<&Model> {
        let key = (frame.model.clone(), frame.version);
        if !self.models.contains_key(&key) {
            let remote = self.client.model(&frame.model).ok().filter(|remote| remote.id() == frame.version)?;
            self.models.insert(key.clone(), cluster::describe(&remote).ok()?);
        }
        self.models.get(&key)
    }
}
