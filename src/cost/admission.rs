//! Decides which calls fit their budgets, in the order of their arrival.

use std::collections::HashMap;

use super::budget::Account;
use crate::store::{Balance, Holds, waiting_since_key};
use crate::units::Money;

/// A call yields to one that has waited this much longer in another process. Strict ordering would make the processes
/// alternate, one call at a time.
const HEAD_START_MILLIS: u64 = 500;

/// The most calls that may wait for one budget in one process.
pub const MAX_WAITING: usize = 10_000;

/// A call's request to reserve its estimated cost from its budgets.
pub struct Demand {
    pub accounts: Vec<Account>,
    pub estimate: Money,
    /// When the call arrived, in milliseconds since 1970.
    pub arrived: u64,
}

/// Each refusal names the account that caused it.
pub enum Verdict<'a> {
    Fits,
    Waits(&'a Account),
    TooManyWait(&'a Account),
    Spent(&'a Account),
}

/// One pass over the calls, oldest first.
pub struct Admission<'a> {
    balances: &'a HashMap<String, Balance>,
    /// This process's reservations, plus the estimates of the calls that fit so far. For each account with a waiting
    /// call, it also holds the oldest such call's arrival time.
    pub holds: Holds,
    waiting: HashMap<&'a str, usize>,
}

impl<'a> Admission<'a> {
    pub fn new(balances: &'a HashMap<String, Balance>, held_here: Holds) -> Self {
        Self { balances, holds: held_here, waiting: HashMap::new() }
    }

    pub fn balance(&self, account: &Account) -> Balance {
        self.balances.get(&account.key).copied().unwrap_or_default()
    }

    /// The total reserved from `account` by all processes.
    pub fn reserved(&self, account: &Account) -> Money {
        let held_here = self.holds.get(&account.key).copied().unwrap_or(0);
        Money::from_nanos(self.balance(account).held_by_others.saturating_add(held_here))
    }

    pub fn judge(&mut self, demand: &'a Demand) -> Verdict<'a> {
        let is_spent = |account: &&Account| account.reached(self.balance(account), Money::default()).is_some();
        if let Some(account) = demand.accounts.iter().find(is_spent) {
            return Verdict::Spent(account);
        }
        if demand.estimate == Money::default() {
            return Verdict::Fits;
        }
        let Some(account) = demand.accounts.iter().find(|account| !self.has_room(account, demand.arrived)) else {
            for account in &demand.accounts {
                let held = self.holds.entry(account.key.clone()).or_default();
                *held = held.saturating_add(demand.estimate.nanos());
            }
            return Verdict::Fits;
        };
        let waiting = self.waiting.entry(&account.key).or_insert_with(|| {
            self.holds.insert(waiting_since_key(&account.key), demand.arrived);
            0
        });
        *waiting += 1;
        if *waiting > MAX_WAITING { Verdict::TooManyWait(account) } else { Verdict::Waits(account) }
    }

    fn has_room(&self, account: &Account, arrived: u64) -> bool {
        let balance = self.balance(account);
        account.reached(balance, self.reserved(account)).is_none()
            && balance.others_wait_since.is_none_or(|since| arrived <= since.saturating_add(HEAD_START_MILLIS))
    }
}
