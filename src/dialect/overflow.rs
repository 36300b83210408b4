//! The ways providers say that a request is too long. Wording is no contract, so every number is optional.

use super::{fault, sse};
use crate::json::{self, Node, Splice};

const CODES: [&str; 3] = ["context_length_exceeded", "exceed_context_size", "context_window_exceeded"];
const PHRASES: [&str; 19] = [
    "maximum context length",
    "maximum context limit",
    "maximum prompt length",
    "context length exceeded",
    "exceeds the context window",
    "exceeds the context length",
    "exceed context limit",
    "exceeds the available context size",
    "longer than the context length",
    "longer than the model's context length",
    "longer than the maximum model length",
    "prompt is too long",
    "input is too long",
    "input tokens exceed the configured limit",
    "exceeds the maximum number of tokens allowed",
    "exceeded model token limit",
    "range of input length should be",
    "while limit is",
    "超过最大上下文",
];
/// What stands before a limit on input and output together.
const BEFORE_WINDOW: [&str; 9] = [
    "maximum context length is",
    "maximum context limit",
    "available context size",
    "model's context length",
    "maximum model length of",
    "model token limit",
    "while limit is",
    "context window of",
    " > ",
];
/// What stands before a limit on the input alone.
const BEFORE_INPUT_LIMIT: [&str; 5] =
    ["tokens >", "tokens allowed", "configured limit of", "maximum prompt length is", "should be [1,"];
const BEFORE_INPUT: [&str; 9] = [
    "resulted in",
    "prompt is too long",
    "input token count",
    "exceed context limit",
    "current length is",
    "request has",
    "request (",
    "the input (",
    "you passed",
];
const AFTER_INPUT: [&str; 2] = [" in the messages", " in your prompt"];
/// How far a figure stands from the words that it belongs to.
const LEAD_BYTES: usize = 12;
/// No model's window is smaller; a lower number is some other figure.
const SMALLEST_WINDOW: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overflow {
    /// The limit, in the provider's tokens.
    pub limit: Option<usize>,
    /// The limit leaves out the output.
    pub input_only: bool,
    /// The provider's exact count of the input.
    pub input: Option<usize>,
}

/// `codes` and `message` are in lower case.
pub fn read(codes: &str, message: &str, error: Node) -> Option<Overflow> {
    let recognised = CODES.iter().any(|code| codes.contains(code)) || PHRASES.iter().any(|p| message.contains(p));
    if !recognised || codes.contains("string_above_max_length") {
        return None;
    }
    let field = |name| error.get(name).u64().and_then(|number| u32::try_from(number).ok()).map(|n| n as usize);
    let after_any = |leads: &[&str]| leads.iter().find_map(|lead| number_after(message, lead));
    let input_limit = after_any(&BEFORE_INPUT_LIMIT);
    let limit = field("n_ctx").or(input_limit).or_else(|| after_any(&BEFORE_WINDOW));
    let input = field("n_prompt_tokens")
        .or_else(|| AFTER_INPUT.iter().find_map(|tail| number_before(message, tail)))
        .or_else(|| after_any(&BEFORE_INPUT))
        // vLLM's "at least N" only says that it stopped counting, and characters are not tokens.
        .or_else(|| number_after(message, "contains").filter(|_| !message.contains("characters")))
        .or_else(|| {
            let output = number_before(message, " in the output").unwrap_or(0);
            number_after(message, "requested about")?.checked_sub(output)
        });
    Some(Overflow { limit: limit.filter(|limit| *limit >= SMALLEST_WINDOW), input_only: input_limit.is_some(), input })
}

/// How much of an overflow error is the upstream's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Upstream,
    /// It is an overflow, but its limit is in the request too, and so proves nothing about other requests.
    LimitQuoted,
    /// It is an overflow by its code, and its words are the request's.
    WordsQuoted,
    /// It is some other error, which quotes a request that speaks of overflows.
    Request,
}

impl Overflow {
    /// The body of an error with the gateway's `hint` after its message, if it is JSON and has one.
    pub fn with_hint(error: &[u8], hint: &str) -> Option<Vec<u8>> {
        let root = json::is_valid(error).then(|| Node::new(error))?;
        let root = root.first().or(root);
        let message = root.get("error").get("message").or(root.get("message")).or(root.get("error"));
        let mut splice = Splice::new(error);
        splice.replace(message, json::quote(&format!("{} (Outrigger: {hint})", message.text()?)));
        Some(splice.finish())
    }

    /// Compares the body of the error with the request that it refuses.
    pub fn origin(&self, error: &[u8], request: &[u8]) -> Origin {
        let last_event = sse::starts_a_stream(error).then(|| sse::events(error).last()).flatten();
        let error = last_event.as_ref().map_or(error, |event| &event.data);
        let (message, request) = (fault::message(error), lower_case_strings(request));
        // A quotation runs on into the figure after its phrase.
        let is_quoted = |phrase: &&str| {
            message.match_indices(phrase).all(|(at, _)| {
                let rest = &message[at + phrase.len()..];
                let figure = rest.find(|sign: char| sign.is_ascii_digit()).filter(|start| *start <= LEAD_BYTES);
                let end = figure.map_or(0, |start| rest.len() - rest[start..].trim_start_matches(is_numeral).len());
                request.contains(message[at..at + phrase.len() + end].trim_end_matches(','))
            })
        };
        let quotes_figure = |figure: usize| {
            let mut figures = message.match_indices(|sign: char| sign.is_ascii_digit()).map(|(at, _)| at);
            figures.any(|at| {
                let start = message.ceil_char_boundary(at.saturating_sub(LEAD_BYTES));
                let end = message.len() - message[at..].trim_start_matches(is_numeral).len();
                !message[..at].ends_with(is_numeral)
                    && number(&message[at..]) == Some(figure)
                    && request.contains(message[start..end].trim_end_matches(','))
            })
        };
        let (has_own_words, limit_is_quoted) = (!PHRASES.iter().all(is_quoted), self.limit.is_some_and(quotes_figure));
        let has_own_count = self.input.is_some_and(|input| {
            input >= SMALLEST_WINDOW && !request.contains(&input.to_string()) && !quotes_figure(input)
        });
        let is_coded = || {
            let error = String::from_utf8_lossy(error).to_lowercase();
            CODES.iter().any(|code| error.matches(code).count() > message.matches(code).count())
        };
        match (limit_is_quoted, has_own_count) {
            (true, true) => Origin::LimitQuoted,
            (false, true) => Origin::Upstream,
            _ if !has_own_words && !is_coded() => Origin::Request,
            (true, false) => Origin::WordsQuoted,
            (false, false) => Origin::Upstream,
        }
    }
}

