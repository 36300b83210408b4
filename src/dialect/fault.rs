//! What an upstream's error means. Relays mix the providers' envelopes freely, so one reader serves every dialect.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};

use super::overflow::{self, Overflow};
use crate::json::Node;

/// An error says what it means within this many bytes; the rest may be an echo of the request.
const READ_BYTES: usize = 4096;
/// Longer hints are cut to this, which keeps arithmetic on them in range.
const LONGEST_HINT: Duration = Duration::from_secs(30 * 24 * 3600);

const NO_CREDIT_CODES: [&str; 9] = [
    "insufficient_quota",
    "insufficient_user_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "billing_error",
    "spend_limit",
    "usage_limit",
    "usage_not_included",
    "arrearage",
];
const NO_CREDIT_WORDS: [&str; 7] = [
    "credit balance is too low",
    "insufficient balance",
    "specified api usage limits",
    "余额不足",
    "额度不足",
    "额度已用尽",
    "欠费",
];

/// Qwen reports its limit on tokens a minute under the code for spent credit.
const THROTTLE_WORDS: [&str; 3] = ["allocated quota exceeded", "#token-limit", "throttling"];
/// A quota that is back this soon is a rate limit, whatever its code.
const LONGEST_THROTTLE: Duration = Duration::from_secs(60);
/// Parts of the codes that stand for trouble on the provider's side.
const TROUBLE_CODES: [&str; 9] =
    ["server", "internal", "api_error", "timeout", "unavailable", "upstream", "gateway", "network", "busy"];
/// A server says in these ways, under any status, that a model or the server itself lacks an API.
const NO_API_WORDS: [&str; 7] = [
    "only supported in v1/",
    "not supported in the v1/",
    "not a chat model",
    "not accessible via the /",
    "does not support responses api",
    "does not support the responses api",
    "unsupported_api_for_model",
];
/// With one of these, a 404 is about something that the request names, and not about its path.
const RESOURCE_WORDS: [&str; 14] = [
    "model",
    "模型",
    "deployment",
    "endpoints found",
    "previous",
    " id ",
    "_id",
    "file-",
    "file_",
    "conversation",
    "container",
    "thread",
    "vector",
    "prompt",
];
/// MiniMax's codes, which come in a 200, and the statuses that they stand for.
const MINIMAX_CODES: [(u64, u16); 9] = [
    (1002, 429),
    (1039, 429),
    (1004, 401),
    (2049, 401),
    (1008, 402),
    (1026, 400),
    (1027, 400),
    (1042, 400),
    (2013, 400),
];

/// Why an attempt failed, as far as that decides what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No connection was made, so nothing was sent.
    Unreachable,
    /// No connection can be made until someone acts, as with a certificate that is not trusted.
    Misconfigured,
    Timeout,
    /// The connection broke, or the reply was not one.
    BadResponse,
    /// A 408 or a 5xx.
    ServerError,
    /// The provider as a whole is overloaded.
    Overloaded,
    /// A rate limit that waiting cures.
    Throttled,
    NoCredit,
    BadKey,
    Overflow(Overflow),
    /// One message is too long for a relay, which may have named its limit in tokens.
    MessageTooLarge(Option<usize>),
    UnknownModel,
    /// The gateway gave up before calling: the queue is too long, or the breaker is open.
    Unavailable,
    /// The request is at fault, and would fail again.
    Rejected,
}

impl Fault {
    /// The upstream is in trouble, and may not be in a moment.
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
            Self::Overflow(_) => "context_overflow",
            Self::MessageTooLarge(_) => "message_too_large",
            Self::UnknownModel => "model_not_found",
            Self::Unavailable => "unavailable",
            Self::Rejected => "rejected",
        }
    }
}

/// The parts of an error body, in lower case.
struct Said<'a> {
    error: Node<'a>,
    /// The message as it was written.
    words: Node<'a>,
    codes: String,
    message: String,
    /// The message is a structure, such as a validation report, and may hold the request's own words.
    may_echo: bool,
    minimax_code: Option<u64>,
}

