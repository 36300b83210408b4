//! Reads each table, lays the flags and the environment over the file, and checks the whole.

mod mcp;
mod models;
mod spending;
mod upstreams;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::document::Document;
use super::section::Section;
use super::{
    Client, Config, ConfigError, Context, ContextMode, GuardMode, Idempotency, Result, Retry, Secret, Server, Sources,
};
use crate::store;

const TOKEN_COUNTS: RangeInclusive<usize> = 1..=1_000_000_000;

pub fn load(sources: &Sources) -> Result<Config> {
    let file = sources.file();
    let document = file.as_deref().map(Document::read).transpose()?.unwrap_or_default();
    Ok(Config { file, ..read(&document, sources)? })
}

/// Where the gateway listens, without the rest of the configuration and the secrets that it may need.
pub fn listen_address(sources: &Sources) -> Result<SocketAddr> {
    let document = sources.file().as_deref().map(Document::read).transpose()?.unwrap_or_default();
    let table = document.parse()?;
    listen(&Section::root(&document, &table, &sources.environment)?.table("server")?, sources)
}

fn listen(section: &Section, sources: &Sources) -> Result<SocketAddr> {
    match sources.listen()? {
        Some(address) => Ok(address),
        None => section.or("listen", SocketAddr::from(([127, 0, 0, 1], 8484))),
    }
}

/// A configuration of the program's own, which no file and no variable has a say in.
pub fn from_text(text: &str, listen: Option<String>, upstream: Option<String>) -> Result<Config> {
    let sources = Sources { listen, upstream, data_dir: Some(PathBuf::new()), ..Sources::default() };
    read(&Document::decode("the built-in configuration".into(), text.as_bytes())?, &sources)
}

pub(super) fn read(document: &Document, sources: &Sources) -> Result<Config> {
    let table = document.parse()?;
    let root = Section::root(document, &table, &sources.environment)?;
    let (idempotency, retry) = (root.table("idempotency")?, retry(&root.table("retry")?)?);
    let mut warnings = Vec::new();
    let (upstreams, upstream_by_route) = upstreams::read(&root, sources, retry, &mut warnings)?;
    let guards = [("reask", GuardMode::Reask), ("repair", GuardMode::Repair), ("off", GuardMode::Off)];
    let config = Config {
        file: None,
        server: server(&root.table("server")?, sources)?,
        store: store(&root.table("store")?, &idempotency, sources)?,
        clients: clients(&root, sources)?,
        retry,
        idempotency: Idempotency {
            content_keys: idempotency.or("content_keys", false)?,
            adopt_for: idempotency.or("adopt_for", Duration::from_secs(10))?,
        },
        context: context(&root)?,
        tool_guard: root.table("tools")?.choice("guard", &guards)?.unwrap_or(GuardMode::Reask),
        models: models::read(&root, &upstreams)?,
        prices: spending::prices(&root)?,
        spending: spending::rules(&root)?,
        mcp: mcp::read(&root)?,
        upstreams,
        upstream_by_route,
        warnings,
        simulated: false,
    };
    check_exposure(&config, root.table("server")?.or("allow_anonymous", false)?)?;
    Ok(config)
}

fn check_exposure(config: &Config, allow_anonymous: bool) -> Result<()> {
    let listen = config.server.listen;
    let holds_power = config.upstreams.iter().any(|upstream| !upstream.api_keys.is_empty()) || !config.mcp.is_empty();
    if holds_power && !listen.ip().is_loopback() && config.clients.is_empty() && !allow_anonymous {
        return Err(ConfigError(format!(
            "anyone who can reach {listen} could use this gateway's upstream keys or MCP servers\nhint: add a \
             `[clients.NAME]` table with a `key`, or set `OUTRIGGER_CLIENT_KEY`; on a network that you trust, set \
             `server.allow_anonymous = true`"
        )));
    }
    match config.upstreams.iter().find(|upstream| upstream.url.points_at(listen)) {
        Some(upstream) => Err(ConfigError(format!(
            "upstream `{}` ({}) is this gateway itself, so every call would loop\nhint: give it the provider's URL, \
             the `base_url` that your app had before",
            upstream.name, upstream.url
        ))),
        None => Ok(()),
    }
}

/// A duration for which zero would make no sense.
fn timeout(section: &Section, key: &str, default_seconds: u64) -> Result<Duration> {
    let timeout = section.or(key, Duration::from_secs(default_seconds))?;
    if timeout.is_zero() { Err(section.error(key, "must be more than zero")) } else { Ok(timeout) }
}

