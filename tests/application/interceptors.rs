//! Extensions, lookups, spans and auditing, in every execution mode.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use ringcall::{
    Call, Error, Interceptor, Lookup, Method, Payload, Raw, RemoteException, Server, ServerBuilder,
    TraceCalls, TraceInfo, class,
};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::{raw, wait_until};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tracing::Span;

use crate::harness::{
    MODES, PROTOCOL, call_method, connect, create_builder, create_method_for_each_mode,
    create_runtime, encode_call, get_text, reset_connection, start_server, to_response,
};

/// The names of the recorders that have seen a call, each with its source.
#[derive(Clone)]
struct Labels(String);

/// Logs its methods. The caller's user name selects what its lookup does.
#[derive(Clone)]
struct Recorder {
    name: &'static str,
    events: Arc<Mutex<Vec<String>>>,
    /// Each lookup of the user `slow` takes one permit.
    permits: Arc<Semaphore>,
}

impl Recorder {
    fn new() -> Self {
        Self { name: "a", events: Arc::default(), permits: Arc::new(Semaphore::new(0)) }
    }

    fn record(&self, event: impl AsRef<str>) {
        self.events.lock().push(format!("{} {}", self.name, event.as_ref()));
    }

    fn take_events(&self) -> Vec<String> {
        mem::take(&mut self.events.lock())
    }

    fn wait_for_events(&self, count: usize) -> Vec<String> {
        wait_until("the interceptor's events", || self.events.lock().len() >= count);
        self.take_events()
    }
}

fn get_labels(call: &Call) -> String {
    call.extension().map_or_else(String::new, |Labels(labels)| labels.clone())
}

impl Interceptor for Recorder {
    type State = ();

    fn before(&self, call: &mut Call) -> Result<(), RemoteException> {
        self.record("before");
        call.insert_extension(Labels(format!("{}[{}]", get_labels(call), self.name)));
        Ok(())
    }

    fn start_lookup(&self, call: &Call, _: &mut ()) -> Option<Lookup> {
        let labels = Labels(format!("{}[lookup]", get_labels(call)));
        let user = call.user().to_owned();
        let permits = self.permits.clone();
        (user != "cached").then(|| {
            Lookup::new(async move {
                match &*user {
                    "slow" => permits.acquire().await.unwrap().forget(),
                    "unknown" => return Err(RemoteException::io("unknown user")),
                    "panic" => panic!("expected panic"),
                    _ => tokio::task::yield_now().await,
                }
                Ok(labels)
            })
        })
    }

    fn after(&self, _: &Call, (): (), outcome: Result<(), &Error>) {
        self.record(if outcome.is_ok() { "after ok" } else { "after error" });
    }
}

/// Adds `recorder`, and after it a second one named `b` that shares its log.
fn add_recorders(builder: ServerBuilder, recorder: &Recorder) -> ServerBuilder {
    builder.intercept(recorder.clone()).intercept(Recorder { name: "b", ..recorder.clone() })
}

fn start_recorded_server(runtime: &Runtime) -> (Server, Recorder) {
    let recorder = Recorder::new();
    let builder = create_builder(create_method_for_each_mode(get_labels));
    (start_server(add_recorders(builder, &recorder), runtime), recorder)
}

#[test]
fn extensions_reach_the_method_and_each_hook_runs_once() {
    let runtime = create_runtime();
    let (server, recorder) = start_recorded_server(&runtime);
    for (user, expected) in [("alice", "[a][lookup][b][lookup]"), ("cached", "[a][b]")] {
        let mut client = connect(&server, user);
        for mode in MODES {
            assert_eq!(call_method(&mut client, mode), expected, "{mode}");
            let expected_events = ["a before", "b before", "b after ok", "a after ok"];
            assert_eq!(recorder.take_events(), expected_events, "{mode}");
        }
    }
}

#[test]
fn lookups_do_not_block_other_calls() {
    let runtime = create_runtime();
    let (server, recorder) = start_recorded_server(&runtime);
    let mut slow_client = connect(&server, "slow");
    let mut other_client = connect(&server, "alice");
    for mode in MODES {
        // This is more calls than any mode has threads.
        slow_client.send(&Vec::from_iter((0..5).flat_map(|id| encode_call(id, mode))));
        assert_eq!(recorder.wait_for_events(5), ["a before"; 5]);
        assert_eq!(call_method(&mut other_client, mode), "[a][lookup][b][lookup]");
        recorder.permits.add_permits(10);
        for _ in 0..5 {
            assert_eq!(get_text(&slow_client.reply()), "[a][lookup][b][lookup]");
        }
        assert_eq!(recorder.take_events().len(), 4 + 5 * 3);
    }
}

