//! The running gateway: its listeners, its own routes, reloads and shutdown.

mod admin;
mod connection_limit;
mod documents;
mod listen;
mod refusals;
mod reload;
mod response;
mod router;
mod tool_calls;
mod when_woken;
mod write_timeout;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::call::Buffers;
use crate::config::Config;
use crate::cost::Ledger;
use crate::documents::Library;
use crate::layers::idempotency::Calls;
use crate::mcp::Hub;
use crate::stack::{Shared, Stack};
use crate::store::{Owners, Store, StoreError};
use crate::telemetry::{Telemetry, history};
use listen::Workers;

/// The timeout for each shutdown step after the drain.
const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "cannot listen on {address}: {source}\nhint: if another program has that port, choose another with `--listen 127.0.0.1:PORT`"
    )]
    Listen { address: SocketAddr, source: std::io::Error },
    #[error("cannot start the I/O threads: {0}")]
    Threads(std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

/// The URL at which a program on this machine reaches a listener on `address`.
pub fn local_url(mut address: SocketAddr) -> String {
    match address.ip() {
        ip if !ip.is_unspecified() => {}
        IpAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    format!("http://{address}")
}

/// The state shared by all routes.
pub struct Gateway {
    pub shared: Shared,
    pub stack: ArcSwap<Stack>,
    pub mcp: Arc<Hub>,
    pub started: Instant,
    /// Lets the console notice that the gateway has restarted.
    started_at: jiff::Timestamp,
    /// Cancelled when shutdown begins.
    draining: CancellationToken,
    /// Connections, and keyed calls whose callers have disconnected.
    tasks: TaskTracker,
}

impl Gateway {
    /// The number of calls queued across all upstreams.
    fn queued(&self) -> usize {
        self.stack.load().routes.upstreams.iter().map(|upstream| upstream.state.gate.queued()).sum()
    }
}

/// A gateway that is serving. Its background work runs on the runtime that started it.
pub struct Server {
    pub gateway: Arc<Gateway>,
    /// The bound address, with the port that the system chose if the configuration gave none.
    pub address: SocketAddr,
    workers: Workers,
}

impl Server {
    pub async fn start(mut config: Config) -> Result<Self, StartError> {
        let (listener, address) = listen::bind(config.server.listen)?;
        let metrics_listener = config.server.metrics_listen.map(listen::bind).transpose()?;
        config.server.listen = address;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        let store = Store::open(&config.store).await?;
        let ledger = Ledger::start(store.clone(), config.spending.clone());
        let (telemetry, buffers, tasks) = (Arc::new(Telemetry::new()?), Buffers::default(), TaskTracker::new());
        let observer = telemetry.clone();
        let mcp =
            Hub::start(config.mcp.clone(), store.clone(), Box::new(move |call| tool_calls::report(&observer, call)));
        let calls =
            Arc::new(Calls::new(store.clone(), ledger.clone(), telemetry.clone(), buffers.clone(), tasks.clone()));
        let owners = Arc::new(Owners::new(&store));
        telemetry.history.configure(config.history);
        tokio::spawn(history::keep_saving(Arc::downgrade(&telemetry), store.clone()));
        let shared = Shared {
            library: Arc::new(Library::new(store.clone())),
            repeats: Arc::default(),
            store,
            owners,
            ledger,
            telemetry,
            buffers,
            calls,
            spellings: Arc::default(),
            context: Arc::default(),
            translation: Arc::default(),
            fixes: Arc::default(),
        };
        let stack = ArcSwap::from_pointee(Stack::new(config, &shared, None));
        let gateway = Arc::new(Gateway {
            shared,
            stack,
            mcp,
            started: Instant::now(),
            started_at: jiff::Timestamp::now(),
            draining: CancellationToken::new(),
            tasks,
        });

        let workers = Workers::start(&gateway, listener).map_err(StartError::Threads)?;
        if let Some((listener, _)) = metrics_listener {
            tokio::spawn(listen::serve_metrics(gateway.clone(), listener));
        }
        Ok(Self { gateway, address, workers })
    }

    /// The base URL, without `/v1`.
    pub fn url(&self) -> String {
        local_url(self.address)
    }

    /// Stops accepting, and lets in-flight work finish until `shutdown_grace` has passed or `hurry` completes.
    pub async fn shut_down(self, hurry: impl Future<Output = ()>) {
        let gateway = &self.gateway;
        gateway.draining.cancel();
        gateway.tasks.close();
        let grace = gateway.stack.load().config.server.shutdown_grace;
        let drained = timeout(grace, async { tokio::join!(gateway.tasks.wait(), gateway.mcp.shutdown()) });
        let is_drained = tokio::select! {
            drained = drained => drained.is_ok(),
            () = hurry => false,
        };
        if !is_drained {
            tracing::warn!(open = gateway.tasks.len(), "cutting the calls that have not finished");
        }
        // Dropping the remaining calls records their usage, so this comes before the ledger is flushed.
        drop(timeout(SHUTDOWN_STEP_TIMEOUT, self.workers.stop()).await);
        let Shared { telemetry, store, .. } = &gateway.shared;
        if !matches!(timeout(SHUTDOWN_STEP_TIMEOUT, telemetry.history.save(store)).await, Ok(Ok(()))) {
            tracing::warn!("the latest requests could not be written to the history");
        }
        match timeout(SHUTDOWN_STEP_TIMEOUT, gateway.shared.ledger.flush()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::error!(%error, "the latest usage could not be written to the ledger"),
            Err(_) => tracing::error!("the latest usage could not be written to the ledger in time"),
        }
    }
}
