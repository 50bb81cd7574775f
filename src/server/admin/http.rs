//! The admin port's HTTP server: one GET request for each connection, on a thread of its own.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

/// A further connection evicts the oldest, so that stalled clients cannot exclude the others.
const MAX_CONNECTIONS: usize = 64;
/// The limit on the request line and the headers. A request's body is never buffered.
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// The limit on the input that is discarded after the response.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Responds to a GET request. It may block, and a panic fails only that request.
type RequestHandler = Arc<dyn Fn(&Uri) -> Response<String> + Send + Sync>;

/// Serves until it is dropped.
pub(crate) struct HttpServer {
    pub(crate) address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl HttpServer {
    pub(super) fn start(
        listener: std::net::TcpListener,
        handler: RequestHandler,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("rc-admin")
            .max_blocking_threads(MAX_CONNECTIONS)
            .build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        runtime.spawn(accept_connections(listener, handler));
        let (stop_sender, stop_receiver) = oneshot::channel();
        let thread = thread::Builder::new().name("rc-admin".into()).spawn(move || {
            _ = runtime.block_on(stop_receiver);
            // A handler that is blocked in the application's code must not delay the shutdown.
            runtime.shutdown_background();
        })?;
        Ok(Self { address, running: Some((stop_sender, thread)) })
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        if let Some((stop_sender, thread)) = self.running.take() {
            drop(stop_sender);
            _ = thread.join();
        }
    }
}

/// A response with status 200.
pub(super) fn create_response(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    let headers =
        [(CONTENT_TYPE, content_type), (ALLOW, "GET, HEAD"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

pub(super) fn create_text_response(status: StatusCode, line: &str) -> Response<String> {
    let mut response = create_response("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

async fn accept_connections(listener: TcpListener, handler: RequestHandler) {
    let mut connections = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let serving = timeout(CONNECTION_TIMEOUT, serve_connection(stream, handler.clone()));
        connections.push_back(tokio::spawn(serving).abort_handle());
    }
}

async fn serve_connection(mut stream: TcpStream, handler: RequestHandler) {
    let service = service_fn(|request| handle_request(request, handler.clone()));
    // hyper has already responded to a malformed request when it returns the error.
    _ = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(&mut stream), service)
        .await;
    // Closing with unread input would reset the connection, and could discard the response.
    _ = tokio::io::copy(&mut stream.take(MAX_DISCARDED_BYTES), &mut tokio::io::sink()).await;
}

async fn handle_request(
    request: Request<Incoming>,
    handler: RequestHandler,
) -> Result<Response<String>, Infallible> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let text = "only GET and HEAD are served";
        return Ok(create_text_response(StatusCode::METHOD_NOT_ALLOWED, text));
    }
    let uri = request.uri().clone();
    Ok(spawn_blocking(move || handler(&uri)).await.unwrap_or_else(|_| {
        let text = "the request's handler panicked: see the server's log";
        create_text_response(StatusCode::INTERNAL_SERVER_ERROR, text)
    }))
}
