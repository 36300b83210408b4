//! What an upstream's error means. Relays mix the providers' envelopes freely, so one reader serves every dialect.

mod body;
pub mod overflow;
#[cfg(test)]
mod tests;
mod wait;

use std::time::Duration;

use http::{HeaderMap, StatusCode};

pub use body::ErrorBody;
use overflow::Overflow;
pub use wait::retry_after;

use crate::json::Node;
use crate::providers::{self, ErrorRule, Meaning, Phrases, WORDS};

/// A quota that resets this soon is a rate limit, whatever its code.
const LONGEST_THROTTLE: Duration = Duration::from_secs(60);

/// Why an attempt failed, as far as that decides what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No connection was made, so nothing was sent.
    Unreachable,
    /// No connection can be made until someone acts, as with a certificate that is not trusted.
    Misconfigured,
    Timeout,
    /// The connection broke, or the reply was malformed.
    BadResponse,
    /// A 408 or a 5xx.
    ServerError,
    /// The provider as a whole is overloaded.
    Overloaded,
    /// A rate limit that waiting cures.
    Throttled,
    /// The request alone is above a rate limit.
    AboveLimit,
    NoCredit,
    BadKey,
    /// The upstream refuses this region, address or program.
    Blocked,
    /// Moderation or a word filter refused the content.
    Filtered,
    /// The provider refused the model's own tool call or JSON.
    BadToolCall,
    Overflow(Overflow),
    /// One message is too long for a relay, which may have named its limit in tokens.
    MessageTooLarge(Option<usize>),
    UnknownModel,
    /// The gateway gave up before calling: the queue is too long, or the breaker is open.
    Unavailable,
    /// The request is at fault, or the error is not known.
    Rejected,
}

impl Fault {
    /// Whether the upstream may recover in a moment.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Unreachable | Self::Timeout | Self::BadResponse | Self::ServerError | Self::Overloaded)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Unreachable | Self::Misconfigured => "unreachable",
            Self::Timeout => "timeout",
            Self::BadResponse => "bad_response",
            Self::ServerError => "server_error",
            Self::Overloaded => "overloaded",
            Self::Throttled => "rate_limited",
            Self::NoCredit => "no_credit",
            Self::BadKey => "bad_key",
            Self::AboveLimit => "above_limit",
            Self::Blocked => "blocked",
            Self::Filtered => "filtered",
            Self::BadToolCall => "bad_tool_call",
            Self::Overflow(_) => "context_overflow",
            Self::MessageTooLarge(_) => "message_too_large",
            Self::UnknownModel => "model_not_found",
            Self::Unavailable => "unavailable",
            Self::Rejected => "rejected",
        }
    }
}

/// Classifies an error reply, or the error that a 200 carried. `own_rules` come ahead of the built-in ones.
pub fn classify(status: StatusCode, headers: &HeaderMap, body: &[u8], own_rules: &[ErrorRule]) -> Fault {
    let error = ErrorBody::read(body);
    let own = own_rules.iter().find(|rule| error.matches(rule, status.as_u16()));
    let status = if status.is_success() { error.implied_status().unwrap_or(400) } else { status.as_u16() };
    let meaning = own.map_or_else(|| meaning(status, headers, body, &error), |rule| rule.means);
    match meaning {
        Meaning::Overflow => Fault::Overflow(overflow::read(&error)),
        Meaning::MessageTooLarge => Fault::MessageTooLarge(overflow::named_limit(&error.message)),
        Meaning::RateLimited => Fault::Throttled,
        Meaning::AboveLimit => Fault::AboveLimit,
        Meaning::NoCredit => Fault::NoCredit,
        Meaning::BadKey => Fault::BadKey,
        Meaning::Blocked => Fault::Blocked,
        Meaning::ModelNotFound => Fault::UnknownModel,
        Meaning::Overloaded => Fault::Overloaded,
        Meaning::ServerError => Fault::ServerError,
        Meaning::Filtered => Fault::Filtered,
        Meaning::BadToolCall => Fault::BadToolCall,
        Meaning::Rejected => Fault::Rejected,
    }
}