#[test]
fn failed_lookup_skips_later_interceptors_and_the_method() {
    let runtime = create_runtime();
    let (server, recorder) = start_recorded_server(&runtime);
    for (user, expected) in [("unknown", "unknown user"), ("panic", "panicked")] {
        let mut client = connect(&server, user);
        for mode in MODES {
            let text = call_method(&mut client, mode);
            assert!(text.starts_with("error: ") && text.contains(expected), "{mode}: {text}");
            assert_eq!(recorder.take_events(), ["a before", "a after error"]);
        }
    }
}

#[test]
fn disconnection_cancels_a_lookup() {
    let runtime = create_runtime();
    let (server, recorder) = start_recorded_server(&runtime);
    for mode in MODES {
        let mut client = connect(&server, "slow");
        client.send(&encode_call(0, mode));
        assert_eq!(recorder.wait_for_events(1), ["a before"]);
        reset_connection(client);
        assert_eq!(recorder.wait_for_events(1), ["a after error"]);
    }
    server.shutdown(ringcall_test_support::TEST_TIMEOUT).unwrap();
}

#[test]
fn after_runs_for_a_call_that_is_dropped_between_its_lookup_and_its_method() {
    let runtime = create_runtime();
    let recorder = Recorder::new();
    let (call_sender, running_calls) = std::sync::mpsc::channel();
    let barrier = Arc::new(std::sync::Barrier::new(2));
    let handler_barrier = barrier.clone();
    let block = Method::queued("block", move |call, _: Raw| {
        call_sender.send(call.clone()).unwrap();
        handler_barrier.wait();
        to_response("")
    });
    let server = start_server(create_builder([block]).intercept(recorder.clone()), &runtime);
    let mut client = connect(&server, "slow");
    client.send(&[encode_call(0, "block"), encode_call(1, "block")].concat());
    assert_eq!(recorder.wait_for_events(2), ["a before"; 2]);
    recorder.permits.add_permits(2);
    let running_call: Call = running_calls.recv().unwrap();
    let monitor = server.monitor();
    wait_until("the second call to be queued", || {
        monitor.render_metrics().contains("\nringcall_call_queue_length 1\n")
    });
    reset_connection(client);
    wait_until("the server to see the reset", || running_call.is_disconnected());
    barrier.wait();
    assert_eq!(recorder.wait_for_events(2), ["a after ok", "a after error"]);
}

#[test]
fn at_most_once_method_runs_once_across_a_lookup() {
    let runtime = create_runtime();
    let recorder = Recorder::new();
    let run_count = Arc::new(AtomicUsize::new(0));
    let methods = create_method_for_each_mode(move |_| run_count.fetch_add(1, SeqCst).to_string());
    let builder = create_builder(methods.map(Method::at_most_once)).intercept(recorder.clone());
    let server = start_server(builder, &runtime);
    let mut client = connect(&server, "slow");
    for (id, mode) in (0..).zip(MODES) {
        client.send(&encode_call(id, mode).repeat(2));
        assert_eq!(recorder.wait_for_events(1), ["a before"]);
        recorder.permits.add_permits(1);
        for _ in 0..2 {
            assert_eq!(get_text(&client.reply()), id.to_string(), "{mode}");
        }
        assert_eq!(recorder.take_events(), ["a after ok"]);
    }
}

#[test]
fn lookup_without_a_live_runtime_fails_its_call() {
    let recorder = Recorder::new();
    let method = Method::queued("queued", |_, _: Raw| to_response(""));
    let server = create_builder([method]).intercept(recorder.clone()).start("127.0.0.1:0").unwrap();
    let text = call_method(&mut connect(&server, "alice"), "queued");
    assert!(text.contains("ServerBuilder::runtime"), "{text}");
    assert_eq!(recorder.take_events(), ["a before", "a after error"]);

    let (server, recorder) = start_recorded_server(&create_runtime());
    let reply = connect(&server, "alice").exchange(&encode_call(0, "queued"));
    assert_eq!(reply.exception_class(), class::STANDBY);
    assert_eq!(recorder.take_events(), ["a before", "a after error"]);
}

