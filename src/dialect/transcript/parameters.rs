//! The members of a request beside its conversation.

use std::borrow::Cow;

use crate::dialect::{Dialect, Payload};
use crate::json::Node;

/// Members that are known not to choose the host or its window. Any other may, as OpenRouter's `provider` does.
#[rustfmt::skip]
const NOT_ROUTING: [&str; 49] = [
    "model", "messages", "input", "system", "instructions", "tools", "tool_choice", "functions", "function_call",
    "parallel_tool_calls", "max_tool_calls", "max_tokens", "max_completion_tokens", "max_output_tokens", "stream",
    "stream_options", "temperature", "top_p", "top_k", "min_p", "n", "seed", "stop", "stop_sequences",
    "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "logprobs", "top_logprobs",
    "response_format", "text", "output_config", "verbosity", "prediction", "reasoning", "reasoning_effort", "thinking",
    "include", "store", "user", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "cache_control", "mcp_chunked", "mcp_overlap",
];
/// The lowest thinking budget that Anthropic accepts.
const MIN_THINKING_BUDGET: usize = 1024;
/// The lowest output limit that OpenAI accepts.
const PROBE_OUTPUT_TOKENS: usize = 16;

impl Payload {
    /// The members that may decide where the call runs.
    pub fn routing_members(&self) -> impl Iterator<Item = (Cow<'_, [u8]>, Node<'_>)> {
        let may_route = |name: &[u8]| !NOT_ROUTING.iter().any(|known| known.as_bytes() == name);
        self.root().members().filter(move |(name, value)| value.is_set() && may_route(name))
    }

    /// Lowers the output limit, and with it a budget for thinking, which has to stay below that.
    pub fn with_output_lowered(&self, most: usize) -> Self {
        let lowered = self.with_max_tokens(most);
        if lowered.root().get("thinking").get("budget_tokens").u64().is_none_or(|budget| budget < most as u64) {
            return lowered;
        }
        let budget = (most / 2).max(MIN_THINKING_BUDGET).to_string();
        lowered.edit(|splice, root| splice.replace(root.get("thinking").get("budget_tokens"), budget))
    }

    /// A request that goes where this one goes, only to learn how many tokens of `text` the model reads.
    pub fn probe(&self, dialect: &dyn Dialect, text: &str) -> Self {
        let probe = dialect.plain_request(self.model(), "Reply with one word.", text, PROBE_OUTPUT_TOKENS);
        let limit = if dialect.turns_name() == "input" { "max_output_tokens" } else { "max_tokens" };
        let probe = Self::scan(probe.to_string().into());
        probe.edit(|splice, root| splice.set(root, limit, PROBE_OUTPUT_TOKENS.to_string())).routed_like(self)
    }

    /// This request, with the members of `original` that may decide where it runs.
    pub fn routed_like(&self, original: &Self) -> Self {
        self.edit(|splice, root| {
            for (name, value) in original.routing_members() {
                splice.set(root, &String::from_utf8_lossy(&name), value.raw());
            }
        })
    }
}
