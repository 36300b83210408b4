//! Reads the configuration file, the environment and the flags into one validated [`Config`].
//!
//! `tables/` declares every key and its default. `deserializer.rs` feeds the file to those structs.

mod base_url;
mod deserializer;
mod document;
mod error;
mod hints;
mod issuer;
mod load;
pub mod mcp;
pub mod named_documents;
mod sources;
mod spelling;
mod tables;
mod text;
mod values;
mod warnings;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

pub use base_url::{BaseUrl, is_loopback_host};
#[cfg(test)]
pub use hints::all_tables;
pub use issuer::Issuer;
pub use load::{from_text, listen_address, load};
pub use sources::{DOTENV_FILE, Sources};
pub use spelling::near_miss;
use text::decode_lines;
pub use text::decode_text;

use crate::dialect::Api;
use crate::providers::ErrorRule;
use crate::{cost, pacing, store};

/// What is wrong with the configuration, and how to fix it. Never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// A key or password. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

#[derive(Clone)]
pub struct Config {
    /// The file that was read, if any.
    pub file: Option<PathBuf>,
    pub server: Server,
    pub store: store::Settings,
    pub clients: Vec<Client>,
    /// Never empty. The first is the default.
    pub upstreams: Vec<Upstream>,
    /// No upstream was configured, so the first is for OpenAI's routes and the second for Anthropic's.
    pub upstream_by_route: bool,
    pub retry: Retry,
    pub idempotency: Idempotency,
    pub context: Context,
    pub documents: Vec<NamedDocument>,
    pub history: History,
    pub tool_guard: GuardMode,
    pub models: Vec<Model>,
    /// Every conversation goes to this model.
    pub only_model: Option<String>,
    pub prices: Vec<(String, cost::Price)>,
    pub spending: cost::Rules,
    pub mcp: Vec<mcp::Settings>,
    pub warnings: Vec<String>,
    /// The upstream is the built-in simulated provider.
    pub simulated: bool,
}

#[derive(Clone)]
pub struct Server {
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub max_body: usize,
    pub max_buffered: usize,
    pub read_timeout: Duration,
    pub shutdown_grace: Duration,
    pub admin_key: Option<Secret>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
}

#[derive(Clone)]
pub struct Client {
    pub name: String,
    pub key: Secret,
    pub account_routes: bool,
}

#[derive(Clone)]
pub struct Upstream {
    pub name: String,
    pub url: BaseUrl,
    /// The APIs that it serves. Empty if unknown.
    pub apis: Vec<Api>,
    pub api_keys: Vec<Secret>,
    /// Whether the caller's own credential may be sent to this upstream.
    pub forward_key: bool,
    pub auth: Option<Auth>,
    pub proxy: Proxy,
    pub limits: pacing::Limits,
    pub max_wait: Duration,
    pub connect_timeout: Duration,
    pub first_byte_timeout: Duration,
    pub idle_timeout: Duration,
    pub stream_usage: bool,
    pub overrides: Overrides,
    /// If unset, only translated calls get cache marks.
    pub prompt_cache: Option<PromptCache>,
    pub errors: Vec<ErrorRule>,
}

/// What an upstream or a model changes in each request.
#[derive(Clone, Default)]
pub struct Overrides {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The body members to set: each one's path, and its value as JSON.
    pub set: Vec<(Vec<String>, String)>,
    pub remove: Vec<Vec<String>>,
}

impl Overrides {
    pub fn set_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.headers {
            // Append to the caller's `anthropic-beta`, since its body may depend on the betas that it named.
            match headers.get(name).filter(|_| name == "anthropic-beta") {
                Some(callers) => {
                    let joined = HeaderValue::from_bytes(&[callers.as_bytes(), b",", value.as_bytes()].concat());
                    headers.insert(name, joined.unwrap_or_else(|_| value.clone()))
                }
                None => headers.insert(name, value.clone()),
            };
        }
    }

    /// The header values without a scheme such as `Bearer`, which is how an upstream's error would quote them.
    pub fn header_values(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next())
    }

    pub fn edits_body(&self) -> bool {
        !(self.set.is_empty() && self.remove.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PromptCache {
    Auto,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Auth {
    Bearer,
    XApiKey,
    ApiKey,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Secret")]
pub enum Proxy {
    FromEnvironment,
    None,
    Url(Secret),
}

#[derive(Clone, Copy)]
pub struct Retry {
    pub max_retries: u32,
    pub base_delay: Duration,
    pub max_delay: Duration,
}

#[derive(Clone, Copy)]
pub struct Idempotency {
    pub content_keys: bool,
    pub adopt_for: Duration,
}

#[derive(Clone)]
pub struct Context {
    pub mode: ContextMode,
    pub max_input_tokens: Option<usize>,
    pub max_input_tokens_by_agent: HashMap<String, usize>,
    pub keep_recent: usize,
    pub summary_model: Option<String>,
    pub embedding_model: Option<String>,
}

#[derive(Clone)]
pub struct NamedDocument {
    pub name: String,
    pub path: PathBuf,
    pub text: Arc<str>,
    pub max_tokens: usize,
}

#[derive(Clone, Copy)]
pub struct History {
    /// `None` leaves records of any age, up to their size limits.
    pub keep: Option<Duration>,
    pub capture: Capture,
}

/// Which requests have their bodies kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Capture {
    Off,
    Failed,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ContextMode {
    Auto,
    Fit,
    Off,
    /// Set only by a request header, since it multiplies the cost of a call.
    #[serde(skip)]
    MapReduce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardMode {
    Reask,
    Repair,
    Off,
}

#[derive(Clone, Default)]
pub struct Model {
    pub name: String,
    /// The upstreams that serve this model. Empty if the default upstream does.
    pub relays: Vec<Relay>,
    pub overrides: Overrides,
    pub aliases: Vec<String>,
    pub fallbacks: Vec<String>,
    pub context_window: Option<usize>,
    pub max_input_tokens: Option<usize>,
    pub max_message_tokens: Option<usize>,
    pub chunk_overlap: Option<usize>,
    pub chunk_tags: bool,
}

impl Model {
    /// The model's name at its first upstream.
    pub fn upstream_name(&self) -> &str {
        self.relays.first().map_or(&self.name, |relay| &relay.model)
    }
}

/// One of the upstreams that serve a model.
#[derive(Clone)]
pub struct Relay {
    /// An index into [`Config::upstreams`].
    pub upstream: usize,
    /// This upstream's name for the model.
    pub model: String,
    pub weight: f64,
}

#[cfg(test)]
mod tests;
