//! Finds requests in the stored history, and among those that are still in memory.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{History, micros};
use crate::runtime::cpu;
use crate::store::{Log, Search, Store, StoreError};
use crate::telemetry::{Finished, Step};

const MAX_RESULTS: usize = 1000;

#[derive(Clone, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// A request's id: the gateway's, or that of any attempt at an upstream
    pub id: Option<String>,
    /// Only requests that ended in an error
    #[arg(long)]
    pub failed: bool,
    /// Only requests whose caller got this status
    #[arg(long, value_name = "CODE")]
    pub status: Option<u16>,
    /// Only this agent's requests
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Only requests that asked for this model, or were sent to it
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Only requests with an attempt at this upstream
    #[arg(long = "via", value_name = "UPSTREAM", id = "via")]
    pub upstream: Option<String>,
    /// The earliest time, as 2h (ago) or 2026-12-01T09:00Z
    #[arg(long, value_name = "TIME")]
    pub since: Option<Moment>,
    /// The latest time
    #[arg(long, value_name = "TIME")]
    pub until: Option<Moment>,
    /// The most requests to list, up to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Only this process's latest requests, and none from the store.
    #[arg(skip)]
    pub local: bool,
}

/// Microseconds since 1970.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Moment(i64);

impl std::str::FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ago = |duration: Duration| Timestamp::now().checked_sub(duration).ok();
        let moment = (text.parse().ok())
            .or_else(|| Timestamp::from_millisecond(text.parse().ok()?).ok())
            .or_else(|| ago(humantime::parse_duration(text).ok()?));
        let problem = "write a time as `2h` (ago), as `2026-12-01T09:00Z` with its zone, or in milliseconds since 1970";
        moment.map(|moment| Self(moment.as_microsecond())).ok_or(problem)
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl Filter {
    fn times(&self) -> std::ops::Range<i64> {
        self.since.map_or(0, |since| since.0)..self.until.map_or(i64::MAX, |until| until.0 + 1000)
    }

    /// Substrings that the JSON of a matching request must hold, so that other requests need not be parsed.
    fn needles(&self) -> Vec<String> {
        let member = |name: &str, value: &Option<String>| Some(format!("{name}\":{}", json!(value.as_ref()?)));
        let status = self.status.map(|status| format!("\"status\":{status},"));
        let named = [("id", &self.id), ("agent", &self.agent), ("model", &self.model), ("upstream", &self.upstream)];
        named.into_iter().filter_map(|(name, value)| member(name, value)).chain(status).collect()
    }

    /// The needles also match fields of any attempt. That is right for names, but the status must be the request's own.
    fn takes_stored(&self, request: &Value) -> bool {
        self.status.is_none_or(|status| request["status"] == status)
    }

    fn takes(&self, request: &Finished) -> bool {
        let is = |wanted: &Option<String>, own: Option<&str>, of_attempt: fn(&Step) -> Option<&str>| {
            wanted.as_deref().is_none_or(|wanted| {
                own == Some(wanted) || request.steps.iter().any(|(_, step)| of_attempt(step) == Some(wanted))
            })
        };
        let digits = request.id.digits();
        self.status.is_none_or(|status| status == request.status)
            && self.times().contains(&micros(request.ended))
            && is(&self.agent, Some(&request.agent), |_| None)
            && is(&self.id, str::from_utf8(&digits).ok(), |step| match step {
                Step::Attempt { upstream_request_id, .. } => upstream_request_id.as_deref(),
                _ => None,
            })
            && is(&self.model, request.model.as_deref(), |step| match step {
                Step::Attempt { model, .. } => model.as_deref(),
                Step::Fallback { model, .. } => Some(model),
                _ => None,
            })
            && is(
                &self.upstream,
                None,
                |step| if let Step::Attempt { upstream, .. } = step { Some(upstream) } else { None },
            )
    }
}

/// Newest first. The error is the store's, if it could not be searched; the requests in memory are found all the same.
pub async fn search(history: Option<&History>, store: &Store, filter: &Filter) -> (Vec<Value>, Option<StoreError>) {
    let (limit, mut found, mut failure) = (filter.limit.unwrap_or(MAX_RESULTS).min(MAX_RESULTS), Vec::new(), None);
    for log in
        [Log::Failed, Log::Succeeded, Log::Refused].into_iter().filter(|log| !filter.failed || *log != Log::Succeeded)
    {
        // Unauthenticated requests must not crowd out the rest, unless the search is by status.
        let limit = if log == Log::Refused && filter.status.is_none() { limit.div_ceil(10) } else { limit };
        // Requests in memory come first, since they still have the upstream's message.
        let recent =
            history.map(|history| history.recent(log, limit, |request| filter.takes(request))).unwrap_or_default();
        found.extend(cpu::run(move || Vec::from_iter(recent.iter().map(|request| json!(request)))).await);
        if !filter.local && failure.is_none() {
            failure = stored(store, log, filter, limit).await.map(|stored| found.extend(stored)).err();
        }
    }
    let mut seen = HashSet::new();
    found.retain(|request| seen.insert(request["id"].as_str().map(String::from)));
    found.sort_by_cached_key(|request| std::cmp::Reverse(request["ended_ms"].as_i64()));
    found.truncate(limit);
    (found, failure)
}

async fn stored(store: &Store, log: Log, filter: &Filter, limit: usize) -> Result<Vec<Value>, StoreError> {
    let (mut times, mut found) = (filter.times(), Vec::new());
    while found.len() < limit {
        let page = store.search_history(Search { log, times: times.clone(), needles: filter.needles(), limit }).await?;
        let read = move || Vec::from_iter(page.texts.iter().filter_map(|text| serde_json::from_str(text).ok()));
        found.extend(cpu::run(read).await.into_iter().filter(|request| filter.takes_stored(request)));
        let Some(reached) = page.reached else { break };
        times.end = reached;
    }
    Ok(found)
}
