//! A key's value and its origin.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Property {
    /// `None` for a key that is only marked final.
    pub(super) value: Option<String>,
    pub(super) origin: Origin,
    pub(super) is_final: bool,
}

/// A key that was read, and its effective value.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The key.
    pub key: String,
    /// The effective value, with variables expanded. `None` if there is no value and no default.
    pub value: Option<String>,
    /// Where the value came from.
    pub origin: Origin,
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set the key.
    Default,
    /// A file and a line in it.
    File(Arc<Path>, u64),
    /// `-D`, another option, or [`Configuration::set`](super::Configuration::set).
    Override,
}

impl Setting {
    fn is_secret(&self) -> bool {
        self.key.ends_with("password")
            || self.key.ends_with("secret")
            || self.key == "hadoop.tokens"
    }
}

/// Passwords and secrets are hidden.
impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value =
            self.value.as_deref().map(|value| if self.is_secret() { "<hidden>" } else { value });
        f.debug_struct("Setting")
            .field("key", &self.key)
            .field("value", &value)
            .field("origin", &self.origin)
            .finish()
    }
}

/// One line: `key = value (origin)`. Passwords and secrets are hidden.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, origin } = self;
        let is_plain = |c: char| !c.is_whitespace() && !c.is_control();
        match value {
            None => write!(f, "{key} is not set"),
            Some(_) if self.is_secret() => {
                write!(f, "{key} = <hidden> ({origin})")
            }
            Some(value) if !value.is_empty() && value.chars().all(is_plain) => {
                write!(f, "{key} = {value} ({origin})")
            }
            Some(value) => write!(f, "{key} = {value:?} ({origin})"),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Override => f.write_str("command line"),
        }
    }
}
