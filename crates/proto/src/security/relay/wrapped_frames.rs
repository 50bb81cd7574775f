//! Counts and checks the calls inside the WRAP frames of a relayed token connection.

use super::caller_context::find_trusted_key;
use crate::exception::RemoteException;
use crate::security::digest::SIGNATURE_BYTES;
use crate::security::error::{access_denied, sasl_exception};
use crate::wire::field::read_varint;
use crate::wire::sasl::{Endpoint, read_wrap_token};
use crate::wire::{LENGTH_BYTES, RequestHeader};

/// The limit on an inner frame's request header, which is buffered.
const MAX_HEADER_BYTES: usize = 64 << 10;
/// The length prefixes of a frame and of a header of at most that size.
const MAX_PREFIX_BYTES: usize = LENGTH_BYTES + 3;

/// The calls of one frame start together, so more could bypass a gateway's queue. Hadoop's clients
/// wrap each call separately.
const MAX_CALLS_PER_FRAME: u32 = 4;
/// The largest encrypted token that is taken to hold only a connection context.
const MAX_CONTEXT_TOKEN_BYTES: usize = 160;

/// A payload may hold several inner frames, and may end within one.
pub(crate) struct WrappedFrameScanner {
    is_encrypted: bool,
    has_seen_frame: bool,
    /// The current inner frame, until its header is complete.
    prefix: Vec<u8>,
    /// What follows the header of the current inner frame, and whether that frame is a call.
    remaining_body: Option<(usize, bool)>,
}

impl WrappedFrameScanner {
    pub(crate) fn new(is_encrypted: bool) -> Self {
        Self { is_encrypted, has_seen_frame: false, prefix: Vec::new(), remaining_body: None }
    }

    /// Returns the number of calls that `frame` completes. An encrypted frame counts as one call,
    /// except for a short first one. Java sends its first call together with the connection context.
    pub(crate) fn count_calls(&mut self, frame: &[u8]) -> Result<u32, RemoteException> {
        let token = read_wrap_token(Endpoint::Server, frame).map_err(sasl_exception)?;
        let token = token.ok_or_else(|| {
            sasl_exception("received an unwrapped frame after wrapping was negotiated")
        })?;
        if self.is_encrypted {
            let is_first = !std::mem::replace(&mut self.has_seen_frame, true);
            return Ok((!is_first || token.len() > MAX_CONTEXT_TOKEN_BYTES).into());
        }
        match self.scan_payload(&token[..token.len().saturating_sub(SIGNATURE_BYTES)])? {
            call_count @ ..=MAX_CALLS_PER_FRAME => Ok(call_count),
            call_count => Err(sasl_exception(format!(
                "a wrapped frame has {call_count} calls, and the limit is {MAX_CALLS_PER_FRAME}"
            ))),
        }
    }

    fn scan_payload(&mut self, mut payload: &[u8]) -> Result<u32, RemoteException> {
        let mut call_count = 0;
        loop {
            match self.remaining_body {
                Some((len, is_call)) if len <= payload.len() => {
                    payload = &payload[len..];
                    call_count += u32::from(is_call);
                    self.remaining_body = None;
                }
                Some((len, is_call)) => {
                    self.remaining_body = Some((len - payload.len(), is_call));
                    return Ok(call_count);
                }
                None if payload.is_empty() => return Ok(call_count),
                None => self.read_header(&mut payload)?,
            }
        }
    }

    /// Moves bytes of the header from `payload` to `prefix`, and checks the header once it is whole.
    fn read_header(&mut self, payload: &mut &[u8]) -> Result<(), RemoteException> {
        let missing_bytes = self.get_header_end()?.map_or(1, |end| end - self.prefix.len());
        let (taken, rest) = payload.split_at(missing_bytes.min(payload.len()));
        self.prefix.extend_from_slice(taken);
        *payload = rest;
        if self.get_header_end()? != Some(self.prefix.len()) {
            return Ok(());
        }
        let (length, header_bytes) =
            self.prefix.split_first_chunk::<LENGTH_BYTES>().expect("the header follows the length");
        let (header, _) = RequestHeader::decode(header_bytes).map_err(sasl_exception)?;
        // All of the header is searched, because protobuf merges a repeated caller context.
        if header.caller_context.is_some()
            && let Some(key) = find_trusted_key(header_bytes)
        {
            return Err(access_denied(format!(
                "only the gateway may set {key} in a caller context"
            )));
        }
        let body_len = (u32::from_be_bytes(*length) as usize).checked_sub(header_bytes.len());
        let body_len = body_len.ok_or_else(|| sasl_exception("a header exceeds its frame"))?;
        self.remaining_body = Some((body_len, header.call_id >= 0));
        self.prefix.clear();
        self.prefix.shrink_to(256);
        Ok(())
    }

