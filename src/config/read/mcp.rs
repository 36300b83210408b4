//! `[mcp.NAME]`.

use std::path::PathBuf;

use http::{HeaderName, HeaderValue};

use super::{Result, timeout};
use crate::config::mcp::{Settings, Transport};
use crate::config::section::Section;
use crate::config::{BaseUrl, ConfigError};

pub fn read(root: &Section) -> Result<Vec<Settings>> {
    root.named("mcp")?.into_iter().map(|(name, section)| server(name, &section)).collect()
}

fn server(name: String, section: &Section) -> Result<Settings> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || name.is_empty() || name.contains("__") || name.ends_with('_') {
        return Err(ConfigError(format!(
            "{}: the name of `[mcp.{name}]` becomes part of tool names\n\
             hint: use letters, digits, `-` and single `_` between them",
            section.place()
        )));
    }
    Ok(Settings {
        name,
        transport: transport(section)?,
        shared: section.get("shared")?.unwrap_or(false),
        concurrency: section.within("concurrency", 1..=10_000)?.unwrap_or(5),
        timeout: timeout(section, "timeout", 60)?,
        max_result_tokens: section.within("max_result_tokens", 64..=1_000_000_000)?.unwrap_or(20_000),
    })
}

fn transport(section: &Section) -> Result<Transport> {
    let (used, unused) =
        if section.has("url") { ("url", &["command", "env", "cwd"][..]) } else { ("command", &["headers"][..]) };
    if let Some(key) = unused.iter().find(|key| section.has(key)) {
        return Err(section.error(key, format!("does not go with `{used}`; a server is either a command or a URL")));
    }
    if section.get::<BaseUrl>("url")?.is_some() {
        let headers = section.strings("headers")?;
        if headers
            .iter()
            .any(|(name, value)| HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err())
        {
            return Err(
                section.error("headers", "has a name or a value that HTTP does not allow, such as a line break")
            );
        }
        return Ok(Transport::Http { url: section.required::<String>("url")?.trim().to_owned(), headers });
    }
    let line: Vec<String> = section.required("command")?;
    if line.first().is_none_or(|program| line.len() == 1 && program.contains(' ') && !PathBuf::from(program).exists()) {
        return Err(
            section.error("command", "must list the program and each argument apart, as in [\"npx\", \"some-server\"]")
        );
    }
    Ok(Transport::Command { line, env: section.strings("env")?, cwd: section.get::<String>("cwd")?.map(PathBuf::from) })
}
