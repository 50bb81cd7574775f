//! The state machine against a scripted server, with a fake clock in seconds.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};

use super::connection::MAX_ABANDONED_CALLS;
use super::*;
use crate::buffer::{Input, Output};
use crate::exception::{RemoteException, class};
use crate::target::{AuthMethod, Engine};
use crate::wire::{
    FrameStatus, PREAMBLE_BYTES, RequestHeader, ResponseError, ResponseHeader, call_id,
};

const SECOND_NS: u64 = 1_000_000_000;
const CALL_TIMEOUT_SECONDS: u64 = 100;
const ALICE: &[u8] = &[1; 16];
const BOB: &[u8] = &[2; 16];
const CAROL: &[u8] = b"short ID";

/// A call is its name, which is also its request.
#[derive(Default)]
struct RecordingOwner {
    results: Vec<String>,
    cancelled: Vec<&'static str>,
}

impl CallOwner<&'static str> for RecordingOwner {
    fn encode_call(&mut self, call: &mut &'static str, ids: &CallIds, output: &mut Output) -> bool {
        RequestHeader::call(Engine::Protobuf, ids.call_id, ids.client_id.as_bytes())
            .encode(call.len(), output);
        output.put_slice(call.as_bytes());
        true
    }

    fn is_cancelled(&self, call: &&'static str) -> bool {
        self.cancelled.contains(call)
    }

    fn complete_call(&mut self, call: &'static str, _state_id: Option<i64>, body: Input<'_>) {
        self.results.push(format!("{call}: {}", str::from_utf8(body.rest()).unwrap()));
    }

    fn fail_call(&mut self, call: &'static str, error: CallError<'_>) {
        self.results.push(match error {
            CallError::Remote(failure) => {
                format!("{call}: threw {}", RemoteException::from(failure).message())
            }
            CallError::Closed { is_sent, .. } => format!("{call}: closed, is_sent={is_sent}"),
            other => format!("{call}: {other:?}"),
        });
    }
}

struct TestConnection {
    connection: ClientConnection<&'static str>,
    owner: RecordingOwner,
    output: Output,
    sent_bytes: u64,
    now_ns: u64,
}

impl TestConnection {
    fn new(config: ConnectionConfig) -> Self {
        let target = ConnectionTarget {
            server_name: "server:1".into(),
            address: ([127, 0, 0, 1], 1).into(),
            identity: Arc::new(ClientIdentity {
                user: "alice".into(),
                real_user: None,
                is_explicit: true,
            }),
            protocol: "P".into(),
            client_id: [1; 16],
        };
        Self {
            connection: ClientConnection::new(config.into(), target, 0),
            owner: RecordingOwner::default(),
            output: Output::new(),
            sent_bytes: 0,
            now_ns: 0,
        }
    }

    fn open(config: ConnectionConfig) -> Self {
        let mut test = Self::new(config);
        test.connect();
        assert_eq!(test.take_frames(), [(call_id::CONTEXT, None)]);
        test
    }

    fn connect(&mut self) {
        let step = self.connection.handle_connected(&mut self.output, self.now_ns);
        let Ok(ClientStep::Authenticated(outcome)) = step else { panic!("not authenticated") };
        assert_eq!(outcome.0.method, AuthMethod::Simple);
        assert_eq!(self.output.len(), PREAMBLE_BYTES);
        self.output.clear();
        self.sent_bytes += PREAMBLE_BYTES as u64;
    }

    fn submit(&mut self, call: &'static str, client_id: &[u8], call_id: i32) {
        let Self { connection, owner, output, sent_bytes, now_ns } = self;
        let ids = CallIds { client_id: ClientId::new(client_id), call_id };
        let deadline_ns = *now_ns + CALL_TIMEOUT_SECONDS * SECOND_NS;
        let transmit = &mut Transmit { output, buffered_bytes: 0, sent_bytes: *sent_bytes };
        connection.submit(Submission { ids, deadline_ns, call }, transmit, owner, *now_ns);
    }

    /// Sends the output. Returns the call ID of each frame, with the request if it is a call.
    fn take_frames(&mut self) -> Vec<(i32, Option<String>)> {
        let Self { connection, owner, output, sent_bytes, now_ns } = self;
        let transmit = &mut Transmit { output, buffered_bytes: 0, sent_bytes: *sent_bytes };
        connection.poll_transmit(transmit, owner, *now_ns);
        let bytes = std::mem::take(output).into_bytes();
        *sent_bytes += bytes.len() as u64;
        let mut input = Input::new(&bytes);
        let mut frames = Vec::new();
        while let FrameStatus::Complete(frame) = input.next_frame(usize::MAX) {
            let (header, body) = RequestHeader::decode(frame.rest()).unwrap();
            let request = (header.call_id >= 0).then(|| String::from_utf8_lossy(body).into());
            frames.push((header.call_id, request));
        }
        assert!(!input.has_remaining());
        frames
    }

    fn take_requests(&mut self) -> Vec<String> {
        self.take_frames().into_iter().filter_map(|(_, request)| request).collect()
    }

    fn take_results(&mut self) -> Vec<String> {
        std::mem::take(&mut self.owner.results)
    }

