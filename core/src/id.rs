//! The names of the four servers.

use core::{fmt, ops::BitXor};

/// One of the four servers. Share g and key g are known to every server but server g.
///
/// `id ^ 1`, `id ^ 2` and `id ^ 3` are the other three, in the order that this crate lists them everywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(u8);

impl ServerId {
    /// Servers 0 to 3.
    pub const ALL: [Self; 4] = [Self(0), Self(1), Self(2), Self(3)];

    /// The server numbered `index`, if that is below four.
    pub fn new(index: usize) -> Option<Self> {
        Self::ALL.get(index).copied()
    }

    /// This server's number.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// 0 for servers 0 and 1, and 1 for the other two.
    #[cfg(feature = "alloc")]
    pub(crate) fn pair(self) -> usize {
        self.index() / 2
    }

    /// The other three servers, which also name the shares and keys that this one holds.
    pub fn peers(self) -> [Self; 3] {
        [self ^ 1, self ^ 2, self ^ 3]
    }

    /// Where `other` stands among [`Self::peers`]; `None` for this server itself.
    pub fn slot(self, other: Self) -> Option<usize> {
        usize::from(self.0 ^ other.0).checked_sub(1)
    }
}

impl BitXor<usize> for ServerId {
    type Output = Self;

    fn bitxor(self, offset: usize) -> Self {
        Self::ALL[(self.index() ^ offset) % 4]
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "server {}", self.0)
    }
}
