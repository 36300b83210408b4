//! The metrics added up since the start, for the console and for the summary of `outrigger run`.

use std::collections::BTreeMap;

use prometheus::core::Collector;
use prometheus::proto::Metric;
use serde::Serialize;

use super::Metrics;

#[derive(Serialize)]
pub struct Totals {
    pub requests: u64,
    pub errors: u64,
    /// Not among the errors, since their status was a success.
    pub streams_cut: u64,
    pub retries: u64,
    /// 429s that were waited out.
    pub throttled: u64,
    pub fallbacks: u64,
    pub replays: u64,
    pub tokens_saved: u64,
    pub tool_calls_fixed: u64,
    pub queue_wait_seconds: f64,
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
            retries: all(&self.retries),
            throttled: sum(&self.retries, "reason", |reason| reason == "rate_limited"),
            fallbacks: all(&self.fallbacks),
            replays: sum(&self.idempotency, "result", |result| matches!(result, "joined" | "replayed" | "adopted")),
            tokens_saved: all(&self.tokens_saved),
            tool_calls_fixed: sum(&self.tool_calls, "result", |result| matches!(result, "repaired" | "reasked")),
            queue_wait_seconds: series(&self.queue_wait).map(|series| series.get_histogram().get_sample_sum()).sum(),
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
