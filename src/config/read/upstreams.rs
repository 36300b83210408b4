//! `[upstreams.NAME]`, and the flag and variables that stand in for it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Result, Sources, timeout};
use crate::config::section::Section;
use crate::config::value::Value;
use crate::config::{Auth, BaseUrl, ConfigError, Issuer, Proxy, Retry, Secret, Upstream};
use crate::dialect::Api;
use crate::pacing::Limits;

const RATES: RangeInclusive<f64> = 0.0001..=100_000_000.0;
const COUNTS: RangeInclusive<usize> = 1..=100_000_000;
/// Name, the variable in which a wrapped program has its base URL, and the URL otherwise.
const PROVIDERS: [(&str, &str, &str, &[Api]); 2] = [
    ("openai", "OPENAI_BASE_URL", "https://api.openai.com/v1", &[Api::Chat, Api::Responses]),
    ("anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", &[Api::Messages]),
];

/// The upstreams, the default first, and whether they are the two providers that serve when none is named.
pub fn read(
    root: &Section,
    sources: &Sources,
    retry: Retry,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Upstream>, bool)> {
    let mut url = sources.upstream()?;
    let mut sections = root.named("upstreams")?;
    put_default_first(&mut sections, warnings)?;
    let by_route = sections.is_empty() && url.is_none();
    let blank = root.blank();
    let mut upstreams = Vec::new();
    if by_route {
        for (name, variable, default, apis) in PROVIDERS {
            let old_name = sources.variable("OPENAI_API_BASE").filter(|_| name == "openai");
            let text = sources.variable(variable).or(old_name).filter(|_| sources.wraps_program).unwrap_or(default);
            let url = BaseUrl::parse(text).map_err(|problem| ConfigError(format!("`{variable}` {problem}")))?;
            upstreams.push(Upstream { apis: apis.into(), ..upstream(name.into(), &blank, url, true, retry)? });
        }
    } else if sections.is_empty() {
        sections.push(("default".into(), blank));
    }
    for (name, section) in sections {
        // The flag or the variable replaces the URL of the first, which is the default.
        let url = url.take().map_or_else(|| section.required("url"), Ok)?;
        upstreams.push(upstream(name, &section, url, upstreams.is_empty(), retry)?);
    }

    if let Some(list) = sources.variable("OUTRIGGER_UPSTREAM_KEY") {
        let keys = list.split(',').filter(|key| !key.trim().is_empty()).map(Secret::parse);
        let keys = keys.collect::<Result<_, _>>();
        let keys = distinct(keys.map_err(|problem| ConfigError(format!("`OUTRIGGER_UPSTREAM_KEY` {problem}")))?);
        if by_route {
            for key in keys {
                let at = provider_of(&key, &upstreams)?;
                upstreams[at].api_keys.push(key);
            }
        } else {
            upstreams[0].api_keys = keys;
        }
    }
    if let Some(rpm) = sources.parsed_variable::<f64>("OUTRIGGER_RPM")? {
        if !RATES.contains(&rpm) {
            return Err(ConfigError("`OUTRIGGER_RPM` must be above zero; unset it to have the limit learned".into()));
        }
        for upstream in upstreams.iter_mut().take(if by_route { PROVIDERS.len() } else { 1 }) {
            upstream.limits.per_second = Some(rpm / 60.0);
        }
    }
    Ok((upstreams, by_route))
}

/// Which of [`PROVIDERS`] gets `key`. Neither may be sent a key that is not its own.
fn provider_of(key: &Secret, upstreams: &[Upstream]) -> Result<usize> {
    match Issuer::of_key(key.expose().as_bytes()) {
        Some(Issuer::OpenAi) => Ok(0),
        Some(Issuer::Anthropic) => Ok(1),
        // A wrapped program may have a base URL of its own.
        _ => upstreams.iter().position(|upstream| Issuer::of_host(upstream.url.host()).is_none()).ok_or_else(|| {
            ConfigError(
                "`OUTRIGGER_UPSTREAM_KEY` has a key that does not look like OpenAI's or Anthropic's, and no upstream \
                 is set\nhint: give its provider's URL in `OUTRIGGER_UPSTREAM` or `--upstream`"
                    .into(),
            )
        }),
    }
}

fn put_default_first(sections: &mut [(String, Section)], warnings: &mut Vec<String>) -> Result<()> {
    let mut default = None;
    for (at, (_, section)) in sections.iter().enumerate() {
        if section.or("default", false)? && default.replace(at).is_some() {
            return Err(section.error("default", "is set on two upstreams; keep it on one"));
        }
    }
    match (default, &*sections) {
        (Some(at), _) => sections[..=at].rotate_right(1),
        (None, [(first, _), _, ..]) => {
            warnings.push(format!("no upstream has `default = true`, so the first, `{first}`, is the default"));
        }
        (None, _) => {}
    }
    Ok(())
}

fn upstream(name: String, section: &Section, url: BaseUrl, is_default: bool, retry: Retry) -> Result<Upstream> {
    if section.has("rps") && section.has("rpm") {
        return Err(section.error("rpm", "and `rps` say the same thing; keep one"));
    }
    let api_keys = distinct(section.or("api_keys", Vec::new())?);
    if !api_keys.is_empty() && section.or("forward_key", false)? {
        return Err(section.error("forward_key", "has no effect beside `api_keys`; keep one"));
    }
    let styles = [("bearer", Auth::Bearer), ("x-api-key", Auth::XApiKey), ("api-key", Auth::ApiKey)];
    Ok(Upstream {
        name,
        url,
        apis: Vec::new(),
        api_keys,
        forward_key: section.or("forward_key", is_default)?,
        auth: section.choice("auth", &styles)?,
        proxy: proxy(section)?,
        limits: Limits {
            per_second: section.within("rps", RATES)?.or(section.within("rpm", RATES)?.map(|rpm| rpm / 60.0)),
            burst: section.within("burst", COUNTS)?.map(|burst| burst as u32),
            tpm: section.within("tpm", 1..=1_000_000_000_000usize)?.map(|tpm| tpm as u64),
            concurrency: section.within("concurrency", COUNTS)?.map(|calls| calls as u32),
            max_queue: section.within("max_queue", 0..=*COUNTS.end())?.unwrap_or(10_000),
            base_delay: retry.base_delay,
            max_delay: retry.max_delay,
        },
        max_wait: section.or("max_wait", Duration::from_secs(60))?,
        connect_timeout: timeout(section, "connect_timeout", 10)?,
        first_byte_timeout: timeout(section, "first_byte_timeout", 600)?,
        idle_timeout: timeout(section, "idle_timeout", 600)?,
        stream_usage: section.or("stream_usage", true)?,
    })
}

fn distinct(mut keys: Vec<Secret>) -> Vec<Secret> {
    let mut seen = HashSet::new();
    keys.retain(|key| seen.insert(key.clone()));
    keys
}

fn proxy(section: &Section) -> Result<Proxy> {
    let Some(url) = section.get::<Secret>("proxy")? else { return Ok(Proxy::FromEnvironment) };
    let scheme = url.expose().parse::<http::Uri>().ok().and_then(|uri| uri.scheme_str().map(str::to_owned));
    match scheme.as_deref() {
        _ if url.expose().eq_ignore_ascii_case("none") => Ok(Proxy::None),
        Some("http" | "https" | "socks5" | "socks5h") => Ok(Proxy::Url(url)),
        _ => {
            Err(section
                .error("proxy", "must be \"none\", or a URL that starts with `http://`, `https://` or `socks5://`"))
        }
    }
}
