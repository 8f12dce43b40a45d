//! One server corrupts one message: the client gets an abort or the right answer.

use crate::{
    recording::Recorder,
    scene::{Run, Scene},
};
use malod_core::{
    Distance, Error, Holder, Link, Message, Result, Secret, Sequential, Server, ServerId, client,
    detector::Detection,
    ops::{self, Filters, Method, Pooling},
    rand_core::SeedableRng,
};
use malod_trial::{Damage, Fault, Servers, mesh};
use rand_chacha::ChaCha20Rng;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    thread,
    time::Duration,
};

/// The lowest bit; the top bit of an element of 2, 4, 6 and 8 bytes; the last bit; and whole messages.
const DAMAGES: [Damage; 8] = [
    Damage::Flip { byte: 0, mask: 1 },
    Damage::Flip { byte: 1, mask: 0x80 },
    Damage::Flip { byte: 3, mask: 0x80 },
    Damage::Flip { byte: 5, mask: 0x80 },
    Damage::Flip { byte: 7, mask: 0x80 },
    Damage::Flip { byte: -1, mask: 0x80 },
    Damage::Truncate,
    Damage::Replay,
];

/// Every damage to each kind of message of each server. The damages take turns on a kind's first three messages
/// (values and vouchers), a middle one and the last.
fn tamper_with_everything(scene: &Scene, wanted: impl Fn(Message) -> bool) -> BTreeSet<Message> {
    let picture = scene.crowd();
    let honest = scene.honest_run(1, &picture);
    let answer = scene.open(&honest.outputs).unwrap().values;
    assert!(!Detection::decode(&answer).is_empty());
    let kinds: BTreeSet<_> = honest.rounds[0].iter().map(|round| round.kind).filter(|&kind| wanted(kind)).collect();
    for (cheat, &kind) in ServerId::ALL.into_iter().flat_map(|cheat| kinds.iter().map(move |kind| (cheat, kind))) {
        let rounds = honest.rounds[cheat.index()].iter().filter(|round| round.kind == kind);
        let count = rounds.flat_map(|round| &round.sent).filter(|bytes| !bytes.is_empty()).count();
        let places = [0, 1, 2, count / 2, count - 1].into_iter().cycle().skip(cheat.index());
        for (damage, nth) in DAMAGES.into_iter().zip(places) {
            let fault = Fault::new(kind, nth.min(count - 1), damage);
            let run = scene.run(1, &picture, |id, link| if id == cheat { fault.wrap(link) } else { link });
            let case = format!("{cheat}, {kind:?} message {nth}, {damage:?}");
            assert!(fault.struck(), "{case}");
            if let Ok(opened) = scene.open(&run.outputs) {
                assert!(opened.values == answer, "a wrong answer: {case}");
            }
            // The top byte of a product with weights is only there to be summed, and is then dropped.
            let is_spare =
                matches!((kind, damage), (Message::Weighted | Message::Halves, Damage::Flip { byte: 7 | -1, .. }));
            check_honest_servers(cheat, &run, &honest, is_spare, &case);
        }
    }
    kinds
}

/// Honest servers notice, and until they stop they send exactly what they would have sent anyway.
fn check_honest_servers(cheat: ServerId, run: &Run, honest: &Run, is_spare: bool, case: &str) {
    let mut reached = false;
    for id in cheat.peers().map(ServerId::index) {
        let (rounds, expected) = (&run.rounds[id], &honest.rounds[id]);
        reached |= rounds.iter().zip(expected).any(|(round, expected)| round.received != expected.received);
        // A contribution to a key is its sender's free choice, and the hashes that confirm the key are its check.
        let sent = rounds.iter().zip(expected).filter(|(round, _)| round.kind != Message::Confirm);
        assert!(sent.into_iter().all(|(round, expected)| round.sent == expected.sent), "a dependent message: {case}");
        match &run.outputs[id] {
            Ok(_) => assert!(run.outputs[id] == honest.outputs[id], "a wrong output: {case}"),
            Err(error) => assert!(error.is_abort(), "{error}: {case}"),
        }
    }
    let noticed = cheat.peers().iter().any(|id| run.outputs[id.index()].is_err());
    assert!(noticed || !reached || is_spare, "not noticed: {case}");
}

