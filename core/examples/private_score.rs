//! A computation of your own: logistic regression, in which the servers see neither records, weights nor scores.

use malod_core::{
    Engine, Result, Secret, client,
    fixed::{FRACTION, decode, encode},
    ops,
    rand_core::SeedableRng,
    twin::Twin,
};
use rand_chacha::ChaCha20Rng;

const RECORDS: [[f64; 3]; 2] = [[0.5, -1.25, 2.0], [-0.75, 0.5, 0.25]];
const WEIGHTS: [f64; 3] = [1.5, -0.5, 0.25];

/// Written once, for servers, the twin and the cost model.
fn score(engine: &mut dyn Engine, records: Secret, weights: Secret) -> Result<Secret> {
    let logits = ops::matmul(engine, &records.reshape(&[2, 3])?, &weights.reshape(&[3, 1])?, FRACTION)?;
    ops::sigmoid(engine, &logits)
}

fn main() -> Result<()> {
    let (records, weights) = (RECORDS.map(|record| record.map(encode)).concat(), WEIGHTS.map(encode));

    // The twin works in the clear, and reports any value that is out of range.
    let expected = score(&mut Twin::default(), Twin::input(&records), Twin::input(&weights))?;

    // Fixed seeds are for demonstrations. Real clients and servers need the system's randomness.
    let mut rng = ChaCha20Rng::seed_from_u64(1);
    let (records, weights) = (client::share(&records, 8, &mut rng), client::share(&weights, 8, &mut rng));
    let outputs = malod_trial::run_servers(2, 1, |server| {
        let id = server.id().index();
        let (records, weights) = (server.input(&records[id])?, server.input(&weights[id])?);
        let scores = score(server, records, weights)?;
        server.output(&scores)
    });

    let opened = client::open(outputs.each_ref().map(|output| output.as_deref().ok()), RECORDS.len())?;
    for (&found, &expected) in opened.values.iter().zip(Twin::values(&expected)?) {
        println!("{:.3}", decode(found));
        assert!((decode(found) - decode(expected)).abs() < 1e-3);
    }
    Ok(())
}
