//! Replays the exchanges with Hadoop that are recorded in `tests/captures`.
//!
//! A capture has one preamble or frame on each line, in hex: `>` from the client, `<` from the
//! server. Lines that start with `#` are comments, except for `SERVER_CLOSES`.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::environment::repository_root;
use crate::raw::{RawClient, Reply};

const SERVER_CLOSES: &str = "# the server closes the connection";

/// One recorded connection.
#[derive(Clone, Debug)]
pub struct Capture {
    /// The file's name, without `.hex`.
    pub name: String,
    /// The bytes that each side sent, in order.
    pub lines: Vec<Line>,
    /// Whether the server then closed the connection.
    pub server_closes: bool,
}

/// The bytes of one preamble or frame, including the length prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    /// Sent by the client.
    Client(Vec<u8>),
    /// Sent by the server.
    Server(Vec<u8>),
}

impl Capture {
    /// The names of all captures, sorted.
    pub fn names() -> Vec<String> {
        let files = fs::read_dir(get_capture_directory()).expect("listing the captures");
        let name = |path: PathBuf| path.file_stem().unwrap().to_string_lossy().into_owned();
        let mut names: Vec<_> = files.map(|file| name(file.unwrap().path())).collect();
        names.sort();
        names
    }

    /// Reads `tests/captures/<name>.hex`.
    pub fn load(name: &str) -> Self {
        let text = fs::read_to_string(get_capture_directory().join(format!("{name}.hex")))
            .unwrap_or_else(|error| panic!("cannot read the capture {name}: {error}"));
        let lines = text.lines().filter_map(|line| match line.split_at_checked(1) {
            Some((">", hex)) => Some(Line::Client(decode_hex(hex.trim()))),
            Some(("<", hex)) => Some(Line::Server(decode_hex(hex.trim()))),
            Some(("#", _)) | None => None,
            Some(_) => panic!("{name}: cannot read the line {line:?}"),
        });
        let server_closes = text.lines().any(|line| line == SERVER_CLOSES);
        Self { name: name.into(), lines: lines.collect(), server_closes }
    }

    /// Sends the client's lines, and asserts that the responses equal Hadoop's, except for error
    /// texts, and that the server closes the connection only if Hadoop did.
    pub fn replay(&self, address: SocketAddr) {
        let mut client = self.play(address);
        if self.server_closes { client.expect_closed() } else { client.expect_open() }
    }

    /// Like [`replay`](Self::replay), but returns the connection after the last line.
    pub fn play(&self, address: SocketAddr) -> RawClient {
        eprintln!("replaying {}", self.name);
        let mut client = RawClient::connect(address);
        // Consecutive lines share one write, because the server may close before a second one.
        let mut unsent = Vec::new();
        for line in &self.lines {
            match line {
                Line::Client(bytes) => unsent.extend(bytes),
                Line::Server(recorded) => {
                    client.send(&std::mem::take(&mut unsent));
                    match strip_length_prefix(recorded) {
                        Some(frame) => assert_same_reply(&client.reply(), &Reply::decode(frame)),
                        None => assert_same_unframed_error(&client.read_until_closed(), recorded),
                    }
                }
            }
        }
        client.send(&unsent);
        client
    }
}

/// Loads the capture `name` and [replays](Capture::replay) it.
pub fn replay(name: &str, address: SocketAddr) {
    Capture::load(name).replay(address);
}

fn assert_same_reply(actual: &Reply, recorded: &Reply) {
    let comparable = |reply: &Reply| {
        let mut header = reply.header.clone().without(Reply::ERROR_TEXT);
        header.0.sort_by_key(|(number, _)| *number);
        (header, reply.error_text().is_empty(), reply.body.clone())
    };
    assert_eq!(
        comparable(actual),
        comparable(recorded),
        "\nactual {actual:?}\nHadoop {recorded:?}"
    );
}

/// Compares the error responses for clients that cannot parse a frame: HTTP and old IPC versions.
fn assert_same_unframed_error(actual: &[u8], recorded: &[u8]) {
    let fixed_part = if recorded.starts_with(b"HTTP/") {
        recorded.split_inclusive(|byte| *byte == b'\n').next().unwrap()
    } else {
        strip_last_string(recorded)
    };
    let escaped = actual.escape_ascii();
    assert!(actual.starts_with(fixed_part), "actual {escaped}\nHadoop {}", recorded.escape_ascii());
    let is_well_formed = recorded.starts_with(b"HTTP/")
        || strip_length_prefix(&actual[fixed_part.len()..]).is_some();
    assert!(is_well_formed, "the error text does not match its length prefix: {escaped}");
}

fn strip_last_string(bytes: &[u8]) -> &[u8] {
    let start = (0..bytes.len()).find(|start| strip_length_prefix(&bytes[*start..]).is_some());
    &bytes[..start.expect("an unframed error ends in a string")]
}

/// Returns `bytes` without their 4-byte length prefix, or `None` if the prefix does not match.
fn strip_length_prefix(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    (u32::from_be_bytes(*length) as usize == rest.len()).then_some(rest)
}

fn decode_hex(hex: &str) -> Vec<u8> {
    let byte = |index| u8::from_str_radix(&hex[index..index + 2], 16).expect("a capture is in hex");
    (0..hex.len()).step_by(2).map(byte).collect()
}

fn get_capture_directory() -> PathBuf {
    repository_root().join("tests/captures")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::Fields;

    fn create_error_reply(class: &str, text: &str) -> Reply {
        let header = Fields::new().with_varint(1, 0).with_varint(2, 1);
        Reply { header: header.with_bytes(4, class).with_bytes(5, text), body: Vec::new() }
    }

    #[test]
    fn error_texts_may_differ() {
        assert_same_reply(&create_error_reply("A", "ours"), &create_error_reply("A", "theirs"));
        assert_same_unframed_error(b"\xff\xff\0\0\0\x01a", b"\xff\xff\0\0\0\x02bc");
    }

    #[test]
    #[should_panic = "Hadoop"]
    fn exception_classes_may_not_differ() {
        assert_same_reply(&create_error_reply("A", "text"), &create_error_reply("B", "text"));
    }

    #[test]
    #[should_panic = "Hadoop"]
    fn unframed_error_prefixes_may_not_differ() {
        assert_same_unframed_error(b"\xff\xfe\0\0\0\x01a", b"\xff\xff\0\0\0\x01a");
    }
}
