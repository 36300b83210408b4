//! The open connections of one I/O thread to one upstream.
//!
//! hyper-util's pool is made for many hosts. It hashes the host and spawns a task for every call, and it queues calls
//! behind the stream limit of a single HTTP/2 connection, where answers that take a minute would hold up the rest.

mod body;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tower::BoxError;

use super::connect::{Connector, Link, lacks_descriptors};
use super::early_reply::ReadsEarlyReply;
pub use body::{CLOSING_TIME, ReplyBody};

/// An idle connection is closed at its second sweep, before the minute after which many load balancers drop it.
const SWEEP_EVERY: Duration = Duration::from_secs(25);
const PING_EVERY: Duration = Duration::from_secs(30);
/// The least that HTTP/2 asks a server to allow.
const STREAMS_PER_CONNECTION: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;
/// How many times a request is sent again after an HTTP/2 server turns it away unread.
const MAX_RESENDS: usize = 4;
/// hyper would let the buffer of each fast stream grow to 400 KiB. It also bounds a reply's headers.
const MAX_READ_BUFFER: usize = 64 << 10;
/// How long a call waits for another call's new connection, which it may be able to share.
const SHARED_DIAL_WAIT: Duration = Duration::from_secs(2);
/// How often to retry with no file descriptor left, since nothing signals when one is freed elsewhere.
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// Nothing was sent.
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    #[error("no reply")]
    Exchange(#[source] hyper::Error),
}

enum Connection {
    /// `is_forwarded` marks a connection to a forwarding proxy, which needs each request's whole URL.
    Http1 { sender: http1::SendRequest<Full<Bytes>>, is_forwarded: bool },
    /// The clones of `streams` count the calls under way.
    Http2 { sender: http2::SendRequest<Full<Bytes>>, streams: Arc<()> },
}

struct Idle {
    connection: Connection,
    was_swept: bool,
}

#[derive(Default)]
pub struct Pool {
    /// The latest used is last.
    idle: Mutex<Vec<Idle>>,
    returned: Notify,
    /// Held while opening a connection that may turn out to be HTTP/2.
    dialing: tokio::sync::Mutex<()>,
    was_http1: AtomicBool,
}

impl Pool {
    pub fn start() -> Arc<Self> {
        let pool = Arc::<Self>::default();
        tokio::spawn(Self::sweep(Arc::downgrade(&pool)));
        pool
    }

    /// `request` has a whole URL, whose host is `host`.
    pub async fn send(
        self: &Arc<Self>,
        connector: &Connector,
        host: &HeaderValue,
        mut request: Request<Full<Bytes>>,
        note_sent: impl Fn(bool),
    ) -> Result<Response<ReplyBody>, SendError> {
        let url = std::mem::take(request.uri_mut());
        let mut resends = 0..MAX_RESENDS;
        loop {
            note_sent(false);
            let (mut connection, is_reused) = match self.take() {
                Some(connection) => (connection, true),
                None => Box::pin(self.open(connector, &url)).await.map_err(SendError::Connect)?,
            };
            note_sent(true);
            let sent = match &mut connection {
                Connection::Http1 { sender, is_forwarded } => {
                    let path = url.path_and_query().filter(|_| !*is_forwarded);
                    *request.uri_mut() = path.map_or_else(|| url.clone(), |path| path.clone().into());
                    request.headers_mut().insert(header::HOST, host.clone());
                    sender.try_send_request(request).await
                }
                Connection::Http2 { sender, .. } => {
                    *request.uri_mut() = url.clone();
                    request.headers_mut().remove(header::HOST);
                    match sender.try_send_request(request.clone()).await {
                        Err(error) if was_turned_away(error.error()) && resends.next().is_some() => continue,
                        sent => sent,
                    }
                }
            };
            request = match sent {
                Ok(response) => return Ok(response.map(|body| ReplyBody::new(body, connection, self.clone()))),
                // The upstream may close an idle connection just as it is taken.
                Err(mut error) => {
                    error.take_message().filter(|_| is_reused).ok_or_else(|| SendError::Exchange(error.into_error()))?
                }
            };
        }
    }

    fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        for at in (0..idle.len()).rev() {
            match &idle[at].connection {
                Connection::Http1 { sender, .. } if sender.is_ready() => return Some(idle.remove(at).connection),
                Connection::Http2 { sender, streams } if sender.is_ready() => {
                    if Arc::strong_count(streams) <= STREAMS_PER_CONNECTION {
                        let shared = Connection::Http2 { sender: sender.clone(), streams: streams.clone() };
                        idle[at].was_swept = false;
                        return Some(shared);
                    }
                }
                _ => drop(idle.remove(at)),
            }
        }
        None
    }

    /// Opens a connection, unless one becomes usable meanwhile. Tells whether it was the latter.
    ///
    /// With no descriptor left, it waits for one or for a connection to come back.
    async fn open(&self, connector: &Connector, url: &Uri) -> Result<(Connection, bool), BoxError> {
        let may_share = || connector.offers_http2() && !self.was_http1.load(Relaxed);
        let mut turn = None;
        if may_share() {
            turn = timeout(SHARED_DIAL_WAIT, self.dialing.lock()).await.ok().filter(|_| may_share());
            if let Some(connection) = self.take() {
                return Ok((connection, true));
            }
        }
        let deadline = Instant::now() + connector.max_wait;
        loop {
            match connector.connect(url.clone()).await {
                Err(error) if lacks_descriptors(&*error) && Instant::now() < deadline => drop(turn.take()),
                link => return Ok((self.handshake(link?).await?, false)),
            }
            let _ = timeout(DESCRIPTOR_PAUSE, self.returned.notified()).await;
            if let Some(connection) = self.take() {
                return Ok((connection, true));
            }
        }
    }

    async fn handshake(&self, link: Link) -> Result<Connection, BoxError> {
        self.was_http1.store(!link.is_http2, Relaxed);
        if !link.is_http2 {
            let (sender, driver) =
                http1::Builder::new().max_buf_size(MAX_READ_BUFFER).handshake(ReadsEarlyReply(link.io)).await?;
            tokio::spawn(driver);
            return Ok(Connection::Http1 { sender, is_forwarded: link.is_forwarded });
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_EVERY).initial_stream_window_size(STREAM_WINDOW);
        // Room for every stream's window, or callers who stop reading would stop the others too.
        builder.initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION as u32);
        let (sender, driver) = builder.handshake(link.io).await?;
        tokio::spawn(driver);
        let streams = Arc::new(());
        self.put(Connection::Http2 { sender: sender.clone(), streams: streams.clone() });
        Ok(Connection::Http2 { sender, streams })
    }

    fn put(&self, connection: Connection) {
        self.idle.lock().push(Idle { connection, was_swept: false });
        self.returned.notify_one();
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.idle.lock().retain_mut(|idle| !std::mem::replace(&mut idle.was_swept, true));
        }
    }
}

/// Whether the server says that it never read the request, as when nginx retires a connection after 1,000 calls.
fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