    fn respond(
        &mut self,
        client_id: &[u8],
        call_id: i32,
        result: Result<&str, RemoteException>,
    ) -> Result<(), ConnectionError> {
        let body = result.as_ref().map_or("", |body| body);
        let failure = result.as_ref().err().map(ResponseError::from);
        let mut frame = Output::new();
        ResponseHeader { client_id, failure, ..ResponseHeader::for_control_frame(call_id) }
            .encode(body.len(), &mut frame);
        frame.put_slice(body.as_bytes());
        let Self { connection, owner, output, now_ns, .. } = self;
        connection.handle_input(&mut Input::new(&frame.into_bytes()), output, owner, *now_ns)?;
        Ok(())
    }

    fn reject(&mut self, call_id: i32) {
        self.respond(&[], call_id, Err(RemoteException::new(class::RETRIABLE, "busy"))).unwrap();
    }

    fn handle_timeout(&mut self) -> Result<(), ConnectionError> {
        let Self { connection, owner, output, sent_bytes, now_ns } = self;
        let transmit = &mut Transmit { output, buffered_bytes: 0, sent_bytes: *sent_bytes };
        connection.handle_timeout(transmit, owner, *now_ns)
    }

    /// Fires the timer only at the times that `poll_timeout` requests.
    fn advance_to(&mut self, seconds: u64) -> Result<(), ConnectionError> {
        while self.connection.poll_timeout() <= seconds * SECOND_NS {
            self.now_ns = self.now_ns.max(self.connection.poll_timeout());
            self.handle_timeout()?;
        }
        self.now_ns = seconds * SECOND_NS;
        Ok(())
    }
}

fn open_default() -> TestConnection {
    TestConnection::open(ConnectionConfig::default())
}

#[test]
fn calls_are_queued_until_the_context_is_written() {
    let mut test = TestConnection::new(ConnectionConfig::default());
    test.submit("a", ALICE, 0);
    assert_eq!(test.take_frames(), []);
    test.connect();
    assert_eq!(test.take_frames(), [(call_id::CONTEXT, None), (0, Some("a".into()))]);
}

#[test]
fn connect_timeout_ends_an_unfinished_handshake() {
    let mut test = TestConnection::new(ConnectionConfig::default());
    test.advance_to(19).unwrap();
    let error = test.advance_to(20).unwrap_err();
    assert_eq!(error.to_string(), "timed out after 20s");
}

#[test]
fn responses_match_on_client_id_and_call_id() {
    let mut test = open_default();
    for (call, client_id) in [("a", ALICE), ("b", BOB), ("c", CAROL), ("d", &[])] {
        test.submit(call, client_id, 7);
    }
    assert_eq!(test.take_requests(), ["a", "b", "c", "d"]);
    for (client_id, body) in [(BOB, "B"), (&[], "D"), (CAROL, "C"), (ALICE, "A")] {
        test.respond(client_id, 7, Ok(body)).unwrap();
    }
    assert_eq!(test.take_results(), ["b: B", "d: D", "c: C", "a: A"]);
}

#[test]
fn unmatched_or_ambiguous_success_is_a_protocol_violation() {
    for (client_id, call_id) in [(CAROL, 7), (ALICE, 8), (&[], 7)] {
        let mut test = open_default();
        test.submit("a", ALICE, 7);
        test.submit("b", BOB, 7);
        let result = test.respond(client_id, call_id, Ok(""));
        assert!(matches!(result, Err(ConnectionError::BadResponse(_))), "{result:?}");
        assert!(test.take_results().is_empty());
    }
}

#[test]
fn exception_without_client_id_goes_to_the_call_that_remains() {
    let mut test = open_default();
    for (call, client_id) in [("a", ALICE), ("b", BOB), ("c", CAROL)] {
        test.submit(call, client_id, 7);
    }
    test.take_requests();
    test.reject(7);
    test.respond(CAROL, 7, Ok("C")).unwrap();
    test.submit("later", CAROL, 7);
    assert!(test.take_requests().is_empty());
    assert_eq!(test.take_results(), ["c: C"]);
    test.respond(ALICE, 7, Ok("A")).unwrap();
    assert_eq!(test.take_results(), ["a: A", "b: threw busy"]);
    assert_eq!(test.take_requests(), ["later"]);
}

#[test]
fn one_exception_for_each_candidate_fails_them_all() {
    let mut test = open_default();
    test.submit("a", ALICE, 7);
    test.submit("b", BOB, 7);
    test.reject(7);
    test.reject(7);
    let mut results = test.take_results();
    results.sort();
    assert_eq!(results, ["a: threw busy", "b: threw busy"]);
}

#[test]
fn exception_of_an_abandoned_call_does_not_fail_another() {
    let mut test = open_default();
    test.submit("a", ALICE, 7);
    test.submit("b", BOB, 7);
    test.owner.cancelled.push("a");
    test.handle_timeout().unwrap();
    test.reject(7);
    test.respond(BOB, 7, Ok("B")).unwrap();
    assert_eq!(test.take_results(), ["a: Cancelled", "b: B"]);
    assert_eq!(test.connection.abandoned_count(), 0);
}

