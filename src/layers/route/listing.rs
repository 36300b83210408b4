//! The upstreams' model lists: merged and looked up for callers, and consulted for the right spelling of a name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::Route;
use crate::call::{Body, Call, Outcome, Reply, Target};
use crate::dialect::{Payload, models};
use crate::runtime::cache::{Cache, Expiry};
use crate::runtime::{Digest, digest};
use crate::upstream::Upstream;

/// Claude Code gives the model list three seconds, so a dead upstream must not hold up the others' models.
const OTHERS_TIMEOUT: Duration = Duration::from_millis(2500);
const SPELLING_TIMEOUT: Duration = Duration::from_secs(10);
const LIST_LIFETIME: Duration = Duration::from_secs(60);
const SPELLING_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const MAX_LISTS: u64 = 256;
const MAX_SPELLINGS: u64 = 10_000;

pub struct Spellings {
    any: AtomicBool,
    corrections: Cache<Arc<str>>,
    lists: Cache<Arc<OnceCell<Vec<String>>>>,
}

impl Default for Spellings {
    fn default() -> Self {
        Self {
            any: AtomicBool::new(false),
            corrections: Cache::new(MAX_SPELLINGS, Expiry::AfterWrite(SPELLING_LIFETIME)),
            lists: Cache::new(MAX_LISTS, Expiry::AfterWrite(LIST_LIFETIME)),
        }
    }
}

impl Spellings {
    pub fn forget_all(&self) {
        self.corrections.clear();
        self.lists.clear();
    }

    pub(super) fn recall(&self, call: &Call, name: &str) -> Option<Arc<str>> {
        self.any.load(Ordering::Relaxed).then(|| self.corrections.get(&key(call, name)))?
    }

    pub(super) fn remember(&self, call: &Call, name: &str, spelling: Arc<str>) {
        self.corrections.insert(key(call, name), spelling);
        self.any.store(true, Ordering::Relaxed);
    }

    pub(super) fn forget(&self, call: &Call, name: &str) {
        self.corrections.remove(&key(call, name));
    }
}

/// The cache key includes the caller, since what a relay offers depends on the API key.
fn key(call: &Call, model: &str) -> Digest {
    digest(&[&call.target.upstream.state.id, &call.request.caller.scope, model.as_bytes()])
}

impl Route {
    pub(super) async fn list_models(&self, call: Call) -> Outcome {
        let upstreams = self.routes.listed(call.endpoint());
        let limit = |at| if at == 0 && upstreams.len() == 1 { Duration::MAX } else { OTHERS_TIMEOUT };
        let asked =
            upstreams.iter().enumerate().map(|(at, upstream)| timeout(limit(at), self.fetch_list(&call, upstream)));
        let mut lists = Vec::new();
        for (at, outcome) in join_all(asked).await.into_iter().enumerate() {
            match outcome {
                Ok(Ok(list)) => lists.push(list),
                // A wrong key is something that the caller wants to hear of.
                Ok(Err(failure)) if at == 0 && failure.status == StatusCode::UNAUTHORIZED => return Err(failure),
                _ => tracing::warn!(upstream = &*upstreams[at].name, "its models are missing from a model list"),
            }
        }
        if lists.is_empty() && upstreams.len() > 1 {
            lists.push(self.fetch_list(&call, &upstreams[0]).await?);
        }
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        Ok(Reply::whole(StatusCode::OK, headers, models::merge(&lists, self.routes.aliases()).into()))
    }

    /// A look-up of one configured model, put to its own upstream under the name that it has there.
    pub(super) fn model_lookup(&self, call: &Call) -> Option<Call> {
        let model = self.routes.model(&call.endpoint().described_model()?)?;
        let upstream = self.routes.upstream(Some(model), call.endpoint()).clone();
        // Servers differ on whether a slash in a name is escaped, so a name that is right stays as it was written.
        let endpoint = if call.endpoint().described_model()? == model.upstream_name() {
            call.target.endpoint.clone()
        } else {
            Arc::new(call.endpoint().describing(model.upstream_name())?)
        };
        Some(call.with_target(Target::new(upstream, endpoint)))
    }

    /// The call's model as the upstream lists it, if that is in another letter case.
    pub(super) async fn listed_spelling(&self, call: &Call) -> Option<Arc<str>> {
        let list = self.spellings.lists.get_or_insert_with(key(call, ""), Arc::default);
        let fetch = || async {
            let list =
                timeout(SPELLING_TIMEOUT, self.fetch_list(call, &call.target.upstream)).await.ok().and_then(Result::ok);
            models::names(&list.unwrap_or_default()).map(String::from).collect()
        };
        let (names, sent) = (list.get_or_init(fetch).await, call.payload.model());
        let found = names
            .iter()
            .find(|name| name.eq_ignore_ascii_case(sent))
            .filter(|_| !names.iter().any(|name| name == sent));
        found.map(|spelling| spelling.as_str().into())
    }

    async fn fetch_list(&self, call: &Call, upstream: &Arc<Upstream>) -> Result<Bytes, crate::call::Failure> {
        let target = Target::new(upstream.clone(), Arc::new(call.endpoint().model_list()));
        Ok(match self.next.run(call.subrequest(target, Payload::default())).await?.body {
            Body::Whole { bytes, .. } => bytes,
            Body::Flow(_) => Bytes::new(),
        })
    }
}
