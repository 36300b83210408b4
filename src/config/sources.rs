//! The command-line flags and environment variables that override the file.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::values::Address;
use super::{BaseUrl, ConfigError, decode_lines};

type Result<T> = std::result::Result<T, ConfigError>;

pub(super) const DEFAULT_FILE: &str = "outrigger.toml";
pub const DOTENV_FILE: &str = ".env";

/// Everything that a configuration is made from. A flag that is `None` falls back on its environment variable.
#[derive(Clone, Default)]
pub struct Sources {
    pub config: Option<PathBuf>,
    pub listen: Option<String>,
    pub upstream: Option<String>,
    pub model: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub environment: HashMap<String, String>,
    /// Set by `outrigger run`: ignore `./outrigger.toml`, and take the program's base URLs as the upstreams.
    pub wraps_program: bool,
}

impl Sources {
    /// An empty variable counts as unset, since Compose passes unset ones as empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn parsed_variable<T: TryFrom<String, Error: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.variable(name).map(|text| parse(name, text)).transpose()
    }

    /// A variable whose values are separated by commas.
    pub(super) fn parsed_list<T: TryFrom<String, Error: Display>>(&self, name: &str) -> Result<Option<Vec<T>>> {
        let Some(list) = self.variable(name) else { return Ok(None) };
        list.split(',').filter(|item| !item.trim().is_empty()).map(|item| parse(name, item).map(Some)).collect()
    }

    pub(super) fn listen(&self) -> Result<Option<Address>> {
        match &self.listen {
            Some(text) => parse("--listen", text).map(Some),
            None => self.parsed_variable("OUTRIGGER_LISTEN"),
        }
    }

    pub(super) fn upstream(&self) -> Result<Option<BaseUrl>> {
        match &self.upstream {
            Some(text) => parse("--upstream", text).map(Some),
            None => self.parsed_variable("OUTRIGGER_UPSTREAM"),
        }
    }

    pub(super) fn model(&self) -> Option<&str> {
        self.model.as_deref().map(str::trim).filter(|name| !name.is_empty()).or(self.variable("OUTRIGGER_MODEL"))
    }

    pub(super) fn file(&self) -> Option<PathBuf> {
        let default = || Some(PathBuf::from(DEFAULT_FILE)).filter(|path| !self.wraps_program && path.exists());
        self.config.clone().or_else(|| self.variable("OUTRIGGER_CONFIG").map(PathBuf::from)).or_else(default)
    }

    /// Resolves `path` relative to the configuration file's directory.
    pub fn beside_file(&self, path: &str) -> PathBuf {
        self.file().as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(path)
    }

    /// The variables for `${NAME}`: the environment, then a `.env` beside the file. Another program may share that
    /// `.env`, so lines that cannot be parsed are skipped.
    pub(super) fn variables_for_file(&self) -> HashMap<String, String> {
        let path = self.beside_file(DOTENV_FILE);
        let bytes = (self.file().is_some() && path.is_file()).then(|| std::fs::read(path).ok()).flatten();
        let text = decode_lines(&bytes.unwrap_or_default());
        // An unclosed quote would swallow the lines after it.
        let is_readable = |line: &String| dotenvy::from_read_iter(line.as_bytes()).all(|entry| entry.is_ok());
        let text = Vec::from_iter(text.lines().map(escape_bare_dollars).filter(is_readable)).join("\n");
        let mut variables: HashMap<_, _> = dotenvy::from_read_iter(text.as_bytes()).flatten().collect();
        for (name, value) in &self.environment {
            if !(value.is_empty() && variables.contains_key(name)) {
                variables.insert(name.clone(), value.clone());
            }
        }
        variables
    }

    pub(super) fn data_dir(&self) -> Result<PathBuf> {
        let path = |name| self.variable(name).map(PathBuf::from);
        let in_home = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
        let per_user = || Some(path("XDG_DATA_HOME").or_else(|| Some(path("HOME")?.join(in_home)))?.join("outrigger"));
        self.data_dir.clone().or_else(|| path("OUTRIGGER_DATA_DIR")).or_else(per_user).ok_or_else(|| {
            let hint = "hint: pass `--data-dir DIR`, or set `store.url = \"memory\"`";
            ConfigError(format!("there is no home directory to keep data in\n{hint}"))
        })
    }
}

/// Only `${NAME}` is a reference, as in the configuration. A bare `$` would cut a key short.
fn escape_bare_dollars(line: &str) -> String {
    match line.split_once('=') {
        Some((_, value)) if value.trim_start().starts_with('\'') => line.to_owned(),
        _ => line.replace("\\$", "$").replace('$', "\\$").replace("\\${", "${"),
    }
}

fn parse<T: TryFrom<String, Error: Display>>(name: &str, text: &str) -> Result<T> {
    T::try_from(text.to_owned()).map_err(|problem| ConfigError(format!("`{name}` {problem}")))
}
