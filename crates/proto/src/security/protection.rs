//! The three levels of `hadoop.rpc.protection`.

use std::fmt;

use crate::config::Value;

/// The protection of a connection's frames after authentication, from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protection {
    /// Frames are not wrapped.
    Authentication = 1,
    /// Frames are signed.
    Integrity = 2,
    /// Frames are signed and encrypted.
    Privacy = 4,
}

/// A set of levels, as the bit mask that GSSAPI's SASL mechanism exchanges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Levels(pub(super) u8);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no protection in common: hadoop.rpc.protection is {local} here, and {peer} at the peer")]
pub(super) struct NoCommonLevel {
    local: Levels,
    peer: Levels,
}

impl Protection {
    pub(super) const STRONGEST_FIRST: [Self; 3] =
        [Self::Privacy, Self::Integrity, Self::Authentication];

    /// Returns DIGEST-MD5's name for the level.
    pub(super) fn to_qop(self) -> &'static str {
        match self {
            Self::Authentication => "auth",
            Self::Integrity => "auth-int",
            Self::Privacy => "auth-conf",
        }
    }

    pub(super) fn from_qop(qop: &str) -> Option<Self> {
        Self::STRONGEST_FIRST.into_iter().find(|level| level.to_qop() == qop)
    }
}

impl Levels {
    pub(super) fn contains(self, level: Protection) -> bool {
        self.0 & level as u8 != 0
    }

    /// Iterates from the strongest level, because a client may select the first that it supports.
    pub(super) fn iter(self) -> impl Iterator<Item = Protection> {
        Protection::STRONGEST_FIRST.into_iter().filter(move |&level| self.contains(level))
    }

    pub(super) fn select_strongest_common(self, peer: Self) -> Result<Protection, NoCommonLevel> {
        self.iter().find(|&level| peer.contains(level)).ok_or(NoCommonLevel { local: self, peer })
    }
}

impl FromIterator<Protection> for Levels {
    fn from_iter<I: IntoIterator<Item = Protection>>(levels: I) -> Self {
        Self(levels.into_iter().fold(0, |mask, level| mask | level as u8))
    }
}

impl Value for Protection {
    fn parse(text: &str) -> Result<Self, String> {
        let mut levels = Self::STRONGEST_FIRST.into_iter();
        levels
            .find(|level| level.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| "expected authentication, integrity or privacy".to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Authentication => "authentication",
            Self::Integrity => "integrity",
            Self::Privacy => "privacy",
        })
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter().map(|level| level.to_string()).collect();
        write!(f, "[{}]", names.join(", "))
    }
}
