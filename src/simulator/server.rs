//! A loopback HTTP server with scripted responses: each step sends bytes, waits or disconnects.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;

const MAX_BODY: usize = 128 << 20;

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub steps: Vec<Step>,
}

pub enum Step {
    Send(Bytes),
    Wait(BoxFuture<'static, ()>),
    /// Breaks the connection with the body unfinished.
    Cut,
}

impl Reply {
    pub fn new(status: u16, content_type: &'static str, steps: Vec<Step>) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, headers: HeaderMap::new(), steps }.header(header::CONTENT_TYPE.as_str(), content_type)
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json", vec![Step::Send(body.to_string().into())])
    }

    pub fn stream(steps: Vec<Step>) -> Self {
        Self::new(200, "text/event-stream", steps)
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.extend(HeaderValue::from_str(value).map(|value| (header::HeaderName::from_static(name), value)));
        self
    }

    fn into_response(self) -> Response<UnsyncBoxBody<Bytes, io::Error>> {
        let body = match self.steps.as_slice() {
            [Step::Send(whole)] => Full::new(whole.clone()).map_err(|never| match never {}).boxed_unsync(),
            _ => StreamBody::new(stream::unfold(self.steps.into_iter(), next_frame)).boxed_unsync(),
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers);
        response
    }
}

async fn next_frame<S: Iterator<Item = Step>>(mut steps: S) -> Option<(io::Result<Frame<Bytes>>, S)> {
    loop {
        match steps.next()? {
            Step::Send(bytes) => return Some((Ok(Frame::data(bytes)), steps)),
            Step::Wait(event) => event.await,
            Step::Cut => {
                // hyper discards what it has not yet written when a body fails.
                tokio::time::sleep(Duration::from_millis(1)).await;
                return Some((Err(io::ErrorKind::ConnectionAborted.into()), steps));
            }
        }
    }
}

/// Serves on a free loopback port, for as long as the calling runtime runs.
pub async fn serve<H, F>(handler: H) -> io::Result<SocketAddr>
where
    H: Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Out of file descriptors, most likely, until some connection ends.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            drop(socket.set_nodelay(true));
            let handler = handler.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let handler = handler.clone();
                async move {
                    let (head, body) = request.into_parts();
                    let reply = match Limited::new(body, MAX_BODY).collect().await {
                        Ok(body) => handler(Request::from_parts(head, body.to_bytes())).await,
                        Err(error) => Reply::new(413, "text/plain", vec![Step::Send(error.to_string().into())]),
                    };
                    Ok::<_, Infallible>(reply.into_response())
                }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    Ok(address)
}
