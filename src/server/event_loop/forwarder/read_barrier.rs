//! The state of one event loop's reads from observers.

use std::rc::Rc;

use ringcall_proto::client_connection::IdGenerator;

use crate::hadoop::CLIENT_PROTOCOL;
use crate::server::gateway::forwarded_call::ForwardedCall;
use crate::server::gateway::session::ConnectionGroup;
use crate::server::gateway::state::GatewayState;

pub(super) struct ReadBarrier {
    /// The reads for the next `msync`.
    pub(super) waiting_reads: Vec<ForwardedCall>,
    /// The reads of the `msync` in flight, if there is one.
    pub(super) synchronizing_reads: Vec<ForwardedCall>,
    pub(super) group: Rc<ConnectionGroup>,
    pub(super) id_generator: IdGenerator,
    pub(super) msync_count: u64,
    /// By upstream.
    pub(super) suspension_ends_ns: Box<[u64]>,
    pub(super) last_observer_index: usize,
}

impl ReadBarrier {
    pub(super) fn new(gateway: &GatewayState) -> Self {
        let upstream_count = gateway.options.addresses.len();
        let identity = gateway.own_identity.clone();
        Self {
            waiting_reads: Vec::new(),
            synchronizing_reads: Vec::new(),
            group: ConnectionGroup::new(identity, CLIENT_PROTOCOL.into(), upstream_count).into(),
            id_generator: IdGenerator::random(),
            msync_count: 0,
            suspension_ends_ns: vec![0; upstream_count].into(),
            last_observer_index: 0,
        }
    }
}
