//! A server's files of shares.
#![no_main]

mod common;

use malod_cluster::{
    parse_stored,
    wire::{self, Listing, Version},
};
use malod_core::{
    ServerId,
    model::{Layer, Manifest, Model},
};

const MAGIC: &[u8] = b"malod shares 1\n";
const SERVER: ServerId = ServerId::ALL[0];

fn sealed(contents: &[u8]) -> Vec<u8> {
    [contents, blake3::hash(contents).as_bytes()].concat()
}

fn valid() -> Vec<u8> {
    let layer = Layer { name: "layer".into(), outputs: 1, kernel: 3, inputs: 1, winograd: true, bits: 31 };
    let manifest = Manifest { layers: vec![layer], ..Manifest::default() }.encode();
    let version = Version { serial: 1, id: [0; 16] };
    let listing = Listing { name: "model".into(), version, owner: vec![4], manifest, notes: String::new() };
    [MAGIC, &wire::frame(&listing), &[1, 0], &[0; 64 + 8 * 10]].concat()
}

libfuzzer_sys::fuzz_target!(init: assert!(parse_stored(SERVER, &sealed(&valid())).is_ok()), |data: &[u8]| {
    let (whole, damaged) = (sealed(&valid()), common::edited(sealed(&valid()), data));
    assert_eq!(parse_stored(SERVER, &damaged).is_ok(), damaged == whole);
    // With a right checksum, the input reaches the rest of the parser.
    for file in [data.to_vec(), sealed(&[MAGIC, data].concat()), sealed(&common::edited(valid(), data))] {
        if let Ok((_, manifest, parcel)) = parse_stored(SERVER, &file) {
            Model::from_parcel(manifest, &parcel).expect("what parses also loads");
        }
    }
});
