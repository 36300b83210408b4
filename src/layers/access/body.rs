//! Reads a request's body, within the limits on its size and on how slowly it may come.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use bytesize::ByteSize;
use http::{HeaderMap, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::call::{Buffers, Code, Encoding, Failure};
use crate::config;
use crate::dialect::{Endpoint, Kind, Payload};

/// Beyond `read_timeout`, a body gets extra time at this rate for the bytes received so far.
const SLOWEST_BYTES_PER_SECOND: u64 = 4096;
const LONGEST_DISCARD: Duration = Duration::from_secs(10);

/// A body on its way in.
pub struct Upload(Option<Body>);

impl Upload {
    pub fn new(body: Body) -> Self {
        Self(Some(body))
    }
}

impl Drop for Upload {
    /// Drains the body. Most clients read a refusal only after sending everything, and would see a broken pipe.
    fn drop(&mut self) {
        if let (Some(mut body), Ok(runtime)) =
            (self.0.take().filter(|body| !body.is_end_stream()), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(timeout(LONGEST_DISCARD, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

#[derive(Clone)]
pub struct BodyReader {
    pub server: config::Server,
    pub buffers: Buffers,
}

impl BodyReader {
    pub async fn read(&self, mut upload: Upload) -> Result<Bytes, Failure> {
        let Some(body) = &mut upload.0 else { return Ok(Bytes::new()) };
        let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        self.check_size(expected)?;
        let mut collector = self.buffers.collector(expected);
        let first_deadline = Instant::now() + self.server.read_timeout;
        let mut deadline = first_deadline;
        while !body.is_end_stream() {
            let Ok(frame) = timeout_at(deadline, body.frame()).await else {
                upload.0 = None;
                return Err(Failure::own(
                    Code::REQUEST_TIMEOUT,
                    "the request's body came too slowly (`server.read_timeout`)",
                ));
            };
            let Some(frame) = frame else { break };
            let frame = frame
                .map_err(|_| Failure::own(Code::INVALID_REQUEST, "the request's body broke off; send it again"))?;
            collector.push(frame.into_data().unwrap_or_default());
            self.check_size(collector.len())?;
            if collector.exceeds(self.server.max_buffered) {
                return Err(overloaded());
            }
            if !body.is_end_stream() {
                collector.yield_if_due().await;
                let earned = Duration::from_secs(collector.len() as u64 / SLOWEST_BYTES_PER_SECOND);
                deadline = (first_deadline + earned).min(Instant::now() + self.server.read_timeout);
            }
        }
        upload.0 = None;
        Ok(collector.finish())
    }

    /// Reads and scans the body. One that cannot be understood goes on as it is.
    pub(super) async fn payload(
        &self,
        endpoint: &Endpoint,
        headers: &HeaderMap,
        upload: Upload,
    ) -> Result<Payload, Failure> {
        let bytes = self.read(upload).await?;
        let is_form =
            || headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
        // A `model` on an account route names what to train or store, not what to call.
        if matches!(endpoint.kind, Kind::Account | Kind::Other) || (endpoint.kind == Kind::Stateless && is_form()) {
            return Ok(Payload::opaque(bytes));
        }
        let encoding = Encoding::of(headers);
        if encoding == Encoding::Identity {
            return Ok(crate::runtime::cpu::pass(bytes.len(), || Payload::scan(bytes)).await);
        }
        let Ok(plain) = Box::pin(encoding.decode(bytes.clone(), self.server.max_body)).await else {
            return Ok(Payload::opaque(bytes));
        };
        self.check_size(plain.len())?;
        let plain = self.buffers.count(plain);
        if self.buffers.held() > self.server.max_buffered {
            return Err(overloaded());
        }
        Ok(crate::runtime::cpu::pass(plain.len(), || Payload::scan(plain)).await.sent_as(bytes))
    }

    fn check_size(&self, length: usize) -> Result<(), Failure> {
        if length <= self.server.max_body {
            return Ok(());
        }
        let limit = self.server.max_body;
        let also = if limit < self.server.max_buffered { "" } else { " and `server.max_buffered`" };
        let message =
            format!("the body is larger than {}; send less, or raise `server.max_body`{also}", ByteSize(limit as u64));
        Err(Failure::own(Code::REQUEST_TOO_LARGE, message))
    }
}

fn overloaded() -> Failure {
    Failure::own(
        Code::OVERLOADED,
        "the bodies in memory have reached `server.max_buffered`; try again shortly, or raise it",
    )
}
