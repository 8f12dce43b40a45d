//! What one server sees of a whole job does not depend on the picture.

use crate::{
    recording::{Recorder, Round, evenly_spread, uniform},
    scene::Scene,
};
use malod_core::{
    Distance, Error, Message, client,
    detector::Job,
    fixed::ONE,
    model::Manifest,
    ops::{self, Group},
    rand_core::SeedableRng,
};
use malod_trial::Servers;
use rand_chacha::ChaCha20Rng;
use std::collections::BTreeMap;

/// Black, a crowd, and one that overflows the narrow layers of the model.
fn scene_and_pictures(choose_model: fn(&mut Job, &mut Manifest)) -> (Scene, [Vec<u64>; 3]) {
    let scene = Scene::new(|job, manifest| {
        choose_model(job, manifest);
        (manifest.mean, manifest.std) = ([0.0; 3], [0.05; 3]);
        manifest.layers[0].bits = 19;
    });
    let stripes = scene.picture(|index| 65_535 * (index.wrapping_mul(0x9e37_79b9) >> 20 & 1));
    let pictures = [scene.picture(|_| 0), scene.crowd().iter().map(|value| value / 8).collect(), stripes];
    assert_ne!(scene.in_the_clear(&pictures[0]).unwrap(), scene.in_the_clear(&pictures[1]).unwrap());
    assert!(matches!(scene.in_the_clear(&pictures[2]), Err(Error::Overflow { .. })));
    (scene, pictures)
}

/// Faster R-CNN with secret and with public weights, DETR, and the first on far servers, with a picture large
/// enough for summed terms.
fn scenes_and_pictures() -> [(Scene, [Vec<u64>; 3]); 4] {
    let models: [fn(&mut Job, &mut Manifest); 4] =
        [|_, _| (), |_, manifest| manifest.public = true, Scene::detr, |job, _| (job.height, job.width) = (96, 96)];
    let mut scenes = models.map(scene_and_pictures);
    scenes[3].0.distance = Distance::Far;
    scenes
}

/// Each round's kind and lengths, without the comparisons that follow each shuffle.
fn schedule(rounds: &[Round]) -> Vec<(Message, [usize; 3], [usize; 3])> {
    let from_each_shuffle = rounds.chunk_by(|_, next| next.kind != Message::Shuffle);
    let kept = from_each_shuffle.flat_map(|rounds| {
        let sorted = rounds.iter().rposition(|round| round.kind == Message::Order).unwrap_or(0);
        rounds[..1].iter().chain(&rounds[sorted + 1..])
    });
    let lengths = |messages: &[Vec<u8>; 3]| messages.each_ref().map(Vec::len);
    kept.map(|round| (round.kind, lengths(&round.sent), lengths(&round.received))).collect()
}

#[test]
fn the_schedule_is_the_same_for_every_picture() {
    for (scene, pictures) in scenes_and_pictures() {
        let runs = [0, 1, 2].map(|seed| scene.honest_run(seed, &pictures[seed as usize]));
        for server in 0..4 {
            let schedules = runs.each_ref().map(|run| schedule(&run.rounds[server]));
            assert!(schedules[0].len() > runs[0].rounds[server].len() * 3 / 4, "most rounds are compared");
            assert!(schedules[0] == schedules[1] && schedules[0] == schedules[2]);
            assert!(schedules[0].iter().all(|(kind, ..)| *kind != Message::Reveal));
        }
    }
}

#[test]
fn everything_received_is_uniform() {
    for (scene, pictures) in scenes_and_pictures() {
        for picture in &pictures {
            for rounds in scene.honest_run(4, picture).rounds {
                let mut by_kind = BTreeMap::<_, Vec<u8>>::new();
                // A server could have computed the halves of a public product itself.
                for round in rounds.iter().filter(|round| ![Message::Hello, Message::Halves].contains(&round.kind)) {
                    by_kind.entry(round.kind).or_default().extend(round.received.concat());
                }
                by_kind.iter().for_each(|(kind, bytes)| assert!(uniform(bytes), "{kind:?} messages are not uniform"));
            }
        }
    }
}

/// Keys that tie, that are sorted, and that overflow so that their differences run in a circle.
#[test]
fn opened_comparisons_show_a_uniformly_random_order() {
    for keys in [[0; 4], [4, 3, 2, 1], [0, 0x5555, 0xaaaa, 1 << 63]] {
        let (parcels, recorder) = (client::share(&keys, 8, &mut ChaCha20Rng::seed_from_u64(5)), Recorder::default());
        let servers = Servers { wrap: &|id, link| recorder.wrap(id, link), ..Servers::default() };
        let outcomes = servers.run(5, |server| {
            let table = server.input(&parcels[server.id().index()])?.reshape(&[1, 4])?;
            (0..400).try_for_each(|_| ops::top_k(server, &table, &[Group { len: 4, keep: 2 }], 16).map(drop))
        });
        assert!(outcomes.iter().all(Result::is_ok));
        let mut orders = BTreeMap::<u8, usize>::new();
        for round in recorder.finish()[0].iter().filter(|round| round.kind == Message::Order) {
            *orders.entry(round.sent[1][0] ^ round.received[1][0]).or_default() += 1;
        }
        assert_eq!(orders.len(), 24, "six comparisons of four distinct keys have 24 outcomes");
        assert!(evenly_spread(&orders.into_values().collect::<Vec<_>>()));
    }
}

/// The values that server 0 opened, round by round.
fn revealed(rounds: &[Round]) -> Vec<Vec<u64>> {
    let words = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect::<Vec<_>>();
    let opened = rounds.iter().filter(|round| round.kind == Message::Reveal);
    let halves = opened.map(|round| (words(&round.sent[1]), words(&round.received[1])));
    halves.map(|(own, other)| own.iter().zip(other).map(|(a, b)| a.wrapping_add(b)).collect()).collect()
}

#[test]
fn revealing_regions_opens_boxes_and_cells_and_nothing_else() {
    let scene = Scene::new(|job, _| job.reveal_regions = true);
    let opened = revealed(&scene.honest_run(6, &scene.crowd()).rounds[0]);
    // Six candidates on each of three levels and three on the other two; six regions of 14 samples an axis.
    let (candidates, samples) = (3 * 6 + 2 * 3, 6 * 2 * 14);
    assert_eq!(opened.iter().map(Vec::len).collect::<Vec<_>>(), [5 * candidates, samples]);
    let (corners, flags) = opened[0].split_at(4 * candidates);
    assert!(corners.iter().all(|&corner| corner <= ops::encode_coordinate(32.0)));
    assert!(flags.contains(&1) && flags.iter().all(|&flag| flag <= 1));
    assert!(opened[1].iter().all(|&cell| cell % ONE == 0 && cell < 12 * ONE), "whole cells, without their weights");
}
