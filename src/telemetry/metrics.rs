//! The Prometheus metrics. Label values that callers choose are bounded.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, Result, TextEncoder,
};

use super::Finished;
use crate::units::{Money, Usage};
use crate::upstream::Upstream;

const MAX_LABEL_VALUES: usize = 200;
/// A model can think for ten minutes, far beyond the crate's default buckets.
const SECONDS: [f64; 15] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0];

pub struct Metrics {
    registry: Families,
    models: Bounded,
    agents: Bounded,
    pub(super) requests: IntCounterVec,
    pub(super) streams_cut: IntCounterVec,
    duration: HistogramVec,
    first_token: HistogramVec,
    pub queue_wait: HistogramVec,
    pub(super) retries: IntCounterVec,
    pub adapted: IntCounterVec,
    pub relay_calls: IntCounterVec,
    pub document_calls: IntCounterVec,
    pub(super) saved: super::totals::Saved,
    pub fallbacks: IntCounterVec,
    pub idempotency: IntCounterVec,
    pub tool_calls: IntCounterVec,
    pub(super) tokens_saved: IntCounterVec,
    pub(super) tokens: IntCounterVec,
    estimated: IntCounterVec,
    pub(super) cost: CounterVec,
    mcp_calls: IntCounterVec,
    mcp_duration: HistogramVec,
    /// Locked from setting the gauges until they have been read.
    gauges: Mutex<Gauges>,
}

