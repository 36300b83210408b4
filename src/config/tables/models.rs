//! `[models.NAME]`.

use std::collections::HashMap;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::cost::CostTable;
use super::overrides::{self, Headers, Remove, Set};
use super::{Result, SettingError};
use crate::config::values::{Named, Tokens, in_range};
use crate::config::{Model, Relay, Upstream, near_miss};
use crate::cost::Price;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTable {
    upstream: Vec<Spanned<NameOrRelay>>,
    aliases: Vec<String>,
    fallbacks: Vec<String>,
    context_window: Option<Tokens>,
    max_input_tokens: Option<Tokens>,
    max_message_tokens: Option<Tokens<64>>,
    chunk_overlap: Option<Spanned<usize>>,
    chunk_tags: bool,
    price: Option<Spanned<Price>>,
    headers: Headers,
    set: Set,
    remove: Remove,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RelayTable {
    name: String,
    model: Option<String>,
    weight: Option<f64>,
}

/// A name alone stands for `{ name = … }`.
struct NameOrRelay(RelayTable);

impl<'de> Deserialize<'de> for NameOrRelay {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct("NameOrRelay", TableVisitor).map(Self)
    }
}

struct TableVisitor;

impl<'de> Visitor<'de> for TableVisitor {
    type Value = RelayTable;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an upstream's name, or a table such as `{ name = \"spare\", weight = 2 }`")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<RelayTable, E> {
        Ok(RelayTable { name: name.into(), model: None, weight: None })
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, table: D) -> Result<RelayTable, D::Error> {
        RelayTable::deserialize(table)
    }
}

pub fn build(tables: &Named<ModelTable>, upstreams: &[Upstream]) -> Result<Vec<Model>> {
    let mut models_by_name = HashMap::new();
    for (model, table) in &tables.0 {
        if model.contains('*') {
            return Err(SettingError::invalid(
                table,
                "must be the name of one model\nhint: put a pattern in that model's `aliases`",
            ));
        }
        for name in table.get_ref().aliases.iter().chain([model]) {
            if let Some(other) = models_by_name.insert(name.to_lowercase(), model).filter(|other| *other != model) {
                let message = format!("clashes with model `{other}`: `{name}` would mean both; check their `aliases`");
                return Err(SettingError::invalid(table, message));
            }
        }
    }
    tables.iter().map(|(name, table)| table.build(name, upstreams)).collect()
}

/// The configured prices, converted to dollars.
pub fn prices(
    tables: &Named<ModelTable>,
    cost: &CostTable,
    warnings: &mut Vec<String>,
) -> Result<Vec<(String, Price)>> {
    let in_dollars = |price: &Spanned<Price>| match price.get_ref().currency() {
        Some(code) => cost.units_per_dollar(code, price).map(|per_usd| price.get_ref().in_dollars(per_usd)),
        None => Ok(price.get_ref().clone()),
    };
    let priced = tables.iter().filter_map(|(name, table)| Some((name, table.price.as_ref()?)));
    let priced: Vec<_> = priced.collect();
    if let Some(code) = cost.currency() {
        warnings.extend(priced.iter().filter(|(_, price)| price.get_ref().currency().is_none()).map(|(name, _)| {
            format!("the price of `{name}` is read as US dollars; add `currency = \"{code}\"` or `\"USD\"` to it")
        }));
    }
    priced.into_iter().map(|(name, price)| Ok((name.clone(), in_dollars(price)?))).collect()
}

impl ModelTable {
    fn build(&self, name: &str, upstreams: &[Upstream]) -> Result<Model> {
        if let (Some(overlap), Some(chunk)) = (&self.chunk_overlap, self.max_message_tokens)
            && *overlap.get_ref() > chunk.0 / 2
        {
            return Err(SettingError::invalid(overlap, "must be at most half of `max_message_tokens`"));
        }
        Ok(Model {
            name: name.to_owned(),
            relays: self.upstream.iter().map(|relay| build_relay(relay, name, upstreams)).collect::<Result<_>>()?,
            overrides: overrides::build(&self.headers, &self.set, &self.remove),
            aliases: self.aliases.clone(),
            fallbacks: self.fallbacks.clone(),
            context_window: self.context_window.map(|tokens| tokens.0),
            max_input_tokens: self.max_input_tokens.map(|tokens| tokens.0),
            max_message_tokens: self.max_message_tokens.map(|tokens| tokens.0),
            chunk_overlap: self.chunk_overlap.clone().map(Spanned::into_inner),
            chunk_tags: self.chunk_tags,
        })
    }
}

fn build_relay(setting: &Spanned<NameOrRelay>, model: &str, upstreams: &[Upstream]) -> Result<Relay> {
    let table = &setting.get_ref().0;
    let weight = in_range(table.weight.unwrap_or(1.0), 0.0..=1e6);
    Ok(Relay {
        upstream: upstream_index(setting, upstreams)?,
        model: table.model.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or(model).to_owned(),
        weight: weight.map_err(|problem| SettingError::invalid(setting, format!("has a `weight` that {problem}")))?,
    })
}

fn upstream_index(setting: &Spanned<NameOrRelay>, upstreams: &[Upstream]) -> Result<usize> {
    let (name, names) = (&setting.get_ref().0.name, || upstreams.iter().map(|upstream| upstream.name.as_str()));
    let exact = names().position(|other| other == name);
    exact.or_else(|| names().position(|other| other.eq_ignore_ascii_case(name))).ok_or_else(|| {
        let hint = match near_miss(name, names()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the upstreams are: {}", Vec::from_iter(names()).join(", ")),
        };
        SettingError::invalid(setting, format!("is not the name of an `[upstreams.NAME]` table\nhint: {hint}"))
    })
}
