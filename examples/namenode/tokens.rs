//! HDFS's delegation tokens, with which a job's tasks call without Kerberos.
//!
//! They are not in the journal, so only the NameNode that issued a token knows it.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use ringcall::hadoop::hdfs::{self, GetDelegationTokenResponse, RenewDelegationTokenResponse};
use ringcall::protobuf::Empty;
use ringcall::security::{SecretManager, Token};
use ringcall::{AuthMethod, Call, RemoteException};

use crate::Answer;

pub struct Tokens(pub Arc<SecretManager>);

impl Tokens {
    pub fn new() -> Self {
        Self(Arc::new(SecretManager::new("HDFS_DELEGATION_TOKEN")))
    }

    pub fn issue(&self, call: &Call, renewer: &str) -> Answer<GetDelegationTokenResponse> {
        // As HDFS does: without security, there is no need for a token.
        if call.auth_method() == AuthMethod::Simple {
            return Ok(GetDelegationTokenResponse { token: None });
        }
        let Token { identifier, password, kind, service } = self.0.issue(
            proven_user(call)?,
            &call.shorten_principal(renewer)?,
            call.real_user(),
        )?;
        let (identifier, password) = (identifier.into(), password.expose().to_vec().into());
        Ok(GetDelegationTokenResponse {
            token: Some(hdfs::Token { identifier, password, kind, service }),
        })
    }

    pub fn renew(&self, call: &Call, token: hdfs::Token) -> Answer<RenewDelegationTokenResponse> {
        let expires = self.0.renew(&convert_token(token), proven_user(call)?)?;
        Ok(RenewDelegationTokenResponse {
            new_expiry_time: expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
                as u64,
        })
    }

    pub fn cancel(&self, call: &Call, token: hdfs::Token) -> Answer<Empty> {
        self.0.cancel(&convert_token(token), call.user()).map(|()| Empty {})
    }
}

/// Otherwise a token could keep itself alive for ever.
fn proven_user(call: &Call) -> Answer<&str> {
    match call.auth_method() {
        AuthMethod::Kerberos => Ok(call.user()),
        _ => Err(RemoteException::io("tokens are issued and renewed only under Kerberos")),
    }
}

fn convert_token(hdfs::Token { identifier, password, kind, service }: hdfs::Token) -> Token {
    Token { identifier: identifier.into(), password: Vec::from(password).into(), kind, service }
}
