//! The forms of method declaration, and calls that match no overload.

use std::sync::Mutex;
use std::{io, thread};

use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
use ringcall::writable::{Argument, Value};
use ringcall::{Call, Engine, Error, ErrorCode, RemoteException, Reply, class};
use ringcall_test_support::{capture_stdout, example};

use crate::{connect, exception, serve, types};

#[ringcall::writable(name = "test.Modes", version = 3)]
trait Modes {
    #[writable(inline, read_only)]
    fn caller(&self, call: &Call) -> Result<String, RemoteException>;

    #[writable(idempotent)]
    async fn method_name(&self, call: &Call, prefix: String) -> Result<String, RemoteException>;

    #[writable(at_most_once)]
    fn negate(&self, request: i32) -> Result<i32, RemoteException>;

    #[writable(name = "negate", deferred, at_most_once)]
    fn negate_later(&self, value: i64, reply: Reply<i64>);

    fn open(&self, _: String) -> io::Result<()>;
}

/// The same protocol, declared with the wrong result type.
#[ringcall::writable(name = "test.Modes", version = 3)]
trait Mismatched {
    fn caller(&self) -> Result<i64, RemoteException>;
}

struct Service;

impl Modes for Service {
    fn caller(&self, call: &Call) -> Result<String, RemoteException> {
        Ok(call.user().into())
    }

    async fn method_name(&self, call: &Call, prefix: String) -> Result<String, RemoteException> {
        // Futures need not be `Send`.
        let prefix = std::rc::Rc::new(prefix);
        std::future::ready(()).await;
        Ok(format!("{prefix}{}", call.method()))
    }

    fn negate(&self, request: i32) -> Result<i32, RemoteException> {
        Ok(-request)
    }

    fn negate_later(&self, value: i64, reply: Reply<i64>) {
        thread::spawn(move || reply.send(Ok(-value)));
    }

    fn open(&self, _: String) -> io::Result<()> {
        Err(io::ErrorKind::NotFound.into())
    }
}

#[test]
fn methods_run_in_every_execution_mode() {
    let server = serve([ModesServer::new(Service).into()]);
    let modes = ModesProxy::new(&connect(server.local_addr()));
    assert_eq!(modes.caller().wait().unwrap(), "alice");
    assert_eq!(modes.method_name("is ".into()).wait().unwrap(), "is methodName");
    assert_eq!(modes.negate(1).wait().unwrap(), -1);
    assert_eq!(modes.negate_later(2).wait().unwrap(), -2);
    assert_eq!(exception(modes.open("/a".into()).wait()).class_name(), class::FILE_NOT_FOUND);
}

#[test]
fn deferred_overload_releases_its_queue_slot() {
    /// Responds only after it has received more calls than a connection may have queued.
    struct BatchingService(Mutex<Vec<Reply<i64>>>);
    const CALL_COUNT: usize = 1000;

    #[ringcall::writable(name = "test.Overloads", version = 1)]
    trait Overloads {
        fn negate(&self, value: i32) -> Result<i32, RemoteException>;

        #[writable(name = "negate", deferred)]
        fn negate_later(&self, value: i64, reply: Reply<i64>);
    }

    impl Overloads for BatchingService {
        fn negate(&self, value: i32) -> Result<i32, RemoteException> {
            Ok(-value)
        }

        fn negate_later(&self, _: i64, reply: Reply<i64>) {
            let mut pending = self.0.lock().unwrap();
            pending.push(reply);
            if pending.len() == CALL_COUNT {
                for reply in pending.drain(..) {
                    reply.send(Ok(7));
                }
            }
        }
    }

    let server = serve([OverloadsServer::new(BatchingService(Mutex::default())).into()]);
    let proxy = OverloadsProxy::new(&connect(server.local_addr()));
    assert_eq!(proxy.negate(1).wait().unwrap(), -1);
    let calls: Vec<_> = (0..CALL_COUNT).map(|_| proxy.negate_later(1)).collect();
    for call in calls {
        assert_eq!(call.wait().unwrap(), 7);
    }
}

#[test]
fn result_type_mismatch_error_names_both_classes() {
    let server = serve([ModesServer::new(Service).into()]);
    let error = MismatchedProxy::new(&connect(server.local_addr())).caller().wait().unwrap_err();
    assert!(error.to_string().contains("expected long, found java.lang.String"), "{error}");
}

