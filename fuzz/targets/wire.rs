//! Everything that a server or a client parses from a peer.
#![no_main]

mod common;

use common::edited;
use malod_cluster::wire::{self, Control, Hello, Push, Reply, Request};
use malod_core::{
    ServerId,
    client::{Parcel, open},
    cost,
    detector::{Detection, Job, Plan, tiny_detector, tiny_detr},
    model::Manifest,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = wire::read::<Reply>(&mut &data[..], wire::MAX_REPLY);
    let _ = (wire::decode::<Control>(data), wire::decode::<Hello>(data), wire::decode::<Push>(data));
    if let Ok(Reply::Failed(failure)) = wire::decode(data) {
        assert!(!failure.to_string().contains(char::is_control));
    }
    if let Ok(Request::Push { model }) = wire::decode(data) {
        assert!(wire::check_name(model).is_err() || !(model.contains('/') || model.starts_with('.')));
    }
    let _ = (Job::decode(data), Manifest::decode(data));

    let [choice, len, rest @ ..] = data else { return };
    let _ = Parcel::from_bytes(ServerId::ALL[usize::from(choice % 4)], rest, usize::from(*len), 2);
    if let Ok(opened) = open([Some(rest); 4], rest.len() / 24) {
        Detection::decode(&opened.values);
    }
    // A server plans and prices what it is sent before it accepts it. That is slow, so few inputs go on.
    let (job, manifest) = (Job { proposals: 8, ..Job::new(40, 40) }, [tiny_detector, tiny_detr][usize::from(len % 2)]);
    let (job, manifest) = match choice {
        0 => (Job::decode(&edited(job.encode(), rest)), Ok(manifest())),
        1 => (Ok(job), Manifest::decode(&edited(manifest().encode(), rest))),
        // A camera's header is plain numbers, from which the server works the job out.
        2 => {
            let sizes = edited(vec![0; 12], rest);
            let number = |at: usize, len: usize| sizes[at..][..len].iter().fold(0, |n, &b| n << 8 | usize::from(b));
            let frame = [number(0, 4), number(4, 4)];
            let [height, width] = manifest().architecture.resized(frame, number(8, 2), number(10, 2));
            (Ok(Job { frame: Some(frame), height, width, ..job }), Ok(manifest()))
        }
        _ => return,
    };
    if let (Ok(job), Ok(manifest)) = (job, manifest) {
        let _ = Plan::new(&manifest, &job).and_then(|plan| cost::estimate(&plan, 1, malod_core::Distance::Near));
    }
});