#[test]
fn every_kind_of_message_is_checked() {
    use Message::*;
    let kinds = tamper_with_everything(&Scene::new(|_, _| ()), |_| true);
    assert_eq!(
        kinds,
        [Hello, Confirm, Agree, Share, Product, Pair, Summed, Weighted, Digits, And, Shuffle, Order].into()
    );
}

#[test]
fn the_messages_of_far_servers_are_checked() {
    use Message::*;
    let mut scene = Scene::new(|_, _| ());
    scene.distance = Distance::Far;
    assert_eq!(tamper_with_everything(&scene, |kind| [Share, Product, Digits].contains(&kind)).len(), 3);
}

#[test]
fn summed_terms_are_checked() {
    let scene = Scene::new(|job, _| (job.height, job.width) = (96, 96));
    assert_eq!(tamper_with_everything(&scene, |kind| kind == Message::Summed).len(), 1);
}

/// Far servers clamp the moves on one lane while the others take exponentials. Lanes share the count of messages.
#[test]
fn a_failure_in_either_of_two_steps_side_by_side_stops_both() {
    let parcels = client::share(&[0; 4 * 700], 8, &mut ChaCha20Rng::seed_from_u64(12));
    for (cheat, nth) in ServerId::ALL.into_iter().cycle().zip(0..24) {
        let fault = Fault::new(Message::And, nth, DAMAGES[0]);
        let wrap = |id, link| if id == cheat { fault.wrap(link) } else { link };
        let servers = Servers { lanes: 3, distance: Distance::Far, wrap: &wrap, ..Servers::default() };
        let outcomes = servers.run(12, |server| {
            let x = server.input(&parcels[server.id().index()])?.reshape(&[4, 700])?;
            let (error, sent) = (ops::decode_boxes(server, &x, &x, [1.0; 4]).unwrap_err(), server.traffic());
            assert_eq!((server.output(&x), server.traffic()), (Err(Error::Aborted), sent));
            Ok(error)
        });
        assert!(outcomes.iter().any(|outcome| matches!(outcome, Ok(Error::Cheating { .. }))), "message {nth}");
    }
}

/// Errors in an element's top bit are the likeliest to vanish in a sum, and two in one column cancel in half of them.
#[test]
fn subset_sums_catch_top_bits_in_every_width() {
    let parcels = client::share(&[0; 40_000], 8, &mut ChaCha20Rng::seed_from_u64(10));
    type Work = fn(&mut Server, &Secret) -> Result<Secret>;
    // With the bytes of an element and of a row in its first round of summed terms.
    let cases: [(Work, isize, isize); 4] = [
        (|server, x| ops::truncate(server, x, 16), 2, 64),
        (|server, x| ops::relu(server, x, 32), 4, 64),
        (|server, x| ops::truncate(server, x, 44), 6, 48),
        (|server, x| ops::multiply(server, x, x, 16), 8, 64),
    ];
    for ((work, width, row), seed) in cases.into_iter().flat_map(|case| (0..24).map(move |seed| (case, seed))) {
        let (cheat, message, errors) = (ServerId::ALL[seed % 4], seed / 4 % 3, 1 + seed as isize / 12);
        let flip = |error| Damage::Flip { byte: width * (seed as isize + 1) - 1 + row * error, mask: 0x80 };
        let faults: Vec<_> = (0..errors).map(|error| Fault::new(Message::Summed, message, flip(error))).collect();
        let wrap = |id, link| faults.iter().filter(|_| id == cheat).fold(link, |link, fault| fault.wrap(link));
        let outcomes = Servers { wrap: &wrap, ..Servers::default() }.run(seed as u64, |server| {
            let x = server.input(&parcels[server.id().index()])?;
            work(server, &x)
        });
        let caught = &outcomes[(cheat ^ (1 + message)).index()];
        assert!(matches!(caught, Err(Error::Cheating { kind: Message::Summed, .. })), "{width} bytes, seed {seed}");
    }
}

