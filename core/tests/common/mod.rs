//! Runs one operation on the twin or on four servers.

use malod_core::{Distance, Engine, Result, Secret, Sequential, client, rand_core::SeedableRng, twin::Twin};
use malod_trial::{Servers, first_cause};
use rand_chacha::ChaCha20Rng;
use std::sync::Arc;

/// Odd, so that tiles fall unevenly.
const LANES: usize = 3;

/// A shape and its words.
pub type Input = (Vec<usize>, Vec<u64>);

/// The twin's result.
pub fn on_twin(inputs: &[Input], op: impl Fn(&mut dyn Engine, &[Secret]) -> Result<Secret>) -> Result<Vec<u64>> {
    let inputs: Result<Vec<_>> = inputs.iter().map(|(shape, words)| Twin::input(words).reshape(shape)).collect();
    Ok(Twin::values(&op(&mut Twin::new(Arc::new(Sequential), LANES), &inputs?)?)?.to_vec())
}

/// The servers' result, as a client opens it.
pub fn on_servers(
    distance: Distance,
    inputs: &[Input],
    op: impl Fn(&mut dyn Engine, &[Secret]) -> Result<Secret> + Sync,
) -> Result<Vec<u64>> {
    let mut rng = ChaCha20Rng::seed_from_u64(1);
    let parcels: Vec<_> = inputs.iter().map(|(shape, words)| (shape, client::share(words, 8, &mut rng))).collect();
    let outputs = first_cause(Servers { lanes: LANES, distance, ..Servers::default() }.run(2, |server| {
        let id = server.id().index();
        let shares = parcels.iter().map(|(shape, parcels)| server.input(&parcels[id])?.reshape(shape));
        let shares = shares.collect::<Result<Vec<_>>>()?;
        let result = op(server, &shares)?;
        Ok((server.output(&result)?, result.len()))
    }))?;
    let opened = client::open(outputs.each_ref().map(|(bytes, _)| Some(&bytes[..])), outputs[0].1)?;
    assert_eq!(opened.dissenters, []);
    Ok(opened.values)
}
