//! All configured MCP servers, and the state that their clients share.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::ClientName;
use super::inbound::questions::SuspendedCalls;
use super::inbound::route::Route;
use super::inbound::sessions::Sessions;
use super::outbound::pool::{Launcher, Pool};
use super::tool_call::idempotency::HeaderKeys;
use super::tool_call::journal::{Execution, Journal, Observer};
use super::tool_call::originals::Originals;
use crate::config::mcp::Settings;
use crate::store::Store;

/// A client that lags by more notifications than this is told that every list and subscribed resource changed.
const MAX_WAITING_NOTICES: usize = 256;

pub struct Hub {
    pools: RwLock<Vec<Pool>>,
    pub(super) launcher: Launcher,
    pub(super) sessions: Sessions,
    pub(super) store: Store,
    pub(super) journal: Journal,
    pub(super) originals: Originals,
    pub(super) parked: SuspendedCalls,
    pub(super) header_keys: HeaderKeys,
    pub(super) closing: CancellationToken,
}

impl Hub {
    /// Returns at once. All MCP work runs on the calling runtime, which keeps it off the threads that proxy models.
    pub fn start(servers: Vec<Settings>, store: Store, observe: Observer) -> Arc<Self> {
        let hub = Arc::new(Self {
            pools: RwLock::default(),
            launcher: Launcher {
                runtime: Handle::current(),
                supervisors: TaskTracker::new(),
                notices: broadcast::Sender::new(MAX_WAITING_NOTICES),
            },
            sessions: Sessions::new(),
            store,
            journal: Journal::new(observe),
            originals: Originals::default(),
            parked: SuspendedCalls::default(),
            header_keys: HeaderKeys::default(),
            closing: CancellationToken::new(),
        });
        hub.reconfigure(servers);
        hub
    }

    /// Unchanged servers keep running. The others finish their calls and stop.
    pub fn reconfigure(&self, wanted: Vec<Settings>) {
        let mut pools = self.pools.write();
        if self.closing.is_cancelled() {
            return;
        }
        let mut previous = std::mem::take(&mut *pools);
        for settings in wanted {
            pools.push(match previous.iter().position(|pool| pool.settings == settings) {
                Some(unchanged) => previous.swap_remove(unchanged),
                None => {
                    let replaces = previous.iter().find(|pool| pool.settings.name == settings.name);
                    Pool::start(settings, self.launcher.clone(), replaces)
                }
            });
        }
        for pool in previous {
            pool.retire();
            pool.notifier().everything_changed();
        }
    }

    pub(super) fn announce_changed_lists(&self) {
        self.pools.read().iter().for_each(|pool| pool.notifier().everything_changed());
    }

    pub(super) fn server_names(&self) -> Vec<String> {
        self.pools.read().iter().map(|pool| pool.settings.name.clone()).collect()
    }

    pub(super) fn route(&self, name: Option<&str>, client: &ClientName) -> Option<Route> {
        let pools = self.pools.read();
        match name {
            Some(name) => {
                pools.iter().find(|pool| pool.settings.name == name).map(|pool| Route::One(pool.server(client)))
            }
            None => Some(Route::All(pools.iter().map(|pool| pool.server(client)).collect())),
        }
    }

    /// The last 1,000 tool calls, newest first.
    pub fn executions(&self) -> Vec<Execution> {
        self.journal.newest_first()
    }

    /// Ends the listening streams, lets running calls finish, then stops the children.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.pools.read().iter().for_each(Pool::retire);
        self.launcher.supervisors.close();
        self.launcher.supervisors.wait().await;
    }
}
