//! What one model on one upstream accepts: guessed from their names, and corrected by the upstream's refusals.

use super::{Origin, Quirks};
use crate::dialect::Api;
use crate::providers::{self, ReasoningSwitch};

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

impl Profile {
    pub fn reasoning_switch(&self) -> ReasoningSwitch {
        providers::reasoning_switch(&self.host)
    }

    /// The model's name in lower case, without a relay's prefix such as `openai/`.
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

    /// The output limit to send: `asked`, lowered to the most that the upstream is known to accept.
    pub fn max_tokens(&self, asked: Option<u64>, notes: &mut super::Adaptations) -> Option<u64> {
        let most = asked?.min(self.quirks.max_tokens.unwrap_or(u64::MAX));
        if Some(most) != asked {
            notes.push(format!("lowered max_tokens to {most}"));
        }
        Some(most)
    }
}
