//! The choice of backend.

use std::fmt;
use std::str::FromStr;

/// The kernel interface that performs socket I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IoMode {
    /// io_uring if the host allows it; otherwise epoll, with a log line that gives the reason.
    #[default]
    Auto,
    /// io_uring, or an error that names the cause and the remedy.
    Uring,
    /// epoll.
    Epoll,
}

impl ringcall_proto::config::Value for IoMode {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl FromStr for IoMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Auto, Self::Uring, Self::Epoll]
            .into_iter()
            .find(|mode| mode.to_string() == text)
            .ok_or_else(|| "expected auto, uring or epoll".to_owned())
    }
}

impl fmt::Display for IoMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        })
    }
}