#[test]
fn duplicate_ids_wait_without_delaying_other_calls() {
    let mut test = open_default();
    for (call, call_id) in [("first", 7), ("second", 7), ("third", 7), ("other", 8)] {
        test.submit(call, ALICE, call_id);
    }
    assert_eq!(test.take_requests(), ["first", "other"]);
    for (body, expected) in [("1", "second"), ("2", "third")] {
        test.respond(ALICE, 7, Ok(body)).unwrap();
        assert_eq!(test.take_requests(), [expected]);
    }
    assert_eq!(test.take_results(), ["first: 1", "second: 2"]);
}

#[test]
fn duplicate_of_an_abandoned_call_needs_another_connection() {
    let mut test = open_default();
    test.submit("first", ALICE, 7);
    test.submit("second", ALICE, 7);
    test.owner.cancelled.push("first");
    assert!(matches!(test.handle_timeout(), Err(ConnectionError::Idle)));
    assert_eq!(test.take_results(), ["first: Cancelled", "second: Retired"]);
}

#[test]
fn timeout_without_input_retires_the_connection() {
    let mut test = open_default();
    test.submit("a", ALICE, 0);
    test.advance_to(50).unwrap();
    test.submit("b", ALICE, 1);
    test.advance_to(CALL_TIMEOUT_SECONDS - 1).unwrap();
    assert!(test.take_results().is_empty());
    test.advance_to(CALL_TIMEOUT_SECONDS).unwrap();
    test.submit("c", ALICE, 2);
    assert!(matches!(test.respond(ALICE, 1, Ok("B")), Err(ConnectionError::Idle)));
    assert_eq!(test.take_results(), ["a: Timeout { is_sent: true }", "c: Retired", "b: B"]);
}

#[test]
fn timeout_on_a_responsive_connection_fails_only_its_call() {
    let mut test = open_default();
    test.submit("a", ALICE, 0);
    test.submit("b", ALICE, 1);
    test.advance_to(CALL_TIMEOUT_SECONDS - 1).unwrap();
    test.respond(ALICE, 1, Ok("B")).unwrap();
    test.advance_to(CALL_TIMEOUT_SECONDS).unwrap();
    test.respond(ALICE, 0, Ok("late")).unwrap();
    assert_eq!(test.take_results(), ["b: B", "a: Timeout { is_sent: true }"]);
    assert!(!test.connection.is_retired());
}

#[test]
fn abandoned_calls_are_bounded() {
    let mut test = open_default();
    test.owner.cancelled.push("a");
    for call_id in 0..=MAX_ABANDONED_CALLS as i32 {
        test.submit("a", ALICE, call_id);
        test.output.clear();
    }
    assert!(matches!(test.handle_timeout(), Err(ConnectionError::Idle)));
}

#[test]
fn busy_connection_pings_and_idle_connection_closes() {
    let mut test = open_default();
    test.submit("a", ALICE, 0);
    test.take_frames();
    test.advance_to(59).unwrap();
    assert_eq!(test.take_frames(), []);
    test.advance_to(60).unwrap();
    assert_eq!(test.take_frames(), [(call_id::PING, None)]);
    test.advance_to(65).unwrap();
    test.respond(ALICE, 0, Ok("A")).unwrap();
    test.advance_to(74).unwrap();
    assert!(matches!(test.advance_to(75), Err(ConnectionError::Idle)));
}

#[test]
fn full_send_buffer_queues_calls_and_close_reports_which_were_sent() {
    let config = ConnectionConfig {
        max_unsent_bytes: 1,
        idle_timeout: Duration::MAX,
        ..ConnectionConfig::default()
    };
    let mut test = TestConnection::open(config);
    for (call, call_id) in [("sent", 0), ("cancelled", 1), ("buffered", 2), ("queued", 3)] {
        test.submit(call, ALICE, call_id);
    }
    assert_eq!(test.take_requests(), ["sent"]);
    test.owner.cancelled.push("cancelled");
    test.handle_timeout().unwrap();
    assert_eq!((test.connection.in_flight_count(), test.connection.queued_count()), (2, 1));
    test.connection.close(&ConnectionError::Idle, test.sent_bytes, &mut test.owner);
    let expected = [
        "cancelled: Cancelled",
        "sent: closed, is_sent=true",
        "buffered: closed, is_sent=false",
        "queued: closed, is_sent=false",
    ];
    assert_eq!(test.owner.results, expected);
}

#[test]
fn fatal_response_is_a_rejection_only_if_no_call_can_have_run() {
    for (call_id, class, is_rejection) in [
        (call_id::CONTEXT, class::AUTHORIZATION, true),
        (call_id::NONE, class::STANDBY, true),
        (call_id::NONE, class::RPC_SERVER, false),
        (7, class::STANDBY, false),
    ] {
        let exception = RemoteException::new(class, "").into_fatal();
        match open_default().respond(&[], call_id, Err(exception)) {
            Err(ConnectionError::Rejected(_)) => assert!(is_rejection),
            Err(ConnectionError::Fatal(_)) => assert!(!is_rejection),
            other => panic!("{other:?}"),
        }
    }
}
