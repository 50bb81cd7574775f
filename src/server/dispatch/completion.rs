//! Gives a call its outcome: applies the size limits, runs the interceptors' `after`, charges a
//! large result, and updates the retry cache.

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::{Engine, ErrorCode, RemoteException, class};

use crate::call::Call;
use crate::error::Error;
use crate::interceptor::Payload;
use crate::server::config::settings::ServerSettings;
use crate::server::policy::flow_control::SMALL_MESSAGE_BYTES;
use crate::server::queue::server_call::{CallOutcome, ResultCharge, ServerCall};

/// The most that a successful response's header takes up, besides the client ID.
const RESPONSE_HEADER_BYTES: usize = 30;
/// Longer exception text is truncated. A Java stack trace has a few KiB.
const MAX_EXCEPTION_TEXT_BYTES: usize = 64 << 10;

/// Every call that starts passes through here once.
#[inline(always)]
pub(crate) fn complete_call(
    call: &mut ServerCall,
    result: Result<(), RemoteException>,
    settings: &ServerSettings,
) {
    let is_small =
        call.response.len() <= SMALL_MESSAGE_BYTES.min(settings.limits.response_bytes / 2);
    if result.is_ok() && is_small && call.interceptor_states.is_empty() && call.cache_key.is_none()
    {
        call.outcome = CallOutcome::Succeeded;
    } else {
        complete_call_slow_path(call, result, settings);
    }
}

#[inline(never)]
fn complete_call_slow_path(
    call: &mut ServerCall,
    result: Result<(), RemoteException>,
    settings: &ServerSettings,
) {
    let mut result = result.map_err(|exception| exception.truncate(MAX_EXCEPTION_TEXT_BYTES));
    let get_result_bytes = |call: &ServerCall, result: &Result<(), RemoteException>| match result {
        Ok(()) => call.response.len(),
        Err(exception) => exception.class_name().len() + exception.message().len(),
    };
    let bytes = get_result_bytes(call, &result);
    let limit = settings.limits.response_bytes;
    if bytes + RESPONSE_HEADER_BYTES + call.call.client_id.len() > limit {
        result = Err(call.describe_send_failure(format_args!(
            "its {bytes} bytes are over the limit of {limit} (ipc.maximum.response.length)"
        )));
    }
    if result.is_err() {
        call.response = Default::default();
    }
    if !call.interceptor_states.is_empty() {
        let ServerCall { call, interceptor_states, interruption, request, response, .. } = call;
        *interruption = None;
        let outcome = result.clone().map_err(Error::Remote);
        let request = request.as_input().rest().into();
        let response = outcome.as_ref().map(|()| Payload::from(&*response));
        settings.interceptors.complete(call, interceptor_states, request, response);
    }
    let bytes = get_result_bytes(call, &result);
    if bytes > SMALL_MESSAGE_BYTES {
        call.result_charge = Some(ResultCharge::new(&call.call, &settings.budget, bytes).into());
    }
    if let Some(key) = call.cache_key.take() {
        settings.retry_cache.complete(*key, result.as_ref().map(|()| &call.response), now_ns());
    }
    call.outcome = result.map_or_else(CallOutcome::Failed, |()| CallOutcome::Succeeded);
}

/// What Hadoop sends for an unchecked exception, which depends on the engine. The panic's own
/// message may contain secrets, so only the panic hook gets it.
#[cold]
pub(crate) fn describe_panic(call: &Call) -> RemoteException {
    let text = format!("{} panicked: see the server's log", call.target);
    match call.engine() {
        Engine::Protobuf => RemoteException::new(class::RUNTIME, text),
        Engine::Writable => RemoteException::io(format!("{}: {text}", class::RUNTIME)),
    }
}

/// Clients take this to mean that the call did not run, and try another server.
#[cold]
pub(crate) fn describe_shutdown() -> RemoteException {
    RemoteException::new(class::STANDBY, "the server is shutting down")
        .with_code(ErrorCode::RpcServer)
}