impl<'a> Said<'a> {
    fn read(body: &'a [u8]) -> Self {
        let root = Node::new(body);
        let root = root.first().or(root);
        let nested = || root.get("response").or(root.get("choices").first()).get("error");
        let error = root.get("error").or(nested()).or(root);
        let [code, kind, status, details, message, detail, brief, metadata] =
            error.pick(["code", "type", "status", "details", "message", "detail", "msg", "metadata"]);
        let lower = |node: Node| {
            let text = node.text().unwrap_or_else(|| String::from_utf8_lossy(node.raw()));
            text[..text.floor_char_boundary(READ_BYTES)].to_lowercase()
        };
        let codes = [code, kind, status, details.get("error_code")].map(lower).join(" ");
        // OpenRouter wraps the provider's own words in its metadata.
        let [minimax_code, minimax_message] = root.get("base_resp").pick(["status_code", "status_msg"]);
        let words = message.or(detail).or(brief).or(minimax_message).or(error);
        let message = [words, metadata.get("raw")].map(lower).join(" ");
        Self {
            error,
            words,
            codes,
            message,
            may_echo: words.is_array() || words.is_object(),
            minimax_code: minimax_code.u64(),
        }
    }

    fn coded(&self, codes: &[&str]) -> bool {
        codes.iter().any(|code| self.codes.contains(code))
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.message.contains(phrase))
    }

    /// The new-api relays, where a model's channel cannot serve the route.
    fn lacks_conversion(&self) -> bool {
        self.coded(&["convert_request_failed"]) && self.message.starts_with("not implemented")
    }

    /// `None` if the error has a code, and not a known one.
    fn implied_status(&self) -> Option<u16> {
        if let Some(code) = self.minimax_code.filter(|code| *code != 0) {
            return Some(MINIMAX_CODES.iter().find(|(known, _)| *known == code).map_or(500, |(_, status)| *status));
        }
        let numeric = self.codes.split(' ').filter_map(|code| code.parse().ok()).find(|code| (400..600).contains(code));
        let is_uncoded = || self.codes.split(' ').all(|code| matches!(code, "" | "null" | "error"));
        numeric.or(match () {
            () if self.coded(&["rate_limit", "resource_exhausted", "too_many_requests"]) => Some(429),
            () if self.coded(&["overloaded"]) => Some(529),
            () if self.coded(&["authentication", "invalid_api_key"]) => Some(401),
            () if self.coded(&["invalid", "permission", "not_found", "content_filter", "policy"]) => Some(400),
            () if self.coded(&["too_large", "image"]) => Some(400),
            () if self.coded(&TROUBLE_CODES) || is_uncoded() => Some(500),
            () => None,
        })
    }
}

/// Classifies an error reply, or the error that a 200 carried in its body or first event.
pub fn classify(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let said = Said::read(body);
    let status = if status.is_success() { said.implied_status().unwrap_or(400) } else { status.as_u16() };
    let advice = headers.get("x-should-retry").map(|value| value.as_bytes());
    let is_brief = || retry_after(headers, body).is_some_and(|wait| !wait.is_zero() && wait <= LONGEST_THROTTLE);
    let says_throttle = || said.says(&THROTTLE_WORDS) && !said.message.starts_with("free");
    if status == 429 && said.coded(&NO_CREDIT_CODES) && advice != Some(b"false") && (says_throttle() || is_brief()) {
        return Fault::Throttled;
    }
    if status == 402 || said.coded(&NO_CREDIT_CODES) || (said.says(&NO_CREDIT_WORDS) && !said.may_echo && status != 422)
    {
        return Fault::NoCredit;
    }
    if said.coded(&["chunk_too_large"]) {
        return Fault::MessageTooLarge(overflow::named_limit(&said.message));
    }
    if let Some(overflow) = overflow::read(&said.codes, if said.may_echo { "" } else { &said.message }, said.error) {
        return Fault::Overflow(overflow);
    }
    let names_no_model = !said.may_echo
        && said.says(&["model", "模型"])
        && (said.says(&["not exist", "not found", "不存在"]) || said.coded(&["not_found_error"]));
    if said.coded(&["model_not_found"]) || (matches!(status, 400 | 404) && names_no_model) {
        return Fault::UnknownModel;
    }
    match status {
        401 => Fault::BadKey,
        400 | 403 if said.coded(&["invalid_api_key"]) || said.says(&["api key not valid"]) => Fault::BadKey,
        _ if advice == Some(b"false") => Fault::Rejected,
        429 if said.message.starts_with("request too large") => Fault::Rejected,
        429 => Fault::Throttled,
        529 => Fault::Overloaded,
        501 | 505 | 508 => Fault::Rejected,
        500 if said.lacks_conversion() => Fault::Rejected,
        408 | 500.. => Fault::ServerError,
        _ if advice == Some(b"true") => Fault::ServerError,
        _ => Fault::Rejected,
    }
}

