//! The settings of one MCP server. Not `Debug`: any value may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_RESULT_TOKENS: usize = 20_000;

#[derive(Clone, PartialEq)]
pub enum Transport {
    Command { line: Vec<String>, env: BTreeMap<String, String>, cwd: Option<PathBuf> },
    Http { url: String, headers: BTreeMap<String, String> },
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub name: String,
    pub transport: Transport,
    /// Whether all clients use one connection, and so see each other's state.
    pub shared: bool,
    pub concurrency: usize,
    pub timeout: Duration,
    pub max_result_tokens: usize,
}
