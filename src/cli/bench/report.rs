//! The figures that `outrigger bench` prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;

use crate::cli::terminal::printable;

const ERRORS_SHOWN: usize = 10;

pub struct Sample {
    pub latency: Duration,
    pub first_token: Duration,
    pub output_tokens: u64,
}

#[derive(Serialize)]
pub struct Report {
    url: String,
    model: String,
    requests: usize,
    pub succeeded: usize,
    success_rate: f64,
    seconds: f64,
    /// This and the following figures cover only the calls that succeeded.
    latency_ms: Option<Percentiles>,
    time_to_first_token_ms: Option<Percentiles>,
    /// Each call's output tokens divided by its latency.
    tokens_per_second: Option<Percentiles>,
    errors: BTreeMap<String, usize>,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p90: f64,
    p99: f64,
}

impl Report {
    pub fn new(url: String, model: String, results: Vec<Result<Sample, String>>, took: Duration) -> Self {
        let (requests, mut samples, mut errors) = (results.len(), Vec::new(), BTreeMap::new());
        for result in results {
            match result {
                Ok(sample) => samples.push(sample),
                Err(error) => *errors.entry(error).or_default() += 1,
            }
        }
        let of = |figure: fn(&Sample) -> f64| Percentiles::of(samples.iter().map(figure).collect());
        Self {
            url,
            model,
            requests,
            succeeded: samples.len(),
            success_rate: samples.len() as f64 / requests as f64,
            seconds: took.as_secs_f64(),
            latency_ms: of(|sample| sample.latency.as_secs_f64() * 1000.0),
            time_to_first_token_ms: of(|sample| sample.first_token.as_secs_f64() * 1000.0),
            tokens_per_second: of(|sample| sample.output_tokens as f64 / sample.latency.as_secs_f64()),
            errors,
        }
    }

    pub fn table(&self) -> String {
        let Self { url, model, requests, succeeded, success_rate, seconds, .. } = self;
        let percent = (success_rate * 1000.0).floor() / 10.0;
        let mut text = format!(
            "{} at {url}\n\nSuccess rate  {percent:.1}% ({succeeded} of {requests}) in {seconds:.1} s\n",
            printable(model)
        );
        if *succeeded > 0 {
            let _ = writeln!(text, "\n{:26}{:>10}{:>10}{:>10}", "", "p50", "p90", "p99");
        }
        let rows = [
            ("Latency (ms)", &self.latency_ms),
            ("Time to first token (ms)", &self.time_to_first_token_ms),
            ("Tokens a second", &self.tokens_per_second),
        ];
        for (name, figures) in rows {
            if let Some(Percentiles { p50, p90, p99 }) = figures {
                let _ = writeln!(text, "{name:26}{p50:10.1}{p90:10.1}{p99:10.1}");
            }
        }
        let mut errors: Vec<_> = self.errors.iter().collect();
        errors.sort_by_key(|(_, count)| Reverse(**count));
        for (error, count) in errors.iter().take(ERRORS_SHOWN) {
            let _ = writeln!(text, "\n{count} failed: {error}");
        }
        let others: usize = errors.iter().skip(ERRORS_SHOWN).map(|(_, count)| **count).sum();
        if others > 0 {
            let _ = writeln!(text, "\n{others} failed in other ways");
        }
        text
    }
}

impl Percentiles {
    /// Uses the nearest-rank method. `None` if there are no figures.
    fn of(mut figures: Vec<f64>) -> Option<Self> {
        figures.sort_by(f64::total_cmp);
        let at = |percent: usize| figures.get((figures.len() * percent).div_ceil(100).checked_sub(1)?).copied();
        Some(Self { p50: at(50)?, p90: at(90)?, p99: at(99)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_errors_are_shown_and_the_rest_are_counted() {
        let errors = (0..12).map(|id| format!("request {id} broke")).chain(["too many"; 5].map(String::from));
        let table = Report::new(String::new(), String::new(), errors.map(Err).collect(), Duration::ZERO).table();
        assert!(table.contains("\n5 failed: too many") && table.ends_with("\n3 failed in other ways\n"), "{table}");
    }
}
