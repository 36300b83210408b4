//! Set-ups that are valid, but cannot do what their author meant.

use std::path::Path;

use super::sources::DEFAULT_FILE;
use super::{Config, Model, Sources};
use crate::cost::Prices;

pub fn of(config: &Config, sources: &Sources) -> Vec<String> {
    unread_file(sources).into_iter().chain(unpriced_models(config)).collect()
}

/// Warns about `outrigger.toml.txt`: Notepad adds `.txt` to a name, and Windows hides the extension.
fn unread_file(sources: &Sources) -> Option<String> {
    let name = format!("{DEFAULT_FILE}.txt");
    let is_unread = sources.file().is_none() && !sources.wraps_program && Path::new(&name).exists();
    is_unread.then(|| format!("`{name}` is not being read; rename it to `{DEFAULT_FILE}`"))
}

fn unpriced_models(config: &Config) -> Vec<String> {
    let rules = &config.spending;
    if rules.agents.is_empty() && rules.clients.is_empty() && !rules.gateway.is_set() {
        return Vec::new();
    }
    let prices = Prices::new(config.prices.clone());
    let is_unpriced = |model: &&Model| prices.of(&model.name).or(prices.of(model.upstream_name())).is_none();
    let is_configured =
        |name: &String| config.models.iter().any(|model| model.name == *name || model.aliases.contains(name));
    let helpers = config.context.embedding_model.iter().chain(&config.context.summary_model);
    let helpers = helpers.filter(|name| !is_configured(name) && prices.of(name).is_none());
    let unpriced = config.models.iter().filter(is_unpriced).map(|model| &model.name).chain(helpers);
    let warning =
        |name| format!("model `{name}` has no price, so calls to it under a budget are refused; set its `price`");
    unpriced.map(warning).collect()
}
