//! Where the store is, and how much it keeps.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, PartialEq)]
pub enum Location {
    Memory,
    /// The data directory.
    Sqlite(PathBuf),
    /// The URL, which may hold a password.
    Redis(String),
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => formatter.write_str("memory"),
            Self::Sqlite(directory) => write!(formatter, "SQLite in `{}`", directory.display()),
            Self::Redis(url) => match super::redis::client(url) {
                Ok(client) => write!(formatter, "Redis at {}", client.get_connection_info().addr()),
                Err(_) => formatter.write_str("Redis"),
            },
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub location: Location,
    pub ttl: Duration,
    pub max_memory: u64,
    pub max_size: u64,
}
