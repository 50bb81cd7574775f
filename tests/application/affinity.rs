//! The CPU affinity that an application's code inherits.

use std::process::Command;
use std::thread;

use ringcall::{Call, Configuration, Method, Raw, ServerBuilder};
use ringcall_test_support::{capture_stdout, select_cores};

use crate::harness::{
    call_method, connect, create_builder, create_runtime, start_server, to_response,
};

fn count_cores() -> String {
    core_affinity::get_core_ids().unwrap().len().to_string()
}

/// Returns the number of cores that each kind of user code may run on, in a two-core server.
fn measure_core_counts(configure: impl FnOnce(ServerBuilder) -> ServerBuilder) -> [String; 5] {
    let methods = [
        Method::queued("handler", |_, _: Raw| to_response(count_cores())),
        Method::queued("thread", |_, _: Raw| {
            to_response(thread::spawn(count_cores).join().unwrap())
        }),
        Method::queued("process", |_, _: Raw| {
            to_response(capture_stdout(Command::new("/usr/bin/nproc").env_clear()).trim())
        }),
        Method::asynchronous("async", async |_: &Call, _: Raw| to_response(count_cores())),
        Method::asynchronous("blocking", async |_: &Call, _: Raw| {
            to_response(tokio::task::spawn_blocking(count_cores).await.unwrap())
        }),
    ];
    let runtime = create_runtime();
    let builder = create_builder(methods).cores(select_cores(2).parse().unwrap());
    let server = start_server(configure(builder), &runtime);
    let mut client = connect(&server, "alice");
    ["handler", "thread", "process", "async", "blocking"].map(|name| call_method(&mut client, name))
}

#[test]
fn user_code_has_all_server_cores_by_default() {
    assert_eq!(measure_core_counts(|builder| builder), ["2"; 5]);
}

#[test]
fn pin_handlers_restricts_user_code_to_one_core() {
    // Whether `spawn_blocking` inherits the affinity depends on the backend.
    assert_eq!(measure_core_counts(|builder| builder.pin_handlers(true))[..4], ["1"; 4]);
}

#[test]
fn pin_key_overrides_the_builder() {
    let mut conf = Configuration::default();
    conf.set("ringcall.server.pin.handlers", "false").unwrap();
    let core_counts =
        measure_core_counts(|builder| builder.pin_handlers(true).configuration(&conf));
    assert_eq!(core_counts, ["2"; 5]);
}

#[test]
fn application_threads_keep_their_affinity() {
    let expected = count_cores();
    let runtime = create_runtime();
    let method = Method::spawned("count", |_, _: Raw| async {
        let blocking_count = tokio::task::spawn_blocking(count_cores).await.unwrap();
        to_response(format!("{} {blocking_count}", count_cores()))
    });
    let server = start_server(create_builder([method]).pin_handlers(true), &runtime);
    let counts = call_method(&mut connect(&server, "alice"), "count");
    assert_eq!(counts, format!("{expected} {expected}"));
    assert_eq!(count_cores(), expected);
}
