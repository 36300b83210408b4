//! One table of the file. Its errors name the key and the line.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::ops::RangeInclusive;

use toml::de::{DeTable, DeValue};

use super::document::Document;
use super::value::{self, Value};
use super::{ConfigError, Result, keys};

pub struct Section<'a> {
    document: &'a Document,
    environment: &'a HashMap<String, String>,
    /// As the user wrote it, and as [`keys::KEYS`] has it.
    path: String,
    shape: String,
    offset: usize,
    /// In the file's order.
    entries: Vec<Entry<'a>>,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    /// As the user wrote it.
    name: &'a str,
    /// Of the name, in the file.
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Section<'a> {
    pub fn root(
        document: &'a Document,
        table: &'a DeTable<'a>,
        environment: &'a HashMap<String, String>,
    ) -> Result<Self> {
        let root = Self {
            document,
            environment,
            path: String::new(),
            shape: String::new(),
            offset: 0,
            entries: entries(table),
        };
        root.with_known_keys()
    }

    /// A table in which every setting has its default.
    pub fn blank(&self) -> Self {
        Self { path: String::new(), shape: String::new(), entries: Vec::new(), ..*self }
    }

    /// A table that is absent reads as an empty one.
    pub fn table(&self, key: &str) -> Result<Self> {
        self.child(key, self.find(key), key)?.with_known_keys()
    }

    /// A table of tables that the user names.
    pub fn named(&self, key: &str) -> Result<Vec<(String, Self)>> {
        let parent = self.child(key, self.find(key), key)?;
        let child = |&entry: &Entry<'a>| {
            if !entry.value.is_table() {
                let problem = format!("needs a table with a name of your choice around it, as in `[{key}.main]`");
                return Err(parent.error_at(entry.offset, entry.name, problem));
            }
            Ok((entry.name.to_owned(), parent.child(entry.name, Some(entry), "NAME")?.with_known_keys()?))
        };
        parent.entries.iter().map(child).collect()
    }

    /// A table of strings under any names.
    pub fn strings(&self, key: &str) -> Result<BTreeMap<String, String>> {
        let table = self.child(key, self.find(key), key)?;
        let read = |&Entry { name, offset, value }| {
            let text = String::read(value, self.environment);
            Ok((name.to_owned(), text.map_err(|problem| table.error_at(offset, name, problem))?))
        };
        table.entries.iter().map(read).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>> {
        let value = self.find(key).map(|entry| T::read(entry.value, self.environment));
        value.transpose().map_err(|problem| self.error(key, problem))
    }

    pub fn or<T: Value>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn required<T: Value>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.error(key, "is missing; add it to this table"))
    }

    pub fn within<T: Value + PartialOrd + Display>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>> {
        match self.get(key)? {
            Some(value) if !range.contains(&value) => {
                Err(self.error(key, format!("must be between {} and {}, not {value}", range.start(), range.end())))
            }
            value => Ok(value),
        }
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(word) = self.get::<String>(key)? else { return Ok(None) };
        let found = choices.iter().find(|(name, _)| value::normalise(name) == value::normalise(&word));
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        found
            .map(|(_, choice)| Some(*choice))
            .ok_or_else(|| self.error(key, format!("must be one of {}", names.join(", "))))
    }

    pub fn place(&self) -> String {
        self.document.place(self.offset)
    }

    /// `problem` continues a sentence that starts with the key.
    pub fn error(&self, key: &str, problem: impl Display) -> ConfigError {
        self.error_at(self.find(key).map_or(self.offset, |entry| entry.offset), key, problem)
    }

    fn error_at(&self, offset: usize, key: &str, problem: impl Display) -> ConfigError {
        ConfigError(format!("{}: `{}` {problem}", self.document.place(offset), join(&self.path, key)))
    }

    fn find(&self, key: &str) -> Option<Entry<'a>> {
        self.entries.iter().find(|entry| value::normalise(entry.name) == key).copied()
    }

    fn child(&self, name: &str, found: Option<Entry<'a>>, shape: &str) -> Result<Self> {
        let path = join(&self.path, name);
        let offset = found.map_or(self.offset, |entry| entry.offset);
        let entries = match found.map(|entry| entry.value) {
            Some(DeValue::Table(table)) => entries(table),
            Some(_) => return Err(self.error_at(offset, name, format!("must be a table, as in `[{path}]`"))),
            None => Vec::new(),
        };
        Ok(Self { path, shape: join(&self.shape, shape), offset, entries, ..*self })
    }

    fn with_known_keys(self) -> Result<Self> {
        let valid = keys::of(&self.shape);
        for &Entry { name, offset, value } in &self.entries {
            let key = value::normalise(name);
            if !valid.contains(&key.as_str()) {
                let advice = match self.path.split_once('.') {
                    // The dot in `[models.gpt-4.1]` opens a table named `1`.
                    Some((table, start)) if value.is_table() && self.shape.ends_with("NAME") && key != "prices" => {
                        format!("if the dot is part of a name, quote it: `[{table}.\"{start}.{name}\"]`")
                    }
                    _ => keys::advice(&self.shape, &key),
                };
                return Err(self.error_at(offset, name, format!("is not a setting\nhint: {advice}")));
            }
            if self.find(&key).is_some_and(|first| first.offset != offset) {
                return Err(self.error_at(offset, name, "is given twice in different spellings; keep one"));
            }
        }
        Ok(self)
    }
}

fn entries<'a>(table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let entries = table.iter().map(|(key, value)| Entry {
        name: key.get_ref(),
        offset: key.span().start,
        value: value.get_ref(),
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.offset);
    entries
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
