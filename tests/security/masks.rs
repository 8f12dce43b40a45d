//! Every message is hidden by the one key that its receiver lacks.
//!
//! Shares look random whether they are masked or not. So these tests fix all that one server knows (the inputs'
//! shares, its three keys) and change only the fourth key: whatever it receives must change like random bytes.

use crate::recording::{Recorder, Round, uniform};
use malod_core::{
    Distance, Message, Result, Secret, Sequential, Server, ServerId, client,
    ops::{self, Filters, Group, Method},
    rand_core::{Infallible, SeedableRng, TryCryptoRng, TryRng},
};
use malod_trial::mesh;
use rand_chacha::ChaCha20Rng;
use std::{sync::Arc, thread, time::Duration};

/// Gives a server's contribution to each of its three keys.
struct Contributions([u8; 3]);

impl TryRng for Contributions {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> std::result::Result<u32, Infallible> {
        unreachable!("contributions are drawn as bytes")
    }

    fn try_next_u64(&mut self) -> std::result::Result<u64, Infallible> {
        unreachable!("contributions are drawn as bytes")
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> std::result::Result<(), Infallible> {
        bytes.chunks_mut(32).zip(self.0).for_each(|(contribution, byte)| contribution.fill(byte));
        Ok(())
    }
}

impl TryCryptoRng for Contributions {}

type Work = fn(&mut Server, Secret) -> Result<Secret>;

/// What each server sees of `work` on a 32 x 32 matrix, when the key that `observer` lacks comes from `hidden`.
fn views(observer: ServerId, distance: Distance, hidden: u8, work: Work) -> [Vec<Round>; 4] {
    let (parcels, recorder) = (client::share(&[0; 1024], 8, &mut ChaCha20Rng::seed_from_u64(0)), Recorder::default());
    thread::scope(|scope| {
        for (parcel, link) in parcels.iter().zip(mesh(Duration::from_secs(60))) {
            let id = parcel.server();
            let mut rng = Contributions(id.peers().map(|key| if key == observer { hidden } else { 0 }));
            let links = vec![recorder.wrap(id, link)];
            scope.spawn(move || {
                let mut server = Server::connect(id, links, distance, Arc::new(Sequential), &mut rng, &[]).unwrap();
                let x = server.input(parcel).and_then(|x| x.reshape(&[32, 32])).unwrap();
                work(&mut server, x).unwrap();
            });
        }
    });
    recorder.finish().map(|mut rounds| rounds.split_off(3))
}

/// Checks each message in the rounds of `kind`, up to the first comparison that is opened.
fn check(kind: Message, work: Work) {
    for (observer, distance) in ServerId::ALL.into_iter().flat_map(|id| [(id, Distance::Near), (id, Distance::Far)]) {
        let [first, second] = [1, 2].map(|hidden| views(observer, distance, hidden, work)[observer.index()].clone());
        let rounds = first.iter().zip(&second).take_while(|(round, _)| round.kind != Message::Order);
        let rounds = rounds.filter(|(round, _)| round.kind == kind);
        let messages = rounds.flat_map(|(first, second)| first.received.iter().zip(&second.received));
        let changes = messages.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a ^ b).collect::<Vec<_>>());
        let changes: Vec<_> = changes.filter(|change| change.len() >= 64).collect();
        assert!(changes.iter().all(|change| uniform(change)), "{observer} can read {kind:?} messages");
        // A round of two messages leaves two servers with only a digest or nothing.
        assert!(
            !changes.is_empty() || matches!(kind, Message::Digits | Message::Share),
            "{observer} got no {kind:?} message"
        );
    }
}

#[test]
fn products_are_masked() {
    check(Message::Product, |server, x| ops::multiply(server, &x, &x, 0));
    check(Message::Pair, |server, x| ops::multiply(server, &x, &x, 16));
}

#[test]
fn comparisons_are_masked() {
    for kind in [Message::Digits, Message::And, Message::Share, Message::Product] {
        check(kind, |server, x| ops::relu(server, &x, 32));
    }
}

fn long_product(server: &mut Server, x: Secret) -> Result<Secret> {
    let long = x.gather(&[1 << 14], |index| index % 1024)?;
    ops::multiply(server, &long, &long, 16)
}

fn linear_layer(server: &mut Server, x: Secret) -> Result<Secret> {
    ops::linear(server, &x, &Filters::new(&x, &x.gather(&[32], |index| index)?, Method::Direct)?, 31)
}

#[test]
fn summed_terms_and_their_vouchers_are_masked() {
    check(Message::Summed, long_product);
}

#[test]
fn selections_and_their_vouchers_are_masked() {
    for kind in [Message::Share, Message::Summed] {
        check(kind, |server, x| ops::relu(server, &x.gather(&[1 << 17], |index| index % 1024)?, 32));
    }
}

#[test]
fn weighted_products_and_their_vouchers_are_masked() {
    check(Message::Weighted, linear_layer);
    // Here the masks alone change the product, the sums of weights and the tags.
    check(Message::Weighted, |server, x| {
        let zeros = |shape: &[usize]| Secret::zeros(x.holder(), shape);
        ops::linear(server, &zeros(&[200, 200]), &Filters::new(&zeros(&[4, 200]), &zeros(&[4]), Method::Direct)?, 31)
    });
}

/// Whether what `from` sends to the peer in `slot` in the first round changes with the key that `observer` lacks.
fn is_unforeseen(observer: ServerId, from: ServerId, slot: usize, work: Work) -> bool {
    let [first, second] = [1, 2].map(|hidden| views(observer, Distance::Near, hidden, work));
    first[from.index()][0].sent[slot] != second[from.index()][0].sent[slot]
}

/// A sender knows all that goes into its vouchers but the subsets or factors. A voucher knows all that goes into its
/// sender's message but the decoys.
#[test]
fn no_server_foresees_the_check_on_itself() {
    for id in ServerId::ALL {
        assert!(is_unforeseen(id, id ^ 2, 2, long_product) && is_unforeseen(id, id ^ 3, 1, long_product));
        assert!(is_unforeseen(id, id ^ 2, 2, linear_layer) && !is_unforeseen(id, id, 0, linear_layer));
        assert!(is_unforeseen(id ^ 2, id, 0, linear_layer));
    }
}

#[test]
fn attention_and_layer_norm_are_masked() {
    for kind in [Message::Weighted, Message::Digits, Message::And, Message::Share, Message::Pair] {
        check(kind, |server, x| ops::attention(server, [&x; 3], 2, [24; 2]));
    }
    for kind in [Message::Product, Message::Pair] {
        check(kind, |server, x| ops::layer_norm(server, &x, 1e-5, 31));
    }
}

#[test]
fn shuffles_are_masked() {
    check(Message::Shuffle, |server, x| ops::top_k(server, &x, &[Group { len: 32, keep: 1 }], 16));
}
