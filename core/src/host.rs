//! What a host lends the core: links to the other servers, and a way to work in parallel.

use crate::ServerId;
use alloc::{boxed::Box, string::String, vec::Vec};

/// Private, authenticated, ordered channels from one server to the other three.
///
/// Dropping a link must close it, so that the peers fail at once and do not wait.
pub trait Link: Send {
    /// One round: sends `send[i]` to, and fills `receive[i]` from, the i-th of [`ServerId::peers`].
    ///
    /// An empty slice stands for no message. Sending must not wait for receiving, nor the reverse: all four
    /// servers send at once, megabytes each. `kind` is for statistics and fault injection; it need not travel.
    fn exchange(&mut self, kind: Message, send: [&[u8]; 3], receive: [&mut [u8]; 3]) -> Result<(), LinkError>;
}

/// How long a round between the servers takes. It changes what a job costs, and not what it computes or opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Distance {
    /// A fraction of a millisecond, as on one machine or in one building: protocols save bytes.
    #[default]
    Near,
    /// Milliseconds or more: protocols send more bytes to save rounds.
    Far,
}

/// A peer that is silent, gone, or sent a message of the wrong length.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the link to {peer} failed: {cause}")]
pub struct LinkError {
    /// The other end.
    pub peer: ServerId,
    /// What went wrong, in words.
    pub cause: String,
}

/// The kinds of round that servers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Message {
    /// The job's digest, and contributions to its keys.
    Hello,
    /// Digests of the new keys.
    Confirm,
    /// Digests of input shares or of public values, compared between their holders.
    Agree,
    /// Values that two servers know, becoming shares.
    Share,
    /// Terms of a product, becoming shares.
    Product,
    /// Terms of a product, becoming pair form.
    Pair,
    /// The same for long terms, summed two by two, and their subset-sum vouchers.
    Summed,
    /// A product with weights, and its Freivalds vouchers.
    Weighted,
    /// Halves of a product with public weights, which mates exchange.
    Halves,
    /// Digits that two servers know, becoming Boolean shares.
    Digits,
    /// Terms of AND gates.
    And,
    /// One pass of a secret shuffle.
    Shuffle,
    /// Opened comparisons between shuffled, distinct keys.
    Order,
    /// Opened values: never sent unless the client chose to reveal regions.
    Reveal,
}

/// One lane's work.
pub type Task<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Runs a server's lanes.
pub trait Workers: Send + Sync {
    /// Runs every task to its end. Tasks wait on other servers, so give each a thread, or run them in order.
    /// A task may itself call this.
    fn run(&self, tasks: Vec<Task<'_>>);
}

/// Does all work on the calling thread.
pub struct Sequential;

impl Workers for Sequential {
    fn run(&self, tasks: Vec<Task<'_>>) {
        tasks.into_iter().for_each(|task| task());
    }
}
