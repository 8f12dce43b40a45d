//! The client of `core/examples/unix_server.rs`: it shares the starter model and a picture, and opens the result.

use anyhow::{Result, bail};
use malod_core::{
    client,
    detector::{Detection, Job, PIXEL_BYTES, output_len},
    rand_core::{Rng, UnwrapErr},
};
use malod_pictures::Picture;
use std::{
    env,
    io::{Read, Write},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

fn main() -> Result<()> {
    let [_, folder, picture] = &env::args_os().map(PathBuf::from).collect::<Vec<_>>()[..] else {
        bail!("usage: unix_client FOLDER PICTURE")
    };
    let model = malod_models::load(Path::new(malod_models::STARTER), None, &mut |_, _| ())?;
    let (picture, mut rng) = (Picture::open(picture)?, UnwrapErr(getrandom::SysRng));

    let scale = model.settings.min_size as f64 / picture.height().min(picture.width()) as f64;
    let [height, width] = [picture.height(), picture.width()].map(|side| (side as f64 * scale) as usize);
    let mut job = Job { proposals: model.settings.proposals, ..Job::new(height, width) };
    job.check()?;
    rng.fill_bytes(&mut job.nonce);
    let pixels: Vec<u64> = picture.resized(height, width).into_iter().map(u64::from).collect();

    let (weights, pixels) =
        (model.manifest.share(&model.weights, &mut rng)?, client::share(&pixels, PIXEL_BYTES, &mut rng));
    let mut streams = Vec::new();
    for id in 0..4 {
        let mut stream = UnixStream::connect(folder.join(id.to_string()))?;
        for frame in [job.encode(), model.manifest.encode(), weights[id].to_bytes(), pixels[id].to_bytes()] {
            stream.write_all(&u32::try_from(frame.len())?.to_le_bytes())?;
            stream.write_all(&frame)?;
        }
        streams.push(stream);
    }

    // An output is three shares of eight bytes a value. The others make up for one that is missing or wrong.
    let len = output_len(&model.manifest);
    let outputs = [0, 1, 2, 3].map(|id| {
        let mut output = vec![0; 3 * 8 * len];
        streams[id].read_exact(&mut output).ok().map(|()| output)
    });
    let opened = client::open(outputs.each_ref().map(Option::as_deref), len)?;
    for Detection { bounds, label, score } in Detection::decode(&opened.values) {
        println!("{} {score:.2} {:.0?}", model.label(label), bounds.map(|corner| corner / scale));
    }
    Ok(())
}