/// Gauges that are set from the current state at each scrape.
struct Gauges {
    queued: GaugeVec,
    in_flight: GaugeVec,
    learned_rate: GaugeVec,
    learned_concurrency: GaugeVec,
    learned_tpm: GaugeVec,
    key_state: GaugeVec,
    circuit_open: GaugeVec,
    buffered: GaugeVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Families::default();
        #[cfg(target_os = "linux")]
        registry.series.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter =
            |name, help, labels: &[&str]| registry.register(IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help, labels: &[&str]| registry.register(GaugeVec::new(Opts::new(name, help), labels)?);
        let seconds = |name, help, labels: &[&str]| {
            registry.register(HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels)?)
        };
        let lane = ["upstream", "key", "model"];
        let cost = Opts::new("outrigger_cost_usd_total", "Cost of the upstream calls that have a price, in dollars.");
        let metrics = Self {
            models: Bounded::default(),
            agents: Bounded::default(),
            requests: counter(
                "outrigger_requests_total",
                "Requests, by the status that the caller got.",
                &["route", "model", "status"],
            )?,
            streams_cut: counter(
                "outrigger_streams_cut_total",
                "Replies that failed after their status was sent.",
                &["route", "model"],
            )?,
            duration: seconds(
                "outrigger_request_duration_seconds",
                "Time from a request to the end of its reply.",
                &["route", "model"],
            )?,
            first_token: seconds(
                "outrigger_time_to_first_token_seconds",
                "Time from a request to its stream's first content.",
                &["route", "model"],
            )?,
            queue_wait: seconds(
                "outrigger_queue_wait_seconds",
                "Time that each attempt waited for its turn.",
                &["upstream"],
            )?,
            retries: counter(
                "outrigger_retries_total",
                "Calls sent again, by what was wrong with the last attempt.",
                &["upstream", "reason"],
            )?,
            adapted: counter(
                "outrigger_adapted_total",
                "Calls whose form was changed for their upstream.",
                &["upstream"],
            )?,
            saved: Default::default(),
            document_calls: counter("outrigger_document_calls_total", "Lookups in named documents.", &["source"])?,
            relay_calls: counter(
                "outrigger_relay_calls_total",
                "Calls answered by each upstream of a model that has several.",
                &["model", "upstream"],
            )?,
            fallbacks: counter(
                "outrigger_fallbacks_total",
                "Calls passed to a fallback model.",
                &["model", "fallback", "reason"],
            )?,
            idempotency: counter(
                "outrigger_idempotency_total",
                "Keyed and adopted requests, by what became of them.",
                &["result"],
            )?,
            tool_calls: counter(
                "outrigger_tool_calls_total",
                "Tool calls that models made, by the guard's result.",
                &["result"],
            )?,
            tokens_saved: counter("outrigger_context_tokens_saved_total", "Tokens that fitting left out.", &["model"])?,
            tokens: counter("outrigger_tokens_total", "Tokens of upstream calls.", &["model", "agent", "kind"])?,
            estimated: counter(
                "outrigger_estimated_calls_total",
                "Upstream calls whose usage the gateway had to estimate.",
                &["model"],
            )?,
            cost: registry.register(CounterVec::new(cost, &["model", "agent"])?)?,
            mcp_calls: counter("outrigger_mcp_calls_total", "MCP tool executions.", &["server", "outcome"])?,
            mcp_duration: seconds(
                "outrigger_mcp_call_duration_seconds",
                "Time that MCP tool executions took.",
                &["server"],
            )?,
            gauges: Mutex::new(Gauges {
                queued: gauge("outrigger_queued", "Calls waiting for their turn.", &["upstream"])?,
                in_flight: gauge("outrigger_in_flight", "Calls that the upstream is working on.", &["upstream"])?,
                learned_rate: gauge("outrigger_learned_rate", "The learned limit, in requests a second.", &lane)?,
                learned_concurrency: gauge(
                    "outrigger_learned_concurrency",
                    "The learned limit on calls at once.",
                    &lane,
                )?,
                learned_tpm: gauge("outrigger_learned_tpm", "The learned limit, in tokens a minute.", &lane)?,
                key_state: gauge(
                    "outrigger_key_state",
                    "1 for the state that each of an upstream's keys is in.",
                    &["upstream", "key", "state"],
                )?,
                circuit_open: gauge(
                    "outrigger_circuit_open",
                    "1 while the breaker is open for some caller of a model.",
                    &["upstream", "model"],
                )?,
                buffered: gauge("outrigger_buffered_bytes", "Bytes of large bodies held in memory.", &[])?,
            }),
            registry,
        };
        // Create each series up front, so that `increase()` sees its first event.
        for result in ["new", "joined", "replayed", "adopted", "conflict"] {
            metrics.idempotency.with_label_values(&[result]);
        }
        for result in ["valid", "repaired", "reasked", "failed"] {
            metrics.tool_calls.with_label_values(&[result]);
        }
        for source in ["upload", "configuration"] {
            metrics.document_calls.with_label_values(&[source]);
        }
        Ok(metrics)
    }

    pub(super) fn count_request(&self, request: &Finished) {
        let labels = [request.route, self.models.label(request.model.as_deref().unwrap_or_default())];
        self.count_status(labels[0], labels[1], request.status);
        self.duration.with_label_values(&labels).observe(request.duration.as_secs_f64());
        if request.error.is_none() && request.steps.len() > 1 {
            self.saved.add(&request.steps);
        }
        if request.error == Some(super::STREAM_CUT) {
            self.streams_cut.with_label_values(&labels).inc();
        }
        if let Some(time) = request.first_token {
            self.first_token.with_label_values(&labels).observe(time.as_secs_f64());
        }
    }

    pub(super) fn count_status(&self, route: &str, model: &str, status: u16) {
        self.requests.with_label_values(&[route, model, itoa::Buffer::new().format(status)]).inc();
    }

    pub fn count_usage(&self, model: &str, agent: &str, usage: &Usage, cost: Option<Money>) {
        let (model, agent) = (self.models.label(model), self.agents.label(agent));
        let written = usage.cache_write.saturating_add(usage.cache_write_1h);
        let kinds = [
            ("input", usage.input),
            ("cached_input", usage.cached_input),
            ("cache_write", written),
            ("output", usage.output),
        ];
        for (kind, count) in kinds.into_iter().filter(|(_, count)| *count > 0) {
            self.tokens.with_label_values(&[model, agent, kind]).inc_by(count);
        }
        if let Some(cost) = cost {
            self.cost.with_label_values(&[model, agent]).inc_by(cost.usd());
        }
        if usage.estimated {
            self.estimated.with_label_values(&[model]).inc();
        }
    }

    pub fn count_retry(&self, upstream: &str, reason: &str) {
        self.retries.with_label_values(&[upstream, reason]).inc();
    }

    pub fn count_saved_tokens(&self, model: &str, tokens: u64) {
        self.tokens_saved.with_label_values(&[self.models.label(model)]).inc_by(tokens);
    }

    pub fn count_mcp_call(&self, server: &str, outcome: &str, duration_ms: u64) {
        self.mcp_calls.with_label_values(&[server, outcome]).inc();
        self.mcp_duration.with_label_values(&[server]).observe(duration_ms as f64 / 1000.0);
    }

    /// In Prometheus's text format.
    pub fn render(&self, upstreams: &[Arc<Upstream>], buffered: usize) -> String {
        let gauges = self.gauges.lock();
        let Gauges {
            queued, in_flight, learned_rate, learned_concurrency, learned_tpm, key_state, circuit_open, ..
        } = &*gauges;
        [queued, in_flight, learned_rate, learned_concurrency, learned_tpm, key_state, circuit_open]
            .iter()
            .for_each(|gauge| gauge.reset());
        gauges.buffered.with_label_values::<&str>(&[]).set(buffered as f64);
        for upstream in upstreams {
            let (name, snapshot) = (&*upstream.name, upstream.state.gate.snapshot());
            queued.with_label_values(&[name]).set(snapshot.queued as f64);
            in_flight.with_label_values(&[name]).set(snapshot.in_flight as f64);
            for lane in &snapshot.lanes {
                // Callers' own keys share one series, which shows their sum.
                let key = lane.key.map_or("caller".into(), |index| index.to_string());
                let limits = [
                    lane.learned_per_second,
                    lane.learned_concurrency.map(f64::from),
                    lane.learned_tpm.map(|tpm| tpm as f64),
                ];
                for (gauge, limit) in [learned_rate, learned_concurrency, learned_tpm].into_iter().zip(limits) {
                    limit.inspect(|limit| {
                        gauge.with_label_values(&[name, &key, self.models.label(&lane.model)]).add(*limit)
                    });
                }
            }
            for key in &snapshot.keys {
                key_state.with_label_values(&[name, &key.index.to_string(), key.state]).set(1.0);
            }
            let open = upstream.state.breaker.open_models();
            open.iter().for_each(|model| circuit_open.with_label_values(&[name, self.models.label(model)]).set(1.0));
            if open.is_empty() {
                circuit_open.with_label_values(&[name, ""]).set(0.0);
            }
        }
        self.registry.render()
    }
}

