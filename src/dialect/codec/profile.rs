//! What one model on one upstream accepts: guessed from their names, and corrected by the upstream's refusals.

use super::Origin;
use crate::dialect::Api;

/// A lower number in an error is no output limit.
const LEAST_OUTPUT_LIMIT: u64 = 256;

#[derive(Clone)]
pub struct Profile {
    pub api: Api,
    pub model: String,
    pub host: String,
    pub origin: Origin,
    /// The model's own limit on output, if it is known.
    pub listed_max_tokens: Option<u64>,
    pub quirks: Quirks,
}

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
    pub refuses_old_reasoning: bool,
    /// Each turn with calls must have reasoning, even if that was lost.
    pub demands_reasoning: bool,
}

/// How a Chat host is told whether to reason. It depends on the host, not on the model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReasoningSwitch {
    ReasoningEffort,
    ThinkingType,
    EnableThinking,
    ReasoningObject,
}

const SWITCHES: [(&str, ReasoningSwitch); 10] = [
    ("deepseek.com", ReasoningSwitch::ThinkingType),
    ("bigmodel.cn", ReasoningSwitch::ThinkingType),
    ("z.ai", ReasoningSwitch::ThinkingType),
    ("moonshot.cn", ReasoningSwitch::ThinkingType),
    ("moonshot.ai", ReasoningSwitch::ThinkingType),
    ("aliyuncs.com", ReasoningSwitch::EnableThinking),
    ("siliconflow.cn", ReasoningSwitch::EnableThinking),
    ("siliconflow.com", ReasoningSwitch::EnableThinking),
    ("modelscope.cn", ReasoningSwitch::EnableThinking),
    ("openrouter.ai", ReasoningSwitch::ReasoningObject),
];

impl Profile {
    pub fn reasoning_switch(&self) -> ReasoningSwitch {
        let is_under =
            |domain: &str| self.host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        SWITCHES
            .iter()
            .find(|(domain, _)| is_under(domain))
            .map_or(ReasoningSwitch::ReasoningEffort, |(_, switch)| *switch)
    }

    /// Without a relay's prefix, such as `openai/`.
    fn bare_model(&self) -> String {
        self.model.rsplit('/').next().unwrap_or_default().to_ascii_lowercase()
    }

    pub fn is_openai_model(&self) -> bool {
        let model = self.bare_model();
        matches!(model.as_bytes(), [b'g', b'p', b't', b'-', b'0'..=b'9', ..] | [b'o', b'0'..=b'9', ..])
    }

    pub fn is_claude(&self) -> bool {
        self.bare_model().contains("claude")
    }

    pub fn is_gemini(&self) -> bool {
        self.bare_model().contains("gemini")
    }

    /// Mistral's models take ids of exactly nine letters or digits.
    pub fn wants_short_ids(&self) -> bool {
        self.api == Api::Chat && ["stral", "mixtral", "pixtral"].iter().any(|name| self.bare_model().contains(name))
    }

    /// `(4, 5)` for `claude-sonnet-4-5-20250929`.
    pub fn claude_version(&self) -> Option<(u8, u8)> {
        let model = self.bare_model();
        let mut numbers = model.split_once("claude")?.1.split(['-', '.']).filter_map(|word| word.parse().ok());
        Some((numbers.next()?, numbers.next().unwrap_or(0)))
    }

    pub fn most_stop_strings(&self) -> usize {
        match self.api {
            Api::Chat => 4,
            Api::Responses => 0,
            Api::Messages => usize::MAX,
        }
    }

    /// The limit to send for the one that was `asked` for.
    pub fn max_tokens(&self, asked: Option<u64>, notes: &mut super::Adaptations) -> Option<u64> {
        let most = asked?.min(self.quirks.max_tokens.unwrap_or(u64::MAX));
        if Some(most) != asked {
            notes.push(format!("lowered max_tokens to {most}"));
        }
        Some(most)
    }
}

impl Quirks {
    /// The changes that may cure a refusal, likeliest first. `said` is its message in lower case.
    pub fn remedies(self, said: &str, sent_max_tokens: Option<u64>) -> Vec<Self> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
        let is_about_limit =
            says(&["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "maxoutputtokens"]);
        let stated_limit = sent_max_tokens.filter(|_| is_about_limit).and_then(|sent| highest_below(said, sent));
        let is_demand = says(&["missing", "passed back", "required"]);
        let is_about_state =
            says(&["reasoning_content", "reasoning_details", "signature", "encrypted", "thinking` block"]);
        let is_unsupported = says(&[
            "support",
            "unknown variant",
            "not a multimodal",
            "not permitted",
            "not allowed",
            "only allowed",
            "支持",
        ]);
        [
            (stated_limit.is_some(), Self { max_tokens: stated_limit, ..self }),
            (says(&["max_completion_tokens"]), Self { swaps_limit_name: true, ..self }),
            (is_about_state && is_demand, Self { demands_reasoning: true, ..self }),
            (is_about_state && !is_demand, Self { refuses_old_reasoning: true, ..self }),
            (says(&["temperature", "top_p"]), Self { refuses_sampling: true, ..self }),
            (says(&["parallel_tool"]), Self { refuses_parallel_flag: true, ..self }),
            (says(&["cache_control"]), Self { refuses_cache_marks: true, ..self }),
            (says(&["adaptive", "budget_tokens", "thinking.type"]), Self { swaps_thinking_style: true, ..self }),
            (says(&["reasoning", "thinking", "effort", "encrypted content"]), Self { refuses_effort: true, ..self }),
            (
                is_unsupported && says(&["image", "vision", "multimodal", "图片", "图像", "多模态"]),
                Self { refuses_images: true, ..self },
            ),
        ]
        .into_iter()
        .filter_map(|(applies, changed)| (applies && changed != self).then_some(changed))
        .collect()
    }

    /// Without what one odd conversation can cause: a bad image or a stale signature says nothing of the next call.
    pub fn lasting(self) -> Self {
        Self { refuses_images: false, refuses_old_reasoning: false, ..self }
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
            let remedies = Quirks::default().remedies(said, Some(128_000));
            assert_eq!(remedies.first().and_then(|quirks| quirks.max_tokens), limit, "{said}");
        }
    }
}
