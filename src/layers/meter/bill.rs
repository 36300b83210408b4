//! What one attempt cost: the usage that it reported, else an estimate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::Instant;

use super::Accounting;
use crate::call::{Call, End, Ending, Failure};
use crate::cost::{Entry, Event, Price};
use crate::dialect::charges::{self, Generation};
use crate::dialect::fault::Fault;
use crate::dialect::{Itemised, Kind};
use crate::json::Node;
use crate::units::{Money, Usage};

/// Near enough for English and for Chinese, whose characters take three bytes and about three quarters of a token.
const BYTES_PER_TOKEN: u64 = 4;

/// Hidden reasoning can be estimated only from the time that it took.
const REASONING_TOKENS_PER_SECOND: u64 = 50;

/// A reported cost with no known unit is not in dollars if it is more than this many times the list price.
const MAX_MARKUP: u64 = 3;

/// The charge for one attempt. If dropped unsettled after the request was sent, it charges for the input only.
pub struct Bill {
    accounting: Arc<Accounting>,
    pub call: Call,
    price: Option<Arc<Price>>,
    began: Instant,
    /// True from when the request is sent until the bill is settled.
    pub is_due: Arc<AtomicBool>,
}

impl Bill {
    pub fn new(accounting: Arc<Accounting>, call: Call, price: Option<Arc<Price>>) -> Self {
        Self { accounting, call, price, began: Instant::now(), is_due: Arc::default() }
    }

    pub fn settle(self, ending: &mut Ending) {
        self.is_due.store(false, Ordering::Relaxed);
        let shown = match self.call.endpoint().kind {
            Kind::Embeddings => 0,
            _ => ending.output_bytes.div_ceil(BYTES_PER_TOKEN),
        };
        let is_final = |usage: &Usage| ending.end == End::Complete && (usage.output > 0 || !self.call.payload.stream);
        let usage = match ending.usage.filter(|usage| !usage.is_zero()) {
            Some(usage) if is_final(&usage) || usage.output >= shown => usage,
            // A stream that stopped short has reported its input at most.
            Some(usage) => Usage { output: self.estimate_output(shown, ending.end), estimated: true, ..usage },
            None => self.estimate(self.estimate_output(shown, ending.end)),
        };
        ending.usage = Some(usage);
        match &ending.usage_report {
            Some(report) => self.record_itemised(usage, Itemised::read(self.call.dialect(), Node::new(report))),
            None => self.record(usage),
        }
    }

    /// A provider bills an answer that it counted, and a call that it was still working on, but none that it refused.
    pub fn settle_failure(self, failure: &Failure) {
        let counted = failure.usage.filter(|usage| !usage.is_zero());
        self.is_due.fetch_and(counted.is_none() && failure.fault == Fault::Timeout, Ordering::Relaxed);
        counted.into_iter().for_each(|usage| self.record(usage));
    }

    fn estimate(&self, output: u64) -> Usage {
        Usage { input: self.call.payload.rough_tokens(), output, estimated: true, ..Usage::default() }
    }

    fn estimate_output(&self, shown: u64, end: End) -> u64 {
        let timed = self.began.elapsed().as_secs() * REASONING_TOKENS_PER_SECOND;
        // A stream that failed may have spent its time stalled.
        if timed <= shown || matches!(end, End::Failed | End::Broken) {
            return shown;
        }
        let generation = Generation::read(self.call.endpoint().kind, &self.call.payload);
        let model = self.accounting.prices.output_of(self.call.payload.model());
        if !(generation.asks_for_reasoning || model.reasons) {
            return shown;
        }
        let each = timed.min(generation.max_tokens.unwrap_or(model.most_tokens()));
        each.saturating_mul(generation.answers).max(shown)
    }

    fn record(&self, usage: Usage) {
        let usage = self.with_cache_lifetime(usage);
        self.record_for(self.call.model(), usage, self.price.as_ref().map(|price| price.cost(&usage)));
    }

    /// OpenAI's usage does not say for how long the cache was written. The request does.
    fn with_cache_lifetime(&self, usage: Usage) -> Usage {
        match usage.cache_write > 0 && charges::asks_for_long_cache(&self.call.payload) {
            true => Usage { cache_write: 0, cache_write_1h: usage.cache_write, ..usage },
            false => usage,
        }
    }

    /// Work that another model did is recorded under that model's name, at its price.
    fn record_itemised(&self, usage: Usage, found: Itemised) {
        let price_of = |model: &str| match model == self.call.model() {
            true => self.price.clone(),
            false => self.accounting.prices.of(model),
        };
        let model = found.served_by.as_deref().unwrap_or(self.call.model());
        let (mut total, price) = (self.with_cache_lifetime(usage), price_of(model));
        let mut cost =
            price.as_ref().map(|price| price.cost(&total) + price.fees(found.web_searches, found.file_searches));
        // Some relays report a cost of zero for every call.
        let is_believed = |reported: &Money| *reported > Money::default() || found.is_cost_explained || price.is_none();
        let is_plausible = |reported: &Money| {
            found.is_in_dollars || cost.is_none_or(|priced| reported.nanos() / MAX_MARKUP <= priced.nanos())
        };
        let reported = found
            .reported_cost
            .filter(is_believed)
            .filter(is_plausible)
            .filter(|_| !price.as_ref().is_some_and(|price| price.is_configured));
        for (other, work) in &found.other_work {
            match other.as_deref().filter(|other| *other != model) {
                Some(other) => {
                    let priced =
                        price_of(other).map(|price| price.cost(&Usage { is_regional: usage.is_regional, ..*work }));
                    self.record_for(other, *work, reported.map(|_| Money::default()).or(priced));
                }
                None => {
                    let work = Usage { tier: usage.tier, is_regional: usage.is_regional, ..*work };
                    cost = cost.zip(price.as_ref()).map(|(cost, price)| cost + price.cost(&work));
                    total += work;
                }
            }
        }
        self.record_for(model, total, reported.or(cost));
    }

    fn record_for(&self, model: &str, usage: Usage, cost: Option<Money>) {
        let caller = &self.call.request.caller;
        self.accounting.telemetry.metrics.count_usage(model, &caller.agent, &usage, cost);
        let event = Event::Call { usage, cost };
        let entry = Entry { agent: &caller.agent, client: caller.client.as_deref(), model, event };
        self.accounting.ledger.record_under(caller.parent_agent.as_deref(), entry);
        let mut record = self.call.request.trace.record();
        *record.usage.get_or_insert_default() += usage;
        record.cost = Some(record.cost.unwrap_or_default() + cost.unwrap_or_default());
        record.unpriced |= cost.is_none();
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        if self.is_due.load(Ordering::Relaxed) {
            self.record(self.estimate(0));
        }
    }
}
