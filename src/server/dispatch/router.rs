//! Finds the method that a call names. The router is built once, and is read-only after that.

use std::sync::Arc;

use foldhash::HashMap;
use ringcall_proto::wire::{DecodeError, decode_target, encode_target, split_target};
use ringcall_proto::{Engine, ErrorCode, RemoteException, Target, class};

use super::body::{MethodBody, combine_overloads};
use super::interception::add_interceptors;
use super::method::{Method, Protocol};
use crate::server::config::settings::ServerSettings;
use crate::server::types::{ExecutionMode, MethodFlags, RouteId};

/// An error response repeats the names that the call gave, and must stay small.
const MAX_UNKNOWN_TARGET_BYTES: usize = 4 << 10;

pub(crate) struct Router {
    entries: Vec<RouteEntry>,
    /// By the target as clients encode it, so that routing parses nothing.
    protobuf: HashMap<Vec<u8>, RouteId>,
    writable: HashMap<Vec<u8>, RouteId>,
    versions: HashMap<(Engine, String), Vec<u64>>,
    has_fallback: bool,
}

struct RouteEntry {
    target: Target,
    overloads: Vec<Method>,
}

/// One core's copy of a method.
pub(crate) struct Route {
    pub(crate) target: Arc<Target>,
    pub(crate) mode: ExecutionMode,
    pub(crate) flags: MethodFlags,
    pub(crate) has_preconditions: bool,
    pub(crate) body: MethodBody,
}

pub(crate) enum Routing {
    Method(RouteId),
    Fallback(Arc<Target>),
    Rejected(RemoteException),
}

/// Why a set of protocols cannot be served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistrationError {
    /// Two protocols have the same engine, name and version.
    #[error("version {version} of protocol {name} is registered twice")]
    DuplicateProtocol {
        /// The protocol's name.
        name: String,
        /// The protocol's version.
        version: u64,
    },
    /// The name of this method or of its protocol cannot be encoded.
    #[error("the name of {0} is too long")]
    NameTooLong(String),
    /// A protobuf protocol defines this method twice.
    #[error("{0} is defined twice; only Writable methods can be overloaded")]
    DuplicateMethod(String),
    /// The overloads of this method differ in their execution mode or flags.
    #[error("the overloads of {0} must have the same execution mode and flags")]
    InconsistentOverloads(String),
}

/// The encoded target of one Reader's latest call. Consecutive calls usually name the same method,
/// and a comparison is cheaper than a hash.
#[derive(Default)]
pub(crate) struct RouteCache {
    route: Option<(Engine, RouteId)>,
    encoded_target: Vec<u8>,
}

impl RouteCache {
    const BLOCK_BYTES: usize = 16;

    /// As [`Router::route_call`], if the call names the cached method.
    #[inline(always)]
    pub(crate) fn get(&self, engine: Engine, body: &[u8]) -> Option<(RouteId, usize)> {
        let (_, route) = self.route.filter(|&(cached, _)| cached == engine)?;
        let prefix = body.get(..self.encoded_target.len())?;
        // Whole blocks, of which the last overlaps, are compared without a call to `memcmp`.
        let expected_blocks = self.encoded_target.as_chunks::<{ Self::BLOCK_BYTES }>().0;
        let is_same = expected_blocks.iter().zip(prefix.as_chunks().0).all(|(a, b)| a == b)
            && self.encoded_target.last_chunk::<{ Self::BLOCK_BYTES }>() == prefix.last_chunk();
        is_same.then_some((route, prefix.len()))
    }

    pub(crate) fn set(&mut self, engine: Engine, encoded_target: &[u8], route: RouteId) {
        if (Self::BLOCK_BYTES..1024).contains(&encoded_target.len()) {
            self.route = Some((engine, route));
            encoded_target.clone_into(&mut self.encoded_target);
        }
    }
}

impl Router {
    pub(crate) fn new(
        protocols: Vec<Protocol>,
        fallback: Option<Method>,
    ) -> Result<Self, RegistrationError> {
        let target = Target {
            engine: Engine::Protobuf,
            protocol: "unknown".into(),
            version: 0,
            method: "unknown".into(),
        };
        let mut router = Self {
            has_fallback: fallback.is_some(),
            entries: vec![RouteEntry { target, overloads: fallback.into_iter().collect() }],
            protobuf: HashMap::default(),
            writable: HashMap::default(),
            versions: HashMap::default(),
        };
        for Protocol { engine, name, version, methods, .. } in protocols {
            let versions = router.versions.entry((engine, name.clone())).or_default();
            if versions.contains(&version) {
                return Err(RegistrationError::DuplicateProtocol { name, version });
            }
            versions.push(version);
            for method in methods {
                let target =
                    Target { engine, protocol: name.clone(), version, method: method.name.clone() };
                router.add_method(target, method)?;
            }
        }
        Ok(router)
    }

    /// A router for which every valid target is a [`Routing::Fallback`].
    pub(crate) fn for_gateway() -> Result<Self, RegistrationError> {
        Ok(Self { has_fallback: true, ..Self::new(Vec::new(), None)? })
    }