fn get_span_name() -> String {
    Span::current().metadata().map_or("no span", |metadata| metadata.name()).to_owned()
}

/// Logs the current span in each of its methods.
struct SpanObserver(Recorder);

impl Interceptor for SpanObserver {
    type State = ();

    fn before(&self, _: &mut Call) -> Result<(), RemoteException> {
        self.0.record(get_span_name());
        Ok(())
    }

    fn start_lookup(&self, call: &Call, _: &mut ()) -> Option<Lookup> {
        let recorder = self.0.clone();
        if call.user() == "cached" {
            recorder.record(get_span_name());
            return None;
        }
        Some(Lookup::new(async move {
            recorder.record(get_span_name());
            Ok(())
        }))
    }

    fn audit(&self, _: &Call, _: &mut (), _: Payload<'_>, _: Result<Payload<'_>, &Error>) {
        self.0.record(get_span_name());
    }

    fn after(&self, _: &Call, (): (), _: Result<(), &Error>) {
        self.0.record(get_span_name());
    }
}

#[test]
fn span_covers_the_call_in_every_mode() {
    tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
    let runtime = create_runtime();
    let recorder = Recorder::new();
    let builder = create_builder(create_method_for_each_mode(|_| get_span_name()))
        .intercept(TraceCalls)
        .intercept(SpanObserver(recorder.clone()));
    let server = start_server(builder, &runtime);
    for user in ["alice", "cached"] {
        let mut client = connect(&server, user);
        for mode in MODES {
            assert_eq!(call_method(&mut client, mode), "call", "{mode}");
            assert_eq!(recorder.take_events(), ["a call"; 4], "{mode}");
        }
    }
}

/// Logs each request and response, and then panics.
struct Auditor(Recorder);

impl Interceptor for Auditor {
    type State = ();

    fn before(&self, _: &mut Call) -> Result<(), RemoteException> {
        Ok(())
    }

    fn audit(
        &self,
        _: &Call,
        _: &mut (),
        request: Payload<'_>,
        response: Result<Payload<'_>, &Error>,
    ) {
        let Raw(request) = request.decode().unwrap();
        let response = response.map(|payload| payload.to_bytes()).map_err(|_| "error");
        self.0.record(format!("{request:?} {response:?}"));
        panic!("expected panic");
    }
}

#[test]
fn audit_sees_request_and_response_and_its_panic_changes_nothing() {
    let runtime = create_runtime();
    let recorder = Recorder::new();
    let builder = create_builder(create_method_for_each_mode(|call| call.method().to_owned()))
        .intercept(Auditor(recorder.clone()))
        .intercept(recorder.clone());
    let server = start_server(builder, &runtime);
    for mode in MODES {
        assert_eq!(call_method(&mut connect(&server, "cached"), mode), mode);
        let audit = format!(r#"a b"\x07request" Ok(b"{mode}")"#);
        assert_eq!(recorder.take_events(), ["a before", &audit, "a after ok"]);
        call_method(&mut connect(&server, "unknown"), mode);
        assert_eq!(recorder.take_events()[1], r#"a b"\x07request" Err("error")"#);
    }
}

#[test]
fn method_reads_the_trace_info_of_its_own_call() {
    let method =
        Method::inline("trace", |call, _: Raw| to_response(format!("{:?}", call.trace_info())));
    let server = create_builder([method]).start("127.0.0.1:0").unwrap();
    let mut client = connect(&server, "alice");
    let fields = Fields::new().with_varint(1, 5).with_varint(2, u64::MAX).with_bytes(3, "span");
    let decoded =
        TraceInfo { trace_id: Some(5), parent_id: Some(-1), span_context: Some("span".into()) };
    for (encoded, expected) in [(vec![0xff], None), (fields.encode(), Some(decoded))] {
        let header = raw::header(0).with_bytes(6, encoded);
        let reply =
            client.exchange(&raw::frame(&header, &raw::call_body(PROTOCOL, 1, "trace", &[])));
        assert_eq!(get_text(&reply), format!("{expected:?}"));
    }
    assert_eq!(call_method(&mut client, "trace"), "None");
}
