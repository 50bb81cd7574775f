//! Collects a server's protocols and settings, and assembles the server.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fmt, io, mem};

use ringcall_io::IoMode;
use ringcall_io::sync::{MpscQueue, WorkerParker};
use ringcall_io::sys::clock::now_ns;
use ringcall_io::sys::cpu::{self, Cores};
use ringcall_io::waker::LoopWaker;
use ringcall_proto::config::{self, Configuration};
use ringcall_proto::security::{GroupResolver, SecurityOptions, ServerSecurity, TokenVerifier};
use ringcall_proto::wire::Raw;
use tokio::runtime::Handle;

use super::gateway::{Gateway, create_reload_hook};
use super::in_process::spawn_in_process_loop;
use super::reload::{ReloadHook, ReloadState, Reloader};
use super::server::Server;
use super::shutdown::Stopper;
use super::start_error::StartError;
use super::threads::{CoreConfig, ServerThreads};
use crate::client::{Client, ClientBuilder};
use crate::interceptor::{Interceptor, Interceptors};
use crate::server::admin::endpoints::start_admin_server;
use crate::server::admin::monitor::{HealthError, Monitor, MonitoringHooks};
use crate::server::config::options::{ServerOptions, log_ignored_keys};
use crate::server::config::reloadable::ReloadableSettings;
use crate::server::config::settings::ServerSettings;
use crate::server::dispatch::context::ExecutionContext;
use crate::server::dispatch::core::{Core, CoreSet};
use crate::server::dispatch::ha_protocol::create_ha_protocol;
use crate::server::dispatch::meta_info::create_meta_protocols;
use crate::server::dispatch::method::{Method, Protocol};
use crate::server::dispatch::reply::Reply;
use crate::server::dispatch::router::{RegistrationError, Router};
use crate::server::event_loop::listener;
use crate::server::gateway::methods::ROUTE_COUNT;
use crate::server::gateway::prober::start_probers;
use crate::server::gateway::state::{GatewayParts, GatewayState};
use crate::server::handler::priority_worker::URGENT_WORKER_COUNT;
use crate::server::limits::Limits;
use crate::server::metrics::CoreMetrics;
use crate::server::policy::flow_control::MemoryBudget;
use crate::server::policy::ha::HighAvailability;
use crate::server::policy::retry_cache::RetryCache;
use crate::server::policy::scheduler::{BackOff, FairQueue, SharedCostTable};
use crate::server::queue::call_queue::{CallProducer, create_call_queues};
use crate::server::queue::response_queue::ResponseQueue;
use crate::server::types::{ExecutionMode, Lifecycle};

const MAX_QUEUE_CAPACITY: usize = 1 << 22;

/// Sets up a [`Server`].
///
/// ```
/// use ringcall::{Engine, Method, Protocol, Raw, Server};
///
/// let mirror = Protocol::new(Engine::Protobuf, "org.example.Mirror", 1)
///     .method(Method::queued("reflect", |_call, request: Raw| Ok(request)));
/// let server = Server::builder().protocol(mirror).handlers(16).start("127.0.0.1:0")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until it is started"]
pub struct ServerBuilder {
    protocols: Vec<Protocol>,
    fallback: Option<Method>,
    interceptors: Interceptors,
    options: ServerOptions,
    conf: Configuration,
    security_options: SecurityOptions,
    reload_hooks: Vec<ReloadHook>,
    monitoring_hooks: MonitoringHooks,
    retry_cache: Option<RetryCache>,
    ha: Option<HighAvailability>,
    runtime: Option<Handle>,
    on_burst_end: Option<fn()>,
    gateway: Option<Gateway>,
}

/// What a builder has read from its configuration.
struct LoadedConfiguration {
    options: ServerOptions,
    security: ServerSecurity,
    gateway: Option<GatewayParts>,
}

impl Server {
    /// A builder with default settings and no protocol.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }
}

impl ServerBuilder {
    /// Serves a protocol.
    pub fn protocol(mut self, protocol: impl Into<Protocol>) -> Self {
        self.protocols.push(protocol.into());
        self
    }

    /// Takes the calls of every unregistered protocol, undecoded, as a [deferred](Method::deferred)
    /// method does.
    pub fn fallback(mut self, fallback: impl Fn(Raw, Reply<Raw>) + Send + Sync + 'static) -> Self {
        self.fallback = Some(Method::deferred("fallback", fallback));
        self
    }

