//! What can be wrong with a setting. No error holds a value, since any value may be a secret.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};
use toml::Spanned;

use super::ConfigError;

/// [`Document::parse`](super::document::Document::parse) adds the file, the line and the key's name.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct SettingError {
    /// Where the key starts in the file. `None` for a flag or an environment variable.
    pub offset: Option<usize>,
    pub problem: Problem,
}

/// Each message continues a sentence that starts with the key.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Invalid(String),
    #[error("is missing; add it to this table")]
    MissingKey(&'static str),
    #[error("is not a setting")]
    UnknownKey { valid: &'static [&'static str] },
    #[error("must be a table")]
    NotATable,
}

impl SettingError {
    pub fn invalid<T>(setting: &Spanned<T>, message: impl Display) -> Self {
        Self { offset: Some(setting.span().start), problem: Problem::Invalid(message.to_string()) }
    }

    pub fn missing<T>(table: &Spanned<T>, key: &'static str) -> Self {
        Self { offset: Some(table.span().start), problem: Problem::MissingKey(key) }
    }

    /// Sets the offset, unless a more deeply nested key has already set it.
    pub fn or_at(self, offset: usize) -> Self {
        Self { offset: self.offset.or(Some(offset)), ..self }
    }
}

impl From<Problem> for SettingError {
    fn from(problem: Problem) -> Self {
        Self { offset: None, problem }
    }
}

impl From<ConfigError> for SettingError {
    fn from(error: ConfigError) -> Self {
        Problem::Invalid(error.0).into()
    }
}

/// Replaces serde's own messages, which quote the value.
impl de::Error for SettingError {
    fn custom<T: Display>(message: T) -> Self {
        Problem::Invalid(message.to_string()).into()
    }

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("must be {expected}"))
    }

    fn invalid_value(value: Unexpected, expected: &dyn Expected) -> Self {
        Self::invalid_type(value, expected)
    }

    fn unknown_variant(_: &str, valid: &'static [&'static str]) -> Self {
        Self::custom(format_args!("must be one of \"{}\"", valid.join("\", \"")))
    }

    fn unknown_field(_: &str, valid: &'static [&'static str]) -> Self {
        Problem::UnknownKey { valid }.into()
    }

    fn missing_field(key: &'static str) -> Self {
        Problem::MissingKey(key).into()
    }

    fn duplicate_field(_: &'static str) -> Self {
        Self::custom("is given twice in different spellings; keep one")
    }
}

/// A name from the file as an error may show it: hidden if it looks like an API key pasted in the wrong place.
pub fn redact(name: &str) -> &str {
    let is_random = |run: &str| run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit());
    let is_secret = name.starts_with("sk-") || name.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random);
    if is_secret { "[redacted]" } else { name }
}
