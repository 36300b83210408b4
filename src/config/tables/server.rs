//! `[server]`.

use std::net::SocketAddr;
use std::time::Duration;

use bytesize::{GIB, MIB};
use serde::Deserialize;
use toml::Spanned;

use super::{Result, SettingError};
use crate::config::values::{Address, Delay, Overridable, Size, Timeout};
use crate::config::{Secret, Server, Sources};

type Listen = Option<Spanned<Overridable<Address>>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTable {
    listen: Listen,
    metrics_listen: Option<Address>,
    max_body: Option<Spanned<Size>>,
    max_buffered: Option<Size>,
    read_timeout: Option<Timeout>,
    shutdown_grace: Option<Delay>,
    admin_key: Option<Secret>,
    allowed_hosts: Vec<String>,
    allowed_origins: Vec<String>,
    pub allow_anonymous: bool,
}

impl ServerTable {
    pub fn build(&self, sources: &Sources) -> Result<Server> {
        let max_buffered = self.max_buffered.map_or(GIB, |size| size.0);
        let max_body = match &self.max_body {
            Some(size) if size.get_ref().0 > max_buffered => {
                return Err(SettingError::invalid(size, "is larger than `server.max_buffered`; raise that too"));
            }
            Some(size) => size.get_ref().0,
            None => max_buffered.min(64 * MIB),
        };
        let normalise = |name: &String| name.trim().trim_end_matches('/').to_ascii_lowercase();
        Ok(Server {
            listen: listen_address(&self.listen, sources)?,
            metrics_listen: self.metrics_listen.map(|address| address.0),
            max_body: max_body as usize,
            max_buffered: max_buffered as usize,
            read_timeout: self.read_timeout.map_or(Duration::from_secs(30), |timeout| timeout.0),
            shutdown_grace: self.shutdown_grace.map_or(Duration::from_secs(60), |delay| delay.0),
            admin_key: sources.parsed_variable("OUTRIGGER_ADMIN_KEY")?.or(self.admin_key.clone()),
            allowed_hosts: self.allowed_hosts.iter().map(normalise).collect(),
            allowed_origins: self.allowed_origins.iter().map(normalise).collect(),
        })
    }
}

/// The file, with everything but `server.listen` ignored.
#[derive(Deserialize)]
pub struct ListenOnly {
    server: Option<ListenTable>,
}

#[derive(Deserialize)]
struct ListenTable {
    listen: Listen,
}

impl ListenOnly {
    pub fn address(self, sources: &Sources) -> Result<SocketAddr> {
        listen_address(&self.server.and_then(|server| server.listen), sources)
    }
}

fn listen_address(in_file: &Listen, sources: &Sources) -> Result<SocketAddr> {
    Ok(match (sources.listen()?, in_file) {
        (Some(Address(address)), _) => address,
        (None, Some(setting)) => Overridable::value(setting)?.0,
        (None, None) => ([127, 0, 0, 1], 8484).into(),
    })
}
