//! Rules that say what an error means: the built-in ones, and an upstream's `errors`.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    /// The input is too long for the context window.
    Overflow,
    /// One message is too long for a relay.
    MessageTooLarge,
    /// A short wait cures it.
    RateLimited,
    /// The request alone is above a rate limit, so no wait cures it.
    AboveLimit,
    /// The balance, quota or plan is spent.
    NoCredit,
    BadKey,
    /// The upstream refuses this region, address or program.
    Blocked,
    ModelNotFound,
    Overloaded,
    ServerError,
    /// Moderation or a word filter refused the content.
    Filtered,
    /// The provider refused the model's own tool call or JSON.
    BadToolCall,
    /// The request is at fault.
    Rejected,
}

impl Meaning {
    /// The HTTP status to assume for an error that came inside a 200.
    pub fn status(self) -> u16 {
        match self {
            Self::Overflow | Self::Filtered | Self::BadToolCall | Self::Rejected => 400,
            Self::BadKey => 401,
            Self::NoCredit => 402,
            Self::Blocked => 403,
            Self::ModelNotFound => 404,
            Self::MessageTooLarge | Self::AboveLimit => 413,
            Self::RateLimited => 429,
            Self::ServerError => 500,
            Self::Overloaded => 529,
        }
    }
}

/// A rule that recognises an error. Its code and phrases are in lower case.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorRule {
    pub status: Option<u16>,
    pub code: Option<String>,
    #[serde(default)]
    pub contains: Vec<String>,
    pub means: Meaning,
    /// The error comes with a short wait that does not cure it.
    #[serde(default)]
    pub despite_wait: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for the docs"))]
    pub source: String,
}

impl ErrorRule {
    /// `codes` are separated by spaces.
    pub fn matches(&self, status: u16, codes: &str, message: &str) -> bool {
        let has_code = |code: &String| match code.ends_with(|last: char| last.is_ascii_digit()) {
            true => codes.split(' ').any(|other| other == code),
            false => codes.contains(code),
        };
        self.status.is_none_or(|own| own == status)
            && self.code.as_ref().is_none_or(has_code)
            && self.contains.iter().all(|phrase| message.contains(phrase))
    }

    /// How specific the rule is. A provider may use one code for several causes, so phrases count for more.
    pub fn specificity(&self) -> usize {
        let words: usize = self.contains.iter().map(String::len).sum();
        2 * words + self.code.as_ref().map_or(0, String::len) + usize::from(self.status.is_some())
    }
}
