//! A server's whole part in a detection.

use super::{Job, Plan, Stage, run::Run};
use crate::{Result, Server, Traffic, client::Parcel, error::ensure, model::Model};
use alloc::vec::Vec;

/// Runs one job, and gives this server's output for the job's client and nobody else.
///
/// The server must have connected with [`Job::to_bytes`] of this job and this model's manifest: it refuses any other
/// plan. It compares its shares of the model and of the pixels with their other holders before it uses them.
/// `on_stage` is told of each stage as it begins, with the traffic so far.
///
/// - Opens: nothing that depends on the picture, unless the job has [`Job::reveal_regions`].
/// - Cost: see [`cost`](crate::cost).
pub fn detect(
    server: &mut Server,
    model: &Model,
    job: &Job,
    pixels: &Parcel,
    on_stage: &mut dyn FnMut(Stage, Traffic),
) -> Result<Vec<u8>> {
    let plan = Plan::new(model.manifest(), job)?;
    ensure!(server.agreed_on(&job.to_bytes(model.manifest())), "the servers agreed on another job or model");
    ensure!(
        (pixels.len(), pixels.bytes_each()) == (job.pixels(), job.pixel_bytes()),
        "the job needs {} values of {} bytes each",
        job.pixels(),
        job.pixel_bytes()
    );
    model.compare_copies(server)?;
    let mut run = Run::new(&plan, model, server.input(pixels)?)?;
    for stage in plan.stages() {
        on_stage(stage, server.traffic());
        run.stage(server, stage, &mut |_| ())?;
    }
    server.output(&run.result())
}