/// Long messages are digested block by block, and their ends apart.
#[test]
fn every_part_of_a_long_message_is_checked() {
    let parcels = client::share(&[0; 700], 8, &mut ChaCha20Rng::seed_from_u64(11));
    for byte in (0..8 * 700).step_by(37) {
        let fault = Fault::new(Message::Product, 0, Damage::Flip { byte, mask: 1 << (byte % 8) });
        let wrap = |id: ServerId, link| if id.index() == 0 { fault.wrap(link) } else { link };
        let outcomes = Servers { wrap: &wrap, ..Servers::default() }.run(byte as u64, |server| {
            let x = server.input(&parcels[server.id().index()])?;
            ops::multiply(server, &x, &x, 0)
        });
        assert!(matches!(outcomes[1], Err(Error::Cheating { .. })), "byte {byte}");
    }
}

#[test]
fn servers_must_agree_on_their_distance() {
    let outcomes = thread::scope(|scope| {
        let mut links = mesh(Duration::from_secs(60)).into_iter();
        let threads = ServerId::ALL.map(|id| {
            let (links, mut rng) = (vec![links.next().unwrap()], ChaCha20Rng::seed_from_u64(id.index() as u64));
            let distance = if id.index() == 2 { Distance::Far } else { Distance::Near };
            scope.spawn(move || Server::connect(id, links, distance, Arc::new(Sequential), &mut rng, &[]).map(drop))
        });
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(
        outcomes.iter().all(Result::is_err)
            && outcomes.iter().any(|outcome| matches!(outcome, Err(Error::Mismatch { .. })))
    );
}

#[test]
fn every_kind_of_detrs_messages_is_checked() {
    use Message::*;
    let kinds = tamper_with_everything(&Scene::new(Scene::detr), |kind| ![Hello, Confirm, Agree].contains(&kind));
    assert_eq!(kinds, [Share, Product, Pair, Summed, Weighted, Digits, And, Shuffle, Order].into());
}

/// Every message of one attention and one layer norm, whose narrow rings no other operation uses.
#[test]
fn every_message_of_attention_and_layer_norm_is_checked() {
    let parcels = client::share(&[1 << 16; 12], 8, &mut ChaCha20Rng::seed_from_u64(8));
    let run = |wrap: &dyn Fn(ServerId, Box<dyn Link>) -> Box<dyn Link>| {
        Servers { wrap, ..Servers::default() }.run(8, |server| {
            let x = server.input(&parcels[server.id().index()])?.reshape(&[3, 4])?;
            let mixed = ops::attention(server, [&x; 3], 2, [24; 2])?;
            ops::layer_norm(server, &mixed, 1e-5, 31).map(drop)
        })
    };
    let recorder = Recorder::default();
    assert!(run(&|id, link| recorder.wrap(id, link)).iter().all(Result::is_ok));
    for (cheat, rounds) in ServerId::ALL.into_iter().zip(recorder.finish()) {
        let mut counts = BTreeMap::<Message, usize>::new();
        for round in rounds.iter().filter(|round| round.kind != Message::Hello) {
            for _ in round.sent.iter().filter(|bytes| !bytes.is_empty()) {
                let nth = counts.entry(round.kind).or_default();
                let fault = Fault::new(round.kind, *nth, DAMAGES[0]);
                let outcomes = run(&|id, link| if id == cheat { fault.wrap(link) } else { link });
                let noticed = |id: &ServerId| {
                    matches!(outcomes[id.index()], Err(Error::Cheating { .. } | Error::Mismatch { .. }))
                };
                assert!(cheat.peers().iter().any(noticed), "{cheat}, {:?} message {nth}", round.kind);
                *nth += 1;
            }
        }
        assert!(counts.values().sum::<usize>() > 100);
    }
}

#[test]
fn revealed_regions_are_checked() {
    let scene = Scene::new(|job, _| job.reveal_regions = true);
    assert_eq!(tamper_with_everything(&scene, |kind| matches!(kind, Message::Reveal | Message::Agree)).len(), 2);
}

#[test]
fn products_with_public_weights_are_checked() {
    use Message::*;
    let scene = Scene::new(|_, manifest| manifest.public = true);
    assert_eq!(tamper_with_everything(&scene, |kind| [Agree, Halves, Pair].contains(&kind)).len(), 3);
}

/// What the victim makes of `damage` to one of the two messages of a layer of `bits`: to the mate, or to the server
/// three away. The input is random, or zero in every share. A direct layer has 64 outputs.
fn damaged_product(
    seed: usize,
    (bits, method): (u32, Method),
    is_zero: bool,
    message: usize,
    damage: Damage,
) -> Result<Vec<u8>> {
    let parcels = client::share(&[0; 8 * 207], 8, &mut ChaCha20Rng::seed_from_u64(9));
    let (cheat, fault) = (ServerId::ALL[seed % 4], Fault::new(Message::Weighted, message, damage));
    let wrap = |id, link| if id == cheat { fault.wrap(link) } else { link };
    let outcomes = Servers { wrap: &wrap, ..Servers::default() }.run(seed as u64, |server| {
        let weights = server.input(&parcels[server.id().index()])?.reshape(&[8, 3, 3, 23])?;
        let filters = Filters::new(&weights, &weights.gather(&[8], |i| i)?, method)?;
        let x = weights.gather(&[4, 6, 23], |i| i)?.times((!is_zero).into());
        let result = ops::convolve(server, &x, &filters, 1, 0, bits)?;
        server.output(&result)
    });
    outcomes[(cheat ^ (1 + 2 * message)).index()].clone()
}

fn is_caught<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::Cheating { kind: Message::Weighted, .. }))
}

