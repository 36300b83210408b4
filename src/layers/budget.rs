//! Refuses a caller who is past its budget, and reserves the likely cost of a call while it runs.

use std::sync::Arc;

use crate::call::{Call, Code, Failure, Handler, Outcome};
use crate::cost::{BudgetError, Ledger, Money, Prices, Reservation};
use crate::layers::route::Routes;
use crate::usage::Usage;

pub struct Budget<H> {
    pub ledger: Arc<Ledger>,
    pub prices: Arc<Prices>,
    pub routes: Arc<Routes>,
    pub inner: H,
}

impl<H: Handler> Handler for Budget<H> {
    async fn call(&self, mut call: Call) -> Outcome {
        let caller = &call.request.caller;
        call.is_budgeted =
            !call.endpoint().is_read() && self.ledger.is_budgeted(&caller.agent, caller.client.as_deref());
        let reservation = if call.is_budgeted { Some(Box::pin(self.reserve(&call)).await?) } else { None };
        let mut reply = self.inner.call(call).await?;
        if let Some(reservation) = reservation {
            reply.on_end(move |_| drop(reservation));
        }
        Ok(reply)
    }
}

impl<H> Budget<H> {
    async fn reserve(&self, call: &Call) -> Result<Reservation, Failure> {
        let mut estimate = Money::default();
        if call.endpoint().kind.is_metered() {
            let model = self.routes.real_name(call.payload.model());
            let price = self.prices.of(model).ok_or_else(|| price_unknown(model))?;
            let fallbacks = self.routes.model(model).into_iter().flat_map(|model| &model.fallbacks);
            let prices = fallbacks.filter_map(|name| self.prices.of(self.routes.real_name(name))).chain([price]);
            let tokens = super::limit::estimate(call);
            let usage = Usage { input: tokens.input, output: tokens.output, ..Usage::default() };
            // In an outage every call goes to a fallback, which may be the dearer model.
            estimate = prices.map(|price| price.cost(&usage)).max().unwrap_or_default();
        }
        let caller = &call.request.caller;
        self.ledger.reserve(&caller.agent, caller.client.as_deref(), estimate).await.map_err(|error| match error {
            BudgetError::Exceeded(message) => Failure::own(Code::BUDGET_EXCEEDED, message),
            BudgetError::Store(error) => Failure::own(
                Code::STORE_UNAVAILABLE,
                format!("the call was not made, since its budget cannot be checked: {error}"),
            ),
        })
    }
}

pub fn price_unknown(model: &str) -> Failure {
    let message = format!(
        "this caller has a budget, and the model has no known price; set `price = {{ input = …, output = … }}` under `[models.{model:?}]`"
    );
    Failure::own(Code::PRICE_UNKNOWN, message)
}
