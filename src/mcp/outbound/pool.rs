//! The connections to one configured server: one for each client, since a server may keep state for a connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, broadcast};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::server::Server;
use super::subscriptions::ResourceSubscriptions;
use crate::config::mcp::{Settings, Transport};
use crate::mcp::client::ClientName;
use crate::mcp::notices::{Notice, Notifier};

const MAX_CHILDREN: usize = 64;
const MAX_REMOTE_CONNECTIONS: usize = 1024;
/// At the connection limit, one that has been idle this long can be evicted.
const MIN_IDLE: Duration = Duration::from_secs(3600);

/// The shared handles needed to start a connection.
#[derive(Clone)]
pub struct Launcher {
    pub runtime: Handle,
    pub supervisors: TaskTracker,
    pub notices: broadcast::Sender<Notice>,
}

pub struct Pool {
    pub settings: Settings,
    /// Enforces `concurrency` across all clients.
    slots: Arc<Semaphore>,
    launcher: Launcher,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// Each client's connection, and when it was last used.
    taken: HashMap<ClientName, (Arc<Server>, Instant)>,
    /// Started in advance for the first client, which also reveals a configuration error at startup.
    spare: Option<Arc<Server>>,
    is_retired: bool,
}

impl Pool {
    /// Clients with subscriptions in the pool that this one `replaces` connect at once and keep their subscriptions.
    pub fn start(settings: Settings, launcher: Launcher, replaces: Option<&Self>) -> Self {
        let slots = Arc::new(Semaphore::new(settings.concurrency.clamp(1, Semaphore::MAX_PERMITS)));
        let mut pool = Self { settings, slots, launcher, members: Mutex::default() };
        let mut members = Members::default();
        if let Some(replaced) = replaces.filter(|replaced| replaced.settings.shared == pool.settings.shared) {
            let previous = replaced.members.lock();
            let watching = previous.taken.iter().filter(|(_, (server, _))| !server.subscriptions.is_empty());
            for (client, (server, _)) in watching.take(pool.limit()) {
                pool.assign(&mut members, client, pool.launch(server.subscriptions.clone()));
            }
        }
        if members.taken.is_empty() {
            members.spare = Some(pool.launch(ResourceSubscriptions::default()));
        }
        *pool.members.get_mut() = members;
        pool
    }

    /// The client's connection, which is started on first use.
    pub fn server(&self, client: &ClientName) -> Arc<Server> {
        let client = if self.settings.shared { &None } else { client };
        let mut members = self.members.lock();
        if let Some((server, used)) = members.taken.get_mut(client) {
            *used = Instant::now();
            return server.clone();
        }
        if members.is_retired {
            return self.refuse("has been stopped".into());
        }
        if members.taken.len() >= self.limit() && members.stop_longest_unused().is_none() {
            let hint = "set `shared = true` if they may share its state";
            return self.refuse(format!("is in use by {} clients, which is the limit; {hint}", self.limit()));
        }
        let server = members.spare.take().unwrap_or_else(|| self.launch(ResourceSubscriptions::default()));
        self.assign(&mut members, client, server.clone());
        server
    }

    /// Stops each connection once its running requests have finished.
    pub fn retire(&self) {
        let mut members = self.members.lock();
        members.is_retired = true;
        let spare = members.spare.take();
        members.taken.values().map(|(server, _)| server).chain(&spare).for_each(|server| server.retire());
    }

    pub fn notifier(&self) -> Notifier {
        Notifier::new(&self.settings.name, self.launcher.notices.clone())
    }

    fn limit(&self) -> usize {
        match self.settings.transport {
            Transport::Command { .. } => MAX_CHILDREN,
            Transport::Http { .. } => MAX_REMOTE_CONNECTIONS,
        }
    }

    fn assign(&self, members: &mut Members, client: &ClientName, server: Arc<Server>) {
        if !self.settings.shared {
            server.notifier.restrict_to(client.clone());
        }
        members.taken.insert(client.clone(), (server, Instant::now()));
    }

    fn launch(&self, subscriptions: ResourceSubscriptions) -> Arc<Server> {
        let server = Server::new(self.settings.clone(), self.slots.clone(), subscriptions, self.notifier());
        self.launcher.supervisors.spawn_on(server.clone().supervise(), &self.launcher.runtime);
        server
    }

    /// A connection that never starts, and fails each request with `why`.
    fn refuse(&self, why: String) -> Arc<Server> {
        let server =
            Server::new(self.settings.clone(), self.slots.clone(), ResourceSubscriptions::default(), self.notifier());
        server.never_start(why);
        server
    }
}

impl Members {
    fn stop_longest_unused(&mut self) -> Option<()> {
        let idle = self.taken.iter().filter(|(_, (server, used))| used.elapsed() >= MIN_IDLE && server.is_idle());
        let client = idle.min_by_key(|(_, (_, used))| *used)?.0.clone();
        self.taken.remove(&client).map(|(server, _)| server.retire())
    }
}