    /// Forwards every call instead of running methods.
    #[doc(hidden)]
    pub fn gateway(mut self, gateway: Gateway) -> Self {
        self.gateway = Some(gateway);
        self
    }

    /// Runs an interceptor around every method.
    pub fn intercept(mut self, interceptor: impl Interceptor) -> Self {
        self.interceptors.push(interceptor);
        self
    }

    /// The cores to run on. By default, all that the affinity mask and the cgroup's quota allow.
    pub fn cores(mut self, cores: Cores) -> Self {
        self.options.cores = Some(cores);
        self
    }

    /// The number of Handler threads for each core: 8 by default. It limits how many of a core's
    /// queued calls can block at once.
    pub fn handlers(mut self, handlers: usize) -> Self {
        self.options.handlers = handlers;
        self
    }

    /// Pins each Handler and async runtime to the CPU of its event loop, which makes small calls
    /// cheaper. Every thread and process that a method starts then inherits that one CPU. By default
    /// they run on all of the server's cores.
    pub fn pin_handlers(mut self, pins_handlers: bool) -> Self {
        self.options.pins_handlers = pins_handlers;
        self
    }

    /// The runtime for [spawned](Method::spawned) methods and for interceptors'
    /// [lookups](crate::Lookup). By default, the one that is current in [`Self::start`].
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// The kernel interface to use: [`IoMode::Auto`] by default.
    pub fn io_mode(mut self, io_mode: IoMode) -> Self {
        self.options.io_mode = io_mode;
        self
    }

    /// How long an idle core polls before it sleeps, for a single client that calls again this soon
    /// after each response: 50 µs by default. For other clients it is at most 10 µs. Zero saves that
    /// CPU time, and adds about 10 µs of latency.
    pub fn spin(mut self, spin: Duration) -> Self {
        self.options.spin = spin;
        self
    }