fn size(section: &Section, key: &str, default: ByteSize) -> Result<u64> {
    Ok(section.within(key, ByteSize::b(1)..=ByteSize::tib(64))?.unwrap_or(default).as_u64())
}

fn server(section: &Section, sources: &Sources) -> Result<Server> {
    let lower = |key| {
        let names: Vec<String> = section.or(key, Vec::new())?;
        Ok(names.iter().map(|name| name.trim().trim_end_matches('/').to_ascii_lowercase()).collect())
    };
    let max_buffered = size(section, "max_buffered", ByteSize::gib(1))?;
    let max_body = size(section, "max_body", ByteSize::b(max_buffered).min(ByteSize::mib(64)))?;
    if max_body > max_buffered {
        return Err(section.error("max_body", "is larger than `server.max_buffered`; raise that too"));
    }
    Ok(Server {
        listen: listen(section, sources)?,
        metrics_listen: section.get("metrics_listen")?,
        max_body: max_body as usize,
        max_buffered: max_buffered as usize,
        read_timeout: timeout(section, "read_timeout", 30)?,
        shutdown_grace: section.or("shutdown_grace", Duration::from_secs(60))?,
        admin_key: sources.parsed_variable("OUTRIGGER_ADMIN_KEY")?.or(section.get("admin_key")?),
        allowed_hosts: lower("allowed_hosts")?,
        allowed_origins: lower("allowed_origins")?,
    })
}

fn store(section: &Section, idempotency: &Section, sources: &Sources) -> Result<store::Settings> {
    let Secret(url) = section.or("url", Secret("sqlite".into()))?;
    let location = match url.to_ascii_lowercase().split("://").next() {
        Some("sqlite") if !url.contains("://") => store::Location::Sqlite(sources.data_dir()?),
        Some("memory") => store::Location::Memory,
        Some("redis" | "rediss" | "valkey" | "valkeys") => store::Location::Redis(url),
        _ => {
            let problem = "must be \"memory\", or a `redis://` or `rediss://` URL; leave it out for SQLite";
            return Err(section.error("url", problem));
        }
    };
    Ok(store::Settings {
        location,
        ttl: timeout(idempotency, "ttl", 24 * 3600)?,
        max_memory: size(idempotency, "max_memory", ByteSize::mib(256))?,
        max_size: size(section, "max_size", ByteSize::gib(10))?,
    })
}

fn clients(root: &Section, sources: &Sources) -> Result<Vec<Client>> {
    let mut clients: Vec<Client> = Vec::new();
    let mut owners = HashMap::new();
    for (name, section) in root.named("clients")? {
        let key: Secret = section.required("key")?;
        if let Some(other) = owners.insert(key.clone(), name.clone()) {
            return Err(section.error("key", format!("is also the key of client `{other}`; give each its own")));
        }
        clients.push(Client { name, key, account_routes: section.or("account_routes", false)? });
    }
    if let Some(key) = sources.parsed_variable("OUTRIGGER_CLIENT_KEY")? {
        if let Some(client) = clients.iter_mut().find(|client| client.name == "default" || client.key == key) {
            client.key = key;
        } else {
            clients.push(Client { name: "default".into(), key, account_routes: false });
        }
    }
    Ok(clients)
}

fn retry(section: &Section) -> Result<Retry> {
    let base_delay = section.or("base_delay", Duration::from_secs(1))?;
    Ok(Retry {
        max_retries: section.within("max_retries", 0..=10usize)?.unwrap_or(3) as u32,
        base_delay,
        max_delay: section.or("max_delay", base_delay.max(Duration::from_secs(30)))?,
    })
}

fn context(root: &Section) -> Result<Context> {
    let section = root.table("context")?;
    let modes = [("auto", ContextMode::Auto), ("fit", ContextMode::Fit), ("off", ContextMode::Off)];
    let mut max_input_tokens_by_agent = HashMap::new();
    for (name, agent) in root.named("agents")? {
        max_input_tokens_by_agent.extend(agent.within("max_input_tokens", TOKEN_COUNTS)?.map(|cap| (name, cap)));
    }
    Ok(Context {
        mode: section.choice("mode", &modes)?.unwrap_or(ContextMode::Auto),
        max_input_tokens: section.within("max_input_tokens", TOKEN_COUNTS)?,
        max_input_tokens_by_agent,
        keep_recent: section.within("keep_recent", 0..=10_000)?.unwrap_or(4),
        summary_model: section.get::<String>("summary_model")?.filter(|name| !name.is_empty()),
    })
}
