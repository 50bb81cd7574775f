//! A running server, as its owner holds it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;
use std::{fmt, io, thread};

use ringcall_io::IoMode;
use tokio::sync::oneshot;

use super::reload::Reloader;
use super::shutdown::Stopper;
use super::threads::ServerThreads;
use crate::server::admin::http::HttpServer;
use crate::server::admin::monitor::Monitor;

/// A running server. Dropping it stops it at once; [`Server::shutdown`] finishes its calls first.
///
/// ```
/// use std::time::Duration;
/// use ringcall::{Engine, Method, Protocol, Raw, Server};
///
/// let mirror = Protocol::new(Engine::Protobuf, "org.example.Mirror", 1)
///     .method(Method::queued("reflect", |_call, request: Raw| Ok(request)));
/// let server = Server::builder().protocol(mirror).start("127.0.0.1:0")?;
/// println!("listening on {}", server.local_addr());
/// server.shutdown(Duration::from_secs(30))?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Server {
    pub(super) address: SocketAddr,
    pub(super) io_mode: IoMode,
    pub(super) threads: ServerThreads,
    pub(super) stopper: Stopper,
    pub(super) reloader: Reloader,
    pub(super) monitor: Monitor,
    pub(super) admin: Option<HttpServer>,
}

/// Stops a server when the future that serves it is dropped.
struct StopOnDrop(Stopper);

impl Server {
    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The address of its [admin pages](crate::ServerBuilder::admin), if it has any.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|admin| admin.address)
    }

    /// The backend in use, which is never [`IoMode::Auto`].
    pub fn io_mode(&self) -> IoMode {
        self.io_mode
    }

    /// A handle for ending the server, as from a signal thread.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// A handle for changing its configuration, as on SIGHUP.
    pub fn reloader(&self) -> Reloader {
        self.reloader.clone()
    }

    /// A handle for reading its metrics and health, as from the application's own HTTP server.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Drains, as [`Stopper::drain`] does, and [waits](Self::wait).
    pub fn shutdown(self, timeout: Duration) -> io::Result<()> {
        self.stopper.drain(timeout);
        self.wait()
    }

    /// Blocks until the server has ended. It is an error if one of its threads died, or if calls
    /// were left without a response; a Handler that is still in a method then ends when that returns.
    pub fn wait(mut self) -> io::Result<()> {
        self.threads.join()
    }

    /// Serves until `signal` completes, drains for up to the
    /// [drain timeout](crate::ServerBuilder::drain_timeout), and returns what [`Self::wait`] does.
    /// It never blocks its thread, and runs on any executor. Dropping it stops the server at once.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let shutdown_signal = async {};
    /// let server = ringcall::Server::builder().start("127.0.0.1:0")?;
    /// server.serve_with_shutdown(shutdown_signal).await
    /// # }
    /// ```
    pub fn serve_with_shutdown<F: Future<Output = ()>>(
        self,
        signal: F,
    ) -> impl Future<Output = io::Result<()>> + use<F> {
        let stopper = StopOnDrop(self.stopper());
        let (sender, mut ended) = oneshot::channel();
        let waiter =
            thread::Builder::new().name("rc-wait".into()).spawn(|| _ = sender.send(self.wait()));
        async move {
            let StopOnDrop(stopper) = &{ stopper };
            waiter?;
            let mut signal = pin!(signal);
            let early_result = poll_fn(|context| match Pin::new(&mut ended).poll(context) {
                Poll::Ready(result) => Poll::Ready(Some(result)),
                Poll::Pending => signal.as_mut().poll(context).map(|()| None),
            });
            let result = match early_result.await {
                Some(result) => result,
                None => {
                    stopper.drain(stopper.drain_timeout());
                    ended.await
                }
            };
            result.map_err(io::Error::other)?
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}
