//! Refuses a caller who is past its budget, and reserves the most that a call can cost while it runs.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::call::{Call, Code, Failure, Outcome};
use crate::cost::{BudgetError, Ledger, Prices, Reservation, Spender};
use crate::dialect::charges::{self, Generation};
use crate::layers::route::Routes;
use crate::layers::support::async_layer::Next;
use crate::telemetry::Step;
use crate::units::Money;

/// Reserved for input that is stored upstream, such as earlier turns or a file, whose size no request shows.
const STORED_INPUT_TOKENS: u64 = 100_000;

/// A shorter wait is just the store's latency, so it is not reported as queueing.
const NOTABLE_WAIT: Duration = Duration::from_millis(20);

pub struct Budget {
    ledger: Arc<Ledger>,
    prices: Arc<Prices>,
    routes: Arc<Routes>,
    next: Next,
}

impl Budget {
    pub fn new(ledger: &Arc<Ledger>, prices: &Arc<Prices>, routes: &Arc<Routes>, next: Next) -> Self {
        Self { ledger: ledger.clone(), prices: prices.clone(), routes: routes.clone(), next }
    }

    pub fn applies(ledger: Arc<Ledger>) -> impl Fn(&Call) -> bool + Clone {
        move |call| is_budgeted(&ledger, call)
    }

    pub async fn call(&self, call: Call) -> Outcome {
        let reservation = self.reserve(&call).await?;
        let mut reply = self.next.run(call).await?;
        reply.on_end(move |_| drop(reservation));
        Ok(reply)
    }

    async fn reserve(&self, call: &Call) -> Result<Reservation, Failure> {
        let estimate = self.estimate(call).await?;
        let model = self.routes.model(self.routes.asked(call)).map(Arc::as_ref);
        let began = Instant::now();
        let deadline = began + self.routes.upstream(model, call.endpoint()).settings.max_wait;
        // The refusal says what to change, so it has to arrive before the caller's own timeout.
        let in_time = call.request.gives_up_at.map(|limit| limit - limit.saturating_duration_since(began) / 10);
        let outcome = if call.is_hedge() {
            self.ledger.reserve_at_once(spender(call), estimate).await
        } else {
            self.ledger.reserve(spender(call), estimate, deadline.min(in_time.unwrap_or(deadline))).await
        };
        let waited = began.elapsed();
        if waited >= NOTABLE_WAIT {
            call.trace().record().queued += waited;
            call.trace().note(Step::Queued { duration_ms: waited.as_millis() as u64 });
        }
        outcome.map_err(|error| match error {
            BudgetError::Exceeded(message) => Failure::own(Code::BUDGET_EXCEEDED, message),
            BudgetError::Timeout(message) => Failure::own(Code::QUEUE_TIMEOUT, message),
            BudgetError::QueueFull(message) => Failure::own(Code::QUEUE_FULL, message),
            BudgetError::Store(error) => Failure::own(
                Code::STORE_UNAVAILABLE,
                format!("the call was not made, since its budget cannot be checked: {error}"),
            ),
        })
    }

    /// The most that the call can cost. In an outage it goes to a fallback, which may be the dearer model.
    async fn estimate(&self, call: &Call) -> Result<Money, Failure> {
        let model = self.routes.real_name(self.routes.asked(call));
        let fallbacks = self.routes.model(model).into_iter().flat_map(|model| &model.fallbacks);
        let models = fallbacks.map(|name| self.routes.real_name(name)).chain([model]);
        if models.clone().all(|name| self.prices.of(name).is_some_and(|price| price.is_free())) {
            return Ok(Money::default());
        }
        let kind = call.endpoint().kind;
        if !kind.is_metered() {
            return Err(not_metered("this route"));
        }
        let (generation, input) = call
            .on_payload(move |payload| {
                let stored = if payload.names_stored_state() { STORED_INPUT_TOKENS } else { 0 };
                (Generation::read(kind, payload), payload.rough_tokens() + stored)
            })
            .await;
        if generation.is_background {
            return Err(not_metered("a call that runs in the background"));
        }
        self.prices.of(model).ok_or_else(|| price_unknown(model))?;
        // The meter refuses a fallback that has no price.
        let costs = models.filter_map(|name| {
            let each = generation.max_tokens.unwrap_or_else(|| self.prices.output_of(name).most_tokens());
            Some(self.prices.of(name)?.most(input, each.saturating_mul(generation.answers), call.payload.tier))
        });
        Ok(costs.max().unwrap_or_default())
    }
}

/// Whether the call spends a budget, and so may go only to a model that has a price.
pub fn is_budgeted(ledger: &Ledger, call: &Call) -> bool {
    ledger.is_budgeted(spender(call)) && !charges::is_free(&call.request.endpoint)
}

fn spender(call: &Call) -> Spender<'_> {
    let caller = &call.request.caller;
    Spender { agent: &caller.agent, parent: caller.parent_agent.as_deref(), client: caller.client.as_deref() }
}

pub fn price_unknown(model: &str) -> Failure {
    let message = format!(
        "a budget covers this call, and the model has no known price; under `[models.{model:?}]`, set `price = {{ input = …, output = … }}` in US dollars per million tokens, or add `currency = \"CNY\"` to it for yuan"
    );
    Failure::own(Code::PRICE_UNKNOWN, message)
}

fn not_metered(what: &str) -> Failure {
    let message = format!(
        "a budget applies to this call, and the cost of {what} cannot be metered; send it as a caller with no budget, \
         or past the gateway if the budget is the whole gateway's"
    );
    Failure::own(Code::PRICE_UNKNOWN, message)
}
