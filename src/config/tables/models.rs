//! `[models.NAME]`.

use std::collections::HashMap;

use serde::Deserialize;
use toml::Spanned;

use super::{Result, SettingError};
use crate::config::values::{Named, Tokens};
use crate::config::{Model, Upstream, near_miss};
use crate::cost::Price;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelTable {
    upstream: Option<Spanned<String>>,
    aliases: Vec<String>,
    fallbacks: Vec<String>,
    context_window: Option<Tokens>,
    max_input_tokens: Option<Tokens>,
    max_message_tokens: Option<Tokens<64>>,
    chunk_overlap: Option<Spanned<usize>>,
    chunk_tags: bool,
    price: Option<Price>,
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

pub fn prices(tables: &Named<ModelTable>) -> Vec<(String, Price)> {
    tables.iter().filter_map(|(name, table)| Some((name.clone(), table.price?))).collect()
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
            upstream: self.upstream.as_ref().map(|name| upstream_index(name, upstreams)).transpose()?,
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

fn upstream_index(setting: &Spanned<String>, upstreams: &[Upstream]) -> Result<usize> {
    let (name, names) = (setting.get_ref(), || upstreams.iter().map(|upstream| upstream.name.as_str()));
    let exact = names().position(|other| other == name);
    exact.or_else(|| names().position(|other| other.eq_ignore_ascii_case(name))).ok_or_else(|| {
        let hint = match near_miss(name, names()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the upstreams are: {}", Vec::from_iter(names()).join(", ")),
        };
        SettingError::invalid(setting, format!("is not the name of an `[upstreams.NAME]` table\nhint: {hint}"))
    })
}
