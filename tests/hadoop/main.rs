//! Compatibility with Hadoop: its Java client, recorded exchanges, and its configuration parser.

mod captures;
mod configuration;
mod java_client;

use ringcall::protobuf::BytesValue;
use ringcall::{Call, Protocol, RemoteException, Server};
use ringcall_test_support::io_backend;

/// Serves `protocol` in this process, for methods that `ringcall serve` lacks.
fn start_server(protocol: Protocol) -> Server {
    let builder = Server::builder().io_mode(io_backend().parse().unwrap());
    builder.protocol(protocol).start("127.0.0.1:0").unwrap()
}

/// A method that returns a description of the call's metadata.
fn describe_caller(call: &Call, _: BytesValue) -> Result<BytesValue, RemoteException> {
    let context = call.caller_context().map(|label| (&label.context, label.signature.as_deref()));
    let description = format!(
        "{} from {}: {} #{}, retry {}, {} id bytes, context {context:?}",
        call.user(),
        call.peer().ip(),
        call.method(),
        call.id(),
        call.retry_count(),
        call.client_id().len(),
    );
    Ok(BytesValue { value: description.into() })
}
