//! A failure as it travels from server to client: a Java class name, a text and a code.

use std::borrow::Cow;
use std::{fmt, io};

use crate::target::{Engine, Target};

/// The Java exception classes that Hadoop's clients act on.
#[allow(missing_docs, reason = "each constant is its own description")]
pub mod class {
    pub const ACCESS_CONTROL: &str = "org.apache.hadoop.security.AccessControlException";
    pub const AUTHORIZATION: &str = "org.apache.hadoop.security.authorize.AuthorizationException";
    pub const FILE_ALREADY_EXISTS: &str = "org.apache.hadoop.fs.FileAlreadyExistsException";
    pub const FILE_NOT_FOUND: &str = "java.io.FileNotFoundException";
    pub const ILLEGAL_ARGUMENT: &str = "java.lang.IllegalArgumentException";
    pub const INVALID_PROTOBUF: &str =
        "org.apache.hadoop.thirdparty.protobuf.InvalidProtocolBufferException";
    pub const INVALID_TOKEN: &str = "org.apache.hadoop.security.token.SecretManager$InvalidToken";
    pub const IO: &str = "java.io.IOException";
    pub const IPC: &str = "org.apache.hadoop.ipc.IpcException";
    pub const NO_SUCH_METHOD: &str = "org.apache.hadoop.ipc.RpcNoSuchMethodException";
    pub const NO_SUCH_PROTOCOL: &str = "org.apache.hadoop.ipc.RpcNoSuchProtocolException";
    pub const OBSERVER_RETRY_ON_ACTIVE: &str =
        "org.apache.hadoop.ipc.ObserverRetryOnActiveException";
    pub const RETRIABLE: &str = "org.apache.hadoop.ipc.RetriableException";
    pub const RPC_SERVER: &str = "org.apache.hadoop.ipc.RpcServerException";
    pub const RUNTIME: &str = "java.lang.RuntimeException";
    pub const SASL: &str = "javax.security.sasl.SaslException";
    pub const STANDBY: &str = "org.apache.hadoop.ipc.StandbyException";
    pub const VERSION_MISMATCH: &str = "org.apache.hadoop.ipc.RPC$VersionMismatch";
}

/// Hadoop's `RpcErrorCodeProto`: which part of the server rejected the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, prost::Enumeration)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorCode {
    /// The method failed.
    Application = 1,
    /// The protocol has no such method.
    NoSuchMethod = 2,
    /// The server has no such protocol.
    NoSuchProtocol = 3,
    /// The server did not run the call.
    RpcServer = 4,
    /// The method's result could not be sent.
    SerializingResponse = 5,
    /// The server has another version of the protocol.
    RpcVersionMismatch = 6,
    /// The connection ends for some other reason.
    FatalUnknown = 10,
    /// The connection ends because the engine is unknown.
    FatalUnsupportedSerialization = 11,
    /// The connection ends because a header is invalid.
    FatalInvalidRpcHeader = 12,
    /// The connection ends because a frame cannot be read.
    FatalDeserializingRequest = 13,
    /// The connection ends because the client speaks another IPC version.
    FatalVersionMismatch = 14,
    /// The connection ends because the client may not use this server.
    FatalUnauthorized = 15,
}

/// What a failed call carries back to its caller. Java callers get a `RemoteException` too.
///
/// ```
/// use ringcall::{RemoteException, class};
///
/// let missing = RemoteException::new(class::FILE_NOT_FOUND, "/a does not exist");
/// assert_eq!(missing.to_string(), "java.io.FileNotFoundException: /a does not exist");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteException(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    class: Cow<'static, str>,
    message: String,
    code: ErrorCode,
    fatal: bool,
}

impl RemoteException {
    /// An exception of the Java class with this full name. [`class`] has the common ones.
    #[cold]
    pub fn new(class: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        let (class, message) = (class.into(), message.into());
        Self(Box::new(Details { class, message, code: ErrorCode::Application, fatal: false }))
    }

    /// A `java.io.IOException`.
    pub fn io(message: impl Into<String>) -> Self {
        Self::new(class::IO, message)
    }

