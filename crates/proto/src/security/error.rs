//! The exceptions with which a failed security check reaches the peer or the application.

use crate::exception::{ErrorCode, RemoteException, class};

/// Creates a `SaslException`: the handshake or a wrapped frame is invalid.
pub(crate) fn sasl_exception(reason: impl ToString) -> RemoteException {
    RemoteException::new(class::SASL, reason.to_string())
}

/// Creates an `AccessControlException`: the credentials are not acceptable.
pub fn access_denied(reason: impl ToString) -> RemoteException {
    RemoteException::new(class::ACCESS_CONTROL, reason.to_string())
}

/// Creates an `AuthorizationException`: an ACL or a proxy user rule rejects the caller.
pub(super) fn authorization_exception(reason: String) -> RemoteException {
    RemoteException::new(class::AUTHORIZATION, reason).with_code(ErrorCode::RpcServer)
}
