//! Calls of the gateway's own. They re-enter the stack at the route layer, so they are limited, retried and billed.

use std::sync::{Arc, OnceLock, Weak};

use futures_util::future::BoxFuture;

use crate::call::{Body, Call, Code, Failure, Handler, Outcome};
use crate::dialect::{Endpoint, Payload};
use crate::json::Node;
use crate::layers::route::Routes;
use crate::usage::Usage;

/// Where a dialect needs an output limit, it leaves this much room for reasoning too.
const LEAST_OUTPUT_LIMIT: usize = 256;

trait Entrance: Send + Sync {
    fn enter(&self, call: Call) -> BoxFuture<'_, Outcome>;
}

impl<H: Handler> Entrance for H {
    fn enter(&self, call: Call) -> BoxFuture<'_, Outcome> {
        Box::pin(self.call(call))
    }
}

#[derive(Clone)]
pub struct Errands {
    routes: Arc<Routes>,
    /// Weak, since the stack holds this layer.
    entrance: Arc<OnceLock<Weak<dyn Entrance>>>,
}

impl Errands {
    pub fn new(routes: Arc<Routes>) -> Self {
        Self { routes, entrance: Arc::default() }
    }

    /// Marks `handler` as the place where errands enter.
    pub fn enter_at<H: Handler>(&self, handler: H) -> Arc<H> {
        let handler = Arc::new(handler);
        self.entrance.get_or_init(|| Arc::downgrade(&handler) as Weak<dyn Entrance>);
        handler
    }

    /// Asks `model` for one plain answer, on behalf of the caller of `call`.
    pub(super) async fn ask(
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
        let endpoint = if Arc::ptr_eq(upstream, &call.upstream) { call.endpoint().clone() } else { Endpoint::chat() };
        let dialect = endpoint.dialect;
        let body = dialect.errand(model, instructions, text, max_tokens.max(LEAST_OUTPUT_LIMIT)).to_string();
        let entrance = self.entrance.get().and_then(Weak::upgrade).ok_or_else(|| bad("was interrupted"))?;
        match entrance.enter(call.errand(endpoint, Payload::scan(body.into()))).await?.body {
            Body::Whole { bytes, usage } => {
                Ok((dialect.answer_text(Node::new(&bytes)).trim().to_owned(), usage.unwrap_or_default()))
            }
            Body::Flow(_) => Err(bad("got a stream that it had not asked for")),
        }
    }
}