fn echo(arguments: &[&str]) -> Result<Value, Error> {
    static TYPES: RemoteProtocol =
        RemoteProtocol::new(Engine::Writable, "ringcall.Types", 1, &[RemoteMethod::new("echo")]);
    let server = serve([types::protocol()]);
    let arguments = Vec::from_iter(arguments.iter().map(|text| text.parse::<Argument>().unwrap()));
    Stub::new(&connect(server.local_addr()), &TYPES).call(0, &arguments).wait()
}

#[test]
fn parsed_arguments_select_their_overloads() {
    assert_eq!(echo(&["ab", "2"]).unwrap().to_string(), "abab");
    assert_eq!(echo(&["enum:ringcall.Color.GREEN"]).unwrap().to_string(), "GREEN");
    assert_eq!(echo(&["double[]:1,2.5"]).unwrap().to_string(), "[1.0, 2.5]");
}

#[test]
fn mismatched_arguments_fail_only_their_call() {
    let mismatches: [&[&str]; 5] =
        [&[], &["1", "2"], &["IntWritable[]:1"], &["null:Text"], &["enum:ringcall.Color.RED", "1"]];
    for arguments in mismatches {
        let error = exception(echo(arguments));
        assert_eq!(error.code(), ErrorCode::Application, "{arguments:?}");
        assert!(error.message().starts_with("java.lang.NoSuchMethodException: "), "{error}");
    }
}

#[test]
fn malformed_arguments_close_the_connection() {
    for (argument, cause) in [
        ("enum:ringcall.Color.PINK", "has no constant PINK"),
        ("enum:no.Such.RED", "unknown class no.Such"),
    ] {
        let error = exception(echo(&[argument]));
        assert_eq!(error.code(), ErrorCode::FatalDeserializingRequest);
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn the_calculator_example_traces_both_sides_of_its_calls() {
    let stdout = capture_stdout(&mut example("calculator"));
    let lines = stdout.lines().map(|line| line.split(" in ").next().unwrap());
    let expected = [
        "client: before add for alice",
        "server: before add for alice",
        "server: after add: ok",
        "client: after add: ok",
        "1 + 2 = 3",
        "client: before divide for alice",
        "server: before divide for alice",
        "server: after divide: failed",
        "client: after divide: failed",
        "1 / 0 fails with java.lang.ArithmeticException: 1 / 0",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
}

#[test]
fn trait_object_serves_methods_that_return_aliases() {
    type RpcResult<T> = Result<T, RemoteException>;
    type CountResult = io::Result<i32>;
    type ListResult<T> = RpcResult<Vec<T>>;

    #[ringcall::writable(name = "test.Aliases", version = 1)]
    trait Aliases {
        fn echo(&self, text: String) -> RpcResult<String> {
            Ok(text)
        }

        fn count_bytes(&self, text: String) -> CountResult {
            Ok(text.len() as i32)
        }

        fn duplicate(&self, value: i64) -> ListResult<i64> {
            Ok(vec![value; 2])
        }
    }

    impl Aliases for Service {}

    let service: std::sync::Arc<dyn Aliases> = std::sync::Arc::new(Service);
    let server = serve([AliasesServer::shared(service).into()]);
    let proxy = AliasesProxy::new(&connect(server.local_addr()));
    assert_eq!(proxy.echo("a".into()).wait().unwrap(), "a");
    assert_eq!(proxy.count_bytes("abc".into()).wait().unwrap(), 3);
    assert_eq!(proxy.duplicate(7).wait().unwrap(), [7, 7]);
}

#[test]
fn method_can_require_a_sized_service() {
    #[ringcall::writable(name = "test.SizedOnly", version = 1)]
    trait SizedOnly {
        fn get_size(&self) -> Result<i32, RemoteException>
        where
            Self: Sized,
        {
            Ok(size_of::<Self>() as i32)
        }
    }

    impl SizedOnly for u64 {}

    let server = serve([SizedOnlyServer::new(0_u64).into()]);
    assert_eq!(SizedOnlyProxy::new(&connect(server.local_addr())).get_size().wait().unwrap(), 8);
}
