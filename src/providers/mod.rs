//! What is known of providers, read from two data files. Adding a provider changes no Rust.

#[cfg(test)]
mod page;
mod rules;
mod words;

use std::sync::LazyLock;

use serde::Deserialize;

pub use rules::{ErrorRule, Meaning};
pub use words::{Phrases, WORDS};

static PROVIDERS: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        providers: Vec<Provider>,
    }
    toml::from_str::<File>(include_str!("providers.toml")).expect("the providers' data is tested").providers
});

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Provider {
    name: String,
    domains: Vec<String>,
    reasoning_switch: ReasoningSwitch,
    errors: Vec<ErrorRule>,
    finish_reasons: Vec<FinishRule>,
    usage: Vec<UsageField>,
}

/// The member with which a Chat host is told whether to reason. It depends on the host, not on the model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningSwitch {
    #[default]
    ReasoningEffort,
    Thinking,
    EnableThinking,
    Reasoning,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(test), expect(dead_code, reason = "the source is for the docs"))]
struct FinishRule {
    contains: String,
    means: Finish,
    source: String,
}

/// What a finish reason says of the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Done,
    Length,
    /// The context window is full.
    Overflow,
    Blocked,
    /// The provider broke the answer off.
    Aborted,
    /// The provider could not read the model's tool call, and dropped it.
    BadToolCall,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(test), expect(dead_code, reason = "the source is for the docs"))]
struct UsageField {
    /// A path inside the usage object, with dots between its names.
    field: String,
    counts: Quantity,
    source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    CachedInput,
    CacheWrite,
    WebSearches,
    /// In US dollars.
    Cost,
    /// In ten-billionths of a dollar.
    CostTicks,
    /// What a relay's own upstream charges a user who brought a key for it.
    OwnKeyCost,
}

pub fn error_rules() -> impl Iterator<Item = &'static ErrorRule> {
    PROVIDERS.iter().flat_map(|provider| &provider.errors)
}

/// Providers have dozens of words for a normal end, so any unlisted reason counts as one. Of several matches,
/// an explicit normal end wins, then an abort, then the longest.
pub fn finish(reason: &str) -> Finish {
    let reason = reason.to_ascii_lowercase();
    let rules = PROVIDERS.iter().flat_map(|provider| &provider.finish_reasons);
    let matching = rules.filter(|rule| reason.contains(&rule.contains));
    matching
        .max_by_key(|rule| (rule.means == Finish::Done, rule.means == Finish::Aborted, rule.contains.len()))
        .map_or(Finish::Done, |rule| rule.means)
}

/// The fields of a usage object that are not OpenAI's: each one's path, and what it counts.
pub fn usage_fields() -> impl Iterator<Item = (&'static str, Quantity)> {
    PROVIDERS.iter().flat_map(|provider| &provider.usage).map(|field| (field.field.as_str(), field.counts))
}

pub fn reasoning_switch(host: &str) -> ReasoningSwitch {
    let is_under =
        |domain: &String| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let provider = PROVIDERS.iter().find(|provider| provider.domains.iter().any(is_under));
    provider.map(|provider| provider.reasoning_switch).unwrap_or_default()
}
