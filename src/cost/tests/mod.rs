mod budgets;
mod reports;

use std::sync::Arc;

use super::{By, Entry, Event, Ledger, Query, Report, Rules};
use crate::store::testing::{SimulatedTime, open_at, settings};
use crate::store::{Location, Store};
use crate::units::{Money, Usage};

struct LedgerBackend {
    ledger: Arc<Ledger>,
    store: Store,
    time: Arc<SimulatedTime>,
}

async fn start(at: &str, rules: Rules) -> LedgerBackend {
    let time = SimulatedTime::at(at);
    let store = open_at(&settings(Location::Memory), &time).await;
    LedgerBackend { ledger: Ledger::start(store.clone(), rules), store, time }
}

fn usd(amount: f64) -> Money {
    Money::from_usd(amount).unwrap()
}

fn call(agent: &str, cost: f64) -> Entry<'_> {
    let usage = Usage { input: 200, cached_input: 800, output: 100, ..Usage::default() };
    Entry { agent, client: None, model: "gpt-4o", event: Event::Call { usage, cost: Some(usd(cost)) } }
}

async fn report(ledger: &Ledger, by: By) -> Report {
    ledger.report(&Query { by: by.into(), from: None, to: None }).await.unwrap()
}

/// India's, which is offset by half an hour.
fn half_hour_zone() -> Option<jiff::tz::TimeZone> {
    Some(jiff::tz::TimeZone::posix("IST-5:30").unwrap())
}
