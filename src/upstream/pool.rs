//! The open connections of one I/O thread to one upstream.
//!
//! hyper-util's pool is made for many hosts. It hashes the host and spawns a task for every call, and it queues calls
//! behind the stream limit of a single HTTP/2 connection, where answers that take a minute would hold up the rest.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tower::BoxError;

use super::connect::Connector;

/// A connection closes at its second sweep unused: within the minute after which many load balancers drop it silently.
const SWEEP_EVERY: Duration = Duration::from_secs(25);
const PING_EVERY: Duration = Duration::from_secs(30);
/// The least that HTTP/2 asks a server to allow.
const STREAMS_PER_CONNECTION: usize = 100;
const STREAM_WINDOW: u32 = 1 << 20;
/// Of a request that HTTP/2 turns away unread.
const MAX_RESENDS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// Nothing was sent.
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    #[error("no reply")]
    Exchange(#[source] hyper::Error),
}

enum Connection {
    /// A proxy that `is_forwarded` requests needs their whole URL.
    Http1 { sender: http1::SendRequest<Full<Bytes>>, is_forwarded: bool },
    /// The clones of `streams` count the calls under way.
    Http2 { sender: http2::SendRequest<Full<Bytes>>, streams: Arc<()> },
}

struct Idle {
    connection: Connection,
    was_swept: bool,
}

/// The latest used is last.
pub struct Pool(Mutex<Vec<Idle>>);

impl Pool {
    pub fn start() -> Arc<Self> {
        let pool = Arc::new(Self(Mutex::default()));
        tokio::spawn(Self::sweep(Arc::downgrade(&pool)));
        pool
    }

    /// `request` has a whole URL, whose host is `host`.
    pub async fn send(
        self: &Arc<Self>,
        connector: &Connector,
        host: &HeaderValue,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<ReplyBody>, SendError> {
        let url = std::mem::take(request.uri_mut());
        let mut resends = 0..MAX_RESENDS;
        loop {
            let (mut connection, is_reused) = match self.take() {
                Some(connection) => (connection, true),
                None => (Box::pin(self.open(connector, &url)).await.map_err(SendError::Connect)?, false),
            };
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
                Ok(response) => {
                    return Ok(response.map(|body| ReplyBody { body, lent: Some((connection, self.clone())) }));
                }
                // The upstream may close an idle connection just as it is taken.
                Err(mut error) => {
                    error.take_message().filter(|_| is_reused).ok_or_else(|| SendError::Exchange(error.into_error()))?
                }
            };
        }
    }

    fn take(&self) -> Option<Connection> {
        let mut idle = self.0.lock();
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

    async fn open(&self, connector: &Connector, url: &Uri) -> Result<Connection, BoxError> {
        let link = connector.connect(url.clone()).await?;
        if !link.io.connected().is_negotiated_h2() {
            let (sender, driver) = http1::handshake(link.io).await?;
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
        self.0.lock().push(Idle { connection, was_swept: false });
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.0.lock().retain_mut(|idle| !std::mem::replace(&mut idle.was_swept, true));
        }
    }
}

/// A server that retires a connection, as nginx does after every 1,000 calls, vouches that it never read the later ones.
fn was_turned_away(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}

/// A reply's body. Dropped, it gives its connection back, if that can be used again.
pub struct ReplyBody {
    body: Incoming,
    lent: Option<(Connection, Arc<Pool>)>,
}

#[cfg(test)]
impl From<Incoming> for ReplyBody {
    fn from(body: Incoming) -> Self {
        Self { body, lent: None }
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        let Some((Connection::Http1 { mut sender, is_forwarded }, pool)) = self.lent.take() else { return };
        if sender.is_ready() {
            pool.put(Connection::Http1 { sender, is_forwarded });
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // hyper keeps the connection if the rest of the reply has arrived, and closes it otherwise.
            runtime.spawn(async move {
                sender.ready().await.map(|()| pool.put(Connection::Http1 { sender, is_forwarded }))
            });
        }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::upstream::Upstream;

    const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

    async fn upstream() -> (Upstream, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (Upstream::new(crate::config::from_text("", None, Some(url)).unwrap().upstreams.remove(0), None), listener)
    }

    /// One call, answered on `socket` or else on a new connection.
    async fn call(
        (upstream, listener): &(Upstream, TcpListener),
        socket: Option<TcpStream>,
        reply: &str,
    ) -> (ReplyBody, TcpStream) {
        let request = Request::get(upstream.settings.url.join(false, "/models", None).unwrap());
        let answer = async {
            let mut socket = match socket {
                Some(socket) => socket,
                None => listener.accept().await.unwrap().0,
            };
            let mut head = [0; 1024];
            assert!(
                socket.read(&mut head).await.unwrap() > 0 && head.starts_with(b"GET /v1/models HTTP/1.1\r\nhost: ")
            );
            socket.write_all(reply.as_bytes()).await.unwrap();
            socket
        };
        let (response, socket) = tokio::join!(upstream.send(request.body(Full::default()).unwrap()), answer);
        (response.unwrap().into_body(), socket)
    }

    async fn finish(body: ReplyBody, upstream: &Upstream) {
        assert_eq!(body.collect().await.unwrap().to_bytes(), "ok");
        while upstream.pools.get().unwrap().0.lock().is_empty() {
            tokio::task::yield_now().await;
        }
    }

    #[tokio::test]
    async fn a_connection_is_used_again_until_it_has_been_idle_too_long() {
        let ends = upstream().await;
        let (body, socket) = call(&ends, None, WHOLE).await;
        finish(body, &ends.0).await;
        let (body, mut socket) = call(&ends, Some(socket), WHOLE).await;
        finish(body, &ends.0).await;
        tokio::time::pause();
        tokio::time::sleep(SWEEP_EVERY * 2 + Duration::from_secs(1)).await;
        assert!(ends.0.pools.get().unwrap().0.lock().is_empty());
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_reply_that_is_dropped_halfway_closes_its_connection() {
        let ends = upstream().await;
        let (body, mut socket) = call(&ends, None, WHOLE.trim_end_matches('k')).await;
        drop(body);
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
        finish(call(&ends, None, WHOLE).await.0, &ends.0).await;
    }
}
