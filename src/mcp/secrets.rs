//! Redacts a server's configured secrets from its errors and logs.

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::numbers;
use crate::config::mcp::Transport;

/// Shorter values are not secrets, and hiding every `1` would garble the log.
const MIN_SECRET_BYTES: usize = 8;
/// A URL path segment this long may be an API key; hosted servers often put one there.
const MIN_PATH_KEY_BYTES: usize = 20;

/// The secrets to redact, longest first, since one may contain another.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Collects a child's arguments and variables, or a remote server's headers and URL keys. Skips flags and paths.
    pub fn of(transport: &Transport) -> Self {
        let (url, mut given): (_, Vec<String>) = match transport {
            Transport::Command { line, env, .. } => (None, line.iter().skip(1).chain(env.values()).cloned().collect()),
            Transport::Http { url, headers } => (Some(url), headers.values().cloned().collect()),
        };
        let in_urls: Vec<_> = given.iter().chain(url).flat_map(|value| keys_in_url(value)).collect();
        given.extend(in_urls);
        let parts = given.iter().flat_map(|value| value.lines().chain(value.split([' ', '='])));
        let hidden = parts.filter(|part| part.len() >= MIN_SECRET_BYTES && !part.starts_with("--"));
        let mut secrets: Vec<_> = hidden.filter(|part| !Path::new(part).exists()).map(String::from).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide(&self, text: String) -> String {
        let hide = |text: String, secret| if text.contains(secret) { text.replace(secret, "[hidden]") } else { text };
        self.0.iter().map(String::as_str).fold(text, hide)
    }

    pub fn hide_in(&self, value: &mut Value) {
        match value {
            Value::String(text) if numbers::behind(text).is_none() => *text = self.hide(std::mem::take(text)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.hide_in(field));
                *fields = std::mem::take(fields).into_iter().map(|(name, field)| (self.hide(name), field)).collect();
            }
            _ => {}
        }
    }

    /// Redacts secrets and control characters from one log line.
    pub fn redact(&self, text: &str) -> String {
        self.hide(text.into()).replace(char::is_control, " ")
    }
}

/// A URL's password, query and long path segments, both as written and decoded.
fn keys_in_url(text: &str) -> Vec<String> {
    let url = text.split('=').next().filter(|flag| flag.starts_with("--")).and_then(|flag| text.get(flag.len() + 1..));
    let Some(url) = reqwest::Url::parse(url.unwrap_or(text)).ok().filter(reqwest::Url::has_host) else {
        return Vec::new();
    };
    let segments = url.path().split('/').filter(|segment| segment.len() >= MIN_PATH_KEY_BYTES);
    let keys = url.query().unwrap_or_default().split('&').chain(url.password()).chain(segments);
    keys.flat_map(|key| [key.into(), percent_decode_str(key).decode_utf8_lossy().into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_childs_arguments_and_variables_are_hidden() {
        let env = [("AUTH".into(), "Bearer sk-123456789".into()), ("DEBUG".into(), "1".into())].into();
        let line = vec!["some-server".into(), "--token=abcdefgh1".into()];
        let secrets = Secrets::of(&Transport::Command { line, env, cwd: None });
        assert_eq!(secrets.redact("some-server 1: sk-123456789\x1b abcdefgh1"), "some-server 1: [hidden]  [hidden]");
    }

    #[test]
    fn the_keys_inside_a_url_are_hidden() {
        let line = vec!["db".into(), "--dsn=postgres://me:pass%40word1@localhost/shop".into()];
        let secrets = Secrets::of(&Transport::Command { line, env: Default::default(), cwd: None });
        assert_eq!(secrets.hide("localhost:\npass@word1".into()), "localhost:\n[hidden]");
        let url = "https://tools.example/endpoints/0123456789abcdefghij/mcp".into();
        let secrets = Secrets::of(&Transport::Http { url, headers: Default::default() });
        assert_eq!(secrets.hide("/endpoints/0123456789abcdefghij/mcp".into()), "/endpoints/[hidden]/mcp");
    }

    #[test]
    fn a_remote_servers_headers_and_query_are_hidden() {
        let headers = [("Authorization".into(), "Bearer sk-123456789".into())].into();
        let secrets = Secrets::of(&Transport::Http { url: "http://localhost/mcp?v=1&key=abcdefgh1".into(), headers });
        assert_eq!(secrets.redact("localhost: sk-123456789, abcdefgh1"), "localhost: [hidden], [hidden]");
    }
}
