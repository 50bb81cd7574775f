//! `ProtocolMetaInfoPB` and `VersionedProtocol`, beyond what the captures show.

use ringcall::{Bytes, ErrorCode, Protocol, RemoteException, class};
use ringcall_test_support::fields::Fields;
use ringcall_test_support::raw::{self, RawClient, Reply};

use crate::{connect, exception, serve};

mod bench {
    ringcall::include_protos!("ringcall");
}

#[ringcall::writable(name = "ringcall.Counter", version = 1)]
trait OldCounter {}

#[ringcall::writable(
    name = "ringcall.Counter",
    version = 2,
    interface = "ringcall.MethodSupport$NewerCounter"
)]
trait Counter {
    fn add(&self, a: i32, b: i32) -> Result<i32, RemoteException> {
        Ok(a + b)
    }

    fn clear(&self, _keys: Vec<String>, _tokens: Vec<Bytes>) -> Result<(), RemoteException> {
        Ok(())
    }
}

#[ringcall::writable(name = "org.apache.hadoop.ipc.VersionedProtocol", version = 0)]
trait Versioned {
    fn get_protocol_version(&self, _name: String, _version: i64) -> Result<i64, RemoteException> {
        Ok(77)
    }
}

struct Service;

impl OldCounter for Service {}
impl Counter for Service {}
impl Versioned for Service {}
impl bench::Bench for Service {}

/// Returns the protocols that `tests/java/ringcall/MethodSupport.java` queries.
pub fn protocols() -> [Protocol; 3] {
    let bench = Protocol::from(bench::BenchServer::new(Service));
    [
        CounterServer::new(Service).into(),
        OldCounterServer::new(Service).into(),
        bench.java_interface("ringcall.MethodSupport$NewerBench"),
    ]
}

fn query_meta_info(method: &str, fields: &[&str]) -> Reply {
    let server = serve(protocols());
    let query = (1..)
        .zip(fields)
        .fold(Fields::new(), |query, (number, text)| query.with_bytes(number, text));
    let call = raw::call(0, "org.apache.hadoop.ipc.ProtocolMetaInfoPB", method, &query.encode());
    RawClient::open(server.local_addr(), "alice", "ringcall.Counter").exchange(&call)
}

#[test]
fn versions_are_listed_by_engine() {
    let versions = Fields::new().with_bytes(1, "RPC_WRITABLE").with_varint(2, 1).with_varint(2, 2);
    let reply = query_meta_info("getProtocolVersions", &["ringcall.Counter"]);
    assert_eq!(reply.message(), Fields::new().with_bytes(1, versions.encode()).encode());
}

#[test]
fn signature_responses_and_errors_match_hadoop() {
    let query_meta_info = |fields: &[&str]| query_meta_info("getProtocolSignature", fields);
    assert_eq!(
        Fields::decode(query_meta_info(&["ringcall.Counter", "RPC_WRITABLE"]).message()).0.len(),
        2
    );
    assert_eq!(query_meta_info(&["ringcall.Counter", "RPC_PROTOCOL_BUFFER"]).message(), b"");
    assert_eq!(
        query_meta_info(&["no.Such", "RPC_WRITABLE"]).exception_class(),
        "java.lang.ClassNotFoundException"
    );
    assert_eq!(
        query_meta_info(&["ringcall.Counter", "SOAP"]).exception_class(),
        class::ILLEGAL_ARGUMENT
    );
    assert_eq!(query_meta_info(&["ringcall.Counter"]).exception_class(), class::INVALID_PROTOBUF);
}

#[test]
fn version_query_requires_a_writable_protocol_connection() {
    let server = serve(protocols());
    let versioned = VersionedProxy::new(&connect(server.local_addr()));
    let error = exception(versioned.get_protocol_version("ringcall.Counter".into(), 2).wait());
    assert_eq!((error.class_name(), error.code()), (class::RPC_SERVER, ErrorCode::RpcServer));
}

#[test]
fn custom_versioned_protocol_takes_precedence() {
    let server = serve([VersionedServer::new(Service).into()]);
    let versioned = VersionedProxy::new(&connect(server.local_addr()));
    assert_eq!(versioned.get_protocol_version(String::new(), 0).wait().unwrap(), 77);
}