fn flip(element: usize, width: usize, bit: usize) -> Damage {
    Damage::Flip { byte: (element * width + bit / 8) as isize, mask: 1 << (bit % 8) }
}

/// An error in the top bit of a product's ring is the likeliest to vanish in a sum. The 64 outputs come first, and then
/// their tags.
#[test]
fn freivalds_catches_the_top_bit_everywhere() {
    for seed in 0..240 {
        let (bits, width) = [(31, 7), (32, 7), (35, 7), (40, 8)][seed / 4 % 4];
        let damage = flip(seed % 100, width, bits as usize + 16);
        assert!(is_caught(&damaged_product(seed, (bits, Method::Direct), false, 0, damage)), "seed {seed}");
    }
}

/// Outputs, tags, decoys and vouchers. An error above a ring may pass, and is then dropped.
#[test]
fn every_part_of_a_weighted_product_is_checked_or_dropped() {
    let (layer, harmless) = ((31, Method::Direct), Damage::Flip { byte: 0, mask: 0 });
    // The mate gets 8 rows of 8 outputs and 5 tags in 7 bytes, and 5 decoys in 8. The sums of weights have 207 rows.
    let elements = |first: usize, count: usize, width: usize| (0..count).map(move |element| first + element * width);
    let to_mate = elements(0, 8 * 13, 7).chain(elements(8 * 13 * 7, 5 * 13, 8)).map(|byte| (0, byte));
    let vouched =
        elements(207 * 5 * 8, 8 * 5, 7).chain(elements(207 * 5 * 8 + 8 * 5 * 7, 5 * 5, 8)).map(|byte| (1, byte));
    for (seed, (message, byte)) in to_mate.chain(vouched).enumerate() {
        assert!(is_caught(&damaged_product(seed, layer, false, message, flip(byte, 1, 0))), "{message}, byte {byte}");
    }
    let passed =
        (0..200).filter_map(|seed| Some((seed, damaged_product(seed, layer, false, 0, flip(seed % 64, 7, 55)).ok()?)));
    let same = passed.map(|(seed, output)| Ok(output) == damaged_product(seed, layer, false, 0, harmless));
    let same: Vec<_> = same.collect();
    assert!(!same.is_empty() && same.iter().all(|&same| same));
}

