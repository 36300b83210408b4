//! The text of the configuration file, and errors that point at its lines.

use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::deserializer::{Environment, deserialize};
use super::error::{Problem, SettingError, redact};
use super::{ConfigError, decode_lines, hints};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub struct Document {
    name: String,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
            |error| ConfigError(format!("cannot read `{name}`: {error}\nhint: check the path given to `--config`")),
        )?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(ConfigError(format!("`{name}` is larger than the 4 MiB that a configuration may be")));
        }
        Self::decode(name, &bytes)
    }

    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, ConfigError> {
        let text = decode_lines(bytes);
        // A comment in GBK or Latin-1 does no harm; a setting in one would be misread.
        let is_garbled = |line: &str| line.split('#').next().is_some_and(|code| code.contains(['\u{fffd}', '\0']));
        if let Some(line) = text.lines().position(is_garbled) {
            return Err(ConfigError(format!(
                "{name}, line {}: the text is not UTF-8\nhint: save the file as UTF-8",
                line + 1
            )));
        }
        Ok(Self { name, text })
    }

    /// Deserializes the file as `T`, and passes that to `build`. An error from either step names its line and key.
    pub fn parse<T: DeserializeOwned, U>(
        &self,
        environment: &Environment,
        build: impl FnOnce(T) -> Result<U, SettingError>,
    ) -> Result<U, ConfigError> {
        let root =
            DeValue::Table(DeTable::parse(&self.text).map_err(|error| self.explain_syntax(&error))?.into_inner());
        deserialize(&root, environment).and_then(build).map_err(|error| self.explain(&root, error))
    }

    /// The parser's own rendering is not used, since it quotes the line, which may hold a secret.
    fn explain_syntax(&self, error: &toml::de::Error) -> ConfigError {
        let line = self.line_number(error.span().map_or(0, |span| span.start));
        let hint = syntax_hint(self.text.lines().nth(line - 1).unwrap_or_default(), error.message());
        ConfigError(format!("{}, line {line}: {}\nhint: {hint}", self.name, error.message().trim()))
    }

    fn explain(&self, root: &DeValue, SettingError { offset, problem }: SettingError) -> ConfigError {
        let Some((offset, (mut path, value))) = offset.and_then(|offset| Some((offset, find_key(root, offset)?)))
        else {
            return ConfigError(problem.to_string());
        };
        let message = match (&problem, path.as_slice()) {
            (Problem::UnknownKey { valid }, _) => {
                format!("{problem}\nhint: {}", hints::for_unknown_key(&path, value, valid))
            }
            (Problem::NotATable, [table, _]) if hints::holds_named_tables(table) => {
                format!("needs a table with a name of your choice around it, as in `[{table}.main]`")
            }
            (Problem::NotATable, [table]) if hints::holds_named_tables(table) => {
                format!("{problem} with a name of your choice, as in `[{table}.main]`")
            }
            (Problem::NotATable, _) => format!("{problem}, as in `[{}]`", path.join(".")),
            (Problem::MissingKey(_) | Problem::Invalid(_), _) => problem.to_string(),
        };
        if let Problem::MissingKey(key) = problem {
            path.push(key);
        }
        ConfigError(format!("{}, line {}: `{}` {message}", self.name, self.line_number(offset), path.join(".")))
    }

    fn line_number(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
    }
}

/// The path, safe to print, and the value of the key that starts at `offset`.
fn find_key<'a>(parent: &'a DeValue<'a>, offset: usize) -> Option<(Vec<&'a str>, &'a DeValue<'a>)> {
    if let DeValue::Array(items) = parent {
        return items.iter().find_map(|item| find_key(item.get_ref(), offset));
    }
    parent.as_table()?.iter().find_map(|(key, value)| {
        let value = value.get_ref();
        let (mut path, found) = if key.span().start == offset { (Vec::new(), value) } else { find_key(value, offset)? };
        path.insert(0, redact(key.get_ref()));
        Some((path, found))
    })
}

fn syntax_hint(line: &str, message: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’', '＝', '，', '：', '【', '】', '［', '\u{3000}', '\u{a0}']) {
        "the line has a curly quote, or a full-width or non-breaking character; retype it in plain ASCII"
    } else if line.contains('\\') {
        "write a Windows path in single quotes, as in 'C:\\tools'"
    } else if message.contains("duplicate") {
        "each key and table may appear once"
    } else {
        "the file is TOML: `key = \"value\"` under a `[table]`, with text, durations and sizes in quotes"
    }
}
