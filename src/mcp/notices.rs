//! Notifications that belong to no request: a list changed, or a subscribed resource did.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rmcp::model::{GetMeta, Notification, ResourceUpdatedNotificationParam, ServerNotification};
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use super::client::ClientName;
use super::outbound::subscriptions::Watch;

/// The resources that one client subscribes to, by URI.
pub type Watched = Arc<Mutex<HashMap<String, Watch>>>;

#[derive(Clone)]
pub struct Notice {
    server: Arc<str>,
    /// The one client that gets this notice, or `None` if all do.
    only_for: Option<ClientName>,
    notification: ServerNotification,
}

/// Broadcasts the notifications from one server connection.
#[derive(Clone)]
pub struct Notifier {
    server: Arc<str>,
    only_for: Arc<OnceLock<ClientName>>,
    notices: broadcast::Sender<Notice>,
}

impl Notifier {
    pub fn new(server: &str, notices: broadcast::Sender<Notice>) -> Self {
        Self { server: server.into(), only_for: Arc::default(), notices }
    }

    /// From now on, only this client gets the connection's notifications.
    pub fn restrict_to(&self, client: ClientName) {
        self.only_for.get_or_init(|| client);
    }

    pub fn pass_on(&self, notification: &ServerNotification) {
        use ServerNotification as Kind;
        if let Kind::ToolListChangedNotification(_)
        | Kind::PromptListChangedNotification(_)
        | Kind::ResourceListChangedNotification(_)
        | Kind::ResourceUpdatedNotification(_) = notification
        {
            let mut notification = notification.clone();
            notification.get_meta_mut().shift_remove("io.modelcontextprotocol/subscriptionId");
            let _ = self.notices.send(Notice {
                server: self.server.clone(),
                only_for: self.only_for.get().cloned(),
                notification,
            });
        }
    }

    pub fn everything_changed(&self) {
        all_lists_changed().iter().for_each(|notification| self.pass_on(notification));
    }
}

fn all_lists_changed() -> [ServerNotification; 3] {
    [
        ServerNotification::ToolListChangedNotification(Default::default()),
        ServerNotification::PromptListChangedNotification(Default::default()),
        ServerNotification::ResourceListChangedNotification(Default::default()),
    ]
}

/// The notifications for one client.
pub struct Updates {
    pub notices: broadcast::Receiver<Notice>,
    /// The server named in the URL, or `None` at `/mcp`.
    pub server: Option<Arc<str>>,
    pub client: ClientName,
    pub watched: Watched,
}

impl Updates {
    pub async fn next(&mut self) -> Option<Vec<ServerNotification>> {
        loop {
            match self.notices.recv().await {
                Ok(notice) if self.wants(&notice) => return Some(vec![notice.notification]),
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => return Some(self.all_that_may_be_missed()),
                Err(RecvError::Closed) => return None,
            }
        }
    }

    fn all_that_may_be_missed(&self) -> Vec<ServerNotification> {
        let updated = |uri: &String| {
            ServerNotification::ResourceUpdatedNotification(Notification::new(ResourceUpdatedNotificationParam::new(
                uri,
            )))
        };
        all_lists_changed().into_iter().chain(self.watched.lock().keys().map(updated)).collect()
    }

    fn wants(&self, notice: &Notice) -> bool {
        if self.server.as_ref().is_some_and(|own| *own != notice.server)
            || notice.only_for.as_ref().is_some_and(|only| *only != self.client)
        {
            return false;
        }
        let ServerNotification::ResourceUpdatedNotification(update) = &notice.notification else { return true };
        self.watched.lock().keys().any(|watched| is_within(&update.params.uri, watched))
    }
}

/// An update may name a sub-resource of the subscribed URI.
fn is_within(uri: &str, watched: &str) -> bool {
    let rest = uri.strip_prefix(watched.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '#', '?']))
}
