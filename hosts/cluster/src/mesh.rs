//! A server's TLS links without the rest of a [`Node`](crate::Node), for benchmarks and custom servers.

use crate::{
    Channel, Failure, Identity, ServerEntry, Settings,
    failure::require,
    lane::{Lane, Pipe},
    tls,
};
use malod_core::{Link, ServerId};
use std::net::TcpListener;

/// Calls the higher servers of `group`, and answers the lower ones on `listener`: one link for each lane.
///
/// It waits for ever for a server that does not call.
pub fn mesh(
    id: ServerId,
    identity: &Identity,
    listener: &TcpListener,
    group: &[ServerEntry; 4],
    settings: &Settings,
) -> Result<Vec<Box<dyn Link>>, Failure> {
    let keys = group.each_ref().map(|server| server.key);
    let mut pipes: [Vec<Pipe>; 4] = Default::default();
    for higher in id.index() + 1..4 {
        for _ in 0..settings.lanes {
            pipes[higher].push(Pipe::new(Channel::dial(identity, &group[higher], settings.stall())?)?);
        }
    }
    let config = tls::server(identity, move |key| keys[..id.index()].contains(key));
    for _ in 0..id.index() * settings.lanes {
        let (channel, key) = Channel::accept(config.clone(), listener.accept()?.0.into(), settings.stall())?;
        let lower = keys.iter().position(|known| *known == key).expect("TLS accepts no other key");
        require!(pipes[lower].len() < settings.lanes, "server {lower} opened too many lanes");
        pipes[lower].push(Pipe::new(channel)?);
    }
    let peers = id.peers();
    let link = |_| -> Box<dyn Link> {
        Box::new(Lane { peers, pipes: peers.map(|peer| pipes[peer.index()].remove(0)), stall: settings.stall() })
    };
    Ok((0..settings.lanes).map(link).collect())
}