/// Layers of up to 27 bits are multiplied modulo 2^52. With secret weights they are sent in six bytes.
#[test]
fn freivalds_catches_the_top_bit_of_narrow_layers() {
    use Message::*;
    for (kind, message, width, bit) in [(Weighted, 0, 6, 43), (Weighted, 1, 7, 47), (Halves, 0, 7, 43)] {
        let scene = Scene::new(|_, manifest| {
            manifest.public = kind == Halves;
            manifest.layers.iter_mut().for_each(|layer| layer.bits = 27);
        });
        for seed in 0..24 {
            let (cheat, fault) = (ServerId::ALL[seed % 4], Fault::new(kind, message, flip(seed / 4, width, bit)));
            let run =
                scene.run(seed as u64, &scene.crowd(), |id, link| if id == cheat { fault.wrap(link) } else { link });
            let outcome = &run.outputs[(cheat ^ (1 + 2 * message)).index()];
            assert!(
                matches!(outcome, Err(Error::Cheating { kind: found, .. }) if *found == kind),
                "{kind:?}, seed {seed}"
            );
        }
    }
}

/// Winograd layers of up to 25 bits are multiplied modulo 2^52 too. The scene has one.
#[test]
fn freivalds_catches_the_top_bit_of_narrow_winograd_layers() {
    let scene = |winograd| {
        Scene::new(|_, manifest| {
            for layer in &mut manifest.layers {
                (layer.bits, layer.winograd) = (25, layer.winograd && winograd);
            }
        })
    };
    let messages = |scene: &Scene| {
        let [rounds, ..] = scene.honest_run(0, &scene.crowd()).rounds;
        let products = rounds.into_iter().filter(|round| round.kind == Message::Weighted);
        products.flat_map(|round| round.sent).map(|sent| sent.len()).filter(|&len| len > 0).collect::<Vec<_>>()
    };
    let (direct, scene) = (scene(false), scene(true));
    let first = messages(&direct).into_iter().zip(messages(&scene)).position(|(a, b)| a != b).unwrap();
    for (message, width, bit) in [(0, 6, 43), (1, 7, 47)] {
        for seed in 0..16 {
            let fault = Fault::new(Message::Weighted, first + message, flip(seed / 4, width, bit));
            let cheat = ServerId::ALL[seed % 4];
            let run =
                scene.run(seed as u64, &scene.crowd(), |id, link| if id == cheat { fault.wrap(link) } else { link });
            assert!(is_caught(&run.outputs[(cheat ^ (1 + 2 * message)).index()]), "{message}, seed {seed}");
        }
    }
}

/// If only the input showed up false sums of weights, an abort would tell the voucher about it. Zeros show up nothing,
/// so here the decoys must, up to the top bit in which the input is checked.
#[test]
fn false_sums_of_weights_abort_whatever_the_input() {
    for seed in 0..240 {
        let (layer, top) =
            [((31, Method::Direct), 55), ((40, Method::Direct), 59), ((31, Method::Winograd), 55)][seed / 4 % 3];
        let damage = flip(seed, 8, [0, top][seed / 12 % 2]);
        assert!(is_caught(&damaged_product(seed, layer, seed / 24 % 3 > 0, 1, damage)), "seed {seed}");
    }
}

