//! Kerberos, delegation tokens, wire protection, proxy users and ACLs.
//!
//! Servers and clients read these settings from their [`Configuration`](crate::Configuration), under
//! Hadoop's keys. This module contains what a program may add: tokens, and a group resolver.
//!
//! ```
//! use std::sync::Arc;
//! use ringcall::security::SecretManager;
//! use ringcall::{Client, Configuration, Server};
//!
//! let mut conf = Configuration::new();
//! conf.set("hadoop.security.authentication", "token")?.set("hadoop.rpc.protection", "integrity")?;
//! let tokens = Arc::new(SecretManager::new("EXAMPLE_DELEGATION_TOKEN"));
//! let server = Server::builder().configuration(&conf).token_verifier(tokens.clone()).start("127.0.0.1:0")?;
//!
//! let token = tokens.issue("alice", "yarn", None)?;
//! let client = Client::builder().configuration(&conf)?.token(token).connect(server.local_addr())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod secret_manager;

pub use secret_manager::SecretManager;

pub use ringcall_proto::security::{
    DelegationTokenIdentifier, GroupResolver, Secret, Token, TokenVerifier, VerifiedToken,
};