fn meaning(status: u16, headers: &HeaderMap, body: &[u8], error: &ErrorBody) -> Meaning {
    let advice = headers.get("x-should-retry").map(|value| value.as_bytes());
    let (may_wait, words) = (advice != Some(b"false"), &WORDS.fault);
    let wait = || retry_after(headers, body).filter(|wait| !wait.is_zero());
    let is_brief = || status == 429 && may_wait && wait().is_some_and(|wait| wait <= LONGEST_THROTTLE);
    let says = |phrases: &Phrases| error.says(phrases) || phrases.any_in(&error.codes);
    let is_spent = || says(&words.spent) && wait().is_none();
    match error.best_rule(status) {
        _ if status == 402 => return Meaning::NoCredit,
        Some(rule) if rule.means == Meaning::NoCredit && !rule.despite_wait && is_brief() => {
            return Meaning::RateLimited;
        }
        // A validation error that speaks of credit is quoting the request.
        Some(rule) if rule.means == Meaning::NoCredit && status == 422 && rule.code.is_none() => {}
        Some(rule) if rule.means == Meaning::RateLimited && (!may_wait || is_spent()) => {}
        Some(rule) => return rule.means,
        None => {}
    }
    let blames_model = || match error.param() {
        Some(param) => param.eq_ignore_ascii_case("model"),
        // Not the `model` in a name such as `get_model`.
        None => words.model.any_in(&error.own_words().replace("_model", "")) || error.codes.contains("model"),
    };
    match status {
        400 | 403 | 404 | 410 if says(&words.withdrawn) && blames_model() => Meaning::ModelNotFound,
        410 if error.says(&words.model) || error.own_words().contains("gone") => Meaning::ModelNotFound,
        400 | 403 | 429 if is_spent() && error.param().is_none() => Meaning::NoCredit,
        403 if error.says(&words.blocked) => Meaning::Blocked,
        451 => Meaning::Blocked,
        401 => Meaning::BadKey,
        // A firewall in front of the API.
        403 if body.trim_ascii_start().starts_with(b"<") => Meaning::Blocked,
        _ if !may_wait => Meaning::Rejected,
        429 if error.says(&words.spent_plan) && wait().is_none() => Meaning::NoCredit,
        429 => Meaning::RateLimited,
        529 => Meaning::Overloaded,
        501 | 505 | 508 => Meaning::Rejected,
        500 if error.lacks_conversion() => Meaning::Rejected,
        500 | 502 if says(&words.word_filter) => Meaning::Filtered,
        408 | 500.. => Meaning::ServerError,
        _ if advice == Some(b"true") => Meaning::ServerError,
        _ => Meaning::Rejected,
    }
}

impl ErrorBody<'_> {
    fn matches(&self, rule: &ErrorRule, status: u16) -> bool {
        rule.matches(status, &self.codes, self.own_words())
    }

    fn best_rule(&self, status: u16) -> Option<&'static ErrorRule> {
        providers::error_rules().filter(|rule| self.matches(rule, status)).max_by_key(|rule| rule.specificity())
    }

    /// Whether a new-api relay says that the model's channel cannot serve this route.
    fn lacks_conversion(&self) -> bool {
        self.codes.contains("convert_request_failed") && self.message.starts_with("not implemented")
    }

    /// The HTTP status that the error implies. `None` if it has a code that is not recognised.
    fn implied_status(&self) -> Option<u16> {
        let numeric = self.codes.split(' ').filter_map(|code| code.parse().ok()).find(|code| (400..600).contains(code));
        let by_code = || WORDS.statuses.iter().find(|entry| entry.codes.any_in(&self.codes)).map(|entry| entry.status);
        let is_uncoded = |code: &str| matches!(code, "" | "null" | "error") || code.starts_with("base_resp.");
        numeric
            .or_else(by_code)
            .or_else(|| self.best_rule(200).map(|rule| rule.means.status()))
            .or_else(|| self.codes.split(' ').all(is_uncoded).then_some(500))
    }
}

/// The status that an error inside a 200 stands for.
pub fn implied_status(body: &[u8]) -> StatusCode {
    StatusCode::from_u16(ErrorBody::read(body).implied_status().unwrap_or(500)).unwrap_or(StatusCode::BAD_GATEWAY)
}

/// An error's own words, in lower case.
pub fn message(body: &[u8]) -> String {
    ErrorBody::read(body).message
}

/// Whether an error says that the upstream has no such API for `model`, rather than that it has no such model.
pub fn is_missing_route(status: StatusCode, body: &[u8], model: &str) -> bool {
    let (error, words) = (ErrorBody::read(body), &WORDS.route);
    let is_page = body.trim_ascii_start().starts_with(b"<");
    // Match whole words: a name such as `m` occurs in any message, and `chat` in a quoted path.
    let names_model = || {
        error.message.split([' ', '\'', '"', '`', ',']).any(|word| !word.is_empty() && word.eq_ignore_ascii_case(model))
    };
    match status.as_u16() {
        400 | 404 | 500 if error.says(&words.no_api) || words.no_api.any_in(&error.codes) => true,
        404 => {
            is_page || !(words.resource.any_in(&error.message) || words.resource.any_in(&error.codes) || names_model())
        }
        500 => error.lacks_conversion(),
        405 => true,
        // llama.cpp answers 501 for a feature that it was started without.
        501 => is_page || !error.codes.contains("not_supported"),
        _ => false,
    }
}

pub fn has_anthropic_envelope(body: &[u8]) -> bool {
    Node::new(body).get("type").is("error")
}
