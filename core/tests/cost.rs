//! The cost model against real servers.

use malod_core::{
    Distance::{Far, Near},
    Engine, Holder, Result, Secret,
    cost::{Cost, estimate},
    detector::{Job, Plan, tiny_detector, tiny_detr},
    model::Manifest,
    ops::{self, Filters, Method},
};
use malod_trial::{Cluster, Servers};

type Work = fn(&mut dyn Engine, &dyn Fn(&[usize]) -> Secret) -> Result<Secret>;

#[test]
fn operations_cost_exactly_what_servers_spend() {
    let cases: [(&str, Work); 17] = [
        ("multiply", |e, x| ops::multiply(e, &x(&[77]), &x(&[77]), 16)),
        ("long multiply", |e, x| ops::multiply(e, &x(&[100_001]), &x(&[100_001]), 0)),
        ("long truncation", |e, x| ops::multiply(e, &x(&[100_001]), &x(&[100_001]), 16)),
        ("long wide relu", |e, x| ops::relu(e, &x(&[60_001]), 45)),
        ("decode_boxes", |e, x| ops::decode_boxes(e, &x(&[4, 9]), &x(&[4, 9]), [2.0; 4])),
        ("matmul", |e, x| ops::matmul(e, &x(&[5, 9]), &x(&[9, 3]), 0)),
        ("low_bits", |e, x| ops::low_bits(e, &x(&[100]), 23)),
        ("is_negative", |e, x| ops::is_negative(e, &x(&[20_000]), 50)),
        ("relu", |e, x| ops::relu(e, &x(&[300_000]), 30)),
        ("softmax", |e, x| ops::softmax(e, &x(&[4, 7]), 23)),
        ("rsqrt", |e, x| ops::rsqrt(e, &x(&[50]))),
        ("layer_norm", |e, x| ops::layer_norm(e, &x(&[9, 24]), 1e-5, 33)),
        ("attention", |e, x| ops::attention(e, [&x(&[70, 6]), &x(&[131, 6]), &x(&[131, 6])], 2, [28; 2])),
        ("convolve", |e, x| {
            ops::convolve(
                e,
                &x(&[21, 18, 3]),
                &Filters::new(&x(&[70, 3, 3, 3]), &x(&[70]), Method::Winograd)?,
                1,
                1,
                36,
            )
        }),
        ("nms", |e, x| ops::nms(e, &x(&[4, 333]), &x(&[333]), &[300, 33], 0.7)),
        ("nms_revealing", |e, x| ops::nms_revealing(e, &x(&[4, 9]), &x(&[9]), &[9], 0.5)),
        ("bilinear_revealing", |e, x| ops::bilinear_revealing(e, &x(&[6, 5, 2]), &x(&[2, 7]), 3, 30)),
    ];
    for ((name, work), lanes, distance) in
        cases.into_iter().flat_map(|case| [(case, 1, Near), (case, 3, Near), (case, 3, Far)])
    {
        let mut cost = Cost::new(lanes, distance);
        work(&mut cost, &|shape| Secret::zeros(Holder::Nobody, shape)).unwrap();
        let sent = Servers { lanes, distance, ..Servers::default() }.run(0, |server| {
            let (before, holder) = (server.traffic(), Holder::Server(server.id()));
            work(server, &|shape| Secret::zeros(holder, shape)).unwrap();
            Ok((server.traffic().bytes_sent - before.bytes_sent, server.traffic().rounds - before.rounds))
        });
        let sent = sent.map(Result::unwrap);
        let measured = (sent.iter().map(|(bytes, _)| bytes).sum(), sent[0].1);
        assert_eq!((cost.spent().bytes, cost.spent().rounds), measured, "{name} on {lanes} lanes, {distance:?}");
    }
}

#[test]
fn a_detection_costs_what_was_estimated() {
    let public = Manifest { public: true, ..tiny_detector() };
    for (manifest, reveal_regions, lanes) in
        [(tiny_detector(), false, 1), (tiny_detector(), true, 2), (tiny_detr(), false, 2), (public, false, 1)]
    {
        let job = Job { proposals: 30, reveal_regions, ..Job::new(70, 90) };
        let planned = estimate(&Plan::new(&manifest, &job).unwrap(), lanes, Near).unwrap();
        let mut cluster = Cluster::new(lanes, None).unwrap();
        let models = cluster.share_model(&manifest, &vec![0; manifest.values()]).unwrap();
        let measured = cluster.detect(&models, job.clone(), &vec![0; job.pixels()], &|_| ()).unwrap().stats;
        // The shuffles of top-k are random.
        let is_near = |planned: u64, measured: u64| planned.abs_diff(measured) <= measured / 10;
        assert!(is_near(planned.total().rounds, measured.total.rounds()));
        assert_eq!(planned.stages.len(), measured.stages.len());
        for (planned, measured) in planned.stages.iter().zip(&measured.stages) {
            assert!(is_near(planned.spent.bytes, measured.usage.bytes_sent()), "{planned:?}, {measured:?}");
        }
    }
}
