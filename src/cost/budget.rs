//! Budgets, and the reservations that keep parallel calls within them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use super::Money;
use super::calendar::Period;
use crate::store::{Holds, Standing, StoreError};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub daily: Option<Money>,
    pub monthly: Option<Money>,
}

impl Budget {
    pub(super) fn is_set(&self) -> bool {
        self.daily.is_some() || self.monthly.is_some()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    /// A message for the caller.
    #[error("{0}")]
    Exceeded(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BudgetState {
    pub kind: Kind,
    pub name: String,
    pub period: Period,
    pub limit_usd: Money,
    pub spent_usd: Money,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Agent,
    Client,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Client => "client",
        }
    }

    /// What the store calls the account of this name.
    pub fn account(self, name: &str) -> String {
        format!("{}:{name}", self.name())
    }
}

/// An agent or a client that has a budget.
pub struct Account {
    kind: Kind,
    name: String,
    /// What the store calls it.
    pub key: String,
    budget: Budget,
}

impl Account {
    pub fn new(kind: Kind, name: &str, budget: Budget) -> Self {
        Self { kind, name: name.into(), key: kind.account(name), budget }
    }

    /// The daily budget, then the monthly one, where they are set.
    pub fn states(&self, standing: Standing) -> impl DoubleEndedIterator<Item = BudgetState> {
        let limits = [self.budget.daily, self.budget.monthly];
        Period::BOTH.into_iter().zip(limits).zip(standing.spent).filter_map(|((period, limit), spent)| {
            let (limit_usd, spent_usd) = (limit?, Money::from_nanos(spent));
            Some(BudgetState { kind: self.kind, name: self.name.clone(), period, limit_usd, spent_usd })
        })
    }

    /// Why one more call is refused, if it is. `held_here` is what this process has reserved.
    pub fn refusal(&self, standing: Standing, held_here: u64, today: Date, zone: &TimeZone) -> Option<String> {
        let reserved = Money::from_nanos(standing.held_by_others.saturating_add(held_here));
        // The month comes first: if it is spent, tomorrow will not help.
        let state = self.states(standing).rev().find(|state| state.spent_usd + reserved >= state.limit_usd)?;
        let BudgetState { kind, name, period, limit_usd, spent_usd } = state;
        let under_way =
            if spent_usd < limit_usd { format!(" and ${reserved} reserved by calls under way") } else { String::new() };
        Some(format!(
            "The {} `{name}` has reached its {period} budget of ${limit_usd}, with ${spent_usd} spent{under_way}. \
             It renews on {} at 00:00 {}; to spend more before then, raise its `{period}_budget_usd`.",
            kind.name(),
            period.last_day(today).tomorrow().unwrap_or(Date::MAX),
            zone.iana_name().unwrap_or("in the configured time zone"),
            period = period.name(),
        ))
    }
}

/// What this process has reserved, by account.
#[derive(Default)]
pub struct Reserved {
    /// Wider than an amount, so that every reservation can be taken off again exactly.
    totals: Mutex<HashMap<String, u128>>,
    pub released: Notify,
}

impl Reserved {
    pub fn holds(&self) -> Holds {
        let totals = self.totals.lock();
        totals.iter().map(|(account, &total)| (account.clone(), u64::try_from(total).unwrap_or(u64::MAX))).collect()
    }

    pub fn add(self: &Arc<Self>, accounts: Vec<String>, amount: Money) -> Reservation {
        let mut totals = self.totals.lock();
        for account in &accounts {
            *totals.entry(account.clone()).or_default() += u128::from(amount.nanos());
        }
        Reservation { reserved: self.clone(), accounts, amount }
    }
}

/// Counts toward the budgets of one call's agent and client. Drop it after recording what the call cost.
pub struct Reservation {
    reserved: Arc<Reserved>,
    accounts: Vec<String>,
    amount: Money,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.accounts.is_empty() {
            return;
        }
        let mut totals = self.reserved.totals.lock();
        for account in &self.accounts {
            if let Some(total) = totals.get_mut(account) {
                *total -= u128::from(self.amount.nanos());
                if *total == 0 {
                    totals.remove(account);
                }
            }
        }
        self.reserved.released.notify_one();
    }
}
