//! All configured servers, and what their clients share.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::journal::{Execution, Journal, Observer};
use super::notices::{Announcer, Notice};
use super::questions::Parked;
use super::route::Route;
use super::server::Server;
use super::sessions::Sessions;
use super::settings::Settings;
use crate::store::Store;

/// A client further behind than this is told that every list changed.
const MAX_WAITING_NOTICES: usize = 256;

pub struct Hub {
    servers: RwLock<Vec<Arc<Server>>>,
    supervisors: TaskTracker,
    pub(super) sessions: Sessions,
    pub(super) runtime: Handle,
    pub(super) store: Store,
    pub(super) journal: Journal,
    pub(super) parked: Parked,
    pub(super) notices: broadcast::Sender<Notice>,
    pub(super) closing: CancellationToken,
}

impl Hub {
    /// Returns at once. All MCP work runs on the calling runtime, which keeps it off the threads that proxy models.
    pub fn start(servers: Vec<Settings>, store: Store, observe: Observer) -> Arc<Self> {
        let hub = Arc::new(Self {
            servers: RwLock::default(),
            supervisors: TaskTracker::new(),
            sessions: Sessions::new(),
            runtime: Handle::current(),
            store,
            journal: Journal::new(observe),
            parked: Parked::default(),
            notices: broadcast::Sender::new(MAX_WAITING_NOTICES),
            closing: CancellationToken::new(),
        });
        hub.reconfigure(servers);
        hub
    }

    /// Unchanged servers keep running. The others finish their calls and stop.
    pub fn reconfigure(&self, wanted: Vec<Settings>) {
        let mut servers = self.servers.write();
        if self.closing.is_cancelled() {
            return;
        }
        let mut previous = std::mem::take(&mut *servers);
        for settings in wanted {
            servers.push(match previous.iter().position(|server| server.settings == settings) {
                Some(unchanged) => previous.swap_remove(unchanged),
                None => self.launch(settings),
            });
        }
        for server in previous {
            server.retire();
            server.announcer.everything_changed();
        }
    }

    fn launch(&self, settings: Settings) -> Arc<Server> {
        let announcer = Announcer { server: settings.name.as_str().into(), notices: self.notices.clone() };
        let server = Server::new(settings, announcer);
        self.supervisors.spawn_on(server.clone().supervise(), &self.runtime);
        server
    }

    pub(super) fn server_names(&self) -> Vec<String> {
        self.servers.read().iter().map(|server| server.name().to_owned()).collect()
    }

    pub(super) fn route(&self, name: Option<&str>) -> Option<Route> {
        let servers = self.servers.read();
        match name {
            Some(name) => servers.iter().find(|server| server.name() == name).cloned().map(Route::One),
            None => Some(Route::All(servers.clone())),
        }
    }

    /// The last 1,000 tool calls, newest first.
    pub fn executions(&self) -> Vec<Execution> {
        self.journal.newest_first()
    }

    /// Ends the listening streams, lets running calls finish, then stops the children.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.servers.read().iter().for_each(|server| server.retire());
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}
