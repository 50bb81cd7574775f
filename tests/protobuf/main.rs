//! The protobuf engine: generated messages and services, and `ringcall call`.

mod built_in;
mod call;
mod codecs;
mod hadoop_protos;
mod messages;
mod modes;
mod new_crate;
mod requests;
mod schema_files;
mod settings;
mod well_known;

ringcall::include_protos!("shapes");

use std::path::PathBuf;

use ringcall::codec::{Decode, DecodeError, Input};
use ringcall_test_support::fields::delimited;
use ringcall_test_support::repository_root;

fn shapes_proto() -> PathBuf {
    repository_root().join("tests/protobuf/shapes.proto")
}

/// Decodes a message that has no length prefix.
fn decode<M: Decode>(message: &[u8]) -> Result<M, DecodeError> {
    M::decode(&mut Input::new(&delimited(message)))
}

/// Encodes a length-delimited field with `contents`. `number` must be below 16.
fn nested(number: u8, contents: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2], &delimited(contents)[..]].concat()
}

/// The two fields of a `Pair`.
const LEFT: &[u8] = &[0x08, 1];
const RIGHT: &[u8] = &[0x10, 2];
const BOTH: &[u8] = &[0x08, 1, 0x10, 2];
