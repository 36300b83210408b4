//! One client's connection to a configured server, and the task that keeps it alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::catalog::Freshness;
use super::child::Child;
use super::dispatch::{ClientService, DispatchTransport, Dispatcher};
use super::link::Link;
use super::remote;
use super::subscriptions::ResourceSubscriptions;
use crate::config::mcp::{Settings, Transport};
use crate::mcp::fault::{Fault, within};
use crate::mcp::notices::Notifier;
use crate::mcp::secrets::Secrets;
use crate::runtime::backoff::Backoff;

/// How many requests may queue on one connection, beyond its `concurrency`.
const MAX_WAITING: usize = 2000;
const RESTARTS: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(30) };
/// A connection that lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// Requests wait for a restart that is due within this time, and otherwise fail at once.
const MAX_RESTART_WAIT: Duration = Duration::from_millis(400);
/// Generous, since `npx` and `uvx` download the server on first use.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long combined lists wait for a server after it begins to start.
const LIST_TIMEOUT: Duration = Duration::from_secs(8);
/// Time for a child's final output to arrive, and for a connection to close gracefully.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// `Starting` leads to `Ready` or `Down`. A lost connection or an elapsed backoff leads to `Starting` again.
enum State {
    Starting,
    Ready(Arc<Link>),
    Down { why: String, at: Instant },
}

pub struct Server {
    pub settings: Settings,
    pub slots: Arc<Semaphore>,
    pub subscriptions: ResourceSubscriptions,
    pub notifier: Notifier,
    /// Requests that are running or queued.
    requests: TaskTracker,
    pub secrets: Secrets,
    state: watch::Sender<State>,
    /// The deadline for `link_for_lists`.
    awaited_until: parking_lot::Mutex<Instant>,
    /// Ends a remote server's backoff early, since reconnecting is cheap.
    wanted: Notify,
    retired: CancellationToken,
}

type Connection = RunningService<RoleClient, ClientService>;

