//! `[store]`.

use std::time::Duration;

use bytesize::{GIB, MIB};
use serde::Deserialize;

use super::Result;
use super::features::IdempotencyTable;
use crate::config::values::Size;
use crate::config::{Secret, Sources};
use crate::store::{Location, Settings};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreTable {
    url: StoreUrl,
    max_size: Option<Size>,
}

impl StoreTable {
    pub fn build(self, idempotency: &IdempotencyTable, sources: &Sources) -> Result<Settings> {
        Ok(Settings {
            location: match self.url {
                StoreUrl::Sqlite => Location::Sqlite(sources.data_dir()?),
                StoreUrl::Memory => Location::Memory,
                StoreUrl::Redis(url) => Location::Redis(url),
            },
            ttl: idempotency.ttl.map_or(Duration::from_hours(24), |timeout| timeout.0),
            max_memory: idempotency.max_memory.map_or(256 * MIB, |size| size.0),
            max_size: self.max_size.map_or(10 * GIB, |size| size.0),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Secret")]
enum StoreUrl {
    #[default]
    Sqlite,
    Memory,
    Redis(String),
}

impl TryFrom<Secret> for StoreUrl {
    type Error = &'static str;

    fn try_from(Secret(url): Secret) -> Result<Self, Self::Error> {
        match url.to_ascii_lowercase().split("://").next() {
            Some("sqlite") if !url.contains("://") => Ok(Self::Sqlite),
            Some("memory") => Ok(Self::Memory),
            Some("redis" | "rediss" | "valkey" | "valkeys") => Ok(Self::Redis(url)),
            _ => Err("must be \"memory\", or a `redis://` or `rediss://` URL; leave it out for SQLite"),
        }
    }
}
