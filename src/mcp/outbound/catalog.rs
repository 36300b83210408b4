//! A cache of a server's tools with their schemas, and of the resources that it has listed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::Tool;
use tokio::time::Instant;

use super::link::Link;
use crate::mcp::fault::{Fault, within};
use crate::mcp::tool_schema::ToolSchema;

/// A server busy with a long call may not answer `tools/list`. After this timeout, the cached list is used.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Catalog {
    tools: Mutex<Option<Arc<Tools>>>,
    /// Held while tools are fetched, so that concurrent callers share one fetch.
    fetching: Arc<tokio::sync::Mutex<()>>,
    pub resources: Mutex<HashSet<String>>,
    /// The fixed prefix of each URI template.
    pub template_prefixes: Mutex<HashSet<String>>,
}

pub struct Tools {
    pub listed: Vec<Arc<Entry>>,
    by_name: HashMap<String, Arc<Entry>>,
    asked_at: Instant,
    version: u64,
}

pub struct Entry {
    pub tool: Tool,
    input: OnceLock<ToolSchema>,
    output: OnceLock<Option<ToolSchema>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    /// Use the cached list until the server announces a change.
    Known,
    /// Fetch the list again, since not every server announces changes.
    Current,
}

impl Catalog {
    pub fn known_tools(&self) -> Option<Arc<Tools>> {
        self.tools.lock().clone()
    }

    pub fn lists_resource(&self, uri: &str) -> bool {
        self.resources.lock().contains(uri)
    }

    pub fn has_template_for(&self, uri: &str) -> bool {
        self.template_prefixes.lock().iter().any(|start| uri.starts_with(start))
    }
}

impl Link {
    pub async fn tools(self: &Arc<Self>, freshness: Freshness) -> Result<Arc<Tools>, Fault> {
        let arrived = Instant::now();
        let usable = || {
            self.catalog.known_tools().filter(|tools| {
                tools.version == self.dispatcher.tools_version()
                    && (freshness == Freshness::Known || tools.asked_at > arrived)
            })
        };
        if let Some(tools) = usable() {
            return Ok(tools);
        }
        let fetch = async {
            let turn = self.catalog.fetching.clone().lock_owned().await;
            if let Some(tools) = usable() {
                return Ok(tools);
            }
            // The fetch continues after its callers time out, or a slow server's list would never be refreshed.
            let link = self.clone();
            let task = tokio::spawn(async move {
                let _turn = turn;
                within(FETCH_TIMEOUT, link.fetch_tools()).await
            });
            task.await.unwrap_or_else(|_| Err(Fault::disconnected()))
        };
        if self.catalog.known_tools().is_none() {
            return fetch.await;
        }
        within(REFRESH_TIMEOUT, fetch).await.or_else(|fault| self.catalog.known_tools().ok_or(fault))
    }

    async fn fetch_tools(&self) -> Result<Arc<Tools>, Fault> {
        let (asked_at, version) = (Instant::now(), self.dispatcher.tools_version());
        let listed = match self.list::<Tool>("tools/list", "tools").await {
            Err(Fault::Answered(_)) if self.about.capabilities.tools.is_none() => Vec::new(),
            listed => listed?,
        };
        let entry = |tool| Arc::new(Entry { tool, input: OnceLock::new(), output: OnceLock::new() });
        let listed: Vec<_> = listed.into_iter().map(entry).collect();
        let by_name = listed.iter().map(|entry| (entry.tool.name.to_string(), entry.clone())).collect();
        let tools = Arc::new(Tools { listed, by_name, asked_at, version });
        *self.catalog.tools.lock() = Some(tools.clone());
        Ok(tools)
    }
}

impl Tools {
    pub fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.by_name.get(name).cloned()
    }

    pub fn nearest(&self, name: &str) -> Option<&str> {
        let scored = self.by_name.keys().map(|known| (strsim::jaro_winkler(known, name), known.as_str()));
        scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
    }
}

impl Entry {
    pub fn input_schema(&self) -> &ToolSchema {
        self.input.get_or_init(|| ToolSchema::new(self.tool.input_schema.clone()))
    }

    pub fn output_schema(&self) -> Option<&ToolSchema> {
        self.output.get_or_init(|| self.tool.output_schema.clone().map(ToolSchema::new)).as_ref()
    }

    /// For a tool with no hints, whether its name says that it only reads.
    pub fn is_named_as_lookup(&self) -> bool {
        let hints = self.tool.annotations.as_ref();
        hints.is_none_or(|hints| hints.read_only_hint.is_none() && hints.destructive_hint != Some(true))
            && crate::schema::lookup_object(&self.tool.name).is_some()
    }

    pub fn is_safe_to_repeat(&self) -> bool {
        let hints = self.tool.annotations.as_ref();
        hints.is_some_and(|hints| hints.read_only_hint == Some(true) || hints.idempotent_hint == Some(true))
    }
}
