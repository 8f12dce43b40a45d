//! The camera's side of [`malod_core::frame`], for one frame.

use crate::{Camera, Fault, Size};
use bytemuck::bytes_of;
use embedded_io_async::{Read, Write};
use heapless::Vec;
use malod_core::{
    ServerId,
    frame::{Answer, Header, PROCEED, SKIP},
    sharing::{LAST, Splitter, parcel_len, preamble},
};

/// The pixels that are shared at once. A longer row goes in pieces.
const ROW: usize = 640;

/// Offers a frame, and tells whether all four servers are ready for it.
pub async fn offer(links: &mut [impl Read + Write; 4], header: &Header) -> Result<bool, Fault> {
    tell_all(links, bytes_of(header)).await?;
    let is_ready = all_ready(links).await?;
    tell_all(links, &[if is_ready { PROCEED } else { SKIP }]).await?;
    Ok(is_ready)
}

/// Shares the camera's frame row by row, and has the servers start once all four hold their parcels.
pub async fn send(
    links: &mut [impl Read + Write; 4],
    camera: &mut impl Camera,
    size: Size,
    mut splitter: Splitter,
) -> Result<(), Fault> {
    for server in ServerId::ALL {
        let start: Vec<u8, 128> = preamble(server, splitter.seeds(server)).collect();
        write(links, server, &start).await?;
    }
    let ([height, width], mut row) = (size.map(|side| side as usize), [[0; 3]; ROW]);
    for (y, x) in (0..height).flat_map(|y| (0..width).step_by(ROW).map(move |x| (y, x))) {
        let pixels = &mut row[..ROW.min(width - x)];
        camera.read(y * width + x, pixels)?;
        let values = pixels.as_flattened_mut();
        values.iter_mut().for_each(|value| *value = splitter.last_share((*value).into()) as u8);
        for server in LAST.peers() {
            write(links, server, values).await?;
        }
    }
    tell_all(links, &[]).await?;
    for server in ServerId::ALL {
        if answer(links, server).await? != Answer::Ready {
            return Err(Fault::Lost(server));
        }
    }
    tell_all(links, &[PROCEED]).await
}

/// All that a frame of this size puts on the four links.
pub fn bytes([height, width]: Size) -> usize {
    let values = 3 * height as usize * width as usize;
    ServerId::ALL.map(|server| size_of::<Header>() + 2 + parcel_len(server, values, 1)).iter().sum()
}

async fn all_ready(links: &mut [impl Read; 4]) -> Result<bool, Fault> {
    let mut is_ready = true;
    for server in ServerId::ALL {
        match answer(links, server).await? {
            Answer::Ready => (),
            Answer::Busy => is_ready = false,
            refusal => return Err(Fault::Refused(server, refusal)),
        }
    }
    Ok(is_ready)
}

async fn answer(links: &mut [impl Read; 4], server: ServerId) -> Result<Answer, Fault> {
    let mut byte = [0];
    let read = links[server.index()].read_exact(&mut byte).await;
    read.ok().and_then(|()| Answer::from_byte(byte[0])).ok_or(Fault::Lost(server))
}

async fn write(links: &mut [impl Write; 4], server: ServerId, bytes: &[u8]) -> Result<(), Fault> {
    links[server.index()].write_all(bytes).await.map_err(|_| Fault::Lost(server))
}

/// Writes `bytes` to each server, and flushes.
async fn tell_all(links: &mut [impl Write; 4], bytes: &[u8]) -> Result<(), Fault> {
    for server in ServerId::ALL {
        write(links, server, bytes).await?;
        links[server.index()].flush().await.map_err(|_| Fault::Lost(server))?;
    }
    Ok(())
}
