//! Feeds parsed TOML to serde.
//!
//! It differs from the `toml` crate's deserializer in what it accepts:
//!
//! - `${NAME}` in a string reads the environment, so any number or boolean may be written as a string;
//! - a single value reads as a list of one;
//! - keys and enum variants match in any letter case, and with `-` for `_`.
//!
//! The span of a [`toml::Spanned`] value is that of its key. `#[serde(flatten)]` and `#[serde(untagged)]` bypass all
//! of this, so do not use them.

use std::collections::HashMap;

use serde::de::value::SeqDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, Visitor};
use serde_spanned::de::{SpannedDeserializer, is_spanned};
use toml::de::DeValue;

use super::error::{Problem, SettingError, redact};
use super::values::parse_number;

pub type Environment = HashMap<String, String>;
type Names = &'static [&'static str];
type Result<T> = std::result::Result<T, SettingError>;

pub fn deserialize<T: DeserializeOwned>(root: &DeValue, environment: &Environment) -> Result<T> {
    T::deserialize(Setting { value: root, offset: 0, environment })
}

/// The form in which keys and enum variants are compared.
pub fn normalise(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace('-', "_")
}

/// `word` as `names` spells it, or unchanged if it is not among them.
fn canonical(word: &str, names: Names) -> &str {
    names.iter().find(|name| normalise(name) == normalise(word)).unwrap_or(&word)
}

#[derive(Clone, Copy)]
struct Setting<'a> {
    value: &'a DeValue<'a>,
    /// Where its key starts in the file.
    offset: usize,
    environment: &'a Environment,
}

impl<'a> Setting<'a> {
    fn text(self) -> Result<String> {
        match self.value {
            DeValue::String(text) => expand_variables(text, self.environment).map_err(Error::custom),
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => Ok(number.to_string()),
                Err(_) => Err(Error::custom("is too large")),
            },
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            other => Err(Error::custom(format_args!("must be a single value, not a TOML {}", other.type_str()))),
        }
    }

    fn entries(self, keys: Names) -> Result<Entries<'a>> {
        let table = self.value.as_table().ok_or(Problem::NotATable)?;
        let entries = table.iter().map(|(key, value)| {
            (canonical(key.get_ref(), keys), Self { value: value.get_ref(), offset: key.span().start, ..self })
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|(_, setting)| std::cmp::Reverse(setting.offset));
        Ok(Entries(entries))
    }
}

impl<'de> Deserializer<'de> for Setting<'_> {
    type Error = SettingError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value {
            DeValue::Table(_) => self.deserialize_map(visitor),
            DeValue::Array(_) => self.deserialize_seq(visitor),
            DeValue::Boolean(flag) => visitor.visit_bool(*flag),
            DeValue::Integer(_) if let Ok(number) = self.text()?.parse() => visitor.visit_i64(number),
            DeValue::Integer(_) | DeValue::Float(_) => self.deserialize_f64(visitor),
            DeValue::String(_) | DeValue::Datetime(_) => self.deserialize_string(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match normalise(&self.text()?).parse() {
            Ok(flag) => visitor.visit_bool(flag),
            Err(_) => Err(Error::custom("must be `true` or `false`")),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(parse_number(&self.text()?).map_err(SettingError::custom)?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match parse_number(&self.text()?) {
            Ok(number) if number >= 0.0 && number.fract() == 0.0 => visitor.visit_u64(number as u64),
            _ => Err(Error::custom("must be a whole number that is not negative, such as 8000")),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, variants: Names, visitor: V) -> Result<V::Value> {
        visitor.visit_enum(canonical(&self.text()?, variants).into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items = match self.value {
            DeValue::Array(items) => items.iter().map(|item| Setting { value: item.get_ref(), ..self }).collect(),
            _ => vec![self],
        };
        visitor.visit_seq(SeqDeserializer::new(items.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self.entries(&[])?)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &'static str, keys: Names, visitor: V) -> Result<V::Value> {
        if is_spanned(name) {
            return visitor.visit_map(SpannedDeserializer::new(self, self.offset..self.offset));
        }
        let mut entries = self.entries(keys)?;
        // serde rejects an unknown or duplicate key before it reads the value, so that entry is still unread.
        visitor.visit_map(&mut entries).map_err(|error| match entries.0.last() {
            Some((_, setting)) => error.or_at(setting.offset),
            None => error,
        })
    }

    /// Reads a setting that may be written as a table, or as a single value for short.
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        if self.value.is_table() { visitor.visit_newtype_struct(self) } else { self.deserialize_string(visitor) }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 char str bytes byte_buf unit unit_struct tuple tuple_struct
        identifier
    }
}

impl IntoDeserializer<'_, SettingError> for Setting<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A table's unread entries, in reverse file order.
struct Entries<'a>(Vec<(&'a str, Setting<'a>)>);

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = SettingError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.last().map(|&(key, _)| seed.deserialize(key.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (_, setting) = self.0.pop().ok_or_else(|| SettingError::custom("has no more keys"))?;
        seed.deserialize(setting).map_err(|error| error.or_at(setting.offset))
    }
}

/// Replaces each `${NAME}`. `$${` stands for a literal `${`.
fn expand_variables(mut text: &str, environment: &Environment) -> std::result::Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, rest)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("has a `${` with no variable name and `}` after it; write `$${` for a literal `${`".into());
        };
        expanded.push_str(environment.get(name).ok_or_else(|| {
            let name = redact(name);
            format!("reads the environment variable `{name}`, which is not set\nhint: run `export {name}=...` first, or put `{name}=...` in a `.env` beside this file")
        })?);
        text = rest;
    }
    Ok(expanded + text)
}
