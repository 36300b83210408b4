//! One connection to Redis, kept alive by a background task.
//!
//! The link starts as `Connecting`, and calls wait for the outcome. While it is `Down` they fail at once, and the task
//! tries again twice a second. A call or a heartbeat that finds the connection broken makes it `Connecting` again.
//!
//! A server that has had no heartbeat from any replica for a while was down, frozen or unreachable, and may have lost
//! leases. The next heartbeat starts a recovery period, during which it grants no new leases.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ErrorKind, FromRedisValue, RedisError, ScriptInvocation};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::name;
use crate::store::StoreError;
use crate::store::backend::FORMAT_VERSION;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);

/// Shorter than any outage in which a live lease can expire.
const GAP_MILLIS: u64 = 4_000;

/// Long enough for every replica to connect again and renew its leases.
const RECOVERY_MILLIS: u64 = 4_000;

enum State {
    Connecting,
    Up(Arc<MultiplexedConnection>),
    Down(StoreError),
}

pub struct Link {
    line: Arc<Line>,
    task: AbortHandle,
}

struct Line {
    client: Client,
    state: watch::Sender<State>,
    /// Set after the first connection attempt. At startup, a heartbeat gap only means that no replica was running.
    was_running: AtomicBool,
    is_recovering: AtomicBool,
    saw_gap: AtomicBool,
}

impl Link {
    /// `logs` is set for only one of a store's links, so that an outage is logged once.
    pub fn start(client: Client, logs: bool) -> Self {
        let line = Arc::new(Line {
            client,
            state: watch::Sender::new(State::Connecting),
            was_running: false.into(),
            is_recovering: false.into(),
            saw_gap: false.into(),
        });
        Self { line: line.clone(), task: tokio::spawn(line.keep_up(logs)).abort_handle() }
    }

    pub async fn connection(&self) -> Result<Arc<MultiplexedConnection>, StoreError> {
        let mut state = self.line.state.subscribe();
        let settled = timeout(CALL_TIMEOUT, state.wait_for(|state| !matches!(state, State::Connecting))).await;
        match settled.as_ref().map(|state| state.as_deref()) {
            Ok(Ok(State::Up(connection))) => Ok(connection.clone()),
            Ok(Ok(State::Down(error))) => Err(error.clone()),
            _ => Err(self.line.explain(&timed_out())),
        }
    }

    /// Runs an idempotent script, and retries once if the connection turns out to have closed.
    pub async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, StoreError> {
        let outcome = match self.line.attempt(&self.connection().await?, script, CALL_TIMEOUT).await {
            Err(error) if is_broken(&error) && !error.is_timeout() => {
                self.line.attempt(&self.connection().await?, script, CALL_TIMEOUT).await
            }
            outcome => outcome,
        };
        outcome.map_err(|error| self.line.explain(&error))
    }

