//! Reads the configuration again on SIGHUP and when its file, its `.env` or one of its documents changes.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::signal::unix::{SignalKind, signal};

use super::{Gateway, Server};
use crate::config::{self, Config, ConfigError, DOTENV_FILE, Sources};
use crate::stack::Stack;

/// Polling detects renames and Kubernetes' symlink swaps, which change notifications miss.
const POLL_EVERY: Duration = Duration::from_millis(500);

impl Server {
    /// `sources` are those that the running configuration came from.
    pub fn reload_on_change(&self, mut sources: Sources) -> std::io::Result<()> {
        let (gateway, mut hangups) = (self.gateway.clone(), signal(SignalKind::hangup())?);
        // A default file that goes missing must be an error, not a gateway with no keys and no limits.
        sources.config = gateway.stack.load().config.file.clone();
        let watched = gateway.clone();
        let digest = move |sources: &Sources| {
            let stack = watched.stack.load();
            let documents = stack.config.documents.iter().map(|document| document.path.clone());
            let stamps: Vec<_> =
                documents.chain([sources.beside_file(DOTENV_FILE)]).map(|path| stamp_of(&path)).collect();
            Some((digest_of(sources.config.as_deref()?)?, stamps))
        };
        let (mut applied, listen) = (digest(&sources), config::load(&sources).ok().map(|config| config.server.listen));
        tokio::spawn(async move {
            let mut seen = applied.clone();
            loop {
                let is_asked = tokio::select! {
                    _ = hangups.recv() => true,
                    () = tokio::time::sleep(POLL_EVERY), if sources.config.is_some() => false,
                };
                let before = std::mem::replace(&mut seen, digest(&sources));
                // An editor may be halfway through saving, so reload only once two polls see the same content.
                if is_asked || (seen != applied && seen == before && seen.is_some()) {
                    applied = seen.clone();
                    match config::load(&sources).and_then(|config| gateway.apply(config, listen)) {
                        Ok(()) => tracing::info!("reloaded the configuration"),
                        Err(error) => {
                            let error = error.to_string().replace('\n', "; ");
                            tracing::error!(
                                error,
                                "the configuration was not reloaded, and the old one stays in force"
                            );
                        }
                    }
                }
            }
        });
        Ok(())
    }
}

/// `None` for a file that is missing or empty, as it is for a moment while being saved.
fn digest_of(path: &Path) -> Option<blake3::Hash> {
    let bytes = path.is_file().then(|| std::fs::read(path).ok())??;
    (!bytes.is_empty()).then(|| blake3::hash(&bytes))
}

/// Enough to tell that a file has changed, without reading it.
fn stamp_of(path: &Path) -> Option<(u64, SystemTime)> {
    let metadata = path.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl Gateway {
    /// `listen` is the address configured at startup, which may have left the port for the system to choose.
    fn apply(&self, mut config: Config, listen: Option<std::net::SocketAddr>) -> Result<(), ConfigError> {
        let old = self.stack.load_full();
        let fixed = [
            ("`server.listen`", Some(config.server.listen) != listen),
            ("`server.metrics_listen`", config.server.metrics_listen != old.config.server.metrics_listen),
            ("`[store]`, `idempotency.ttl` or `idempotency.max_memory`", config.store != old.config.store),
        ];
        if let Some((setting, _)) = fixed.iter().find(|(_, changed)| *changed) {
            return Err(ConfigError(format!(
                "{setting} cannot change while the gateway runs; restart it, or undo that change"
            )));
        }
        config.server.listen = old.config.server.listen;
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.shared.ledger.set_rules(config.spending.clone());
        self.shared.telemetry.history.configure(config.history);
        self.mcp.reconfigure(config.mcp.clone());
        self.stack.store(Arc::new(Stack::new(config, &self.shared, Some(&old))));
        Ok(())
    }
}
