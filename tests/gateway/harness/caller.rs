//! Sends requests, each on a connection of its own: dropping a call hangs up.

use std::error::Error;
use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::wire::{Dialect, with};
use super::{Received, eventually, patiently};

pub const CALLER_KEY: &str = "sk-the-callers-own-key";

pub fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub address: SocketAddr,
}

impl Caller {
    pub fn request(&self, method: &str, target: &str) -> Outgoing {
        let request = Request::builder().method(method).uri(target).header("host", self.address.to_string());
        Outgoing { address: self.address, request: request.body(Bytes::new()).unwrap() }
    }

    pub fn get(&self, target: &str) -> Outgoing {
        self.request("GET", target)
    }

    pub fn post(&self, target: &str, body: impl Into<Bytes>) -> Outgoing {
        self.request("POST", target).header("content-type", "application/json").bearer(CALLER_KEY).body(body)
    }

    /// A short question for model `m`, as the dialect's SDK would send it.
    pub fn ask(&self, dialect: Dialect) -> Outgoing {
        let request = self.post(dialect.path(), r#"{"model":"m"}"#).turns([user("Hello?")]);
        if dialect != Dialect::Anthropic {
            return request;
        }
        let request = request.without("authorization").header("x-api-key", CALLER_KEY);
        request.header("anthropic-version", "2023-06-01").with(json!({"max_tokens": 100}))
    }

    pub fn chat(&self) -> Outgoing {
        self.ask(Dialect::Chat)
    }

    /// Writes `bytes` as they are, and reads until the gateway closes the connection.
    pub async fn raw(&self, bytes: &str) -> String {
        let (mut socket, mut reply) = (TcpStream::connect(self.address).await.unwrap(), String::new());
        socket.write_all(bytes.as_bytes()).await.unwrap();
        patiently("the connection to close", socket.read_to_string(&mut reply)).await.unwrap();
        reply
    }

    /// The sum of `outrigger_NAME` over the series with these labels, given as `NAME label=value …`.
    pub async fn metric(&self, query: &str) -> f64 {
        let mut words = query.split(' ');
        let name = format!("outrigger_{}", words.next().unwrap());
        let labels: Vec<_> = words.map(|pair| pair.replacen('=', "=\"", 1) + "\"").collect();
        let page = self.get("/metrics").await;
        let series = page.text().lines().filter(|line| line.split(['{', ' ']).next() == Some(&name));
        let wanted = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        wanted.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub async fn until_metric(&self, query: &str, value: u32) {
        eventually(&format!("`{query}` to be {value}"), async || self.metric(query).await == f64::from(value)).await;
    }
}

/// Awaiting it sends it and reads the whole reply.
#[derive(Clone)]
#[must_use]
pub struct Outgoing {
    address: SocketAddr,
    request: Request<Bytes>,
}

impl Outgoing {
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let value = HeaderValue::from_bytes(value.as_bytes()).unwrap();
        self.request.headers_mut().insert(HeaderName::from_static(name), value);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.request.headers_mut().remove(name);
        self
    }

    pub fn bearer(self, key: &str) -> Self {
        self.header("authorization", &format!("Bearer {key}"))
    }

    pub fn keyed(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    pub fn agent(self, name: &str) -> Self {
        self.header("x-outrigger-agent", name)
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        *self.request.body_mut() = body.into();
        self
    }

    pub fn bytes(&self) -> Bytes {
        self.request.body().clone()
    }

    /// Adds or replaces members of the body.
    pub fn with(self, members: Value) -> Self {
        let body = with(&serde_json::from_slice(self.request.body()).unwrap(), members);
        self.body(body.to_string())
    }

    pub fn model(self, name: &str) -> Self {
        self.with(json!({"model": name}))
    }

    pub fn streamed(self, stream: bool) -> Self {
        self.with(json!({"stream": stream}))
    }

    pub fn turns(self, turns: impl IntoIterator<Item = Value>) -> Self {
        let name = if self.dialect() == Dialect::Responses { "input" } else { "messages" };
        self.with(json!({name: Value::from_iter(turns)}))
    }

    fn dialect(&self) -> Dialect {
        Dialect::of(self.request.uri().path()).unwrap_or(Dialect::Chat)
    }

    /// Sends it now, for the test to await or drop later.
    pub fn spawn(self) -> AbortOnDropHandle<Received> {
        AbortOnDropHandle::new(tokio::spawn(self.into_future()))
    }

    /// Returns once the reply's headers have come.
    pub async fn open(self) -> Open {
        self.try_open().await.unwrap()
    }

    pub async fn try_open(self) -> Result<Open, Box<dyn Error + Send + Sync>> {
        let (dialect, socket) = (self.dialect(), TcpStream::connect(self.address).await?);
        socket.set_nodelay(true)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let (head, body) = patiently("a reply", sender.send_request(self.request.map(Full::new))).await?.into_parts();
        let received =
            Received { dialect, status: head.status.as_u16(), headers: head.headers, body: Vec::new(), broke: false };
        Ok(Open { received, body, _connection })
    }
}

impl IntoFuture for Outgoing {
    type Output = Received;
    type IntoFuture = BoxFuture<'static, Received>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.open().await.finish().await })
    }
}

/// A reply that is still arriving.
pub struct Open {
    pub received: Received,
    body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Open {
    async fn read(&mut self) -> bool {
        match patiently("more of the reply", self.body.frame()).await {
            Some(Ok(frame)) => self.received.body.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Some(Err(_)) => self.received.broke = true,
            None => return false,
        }
        !self.received.broke
    }

    pub async fn until(mut self, text: &str) -> Self {
        while !String::from_utf8_lossy(&self.received.body).contains(text) {
            assert!(self.read().await, "the reply ended before {text:?}: {}", self.received.text());
        }
        self
    }

    pub async fn finish(mut self) -> Received {
        while self.read().await {}
        self.received
    }
}