    /// Runs a script at most once, and only if the link is up.
    pub async fn try_run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>, limit: Duration) -> Option<T> {
        let connection = match &*self.line.state.borrow() {
            State::Up(connection) => connection.clone(),
            State::Connecting | State::Down(_) => return None,
        };
        let outcome = self.line.attempt(&connection, script, limit).await;
        outcome.inspect_err(|error| tracing::debug!(error = %self.line.explain(error), "a limit was not shared")).ok()
    }

    pub fn take_outage_flag(&self) -> bool {
        self.line.saw_gap.swap(false, Ordering::Relaxed)
    }

    pub fn place(&self) -> String {
        self.line.place()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Line {
    async fn keep_up(self: Arc<Self>, logs: bool) {
        let mut is_down = false;
        let mut is_first = true;
        loop {
            let connected = self.connect(logs && is_first).await;
            self.was_running.store(true, Ordering::Relaxed);
            match connected {
                Ok(connection) => {
                    if logs && is_down {
                        tracing::info!("{} is available again", self.place());
                    }
                    (is_down, is_first) = (false, false);
                    self.state.send_replace(State::Up(connection.clone()));
                    self.watch_over(&connection).await;
                }
                Err(error) => {
                    if logs && !is_down {
                        tracing::warn!("{error}; until then, keyed and budgeted calls are refused");
                    }
                    is_down = true;
                    self.state.send_replace(State::Down(error));
                    sleep(RECONNECT_EVERY).await;
                }
            }
        }
    }

    async fn connect(&self, checks_eviction: bool) -> Result<Arc<MultiplexedConnection>, StoreError> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connecting = timeout(CONNECT_TIMEOUT, self.client.get_multiplexed_async_connection_with_config(&config));
        let connection = connecting.await.unwrap_or_else(|_| Err(timed_out())).map_err(|error| self.explain(&error))?;
        let connection = Arc::new(connection);
        // A second restart may fall within the recovery from the first.
        self.is_recovering.store(false, Ordering::Relaxed);
        self.heartbeat(&connection).await?;
        if checks_eviction && let Ok(true) = self.attempt(&connection, &script!("evicts"), CONNECT_TIMEOUT).await {
            tracing::warn!(
                "{} evicts keys when it is full, which would lose replies and reset budgets; \
                 set `maxmemory-policy noeviction`",
                self.place()
            );
        }
        Ok(connection)
    }

    /// Sends heartbeats, and returns once the connection is unusable.
    async fn watch_over(&self, connection: &Arc<MultiplexedConnection>) {
        let mut state = self.state.subscribe();
        while timeout(HEARTBEAT_EVERY, state.wait_for(|state| !matches!(state, State::Up(_)))).await.is_err() {
            if self.heartbeat(connection).await.is_err() {
                return self.give_up_on(connection);
            }
        }
    }

    async fn heartbeat(&self, connection: &Arc<MultiplexedConnection>) -> Result<(), StoreError> {
        let mut script = script!("heartbeat");
        script.key(&["format", "alive", "recovering"].map(name));
        script.arg(FORMAT_VERSION).arg(self.was_running.load(Ordering::Relaxed)).arg(GAP_MILLIS).arg(RECOVERY_MILLIS);
        let (found, is_recovering): (i64, bool) =
            self.attempt(connection, &script, CONNECT_TIMEOUT).await.map_err(|error| self.explain(&error))?;
        if found > FORMAT_VERSION {
            return Err(StoreError::NewerFormat { place: self.place(), found });
        }
        if !self.is_recovering.swap(is_recovering, Ordering::Relaxed) && is_recovering {
            self.saw_gap.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn attempt<T: FromRedisValue>(
        &self,
        connection: &Arc<MultiplexedConnection>,
        script: &ScriptInvocation<'_>,
        limit: Duration,
    ) -> Result<T, RedisError> {
        let mut handle = MultiplexedConnection::clone(connection);
        let outcome = timeout(limit, script.invoke_async(&mut handle)).await.unwrap_or_else(|_| Err(timed_out()));
        if outcome.as_ref().is_err_and(is_broken) {
            self.give_up_on(connection);
        }
        outcome
    }

    fn give_up_on(&self, broken: &Arc<MultiplexedConnection>) {
        self.state.send_if_modified(|state| {
            let is_current = matches!(state, State::Up(current) if Arc::ptr_eq(current, broken));
            if is_current {
                *state = State::Connecting;
            }
            is_current
        });
    }

    fn place(&self) -> String {
        format!("Redis at {}", self.client.get_connection_info().addr())
    }

    fn explain(&self, error: &RedisError) -> StoreError {
        let info = self.client.get_connection_info();
        let mut cause = error.to_string();
        // A server that does not know a command quotes its arguments back.
        if let Some(password) = info.redis_settings().password().filter(|password| !password.is_empty()) {
            cause = cause.replace(password, "***");
        }
        // An authentication error during the handshake arrives without its error code.
        let is_login_refused = error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
            || cause.contains("Authentication required");
        let fix = match error.code() {
            _ if is_login_refused => "check the user and password in `store.url`",
            Some("NOPERM") => "let its user run scripts on the keys `{outrigger}:*`",
            Some("OOM") => "raise its `maxmemory`, or lower `idempotency.ttl`",
            Some("READONLY" | "MOVED" | "CLUSTERDOWN") => "point `store.url` at a primary that is not in cluster mode",
            _ if cause.contains("certificate") => "name its certificate authority in `SSL_CERT_FILE`",
            _ => "check that it is running and that `store.url` is right (`rediss://` for TLS)",
        };
        StoreError::Redis { address: info.addr().to_string(), cause, fix }
    }
}

/// After a failover the old primary turns read-only, and a new connection may reach the new one.
fn is_broken(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error() || error.code() == Some("READONLY")
}

fn timed_out() -> RedisError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, "it did not answer in time").into()
}
