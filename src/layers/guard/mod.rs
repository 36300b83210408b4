//! Turns an HTTP request into a call, or refuses it. Nothing below runs for a stranger.

mod body;
mod door;
mod headers;
mod origin;
mod own_keys;
mod ownership;
pub mod query;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use http::{HeaderValue, header};
use hyper::body::Incoming;

pub use body::Upload;
pub use door::Door;
pub use headers::{bare_key, is_other_credential};

use crate::call::{Call, Code, Failure, Handler, Outcome, Reply, Request, Trace};
use crate::dialect::Endpoint;
use crate::layers::route::Routes;
use crate::spans::Span;
use crate::store::Owners;
use crate::telemetry::Telemetry;
use ownership::Recorder;

pub struct Guard<H> {
    pub door: Arc<Door>,
    pub owners: Arc<Owners>,
    pub routes: Arc<Routes>,
    pub telemetry: Arc<Telemetry>,
    pub inner: H,
}

impl From<headers::InvalidHeader> for Failure {
    fn from(error: headers::InvalidHeader) -> Self {
        Self::own(Code::INVALID_HEADER, error.to_string())
    }
}

impl<H: Handler> Guard<H> {
    pub async fn serve(&self, endpoint: Endpoint, request: http::Request<Incoming>) -> Reply {
        let (id, kind, dialect) = (fastrand::u64(..), endpoint.kind, endpoint.dialect);
        let call = match self.admit(id, endpoint, request).await {
            Ok(call) => call,
            Err(refusal) => {
                self.telemetry.refused(id, kind.label(), &refusal);
                let mut reply = refusal.into_reply(dialect);
                super::observe::stamp(&mut reply.headers, id, &Default::default());
                return reply;
            }
        };
        let outcome = if Recorder::is_for(&call) {
            Box::pin(self.call_and_record(call)).await
        } else {
            self.inner.call(call).await
        };
        outcome.unwrap_or_else(|failure| failure.into_reply(dialect))
    }

    async fn call_and_record(&self, call: Call) -> Outcome {
        let recorder = Recorder::new(self.owners.clone(), &call).await;
        let mut reply = self.inner.call(call).await?;
        if reply.status.is_success() {
            recorder.watch(&mut reply, &self.door.buffers).await;
        }
        Ok(reply)
    }

    async fn admit(&self, id: u64, mut endpoint: Endpoint, request: http::Request<Incoming>) -> Result<Call, Failure> {
        let (parts, body) = request.into_parts();
        let (mut headers, upload) = (parts.headers, Upload::new(body));
        self.door.check_loop(&headers)?;
        self.door.check_origin(&headers)?;
        let (mut caller, may_use_account) = self.door.identify(&headers, endpoint.query())?;
        if !(may_use_account || endpoint.kind.is_open_to_clients() || endpoint.stored_response().is_some()) {
            return Err(ownership::closed_route());
        }
        if headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return Err(Failure::own(Code::UPGRADE_NOT_SUPPORTED, "WebSockets are not supported; use plain HTTP"));
        }
        let wishes = headers::take_wishes(&mut headers)?;
        super::remove_hop_by_hop(&mut headers);
        self.door.own_keys.remove_from(&mut headers, &mut endpoint, &mut caller);
        // A reply has to be read to be checked and metered.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.append(header::VIA, HeaderValue::from_static(&super::upstream::VIA));
        let mut payload = self.door.payload(&endpoint, &headers, upload).await?;
        if let Some(deployment) = endpoint.deployment() {
            payload = payload.deployed_as(deployment);
        }
        let upstream = self.routes.default_upstream(&endpoint).clone();
        let trace = Trace::new();
        let span = Span::request(endpoint.method.as_str(), endpoint.kind.label(), &headers);
        let request = Request {
            id,
            endpoint,
            headers,
            caller,
            priority: wishes.priority,
            context_mode: wishes.context_mode,
            idempotency_key: wishes.idempotency_key,
            gives_up_at: wishes.patience.map(|patience| trace.started + patience),
            span,
            trace,
            waiting: AtomicUsize::new(1),
            heartbeat: Default::default(),
        };
        let call = Call::new(Arc::new(request), payload, upstream);
        if !may_use_account && ownership::needs_check(&call) {
            Box::pin(ownership::check(&self.owners, &call)).await?;
        }
        Ok(call)
    }
}
