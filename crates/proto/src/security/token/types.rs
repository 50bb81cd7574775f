//! A token, and the interface through which a server verifies one.

use crate::exception::RemoteException;
use crate::security::secret::Secret;

/// Hadoop's `Token`: authenticates its holder as the token's owner, without Kerberos.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// Identifies the token and its owner, and is sent in plaintext. It is often a
    /// [`DelegationTokenIdentifier`](super::DelegationTokenIdentifier).
    pub identifier: Vec<u8>,
    /// The secret that the holder and the server share. The handshake does not transmit it.
    pub password: Secret,
    /// The token's type, such as `HDFS_DELEGATION_TOKEN`.
    pub kind: String,
    /// The server that it is for, as `address:port`. Clients select a token by this field.
    pub service: String,
}

/// Verifies tokens for a server. `SecretManager` is an implementation.
pub trait TokenVerifier: Send + Sync + 'static {
    /// Looks up the token that a client presents. The server then checks that the client knows
    /// the password. It is called once for each connection, on a thread where it may block.
    ///
    /// The error reaches the client. Give it the class [`INVALID_TOKEN`](crate::class::INVALID_TOKEN)
    /// for a permanent rejection, [`RETRIABLE`](crate::class::RETRIABLE) to make the client retry, or
    /// [`STANDBY`](crate::class::STANDBY) to make it fail over.
    fn verify(&self, identifier: &[u8]) -> Result<VerifiedToken, RemoteException>;
}

/// A [`TokenVerifier`]'s record of a valid token.
#[derive(Clone, Debug)]
pub struct VerifiedToken {
    /// The password that the client must prove that it knows.
    pub password: Secret,
    /// The user that the calls run as.
    pub owner: String,
    /// The proxy user that obtained the token for the owner, if any.
    pub real_user: Option<String>,
}
