//! The store that replicas share. Every step is one Lua script, on the server's clock.

/// Builds a script, once, from the common prelude followed by `scripts/NAME.lua`.
macro_rules! script {
    ($name:literal) => {{
        static SCRIPT: std::sync::LazyLock<redis::Script> = std::sync::LazyLock::new(|| {
            redis::Script::new(concat!(
                include_str!("scripts/prelude.lua"),
                include_str!(concat!("scripts/", $name, ".lua"))
            ))
        });
        SCRIPT.prepare_invoke()
    }};
}

mod documents;
mod history;
mod ledger;
mod link;
mod pace;
mod replies;

use std::time::Duration;

use parking_lot::Mutex;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo};

use self::ledger::Totals;
use self::link::Link;
pub use self::pace::{Pace, Paced};
use super::StoreError;

/// How long startup waits for the first connection, so that shared rate limits apply to the first calls.
const START_WAIT: Duration = Duration::from_millis(100);

pub struct Redis {
    /// A separate connection, so that a large reply never delays rate limiting or a lease renewal.
    bulk: Link,
    control: Link,
    totals: Mutex<Totals>,
}

impl Redis {
    pub async fn open(client: Client) -> Result<Self, StoreError> {
        let redis = Self {
            bulk: Link::start(client.clone(), false),
            control: Link::start(client, true),
            totals: Mutex::default(),
        };
        match tokio::time::timeout(START_WAIT, redis.control.connection()).await {
            Ok(Err(error @ StoreError::NewerFormat { .. })) => Err(error),
            _ => Ok(redis),
        }
    }

    /// Whether, since the last call, the server recovered from an outage in which it may have lost data.
    pub fn take_outage_flag(&self) -> bool {
        self.bulk.take_outage_flag()
    }
}

/// The library's own error is left out, since it may quote the URL.
pub fn client(url: &str) -> Result<Client, StoreError> {
    let bad_url = |_| StoreError::BadUrl {
        cause: "check its scheme, port and database number, and percent-encode any `/`, `?` or `#` in its password",
    };
    let info = url.into_connection_info().map_err(bad_url)?;
    Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))).map_err(bad_url)
}

/// The braces put every key in one hash slot, which scripts need behind a clustering proxy.
fn name(rest: impl std::fmt::Display) -> String {
    format!("{{outrigger}}:{rest}")
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}