/// The status that an error inside a 200 stands for.
pub fn implied_status(body: &[u8]) -> StatusCode {
    StatusCode::from_u16(Said::read(body).implied_status().unwrap_or(500)).unwrap_or(StatusCode::BAD_GATEWAY)
}

/// An error's own words, in lower case.
pub fn message(body: &[u8]) -> String {
    Said::read(body).message.trim().to_owned()
}

/// An error's code and message as they were written. A web page has neither.
pub fn quote(body: &[u8]) -> (Option<String>, Option<String>) {
    let said = Said::read(body);
    let text = |node: Node| {
        let text = node.text().unwrap_or_else(|| String::from_utf8_lossy(node.raw()));
        Some(text[..text.floor_char_boundary(READ_BYTES)].to_owned())
            .filter(|text| !(text.is_empty() || text.starts_with('<')))
    };
    let [code, kind, metadata] = said.error.pick(["code", "type", "metadata"]);
    let code = [code, kind].into_iter().find(|code| code.is_string() && code.has_content()).and_then(text);
    let message = [said.words, metadata.get("raw")]
        .into_iter()
        .filter_map(text)
        .reduce(|outer, inner| format!("{outer}: {inner}"));
    (code, message)
}

/// Whether an error says that the upstream has no such API for `model`, rather than that it has no such model.
pub fn is_missing_route(status: StatusCode, body: &[u8], model: &str) -> bool {
    let said = Said::read(body);
    let is_page = body.trim_ascii_start().starts_with(b"<");
    // A name as short as `m` stands in any message, and one such as `chat` in the path that it quotes.
    let names_model = || {
        said.message.split([' ', '\'', '"', '`', ',']).any(|word| !word.is_empty() && word.eq_ignore_ascii_case(model))
    };
    match status.as_u16() {
        400 | 404 | 500 if !said.may_echo && (said.says(&NO_API_WORDS) || said.coded(&NO_API_WORDS)) => true,
        404 => is_page || !(said.says(&RESOURCE_WORDS) || said.coded(&RESOURCE_WORDS) || names_model()),
        500 => said.lacks_conversion(),
        405 => true,
        // llama.cpp answers 501 for a feature that it was started without.
        501 => is_page || !said.coded(&["not_supported"]),
        _ => false,
    }
}

pub fn has_anthropic_envelope(body: &[u8]) -> bool {
    Node::new(body).get("type").is("error")
}

/// Whether a refusal may be about the `stream_options` that the gateway added.
pub fn refuses_stream_options(body: &[u8]) -> bool {
    let said = Said::read(body);
    said.says(&["stream_options", "include_usage", "extra inputs", "extra fields"])
        || said.error.get("param").text().is_some_and(|param| param.starts_with("stream_options"))
}