/// Every string in a JSON text, in one pass at any depth.
fn lower_case_strings(json: &[u8]) -> String {
    // With its quotes blanked, the whole text is the content of one string.
    let mut string: Vec<u8> = [b"\"", json, b" \""].concat();
    string[1..=json.len()].iter_mut().filter(|byte| **byte == b'"').for_each(|byte| *byte = b' ');
    Node::new(&string).text().unwrap_or_default().to_lowercase()
}

/// The limit in a message such as "chunk 3 (9,100 tokens) exceeds 8K tokens".
pub fn named_limit(message: &str) -> Option<usize> {
    let leads = ["exceeds", "limit of", "limit is", "limit", "maximum of", "maximum", "max", "超过"];
    leads.iter().find_map(|lead| number_after(message, lead)).filter(|limit| *limit >= SMALLEST_WINDOW)
}

fn number_after(message: &str, lead: &str) -> Option<usize> {
    message
        .match_indices(lead)
        .find_map(|(at, _)| number(message[at + lead.len()..].trim_start_matches([' ', '(', ':'])))
}

fn number_before(message: &str, tail: &str) -> Option<usize> {
    let before = message.split_once(tail)?.0;
    number(&before[before.trim_end_matches(is_numeral).len()..])
}

fn number(text: &str) -> Option<usize> {
    let rest = text.trim_start_matches(is_numeral);
    let value: u32 = text[..text.len() - rest.len()].replace(',', "").parse().ok()?;
    Some(value.checked_mul(if rest.starts_with('k') { 1000 } else { 1 })? as usize)
}

fn is_numeral(character: char) -> bool {
    character.is_ascii_digit() || character == ','
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_upstreams_words_from_the_requests() {
        let pasted =
            "Why \"Maximum context length is 4096 tokens\"?\nAnd: prompt is too long: 9000 tokens > 8192 maximum";
        let request = serde_json::json!({"messages": [{"content": pasted}]}).to_string();
        let real = "maximum context length is 4096 tokens. However, your messages resulted in 5555 tokens";
        for (code, message, expected) in [
            ("invalid_value", &*format!("Invalid value: '{pasted}'"), Origin::Request),
            ("invalid_value", "Cannot read 'Maximum context length is 4096 tok...'", Origin::Request),
            ("context_length_exceeded", &format!("Too long: {pasted}"), Origin::WordsQuoted),
            ("", real, Origin::LimitQuoted),
            ("", "maximum context length is 32768 tokens", Origin::Upstream),
            ("", "prompt is too long: 250000 tokens > 200000 maximum", Origin::Upstream),
            ("context_length_exceeded", "No.", Origin::Upstream),
        ] {
            let error = serde_json::json!({"error": {"code": code, "message": message}}).to_string();
            let overflow = read(code, &message.to_lowercase(), Node::default()).expect(message);
            assert_eq!(overflow.origin(error.as_bytes(), request.as_bytes()), expected, "{message}");
        }
    }

    #[test]
    fn reads_the_limit_and_the_count_in_every_wording() {
        let cases = [
            ("maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens", 8192, 9000),
            (
                "maximum context length is 8192 tokens. You requested 9500 tokens (9000 in the messages, 500 in",
                8192,
                9000,
            ),
            (
                "Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,000",
                272_000,
                300_000,
            ),
            ("prompt is too long: 9000 tokens > 8192 maximum", 8192, 9000),
            ("input length and `max_tokens` exceed context limit: 9000 + 4000 > 10000, decrease it", 10000, 9000),
            ("maximum context length is 8192 tokens. However, your prompt contains 9000 input tokens", 8192, 9000),
            ("maximum context length is 8192 tokens, and your prompt contains at least 8193 input tokens", 8192, 0),
            ("maximum context length is 8192 tokens, and your prompt contains 90000 characters", 8192, 0),
            ("request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it", 8192, 9000),
            ("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", 8192, 9000),
            (
                "endpoint's maximum context length is 8192. You requested about 9500 tokens (9000 of text input, 500 in the output)",
                8192,
                9000,
            ),
            ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192, 9000),
            ("Current length is 9000 while limit is 8192", 8192, 9000),
            ("the input length exceeds the context length", 0, 0),
            ("Your input exceeds the context window of this model.", 0, 0),
        ];
        for (message, limit, input) in cases {
            let found = read("", &message.to_lowercase(), Node::default()).expect(message);
            assert_eq!((found.limit.unwrap_or(0), found.input.unwrap_or(0)), (limit, input), "{message}");
        }
        assert_eq!(read("string_above_max_length", "maximum context length", Node::default()), None);
        assert_eq!(read("", "max_tokens is too large", Node::default()), None);
    }
}
