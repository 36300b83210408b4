//! What one attempt cost: the usage that it reported, else an estimate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::Instant;

use super::Accounting;
use crate::call::{Call, End, Ending, Failure};
use crate::cost::{Entry, Event, Price};
use crate::dialect::Kind;
use crate::dialect::charges::Generation;
use crate::dialect::fault::Fault;
use crate::units::Usage;

/// Near enough for English and for Chinese, whose characters take three bytes and about three quarters of a token.
const BYTES_PER_TOKEN: u64 = 4;

/// Reasoning that a model does not show leaves no trace but the time that it took.
const REASONING_TOKENS_PER_SECOND: u64 = 50;

/// Dropped while due, it charges for the input alone.
pub struct Bill {
    accounting: Arc<Accounting>,
    pub call: Call,
    price: Option<Price>,
    began: Instant,
    /// From when the request is sent.
    pub is_due: Arc<AtomicBool>,
}

impl Bill {
    pub fn new(accounting: Arc<Accounting>, call: Call, price: Option<Price>) -> Self {
        Self { accounting, call, price, began: Instant::now(), is_due: Arc::default() }
    }

    pub fn settle(self, ending: &mut Ending) {
        self.is_due.store(false, Ordering::Relaxed);
        let shown = match self.call.endpoint().kind {
            Kind::Embeddings => 0,
            _ => ending.output_bytes.div_ceil(BYTES_PER_TOKEN),
        };
        let is_final = |usage: &Usage| ending.end == End::Complete && (usage.output > 0 || !self.call.payload.stream);
        let usage = match ending.usage.filter(|usage| *usage != Usage::default()) {
            Some(usage) if is_final(&usage) || usage.output >= shown => usage,
            // A stream that stopped short has reported its input at most.
            Some(usage) => Usage { output: self.estimate_output(shown, ending.end), estimated: true, ..usage },
            None => self.estimate(self.estimate_output(shown, ending.end)),
        };
        ending.usage = Some(usage);
        self.record(usage);
    }

    /// A provider bills an answer that it counted, and a call that it was still working on, but none that it refused.
    pub fn settle_failure(self, failure: &Failure) {
        let counted = failure.usage.filter(|usage| *usage != Usage::default());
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
        let (caller, model) = (&self.call.request.caller, self.call.payload.model());
        let cost = self.price.map(|price| price.cost(&usage));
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
