//! `[mcp.NAME]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use toml::Spanned;

use super::{Result, SettingError};
use crate::config::BaseUrl;
use crate::config::mcp::{Settings, Transport};
use crate::config::values::{Count, Named, Timeout, Tokens};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpTable {
    command: Option<Spanned<Vec<String>>>,
    env: Option<Spanned<BTreeMap<String, String>>>,
    cwd: Option<Spanned<PathBuf>>,
    url: Option<Spanned<String>>,
    headers: Option<Spanned<BTreeMap<String, String>>>,
    shared: bool,
    concurrency: Option<Count<1, 10_000>>,
    timeout: Option<Timeout>,
    max_result_tokens: Option<Tokens<64>>,
}

pub fn build(tables: Named<McpTable>) -> Result<Vec<Settings>> {
    tables.0.into_iter().map(|(name, table)| server(name, &table)).collect()
}

fn server(name: String, spanned: &Spanned<McpTable>) -> Result<Settings> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || name.is_empty() || name.contains("__") || name.ends_with('_') {
        let message = "has a name that cannot be part of tool names\n\
                       hint: use letters, digits, `-` and single `_` between them";
        return Err(SettingError::invalid(spanned, message));
    }
    let table = spanned.get_ref();
    let transport = match (&table.url, &table.command) {
        (Some(url), _) => table.http_transport(url)?,
        (None, Some(command)) => table.command_transport(command)?,
        (None, None) => return Err(SettingError::invalid(spanned, "needs a `command` to run, or a `url`")),
    };
    Ok(Settings {
        name,
        transport,
        shared: table.shared,
        concurrency: table.concurrency.map_or(5, |count| count.0),
        timeout: table.timeout.map_or(Duration::from_secs(60), |timeout| timeout.0),
        max_result_tokens: table.max_result_tokens.map_or(crate::config::mcp::DEFAULT_RESULT_TOKENS, |tokens| tokens.0),
    })
}

impl McpTable {
    fn http_transport(&self, url: &Spanned<String>) -> Result<Transport> {
        refuse_beside(&self.command, "url")?;
        refuse_beside(&self.env, "url")?;
        refuse_beside(&self.cwd, "url")?;
        BaseUrl::parse(url.get_ref()).map_err(|message| SettingError::invalid(url, message))?;
        let is_valid = |(name, value)| HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok();
        if let Some(headers) = self.headers.as_ref().filter(|headers| !headers.get_ref().iter().all(is_valid)) {
            let message = "has a name or a value that HTTP does not allow, such as a line break";
            return Err(SettingError::invalid(headers, message));
        }
        let headers = self.headers.clone().map(Spanned::into_inner).unwrap_or_default();
        Ok(Transport::Http { url: url.get_ref().trim().to_owned(), headers })
    }

    fn command_transport(&self, command: &Spanned<Vec<String>>) -> Result<Transport> {
        refuse_beside(&self.headers, "command")?;
        let line = command.get_ref().clone();
        if line.is_empty() || matches!(&line[..], [only] if only.contains(' ') && !Path::new(only).exists()) {
            let message = "must list the program and each argument apart, as in [\"npx\", \"some-server\"]";
            return Err(SettingError::invalid(command, message));
        }
        let env = self.env.clone().map(Spanned::into_inner).unwrap_or_default();
        Ok(Transport::Command { line, env, cwd: self.cwd.clone().map(Spanned::into_inner) })
    }
}

/// Fails if `setting` is given, since it has no meaning beside the key `other`.
fn refuse_beside<T>(setting: &Option<Spanned<T>>, other: &str) -> Result<()> {
    let Some(setting) = setting else { return Ok(()) };
    Err(SettingError::invalid(setting, format!("does not go with `{other}`; a server is either a command or a URL")))
}
