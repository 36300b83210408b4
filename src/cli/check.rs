//! `outrigger check`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::ExitCode;

use futures_util::future::join_all;
use http::StatusCode;

use super::Exit;
use super::direct::Direct;
use super::terminal::{print, printable, progress_bar};
use crate::config::{self, Config, Sources};
use crate::cost::{By, Ledger, Query};
use crate::dialect::fault::{self, Fault};
use crate::dialect::{Api, Endpoint, models};
use crate::layers::route::Routes;
use crate::store::{Location, Store};
use crate::upstream::Upstream;

const EXAMPLES: &str = "\
Examples:
  outrigger check --config config/openai.toml
  OUTRIGGER_UPSTREAM_KEY=sk-... outrigger check --upstream https://relay.example/v1 --model gpt-4.1
  outrigger check --offline";

const NEEDS_KEY: &str = "hint: set `OUTRIGGER_UPSTREAM_KEY` to the key that your app uses";

/// Validate the configuration, then each upstream's URL, keys and model names; nothing is billed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Validate the configuration alone, with no network
    #[arg(long)]
    offline: bool,
    /// A model name to look for, beside those in the configuration; may be repeated
    #[arg(long, value_name = "NAME")]
    model: Vec<String>,
}

struct Finding {
    subject: String,
    /// What was found, or what is wrong and what to do about it.
    result: Result<String, String>,
}

pub async fn run(arguments: &Arguments, sources: &Sources) -> Exit {
    let config = config::load(sources)?;
    let origin = config.file.as_ref().map_or("flags and defaults".into(), |file| format!("`{}`", file.display()));
    let mut findings = vec![Finding { subject: "configuration".into(), result: Ok(format!("read from {origin}")) }];
    if !arguments.offline {
        let routes = Routes::new(&config, None);
        let bar = progress_bar(routes.upstreams.len(), "Asking the upstreams");
        let checks = routes.upstreams.iter().map(async |upstream| {
            let wanted = wanted_models(&config, &routes, upstream, &arguments.model);
            let findings =
                check_upstream(upstream, callers_key(&config, upstream, sources), wanted, &arguments.model).await;
            bar.inc(1);
            findings
        });
        findings.extend(join_all(checks).await.into_iter().flatten());
        findings.extend(check_redis(&config).await);
    }
    let mut report = String::new();
    for Finding { subject, result } in &findings {
        let (word, detail) = result.as_ref().map_or_else(|problem| ("FAILED", problem), |detail| ("ok", detail));
        let _ = writeln!(report, "{word:7} {subject}: {}", detail.replace('\n', "\n        "));
    }
    for warning in &config.warnings {
        let _ = writeln!(report, "warning {warning}");
    }
    print(report.as_bytes())?;
    Ok(if findings.iter().all(|finding| finding.result.is_ok()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The key that a local program would send. It is tried only on the provider that it is named for.
fn callers_key<'a>(config: &Config, upstream: &Upstream, sources: &'a Sources) -> Option<&'a str> {
    sources.variable(&format!("{}_API_KEY", upstream.name.to_ascii_uppercase())).filter(|_| config.upstream_by_route)
}

fn wanted_models<'a>(
    config: &'a Config,
    routes: &'a Routes,
    upstream: &Upstream,
    extra: &'a [String],
) -> BTreeSet<&'a str> {
    let configured = config.models.iter().flat_map(|model| model.fallbacks.iter().chain([&model.name]));
    let names_here = |name: &'a String| -> Vec<&'a str> {
        let relays = routes.model(name).map_or(&[][..], |model| &model.relays);
        let mut endpoint = Endpoint::chat();
        endpoint.anthropic = name.starts_with("claude");
        if relays.is_empty() && routes.default_upstream(&endpoint).name == upstream.name {
            return vec![routes.real_name(name)];
        }
        let here = relays.iter().filter(|relay| routes.upstreams[relay.upstream].name == upstream.name);
        here.map(|relay| relay.model.as_str()).collect()
    };
    configured
        .chain(&config.context.summary_model)
        .chain(&config.context.embedding_model)
        .chain(&config.only_model)
        .chain(extra)
        .flat_map(names_here)
        .collect()
}

async fn check_upstream(
    upstream: &Upstream,
    callers_key: Option<&str>,
    wanted: BTreeSet<&str>,
    named: &[String],
) -> Vec<Finding> {
    let mut keys: Vec<_> = upstream.settings.api_keys.iter().map(|key| Some(key.expose())).collect();
    if keys.is_empty() {
        keys.push(callers_key);
    }
    let (mut findings, mut offered) = (Vec::new(), BTreeSet::new());
    for (at, key) in keys.iter().enumerate() {
        let which = if keys.len() > 1 { format!(", api_keys[{at}]") } else { String::new() };
        let result = list_models(Direct { upstream, key: *key, anthropic: false }).await.map(|names| match names {
            Some(names) => {
                let count = names.len();
                offered.extend(names);
                format!("lists {count} {}", if count == 1 { "model" } else { "models" })
            }
            None => format!("answers; callers bring their own keys, so no key or model name was checked\n{NEEDS_KEY}"),
        });
        let subject = format!("upstream `{}` ({}){which}", upstream.name, upstream.settings.url);
        findings.push(Finding { subject, result });
    }
    if findings.iter().any(|finding| finding.result.is_ok()) {
        let subject = format!("APIs of `{}`", upstream.name);
        findings.push(Finding { subject, result: check_apis(upstream, keys[0]).await });
    }
    // Ollama lists `name:latest` and Gemini `models/name`, and both take the name alone.
    let bare = |name: &String| name.trim_start_matches("models/").trim_end_matches(":latest").to_owned();
    offered.extend(offered.iter().map(bare).collect::<Vec<_>>());
    // If the upstream listed no models, report only those given with `--model`, as unchecked.
    for name in wanted.into_iter().filter(|name| !offered.is_empty() || named.iter().any(|other| other == name)) {
        findings.push(Finding { subject: format!("model `{name}`"), result: look_up(name, &offered, &upstream.name) });
    }
    findings
}