/// RoIAlign's second round of products has a tile for each region, each with its own masks and its own check.
#[test]
fn every_tile_of_a_round_is_masked_and_checked() {
    let run = |wrap: &dyn Fn(ServerId, Box<dyn Link>) -> Box<dyn Link>| {
        Servers { wrap, ..Servers::default() }.run(13, |server| {
            let zeros = |shape: &[usize]| Secret::zeros(Holder::Server(server.id()), shape);
            let (map, boxes) = (zeros(&[8, 8, 2]), zeros(&[4, 5]));
            ops::roi_align(server, &[&map], &boxes, &Pooling { picture: [32; 2], bins: 2, samples: 2, bits: 25 })
        })
    };
    let recorder = Recorder::default();
    assert!(run(&|id, link| recorder.wrap(id, link)).iter().all(Result::is_ok));
    for (cheat, rounds) in ServerId::ALL.into_iter().zip(recorder.finish()) {
        let round = rounds.iter().rfind(|round| round.kind == Message::Weighted).unwrap();
        // A tile ends in a decoy's tag, which depends on nothing but masks.
        let len = round.sent[0].len() / 5;
        assert_eq!(round.sent[0].chunks(len).map(|tile| &tile[len - 8..]).collect::<BTreeSet<_>>().len(), 5);
        for tile in 0..5 {
            let fault = Fault::new(Message::Weighted, 2, flip(tile, len, 0));
            let outcomes = run(&|id, link| if id == cheat { fault.wrap(link) } else { link });
            assert!(is_caught(&outcomes[(cheat ^ 1).index()]), "{cheat}, tile {tile}");
        }
    }
}

#[test]
fn a_failure_on_one_lane_stops_them_all() {
    let parcels = client::share(&vec![0; 1 << 19], 8, &mut ChaCha20Rng::seed_from_u64(7));
    for cheat in ServerId::ALL {
        let fault = Fault::new(Message::And, 5, DAMAGES[0]);
        let wrap = |id, link| if id == cheat { fault.wrap(link) } else { link };
        let outcomes = Servers { lanes: 2, wrap: &wrap, ..Servers::default() }.run(7, |server| {
            let x = server.input(&parcels[server.id().index()])?;
            let (error, sent) = (ops::relu(server, &x, 32).unwrap_err(), server.traffic());
            assert_eq!((server.output(&x), server.traffic()), (Err(Error::Aborted), sent));
            Ok(error)
        });
        assert!(outcomes.iter().any(|outcome| matches!(outcome, Ok(Error::Cheating { .. }))));
    }
}

#[test]
fn a_lie_in_the_output_is_outvoted_and_named() {
    let scene = Scene::new(|_, _| ());
    let honest = scene.honest_run(2, &scene.crowd()).outputs;
    let answer = scene.open(&honest).unwrap();
    assert!(answer.dissenters.is_empty());
    let lies: [fn(&mut Vec<u8>); 3] = [|bytes| bytes[0] ^= 1, |bytes| bytes.fill(0), |bytes| bytes.truncate(9)];
    for (cheat, lie) in ServerId::ALL.into_iter().flat_map(|cheat| lies.map(|lie| (cheat, lie))) {
        let mut outputs = honest.clone();
        lie(outputs[cheat.index()].as_mut().unwrap());
        let opened = scene.open(&outputs).unwrap();
        assert_eq!((&opened.values, &opened.dissenters), (&answer.values, &vec![cheat]));
        outputs[(cheat ^ 1).index()] = Err(Error::Aborted);
        assert!(scene.open(&outputs).map_or(true, |opened| opened.values == answer.values));
    }
}

#[test]
fn a_client_cannot_give_servers_different_copies() {
    let mut rng = ChaCha20Rng::seed_from_u64(3);
    let [first, second] = [(); 2].map(|()| client::share(&[1, 2, 3], 2, &mut rng));
    for odd in ServerId::ALL {
        let inputs = Servers::default()
            .run(3, |server| server.input(&if server.id() == odd { &second } else { &first }[server.id().index()]));
        assert!(inputs.iter().all(|input| matches!(input, Err(Error::Mismatch { .. } | Error::Link(_)))));
    }
}