    /// The length that `prefix` must reach, once the header's own length has arrived.
    fn get_header_end(&self) -> Result<Option<usize>, RemoteException> {
        let mut rest = self.prefix.get(LENGTH_BYTES..).unwrap_or_default();
        match read_varint(&mut rest) {
            Some(len) if len <= MAX_HEADER_BYTES as u64 => {
                Ok(Some(self.prefix.len() - rest.len() + len as usize))
            }
            None if self.prefix.len() < MAX_PREFIX_BYTES => Ok(None),
            _ => Err(sasl_exception(format!("a request header has over {MAX_HEADER_BYTES} bytes"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;
    use prost::Message;

    use super::*;
    use crate::buffer::Output;
    use crate::target::{CallerContext, Engine};
    use crate::wire::sasl::put_wrap_header;

    fn encode_frame(call_id: i32, context: &str, body_len: usize, output: &mut Output) {
        let context = CallerContext { context: context.into(), signature: None }.encode_to_vec();
        let header = RequestHeader::call(Engine::Protobuf, call_id, &[7; 16]);
        RequestHeader { caller_context: Some(&context), ..header }.encode(body_len, output);
        output.put_bytes(0xff, body_len);
    }

    fn scan_in_chunks(bytes: &[u8], chunk_len: usize) -> Result<u32, RemoteException> {
        let mut scanner = WrappedFrameScanner::new(false);
        bytes.chunks(chunk_len).map(|payload| scanner.scan_payload(payload)).sum()
    }

    fn count_wrapped_calls(
        scanner: &mut WrappedFrameScanner,
        payload: &[u8],
    ) -> Result<u32, RemoteException> {
        let mut frame = Output::new();
        put_wrap_header(Endpoint::Client, payload.len() + SIGNATURE_BYTES, &mut frame);
        frame.put_slice(payload);
        frame.put_bytes(0, SIGNATURE_BYTES);
        scanner.count_calls(&frame.into_bytes()[LENGTH_BYTES..])
    }

    #[test]
    fn signed_frame_has_a_limited_number_of_calls() {
        for (call_count, expected) in [(4, Some(4)), (5, None)] {
            let mut payload = Output::new();
            for call_id in 0..call_count {
                encode_frame(call_id, "", 1, &mut payload);
            }
            let scanner = &mut WrappedFrameScanner::new(false);
            assert_eq!(count_wrapped_calls(scanner, &payload.into_bytes()).ok(), expected);
        }
    }

    #[test]
    fn first_encrypted_frame_is_a_call_unless_it_has_the_size_of_a_context() {
        for (first_len, expected) in [(90, [0, 1]), (180, [1, 1])] {
            let scanner = &mut WrappedFrameScanner::new(true);
            let counts =
                [first_len, 10].map(|len| count_wrapped_calls(scanner, &vec![0; len]).unwrap());
            assert_eq!(counts, expected);
        }
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn calls_are_counted_however_payloads_divide_them(
            frames in prop::collection::vec((-4..4, "[a-z]{0,200}", 0..300_usize), 0..8),
            chunk_len in 1..700_usize,
        ) {
            let mut output = Output::new();
            for (call_id, context, body_len) in &frames {
                encode_frame(*call_id, context, *body_len, &mut output);
            }
            let expected = frames.iter().filter(|(call_id, ..)| *call_id >= 0).count() as u32;
            prop_assert_eq!(scan_in_chunks(&output.clone().into_bytes(), chunk_len).unwrap(), expected);

            encode_frame(1, "a,xclientIp:10.0.0.1", 0, &mut output);
            let error = scan_in_chunks(&output.into_bytes(), chunk_len).unwrap_err();
            prop_assert!(error.message().contains("clientIp:"));
        }

        #[test]
        fn arbitrary_bytes_cause_no_panic_and_buffer_at_most_a_header(bytes: Vec<u8>) {
            let mut scanner = WrappedFrameScanner::new(false);
            _ = scanner.scan_payload(&bytes);
            prop_assert!(scanner.prefix.len() <= MAX_PREFIX_BYTES + MAX_HEADER_BYTES);
        }
    }
}
