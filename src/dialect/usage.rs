//! Reads usage as the OpenAI dialects give it, and what any reply says of its cost beyond its tokens.

use super::{ANTHROPIC, Dialect};
use crate::json::{Node, Splice};
use crate::providers::{self, Quantity};
use crate::units::{Money, Usage};

/// No real reply has more parts to bill.
const MAX_ITERATIONS: usize = 256;

/// The names of the input count, the output count and the input's details.
pub(super) type Names = [&'static str; 3];
pub(super) const CHAT_NAMES: Names = ["prompt_tokens", "completion_tokens", "prompt_tokens_details"];
pub(super) const RESPONSES_NAMES: Names = ["input_tokens", "output_tokens", "input_tokens_details"];

/// Usage whose input count includes the cache.
pub(super) fn read_inclusive(node: Node, [input, output, details]: Names) -> Option<Usage> {
    let (mut counts, mut cache, mut has_other_fields) = ([None; 3], [None; 2], false);
    let is_other = |value: Node| value.has_content() && value.raw() != b"0";
    for (name, value) in node.members() {
        match &*name {
            name if name == input.as_bytes() => counts[0] = value.u64(),
            name if name == output.as_bytes() => counts[1] = value.u64(),
            b"total_tokens" => counts[2] = value.u64(),
            name if name == details.as_bytes() => value.members().for_each(|(name, value)| match &*name {
                b"cached_tokens" => cache[0] = value.u64(),
                b"cache_write_tokens" => cache[1] = value.u64(),
                _ => has_other_fields |= is_other(value),
            }),
            b"completion_tokens_details" | b"output_tokens_details" => {}
            name => has_other_fields |= is_other(value) || name == b"cost",
        }
    }
    let ([input, output, total], [mut cached, mut written]) = (counts, cache.map(|count| count.unwrap_or(0)));
    let (mut all_input, output) = (input.or(output.map(|_| 0))?, output.unwrap_or(0));
    let mut is_itemised = false;
    if has_other_fields {
        for (quantity, value) in provider_fields(node) {
            match quantity {
                Quantity::CachedInput => cached = cached.max(value.u64().unwrap_or(0)),
                Quantity::CacheWrite => written = written.max(value.u64().unwrap_or(0)),
                _ => is_itemised = true,
            }
        }
        // Some relays pass on Anthropic's count, which leaves the cache out.
        let with_cache = all_input.saturating_add(cached).saturating_add(written);
        let is_anthropics = || node.get("cache_read_input_tokens").or(node.get("cache_creation_input_tokens")).is_set();
        if (cached.saturating_add(written) > all_input || total == Some(with_cache.saturating_add(output)))
            && is_anthropics()
        {
            all_input = with_cache;
        }
    }
    let cached_input = cached.min(all_input);
    let cache_write = written.min(all_input - cached_input);
    // Gemini and xAI bill reasoning as output, yet count it only in the total.
    let output = output.max(total.unwrap_or(0).saturating_sub(all_input));
    let input = all_input - cached_input - cache_write;
    Some(Usage { input, cached_input, cache_write, output, is_itemised, ..Usage::default() })
}

/// The reverse of [`read_inclusive`].
pub(super) fn write_inclusive(splice: &mut Splice, node: Node, total: Usage, [input, output, details]: Names) {
    splice.set(node, input, total.all_input().to_string());
    splice.set(node, output, total.output.to_string());
    splice.set(node, "total_tokens", total.all_input().saturating_add(total.output).to_string());
    splice.replace(node.get(details).get("cached_tokens"), total.cached_input.to_string());
    splice.replace(node.get(details).get("cache_write_tokens"), total.cache_write.to_string());
}

/// The providers' own fields that `usage` has.
fn provider_fields(usage: Node<'_>) -> impl Iterator<Item = (Quantity, Node<'_>)> {
    let members: Vec<_> = usage.members().collect();
    providers::usage_fields().filter_map(move |(path, quantity)| {
        let mut names = path.split('.');
        let first = names.next()?;
        let (_, outer) = members.iter().find(|(name, _)| **name == *first.as_bytes())?;
        Some((quantity, names.fold(*outer, Node::get).if_set()?))
    })
}

/// What a reply says of its cost beyond the tokens in its usage.
#[derive(Debug, Default, PartialEq)]
pub struct Itemised {
    pub reported_cost: Option<Money>,
    /// The cost comes in OpenRouter's or xAI's form. A relay's bare `cost` may be in yuan, or in credits.
    pub is_in_dollars: bool,
    /// Whether a reported cost of zero certainly means a free call.
    pub is_cost_explained: bool,
    pub web_searches: u64,
    pub file_searches: u64,
    /// The model that answered, where the provider fell back to another.
    pub served_by: Option<String>,
    /// Work that the usage leaves out, such as a compaction or an advisor's answer, each with its model if known.
    pub other_work: Vec<(Option<String>, Usage)>,
}

impl Itemised {
    /// `document` is the whole reply, or the last event that reported usage.
    pub fn read(dialect: &dyn Dialect, document: Node) -> Self {
        let (usage, mut found) = (dialect.usage_node(document), Self::default());
        let number = |node: Node| str::from_utf8(node.raw()).ok()?.parse::<f64>().ok();
        let [iterations, is_own_key] = usage.pick(["iterations", "is_byok"]);
        let mut own_key_cost = None;
        for (quantity, value) in provider_fields(usage) {
            match quantity {
                Quantity::Cost => found.reported_cost = number(value).and_then(Money::from_usd),
                Quantity::CostTicks => found.reported_cost = value.u64().map(|ticks| Money::from_nanos(ticks / 10)),
                Quantity::OwnKeyCost if is_own_key.is_true() => own_key_cost = number(value).and_then(Money::from_usd),
                Quantity::WebSearches => found.web_searches = value.u64().unwrap_or(0),
                Quantity::OwnKeyCost | Quantity::CachedInput | Quantity::CacheWrite => {}
            }
        }
        found.reported_cost = found.reported_cost.map(|cost| cost + own_key_cost.unwrap_or_default());
        let [details, ticks] = usage.pick(["cost_details", "cost_in_usd_ticks"]);
        found.is_in_dollars = is_own_key.is_set() || details.is_set() || ticks.is_set();
        found.is_cost_explained = is_own_key.raw() == b"false";
        found.count_searches(document.get("response").or(document));
        found.read_iterations(iterations);
        found
    }

    /// Opening a page, or looking for text in one, is free.
    fn count_searches(&mut self, response: Node) {
        let [output, tool_usage] = response.pick(["output", "tool_usage"]);
        let count = |kind: &str| {
            let is_search = |action: Node| !action.is_set() || action.is("search");
            output.items().filter(|item| item.get("type").is(kind) && is_search(item.get("action").get("type"))).count()
                as u64
        };
        let stated = tool_usage.get("web_search").get("num_requests").u64();
        self.web_searches = self.web_searches.max(stated.unwrap_or_else(|| count("web_search_call")));
        self.file_searches = count("file_search_call");
    }

    /// Anthropic's usage is the sum of the answering model's own iterations.
    fn read_iterations(&mut self, iterations: Node) {
        let model_of = |iteration: Node| iteration.get("model").text().map(String::from);
        let iterations = || iterations.items().take(MAX_ITERATIONS);
        self.served_by = iterations().filter(|it| it.get("type").is("fallback_message")).last().and_then(model_of);
        for iteration in iterations() {
            let (model, usage) =
                (model_of(iteration), ANTHROPIC.read_usage(iteration, Usage::default()).unwrap_or_default());
            let is_other_work = match &*iteration.get("type").text().unwrap_or_default() {
                "fallback_message" => false,
                // A model that declined before it wrote anything is not billed.
                "message" => self.served_by.is_some() && model.is_some() && model != self.served_by && usage.output > 0,
                _ => true,
            };
            self.other_work.extend(is_other_work.then_some((model, usage)));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::dialect::{CHAT, RESPONSES};

    #[test]
    fn a_cached_prompt_counts_once_in_any_providers_field() {
        for (input, fields) in [
            (100, json!({"prompt_tokens_details": {"cached_tokens": 80}, "prompt_cache_hit_tokens": 80})),
            (100, json!({"cached_tokens": 80})),
            (100, json!({"num_cached_tokens": 80})),
            (100, json!({"cache_read_input_tokens": 80, "total_tokens": 105})),
            (20, json!({"cache_read_input_tokens": 80, "total_tokens": 25})),
        ] {
            let mut report = json!({"prompt_tokens": input, "completion_tokens": 5});
            report.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            let usage = CHAT.read_usage(Node::new(report.to_string().as_bytes()), Usage::default()).unwrap();
            assert_eq!([usage.input, usage.cached_input, usage.output], [20, 80, 5], "{report}");
        }
    }

    fn itemised(dialect: &dyn Dialect, document: Value) -> Itemised {
        Itemised::read(dialect, Node::new(document.to_string().as_bytes()))
    }

    #[test]
    fn a_reported_cost_includes_what_an_own_key_was_charged() {
        let cost = |usage: Value| itemised(CHAT, json!({"usage": usage})).reported_cost.map(|cost| cost.to_string());
        let details = json!({"upstream_inference_cost": 0.5});
        assert_eq!(cost(json!({"cost": 0.5, "cost_details": details})).unwrap(), "0.5");
        assert_eq!(cost(json!({"cost": 0.025, "cost_details": details, "is_byok": true})).unwrap(), "0.525");
        assert_eq!(cost(json!({"cost_in_usd_ticks": 1_721_250})).unwrap(), "0.000172125");
        assert_eq!(cost(json!({"cost": -1})), None);
    }

    #[test]
    fn only_searches_are_billed_among_hosted_calls() {
        let search = |action| json!({"type": "web_search_call", "action": {"type": action}});
        let output = json!([search("search"), search("open_page"), {"type": "file_search_call"}, {"type": "message"}]);
        let found = itemised(RESPONSES, json!({"response": {"output": output}}));
        assert_eq!((found.web_searches, found.file_searches), (1, 1));
    }

    #[test]
    fn a_fallback_is_billed_for_the_model_that_answered() {
        let hop =
            |kind, model, output| json!({"type": kind, "model": model, "input_tokens": 9, "output_tokens": output});
        let iterations = json!([
            hop("message", "a", 0),
            hop("message", "b", 3),
            hop("message", "c", 1),
            hop("fallback_message", "c", 7)
        ]);
        let found = itemised(ANTHROPIC, json!({"usage": {"iterations": iterations}}));
        assert_eq!(found.served_by.as_deref(), Some("c"));
        assert_eq!(found.other_work, [(Some("b".into()), Usage { input: 9, output: 3, ..Usage::default() })]);
    }
}