    /// The limits on what clients can make the server hold.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.options.limits = limits;
        self
    }

    /// How long [`Server::serve_with_shutdown`] waits for accepted calls: 30 s by default.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.options.drain_timeout = timeout;
        self
    }

    /// Prioritizes calls by how little of the server their users take, instead of by arrival.
    pub fn fair_queue(mut self, fair_queue: FairQueue) -> Self {
        self.options.fair_queue = Some(fair_queue);
        self
    }

    /// What happens to a call that finds the queue full. By default it waits.
    pub fn back_off(mut self, back_off: BackOff) -> Self {
        self.options.back_off = back_off;
        self
    }

    /// Logs the calls that run for `threshold` or longer; with zero, those far slower than the rest.
    pub fn log_slow_calls(mut self, threshold: Duration) -> Self {
        self.options.slow_call_threshold = Some(threshold);
        self
    }

    /// Serves `/metrics`, `/jmx` and `/healthz` over HTTP, to anyone who can reach `address`.
    pub fn admin(mut self, address: impl ToString) -> Self {
        self.options.admin = Some(address.to_string());
        self
    }

    /// Appends the result of `render` to `/metrics` at each scrape. It must be in Prometheus's text
    /// format 0.0.4, which every metrics library can write, and must repeat no name of
    /// the server's metrics. This may be called more than once.
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.monitoring_hooks.metrics.push(Box::new(render));
        self
    }

    /// Runs `check` for each request of `/healthz`, which has status 503 and the error's text if
    /// it fails. It may block. This may be called more than once.
    pub fn health_check<E: fmt::Display>(
        mut self,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let check = move || check().map_err(|error| HealthError::CheckFailed(error.to_string()));
        self.monitoring_hooks.health_checks.push(Box::new(check));
        self
    }

    /// Uses this retry cache instead of one of the server's own.
    pub fn retry_cache(mut self, retry_cache: RetryCache) -> Self {
        self.retry_cache = Some(retry_cache);
        self
    }

    /// Serves `HAServiceProtocol`, and accepts only the calls that the state allows.
    pub fn high_availability(mut self, ha: &HighAvailability) -> Self {
        self.ha = Some(ha.clone());
        self
    }

    /// Admits clients with the delegation tokens that `verifier` accepts.
    pub fn token_verifier(mut self, verifier: Arc<dyn TokenVerifier>) -> Self {
        self.security_options.verifier = Some(verifier);
        self
    }

    /// Where ACLs and proxy-user rules get a user's groups. By default, from the operating system.
    pub fn group_resolver(mut self, resolver: impl GroupResolver) -> Self {
        self.security_options.resolver = Some(Arc::new(resolver));
        self
    }

    /// Calls `callback` on a background thread about a second after a core's burst of memory use
    /// has ended. A program can then have its allocator return free memory to the system.
    pub fn on_burst_end(mut self, callback: fn()) -> Self {
        self.on_burst_end = Some(callback);
        self
    }

    /// Applies Hadoop's keys and ringcall's. A key that is set overrides this builder's other
    /// methods, in whichever order they are called. For an invalid one, [`Self::start`] and
    /// [`Self::check`] return an error that contains a [`config::Error`].
    ///
    /// A second configuration is [merged](Configuration::merged) with the first. A
    /// [reload](Reloader::reload) replaces both.
    pub fn configuration(mut self, conf: &Configuration) -> Self {
        self.conf = self.conf.merged(conf);
        self
    }

    /// Takes part in each [reload](Reloader::reload). `apply` gets what `read` returned, but only if
    /// all of the new configuration is valid.
    pub fn on_reload<T: 'static>(
        mut self,
        read: impl Fn(&Configuration) -> Result<T, config::Error> + Send + Sync + 'static,
        apply: impl Fn(T) + Send + Sync + 'static,
    ) -> Self {
        let apply = Arc::new(apply);
        self.reload_hooks.push(Box::new(move |conf| {
            let value = read(conf)?;
            let apply = apply.clone();
            Ok(Box::new(move || apply(value)))
        }));
        self
    }

    /// Reads and validates the settings as [`Self::start`] would, but starts nothing. Afterwards
    /// [`Configuration::settings`] lists them.
    pub fn check(mut self, address: impl ToSocketAddrs) -> io::Result<()> {
        let addresses: Vec<_> = address.to_socket_addrs()?.collect();
        let options = self.load_configuration(self.get_key_port(&addresses))?.options;
        self.create_router().map_err(StartError::from)?;
        cpu::select_loop_cores(options.cores.as_ref()).map(drop)
    }

    /// Starts the server's threads, and returns once every core is ready. Port 0 picks a free one.
    pub fn start(self, address: impl ToSocketAddrs) -> io::Result<Server> {
        Ok(self.try_start(address)?)
    }

    /// As [`Self::start`], with an error that a program can match on.
    pub fn try_start(mut self, address: impl ToSocketAddrs) -> Result<Server, StartError> {
        let addresses: Vec<_> = address.to_socket_addrs().map_err(StartError::Listen)?.collect();
        let port = self.get_key_port(&addresses);
        let LoadedConfiguration { options, security, gateway } = self.load_configuration(port)?;
        let router = self.create_router()?;
        let runtime = self.find_runtime(&router)?;
        let has_urgent_methods = router.find_method_with(ExecutionMode::Urgent).is_some();
        let cpus = cpu::select_loop_cores(options.cores.as_ref())?;
        let mut settings = self.create_settings(&options, security, &cpus);
        let hold = gateway.as_ref().map_or(Duration::ZERO, GatewayParts::get_handshake_hold);
        settings.limits.handshake_timeout = settings.limits.handshake_timeout.saturating_add(hold);
        let settings = Arc::new(settings);
        let admin_listener = options.admin.as_deref().map(bind_admin_listener).transpose()?;
        let (listener, address) =
            listener::bind_first(&addresses, &settings.limits).map_err(StartError::Listen)?;

        let mut listener = Some(listener);
        let mut cores = Vec::new();
        let mut configs = Vec::new();
        let wakers = cpus.iter().map(|_| LoopWaker::new().map(Arc::new));
        let wakers: Vec<_> = wakers.collect::<io::Result<_>>()?;
        let gateway = gateway.map(|parts| Arc::new(GatewayState::new(parts, &wakers)));
        if let Some(gateway) = &gateway {
            start_probers(gateway, address)?.map_err(|error| StartError::Upstream(error.into()))?;
            self.reload_hooks.push(create_reload_hook(gateway.clone()));
        }
        for (index, (&cpu, waker)) in cpus.iter().zip(wakers).enumerate() {
            let (core, producer) = self.create_core(&router, &options, &settings, waker)?;
            cores.push(core);
            let runtime = runtime.clone();
            configs.push(CoreConfig { index, cpu, producer, listener: listener.take(), runtime });
        }
        let core_set = create_core_set(cores, settings.clone(), router, gateway);
        let monitor = Monitor::new(core_set.clone(), self.monitoring_hooks);
        let start_admin = |listener| {
            start_admin_server(
                listener,
                monitor.clone(),
                options.jmx_service.clone(),
                address.port(),
            )
        };
        let admin = admin_listener.map(start_admin).transpose()?;

        let mut threads =
            ServerThreads::new(core_set.clone(), cpus.into_iter().flatten().collect());
        if has_urgent_methods {
            threads.start_urgent_workers()?;
        }
        let mut io_mode = options.io_mode;
        // The Listener's core starts last, so that a server that fails to start has accepted no call.
        for config in configs.into_iter().rev() {
            let mode = if io_mode == IoMode::Epoll { IoMode::Epoll } else { options.io_mode };
            io_mode = threads.start_core(config, mode)?;
        }
        if let Some(admin) = &admin {
            tracing::info!("the admin pages are on http://{}", admin.address);
        }
        let reloader = Reloader::new(ReloadState {
            settings,
            base_options: self.options,
            initial_options: options,
            current_conf: self.conf.clone(),
            initial_conf: self.conf,
            port,
            hooks: self.reload_hooks,
        });
        Ok(Server {
            address,
            io_mode,
            threads,
            stopper: Stopper(core_set),
            reloader,
            monitor,
            admin,
        })
    }

    /// Runs the server for one client in this process, without a socket, so that a unit test can
    /// call it through generated proxies. It stops when the last clone of the client is dropped.
    ///
    /// Calls pass through the interceptors of both sides, in every execution mode; inline methods
    /// run on a Handler. There is no connection, so no authentication, ACL or failover applies.
    ///
    /// ```
    /// use ringcall::{Client, Engine, Method, Protocol, Raw, Server};
    ///
    /// let mirror = Protocol::new(Engine::Protobuf, "Mirror", 1)
    ///     .method(Method::queued("reflect", |_call, request: Raw| Ok(request)));
    /// let client = Server::builder().protocol(mirror).connect_in_process(Client::builder())?;
    /// let response = client.call_raw(Engine::Protobuf, "Mirror", 1, "reflect", Raw("hi".into()));
    /// assert_eq!(response.wait()?.0, "hi");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn connect_in_process(mut self, client: ClientBuilder) -> io::Result<Client> {
        let LoadedConfiguration { options, security, .. } = self.load_configuration(0)?;
        let router = self.create_router().map_err(StartError::from)?;
        let runtime = self.find_runtime(&router)?;
        let settings = Arc::new(self.create_settings(&options, security, &[None]));
        client.connect_transport("the in-process server", |transport| {
            let (core, producer) =
                self.create_core(&router, &options, &settings, transport.get_waker())?;
            let core_set = create_core_set(vec![core], settings, router, None);
            let config = CoreConfig { index: 0, cpu: None, producer, listener: None, runtime };
            spawn_in_process_loop(transport, core_set, config, options.io_mode)
        })
    }

    /// The port in the names of the server's keys. As in Hadoop it is the requested one, even if
    /// that is 0. The keys of a gateway's port are those of its upstream's call queue.
    fn get_key_port(&self, addresses: &[SocketAddr]) -> u16 {
        addresses.first().filter(|_| self.gateway.is_none()).map_or(0, SocketAddr::port)
    }

    fn load_configuration(&self, port: u16) -> Result<LoadedConfiguration, StartError> {
        let options = self.options.with_configuration(&self.conf, port)?;
        let load_parts = |gateway: &Gateway| gateway.load_parts(&self.conf, &options.limits);
        let (gateway, token_relay) = self.gateway.as_ref().map(load_parts).transpose()?.unzip();
        let ha_protocol = self.ha.as_ref().map(create_ha_protocol);
        let names = self.protocols.iter().chain(&ha_protocol).map(|protocol| protocol.name.clone());
        let mut security_options = SecurityOptions {
            protocols: names.collect(),
            token_relay,
            ..self.security_options.clone()
        };
        if let Some(ha) = &self.ha {
            security_options.has_ha = true;
            security_options.verifier =
                security_options.verifier.map(|verifier| ha.wrap_verifier(verifier));
        }
        let security = ServerSecurity::load(&self.conf, security_options)?;
        log_ignored_keys(&self.conf);
        Ok(LoadedConfiguration { options, security, gateway })
    }

    fn create_router(&mut self) -> Result<Router, RegistrationError> {
        if self.gateway.is_some() {
            return Router::for_gateway();
        }
        let mut protocols = mem::take(&mut self.protocols);
        protocols.extend(self.ha.as_ref().map(create_ha_protocol));
        let meta_protocols = create_meta_protocols(&protocols).into_iter();
        protocols.extend(meta_protocols.map(|protocol| protocol.in_any_state(|_| true)));
        Router::new(protocols, self.fallback.take())
    }

    /// Returns `None` if no method needs the application's runtime.
    fn find_runtime(&mut self, router: &Router) -> Result<Option<Handle>, StartError> {
        self.runtime = self.runtime.take().or_else(|| Handle::try_current().ok());
        let Some(target) = router.find_method_with(ExecutionMode::Spawned) else { return Ok(None) };
        match self.runtime.clone() {
            None => Err(StartError::MissingRuntime { method: target.to_string() }),
            runtime => Ok(runtime),
        }
    }

    fn create_core(
        &self,
        router: &Router,
        options: &ServerOptions,
        settings: &Arc<ServerSettings>,
        loop_waker: Arc<LoopWaker>,
    ) -> io::Result<(Core, CallProducer)> {
        let routes = router.create_routes(settings);
        let capacity =
            (options.handlers * settings.limits.queue_per_handler).min(MAX_QUEUE_CAPACITY);
        let fair_queue = options.fair_queue.as_ref();
        let (producer, calls) = create_call_queues(
            &fair_queue.map_or(vec![capacity], |queue| queue.divide_capacity(capacity)),
            options.handlers,
            fair_queue.is_some_and(|queue| queue.reserve_handler),
            |mode| router.find_method_with(mode).is_some(),
        )?;
        let context = Arc::new(ExecutionContext {
            settings: settings.clone(),
            calls,
            responses: ResponseQueue::new(loop_waker),
            metrics: CoreMetrics::new(if self.gateway.is_some() {
                ROUTE_COUNT
            } else {
                routes.len()
            }),
        });
        let core = Core {
            context,
            routes,
            new_connections: MpscQueue::new(),
            is_eviction_requested: AtomicBool::new(false),
        };
        Ok((core, producer))
    }

    fn create_settings(
        &mut self,
        options: &ServerOptions,
        security: ServerSecurity,
        cpus: &[Option<usize>],
    ) -> ServerSettings {
        let mut limits = options.limits.clone();
        limits.connection_queued_calls =
            limits.connection_queued_calls.max(2 * options.handlers * cpus.len());
        let is_pinned = !cpus.contains(&None);
        let create_cache = || RetryCache::new(limits.retry_cache_bytes, limits.retry_cache_expiry);
        ServerSettings {
            interceptors: mem::take(&mut self.interceptors),
            runtime: self.runtime.take(),
            security: security.into(),
            // Under a cgroup's quota, spinning would use up CPU time that calls need.
            max_spin: if is_pinned { options.spin } else { Duration::ZERO },
            handlers_per_core: options.handlers,
            shares_cpu_with_handlers: is_pinned && (options.pins_handlers || cpus.len() == 1),
            reloadable: ReloadableSettings::new(options),
            budget: MemoryBudget::new(limits.memory_bytes).into(),
            costs: (options.fair_queue.clone().filter(|_| self.gateway.is_none()))
                .map(|queue| SharedCostTable::new(queue, now_ns())),
            retry_cache: self.retry_cache.take().unwrap_or_else(create_cache),
            ha: self.ha.take(),
            on_burst_end: self.on_burst_end,
            limits,
        }
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder")
            .field("protocols", &self.protocols)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

fn bind_admin_listener(address: &str) -> Result<TcpListener, StartError> {
    TcpListener::bind(address)
        .map_err(|cause| StartError::AdminListen { address: address.to_owned(), cause })
}

fn create_core_set(
    cores: Vec<Core>,
    settings: Arc<ServerSettings>,
    router: Router,
    gateway: Option<Arc<GatewayState>>,
) -> Arc<CoreSet> {
    Arc::new(CoreSet {
        cores,
        settings,
        router,
        gateway,
        lifecycle: Lifecycle::new(),
        urgent_workers: WorkerParker::new(URGENT_WORKER_COUNT),
        connection_count: Default::default(),
        has_evicted: AtomicBool::new(false),
    })
}
