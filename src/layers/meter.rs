//! Records the tokens and cost of each upstream call, including one that nobody waited for.

mod bill;
mod stream_usage;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use self::bill::Bill;
use self::stream_usage::{Refusal, Refusals};
use super::upstream::Transport;
use crate::call::{Call, Handler, Outcome};
use crate::cost::{Ledger, Prices};
use crate::dialect::fault::Fault;
use crate::dialect::{Kind, Payload};
use crate::telemetry::Telemetry;

/// Where usage is reported.
pub struct Books {
    pub ledger: Arc<Ledger>,
    pub prices: Arc<Prices>,
    pub telemetry: Arc<Telemetry>,
}

pub struct Meter<T> {
    books: Arc<Books>,
    refusals: Refusals,
    inner: T,
}

impl<T: Transport> Handler for Meter<T> {
    async fn call(&self, call: Call) -> Outcome {
        if !call.endpoint().kind.is_metered() {
            return self.inner.attempt(call, &AtomicBool::new(false)).await;
        }
        let price = self.books.prices.of(call.payload.model());
        if call.is_budgeted && price.is_none() {
            return Err(super::budget::price_unknown(call.payload.model()));
        }
        let bill = Bill::new(self.books.clone(), call.clone(), price);
        let outcome = if lacks_usage(&call) {
            Box::pin(self.with_usage(call, &bill.is_due)).await
        } else {
            self.inner.attempt(call, &bill.is_due).await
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
                // A provider bills a call that it was still working on, and none that it refused.
                bill.is_due.fetch_and(failure.fault == Fault::Timeout, Ordering::Relaxed);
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
        && call.upstream.settings.stream_usage
}

impl<T: Transport> Meter<T> {
    pub fn new(books: Arc<Books>, inner: T) -> Self {
        Self { books, refusals: Refusals::default(), inner }
    }

    /// Asking must not fail a call that would succeed as it came.
    async fn with_usage(&self, call: Call, is_sent: &AtomicBool) -> Outcome {
        if self.refusals.holds_for(&call) || stream_usage::keeps_failing(&call) {
            return self.inner.attempt(call, is_sent).await;
        }
        let mut asking = call.with_payload(call.on_payload(Payload::asking_for_usage).await);
        asking.hide_usage = true;
        let outcome = self.inner.attempt(asking, is_sent).await.inspect(|_| self.refusals.forget(&call));
        let Some(refusal) = outcome.as_ref().err().and_then(Refusal::read) else { return outcome };
        is_sent.store(false, Ordering::Relaxed);
        self.inner.attempt(call.clone(), is_sent).await.inspect(|_| self.refusals.learn(&call, refusal))
    }
}
