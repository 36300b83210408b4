//! The layers, in the order in which a request meets them.

use std::sync::Arc;

use tower::ServiceBuilder;

use crate::call::Buffers;
use crate::config::{Capture, Config};
use crate::cost::{Ledger, Prices};
use crate::documents::Library;
use crate::layers::access::{Access, Inbound, Policy};
use crate::layers::adapt::{self, Adapt};
use crate::layers::budget::Budget;
use crate::layers::context::{self, Context};
use crate::layers::documents::{Documents, Repeats};
use crate::layers::forward::Forward;
use crate::layers::idempotency::{self, Idempotency};
use crate::layers::keep_alive::KeepAlive;
use crate::layers::limit::Limit;
use crate::layers::meter::{Accounting, Meter};
use crate::layers::observe::Observe;
use crate::layers::retry::Retry;
use crate::layers::route::{Route, Routes, Spellings};
use crate::layers::support::async_layer::{Next, layer, only_if, service};
use crate::layers::support::subrequest::Subrequests;
use crate::layers::tool_guard::ToolGuard;
use crate::layers::translate::{self, Translate};
use crate::store::{Owners, Store};
use crate::telemetry::Telemetry;

/// What every stack of one process shares, so that a reload loses nothing.
pub struct Shared {
    pub store: Store,
    pub owners: Arc<Owners>,
    pub ledger: Arc<Ledger>,
    pub telemetry: Arc<Telemetry>,
    pub buffers: Buffers,
    pub calls: Arc<idempotency::Calls>,
    pub spellings: Arc<Spellings>,
    pub context: Arc<context::Memory>,
    pub translation: Arc<translate::Memory>,
    pub library: Arc<Library>,
    pub repeats: Arc<Repeats>,
    pub fixes: Arc<adapt::Memory>,
}

/// The layers for one configuration. A request keeps the stack that it began in.
pub struct Stack {
    pub config: Config,
    pub policy: Arc<Policy>,
    pub routes: Arc<Routes>,
    pub service: Next<Inbound>,
}

impl Stack {
    pub fn new(config: Config, shared: &Shared, previous: Option<&Stack>) -> Self {
        let Shared { store, owners, ledger, telemetry, buffers, calls, spellings, context, translation, .. } = shared;
        let Shared { library, repeats, fixes, .. } = shared;
        let policy = Arc::new(Policy::new(&config, buffers.clone(), library));
        let captures = config.history.capture != Capture::Off;
        let routes = Arc::new(Routes::new(&config, previous.map(|stack| &*stack.routes)));
        let secrets = captures.then(|| routes.secrets().map(String::from).collect::<Arc<[_]>>());
        let prices = Arc::new(Prices::new(config.prices.clone()));
        let accounting =
            Arc::new(Accounting { ledger: ledger.clone(), prices: prices.clone(), telemetry: telemetry.clone() });
        let subrequests = Subrequests::new(routes.clone());

        let service = ServiceBuilder::new()
            // First, so that no other layer runs for an unauthenticated caller.
            .layer(layer(|next| Access::new(&policy, owners, &routes, telemetry, next), Access::call))
            // Above the rest, so that it reports the outcome that the caller gets.
            .layer(layer(
                |next| Observe { telemetry: telemetry.clone(), secrets: secrets.clone(), next },
                Observe::call,
            ))
            // A replay skips every layer below.
            .layer(layer(|next| Idempotency::new(&config, calls, next), Idempotency::call))
            // Below `idempotency`, so that callers who join a call are kept alive too.
            .layer(layer(|next| KeepAlive { next }, KeepAlive::call))
            // Below `idempotency`, so that a retry is replayed even if a document has changed.
            // Above `budget`, which counts the added passages.
            .layer(only_if(
                Documents::applies,
                layer(
                    |next| Documents::new(&config, &context.embeddings, repeats, &subrequests, telemetry, next),
                    Documents::call,
                ),
            ))
            // Below `idempotency`, so that replays stay free.
            .layer(only_if(
                Budget::applies(ledger.clone()),
                layer(|next| Budget::new(ledger, &prices, &routes, next), Budget::call),
            ))
            // Subrequests, such as summaries and map calls, enter the stack here.
            .layer_fn(|inner| subrequests.enter_at(Next::new(inner)))
            // Above `context` and `meter`, since windows and prices depend on the model.
            .layer(layer(|next| Route::new(&routes, spellings, telemetry, next), Route::call))
            // Below `route`, since each fallback has its own dialect. The layers below see the dialect that is sent.
            .layer(layer(|next| Translate::new(translation, &prices, telemetry, next), Translate::call))
            // Above `context` and `limit`, so that the guard's second call is fitted and limited like any other.
            .layer(layer(|next| ToolGuard::new(config.tool_guard, telemetry.clone(), next), ToolGuard::call))
            // Above `retry`, so that a call is fitted once rather than for each attempt.
            .layer(layer(|next| Context::new(&config, context, &subrequests, &accounting, next), Context::call))
            // Below `context`, so that a rejected parameter is not mistaken for a context overflow.
            .layer(layer(|next| Adapt { memory: fixes.clone(), telemetry: telemetry.clone(), next }, Adapt::call))
            .layer(layer(|next| Retry { settings: config.retry, telemetry: telemetry.clone(), next }, Retry::call))
            // Below `retry`, so that every attempt waits its turn.
            .layer(layer(|next| Limit { store: store.clone(), telemetry: telemetry.clone(), next }, Limit::call))
            // At the bottom, so that summaries and second calls are billed too.
            .layer(layer(|next| Meter::new(accounting.clone(), next), Meter::call))
            .service(service(Forward { buffers: buffers.clone(), captures }, Forward::call));

        Self { service: Next::new(service), config, policy, routes }
    }
}