/// A registry that also lists the metrics which have no series yet, so that a scrape shows all that can be charted.
#[derive(Default)]
struct Families {
    series: Registry,
    declared: Mutex<Vec<MetricFamily>>,
}

impl Families {
    fn register<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.series.register(Box::new(collector.clone()))?;
        self.declared.lock().extend(collector.collect());
        Ok(collector)
    }

    fn render(&self) -> String {
        let gathered = self.series.gather();
        let mut text = TextEncoder::new().encode_to_string(&gathered).unwrap_or_default();
        for family in self.declared.lock().iter().filter(|family| gathered.iter().all(|it| it.name() != family.name()))
        {
            let (name, kind) = (family.name(), format!("{:?}", family.get_field_type()).to_lowercase());
            text += &format!("# HELP {name} {}\n# TYPE {name} {kind}\n", family.help());
        }
        text
    }
}

/// The values that one label has had.
#[derive(Default)]
struct Bounded(RwLock<HashSet<Box<str>, rustc_hash::FxBuildHasher>>);

impl Bounded {
    fn label<'a>(&self, value: &'a str) -> &'a str {
        if value.is_empty() || self.0.read().contains(value) {
            return value;
        }
        let mut seen = self.0.write();
        if seen.len() >= MAX_LABEL_VALUES && !seen.contains(value) {
            return "other";
        }
        seen.insert(value.into());
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_with_no_series_is_listed_once() {
        let metrics = Metrics::new().unwrap();
        let declaration = "# TYPE outrigger_retries_total counter\n";
        assert_eq!(metrics.render(&[], 0).matches(declaration).count(), 1);
        metrics.count_retry("main", "rate_limited");
        assert_eq!(metrics.render(&[], 0).matches(declaration).count(), 1);
    }
}
