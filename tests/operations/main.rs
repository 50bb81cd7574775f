//! Operational features: configuration, scheduling, the retry cache, failover and metrics.

mod admin;
mod configuration;
mod high_availability;
mod namenodes;
mod retry_cache;
mod scheduling;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};

use ringcall::protobuf::Empty;
use ringcall::{Configuration, Engine, Method, Protocol, Server, ServerBuilder};
use ringcall_test_support::http::{get_page, send_http_request};
use ringcall_test_support::raw::{self, RawClient};
use ringcall_test_support::{TEST_TIMEOUT, io_backend, wait_until};

const PROTOCOL: &str = "org.example.Operations";

/// Creates a builder with admin pages, `methods` and the configuration `keys`.
fn create_builder(
    methods: impl IntoIterator<Item = Method>,
    keys: &[(&str, &str)],
) -> ServerBuilder {
    let protocol = Protocol::new(Engine::Protobuf, PROTOCOL, 1);
    Server::builder()
        .protocol(methods.into_iter().fold(protocol, Protocol::method))
        .io_mode(io_backend().parse().unwrap())
        .admin("127.0.0.1:0")
        .configuration(&create_configuration(keys))
}

fn create_configuration(keys: &[(&str, &str)]) -> Configuration {
    let mut conf = Configuration::new();
    for (key, value) in keys {
        conf.set(key, value).unwrap();
    }
    conf
}

/// Starts a server with a single Handler, so that calls run in the order that they are dequeued.
fn start_with_one_handler(builder: ServerBuilder) -> Server {
    builder
        .cores(ringcall_test_support::select_cores(1).parse().unwrap())
        .handlers(1)
        .start("127.0.0.1:0")
        .unwrap()
}

fn connect(server: &Server, user: &str) -> RawClient {
    RawClient::open(server.local_addr(), user, PROTOCOL)
}

fn encode_call(id: i32, method: &str) -> Vec<u8> {
    raw::call(id, PROTOCOL, method, &[])
}

/// Blocks calls until it is opened, and records the user of each call in order of arrival.
#[derive(Clone, Default)]
struct Latch {
    state: Arc<Mutex<LatchState>>,
    opened: Arc<Condvar>,
}

#[derive(Default)]
struct LatchState {
    is_open: bool,
    users: Vec<String>,
}

impl Latch {
    /// Creates the method `wait`, which blocks on this latch.
    fn create_method(&self) -> Method {
        let latch = self.clone();
        Method::queued("wait", move |call, _: Empty| {
            latch.arrive_and_wait(call.user());
            Ok(Empty {})
        })
    }

    /// Returns the number of earlier arrivals.
    fn arrive_and_wait(&self, user: &str) -> usize {
        let mut state = self.state.lock().unwrap();
        let arrival_index = state.users.len();
        state.users.push(user.into());
        drop(self.opened.wait_timeout_while(state, TEST_TIMEOUT, |state| !state.is_open));
        arrival_index
    }

    fn open(&self) {
        self.state.lock().unwrap().is_open = true;
        self.opened.notify_all();
    }

    fn users(&self) -> Vec<String> {
        self.state.lock().unwrap().users.clone()
    }

    fn wait_for_arrivals(&self, count: usize) {
        wait_until("calls to reach the latch", || self.users().len() >= count);
    }
}

/// Returns each sample of `/metrics` by its name and labels, without the `ringcall_` prefix.
fn get_metrics(server: &Server) -> BTreeMap<String, f64> {
    let (_, page) = get_page(server.admin_addr().unwrap(), "/metrics");
    let samples = page.lines().filter_map(|line| line.strip_prefix("ringcall_")?.rsplit_once(' '));
    samples.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

#[track_caller]
fn wait_for_metric(server: &Server, name: &str, value: u32) {
    wait_until(&format!("{name} to be {value}"), || get_metrics(server)[name] == f64::from(value));
}
