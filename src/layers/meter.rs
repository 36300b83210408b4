//! Records the tokens and cost of each upstream call, including one that nobody waited for.

mod bill;
mod stream_usage;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::bill::Bill;
use self::stream_usage::{Refusal, Refusals};
use super::budget::{is_budgeted, price_unknown};
use super::forward::Attempt;
use super::support::async_layer::{Next, OutcomeFuture};
use crate::call::{Call, Outcome};
use crate::cost::{Ledger, Prices};
use crate::dialect::{Kind, Payload};
use crate::telemetry::Telemetry;

/// Where usage is reported.
pub struct Accounting {
    pub ledger: Arc<Ledger>,
    pub prices: Arc<Prices>,
    pub telemetry: Arc<Telemetry>,
}

pub struct Meter {
    accounting: Arc<Accounting>,
    refusals: Refusals,
    next: Next<Attempt>,
}

impl Meter {
    pub async fn call(&self, call: Call) -> Outcome {
        if !call.endpoint().kind.is_metered() {
            return self.send(call, &Arc::default()).await;
        }
        let prices = &self.accounting.prices;
        let price = prices.of(call.model()).or_else(|| prices.of(call.payload.model()));
        if price.is_none() && is_budgeted(&self.accounting.ledger, &call) {
            return Err(price_unknown(call.model()));
        }
        let bill = Bill::new(self.accounting.clone(), call.clone(), price);
        let outcome = if lacks_usage(&call) {
            Box::pin(self.with_usage(call, &bill.is_due)).await
        } else {
            self.send(call, &bill.is_due).await
        };
        match outcome {
            Ok(mut reply) => {
                if bill.call.payload.asks_for_usage {
                    self.refusals.forget(&bill.call);
                }
                reply.on_end(move |ending| bill.settle(ending));
                Ok(reply)
            }
            Err(failure) => {
                bill.settle_failure(&failure);
                Err(failure)
            }
        }
    }
}

/// A chat stream reports its usage only if asked.
fn lacks_usage(call: &Call) -> bool {
    call.payload.stream
        && !call.payload.asks_for_usage
        && call.endpoint().kind == Kind::Chat
        && call.target.upstream.settings.stream_usage
        && !call.overrides().flat_map(|it| &it.remove).any(|path| path[0] == "stream_options")
}

impl Meter {
    pub fn new(accounting: Arc<Accounting>, next: Next<Attempt>) -> Self {
        Self { accounting, refusals: Refusals::default(), next }
    }

    fn send(&self, call: Call, is_sent: &Arc<AtomicBool>) -> OutcomeFuture {
        self.next.run(Attempt { call, hides_usage: false, is_sent: is_sent.clone() })
    }

    /// Asks for the stream's usage. If the upstream refuses the option, the call is sent again without it.
    async fn with_usage(&self, call: Call, is_sent: &Arc<AtomicBool>) -> Outcome {
        if self.refusals.holds_for(&call) || stream_usage::keeps_failing(&call) {
            return self.send(call, is_sent).await;
        }
        let asking = call.with_payload(call.on_payload(Payload::asking_for_usage).await);
        let attempt = Attempt { call: asking, hides_usage: true, is_sent: is_sent.clone() };
        let outcome = self.next.run(attempt).await.inspect(|_| self.refusals.forget(&call));
        let Some(refusal) = outcome.as_ref().err().and_then(Refusal::read) else { return outcome };
        is_sent.store(false, Ordering::Relaxed);
        self.send(call.clone(), is_sent).await.inspect(|_| self.refusals.learn(&call, refusal))
    }
}
