//! Learns from an upstream's refusal how to write a translated request. `request_fix.rs` has fixes for any request.

use crate::providers::WORDS;

/// What an upstream's refusals have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    pub max_tokens: Option<u64>,
    /// The model wants a thinking budget where its name suggests adaptive thinking, or the reverse.
    pub swaps_thinking_style: bool,
    pub refuses_effort: bool,
    pub refuses_sampling: bool,
    pub refuses_parallel_flag: bool,
    pub refuses_cache_marks: bool,
    pub refuses_images: bool,
    pub refuses_documents: bool,
    pub refuses_output_schema: bool,
    pub refuses_old_reasoning: bool,
    /// Each turn with calls must have reasoning, even if that was lost.
    pub demands_reasoning: bool,
}

impl std::fmt::Display for Quirks {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let flags = [
            (self.swaps_thinking_style, "other thinking style"),
            (self.refuses_effort, "no effort"),
            (self.refuses_sampling, "no sampling parameters"),
            (self.refuses_parallel_flag, "no parallel_tool_calls"),
            (self.refuses_cache_marks, "no cache marks"),
            (self.refuses_images, "no images"),
            (self.refuses_documents, "no files"),
            (self.refuses_output_schema, "no output schema"),
            (self.refuses_old_reasoning, "no earlier reasoning"),
            (self.demands_reasoning, "reasoning with every call"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.to_owned());
        let limit = self.max_tokens.map(|most| format!("max_tokens ≤ {most}"));
        formatter.write_str(&Vec::from_iter(limit.into_iter().chain(flags)).join(", "))
    }
}

/// One change that may cure a refusal.
#[derive(Clone, Copy)]
pub struct Remedy {
    change: fn(&mut Quirks),
    max_tokens: Option<u64>,
    /// The refusal was about the model, and so holds for other requests too.
    pub is_lasting: bool,
}

impl Remedy {
    pub fn lower_output(max_tokens: u64) -> Self {
        Self { change: |_| {}, max_tokens: Some(max_tokens), is_lasting: false }
    }

    pub fn applied_to(self, mut quirks: Quirks) -> Quirks {
        (self.change)(&mut quirks);
        Quirks { max_tokens: self.max_tokens.or(quirks.max_tokens), ..quirks }
    }

    /// The remedies to try, the likeliest first. `said` is the refusal's message in lower case.
    pub fn for_refusal(said: &str) -> Vec<Self> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        let words = &WORDS.form;
        let (is_unsupported, is_general) = (words.unsupported.any_in(said), !words.conditions.any_in(said));
        let is_never_taken = is_unsupported && is_general;
        let (is_about_state, is_demand) = (words.reasoning_state.any_in(said), words.demand.any_in(said));
        let remedy =
            |applies: bool, is_lasting, change| applies.then_some(Self { change, max_tokens: None, is_lasting });
        // A bad image or a stale signature says nothing of the next call.
        let remedies = [
            remedy(is_about_state && is_demand, false, |it| it.demands_reasoning = true),
            remedy(is_about_state && !is_demand, false, |it| it.refuses_old_reasoning = true),
            remedy(says(&["temperature", "top_p"]), is_never_taken, |it| it.refuses_sampling = true),
            remedy(says(&["parallel_tool"]), is_never_taken, |it| it.refuses_parallel_flag = true),
            remedy(says(&["cache_control"]), is_never_taken, |it| it.refuses_cache_marks = true),
            remedy(says(&["adaptive", "budget_tokens", "thinking.type"]), is_never_taken, |it| {
                it.swaps_thinking_style = true
            }),
            remedy(says(&["reasoning", "thinking", "effort", "encrypted content"]), is_never_taken, |it| {
                it.refuses_effort = true
            }),
            remedy(is_unsupported && words.images.any_in(said), false, |it| it.refuses_images = true),
            remedy(is_unsupported && words.documents.any_in(said), false, |it| it.refuses_documents = true),
            remedy(
                is_unsupported && says(&["response_format type", "json_schema"]) && !says(&["invalid schema"]),
                false,
                |it| it.refuses_output_schema = true,
            ),
        ];
        remedies.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_parameter_itself_lasts() {
        for (said, is_lasting) in [
            ("unsupported parameter: 'temperature'", true),
            ("temperature must be in [0, 1]", false),
            ("thinking mode does not support this tool_choice", false),
        ] {
            assert_eq!(Remedy::for_refusal(said)[0].is_lasting, is_lasting, "{said}");
        }
    }
}