/// How long the upstream asks to be left alone: by header in any form, else in the error's own words.
pub fn retry_after(headers: &HeaderMap, body: &[u8]) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let seconds = |text: &str, unit: f64| {
        let number = text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
        Some(Duration::from_secs_f64((number * unit).clamp(0.0, LONGEST_HINT.as_secs_f64())))
    };
    let until_date = |date| {
        // The upstream's clock may differ from ours; then its own `Date` says what it meant.
        let now = SystemTime::now();
        let theirs = text(header::DATE.as_str()).and_then(|date| httpdate::parse_http_date(date).ok());
        let skewed = |theirs: &SystemTime| now.duration_since(*theirs).unwrap_or_else(|e| e.duration()).as_secs() > 2;
        let date = httpdate::parse_http_date(date).ok()?;
        Some(date.duration_since(theirs.filter(skewed).unwrap_or(now)).unwrap_or_default().min(LONGEST_HINT))
    };
    let in_words = || {
        let message = Said::read(body).message;
        let (_, rest) =
            ["try again in ", "retry in ", "retry after "].iter().find_map(|lead| message.split_once(lead))?;
        let mut words = rest.split_whitespace().map(|word| word.trim_end_matches(['.', ',']));
        let (amount, unit) = (words.next()?, words.next().unwrap_or_default());
        let wait = humantime::parse_duration(amount).or_else(|_| humantime::parse_duration(&[amount, unit].concat()));
        wait.ok().map(|wait| wait.min(LONGEST_HINT))
    };
    text("retry-after-ms")
        .and_then(|milliseconds| seconds(milliseconds, 0.001))
        .or_else(|| text("retry-after").and_then(|hint| seconds(hint, 1.0).or_else(|| until_date(hint))))
        .or_else(in_words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_of_the_prompt_is_no_lack_of_credit() {
        let body = r#"{"detail":[{"msg":"Field required","input":"为什么提示余额不足"}]}"#;
        assert_eq!(classify(StatusCode::BAD_REQUEST, &HeaderMap::new(), body.as_bytes()), Fault::Rejected);
    }

    #[test]
    fn tells_what_waiting_cures_from_what_it_cannot() {
        let cases = [
            (429, r#"{"error":{"code":"rate_limit_exceeded"}}"#, Fault::Throttled),
            (429, r#"{"error":{"type":"insufficient_quota","code":null}}"#, Fault::NoCredit),
            (429, r#"{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}"#, Fault::NoCredit),
            (429, r#"{"error":{"message":"Request too large for gpt-4o: Limit 9, Requested 10"}}"#, Fault::Rejected),
            (403, r#"{"error":{"message":"用户额度不足"}}"#, Fault::NoCredit),
            (503, r#"{"error":{"code":"model_not_found"}}"#, Fault::UnknownModel),
            (
                413,
                r#"{"error":{"code":"chunk_too_large","message":"exceeds 8K tokens"}}"#,
                Fault::MessageTooLarge(Some(8000)),
            ),
            (502, "<html>Bad Gateway</html>", Fault::ServerError),
            (200, r#"{"type":"error","error":{"type":"overloaded_error"}}"#, Fault::Overloaded),
            (200, r#"{"error":{"code":429}}"#, Fault::Throttled),
            (200, r#"{"response":{"error":{"code":"invalid_prompt"}}}"#, Fault::Rejected),
            (200, r#"{"error":"boom"}"#, Fault::ServerError),
            (302, "", Fault::Rejected),
            (429, r#"{"error":{"code":"insufficient_quota","message":"Allocated quota exceeded."}}"#, Fault::Throttled),
            (
                429,
                r#"{"error":{"code":"insufficient_quota","message":"Free allocated quota exceeded."}}"#,
                Fault::NoCredit,
            ),
            (429, r#"{"error":{"code":"usage_limit_reached","message":"Try again in 2s."}}"#, Fault::Throttled),
            (429, r#"{"error":{"code":"usage_limit_reached","message":"Try again in 2h."}}"#, Fault::NoCredit),
            (200, r#"{"response":{"error":{"code":"failed_to_download_image"}}}"#, Fault::Rejected),
            (200, r#"{"response":{"error":{"code":"a_code_of_next_year"}}}"#, Fault::Rejected),
            (200, r#"{"base_resp":{"status_code":1002,"status_msg":"rate limit"}}"#, Fault::Throttled),
            (200, r#"{"base_resp":{"status_code":1008,"status_msg":"insufficient balance"}}"#, Fault::NoCredit),
            (
                422,
                r#"{"detail":[{"msg":"Field required","input":"maximum context length is 9 tokens"}]}"#,
                Fault::Rejected,
            ),
        ];
        for (status, body, expected) in cases {
            let status = StatusCode::from_u16(status).unwrap();
            assert_eq!(classify(status, &HeaderMap::new(), body.as_bytes()), expected, "{body}");
        }
    }

    #[test]
    fn reads_every_form_of_retry_after() {
        let hint = |pairs: &[(&'static str, &str)], body: &str| {
            let headers = pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            retry_after(&headers, body.as_bytes()).map(|wait| wait.as_millis())
        };
        assert_eq!(hint(&[("retry-after", "1.5")], ""), Some(1500));
        assert_eq!(hint(&[("retry-after", "9"), ("retry-after-ms", "250")], ""), Some(250));
        let dated = [("retry-after", "Sun, 06 Nov 1994 08:49:40 GMT"), ("date", "Sun, 06 Nov 1994 08:49:37 GMT")];
        assert_eq!(hint(&dated, ""), Some(3000));
        assert_eq!(hint(&[("retry-after", "-4")], ""), Some(0));
        assert_eq!(hint(&[("retry-after", "1e99")], ""), Some(LONGEST_HINT.as_millis()));
        assert_eq!(hint(&[("retry-after", "NaN")], ""), None);
        assert_eq!(hint(&[], r#"{"error":{"message":"Please try again in 1.2s. Visit us."}}"#), Some(1200));
    }
}
