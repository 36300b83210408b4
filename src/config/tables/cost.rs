//! `[cost]`, and the budgets of agents, clients and the whole gateway.

use serde::Deserialize;
use toml::Spanned;

use super::clients::{AgentTable, ClientTable};
use super::{Result, SettingError};
use crate::config::values::{Named, in_range};
use crate::cost::{Budget, Currency, Rules};
use crate::units::Money;

const YUAN: &str = "CNY";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CostTable {
    time_zone: Option<Spanned<String>>,
    currency: Option<Spanned<String>>,
    exchange_rate: Option<Spanned<f64>>,
    daily_budget_usd: Amount,
    monthly_budget_usd: Amount,
    daily_budget_cny: Amount,
    monthly_budget_cny: Amount,
}

/// The four budget keys of any table that has them.
macro_rules! amounts {
    ($table:expr) => {
        [[&$table.daily_budget_usd, &$table.daily_budget_cny], [&$table.monthly_budget_usd, &$table.monthly_budget_cny]]
    };
}

impl CostTable {
    pub fn build(&self, agents: &Named<AgentTable>, clients: &Named<ClientTable>) -> Result<Rules> {
        let named = |name: &String, amounts| {
            self.budget(amounts).map(|budget| budget.is_set().then(|| (name.clone(), budget))).transpose()
        };
        Ok(Rules {
            agents: agents.iter().filter_map(|(name, table)| named(name, amounts!(table))).collect::<Result<_>>()?,
            clients: clients.iter().filter_map(|(name, table)| named(name, amounts!(table))).collect::<Result<_>>()?,
            gateway: self.budget(amounts!(self))?,
            time_zone: self.time_zone.as_ref().map(time_zone).transpose()?,
            currency: self.second_currency()?,
        })
    }

    /// `amounts` are the day's and the month's, each in dollars and in yuan.
    fn budget(&self, amounts: [[&Amount; 2]; 2]) -> Result<Budget> {
        let [daily, monthly] = amounts.map(|amounts| match amounts {
            [Some(_), Some(yuan)] => {
                Err(SettingError::invalid(yuan, "and the same budget in dollars are both set; keep one"))
            }
            [None, Some(yuan)] => {
                let per_usd = self.units_per_dollar(YUAN, yuan)?;
                Ok((Some(Money::from_nanos((yuan.get_ref().0 / per_usd * 1e9) as u64)), Some(per_usd)))
            }
            [dollars, None] => Ok((dollars.as_ref().and_then(|dollars| Money::from_usd(dollars.get_ref().0)), None)),
        });
        let ((daily, daily_rate), (monthly, monthly_rate)) = (daily?, monthly?);
        Ok(Budget { daily, monthly, yuan_per_usd: [daily_rate, monthly_rate] })
    }

    pub fn currency(&self) -> Option<String> {
        self.currency.as_ref().map(|code| currency_code(code.get_ref())).filter(|code| code != "USD")
    }

    /// The exchange rate for a `setting` that is written in the currency `code`.
    pub fn units_per_dollar<T>(&self, code: &str, setting: &Spanned<T>) -> Result<f64> {
        let code = currency_code(code);
        match self.second_currency()? {
            _ if code == "USD" => Ok(1.0),
            Some(currency) if currency.code == code => Ok(currency.per_usd),
            _ => Err(SettingError::invalid(
                setting,
                format!(
                    "is in {code}, for which there is no exchange rate\nhint: under `[cost]`, set `currency = \"{code}\"`, \
                     and `exchange_rate` to how much of it a dollar buys"
                ),
            )),
        }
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
            (Some(code), Some(rate)) if currency_code(code.get_ref()) == YUAN && *rate.get_ref() < 1.0 => {
                Err(SettingError::invalid(rate, "must be how many yuan a dollar buys, such as 7.0"))
            }
            (Some(code), Some(rate)) => match in_range(*rate.get_ref(), 0.000_001..=1e9) {
                Ok(per_usd) => Ok(Some(Currency { code: currency_code(code.get_ref()), per_usd })),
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

fn currency_code(written: &str) -> String {
    written.trim().to_ascii_uppercase().replace("RMB", YUAN)
}

pub type Amount = Option<Spanned<BudgetAmount>>;

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct BudgetAmount(f64);

impl TryFrom<f64> for BudgetAmount {
    type Error = String;

    fn try_from(amount: f64) -> Result<Self, String> {
        in_range(amount, 0.0..=1e6).map(Self)
    }
}
