//! Prices, budgets and `[cost]`.

use std::collections::HashMap;

use super::Result;
use crate::config::keys;
use crate::config::section::Section;
use crate::cost::{Budget, Currency, Price, Rules};
use crate::units::Money;

pub fn prices(root: &Section) -> Result<Vec<(String, Price)>> {
    let mut prices = Vec::new();
    for (name, model) in root.named("models")?.into_iter().filter(|(_, model)| model.has("price")) {
        let table = model.table("price")?;
        let mut figures = rates(&table)?;
        if table.has("long_context") {
            let tier = table.table("long_context")?;
            figures["long_context"] = rates(&tier)?;
            figures["long_context"]["above"] = tier.required::<usize>("above")?.into();
        }
        let price = serde_json::from_value(figures);
        prices.push((name, price.map_err(|error| model.error("price", format!("is not valid: {error}")))?));
    }
    Ok(prices)
}

fn rates(table: &Section) -> Result<serde_json::Value> {
    let mut figures = serde_json::Map::new();
    for key in keys::of("models.NAME.price").iter().filter(|key| **key != "long_context") {
        figures.extend(table.get::<f64>(key)?.map(|usd| ((*key).to_owned(), usd.into())));
    }
    Ok(figures.into())
}

pub fn rules(root: &Section) -> Result<Rules> {
    let section = root.table("cost")?;
    let time_zone = section.get::<String>("time_zone")?.map(|name| {
        jiff::tz::TimeZone::get(name.trim()).map_err(|_| {
            section.error("time_zone", "is not a time zone on this system; use a name such as \"Asia/Shanghai\"")
        })
    });
    let currency = match (section.get::<String>("currency")?, section.within("exchange_rate", 0.000_001..=1e9)?) {
        (Some(code), Some(per_usd)) if code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
            Some(Currency { code: code.to_ascii_uppercase(), per_usd })
        }
        (None, None) => None,
        (Some(_), None) => {
            return Err(section.error("exchange_rate", "is missing; say how much of the currency a dollar buys"));
        }
        (_, Some(_)) => return Err(section.error("currency", "must be a three-letter code, such as \"CNY\"")),
    };
    Ok(Rules {
        agents: budgets(root, "agents")?,
        clients: budgets(root, "clients")?,
        time_zone: time_zone.transpose()?,
        currency,
    })
}

fn budgets(root: &Section, table: &str) -> Result<HashMap<String, Budget>> {
    let mut budgets = HashMap::new();
    for (name, section) in root.named(table)? {
        let amount = |key| Ok(section.within(key, 0.0..=1e6)?.and_then(Money::from_usd));
        let budget = Budget { daily: amount("daily_budget_usd")?, monthly: amount("monthly_budget_usd")? };
        if budget != Budget::default() {
            budgets.insert(name, budget);
        }
    }
    Ok(budgets)
}
