//! What can go wrong. No error holds a secret.

use crate::{LinkError, Message, ServerId};
use alloc::{
    string::{String, ToString},
    vec::Vec,
};

/// The result of anything in this crate that can fail.
pub type Result<T> = core::result::Result<T, Error>;

/// Why an operation stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A message and its vouchers disagree. Any one of the servers involved may be at fault.
    #[error(
        "cheating detected: a {kind:?} message from {sender} to {receiver} differs from what {}",
        vouched(vouchers)
    )]
    Cheating {
        /// The round.
        kind: Message,
        /// Who sent the value.
        sender: ServerId,
        /// Who vouched for it, unless the receiver could check it alone.
        vouchers: Vec<ServerId>,
        /// Who checked it.
        receiver: ServerId,
    },
    /// Two servers hold different jobs, keys or copies of a share. Either, or whoever gave it to them, may be at fault.
    #[error("{} and {} disagree about {what}", servers[0], servers[1])]
    Mismatch {
        /// What was compared.
        what: &'static str,
        /// Who compared it.
        servers: [ServerId; 2],
    },
    /// A peer is silent or gone.
    #[error(transparent)]
    Link(#[from] LinkError),
    /// This server's job ended at an earlier error.
    #[error("the job was aborted earlier")]
    Aborted,
    /// No two servers delivered the same copy of a share of the result.
    #[error("the servers' copies of the result have no majority")]
    NoMajority,
    /// A wrong shape, or a parameter outside its stated range.
    #[error("{0}")]
    Invalid(String),
    /// Shares of another server, or a cleartext value where shares belong.
    #[error("these shares belong to another server")]
    ForeignShares,
    /// The twin met a value wider than the bits set aside for it.
    #[error("{place}: a value needs {needed} bits, but only {allowed} are available")]
    Overflow {
        /// The layer or operation.
        place: String,
        /// Signed width of the largest value.
        needed: u32,
        /// Signed width that was planned.
        allowed: u32,
    },
}

fn vouched(servers: &[ServerId]) -> String {
    let names: Vec<_> = servers.iter().map(ServerId::to_string).collect();
    if names.is_empty() { "the receiver expected".into() } else { names.join(" and ") + " vouched for" }
}

impl Error {
    /// Whether the servers gave the job up, as opposed to refusing bad input.
    pub fn is_abort(&self) -> bool {
        !matches!(self, Self::Invalid(_) | Self::ForeignShares | Self::Overflow { .. })
    }
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(alloc::format!($($message)+)));
        }
    }};
}
pub(crate) use ensure;
