//! The metrics added up since the start, for the console and for the summary of `outrigger run`.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus::core::Collector;
use prometheus::proto::Metric;
use serde::Serialize;

use super::{Metrics, Step};

#[derive(Serialize)]
pub struct Totals {
    pub requests: u64,
    pub errors: u64,
    /// Streams that were cut short. They are not among `errors`, since their status was a success.
    pub streams_cut: u64,
    /// This and the next two count only for requests that then succeeded.
    pub retries: u64,
    /// 429s that were waited out.
    pub throttled: u64,
    pub fallbacks: u64,
    pub replays: u64,
    pub tokens_saved: u64,
    pub tool_calls_fixed: u64,
    pub queue_wait_seconds: f64,
}

/// Counts of the failures that the gateway recovered from, which callers never saw.
#[derive(Default)]
pub struct Saved {
    retries: AtomicU64,
    throttled: AtomicU64,
    fallbacks: AtomicU64,
}

impl Saved {
    /// `steps` are those of a request that succeeded.
    pub fn add(&self, steps: &[(u64, Step)]) {
        for (_, step) in steps {
            match step {
                Step::Attempt { error: Some(error), is_subrequest: false, .. } if *error != "cancelled" => {
                    self.retries.fetch_add(1, Relaxed);
                    self.throttled.fetch_add(u64::from(*error == "rate_limited"), Relaxed);
                }
                Step::Fallback { .. } => _ = self.fallbacks.fetch_add(1, Relaxed),
                _ => {}
            }
        }
    }
}

#[derive(Default)]
pub struct Spent {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// `None` if the model has no price.
    pub usd: Option<f64>,
}

impl Metrics {
    pub fn totals(&self) -> Totals {
        let all = |counter: &dyn Collector| sum(counter, "", |_| true);
        Totals {
            requests: all(&self.requests),
            errors: sum(&self.requests, "status", |status| status >= "400"),
            streams_cut: all(&self.streams_cut),
            retries: self.saved.retries.load(Relaxed),
            throttled: self.saved.throttled.load(Relaxed),
            fallbacks: self.saved.fallbacks.load(Relaxed),
            replays: sum(&self.idempotency, "result", |result| matches!(result, "joined" | "replayed" | "adopted")),
            tokens_saved: all(&self.tokens_saved),
            tool_calls_fixed: sum(&self.tool_calls, "result", |result| matches!(result, "repaired" | "reasked")),
            queue_wait_seconds: series(&self.queue_wait)
                .map(|series| series.get_histogram().get_sample_sum())
                .fold(0.0, |sum, wait| sum + wait),
        }
    }

    pub fn spent_by_model(&self) -> BTreeMap<String, Spent> {
        let mut models = BTreeMap::<_, Spent>::new();
        for series in series(&self.tokens) {
            let spent = models.entry(label(&series, "model").to_owned()).or_default();
            let tokens =
                if label(&series, "kind") == "output" { &mut spent.output_tokens } else { &mut spent.input_tokens };
            *tokens = tokens.saturating_add(series.get_counter().get_value() as u64);
        }
        for series in series(&self.cost) {
            *models.entry(label(&series, "model").to_owned()).or_default().usd.get_or_insert(0.0) +=
                series.get_counter().get_value();
        }
        models
    }
}

fn series(collector: &dyn Collector) -> impl Iterator<Item = Metric> {
    collector.collect().into_iter().flat_map(|mut family| family.take_metric())
}

fn label<'a>(series: &'a Metric, name: &str) -> &'a str {
    series.get_label().iter().find(|pair| pair.name() == name).map_or("", |pair| pair.value())
}

/// Sums the series whose label `name` satisfies `is_wanted`.
fn sum(counter: &dyn Collector, name: &str, is_wanted: impl Fn(&str) -> bool) -> u64 {
    series(counter)
        .filter(|series| is_wanted(label(series, name)))
        .map(|series| series.get_counter().get_value())
        .sum::<f64>() as u64
}
