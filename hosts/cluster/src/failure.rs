//! Why a request came to nothing.

use serde::{Deserialize, Serialize};
use std::{fmt, io};

/// What a peer's end looks like, whatever its cause.
const CLOSED: &str = "the connection was closed";

/// Why a request came to nothing. It holds no secret, so it may be logged and sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// Whether trying again could help.
    pub kind: Kind,
    /// The cause, in words.
    pub text: String,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The request itself is at fault.
    Refused,
    /// The queue is full, or the server is stopping.
    Busy,
    /// A check failed, or a server is silent or gone.
    Aborted,
    /// An abort that probably follows from another server's.
    Echo,
    /// No group has four working servers, so the job did not begin.
    Down,
}

impl Failure {
    pub(crate) fn new(kind: Kind, text: impl fmt::Display) -> Self {
        Self { kind, text: text.to_string() }
    }

    pub(crate) fn refused(text: impl fmt::Display) -> Self {
        Self::new(Kind::Refused, text)
    }

    pub(crate) fn aborted(text: impl fmt::Display) -> Self {
        Self::new(Kind::Aborted, text)
    }

    /// Whether the servers gave up or could not be reached, as opposed to refusing bad input.
    pub fn is_abort(&self) -> bool {
        self.kind != Kind::Refused
    }

    /// The same, with `prefix` before its text.
    pub(crate) fn after(self, prefix: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{prefix}{}", self.text))
    }
}

/// Writes one line of bounded length, whatever a peer put in the text.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.chars().take(2000).try_for_each(|c| write!(f, "{}", if c.is_control() { '\u{fffd}' } else { c }))
    }
}

impl std::error::Error for Failure {}

impl From<malod_core::Error> for Failure {
    fn from(error: malod_core::Error) -> Self {
        let kind = match &error {
            malod_core::Error::Link(link) if link.cause == CLOSED => Kind::Echo,
            malod_core::Error::Aborted => Kind::Echo,
            _ if error.is_abort() => Kind::Aborted,
            _ => Kind::Refused,
        };
        Self::new(kind, error)
    }
}

/// Puts the trouble with a connection into an operator's words.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use {io::ErrorKind::*, rustls::Error::*};
        match (error.kind(), error.get_ref().and_then(|cause| cause.downcast_ref())) {
            (_, Some(AlertReceived(rustls::AlertDescription::AccessDenied))) => {
                Self::refused("this key is not in the server's cluster file")
            }
            (_, Some(InvalidCertificate(_))) => Self::aborted("its key is not the one in the cluster file"),
            (WouldBlock | TimedOut, _) => Self::aborted("it went silent"),
            (UnexpectedEof | BrokenPipe | ConnectionReset | WriteZero, _) => Self::aborted(CLOSED),
            _ => Self::aborted(error),
        }
    }
}

/// Returns a refusal with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Failure::refused(format!($($message)+)));
        }
    };
}
pub(crate) use require;
