//! Hides what the configuration gave a server, where the server's own words are logged.

use std::path::Path;

use super::settings::Transport;

/// Shorter values are not secrets, and hiding every `1` would garble the log.
const MIN_SECRET_BYTES: usize = 8;

/// Longest first, as one may contain another.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// A child's arguments and variables, or a remote server's headers and query, apart from flags and paths.
    pub fn of(transport: &Transport) -> Self {
        let given: Vec<&str> = match transport {
            Transport::Command { line, env, .. } => {
                line.iter().skip(1).chain(env.values()).map(String::as_str).collect()
            }
            Transport::Http { url, headers } => {
                url.split(['?', '&']).skip(1).chain(headers.values().map(String::as_str)).collect()
            }
        };
        let parts = given.into_iter().flat_map(|value| value.lines().chain(value.split([' ', '='])));
        let hidden = parts.filter(|part| part.len() >= MIN_SECRET_BYTES && !part.starts_with("--"));
        let mut secrets: Vec<_> = hidden.filter(|part| !Path::new(part).exists()).map(String::from).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn redact(&self, text: &str) -> String {
        let hidden = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"));
        hidden.replace(char::is_control, " ")
    }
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
    fn a_remote_servers_headers_and_query_are_hidden() {
        let headers = [("Authorization".into(), "Bearer sk-123456789".into())].into();
        let secrets = Secrets::of(&Transport::Http { url: "http://localhost/mcp?v=1&key=abcdefgh1".into(), headers });
        assert_eq!(secrets.redact("localhost: sk-123456789, abcdefgh1"), "localhost: [hidden], [hidden]");
    }
}
