//! Tracks who owns each session. Any other caller, or any other URL, gets "session not found".

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::SessionManager;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use tokio::time::Instant;

/// Many clients never end their sessions. Past this limit, the caller with the most sessions loses its least recently
/// used one.
const MAX_SESSIONS: usize = 4096;
/// Long, because some clients do not recover from an expired session.
const IDLE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// How long a finished reply is kept for a client that resumes its stream.
const RESUME_WINDOW: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub struct Owner {
    pub scope: [u8; 32],
    pub server: Option<Arc<str>>,
}

pub struct Sessions {
    pub manager: Arc<LocalSessionManager>,
    owners: Mutex<HashMap<Arc<str>, (Owner, Instant)>>,
}

impl Sessions {
    pub fn new() -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(IDLE_TIMEOUT);
        manager.session_config.completed_cache_ttl = RESUME_WINDOW;
        // The empty event that would open each stream breaks clients of the older revisions.
        manager.session_config.sse_retry = None;
        Self { manager: Arc::new(manager), owners: Mutex::default() }
    }

    /// Whether the session belongs to this owner. If so, updates its last-used time.
    pub fn admit(&self, id: &str, owner: &Owner) -> bool {
        match self.owners.lock().get_mut(id) {
            Some((known, used)) if known == owner => {
                *used = Instant::now();
                true
            }
            _ => false,
        }
    }

    pub async fn begin(&self, id: &str, owner: Owner) {
        self.owners.lock().insert(id.into(), (owner, Instant::now()));
        if let Some(evicted) = self.evict_if_over_the_limit() {
            let _ = self.manager.close_session(&evicted).await;
        }
    }

    fn evict_if_over_the_limit(&self) -> Option<Arc<str>> {
        let mut owners = self.owners.lock();
        if owners.len() <= MAX_SESSIONS {
            return None;
        }
        let mut counts = HashMap::<_, usize>::new();
        owners.values().for_each(|(owner, _)| *counts.entry(owner.scope).or_default() += 1);
        let oldest = owners.iter().min_by_key(|(_, (owner, used))| (Reverse(counts[&owner.scope]), *used))?.0.clone();
        owners.remove(&oldest);
        Some(oldest)
    }

    pub fn end(&self, id: &str) {
        self.owners.lock().remove(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_callers_flood_ends_no_session_of_another() {
        let (sessions, owner) = (Sessions::new(), |scope| Owner { scope: [scope; 32], server: None });
        sessions.begin("quiet", owner(0)).await;
        tokio::time::advance(Duration::from_secs(1)).await;
        for id in 0..MAX_SESSIONS {
            sessions.begin(&id.to_string(), owner(1)).await;
        }
        assert!(sessions.admit("quiet", &owner(0)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_unused_session_makes_room() {
        let (sessions, owner) = (Sessions::new(), || Owner { scope: [0; 32], server: None });
        for id in 0..MAX_SESSIONS {
            sessions.begin(&id.to_string(), owner()).await;
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert!(sessions.admit("0", &owner()));
        sessions.begin("new", owner()).await;
        assert_eq!(["0", "1", "2", "new"].map(|id| sessions.admit(id, &owner())), [true, false, true, true]);
    }
}
