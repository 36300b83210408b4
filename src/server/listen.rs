//! Accepts connections and distributes them among the I/O threads.
//!
//! Each thread has a runtime and upstream connections of its own, so a request is handled on one core from its first
//! byte to its last. That costs far less than a work-stealing runtime's wake-ups.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::body::Body;
use futures_util::TryFutureExt;
use futures_util::future::{Either, select};
use http::{HeaderValue, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tower::ServiceExt;

use super::connection_limit::ConnectionLimit;
use super::router::{App, app};
use super::when_woken::WhenWoken;
use super::write_timeout::WriteTimeout;
use super::{Gateway, StartError, admin};

/// One thread serves tens of thousands of requests a second, so more would only cost memory.
const MAX_THREADS: usize = 8;

/// A thread gets this many connections before the next gets any, since a busy thread sleeps and wakes less.
const CONNECTIONS_TO_FILL: usize = 128;
const BACKLOG: u32 = 4096;
const MAX_HEADER_BYTES: usize = 128 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const DISCONNECT_CHECK_TIMEOUT: Duration = Duration::from_millis(100);

pub fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        Ok((listener, address))
    };
    listen().map_err(|source| StartError::Listen { address, source })
}

/// Held for as long as a connection is open.
struct Slot {
    limit: Arc<ConnectionLimit>,
    _tracked: TaskTrackerToken,
    /// The reference count tracks how many connections the thread has.
    _thread: Arc<()>,
}

pub struct Workers {
    stop: CancellationToken,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(gateway: &Arc<Gateway>, listener: TcpListener) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let (mut threads, mut inboxes) = (Vec::new(), Vec::new());
        for number in 0..crate::runtime::cpu::cores().min(MAX_THREADS) {
            let (inbox, mut connections) = mpsc::unbounded_channel::<(std::net::TcpStream, Slot)>();
            // Each thread has its own copy of the routes, so that threads do not contend for reference counts.
            let (app, gateway, stop) = (app(gateway.clone()), gateway.clone(), stop.clone());
            let work = async move {
                while let Some((stream, slot)) = connections.recv().await {
                    if let Ok(stream) = TcpStream::from_std(stream) {
                        tokio::spawn(serve(app.clone(), gateway.clone(), stream, slot));
                    }
                }
                stop.cancelled().await;
            };
            threads.push(spawn_io_thread(number, work)?);
            inboxes.push((inbox, Arc::new(())));
        }
        let (gateway, limit) = (gateway.clone(), ConnectionLimit::new());
        tokio::spawn(async move {
            loop {
                let next = async {
                    limit.wait(|| gateway.queued()).await;
                    accept(&listener).await
                };
                let Some(stream) = gateway.draining.run_until_cancelled(next).await else { return };
                let chosen =
                    inboxes.iter().min_by_key(|(_, thread)| Arc::strong_count(thread).max(CONNECTIONS_TO_FILL));
                if let (Some((inbox, thread)), Ok(stream)) = (chosen, stream.into_std()) {
                    let slot = Slot { limit: limit.clone(), _tracked: gateway.tasks.token(), _thread: thread.clone() };
                    drop(inbox.send((stream, slot)));
                }
            }
        });
        Ok(Self { stop, threads })
    }

    /// Drops whatever is still running.
    pub async fn stop(self) {
        self.stop.cancel();
        drop(tokio::task::spawn_blocking(|| self.threads.into_iter().for_each(|thread| drop(thread.join()))).await);
    }
}

fn spawn_io_thread(number: usize, work: impl Future<Output = ()> + Send + 'static) -> io::Result<JoinHandle<()>> {
    // The runtime is made once its thread exists: a failed spawn would drop it in async code, which panics.
    let (hand_over, runtime) = std::sync::mpsc::channel::<Runtime>();
    let thread = std::thread::Builder::new().name(format!("io-{number}")).spawn(move || {
        if let Ok(runtime) = runtime.recv() {
            runtime.block_on(work);
            runtime.shutdown_background();
        }
    })?;
    drop(hand_over.send(tokio::runtime::Builder::new_current_thread().enable_all().build()?));
    Ok(thread)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(stream.set_nodelay(true));
                return stream;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%error, "cannot accept connections for now; if files have run out, raise `ulimit -n`");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn http(gateway: &Gateway) -> http1::Builder {
    let mut builder = http1::Builder::new();
    let read_timeout = gateway.stack.load().config.server.read_timeout;
    builder.timer(TokioTimer::new()).header_read_timeout(read_timeout).max_header_size(MAX_HEADER_BYTES);
    // By default hyper would queue 400 KiB for each caller who reads slowly.
    builder.max_buf_size(MAX_HEADER_BYTES + (8 << 10));
    builder
}

/// A client that gave up in the backlog leaves its request buffered, and hyper would serve it before seeing the close.
async fn has_disconnected(stream: &TcpStream) -> bool {
    let first_news = tokio::time::timeout(DISCONNECT_CHECK_TIMEOUT, stream.ready(Interest::READABLE)).await;
    matches!(first_news, Ok(Ok(ready)) if ready.is_read_closed())
}

async fn serve(app: impl App, gateway: Arc<Gateway>, stream: TcpStream, slot: Slot) {
    if slot.limit.was_just_full() && has_disconnected(&stream).await {
        return;
    }
    let service = service_fn(|request: http::Request<Incoming>| {
        app.clone().oneshot(request.map(Body::new)).map_ok(|mut response| {
            // At the connection limit, disable keep-alive so that waiting clients get a turn.
            if slot.limit.is_full() {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut connection =
        std::pin::pin!(http(&gateway).serve_connection(TokioIo::new(WriteTimeout::new(stream)), service));
    let draining = std::pin::pin!(gateway.draining.cancelled());
    if let Either::Right(_) = select(connection.as_mut(), WhenWoken::new(draining)).await {
        connection.as_mut().graceful_shutdown();
        drop(connection.await);
    }
}

/// Stays up during the drain, so that `/readyz` can report the shutdown.
pub async fn serve_metrics(gateway: Arc<Gateway>, listener: TcpListener) {
    let routes = admin::probes().merge(admin::metrics_route()).with_state(gateway.clone());
    loop {
        let (stream, routes) = (accept(&listener).await, routes.clone());
        let service = service_fn(move |request| routes.clone().oneshot(request));
        tokio::spawn(http(&gateway).serve_connection(TokioIo::new(WriteTimeout::new(stream)), service));
    }
}
