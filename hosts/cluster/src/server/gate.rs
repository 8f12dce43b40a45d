//! Lets callers in, and bounds what strangers and members can tie up.

use super::{Node, TICK, session};
use crate::{Channel, Failure, Kind, PublicKey, channel::close, tls, wire::Reply};
use malod_core::Distance;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    net::{IpAddr, TcpListener, TcpStream},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
};
use tracing::{debug, warn};

/// The most connections that have not yet shown a key.
const STRANGERS: usize = 256;

#[derive(Default)]
struct Gate {
    /// Oldest first.
    strangers: Mutex<Vec<(IpAddr, Arc<TcpStream>)>>,
    /// Each open session holds a clone of its caller's token.
    sessions: Mutex<HashMap<PublicKey, Arc<()>>>,
}

pub fn serve(node: &Arc<Node>, listener: &TcpListener) {
    let (gate, roster) = (Arc::new(Gate::default()), node.clone());
    let config = tls::server(&node.identity, move |key| roster.knows(key));
    loop {
        let Ok((socket, address)) = listener.accept().inspect_err(|error| warn!("cannot accept a call: {error}"))
        else {
            thread::sleep(TICK);
            continue;
        };
        let (socket, gate, config) = (Arc::new(socket), gate.clone(), config.clone());
        gate.admit_stranger(address.ip(), socket.clone());
        node.spawn(move |node| {
            let accepted = Channel::accept(config, socket.clone(), node.settings.silence());
            gate.strangers.lock().retain(|(_, other)| !Arc::ptr_eq(other, &socket));
            drop(socket);
            match accepted {
                Ok((channel, key)) => gate.admit_caller(node, channel, key),
                Err(failure) => {
                    node.counters.strangers.fetch_add(1, Relaxed);
                    debug!("turned {address} away: {failure}");
                }
            }
        });
    }
}

impl Gate {
    /// When there are too many, the address that has most loses its oldest: idle sockets lock nobody out.
    fn admit_stranger(&self, address: IpAddr, socket: Arc<TcpStream>) {
        let mut strangers = self.strangers.lock();
        strangers.push((address, socket));
        if strangers.len() > STRANGERS {
            let mut counts = HashMap::<_, usize>::new();
            strangers.iter().for_each(|(address, _)| *counts.entry(*address).or_default() += 1);
            let loser = (0..strangers.len()).rev().max_by_key(|&index| counts[&strangers[index].0]);
            close(&strangers.remove(loser.unwrap_or(0)).1);
        }
    }

    fn admit_caller(&self, node: &Node, mut channel: Channel, key: PublicKey) {
        let token = self.sessions.lock().entry(key).or_default().clone();
        if Arc::strong_count(&token)
            <= 32 + node.settings.queue + node.settings.jobs * node.settings.lanes_at(Distance::Far)
        {
            return session::serve(node, channel, key);
        }
        // The caller may have gone.
        let _ = channel.send(&Reply::Failed(Failure::new(Kind::Busy, "this key has too many connections")));
    }
}
