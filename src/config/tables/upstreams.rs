//! `[upstreams.NAME]`, and the flag and environment variables that override it.

use std::collections::HashSet;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::overrides::{self, Headers, Remove, Set};
use super::{Result, SettingError};
use crate::config::values::{Count, Delay, Named, Overridable, Timeout, in_range, parse_number};
use crate::config::{Auth, BaseUrl, ConfigError, Issuer, PromptCache, Proxy, Retry, Secret, Sources, Upstream};
use crate::dialect::Api;
use crate::pacing::Limits;
use crate::providers::{ErrorRule, Meaning};

const MAX_COUNT: usize = 100_000_000;
/// The upstreams when none is configured: name, the SDK's base URL variable, default URL, and APIs.
const PROVIDERS: [(&str, &str, &str, &[Api]); 2] = [
    ("openai", "OPENAI_BASE_URL", "https://api.openai.com/v1", &[Api::Chat, Api::Responses]),
    ("anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", &[Api::Messages]),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamTable {
    default: Option<Spanned<bool>>,
    url: Option<Spanned<Overridable<BaseUrl>>>,
    api: Vec<Api>,
    api_keys: Vec<Secret>,
    forward_key: Option<Spanned<bool>>,
    auth: Option<Auth>,
    proxy: Option<Proxy>,
    rps: Option<Rate>,
    rpm: Option<Spanned<Rate>>,
    burst: Option<Count<1, MAX_COUNT>>,
    tpm: Option<Count<1, 1_000_000_000_000>>,
    concurrency: Option<Count<1, MAX_COUNT>>,
    max_wait: Option<Delay>,
    max_queue: Option<Count<0, MAX_COUNT>>,
    connect_timeout: Option<Timeout>,
    first_byte_timeout: Option<Timeout>,
    idle_timeout: Option<Timeout>,
    stream_usage: Option<bool>,
    headers: Headers,
    set: Set,
    remove: Remove,
    prompt_cache: Option<PromptCache>,
    errors: Vec<Spanned<ErrorTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ErrorTable {
    status: Option<Count<200, 599>>,
    code: Option<String>,
    #[serde(default)]
    contains: Vec<String>,
    means: Meaning,
}

fn error_rule(spanned: &Spanned<ErrorTable>) -> Result<ErrorRule> {
    let ErrorTable { status, code, contains, means } = spanned.get_ref();
    let lower = |text: &String| Some(text.trim().to_lowercase()).filter(|text| !text.is_empty());
    let rule = ErrorRule {
        status: status.map(|status| status.0 as u16),
        code: code.as_ref().and_then(lower),
        contains: contains.iter().filter_map(lower).collect(),
        means: *means,
        despite_wait: true,
        source: String::new(),
    };
    if rule.specificity() == 0 {
        return Err(SettingError::invalid(
            spanned,
            "has an entry that would match every error; give it `contains`, `code` or `status`",
        ));
    }
    Ok(rule)
}

impl UpstreamTable {
    fn build(self, name: String, url: BaseUrl, is_default: bool, retry: Retry) -> Result<Upstream> {
        if let (Some(_), Some(rpm)) = (self.rps, &self.rpm) {
            return Err(SettingError::invalid(rpm, "and `rps` say the same thing; keep one"));
        }
        if let Some(forward_key) = if_true(&self.forward_key).filter(|_| !self.api_keys.is_empty()) {
            return Err(SettingError::invalid(forward_key, "has no effect beside `api_keys`; keep one"));
        }
        Ok(Upstream {
            name,
            url,
            apis: self.api,
            api_keys: without_duplicates(self.api_keys),
            forward_key: self.forward_key.map_or(is_default, Spanned::into_inner),
            auth: self.auth,
            proxy: self.proxy.unwrap_or(Proxy::FromEnvironment),
            limits: Limits {
                per_second: self.rps.map(|rate| rate.0).or(self.rpm.map(|rate| rate.get_ref().0 / 60.0)),
                burst: self.burst.map(|count| count.0 as u32),
                tpm: self.tpm.map(|count| count.0 as u64),
                concurrency: self.concurrency.map(|count| count.0 as u32),
                max_queue: self.max_queue.map_or(10_000, |count| count.0),
                base_delay: retry.base_delay,
                max_delay: retry.max_delay,
            },
            max_wait: self.max_wait.map_or(Duration::from_secs(60), |delay| delay.0),
            connect_timeout: self.connect_timeout.map_or(Duration::from_secs(10), |timeout| timeout.0),
            first_byte_timeout: self.first_byte_timeout.map_or(Duration::from_secs(600), |timeout| timeout.0),
            idle_timeout: self.idle_timeout.map_or(Duration::from_secs(600), |timeout| timeout.0),
            stream_usage: self.stream_usage.unwrap_or(true),
            overrides: overrides::build(&self.headers, &self.set, &self.remove),
            prompt_cache: self.prompt_cache,
            errors: self.errors.iter().map(error_rule).collect::<Result<_>>()?,
        })
    }
}

/// The upstreams, the default first, and whether they are [`PROVIDERS`].
pub fn build(
    Named(mut tables): Named<UpstreamTable>,
    sources: &Sources,
    retry: Retry,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Upstream>, bool)> {
    put_default_first(&mut tables, warnings)?;
    let mut default_url = sources.upstream()?;
    let mut upstreams = Vec::new();
    for (name, table) in tables {
        let url = match (default_url.take(), &table.get_ref().url) {
            (Some(url), _) => url,
            (None, Some(setting)) => Overridable::value(setting)?,
            (None, None) => return Err(SettingError::missing(&table, "url")),
        };
        upstreams.push(table.into_inner().build(name, url, upstreams.is_empty(), retry)?);
    }
    if let Some(url) = default_url {
        upstreams.push(UpstreamTable::default().build("default".into(), url, true, retry)?);
    }
    let by_route = upstreams.is_empty();
    if by_route {
        upstreams = providers(sources, retry)?;
    }
    apply_variables(&mut upstreams, by_route, sources)?;
    Ok((upstreams, by_route))
}

fn put_default_first(tables: &mut [(String, Spanned<UpstreamTable>)], warnings: &mut Vec<String>) -> Result<()> {
    let defaults =
        tables.iter().enumerate().filter_map(|(at, (_, table))| Some((at, if_true(&table.get_ref().default)?)));
    match (&Vec::from_iter(defaults)[..], &*tables) {
        ([_, (_, second), ..], _) => {
            return Err(SettingError::invalid(second, "is set on two upstreams; keep it on one"));
        }
        (&[(at, _)], _) => tables[..=at].rotate_right(1),
        ([], [(first, _), _, ..]) => {
            warnings.push(format!("no upstream has `default = true`, so the first, `{first}`, is the default"));
        }
        ([], _) => {}
    }
    Ok(())
}

/// OpenAI and Anthropic, or under `outrigger run` the base URLs that the program had for them.
fn providers(sources: &Sources, retry: Retry) -> Result<Vec<Upstream>> {
    let provider = |(name, variable, default, apis): (&str, &str, &str, &[Api])| {
        let legacy = sources.variable("OPENAI_API_BASE").filter(|_| name == "openai");
        let text = sources.variable(variable).or(legacy).filter(|_| sources.wraps_program).unwrap_or(default);
        let url = BaseUrl::parse(text).map_err(|problem| ConfigError(format!("`{variable}` {problem}")))?;
        Ok(Upstream { apis: apis.into(), ..UpstreamTable::default().build(name.into(), url, true, retry)? })
    };
    PROVIDERS.into_iter().map(provider).collect()
}

/// The variables apply to the default upstream or, if `by_route`, to both providers.
fn apply_variables(upstreams: &mut [Upstream], by_route: bool, sources: &Sources) -> Result<(), ConfigError> {
    if let Some(keys) = sources.parsed_list("OUTRIGGER_UPSTREAM_KEY")?.map(without_duplicates) {
        upstreams[0].api_keys.clear();
        for key in keys {
            let at = if by_route { provider_index(&key, upstreams)? } else { 0 };
            upstreams[at].api_keys.push(key);
        }
    }
    let with_hint = |error| ConfigError(format!("{error}\nhint: unset it to have the limit learned"));
    if let Some(Rate(rpm)) = sources.parsed_variable("OUTRIGGER_RPM").map_err(with_hint)? {
        for upstream in upstreams.iter_mut().take(if by_route { PROVIDERS.len() } else { 1 }) {
            upstream.limits.per_second = Some(rpm / 60.0);
        }
    }
    Ok(())
}

/// Which of [`PROVIDERS`] issued `key`. Neither may be sent another provider's key.
fn provider_index(key: &Secret, upstreams: &[Upstream]) -> Result<usize, ConfigError> {
    match Issuer::of_key(key.expose().as_bytes()) {
        Some(Issuer::OpenAi) => Ok(0),
        Some(Issuer::Anthropic) => Ok(1),
        // Under `outrigger run`, the program's base URL may be a relay's.
        _ => upstreams.iter().position(|upstream| Issuer::of_host(upstream.url.host()).is_none()).ok_or_else(|| {
            ConfigError(
                "`OUTRIGGER_UPSTREAM_KEY` has a key that does not look like OpenAI's or Anthropic's, and no upstream \
                 is set\nhint: give its provider's URL in `OUTRIGGER_UPSTREAM` or `--upstream`"
                    .into(),
            )
        }),
    }
}

fn if_true(setting: &Option<Spanned<bool>>) -> Option<&Spanned<bool>> {
    setting.as_ref().filter(|flag| *flag.get_ref())
}

fn without_duplicates(mut keys: Vec<Secret>) -> Vec<Secret> {
    let mut seen = HashSet::new();
    keys.retain(|key| seen.insert(key.clone()));
    keys
}

/// Requests per second or per minute.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Rate(f64);

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        in_range(parse_number(&text)?, 0.0001..=MAX_COUNT as f64).map(Self)
    }
}

impl TryFrom<Secret> for Proxy {
    type Error = &'static str;

    fn try_from(url: Secret) -> Result<Self, Self::Error> {
        let uri = url.expose().parse::<http::Uri>().ok();
        match uri.as_ref().and_then(http::Uri::scheme_str) {
            _ if url.expose().eq_ignore_ascii_case("none") => Ok(Self::None),
            Some("http" | "https" | "socks5" | "socks5h") => Ok(Self::Url(url)),
            _ => Err("must be \"none\", or a URL that starts with `http://`, `https://` or `socks5://`"),
        }
    }
}
