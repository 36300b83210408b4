//! Turns an HTTP request into a call, or refuses it. No layer below runs for an unauthenticated caller.

mod authenticate;
mod body;
pub mod options;
mod origin;
mod own_keys;
mod ownership;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use http::{HeaderValue, header};

pub use authenticate::Authenticator;
pub use body::{BodyReader, Upload};
pub use origin::Origins;
use own_keys::OwnKeys;
use ownership::Recorder;

use crate::call::{Buffers, Call, Caller, Code, Failure, Outcome, Request, Target};
use crate::config::Config;
use crate::dialect::Endpoint;
use crate::documents::{Document, Library, Named};
use crate::headers::{InvalidHeader, VIA, remove_hop_by_hop};
use crate::layers::route::Routes;
use crate::layers::support::async_layer::Next;
use crate::store::Owners;
use crate::telemetry::spans::Span;
use crate::telemetry::{Finished, Telemetry, Trace};

/// A request for a provider, as it arrived.
pub struct Inbound {
    pub endpoint: Endpoint,
    pub request: axum::extract::Request,
}

/// The checks on a request, which the gateway's own routes use too.
pub struct Policy {
    pub origins: Origins,
    pub keys: Authenticator,
    pub bodies: BodyReader,
    own_keys: OwnKeys,
    library: Arc<Library>,
    /// The documents named in the configuration.
    pub documents: Vec<Document>,
}

impl Policy {
    pub fn new(config: &Config, buffers: Buffers, library: &Arc<Library>) -> Self {
        Self {
            origins: Origins { server: config.server.clone() },
            keys: Authenticator::new(config),
            bodies: BodyReader { server: config.server.clone(), buffers },
            own_keys: OwnKeys::new(config),
            library: library.clone(),
            documents: config.documents.iter().map(|document| library.configured(document)).collect(),
        }
    }

    async fn find_documents(&self, names: Vec<String>, caller: &Caller) -> Vec<Named> {
        let mut named = Vec::new();
        for name in names {
            let found = match self.documents.iter().find(|document| document.info.name == name) {
                Some(configured) => Ok(Some(configured.clone())),
                None => self.library.uploaded(caller.scope, &name).await,
            };
            named.push(Named { name, found });
        }
        named
    }
}

pub struct Access {
    policy: Arc<Policy>,
    owners: Arc<Owners>,
    routes: Arc<Routes>,
    telemetry: Arc<Telemetry>,
    next: Next,
}

impl From<InvalidHeader> for Failure {
    fn from(error: InvalidHeader) -> Self {
        Self::own(Code::INVALID_HEADER, error.to_string())
    }
}

impl Access {
    pub fn new(
        policy: &Arc<Policy>,
        owners: &Arc<Owners>,
        routes: &Arc<Routes>,
        telemetry: &Arc<Telemetry>,
        next: Next,
    ) -> Self {
        Self {
            policy: policy.clone(),
            owners: owners.clone(),
            routes: routes.clone(),
            telemetry: telemetry.clone(),
            next,
        }
    }

    pub async fn call(&self, Inbound { endpoint, request }: Inbound) -> Outcome {
        let (id, route) = (fastrand::u64(..), endpoint.kind.label());
        let mut known = None;
        match self.admit(id, endpoint, request, &mut known).await {
            Ok(call) if Recorder::is_for(&call) => Box::pin(self.call_and_record(call)).await,
            Ok(call) => self.next.run(call).await,
            Err(mut refusal) => {
                let cause = refusal.own.as_ref().map(|(_, message)| message.clone());
                let is_stranger =
                    known.as_ref().is_none_or(|(_, client)| self.policy.keys.is_stranger(client.as_deref()));
                let (agent, client) = known.unwrap_or_default();
                let refused = Finished::refusal(id, route, refusal.status.as_u16(), refusal.label());
                self.telemetry.refused(Finished { agent, client, cause, ..refused }, is_stranger);
                super::observe::stamp(&mut refusal.headers, id, &Default::default());
                Err(refusal)
            }
        }
    }

    async fn call_and_record(&self, call: Call) -> Outcome {
        let recorder = Recorder::new(self.owners.clone(), &call).await;
        let mut reply = self.next.run(call).await?;
        if reply.status.is_success() {
            recorder.watch(&mut reply, &self.policy.bodies.buffers).await;
        }
        Ok(reply)
    }

    /// `known` is set to the caller's agent and client once the caller is authenticated.
    async fn admit(
        &self,
        id: u64,
        mut endpoint: Endpoint,
        request: axum::extract::Request,
        known: &mut Option<(Arc<str>, Option<Arc<str>>)>,
    ) -> Result<Call, Failure> {
        let (parts, body) = request.into_parts();
        let (mut headers, upload) = (parts.headers, Upload::new(body));
        origin::check_loop(&headers)?;
        self.policy.origins.check(&headers)?;
        let (mut caller, may_use_account) = self.policy.keys.identify(&headers, endpoint.query())?;
        *known = Some((caller.agent.clone(), caller.client.clone()));
        if !(may_use_account || endpoint.kind.is_open_to_clients() || endpoint.stored_response().is_some()) {
            return Err(ownership::closed_route());
        }
        if headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return Err(Failure::own(Code::UPGRADE_NOT_SUPPORTED, "WebSockets are not supported; use plain HTTP"));
        }
        let options = options::take_options(&mut headers)?;
        remove_hop_by_hop(&mut headers);
        self.policy.own_keys.remove_from(&mut headers, &mut endpoint, &mut caller);
        // A reply has to be read to be checked and metered.
        headers.insert(header::ACCEPT_ENCODING, const { HeaderValue::from_static("identity") });
        headers.append(header::VIA, VIA.clone());
        let mut payload = self.policy.bodies.payload(&endpoint, &headers, upload).await?;
        if let Some(deployment) = endpoint.deployment() {
            payload = payload.deployed_as(deployment);
        }
        let endpoint = Arc::new(endpoint);
        let target = Target::new(self.routes.default_upstream(&endpoint).clone(), endpoint.clone());
        let trace = Trace::new();
        let span = Span::request(endpoint.method.as_str(), endpoint.kind.label(), &headers);
        let documents = match options.documents.is_empty() {
            true => Vec::new(),
            false => Box::pin(self.policy.find_documents(options.documents, &caller)).await,
        };
        let holds_stream = options.holds_stream && payload.stream;
        let timeout = options.timeout.or(options.sdk_timeout.filter(|_| !holds_stream));
        let request = Request {
            id,
            endpoint,
            headers,
            caller,
            priority: options.priority,
            context_mode: options.context_mode,
            holds_stream,
            documents,
            idempotency_key: options.idempotency_key,
            gives_up_at: timeout.map(|timeout| trace.started + timeout),
            longest_silence: options.sdk_timeout.filter(|_| timeout.is_none()),
            span,
            trace,
            waiting: AtomicUsize::new(1),
            heartbeat: Default::default(),
        };
        let call = Call::new(Arc::new(request), target, payload);
        if !may_use_account && ownership::needs_check(&call) {
            Box::pin(ownership::check(&self.owners, &call)).await?;
        }
        Ok(call)
    }
}
