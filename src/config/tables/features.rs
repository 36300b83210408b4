//! `[retry]`, `[idempotency]`, `[context]`, `[history]` and `[tools]`.

use std::time::Duration;

use serde::Deserialize;

use super::clients::AgentTable;
use crate::config::values::{Count, Delay, Named, Size, Timeout, Tokens};
use crate::config::{Capture, Context, ContextMode, GuardMode, History, Idempotency, Retry, Sources};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetryTable {
    max_retries: Option<Count<0, 10>>,
    base_delay: Option<Delay>,
    max_delay: Option<Delay>,
}

impl RetryTable {
    pub fn build(self) -> Retry {
        let base_delay = self.base_delay.map_or(Duration::from_secs(1), |delay| delay.0);
        Retry {
            max_retries: self.max_retries.map_or(3, |count| count.0 as u32),
            base_delay,
            max_delay: self.max_delay.map_or(base_delay.max(Duration::from_secs(30)), |delay| delay.0),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdempotencyTable {
    pub ttl: Option<Timeout>,
    pub max_memory: Option<Size>,
    content_keys: bool,
    adopt_for: Option<Delay>,
}

impl IdempotencyTable {
    pub fn build(self) -> Idempotency {
        Idempotency {
            content_keys: self.content_keys,
            adopt_for: self.adopt_for.map_or(Duration::from_secs(10), |delay| delay.0),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContextTable {
    mode: Option<ContextMode>,
    max_input_tokens: Option<Tokens>,
    keep_recent: Option<Count<0, 10_000>>,
    summary_model: Option<String>,
    embedding_model: Option<String>,
}

impl ContextTable {
    pub fn build(self, agents: &Named<AgentTable>) -> Context {
        let by_agent = agents.iter().filter_map(|(name, agent)| Some((name.clone(), agent.max_input_tokens?.0)));
        Context {
            mode: self.mode.unwrap_or(ContextMode::Auto),
            max_input_tokens: self.max_input_tokens.map(|tokens| tokens.0),
            max_input_tokens_by_agent: by_agent.collect(),
            keep_recent: self.keep_recent.map_or(4, |count| count.0),
            summary_model: self.summary_model.filter(|name| !name.is_empty()),
            embedding_model: self.embedding_model.filter(|name| !name.is_empty()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryTable {
    keep: Option<Delay>,
    capture: Option<Capture>,
}

impl HistoryTable {
    pub fn build(self, sources: &Sources) -> History {
        // With no file, `outrigger run` shares a server's data but not its settings, which may keep records for longer.
        let default =
            (!sources.wraps_program || sources.config.is_some()).then_some(Duration::from_secs(7 * 24 * 3600));
        History { keep: self.keep.map(|keep| keep.0).or(default), capture: self.capture.unwrap_or(Capture::Off) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolsTable {
    guard: Option<GuardMode>,
}

impl ToolsTable {
    pub fn build(self) -> GuardMode {
        self.guard.unwrap_or(GuardMode::Reask)
    }
}
