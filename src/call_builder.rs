//! Creates a [`Call`] without a server, for unit tests of methods and interceptors.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::security::Caller;
use ringcall_proto::{AuthMethod, CallerContext, Engine, Target, TraceInfo};

use crate::call::{Annotations, Call, ConnectionInfo};

/// Builds a [`Call`] for a test. By default it is an unauthenticated protobuf call from
/// `127.0.0.1:0`, whose user, protocol and method have empty names.
#[derive(Debug)]
#[must_use = "a builder does nothing until it is built"]
pub struct CallBuilder {
    caller: Caller,
    target: Target,
    annotations: Annotations,
    id: i32,
    retry_count: i32,
    client_id: Vec<u8>,
    is_disconnected: bool,
}

impl Call {
    /// A builder of a call that belongs to no server, for tests.
    pub fn builder() -> CallBuilder {
        CallBuilder {
            caller: Caller {
                user: String::new(),
                real_user: None,
                auth_method: AuthMethod::Simple,
                peer: (Ipv4Addr::LOCALHOST, 0).into(),
                protocol: None,
                authorization: None,
                policy: None,
            },
            target: Target {
                engine: Engine::Protobuf,
                protocol: String::new(),
                version: 1,
                method: String::new(),
            },
            annotations: Annotations::default(),
            id: 0,
            retry_count: 0,
            client_id: vec![0; 16],
            is_disconnected: false,
        }
    }
}

impl CallBuilder {
    /// Sets [`Call::user`].
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.caller.user = user.into();
        self
    }

    /// Sets [`Call::real_user`].
    pub fn real_user(mut self, real_user: impl Into<String>) -> Self {
        self.caller.real_user = Some(real_user.into());
        self
    }

    /// Sets [`Call::principal`].
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.caller.authorization.get_or_insert_default().principal = Some(principal.into());
        self
    }

    /// Sets [`Call::auth_method`].
    pub fn auth_method(mut self, auth_method: AuthMethod) -> Self {
        self.caller.auth_method = auth_method;
        self
    }

    /// Sets [`Call::peer`].
    pub fn peer(mut self, peer: SocketAddr) -> Self {
        self.caller.peer = peer;
        self
    }

    /// Sets [`Call::engine`].
    pub fn engine(mut self, engine: Engine) -> Self {
        self.target.engine = engine;
        self
    }

    /// Sets [`Call::protocol`] and [`Call::connection_protocol`].
    pub fn protocol(mut self, protocol: impl Into<String>) -> Self {
        self.target.protocol = protocol.into();
        self.caller.protocol = Some(self.target.protocol.as_str().into());
        self
    }

    /// Sets [`Call::version`].
    pub fn version(mut self, version: u64) -> Self {
        self.target.version = version;
        self
    }

    /// Sets [`Call::method`].
    pub fn method(mut self, method: impl Into<String>) -> Self {
        self.target.method = method.into();
        self
    }

    /// Sets [`Call::id`].
    pub fn id(mut self, id: i32) -> Self {
        self.id = id;
        self
    }

    /// Sets [`Call::client_id`].
    pub fn client_id(mut self, client_id: impl Into<Vec<u8>>) -> Self {
        self.client_id = client_id.into();
        self
    }

    /// Sets [`Call::retry_count`].
    pub fn retry_count(mut self, retry_count: i32) -> Self {
        self.retry_count = retry_count;
        self
    }

    /// Sets [`Call::caller_context`].
    pub fn caller_context(mut self, context: CallerContext) -> Self {
        self.annotations.caller_context = Some(context);
        self
    }

    /// Sets [`Call::state_id`].
    pub fn state_id(mut self, state_id: i64) -> Self {
        self.annotations.state_id = Some(state_id);
        self
    }

    /// Sets [`Call::authorization_header`].
    pub fn authorization_header(mut self, header: impl Into<Vec<u8>>) -> Self {
        self.annotations.authorization = Some(header.into());
        self
    }

    /// Sets [`Call::trace_info`].
    pub fn trace_info(mut self, trace_info: TraceInfo) -> Self {
        self.annotations.trace_info = Some(trace_info);
        self
    }

    /// Adds an [extension](Call::extension), as an interceptor would.
    pub fn extension<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.annotations.extensions.insert(value);
        self
    }

    /// Makes [`Call::is_disconnected`] true.
    pub fn disconnected(mut self) -> Self {
        self.is_disconnected = true;
        self
    }

    /// Creates the call. Its [arrival time](Call::arrival_time) is now.
    pub fn build(self) -> Call {
        let connection = Arc::new(ConnectionInfo::new(self.caller));
        if self.is_disconnected {
            connection.mark_closed();
        }
        Call {
            id: self.id,
            retry_count: self.retry_count,
            client_id: self.client_id[..].into(),
            arrived_ns: now_ns(),
            annotations: Some(Box::new(self.annotations)),
            ..Call::new(connection, Arc::new(self.target))
        }
    }
}
