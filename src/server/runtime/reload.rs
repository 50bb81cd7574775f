//! Changes the settings of a running server.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use ringcall_proto::config::{Configuration, Error};
use ringcall_proto::security::RESTART_KEYS;

use crate::server::config::options::{ServerOptions, log_ignored_keys};
use crate::server::config::settings::ServerSettings;
use crate::server::policy::scheduler::FairQueue;

/// Reads its part of a configuration, and returns a function that applies it.
pub(super) type ReloadHook =
    Box<dyn Fn(&Configuration) -> Result<Box<dyn FnOnce()>, Error> + Send + Sync>;

/// Gives a running server a new configuration, from any thread.
#[derive(Clone)]
pub struct Reloader(Arc<Mutex<ReloadState>>);

pub(super) struct ReloadState {
    pub(super) settings: Arc<ServerSettings>,
    /// The builder's options, which apply wherever a configuration sets no key.
    pub(super) base_options: ServerOptions,
    pub(super) initial_options: ServerOptions,
    pub(super) initial_conf: Configuration,
    /// The configuration of the last successful reload, or else the initial one.
    pub(super) current_conf: Configuration,
    /// The requested port, which is part of some keys' names.
    pub(super) port: u16,
    pub(super) hooks: Vec<ReloadHook>,
}

impl Reloader {
    pub(super) fn new(state: ReloadState) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    /// Applies what can change while the server runs, and logs what needs a restart. If any of the
    /// configuration is invalid, or a file that was loaded before is missing, nothing changes.
    pub fn reload(&self, conf: &Configuration) -> Result<(), Error> {
        let mut state = self.0.lock();
        conf.require_files_of(&state.current_conf)?;
        let old = &state.initial_options;
        let new = state.base_options.with_configuration(conf, state.port)?;
        let changes: Vec<_> =
            state.hooks.iter().map(|hook| hook(conf)).collect::<Result<_, _>>()?;
        let mut fixed_settings = Vec::new();
        for key in RESTART_KEYS {
            fixed_settings.push((key, conf.get::<String>(key)? == state.initial_conf.get(key)?));
        }
        // This is the last step that can fail, because it takes effect at once.
        state.settings.security.reload(conf)?;
        log_ignored_keys(conf);

        let get_structure = |queue: &FairQueue| {
            (queue.capacity_weights.clone(), queue.cost_by_time, queue.reserve_handler)
        };
        let is_same_queue = old.fair_queue.as_ref().map(get_structure)
            == new.fair_queue.as_ref().map(get_structure);
        fixed_settings.extend([
            ("ringcall.server.cores", old.cores == new.cores),
            ("ringcall.server.handlers", old.handlers == new.handlers),
            ("ringcall.server.pin.handlers", old.pins_handlers == new.pins_handlers),
            ("ringcall.server.io", old.io_mode == new.io_mode),
            ("ringcall.server.spin", old.spin == new.spin),
            ("ringcall.server.admin.address", old.admin == new.admin),
            ("ringcall.server.jmx.service", old.jmx_service == new.jmx_service),
            ("a limit", old.limits == new.limits),
            (
                "the call queue's class, levels, capacity weights, cost provider or reserve",
                is_same_queue,
            ),
        ]);
        for (name, is_unchanged) in fixed_settings {
            if !is_unchanged {
                tracing::warn!("the change to {name} needs a restart");
            }
        }

        let ServerSettings { reloadable, costs, .. } = &*state.settings;
        reloadable.apply_options(&new);
        if let (Some(costs), Some(fair_queue), true) = (costs, new.fair_queue, is_same_queue) {
            reloadable.apply_weights(&fair_queue);
            costs.reconfigure(fair_queue);
        }
        for apply_change in changes {
            apply_change();
        }
        state.current_conf = conf.clone();
        Ok(())
    }
}

impl fmt::Debug for Reloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloader").finish_non_exhaustive()
    }
}