impl Server {
    pub fn new(
        settings: Settings,
        slots: Arc<Semaphore>,
        subscriptions: ResourceSubscriptions,
        notifier: Notifier,
    ) -> Arc<Self> {
        Arc::new(Self {
            slots,
            secrets: Secrets::of(&settings.transport),
            settings,
            requests: TaskTracker::new(),
            subscriptions,
            notifier,
            state: watch::Sender::new(State::Starting),
            awaited_until: (Instant::now() + LIST_TIMEOUT).into(),
            wanted: Notify::new(),
            retired: CancellationToken::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Registers a request, so that the server is not stopped while it runs.
    pub fn admit(&self) -> Result<TaskTrackerToken, Fault> {
        if self.requests.len() >= self.settings.concurrency + MAX_WAITING {
            return Err(Fault::Unavailable(format!("has {MAX_WAITING} requests waiting; try again later")));
        }
        Ok(self.requests.token())
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.subscriptions.is_empty()
    }

    /// Called instead of `supervise`, to make every request fail with `why`.
    pub fn never_start(&self, why: String) {
        self.retire();
        self.state.send_replace(State::Down { why, at: Instant::now() });
    }

    /// Stops the server once its running requests have finished.
    pub fn retire(&self) {
        self.requests.close();
        self.retired.cancel();
    }

    pub fn current_link(&self) -> Option<Arc<Link>> {
        match &*self.state.borrow() {
            State::Ready(link) if !link.dispatcher.closed.is_cancelled() => Some(link.clone()),
            _ => None,
        }
    }

    /// Waits while the server starts; the caller bounds the wait.
    pub async fn link(&self) -> Result<Arc<Link>, Fault> {
        let arrived = Instant::now();
        let mut states = self.state.subscribe();
        loop {
            match &*states.borrow_and_update() {
                State::Ready(link) if !link.dispatcher.closed.is_cancelled() => return Ok(link.clone()),
                State::Down { at, .. } if *at < arrived && self.is_remote() && !self.retired.is_cancelled() => {
                    self.wanted.notify_one();
                }
                State::Down { why, .. } => return Err(Fault::Unavailable(why.clone())),
                State::Ready(_) | State::Starting => {}
            }
            states.changed().await.map_err(|_| Fault::disconnected())?;
        }
    }

    /// Like `link`, with a deadline, so that one hung server does not block a response that is useful without it.
    pub async fn link_for_lists(&self) -> Option<Arc<Link>> {
        let until = (*self.awaited_until.lock()).max(Instant::now() + MAX_RESTART_WAIT);
        tokio::time::timeout_at(until, self.link()).await.ok()?.ok()
    }

    fn is_remote(&self) -> bool {
        matches!(self.settings.transport, Transport::Http { .. })
    }

    async fn drained(&self) {
        self.retired.cancelled().await;
        self.requests.wait().await;
    }

    /// Runs until the server is retired and its child is gone.
    pub async fn supervise(self: Arc<Self>) {
        let mut backoff = RESTARTS.first;
        loop {
            let mut child = None;
            let ended = tokio::select! {
                ended = Box::pin(self.run(&mut child, &mut backoff)) => Some(ended),
                () = self.drained() => None,
            };
            let status = if let Some(child) = child { child.stop().await } else { None };
            let Some(mut why) = ended else { break };
            if let Some(status) = status {
                why = format!("{why} ({status})");
            }
            tracing::warn!(server = self.name(), "the MCP server {why}; trying again in {backoff:?}");
            let is_worth_waiting =
                if self.is_remote() { backoff == RESTARTS.first } else { backoff < MAX_RESTART_WAIT };
            if !is_worth_waiting {
                self.state.send_replace(State::Down { why, at: Instant::now() });
            }
            let asked_for = async {
                sleep(RESTARTS.first).await;
                self.wanted.notified().await;
            };
            tokio::select! {
                () = sleep(backoff) => {}
                () = asked_for => {}
                () = self.drained() => break,
            }
            self.state.send_replace(State::Starting);
            backoff = RESTARTS.after(backoff);
        }
        self.state.send_replace(State::Down { why: "has been stopped".into(), at: Instant::now() });
    }

    /// Connects and serves until the connection is lost, then returns the reason.
    async fn run(&self, child: &mut Option<Child>, backoff: &mut Duration) -> String {
        let (dispatcher, renewed) =
            (Dispatcher::new(self.notifier.clone(), self.secrets.clone()), Arc::new(Notify::new()));
        let connection = match within(START_TIMEOUT, Box::pin(self.connect(child, &dispatcher, &renewed))).await {
            Ok(connection) => connection,
            Err(fault) => return fault.why().replace(char::is_control, " "),
        };
        let Some(about) = connection.peer_info() else { return Fault::unreadable().why() };
        let (peer, catalog, proven) = (connection.peer().clone(), Default::default(), AtomicBool::new(false));
        let link = Arc::new(Link { peer, about, dispatcher, catalog, proven });
        let began = Instant::now();
        tracing::info!(server = self.name(), revision = link.about.protocol_version.as_str(), "MCP server connected");
        self.state.send_replace(State::Ready(link.clone()));
        self.notifier.everything_changed();

        let exited = async {
            match child {
                Some(child) => child.exited().await,
                None => std::future::pending().await,
            }
            // A grandchild may hold the output open.
            sleep(CLOSE_GRACE).await;
        };
        let upkeep = async { tokio::join!(link.tools(Freshness::Known), self.subscriptions.maintain(&link, &renewed)) };
        tokio::select! {
            () = link.dispatcher.closed.cancelled() => {}
            _ = connection.waiting() => {}
            () = exited => {}
            _ = upkeep => {}
        }
        link.dispatcher.closed.cancel();
        if link.proven.load(Ordering::Relaxed) || began.elapsed() >= STABLE_AFTER {
            *backoff = RESTARTS.first;
            *self.awaited_until.lock() = Instant::now() + LIST_TIMEOUT;
        }
        "stopped".into()
    }

    /// Tries the handshake first: many session-based servers ignore a stateless probe, or crash on it.
    async fn connect(
        &self,
        child: &mut Option<Child>,
        dispatcher: &Arc<Dispatcher>,
        renewed: &Arc<Notify>,
    ) -> Result<Connection, Fault> {
        let refusal = match Box::pin(self.open(ClientLifecycleMode::Initialize, child, dispatcher, renewed)).await {
            Err(refusal @ (Fault::Answered(_) | Fault::Unavailable(_) | Fault::Failing { status: ..500, .. })) => {
                refusal
            }
            other => return other,
        };
        if let Some(refused) = child.take() {
            refused.stop().await;
        }
        let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        let probe = within(PROBE_TIMEOUT, Box::pin(self.open(stateless, child, dispatcher, renewed)));
        probe.await.or(Err(refusal))
    }

    async fn open(
        &self,
        lifecycle: ClientLifecycleMode,
        child: &mut Option<Child>,
        dispatcher: &Arc<Dispatcher>,
        renewed: &Arc<Notify>,
    ) -> Result<Connection, Fault> {
        let operator = ClientService(dispatcher.clone());
        let connected = match &self.settings.transport {
            Transport::Command { line, env, cwd } => {
                let (spawned, pipes) = Child::spawn(self.name(), line, env, cwd.as_deref(), self.secrets.clone())?;
                *child = Some(spawned);
                operator.serve_with_lifecycle(DispatchTransport(pipes, dispatcher.clone()), lifecycle).await
            }
            Transport::Http { url, headers } => {
                let http = remote::transport(url, headers, self.settings.concurrency, renewed.clone())?;
                operator.serve_with_lifecycle(DispatchTransport(http, dispatcher.clone()), lifecycle).await
            }
        };
        connected.map_err(|error| match error {
            ClientInitializeError::JsonRpcError(error) => Fault::answered(error, &self.secrets),
            ClientInitializeError::TransportError { error, .. } => remote::diagnose(&error),
            ClientInitializeError::ConnectionClosed(_) => Fault::disconnected(),
            ClientInitializeError::NoCompatibleProtocolVersion { .. } => {
                Fault::Unavailable("speaks no revision of MCP that the gateway knows".into())
            }
            _ => Fault::unreadable(),
        })
    }
}