    /// A `java.io.FileNotFoundException`.
    pub fn file_not_found(message: impl Into<String>) -> Self {
        Self::new(class::FILE_NOT_FOUND, message)
    }

    /// Hadoop's `FileAlreadyExistsException`.
    pub fn file_already_exists(message: impl Into<String>) -> Self {
        Self::new(class::FILE_ALREADY_EXISTS, message)
    }

    /// Hadoop's `AccessControlException`: permission is denied.
    pub fn access_control(message: impl Into<String>) -> Self {
        Self::new(class::ACCESS_CONTROL, message)
    }

    /// Hadoop's `SecretManager.InvalidToken`.
    pub fn invalid_token(message: impl Into<String>) -> Self {
        Self::new(class::INVALID_TOKEN, message)
    }

    /// A `java.lang.IllegalArgumentException`.
    pub fn illegal_argument(message: impl Into<String>) -> Self {
        Self::new(class::ILLEGAL_ARGUMENT, message)
    }

    /// Hadoop's `StandbyException`. Clients resend the call to another server, so it must have had
    /// no effect.
    pub fn standby(message: impl Into<String>) -> Self {
        Self::new(class::STANDBY, message)
    }

    /// Hadoop's `RetriableException`. Clients resend the call later, so it must have had no effect.
    pub fn retriable(message: impl Into<String>) -> Self {
        Self::new(class::RETRIABLE, message)
    }

    /// What Hadoop responds when the call's protocol lacks its method. The engines differ.
    pub fn no_such_method(call: &impl AsRef<Target>) -> Self {
        let target = call.as_ref();
        match target.engine {
            Engine::Protobuf => {
                let text = format!("protocol {} has no method {}", target.protocol, target.method);
                Self::new(class::NO_SUCH_METHOD, text).with_code(ErrorCode::NoSuchMethod)
            }
            Engine::Writable => Self::io(format!("java.lang.NoSuchMethodException: {target}")),
        }
    }

    /// The full name of the Java class.
    pub fn class_name(&self) -> &str {
        &self.0.class
    }

    /// The text. Hadoop's server appends a stack trace to it.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Which part of the server rejected the call.
    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// An `RpcServerException` for a call that the server rejects.
    #[doc(hidden)]
    pub fn not_run(message: impl Into<String>) -> Self {
        Self::new(class::RPC_SERVER, message).with_code(ErrorCode::RpcServer)
    }

    /// An `RpcServerException` that ends the connection.
    #[doc(hidden)]
    pub fn protocol_violation(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::new(class::RPC_SERVER, message).with_code(code).into_fatal()
    }

    #[doc(hidden)]
    pub fn with_code(mut self, code: ErrorCode) -> Self {
        self.0.code = code;
        self
    }

    /// Shortens a text of over `max_bytes`, and says so at its end.
    #[doc(hidden)]
    pub fn truncate(mut self, max_bytes: usize) -> Self {
        let message = &mut self.0.message;
        if message.len() > max_bytes {
            let kept = &message[..message.floor_char_boundary(max_bytes)];
            *message = format!("{kept}... (truncated from {} bytes)", message.len());
        }
        self
    }

    /// Makes the server end the connection after sending this.
    #[doc(hidden)]
    pub fn into_fatal(mut self) -> Self {
        self.0.fatal = true;
        self
    }

    #[doc(hidden)]
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }
}

impl fmt::Display for RemoteException {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.class_name(), self.message().trim_end())
    }
}

impl std::error::Error for RemoteException {}

impl From<io::Error> for RemoteException {
    fn from(error: io::Error) -> Self {
        let class = match error.kind() {
            io::ErrorKind::NotFound => class::FILE_NOT_FOUND,
            io::ErrorKind::AlreadyExists => class::FILE_ALREADY_EXISTS,
            io::ErrorKind::PermissionDenied => class::ACCESS_CONTROL,
            _ => class::IO,
        };
        Self::new(class, error.to_string())
    }
}
