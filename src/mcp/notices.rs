//! News that belongs to no request: a list changed, or a resource that a client watches did.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{GetMeta, ServerNotification};
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;

use super::watchlist::Watch;

/// The resources that one client watches, by URI.
pub type Watched = Arc<Mutex<HashMap<String, Watch>>>;

#[derive(Clone)]
pub struct Notice {
    server: Arc<str>,
    notification: ServerNotification,
}

/// Tells every listening client about one server.
#[derive(Clone)]
pub struct Announcer {
    pub server: Arc<str>,
    pub notices: broadcast::Sender<Notice>,
}

impl Announcer {
    pub fn pass_on(&self, notification: &ServerNotification) {
        use ServerNotification as Kind;
        if let Kind::ToolListChangedNotification(_)
        | Kind::PromptListChangedNotification(_)
        | Kind::ResourceListChangedNotification(_)
        | Kind::ResourceUpdatedNotification(_) = notification
        {
            let mut notification = notification.clone();
            notification.get_meta_mut().shift_remove("io.modelcontextprotocol/subscriptionId");
            let _ = self.notices.send(Notice { server: self.server.clone(), notification });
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

/// The notices that concern one client.
pub struct News {
    pub notices: broadcast::Receiver<Notice>,
    /// `None` at `/mcp`.
    pub server: Option<Arc<str>>,
    pub watched: Watched,
}

impl News {
    pub async fn next(&mut self) -> Option<Vec<ServerNotification>> {
        loop {
            match self.notices.recv().await {
                Ok(notice) if self.wants(&notice) => return Some(vec![notice.notification]),
                Ok(_) => {}
                Err(RecvError::Lagged(_)) => return Some(all_lists_changed().into()),
                Err(RecvError::Closed) => return None,
            }
        }
    }

    fn wants(&self, notice: &Notice) -> bool {
        if self.server.as_ref().is_some_and(|own| *own != notice.server) {
            return false;
        }
        let ServerNotification::ResourceUpdatedNotification(update) = &notice.notification else { return true };
        self.watched.lock().keys().any(|watched| is_within(&update.params.uri, watched))
    }
}

/// An update may name a part of the resource that is watched.
fn is_within(uri: &str, watched: &str) -> bool {
    let rest = uri.strip_prefix(watched.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '#', '?']))
}
