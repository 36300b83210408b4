//! One provider or relay: its connections, its keys, and what has been learned of its limits and health.

mod breaker;
mod connect;
mod early_reply;
mod finish_reasons;
mod health;
mod pool;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use http::HeaderValue;
use http_body_util::Full;
use thread_local::ThreadLocal;
use tower::retry::budget::TpsBudget;

pub use breaker::{Attempt, AttemptKind, Breaker, Identity, Symptom};
use connect::Connector;
pub use connect::{lacks_descriptors, tls_provider};
pub use finish_reasons::FinishReasons;
pub use health::{Health, HealthByModel, Latency, Timing};
use pool::Pool;
pub use pool::{CLOSING_TIME, ReplyBody, SendError};

use crate::config::{self, Issuer};
use crate::pacing::{Gate, KeyId};

pub struct Upstream {
    pub name: Arc<str>,
    pub settings: config::Upstream,
    /// One for each of `settings.api_keys`.
    pub key_ids: Vec<KeyId>,
    host: HeaderValue,
    /// Set if this is OpenAI or Anthropic itself.
    pub issuer: Option<Issuer>,
    pub state: Arc<State>,
    connector: Connector,
    /// A pool for each I/O thread, so that a call never wakes another thread.
    pools: ThreadLocal<Arc<Pool>>,
}

/// What outlives a reload of the configuration.
pub struct State {
    /// A hash of the URL, used in the keys of learned and shared state.
    pub id: [u8; 32],
    pub gate: Arc<Gate>,
    pub breaker: Breaker,
    pub finish_reasons: FinishReasons,
    pub health: HealthByModel,
    /// For each `Api`, whether a call that was not translated has ever worked.
    pub has_served: [AtomicBool; 3],
    /// Retries may add a fifth to the calls of the last ten seconds, and ten a second besides.
    pub retry_budget: TpsBudget,
}

impl Upstream {
    /// `previous` is the upstream of this name before a reload.
    pub fn new(settings: config::Upstream, previous: Option<&Upstream>) -> Self {
        let key_id = |key: &config::Secret| {
            let digest = blake3::derive_key("outrigger upstream key", key.expose().as_bytes());
            std::array::from_fn(|at| digest[at])
        };
        let key_ids: Vec<KeyId> = settings.api_keys.iter().map(key_id).collect();
        let state = match previous.filter(|previous| previous.settings.url == settings.url) {
            Some(previous) => {
                previous.state.gate.reconfigure(settings.limits.clone(), key_ids.clone());
                previous.state.clone()
            }
            None => Arc::new(State {
                id: blake3::hash(settings.url.to_string().as_bytes()).into(),
                gate: Gate::new(settings.limits.clone(), key_ids.clone()),
                breaker: Breaker::default(),
                finish_reasons: FinishReasons::default(),
                health: HealthByModel::default(),
                has_served: Default::default(),
                retry_budget: TpsBudget::default(),
            }),
        };
        Self {
            name: settings.name.as_str().into(),
            issuer: Issuer::of_host(settings.url.host()),
            host: crate::headers::header_text(settings.url.host()),
            connector: Connector::new(&settings),
            pools: ThreadLocal::new(),
            key_ids,
            state,
            settings,
        }
    }

    /// What no error may quote: its keys, and the values of its `headers`.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.settings.api_keys.iter().map(config::Secret::expose).chain(self.settings.overrides.header_values())
    }

    /// Follows no redirect, and has no timeout but on connecting.
    pub fn send(
        &self,
        request: http::Request<Full<Bytes>>,
    ) -> impl Future<Output = Result<http::Response<ReplyBody>, SendError>> {
        self.send_noting(request, |_| {})
    }

    /// Tells `note_sent` whether the upstream may have the request, each time that changes.
    pub fn send_noting(
        &self,
        mut request: http::Request<Full<Bytes>>,
        note_sent: impl Fn(bool),
    ) -> impl Future<Output = Result<http::Response<ReplyBody>, SendError>> {
        if let Some(credentials) = self.connector.forwarding_credentials() {
            request.headers_mut().insert(http::header::PROXY_AUTHORIZATION, credentials.clone());
        }
        self.pools.get_or(Pool::start).send(&self.connector, &self.host, request, note_sent)
    }
}
