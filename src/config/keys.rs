//! Every key of the configuration file, by table.

/// `NAME` stands for a name that the user chooses.
pub const KEYS: [(&str, &[&str]); 15] = [
    (
        "",
        &[
            "server",
            "store",
            "clients",
            "upstreams",
            "retry",
            "idempotency",
            "context",
            "tools",
            "models",
            "agents",
            "cost",
            "mcp",
        ],
    ),
    (
        "server",
        &[
            "listen",
            "metrics_listen",
            "max_body",
            "max_buffered",
            "read_timeout",
            "shutdown_grace",
            "admin_key",
            "allowed_hosts",
            "allowed_origins",
            "allow_anonymous",
        ],
    ),
    ("store", &["url", "max_size"]),
    ("clients.NAME", &["key", "account_routes", "daily_budget_usd", "monthly_budget_usd"]),
    (
        "upstreams.NAME",
        &[
            "default",
            "url",
            "api_keys",
            "forward_key",
            "auth",
            "proxy",
            "rps",
            "rpm",
            "burst",
            "tpm",
            "concurrency",
            "max_wait",
            "max_queue",
            "connect_timeout",
            "first_byte_timeout",
            "idle_timeout",
            "stream_usage",
        ],
    ),
    ("retry", &["max_retries", "base_delay", "max_delay"]),
    ("idempotency", &["ttl", "max_memory", "content_keys", "adopt_for"]),
    ("context", &["mode", "max_input_tokens", "keep_recent", "summary_model"]),
    ("tools", &["guard"]),
    (
        "models.NAME",
        &[
            "upstream",
            "aliases",
            "fallbacks",
            "context_window",
            "max_input_tokens",
            "max_message_tokens",
            "chunk_overlap",
            "chunk_tags",
            "price",
        ],
    ),
    ("models.NAME.price", &["input", "cached_input", "cache_write", "cache_write_1h", "output", "long_context"]),
    ("models.NAME.price.long_context", &["above", "input", "cached_input", "cache_write", "cache_write_1h", "output"]),
    ("agents.NAME", &["daily_budget_usd", "monthly_budget_usd", "max_input_tokens"]),
    ("cost", &["time_zone", "currency", "exchange_rate"]),
    ("mcp.NAME", &["command", "env", "cwd", "url", "headers", "shared", "concurrency", "timeout", "max_result_tokens"]),
];

/// Other tools' names for a key, which no spelling distance would find.
const SYNONYMS: [(&str, &str); 7] = [
    ("base_url", "url"),
    ("api_base", "url"),
    ("key", "api_keys"),
    ("api_key", "key"),
    ("port", "listen"),
    ("host", "listen"),
    ("args", "command"),
];

pub fn of(shape: &str) -> &'static [&'static str] {
    KEYS.iter().find(|(table, _)| *table == shape).map_or(&[], |(_, keys)| keys)
}

/// What to write in place of `key`, which the table of this shape does not have.
pub fn advice(shape: &str, key: &str) -> String {
    let valid = of(shape);
    let homes: Vec<_> = KEYS.iter().filter(|(_, keys)| keys.contains(&key)).map(|(table, _)| *table).collect();
    let synonym = SYNONYMS.iter().find(|(other, ours)| *other == key && valid.contains(ours));
    match (synonym, homes.as_slice()) {
        (Some((_, ours)), _) => format!("did you mean `{ours}`?"),
        (None, [""]) => format!("`[{key}]` is a table of its own"),
        (None, [_, ..]) => format!("it belongs under `[{}]`", homes.join("]` or `[")),
        (None, []) => {
            let nearest = nearest(key, valid.iter().copied()).unwrap_or_default();
            format!("did you mean `{nearest}`? The keys here are: {}", valid.join(", "))
        }
    }
}

pub fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    choices.max_by(|a, b| strsim::jaro_winkler(word, a).total_cmp(&strsim::jaro_winkler(word, b)))
}
