//! Budgets, and the reservations that keep parallel calls within them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use super::Rules;
use super::calendar::Period;
use crate::store::{Balance, Holds, StoreError};
use crate::units::Money;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub daily: Option<Money>,
    pub monthly: Option<Money>,
    /// For the day and the month, the exchange rate if that budget was written in yuan.
    pub yuan_per_usd: [Option<f64>; 2],
}

impl Budget {
    pub fn is_set(&self) -> bool {
        self.daily.is_some() || self.monthly.is_some()
    }
}

/// The agent and client whose budgets a call counts toward.
#[derive(Clone, Copy)]
pub struct Spender<'a> {
    pub agent: &'a str,
    /// The agent that `agent` is a subagent of.
    pub parent: Option<&'a str>,
    pub client: Option<&'a str>,
}

#[cfg(test)]
impl<'a> Spender<'a> {
    pub fn agent(agent: &'a str) -> Self {
        Self { agent, parent: None, client: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    /// A budget is spent. The text is the message for the caller.
    #[error("{0}")]
    Exceeded(String),
    /// Timed out waiting for other calls to release their reservations.
    #[error("{0}")]
    Timeout(String),
    #[error("{0}")]
    QueueFull(String),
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
    Gateway,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Client => "client",
            Self::Gateway => "gateway",
        }
    }

    /// The store's key for the account called `name`.
    pub fn account(self, name: &str) -> String {
        format!("{}:{name}", self.name())
    }
}

/// An agent, a client or the whole gateway, with its budget.
pub struct Account {
    kind: Kind,
    name: String,
    /// The account's key in the store.
    pub key: String,
    budget: Budget,
}

impl Account {
    pub fn new(kind: Kind, name: &str, budget: Budget) -> Self {
        Self { kind, name: name.into(), key: kind.account(name), budget }
    }

    /// The daily budget, then the monthly one, where they are set.
    pub fn states(&self, balance: Balance) -> impl Iterator<Item = BudgetState> {
        self.limits(balance).map(|(period, limit_usd, spent_usd)| BudgetState {
            kind: self.kind,
            name: self.name.clone(),
            period,
            limit_usd,
            spent_usd,
        })
    }

    pub fn reread(&mut self, rules: &Rules) {
        self.budget = match self.kind {
            Kind::Agent => rules.agents.get(&self.name).copied().unwrap_or_default(),
            Kind::Client => rules.clients.get(&self.name).copied().unwrap_or_default(),
            Kind::Gateway => rules.gateway,
        };
    }

    /// The period in which spend plus `reserved` reaches the limit, if any, with its limit and its spend.
    pub fn reached(&self, balance: Balance, reserved: Money) -> Option<(Period, Money, Money)> {
        // Check the month first: if its budget is spent, waiting for tomorrow will not help.
        self.limits(balance).rev().find(|&(_, limit, spent)| spent + reserved >= limit)
    }

    pub fn explain_spent(&self, balance: Balance, today: Date, zone: &TimeZone) -> String {
        let Some((period, limit, spent)) = self.reached(balance, Money::default()) else { return String::new() };
        let rate = self.budget.yuan_per_usd[period as usize];
        let (limit, spent, suffix) =
            (written(limit, rate), written(spent, rate), if rate.is_some() { "cny" } else { "usd" });
        format!(
            "The {self} has reached its {period} budget of {limit}, with {spent} spent. \
             It renews on {} at 00:00 {}; to spend more before then, raise its `{period}_budget_{suffix}`.",
            period.last_day(today).tomorrow().unwrap_or(Date::MAX),
            zone.iana_name().unwrap_or("in the configured time zone"),
            period = period.name(),
        )
    }

    pub fn explain_wait(&self, reserved: Money) -> String {
        let reserved = written(reserved, self.budget.yuan_per_usd.into_iter().flatten().next());
        format!(
            "the {self} has budget left, but calls under way have reserved {reserved} of it; try again, set a lower \
             `max_tokens` so that each call reserves less, or raise the budget"
        )
    }

    fn limits(&self, balance: Balance) -> impl DoubleEndedIterator<Item = (Period, Money, Money)> {
        let limits = Period::BOTH.into_iter().zip([self.budget.daily, self.budget.monthly]).zip(balance.spent);
        limits.filter_map(|((period, limit), spent)| Some((period, limit?, Money::from_nanos(spent))))
    }
}

/// An amount in the currency of its budget.
fn written(amount: Money, yuan_per_usd: Option<f64>) -> String {
    match yuan_per_usd {
        Some(rate) => format!("¥{}", (amount.usd() * rate * 1e6).round() / 1e6),
        None => format!("${amount}"),
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kind {
            Kind::Gateway => formatter.write_str("gateway"),
            kind => write!(formatter, "{} `{}`", kind.name(), self.name),
        }
    }
}

/// What this process has reserved, by account.
#[derive(Default)]
pub struct Reserved {
    /// Totals are `u128` so that they never saturate, and each reservation can be subtracted exactly.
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

/// One call's estimated cost, reserved from its budgets. Drop it after recording the actual cost.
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
