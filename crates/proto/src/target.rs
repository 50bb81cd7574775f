//! What a call names, and how its caller is labelled.

use std::fmt;

/// The method that a call names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The serialization of the request and the response.
    pub engine: Engine,
    /// The protocol's name.
    pub protocol: String,
    /// The protocol version that the client declares.
    pub version: u64,
    /// The method's name.
    pub method: String,
}

/// How a protocol's requests and responses are serialized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Engine {
    /// Hadoop's `WritableRpcEngine`.
    Writable = 1,
    /// Hadoop's `ProtobufRpcEngine2`.
    Protobuf = 2,
}

/// How the caller proved who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AuthMethod {
    /// It did not: the server takes its word.
    Simple,
    /// With a Kerberos ticket.
    Kerberos,
    /// With a delegation token.
    Token,
}

/// A label that the client puts on its calls for audit logs. Nothing vouches for it.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct CallerContext {
    /// Free text, such as a job's id.
    #[prost(string, required, tag = "1")]
    pub context: String,
    /// Opaque to the RPC layer.
    #[prost(bytes = "vec", optional, tag = "2")]
    pub signature: Option<Vec<u8>>,
}

/// The caller's position in a distributed trace: Hadoop's `RPCTraceInfoProto`. It is not verified.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct TraceInfo {
    /// The high 64 bits of the parent span's ID, from a client that uses HTrace.
    #[prost(int64, optional, tag = "1")]
    pub trace_id: Option<i64>,
    /// The low 64 bits of that ID.
    #[prost(int64, optional, tag = "2")]
    pub parent_id: Option<i64>,
    /// The parent span's context, in the encoding of the client's tracer.
    #[prost(bytes = "vec", optional, tag = "3")]
    pub span_context: Option<Vec<u8>>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.protocol, self.method)
    }
}

impl AsRef<Self> for Target {
    fn as_ref(&self) -> &Self {
        self
    }
}
