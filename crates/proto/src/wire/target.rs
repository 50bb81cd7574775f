//! The part of a call that names its protocol, version and method, in either engine.

use bytes::BufMut;
use prost::Message;

use super::codec::EncodeError;
use super::field::read_delimited;
use super::writable::name::split_name;
use super::writable::string::{decode_string, write_string};
use crate::buffer::DecodeError;
use crate::buffer::Output;
use crate::target::Engine;
use crate::target::Target;

/// The version of the Writable engine's own format.
const WRITABLE_RPC_VERSION: i64 = 2;

/// Hadoop's `RequestHeaderProto`. Its required fields are optional here, so that a missing one can
/// be detected.
#[derive(Message)]
struct EngineHeader {
    #[prost(string, optional, tag = "1")]
    method: Option<String>,
    #[prost(string, optional, tag = "2")]
    protocol: Option<String>,
    #[prost(uint64, optional, tag = "3")]
    version: Option<u64>,
}

/// Encodes the bytes between a call's request header and its request. They are constant for a
/// method, so callers can cache them.
pub fn encode_target(
    engine: Engine,
    protocol: &str,
    version: u64,
    method: &str,
) -> Result<Vec<u8>, EncodeError> {
    match engine {
        Engine::Protobuf => {
            let method = Some(method.to_owned());
            let protocol = Some(protocol.to_owned());
            let header = EngineHeader { method, protocol, version: Some(version) };
            Ok(header.encode_length_delimited_to_vec())
        }
        Engine::Writable => {
            let mut output = Output::new();
            output.put_i64(WRITABLE_RPC_VERSION);
            write_string(protocol, &mut output)?;
            write_string(method, &mut output)?;
            output.put_u64(version);
            Ok(output.into_bytes().into())
        }
    }
}

/// Splits `body`, the bytes after a request header, into the encoded target and the request.
#[inline]
pub fn split_target(engine: Engine, body: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut request = body;
    match engine {
        Engine::Protobuf => _ = read_delimited(&mut request)?,
        Engine::Writable => _ = read_invocation(&mut request)?,
    }
    Some(body.split_at(body.len() - request.len()))
}

/// Whether `request` is exactly a length prefix and that many bytes.
#[inline]
pub fn is_delimited_message(mut request: &[u8]) -> bool {
    read_delimited(&mut request).is_some() && request.is_empty()
}

/// Reads the target at the start of `body`. Another version of the Writable engine's format is a
/// [`DecodeError::Mismatch`].
pub fn decode_target(engine: Engine, mut body: &[u8]) -> Result<Target, DecodeError> {
    match engine {
        Engine::Protobuf => {
            match EngineHeader::decode_length_delimited(body).map_err(DecodeError::malformed)? {
                EngineHeader {
                    method: Some(method),
                    protocol: Some(protocol),
                    version: Some(version),
                } => Ok(Target { engine, protocol, version, method }),
                _ => Err(DecodeError::malformed("a method, protocol or version is missing")),
            }
        }
        Engine::Writable => {
            let (rpc_version, protocol, method, version) =
                read_invocation(&mut body).ok_or_else(DecodeError::truncated)?;
            if rpc_version != WRITABLE_RPC_VERSION {
                let text = format!(
                    "the client's WritableRpc version is {rpc_version}, not {WRITABLE_RPC_VERSION}"
                );
                return Err(DecodeError::Mismatch(text.into()));
            }
            let name = |bytes| decode_string(bytes).map(String::from);
            Ok(Target { engine, protocol: name(protocol)?, version, method: name(method)? })
        }
    }
}

/// Reads the format's version, the protocol, the method and the protocol's version.
#[inline]
fn read_invocation<'a>(bytes: &mut &'a [u8]) -> Option<(i64, &'a [u8], &'a [u8], u64)> {
    fn read_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        bytes.split_off(..N)?.try_into().ok()
    }
    let rpc_version = i64::from_be_bytes(read_array(bytes)?);
    Some((
        rpc_version,
        split_name(bytes)?,
        split_name(bytes)?,
        u64::from_be_bytes(read_array(bytes)?),
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn target_round_trips(
            engine in prop::sample::select(&[Engine::Protobuf, Engine::Writable][..]),
            (protocol, version, method, request) in any::<(String, u64, String, Vec<u8>)>(),
        ) {
            let encoded = encode_target(engine, &protocol, version, &method).unwrap();
            let body = [&encoded[..], &request].concat();
            prop_assert_eq!(split_target(engine, &body), Some((&encoded[..], &request[..])));
            prop_assert_eq!(decode_target(engine, &body), Ok(Target { engine, protocol, version, method }));
        }
    }
}
