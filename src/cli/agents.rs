//! Points Claude Code and Codex at the gateway under `outrigger run`, with no change to their files.

use std::ffi::OsString;
use std::path::Path;

use crate::config::{Config, Issuer, Sources};

/// Used when the gateway holds the key, or the upstream needs none.
const PLACEHOLDER_KEY: &str = "outrigger";

#[derive(Default)]
pub struct Setup {
    /// Placed before the user's own arguments, so that the user's take precedence.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(&'static str, String)>,
}

pub fn setup(command: &[OsString], url: &str, config: &Config, sources: &Sources) -> Result<Setup, String> {
    let holds_key = config.upstreams.iter().any(|upstream| !upstream.api_keys.is_empty());
    // The agent's own login is valid only at its vendor, and must not be sent to another provider.
    let replaces_login = holds_key || (!config.upstream_by_route && config.only_model.is_some());
    let key_variable = |names: [&'static str; 2]| {
        let name = names.into_iter().find(|name| sources.variable(name).is_some());
        name.filter(|_| replaces_login && !holds_key)
            .map_or(Ok(()), |name| check_vendor(name, config, sources))
            .map(|()| name)
    };
    Ok(match command.first().and_then(|program| Path::new(program).file_stem()?.to_str()) {
        Some("claude") => {
            let needs_placeholder =
                key_variable(["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"])?.is_none() && replaces_login;
            let has_own_settings =
                command.iter().any(|argument| argument.as_encoded_bytes().starts_with(b"--settings"));
            claude(url, needs_placeholder, replaces_login && !has_own_settings)
        }
        Some("codex") => match key_variable(["OPENAI_API_KEY", "CODEX_API_KEY"])? {
            None if !replaces_login && config.upstream_by_route => Setup::default(),
            key_variable => codex(url, key_variable, config),
        },
        _ => Setup::default(),
    })
}

/// Refuses to send an Anthropic or OpenAI key to a provider that serves another vendor's model.
fn check_vendor(variable: &str, config: &Config, sources: &Sources) -> Result<(), String> {
    let (host, model) = (config.upstreams[0].url.host(), config.only_model.as_deref().unwrap_or_default());
    let (vendor, family) = match sources.variable(variable).and_then(|key| Issuer::of_key(key.as_bytes())) {
        Some(Issuer::Anthropic) => ("Anthropic", "claude"),
        Some(Issuer::OpenAi) => ("OpenAI", "gpt"),
        Some(Issuer::Another) | None => return Ok(()),
    };
    if model.contains(family) || Issuer::of_host(host).is_some() || config.upstreams[0].url.is_loopback() {
        return Ok(());
    }
    Err(format!(
        "`{variable}` holds a key of {vendor}'s, which would go to {host}\nhint: set `OUTRIGGER_UPSTREAM_KEY` to that provider's key"
    ))
}

/// An `env` in Claude Code's settings overrides its environment, and `--settings` overrides both.
fn claude(url: &str, needs_placeholder: bool, overrides_settings: bool) -> Setup {
    let variables = Vec::from_iter(needs_placeholder.then(|| ("ANTHROPIC_AUTH_TOKEN", PLACEHOLDER_KEY.to_owned())));
    let mut settings = serde_json::json!({"env": {"ANTHROPIC_BASE_URL": url}});
    variables.iter().for_each(|(name, value)| settings["env"][name] = value.as_str().into());
    let arguments =
        if overrides_settings { vec!["--settings".into(), settings.to_string().into()] } else { Vec::new() };
    Setup { arguments, variables }
}

/// Codex takes its provider from its settings, not from `OPENAI_BASE_URL`.
fn codex(url: &str, key_variable: Option<&str>, config: &Config) -> Setup {
    let (base_url, model) = (format!("{url}/v1"), config.only_model.as_deref());
    let settings = [
        ("model_provider", Some("outrigger_run")),
        ("model_providers.outrigger_run.name", Some("Outrigger")),
        ("model_providers.outrigger_run.base_url", Some(base_url.as_str())),
        ("model_providers.outrigger_run.env_key", key_variable),
        // With a GPT model name, Codex would offer tools that only GPT models are trained on.
        ("model", model),
    ];
    // Codex compacts before it fills the context window, and by default assumes a GPT model's window.
    let listed = config.models.iter().find(|listed| model.is_some_and(|name| listed.name.eq_ignore_ascii_case(name)));
    let window = listed.and_then(|model| Some(format!("model_context_window={}", model.context_window?)));
    let settings = settings
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", toml::Value::from(value?))))
        .chain(window);
    Setup { arguments: settings.flat_map(|setting| ["-c".into(), setting.into()]).collect(), ..Setup::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_up(program: &str, model: Option<&str>, variables: &[(&str, &str)]) -> Result<String, String> {
        let environment = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let (upstream, model) = (Some("https://relay.example".into()), model.map(String::from));
        let sources = Sources {
            upstream,
            model,
            environment,
            data_dir: Some("".into()),
            wraps_program: true,
            ..Sources::default()
        };
        let setup = setup(&[program.into()], "http://gateway", &crate::config::load(&sources).unwrap(), &sources)?;
        Ok(setup.arguments.join(" ".as_ref()).display().to_string())
    }

    #[test]
    fn a_login_is_replaced_only_where_it_is_of_no_use() {
        assert_eq!(set_up("claude", None, &[]).unwrap() + &set_up("python", Some("m"), &[]).unwrap(), "");
        assert!(set_up("/usr/bin/claude", Some("m"), &[]).unwrap().contains("ANTHROPIC_AUTH_TOKEN"));
        assert!(!set_up("claude", Some("m"), &[("ANTHROPIC_API_KEY", "sk-relay")]).unwrap().contains("TOKEN"));
        assert!(
            set_up("codex", Some("m"), &[("CODEX_API_KEY", "sk-relay")])
                .unwrap()
                .ends_with(r#"env_key="CODEX_API_KEY" -c model="m""#)
        );
    }

    #[test]
    fn a_vendors_key_does_not_go_to_the_provider_of_another_model() {
        let key = ("ANTHROPIC_API_KEY", "sk-ant-secret");
        assert!(set_up("claude", Some("deepseek-chat"), &[key]).is_err_and(|error| !error.contains("secret")));
        assert!(set_up("claude", Some("claude-opus-5"), &[key]).is_ok());
        assert!(set_up("claude", Some("deepseek-chat"), &[key, ("OUTRIGGER_UPSTREAM_KEY", "sk-relay")]).is_ok());
    }
}
