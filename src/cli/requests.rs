//! `outrigger requests`.

use std::process::ExitCode;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::terminal::{print, printable};
use super::usage::open_store;
use super::{Exit, Stop};
use crate::config::{self, Sources};
use crate::cost::align;
use crate::telemetry::history::{self, Bodies, Filter};

const EXAMPLES: &str = "\
Examples:
  outrigger requests --failed --since 2h
  outrigger requests 3f9c1a7e5b2d4c60
  outrigger requests 3f9c1a7e5b2d4c60 --body | outrigger fit - --max-input-tokens 8000";
const UNSTORED_MESSAGE: &str = "An upstream's message may quote the prompt, so only `history.capture` stores it.\n";
const DEFAULT_LIMIT: usize = 50;

/// Search the stored history of requests, or show one request's timeline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    filter: Filter,
    /// Print the request's body as it was received; needs `history.capture`
    #[arg(long, requires = "id")]
    body: bool,
    /// Print the body of its last attempt, as it was sent
    #[arg(long, requires = "id")]
    sent: bool,
    /// Print the records as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(Arguments { mut filter, body, sent, json }: Arguments, sources: &Sources) -> Exit {
    let config = config::load(sources)?;
    let store = open_store(&config, "/admin/requests").await?;
    filter.limit.get_or_insert(DEFAULT_LIMIT);
    let (found, failure) = history::search(None, &store, &filter).await;
    failure.map_or(Ok(()), |error| Err(Stop::failed(error)))?;
    let zone = config.spending.time_zone.clone().unwrap_or_else(TimeZone::system);
    let text = match (&filter.id, found.first()) {
        (Some(_), None) => {
            let hint =
                "hint: give the whole id; a request older than `history.keep` is gone, as is a success shed under load";
            return Err(Stop::Failed(format!("the history has no request with that id\n{hint}")));
        }
        (_, Some(request)) if sent && request["attempts"] == 0 => {
            return Err(Stop::failed("nothing was sent upstream for that request"));
        }
        (_, Some(request)) if body || sent => {
            let bodies = Bodies::of(&store, request).await.map_err(Stop::failed)?;
            let mode = if request["error"].is_null() { "all" } else { "failed" };
            let missing = format!(
                "no such body was kept\nhint: set `history.capture = \"{mode}\"`, and call again; a call that was refused for its key or headers has none"
            );
            bodies.and_then(|bodies| if sent { bodies.sent } else { bodies.received }).ok_or(Stop::failed(missing))?
                + "\n"
        }
        _ if json => format!("{:#}\n", Value::from(found)),
        (Some(_), Some(request)) => timeline(request, &zone),
        (None, None) => "No requests found.\n".into(),
        (None, Some(_)) => table(&found, &zone),
    };
    print(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Values come from callers and upstreams, so control characters are replaced before printing.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        other => printable(&other.to_string()),
    }
}

fn time(request: &Value, zone: &TimeZone) -> String {
    let ended = Timestamp::from_second(request["ended_ms"].as_i64().unwrap_or(0) / 1000).unwrap_or_default();
    ended.display_with_offset(zone.to_offset(ended)).to_string()
}

fn steps(request: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    request["steps"].as_array().into_iter().flatten()
}

fn table(requests: &[Value], zone: &TimeZone) -> String {
    let heading =
        ["ended", "id", "status", "agent", "model", "upstream", "attempts", "ms", "error"].map(String::from).to_vec();
    let row = |request: &Value| {
        let said =
            steps(request).rfind(|step| step["step"] == "attempt").map_or(&Value::Null, |step| &step["upstream_error"]);
        let error = [&request["error"], &said["code"], &said["param"]].map(plain).join(" ");
        let cells =
            ["id", "status", "agent", "model", "upstream", "attempts", "duration_ms"].map(|name| plain(&request[name]));
        [time(request, zone)].into_iter().chain(cells).chain([error]).collect()
    };
    align(&Vec::from_iter([heading].into_iter().chain(requests.iter().map(row))), usize::MAX)
}

fn timeline(request: &Value, zone: &TimeZone) -> String {
    let is_shown = |(name, value): &(&String, &Value)| {
        !["steps", "step", "at_ms", "ended_ms"].contains(&name.as_str())
            && !matches!(value, Value::Null | Value::Bool(false))
    };
    let fields = |object: &Value| -> Vec<_> {
        object
            .as_object()
            .into_iter()
            .flatten()
            .filter(is_shown)
            .map(|(name, value)| vec![name.clone(), plain(value)])
            .collect()
    };
    let step = |step: &Value| {
        let details: Vec<_> = fields(step).iter().map(|field| field.join("=")).collect();
        vec![format!("{} ms", step["at_ms"]), plain(&step["step"]), details.join(" ")]
    };
    let summary = [vec![vec!["ended".into(), time(request, zone)]], fields(request)].concat();
    let lacks_message =
        |step: &Value| step["upstream_error"].is_object() && step["upstream_error"]["message"].is_null();
    let note = steps(request).any(lacks_message).then(|| UNSTORED_MESSAGE.to_owned());
    let tables = [align(&summary, usize::MAX), align(&Vec::from_iter(steps(request).map(step)), usize::MAX)];
    Vec::from_iter(tables.into_iter().chain(note)).join("\n")
}
