//! Reads from an upstream's refusal how a translated request has to change.

/// A lower number in an error is no output limit.
const LEAST_OUTPUT_LIMIT: u64 = 256;

const UNSUPPORTED: [&str; 12] = [
    "support",
    "unrecognized",
    "unknown",
    "unavailable",
    "deprecated",
    "extra inputs",
    "not a multimodal",
    "not permitted",
    "not allowed",
    "only allowed",
    "only 1 is allowed",
    "支持",
];
/// With one of these, the refusal is of a combination, which the next request may not have.
const CONDITIONS: [&str; 5] = ["tool_choice", "function tools", "stream", "both", "when"];

/// What an upstream's refusals have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    pub max_tokens: Option<u64>,
    /// It wants the other one of `max_tokens` and `max_completion_tokens`.
    pub swaps_limit_name: bool,
    /// It wants the other one of adaptive thinking and a budget.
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

/// One change that may cure a refusal.
#[derive(Clone, Copy)]
pub struct Remedy {
    change: fn(&mut Quirks),
    max_tokens: Option<u64>,
    /// The refusal was about the model, and so holds for other requests too.
    pub is_lasting: bool,
}

impl Remedy {
    pub fn lower_output(max_tokens: u64, is_lasting: bool) -> Self {
        Self { change: |_| {}, max_tokens: Some(max_tokens), is_lasting }
    }

    pub fn applied_to(self, mut quirks: Quirks) -> Quirks {
        (self.change)(&mut quirks);
        Quirks { max_tokens: self.max_tokens.or(quirks.max_tokens), ..quirks }
    }

    /// The likeliest is first. `said` is the refusal's message in lower case.
    pub fn for_refusal(said: &str, sent_max_tokens: Option<u64>) -> Vec<Self> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        let (is_unsupported, is_general) = (says(&UNSUPPORTED), !says(&CONDITIONS));
        let is_never_taken = is_unsupported && is_general;
        let is_about_limit =
            says(&["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "maxoutputtokens"]);
        let stated_limit = sent_max_tokens.filter(|_| is_about_limit).and_then(|sent| highest_below(said, sent));
        let is_about_state =
            says(&["reasoning_content", "reasoning_details", "signature", "encrypted", "thinking` block"]);
        let is_demand = says(&["missing", "passed back", "required"]);
        let remedy =
            |applies: bool, is_lasting, change| applies.then_some(Self { change, max_tokens: None, is_lasting });
        // A bad image or a stale signature says nothing of the next call.
        let remedies = [
            stated_limit.map(|limit| Self::lower_output(limit, is_general)),
            remedy(says(&["max_completion_tokens"]), is_never_taken, |it| it.swaps_limit_name = true),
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
            remedy(
                is_unsupported && says(&["image", "vision", "multimodal", "图片", "图像", "多模态"]),
                false,
                |it| it.refuses_images = true,
            ),
            remedy(is_unsupported && says(&["file", "pdf", "document", "文件"]), false, |it| {
                it.refuses_documents = true
            }),
            remedy(
                is_unsupported && says(&["response_format type", "json_schema"]) && !says(&["invalid schema"]),
                false,
                |it| it.refuses_output_schema = true,
            ),
        ];
        remedies.into_iter().flatten().collect()
    }
}

/// The highest number that stands alone in `said` and is under `sent`.
fn highest_below(said: &str, sent: u64) -> Option<u64> {
    let words = said.split(|letter: char| !(letter.is_ascii_alphanumeric() || letter == '-'));
    words
        .filter_map(|word| word.parse().ok())
        .filter(|number| (LEAST_OUTPUT_LIMIT..sent).contains(number) && !(400..600).contains(number))
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_output_limit_is_read_and_other_numbers_are_not() {
        for (said, limit) in [
            ("invalid max_tokens value, the valid range of max_tokens is [1, 8192]", Some(8192)),
            ("max_tokens: 128000 > 64000, the maximum for claude-sonnet-4-20250514", Some(64_000)),
            ("max_tokens参数非法：限制数值范围[1,98304] (request id: 2026a1)", Some(98_304)),
            ("error 400: max_tokens is too large for gpt-4o-2024-08-06", None),
            ("a message may have 4096 characters", None),
        ] {
            let remedies = Remedy::for_refusal(said, Some(128_000));
            assert_eq!(remedies.first().and_then(|remedy| remedy.max_tokens), limit, "{said}");
        }
    }

    #[test]
    fn only_a_refusal_of_the_parameter_itself_lasts() {
        for (said, is_lasting) in [
            ("unsupported parameter: 'temperature'", true),
            ("temperature must be in [0, 1]", false),
            ("thinking mode does not support this tool_choice", false),
            ("max_tokens > 4096 must have stream=true", false),
        ] {
            assert_eq!(Remedy::for_refusal(said, Some(9000))[0].is_lasting, is_lasting, "{said}");
        }
    }
}
