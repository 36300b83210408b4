//! A reply's body, which gives its connection back when it is dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::{Connection, Pool};

/// After its last event, a stream gets this long to end before its connection is given up.
pub const CLOSING_TIME: Duration = Duration::from_secs(1);

pub struct ReplyBody {
    /// `None` once it has ended.
    body: Option<Incoming>,
    lent: Option<(Connection, Arc<Pool>)>,
    is_closing: bool,
}

impl ReplyBody {
    pub(super) fn new(body: Incoming, connection: Connection, pool: Arc<Pool>) -> Self {
        Self { body: Some(body), lent: Some((connection, pool)), is_closing: false }
    }

    /// Says that only the end of the body is still to come. An SDK hangs up before that, which would otherwise cost
    /// the next call a handshake.
    pub fn expect_end(&mut self) {
        self.is_closing = true;
    }
}

#[cfg(test)]
impl From<Incoming> for ReplyBody {
    fn from(body: Incoming) -> Self {
        Self { body: Some(body), lent: None, is_closing: false }
    }
}

impl Drop for ReplyBody {
    fn drop(&mut self) {
        let Some((Connection::Http1 { mut sender, is_forwarded }, pool)) = self.lent.take() else { return };
        if sender.is_ready() {
            return pool.put(Connection::Http1 { sender, is_forwarded });
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let rest = self.body.take().filter(|_| self.is_closing);
        runtime.spawn(async move {
            if let Some(mut rest) = rest {
                let discard = async { while let Some(Ok(_)) = rest.frame().await {} };
                let _ = tokio::time::timeout(CLOSING_TIME, discard).await;
            }
            // hyper keeps the connection if the whole reply has arrived, and closes it otherwise.
            sender.ready().await.map(|()| pool.put(Connection::Http1 { sender, is_forwarded }))
        });
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        if frame.is_none() {
            self.body = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}