    /// The first method that has this execution mode.
    pub(crate) fn find_method_with(&self, mode: ExecutionMode) -> Option<&Target> {
        let has_mode =
            |entry: &&RouteEntry| entry.overloads.iter().any(|method| method.mode == mode);
        self.entries.iter().find(has_mode).map(|entry| &entry.target)
    }

    /// A new copy of the routes, indexed by [`RouteId`].
    pub(crate) fn create_routes(&self, settings: &ServerSettings) -> Vec<Route> {
        let create_route = |RouteEntry { target, overloads }: &RouteEntry| {
            let flags = overloads.first().map_or(MethodFlags::default(), |method| method.flags);
            let body =
                combine_overloads(overloads.iter().map(|method| (method.create_body)()).collect());
            let deferred = overloads.iter().find(|method| method.mode == ExecutionMode::Deferred);
            Route {
                target: Arc::new(target.clone()),
                mode: deferred.or(overloads.first()).map_or(ExecutionMode::Queued, |m| m.mode),
                flags,
                has_preconditions: flags.at_most_once
                    || (settings.ha.is_some() && !flags.any_state),
                body: if settings.interceptors.is_empty() { body } else { add_interceptors(body) },
            }
        };
        self.entries.iter().map(create_route).collect()
    }

    /// Routes the bytes that follow a request header. Also returns the length of their target.
    pub(crate) fn route_call(&self, engine: Engine, body: &[u8]) -> (Routing, usize) {
        let encoded_target = split_target(engine, body).map_or(&[][..], |(target, _)| target);
        let routing = match self.find_route(engine, encoded_target) {
            Some(route) => Routing::Method(route),
            None if encoded_target.len() > MAX_UNKNOWN_TARGET_BYTES => {
                Routing::Rejected(RemoteException::not_run(format!(
                    "the names of the call's protocol and method have over {MAX_UNKNOWN_TARGET_BYTES} bytes"
                )))
            }
            None => self.route_slow_path(engine, body),
        };
        (routing, encoded_target.len())
    }

    fn add_method(&mut self, target: Target, method: Method) -> Result<(), RegistrationError> {
        let Some(key) = encode_key(&target) else {
            return Err(RegistrationError::NameTooLong(target.to_string()));
        };
        let table = match target.engine {
            Engine::Protobuf => &mut self.protobuf,
            Engine::Writable => &mut self.writable,
        };
        let route = *table.entry(key).or_insert(self.entries.len());
        let Some(RouteEntry { overloads, .. }) = self.entries.get_mut(route) else {
            self.entries.push(RouteEntry { target, overloads: vec![method] });
            return Ok(());
        };
        if target.engine == Engine::Protobuf {
            return Err(RegistrationError::DuplicateMethod(target.to_string()));
        }
        // Queued and deferred overloads can share a route, because both start on a Handler.
        let get_signature = |method: &Method| match method.mode {
            ExecutionMode::Deferred => (ExecutionMode::Queued, method.flags),
            mode => (mode, method.flags),
        };
        if get_signature(&overloads[0]) != get_signature(&method) {
            return Err(RegistrationError::InconsistentOverloads(target.to_string()));
        }
        overloads.push(method);
        Ok(())
    }

    fn find_route(&self, engine: Engine, key: &[u8]) -> Option<RouteId> {
        match engine {
            Engine::Protobuf => self.protobuf.get(key).copied(),
            Engine::Writable => self.writable.get(key).copied(),
        }
    }

    /// For a target that is unknown, malformed, or not in the canonical encoding.
    fn route_slow_path(&self, engine: Engine, body: &[u8]) -> Routing {
        let target = match decode_target(engine, body) {
            Ok(target) => target,
            Err(error) => return Routing::Rejected(describe_bad_target(engine, &error)),
        };
        if let Some(route) = encode_key(&target).and_then(|key| self.find_route(engine, &key)) {
            return Routing::Method(route);
        }
        let Target { protocol, version, .. } = &target;
        Routing::Rejected(match (self.versions.get(&(engine, protocol.clone())), engine) {
            (Some(versions), _) if versions.contains(version) => {
                RemoteException::no_such_method(&target)
            }
            (Some(versions), _) => {
                let text = format!(
                    "the client has version {version} of {protocol}, the server {versions:?}"
                );
                RemoteException::new(class::VERSION_MISMATCH, text)
                    .with_code(ErrorCode::RpcVersionMismatch)
            }
            _ if self.has_fallback => return Routing::Fallback(Arc::new(target)),
            (None, Engine::Protobuf) => RemoteException::new(
                class::NO_SUCH_PROTOCOL,
                format!("Unknown protocol: {protocol}"),
            )
            .with_code(ErrorCode::NoSuchProtocol),
            (None, Engine::Writable) => {
                RemoteException::not_run(format!("Unknown protocol: {protocol}"))
            }
        })
    }
}

fn encode_key(target: &Target) -> Option<Vec<u8>> {
    encode_target(target.engine, &target.protocol, target.version, &target.method).ok()
}

fn describe_bad_target(engine: Engine, error: &DecodeError) -> RemoteException {
    let text = format!("cannot read the call's protocol and method: {error}");
    match (engine, error) {
        (Engine::Writable, DecodeError::Malformed(_)) => {
            RemoteException::protocol_violation(ErrorCode::FatalDeserializingRequest, text)
        }
        _ => RemoteException::not_run(text),
    }
}
