//! A ringcall server in the test's process that records its callers, and clients for it.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex};

use ringcall::client::ClientBuilder;
use ringcall::protobuf::BytesValue;
use ringcall::security::{SecretManager, Token};
use ringcall::{Bytes, Call, Client, Error, RemoteException, Server, ServerBuilder};
use ringcall_test_support::{TEST_TIMEOUT, io_backend};
use tokio::runtime::Runtime;

use crate::{Bench, BenchProxy, BenchServer, Settings};

/// The kind of the Java programs' tokens.
pub const TOKEN_KIND: &str = "RINGCALL_DELEGATION_TOKEN";

/// `Bench` has a spawned method, so its server needs a runtime.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Service {
    pub server: Server,
    pub tokens: Arc<SecretManager>,
    callers: CallerRecorder,
}

#[derive(Clone, Default)]
struct CallerRecorder(Arc<Mutex<Vec<String>>>);

impl Bench for CallerRecorder {
    fn echo(&self, call: &Call, message: BytesValue) -> Result<BytesValue, RemoteException> {
        let via = call.real_user().map(|user| format!(" via {user}")).unwrap_or_default();
        let principal = call.principal().map(|name| format!(" {name}")).unwrap_or_default();
        self.0.lock().unwrap().push(format!(
            "{}{via} ({:?}{principal})",
            call.user(),
            call.auth_method()
        ));
        Ok(message)
    }
}

impl Service {
    pub fn start(settings: &Settings) -> Self {
        Self::start_with(settings, |builder| builder)
    }

    pub fn start_with(
        settings: &Settings,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder,
    ) -> Self {
        let tokens = Arc::new(SecretManager::new(TOKEN_KIND));
        let callers = CallerRecorder::default();
        let builder = Server::builder()
            .protocol(BenchServer::new(callers.clone()))
            .io_mode(io_backend().parse().unwrap())
            .configuration(&settings.to_configuration())
            .runtime(RUNTIME.handle().clone())
            .token_verifier(tokens.clone());
        Self { server: configure(builder).start("127.0.0.1:0").unwrap(), tokens, callers }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.local_addr()
    }

    pub fn issue_token(&self, owner: &str) -> Token {
        Token { service: self.address().to_string(), ..self.tokens.issue(owner, "", None).unwrap() }
    }

    /// Returns and clears the callers for which the handler has run.
    pub fn take_callers(&self) -> Vec<String> {
        std::mem::take(&mut self.callers.0.lock().unwrap())
    }
}

pub fn configure_client(settings: &Settings) -> ClientBuilder {
    let builder = Client::builder().configuration(&settings.to_configuration()).unwrap();
    builder
        .io_mode(io_backend().parse().unwrap())
        .timeout(TEST_TIMEOUT)
        .connect_timeout(TEST_TIMEOUT)
        .idle_timeout(TEST_TIMEOUT)
}

pub fn connect_proxy(client: ClientBuilder, address: SocketAddr) -> BenchProxy {
    BenchProxy::new(&client.connect(address).unwrap())
}

/// Returns `len` bytes that alternate between [`MARKER`] and a counter.
pub fn create_message(len: usize) -> BytesValue {
    let bytes = (0_u32..).flat_map(|index| [MARKER, &index.to_be_bytes()].concat());
    BytesValue { value: bytes.take(len).collect::<Bytes>() }
}

pub const MARKER: &[u8] = b"in the clear";

pub fn call_echo(proxy: &BenchProxy, len: usize) -> Result<(), Error> {
    let message = create_message(len);
    proxy.echo(&message).wait().map(|reply| assert!(reply == message, "the echo differs"))
}

/// The class of the exception that a new connection's first call ends in.
#[track_caller]
pub fn get_rejection_class(client: ClientBuilder, address: SocketAddr) -> String {
    get_error_class(call_echo(&connect_proxy(client, address), 20))
}

#[track_caller]
pub fn get_error_class(result: Result<(), Error>) -> String {
    let error = result.expect_err("the call was not rejected");
    assert!(!error.may_have_run(), "{error}");
    error.remote().unwrap_or_else(|| panic!("{error}")).class_name().into()
}
