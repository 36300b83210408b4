//! Points Claude Code and Codex at the gateway under `outrigger run`, with no change to their files.

use std::ffi::OsString;
use std::path::Path;

use crate::config::{Config, Sources};

/// Stands in where the gateway holds the key, or the upstream needs none.
const PLACEHOLDER_KEY: &str = "outrigger";

#[derive(Default)]
pub struct Setup {
    /// They go before the user's own, which therefore win.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(&'static str, String)>,
}

pub fn setup(program: &Path, url: &str, config: &Config, sources: &Sources) -> Setup {
    let holds_key = config.upstreams.iter().any(|upstream| !upstream.api_keys.is_empty());
    // The agent's own login is for its vendor. It is of no use here, and must not reach another provider.
    let replaces_login = holds_key || (!config.upstream_by_route && config.only_model.is_some());
    let first_set = |names: [&'static str; 2]| names.into_iter().find(|name| sources.variable(name).is_some());
    match program.file_stem().and_then(|name| name.to_str()) {
        Some("claude") if replaces_login && first_set(["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"]).is_none() => {
            Setup { variables: vec![("ANTHROPIC_AUTH_TOKEN", PLACEHOLDER_KEY.into())], ..Setup::default() }
        }
        Some("codex") => match first_set(["OPENAI_API_KEY", "CODEX_API_KEY"]) {
            None if !replaces_login && config.upstream_by_route => Setup::default(),
            key_variable => codex(url, key_variable, config),
        },
        _ => Setup::default(),
    }
}

/// Codex takes its provider from its settings, not from `OPENAI_BASE_URL`.
fn codex(url: &str, key_variable: Option<&str>, config: &Config) -> Setup {
    let (base_url, model) = (format!("{url}/v1"), config.only_model.as_deref());
    let settings = [
        ("model_provider", Some("outrigger_run")),
        ("model_providers.outrigger_run.name", Some("Outrigger")),
        ("model_providers.outrigger_run.base_url", Some(base_url.as_str())),
        ("model_providers.outrigger_run.env_key", key_variable),
        // Under the name of a GPT model it would offer tools that only those are trained on.
        ("model", model),
    ];
    // It compacts before it reaches the window, which it would take to be a GPT model's.
    let listed = config.models.iter().find(|listed| model.is_some_and(|name| listed.name.eq_ignore_ascii_case(name)));
    let window = listed.and_then(|model| Some(format!("model_context_window={}", model.context_window?)));
    let settings = settings
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", toml::Value::from(value?))))
        .chain(window);
    Setup { arguments: settings.flat_map(|setting| ["-c".into(), setting.into()]).collect(), ..Setup::default() }
}
