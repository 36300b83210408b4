//! Records the tokens and cost of each upstream call, including one that nobody waited for.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::call::{Call, End, Ending, Handler, Outcome};
use crate::cost::{Entry, Event, Ledger, Price, Prices};
use crate::dialect::fault::{self, Fault};
use crate::dialect::{Kind, Payload};
use crate::telemetry::Telemetry;
use crate::usage::Usage;

const BYTES_PER_TOKEN: u64 = 4;

/// Where usage is reported.
pub struct Books {
    pub ledger: Arc<Ledger>,
    pub prices: Arc<Prices>,
    pub telemetry: Arc<Telemetry>,
}

pub struct Meter<H> {
    pub books: Arc<Books>,
    pub inner: H,
}

impl<H: Handler> Handler for Meter<H> {
    async fn call(&self, call: Call) -> Outcome {
        if !call.endpoint().kind.is_metered() {
            return self.inner.call(call).await;
        }
        let price = self.books.prices.of(call.payload.model());
        if call.is_budgeted && price.is_none() {
            return Err(super::budget::price_unknown(call.payload.model()));
        }
        let mut bill = Bill { books: self.books.clone(), call: call.clone(), price, is_due: true };
        let outcome =
            if wants_usage(&call) { Box::pin(self.with_usage(call)).await } else { self.inner.call(call).await };
        match outcome {
            Ok(mut reply) => {
                reply.on_end(move |ending| bill.settle(ending));
                Ok(reply)
            }
            Err(failure) => {
                // A provider bills a call that it was still working on, and none that it refused.
                bill.is_due = failure.fault == Fault::Timeout;
                Err(failure)
            }
        }
    }
}

fn wants_usage(call: &Call) -> bool {
    let upstream = &call.upstream;
    call.payload.stream
        && !call.payload.asks_for_usage
        && call.endpoint().kind == Kind::Chat
        && upstream.settings.stream_usage
        && !upstream.state.refuses_stream_usage.load(Ordering::Relaxed)
}

impl<H: Handler> Meter<H> {
    async fn with_usage(&self, call: Call) -> Outcome {
        let mut asking = call.with_payload(call.on_payload(Payload::asking_for_usage).await);
        asking.hide_usage = true;
        match self.inner.call(asking).await {
            Err(failure) if failure.fault == Fault::Rejected && fault::refuses_stream_options(&failure.body) => {}
            outcome => return outcome,
        }
        let upstream = call.upstream.clone();
        let reply = self.inner.call(call).await?;
        if !upstream.state.refuses_stream_usage.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                upstream = &*upstream.name,
                "the upstream refuses `stream_options`, so the usage of its streams is estimated"
            );
        }
        Ok(reply)
    }
}

/// Dropped while still due, it charges for the input alone.
struct Bill {
    books: Arc<Books>,
    call: Call,
    price: Option<Price>,
    is_due: bool,
}

impl Bill {
    fn settle(&mut self, ending: &mut Ending) {
        let output = if self.call.endpoint().kind == Kind::Embeddings {
            0
        } else {
            ending.output_bytes.div_ceil(BYTES_PER_TOKEN)
        };
        let usage = match ending.usage.filter(|usage| *usage != Usage::default()) {
            Some(usage) if ending.end == End::Complete || usage.output >= output => usage,
            // A stream that stopped short has reported its input at most.
            Some(usage) => Usage { output, estimated: true, ..usage },
            None => Usage { input: self.call.payload.rough_tokens(), output, estimated: true, ..Usage::default() },
        };
        (ending.usage, self.is_due) = (Some(usage), false);

        let (caller, model) = (&self.call.request.caller, self.call.payload.model());
        let cost = self.price.map(|price| price.cost(&usage));
        self.books.telemetry.metrics.count_usage(model, &caller.agent, &usage, cost);
        self.books.ledger.record(Entry {
            agent: &caller.agent,
            client: caller.client.as_deref(),
            model,
            event: Event::Call { usage, cost },
        });
        let mut record = self.call.request.trace.record();
        *record.usage.get_or_insert_default() += usage;
        record.cost = Some(record.cost.unwrap_or_default() + cost.unwrap_or_default());
        record.unpriced |= cost.is_none();
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        if self.is_due {
            self.settle(&mut Ending { end: End::Abandoned, usage: None, output_bytes: 0 });
        }
    }
}
