//! The tables of the configuration file: one struct for each, with one field for each key.
//!
//! To add a key, add a field with a type from [`values`](super::values), use it where the table is built, and give it
//! a row in `docs/reference.md`. Wrap it in `Spanned` if a check between keys needs to point at its line.

mod clients;
mod cost;
mod documents;
mod features;
mod mcp;
mod models;
mod overrides;
mod server;
mod store;
mod upstreams;

use serde::Deserialize;

use super::error::SettingError;
use super::values::Named;
use super::{Config, ConfigError, Sources};
use crate::headers::{CREDENTIALS, is_other_credential};
pub use server::ListenOnly;

type Result<T, E = SettingError> = std::result::Result<T, E>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    server: server::ServerTable,
    store: store::StoreTable,
    clients: Named<clients::ClientTable>,
    upstreams: Named<upstreams::UpstreamTable>,
    retry: features::RetryTable,
    idempotency: features::IdempotencyTable,
    context: features::ContextTable,
    documents: Named<documents::DocumentTable>,
    history: features::HistoryTable,
    tools: features::ToolsTable,
    models: Named<models::ModelTable>,
    agents: Named<clients::AgentTable>,
    cost: cost::CostTable,
    mcp: Named<mcp::McpTable>,
}

impl File {
    /// Fills in the defaults, applies the environment and the flags, and checks the settings against each other.
    pub fn build(self, sources: &Sources) -> Result<Config> {
        let (retry, mut warnings) = (self.retry.build(), Vec::new());
        let (upstreams, upstream_by_route) = upstreams::build(self.upstreams, sources, retry, &mut warnings)?;
        let mut config = Config {
            file: None,
            server: self.server.build(sources)?,
            store: self.store.build(&self.idempotency, sources)?,
            clients: clients::build(&self.clients, sources)?,
            retry,
            idempotency: self.idempotency.build(),
            context: self.context.build(&self.agents),
            documents: documents::build(&self.documents, sources)?,
            history: self.history.build(sources),
            tool_guard: self.tools.build(),
            models: models::build(&self.models, &upstreams)?,
            only_model: sources.model().map(String::from),
            prices: models::prices(&self.models, &self.cost, &mut warnings)?,
            spending: self.cost.build(&self.agents, &self.clients)?,
            mcp: mcp::build(self.mcp)?,
            upstreams,
            upstream_by_route,
            warnings,
            simulated: false,
        };
        if !self.server.allow_anonymous {
            refuse_anonymous_access(&config)?;
        }
        refuse_loop(&config)?;
        config.warnings.extend(super::warnings::of(&config, sources));
        Ok(config)
    }
}

fn refuse_anonymous_access(config: &Config) -> Result<(), ConfigError> {
    let listen = config.server.listen;
    let upstreams = config.upstreams.iter().map(|upstream| &upstream.overrides);
    let mut headers = upstreams.chain(config.models.iter().map(|model| &model.overrides)).flat_map(|it| &it.headers);
    let has_keys = config.upstreams.iter().any(|upstream| !upstream.api_keys.is_empty())
        || headers.any(|(name, _)| CREDENTIALS.contains(&name.as_str()) || is_other_credential(name));
    if (has_keys || !config.mcp.is_empty()) && !listen.ip().is_loopback() && config.clients.is_empty() {
        return Err(ConfigError(format!(
            "anyone who can reach {listen} could use this gateway's upstream keys or MCP servers\nhint: add a \
             `[clients.NAME]` table with a `key`, or set `OUTRIGGER_CLIENT_KEY`; on a network that you trust, set \
             `server.allow_anonymous = true`"
        )));
    }
    Ok(())
}

fn refuse_loop(config: &Config) -> Result<(), ConfigError> {
    match config.upstreams.iter().find(|upstream| upstream.url.points_at(config.server.listen)) {
        Some(upstream) => Err(ConfigError(format!(
            "upstream `{}` ({}) is this gateway itself, so every call would loop\nhint: give it the provider's URL, \
             the `base_url` that your app had before",
            upstream.name, upstream.url
        ))),
        None => Ok(()),
    }
}