async fn check_apis(upstream: &Upstream, key: Option<&str>) -> Result<String, String> {
    let answers =
        join_all(Api::ALL.map(|api| Direct { upstream, key, anthropic: api == Api::Messages }.has_api(api))).await;
    let those =
        |answer| Api::ALL.into_iter().zip(&answers).filter(move |(_, given)| **given == answer).map(|(api, _)| api);
    if let Some(api) = those(Some(false)).find(|api| upstream.settings.apis.contains(api)) {
        return Err(format!(
            "`api` names `{}`, but there is no such route\nhint: remove `api`, to have it learned",
            api.name()
        ));
    }
    let groups = [(Some(true), "has"), (Some(false), "lacks"), (None, "cannot tell about")].map(|(answer, verb)| {
        let names: Vec<_> = those(answer).map(Api::name).collect();
        (!names.is_empty()).then(|| format!("{verb} {}", names.join(", ")))
    });
    Ok(Vec::from_iter(groups.into_iter().flatten()).join("; "))
}

fn look_up(model: &str, offered: &BTreeSet<String>, upstream: &str) -> Result<String, String> {
    if offered.contains(model) {
        return Ok(format!("listed by `{upstream}`"));
    }
    if let Some(spelling) = offered.iter().find(|other| other.eq_ignore_ascii_case(model)) {
        return Ok(format!("listed by `{upstream}` as `{spelling}`, which the gateway will find"));
    }
    let names = || offered.iter().map(String::as_str);
    let similarity = |name| strsim::jaro_winkler(model, name);
    let hint = match (config::near_miss(model, names()), names().max_by(|a, b| similarity(a).total_cmp(&similarity(b))))
    {
        (Some(meant), _) => format!("did you mean `{}`? Or set the model's `upstream`", printable(meant)),
        (None, Some(closest)) => {
            format!("use a listed name (the closest is `{}`), or set the model's `upstream`", printable(closest))
        }
        (None, None) => return Err(format!("cannot be checked without the list of `{upstream}`")),
    };
    Err(format!("not in the list of `{upstream}`\nhint: {hint}"))
}

/// `None` if the upstream wants a key and there is none to try.
async fn list_models(direct: Direct<'_>) -> Result<Option<Vec<String>>, String> {
    let names = |body: &[u8]| models::is_list(body).then(|| models::names(body).map(String::from).collect());
    let (status, body) = direct.model_list().await?;
    if let Some(names) = names(&body).filter(|_| status.is_success()) {
        return Ok(Some(names));
    }
    let is_refused = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    if is_refused && direct.key.is_none() {
        return Ok(None);
    }
    let as_anthropic =
        Direct { anthropic: true, ..direct }.model_list().await.ok().filter(|(status, _)| status.is_success());
    let url = &direct.upstream.settings.url;
    if let Some((_, body)) = as_anthropic.filter(|(_, body)| models::is_list(body)) {
        // Any other kind of upstream may have listed its models only because it ignored the key header.
        if models::is_anthropic_list(&body) {
            return Ok(names(&body));
        }
        // Anthropic's conventions also add a missing `/v1`, which an OpenAI-style upstream needs in its URL.
        if status == StatusCode::NOT_FOUND {
            return Err(format!("has no model list at that URL\nhint: set `url = \"{url}/v1\"`"));
        }
    }
    let said = direct.quote(&body);
    Err(match fault::classify(status, &http::HeaderMap::new(), &body, &direct.upstream.settings.errors) {
        _ if body.trim_ascii_start().starts_with(b"<") => {
            format!(
                "answered {status} with a web page\nhint: set `url` to the API's base URL, which usually ends in `/v1`"
            )
        }
        Fault::NoCredit => format!("the account is out of credit ({said})\nhint: add credit, or use another key"),
        fault if is_refused || fault == Fault::BadKey => {
            format!(
                "the key was refused ({status}: {said})\nhint: check that it is whole, current and this provider's; \
                 Azure needs `auth = \"api-key\"`"
            )
        }
        _ if status.is_redirection() => {
            format!("answered {status}\nhint: set `url` to the final address; redirects are not followed")
        }
        _ if status.is_success() || status == StatusCode::NOT_FOUND => {
            format!(
                "has no model list at that URL ({status})\nhint: set `url` to what your app had as `base_url`, \
                 which usually ends in `/v1`"
            )
        }
        _ => format!("answered {status} ({said})\nhint: the provider may be down; try again in a moment"),
    })
}

async fn check_redis(config: &Config) -> Option<Finding> {
    let Location::Redis(_) = config.store.location else { return None };
    let read = async {
        let ledger = Ledger::start(Store::open(&config.store).await?, config.spending.clone());
        ledger.report(&Query { by: By::Day.into(), from: Some(ledger.today()), to: None }).await
    };
    let result = read.await.map(|_| "Redis answers".into()).map_err(|error| error.to_string());
    Some(Finding { subject: "store".into(), result })
}
