//! Identifies the method of a call that a gateway forwards, whatever its protocol is.

use std::sync::Arc;

use foldhash::HashMap;
use ringcall_proto::wire::split_target;
use ringcall_proto::{Engine, RemoteException, Target};

use crate::server::dispatch::router::{Router, Routing};
use crate::server::gateway::methods::create_wrapped_target;
use crate::server::gateway::state::GatewayState;
use crate::server::types::RouteId;

/// The cache is emptied when it has this many methods.
const MAX_CACHED_METHODS: usize = 1024;

/// The protocols, after `org.apache.hadoop.`, whose callers address one particular NameNode.
const SINGLE_NODE_PROTOCOLS: [&str; 10] = [
    "ha.HAServiceProtocol",
    "ha.ZKFCProtocol",
    "hdfs.protocol.ReconfigurationProtocol",
    "hdfs.server.protocol.DatanodeLifelineProtocol",
    "hdfs.server.protocol.DatanodeProtocol",
    "hdfs.server.protocol.NamenodeProtocol",
    "ipc.GenericRefreshProtocol",
    "ipc.RefreshCallQueueProtocol",
    "security.RefreshUserMappingsProtocol",
    "security.authorize.RefreshAuthorizationPolicyProtocol",
];

type CachedMethod = (RouteId, Arc<Target>);

pub(super) struct MethodCache<'a> {
    gateway: &'a GatewayState,
    router: &'a Router,
    /// For the Writable engine and the protobuf engine, by the target as clients encode it.
    tables: [HashMap<Vec<u8>, CachedMethod>; 2],
    pub(super) wrapped_target: Arc<Target>,
}

impl<'a> MethodCache<'a> {
    pub(super) fn new(gateway: &'a GatewayState, router: &'a Router) -> Self {
        let wrapped_target = create_wrapped_target().into();
        Self { gateway, router, tables: Default::default(), wrapped_target }
    }

    /// `body` is what follows the request header.
    #[inline]
    pub(super) fn find_method(&self, engine: Engine, body: &[u8]) -> Option<&CachedMethod> {
        let (encoded_target, _) = split_target(engine, body)?;
        self.tables[usize::from(engine == Engine::Protobuf)].get(encoded_target)
    }

    /// Makes [`Self::find_method`] succeed, unless the call must be rejected.
    #[cold]
    pub(super) fn add_method(
        &mut self,
        engine: Engine,
        body: &[u8],
    ) -> Result<(), RemoteException> {
        let (target, target_len) = match self.router.route_call(engine, body) {
            (Routing::Fallback(target), target_len) => (target, target_len),
            (Routing::Rejected(exception), _) => return Err(exception),
            (Routing::Method(_), _) => unreachable!("a gateway has no methods of its own"),
        };
        let hadoop_name = target.protocol.strip_prefix("org.apache.hadoop.").unwrap_or_default();
        if self.gateway.options.is_ha && SINGLE_NODE_PROTOCOLS.contains(&hadoop_name) {
            return Err(RemoteException::not_run(format!(
                "{} concerns one NameNode, and this gateway stands for a nameservice; call that \
                 NameNode directly",
                target.protocol
            )));
        }
        let table = &mut self.tables[usize::from(engine == Engine::Protobuf)];
        if table.len() == MAX_CACHED_METHODS {
            table.clear();
        }
        let route = self.gateway.methods.find_route(&target, false);
        table.insert(body[..target_len].to_vec(), (route, target));
        Ok(())
    }

    /// For when a method has been given a route.
    pub(super) fn clear(&mut self) {
        self.tables = Default::default();
    }
}
