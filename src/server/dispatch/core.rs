//! What the threads of one core share, and what all cores share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_utils::CachePadded;
use ringcall_io::sync::{CoreQueues, HintFlag, MpscQueue, WorkerParker};
use socket2::Socket;

use super::context::ExecutionContext;
use super::router::{Route, Router};
use crate::server::config::settings::ServerSettings;
use crate::server::gateway::state::GatewayState;
use crate::server::types::{Lifecycle, Stage};

/// Other cores use it only to assign it a connection, to steal its calls, or to request an eviction.
pub(crate) struct Core {
    pub(crate) context: Arc<ExecutionContext>,
    pub(crate) routes: Vec<Route>,
    pub(crate) new_connections: MpscQueue<Socket>,
    /// The Listener cannot accept a connection, and this core is to close an idle one.
    pub(crate) is_eviction_requested: AtomicBool,
}

pub(crate) struct CoreSet {
    /// The first one's event loop is the Listener too.
    pub(crate) cores: Vec<Core>,
    pub(crate) settings: Arc<ServerSettings>,
    pub(crate) router: Router,
    /// Present if the server forwards every call.
    pub(crate) gateway: Option<Arc<GatewayState>>,
    pub(crate) lifecycle: Lifecycle,
    /// The threads for urgent calls, which serve all cores.
    pub(crate) urgent_workers: WorkerParker,
    pub(crate) connection_count: CachePadded<AtomicUsize>,
    /// A core has closed an idle connection, so the Listener may accept again.
    pub(crate) has_evicted: AtomicBool,
}

impl CoreSet {
    /// Advances the server to `stage`, and wakes every thread that must act on it.
    pub(crate) fn advance_to(&self, stage: Stage) {
        tracing::debug!(?stage, "the server advances");
        self.lifecycle.advance_to(stage);
        for core in &self.cores {
            core.context.wake_loop();
        }
        if stage != Stage::Stopped {
            return;
        }
        // Each worker wakes the next one as it exits.
        self.urgent_workers.wake_one();
        for calls in self.cores.iter().map(|core| &core.context.calls) {
            calls.handler.workers.wake_one();
            if let Some(reserve) = &calls.handler.reserve {
                reserve.wake_one();
            }
            if let Some(waker) = &calls.async_waker {
                waker.wake();
            }
        }
    }
}

impl CoreQueues for Core {
    #[inline]
    fn workers(&self) -> &WorkerParker {
        &self.context.calls.handler.workers
    }

    fn get_eligible_reserve(&self) -> Option<&WorkerParker> {
        let queue = &self.context.calls.handler;
        queue.reserve.as_ref().filter(|_| !queue.highest_level().is_empty())
    }

    #[inline]
    fn stealable_flag(&self) -> &HintFlag {
        &self.context.calls.handler.is_stealable
    }

    #[inline]
    fn has_calls(&self) -> bool {
        !self.context.calls.handler.is_empty()
    }

    #[inline]
    fn has_responses(&self) -> bool {
        !self.context.responses.is_empty()
    }

    #[inline]
    fn is_loop_asleep(&self) -> bool {
        self.context.responses.loop_waker.sleep.is_asleep()
    }

    #[inline]
    fn wake_loop(&self) {
        self.context.wake_loop();
    }
}
