//! The layers, in the order in which a request meets them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use tower::ServiceBuilder;

use crate::call::{Buffers, Handler, Reply};
use crate::config::Config;
use crate::cost::{Ledger, Prices};
use crate::dialect::Endpoint;
use crate::layers::budget::Budget;
use crate::layers::context::{self, Context, Errands};
use crate::layers::guard::{Door, Guard};
use crate::layers::idempotency::{self, Idempotency, Spill};
use crate::layers::keep_alive::KeepAlive;
use crate::layers::limit::Limit;
use crate::layers::meter::{Books, Meter};
use crate::layers::observe::Observe;
use crate::layers::retry::Retry;
use crate::layers::route::{Route, Routes, Spellings};
use crate::layers::tool_guard::ToolGuard;
use crate::layers::upstream::Exchange;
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
}

/// The layers for one configuration. A request keeps the stack that it began in.
pub struct Stack {
    pub config: Config,
    pub door: Arc<Door>,
    pub routes: Arc<Routes>,
    entrance: Box<dyn Entrance>,
}

impl Stack {
    pub fn new(config: Config, shared: &Shared, previous: Option<&Stack>) -> Self {
        let Shared { store, owners, ledger, telemetry, buffers, calls, spellings, context } = shared;
        let door = Arc::new(Door::new(&config, buffers.clone()));
        let routes = Arc::new(Routes::new(&config, previous.map(|stack| &*stack.routes)));
        let prices = Arc::new(Prices::new(config.prices.clone()));
        let books = Arc::new(Books { ledger: ledger.clone(), prices: prices.clone(), telemetry: telemetry.clone() });
        let errands = Errands::new(routes.clone());

        let entrance = ServiceBuilder::new()
            // Nothing runs for a stranger.
            .layer_fn(|inner| Guard {
                door: door.clone(),
                owners: owners.clone(),
                routes: routes.clone(),
                telemetry: telemetry.clone(),
                inner,
            })
            // Sees what the caller sees.
            .layer_fn(|inner| Observe { telemetry: telemetry.clone(), inner })
            // A replay costs nothing below.
            .layer_fn(|inner| Idempotency {
                settings: config.idempotency,
                context: config.context.clone(),
                spill: Arc::new(Spill::new(&config)),
                calls: calls.clone(),
                inner: Arc::new(inner),
            })
            // Under idempotency, so that those who join a call are kept alive too.
            .layer_fn(|inner| KeepAlive { inner: Arc::new(inner) })
            // Under idempotency, so that replays stay free.
            .layer_fn(|inner| Budget { ledger: ledger.clone(), prices: prices.clone(), routes: routes.clone(), inner })
            // Summaries and map calls come back in here.
            .layer_fn(|inner| errands.enter_at(inner))
            // Windows and prices depend on the model.
            .layer_fn(|inner| Route {
                routes: routes.clone(),
                spellings: spellings.clone(),
                telemetry: telemetry.clone(),
                inner,
            })
            // Its second call is fitted and limited like any other.
            .layer_fn(|inner| ToolGuard::new(config.tool_guard, telemetry.clone(), inner))
            // Runs once, not for each attempt.
            .layer_fn(|inner| Context {
                settings: config.context.clone(),
                memory: context.clone(),
                errands: errands.clone(),
                books: books.clone(),
                inner,
            })
            .layer_fn(|inner| Retry { settings: config.retry, telemetry: telemetry.clone(), inner })
            // Every attempt waits its turn.
            .layer_fn(|inner| Limit { store: store.clone(), telemetry: telemetry.clone(), inner })
            // At the bottom, so that summaries and second calls are billed too.
            .layer_fn(|inner| Meter::new(books.clone(), inner))
            .service(Exchange { buffers: buffers.clone() });

        Self { entrance: Box::new(entrance), config, door, routes }
    }

    pub fn serve(&self, endpoint: Endpoint, request: http::Request<Incoming>) -> BoxFuture<'_, Reply> {
        self.entrance.enter(endpoint, request)
    }
}

/// Hides the stack's type.
trait Entrance: Send + Sync {
    fn enter(&self, endpoint: Endpoint, request: http::Request<Incoming>) -> BoxFuture<'_, Reply>;
}

impl<H: Handler> Entrance for Guard<H> {
    fn enter(&self, endpoint: Endpoint, request: http::Request<Incoming>) -> BoxFuture<'_, Reply> {
        Box::pin(self.serve(endpoint, request))
    }
}
