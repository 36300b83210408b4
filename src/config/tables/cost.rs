//! `[cost]`, and the budgets of agents and clients.

use serde::Deserialize;
use toml::Spanned;

use super::clients::{AgentTable, ClientTable};
use super::{Result, SettingError};
use crate::config::values::{Named, in_range};
use crate::cost::{Budget, Currency, Rules};
use crate::units::Money;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CostTable {
    time_zone: Option<Spanned<String>>,
    currency: Option<Spanned<String>>,
    exchange_rate: Option<Spanned<f64>>,
}

impl CostTable {
    pub fn build(self, agents: &Named<AgentTable>, clients: &Named<ClientTable>) -> Result<Rules> {
        let agents = agents.iter().filter_map(|(name, t)| budget(name, t.daily_budget_usd, t.monthly_budget_usd));
        let clients = clients.iter().filter_map(|(name, t)| budget(name, t.daily_budget_usd, t.monthly_budget_usd));
        Ok(Rules {
            agents: agents.collect(),
            clients: clients.collect(),
            time_zone: self.time_zone.as_ref().map(time_zone).transpose()?,
            currency: self.second_currency()?,
        })
    }

    fn second_currency(&self) -> Result<Option<Currency>> {
        let is_code = |code: &str| code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_alphabetic());
        match (&self.currency, &self.exchange_rate) {
            (None, None) => Ok(None),
            (Some(code), _) if !is_code(code.get_ref()) => {
                Err(SettingError::invalid(code, "must be a three-letter code, such as \"CNY\""))
            }
            (Some(code), None) => {
                Err(SettingError::invalid(code, "needs `exchange_rate`; say how much of the currency a dollar buys"))
            }
            (None, Some(rate)) => {
                Err(SettingError::invalid(rate, "needs `currency`, a three-letter code such as \"CNY\""))
            }
            (Some(code), Some(rate)) => match in_range(*rate.get_ref(), 0.000_001..=1e9) {
                Ok(per_usd) => Ok(Some(Currency { code: code.get_ref().to_ascii_uppercase(), per_usd })),
                Err(message) => Err(SettingError::invalid(rate, message)),
            },
        }
    }
}

fn time_zone(name: &Spanned<String>) -> Result<jiff::tz::TimeZone> {
    jiff::tz::TimeZone::get(name.get_ref().trim()).map_err(|_| {
        SettingError::invalid(name, "is not a time zone on this system; use a name such as \"Asia/Shanghai\"")
    })
}

fn budget(name: &str, daily: Option<Usd>, monthly: Option<Usd>) -> Option<(String, Budget)> {
    let money = |amount: Option<Usd>| Money::from_usd(amount?.0);
    daily.or(monthly).map(|_| (name.to_owned(), Budget { daily: money(daily), monthly: money(monthly) }))
}

/// A budget in US dollars.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Usd(f64);

impl TryFrom<f64> for Usd {
    type Error = String;

    fn try_from(amount: f64) -> Result<Self, String> {
        in_range(amount, 0.0..=1e6).map(Self)
    }
}
