//! Calls of the gateway's own. They re-enter the stack at the route layer, so they are limited, retried and billed.

use std::sync::{Arc, OnceLock, Weak};

use tower::{Service, service_fn};

use crate::call::{Body, Call, Code, Failure, Reply, Target};
use crate::dialect::fault::Fault;
use crate::dialect::{Endpoint, Payload, embeddings};
use crate::json::Node;
use crate::layers::route::Routes;
use crate::layers::support::async_layer::{Next, OutcomeFuture};
use crate::runtime::cpu;
use crate::units::Usage;

/// The lowest output limit that a subrequest sets, to leave room for reasoning.
const LEAST_OUTPUT_LIMIT: usize = 256;

#[derive(Clone)]
pub struct Subrequests {
    routes: Arc<Routes>,
    /// Weak, since the stack holds this layer.
    entrance: Arc<OnceLock<Weak<Next>>>,
}

impl Subrequests {
    pub fn new(routes: Arc<Routes>) -> Self {
        Self { routes, entrance: Arc::default() }
    }

    /// Marks `next` as the place where subrequests enter the stack.
    pub fn enter_at(
        &self,
        next: Next,
    ) -> impl Service<Call, Response = Reply, Error = Failure, Future = OutcomeFuture> + Clone + use<> {
        let next = Arc::new(next);
        self.entrance.get_or_init(|| Arc::downgrade(&next));
        service_fn(move |call| next.run(call))
    }

    /// Asks `model` for one plain answer, on behalf of the caller of `call`.
    pub async fn ask(
        &self,
        call: &Call,
        model: &str,
        instructions: &str,
        text: &str,
        max_tokens: usize,
    ) -> Result<(String, Usage), Failure> {
        let bad = |what: &str| {
            Failure::own(Code::UPSTREAM_BAD_RESPONSE, format!("a call to read part of the conversation {what}"))
        };
        // The caller's dialect is known to work on the caller's upstream. Any other surely speaks Chat Completions.
        let upstream = self.routes.upstream(self.routes.model(model).map(Arc::as_ref), call.endpoint());
        let is_same_upstream = Arc::ptr_eq(upstream, &call.target.upstream);
        let endpoint = if is_same_upstream { call.endpoint().clone() } else { Endpoint::chat() };
        let dialect = endpoint.dialect;
        let body = dialect.plain_request(model, instructions, text, max_tokens.max(LEAST_OUTPUT_LIMIT)).to_string();
        let mut payload = Payload::scan(body.into());
        if is_same_upstream {
            // The caller may have pinned its text to certain hosts.
            payload = call.on_payload(move |original| payload.routed_like(original)).await;
        }
        let entrance = self.entrance.get().and_then(Weak::upgrade).ok_or_else(|| bad("was interrupted"))?;
        match entrance.run(call.subrequest(Target::new(upstream.clone(), Arc::new(endpoint)), payload)).await?.body {
            Body::Whole { bytes, usage } => {
                Ok((dialect.answer_text(Node::new(&bytes)).trim().to_owned(), usage.unwrap_or_default()))
            }
            Body::Flow(_) => Err(bad("got a stream that it had not asked for")),
        }
    }

    /// One vector for each text, on behalf of the caller of `call`. The error is a word for the log.
    pub async fn embed(&self, call: &Call, model: &str, texts: &[String]) -> Result<Vec<Vec<f32>>, &'static str> {
        let endpoint = Endpoint::embeddings();
        let upstream = self.routes.upstream(self.routes.model(model).map(Arc::as_ref), &endpoint);
        let subrequest =
            call.subrequest(Target::new(upstream.clone(), Arc::new(endpoint)), embeddings::request(model, texts));
        let entrance = self.entrance.get().and_then(Weak::upgrade).ok_or(Fault::Unavailable.label())?;
        let Body::Whole { bytes, .. } = entrance.run(subrequest).await.map_err(|failure| failure.label())?.body else {
            return Err(Fault::BadResponse.label());
        };
        let count = texts.len();
        cpu::run_for(bytes.len(), move || embeddings::vectors(&bytes, count)).await.ok_or(Fault::BadResponse.label())
    }
}
