//! The server's parsers without a socket.

use std::sync::Arc;

use ringcall::{Bytes, Configuration};
use ringcall_proto::buffer::{Input, Output};
use ringcall_proto::security::{SecurityOptions, ServerSecurity};
use ringcall_proto::server_connection::{HeaderLayout, ServerConnection, Step};
use ringcall_proto::wire::{decode_target, split_target};

const MAX_FRAME_BYTES: usize = 1 << 20;

/// Parses a client's stream, `chunk_bytes` more at a time, as far as each call's target. Returns
/// the calls' IDs, and what the server sends apart from their responses.
pub fn read_client_stream(stream: &[u8], chunk_bytes: usize) -> (Vec<i32>, Bytes) {
    let security =
        Arc::new(ServerSecurity::load(&Configuration::new(), SecurityOptions::default()).unwrap());
    let mut connection = ServerConnection::new(([127, 0, 0, 1], 1).into());
    let mut call_ids = Vec::new();
    let mut output = Output::new();
    let mut consumed_bytes = 0;
    let mut arrived_bytes = 0;
    loop {
        let mut input = Input::new(&stream[consumed_bytes..arrived_bytes]);
        while let Some(request) = [HeaderLayout::Minimal, HeaderLayout::Any]
            .into_iter()
            .find_map(|layout| connection.parse_call(&mut input, MAX_FRAME_BYTES, layout))
        {
            _ = decode_target(request.engine, request.body);
            for (target, rest) in split_target(request.engine, request.body).into_iter() {
                assert_eq!(target.len() + rest.len(), request.body.len());
            }
            call_ids.push(request.header.call_id);
            consumed_bytes = arrived_bytes - input.rest().len();
        }
        match connection.handle_input(&mut input, MAX_FRAME_BYTES, &security, &mut output, 0) {
            Step::Handled | Step::Authorized(_) => {}
            Step::NeedsTask(_) | Step::Authenticated(_) => {
                unreachable!("the default security settings need no blocking task and no SASL")
            }
            Step::NeedsBytes(_) if arrived_bytes == stream.len() => break,
            Step::NeedsBytes(bytes) => {
                assert!(
                    bytes > arrived_bytes - consumed_bytes,
                    "the parser requests bytes that have already arrived"
                );
                arrived_bytes = arrived_bytes.saturating_add(chunk_bytes).min(stream.len());
                continue;
            }
            Step::Rejected(mut response, _) => break output.append(&mut response.bytes),
        }
        consumed_bytes = arrived_bytes - input.rest().len();
    }
    (call_ids, output.into_bytes())
}
