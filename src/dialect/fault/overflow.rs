//! Reads an error that refuses a request as too long. Providers' wording varies, so every number is optional.

use super::ErrorBody;
use crate::json::{self, Node, Splice};
use crate::providers::{self, ErrorRule, Meaning, Phrases, WORDS};

/// The most bytes between a figure and the words that it belongs to.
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

pub(super) fn read(body: &ErrorBody) -> Overflow {
    let (message, words) = (body.own_words(), &WORDS.length);
    let field = |name| body.error.get(name).u64().and_then(|number| u32::try_from(number).ok()).map(|n| n as usize);
    let after_any = |leads: &Phrases| leads.iter().find_map(|lead| number_after(message, lead));
    let input_limit = after_any(&words.before_input_limit);
    let limit = field("n_ctx").or(input_limit).or_else(|| after_any(&words.before_window));
    let input = field("n_prompt_tokens")
        .or_else(|| words.after_input.iter().find_map(|tail| number_before(message, tail)))
        .or_else(|| after_any(&words.before_input))
        // vLLM's "at least N" only says that it stopped counting, and characters are not tokens.
        .or_else(|| number_after(message, "contains").filter(|_| !message.contains("characters")))
        .or_else(|| {
            let output = number_before(message, " in the output").unwrap_or(0);
            number_after(message, "requested about")?.checked_sub(output)
        });
    Overflow { limit: limit.filter(|limit| *limit >= SMALLEST_WINDOW), input_only: input_limit.is_some(), input }
}

/// Whether an error that no rule knows speaks of the input's length, in words that `request` did not supply.
pub fn speaks_of_length(error: &[u8], is_server_error: bool, request: &[u8]) -> bool {
    let (error, words) = (ErrorBody::read(error), &WORDS.length);
    let is_input = |param: &str| ["messages", "input", "prompt", "None"].iter().any(|name| param.starts_with(name));
    let may_pass = error.says(&words.passing) || (is_server_error && !error.says(&words.excess));
    if may_pass || error.param().is_some_and(|param| !is_input(&param)) || error.says(&words.other_parts) {
        return false;
    }
    let without_lookalikes =
        |text: &str| words.lookalikes.iter().fold(text.to_owned(), |text, it| text.replace(it, "\n"));
    let (message, request) =
        (without_lookalikes(error.own_words()), std::cell::LazyCell::new(|| lower_case_strings(request)));
    let is_own = |(at, subject): (usize, &str)| {
        let start = message.floor_char_boundary(at.saturating_sub(LEAD_BYTES));
        let end = message.ceil_char_boundary(at + subject.len() + LEAD_BYTES);
        // A quotation may begin or end at the word, so each side is compared on its own.
        let sides = [&message[start..at + subject.len()], &message[at..end]];
        !sides.iter().any(|side| side.len() >= subject.len() + LEAD_BYTES && request.contains(side))
    };
    words.subjects.any_in(&without_lookalikes(&error.codes.replace('_', " ")))
        || words.subjects.iter().flat_map(|subject| message.match_indices(subject)).any(is_own)
}

/// Whether an overflow error is in the upstream's own words, or quotes the request.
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
    pub fn origin(&self, error: &[u8], request: &[u8], own_rules: &[ErrorRule]) -> Origin {
        let (error, request) = (ErrorBody::read(error), lower_case_strings(request));
        let message = error.own_words();
        let applies =
            |rule: &&ErrorRule| rule.means == Meaning::Overflow && error.matches(rule, rule.status.unwrap_or(0));
        let built_in = providers::error_rules().map(|rule| -> &ErrorRule { rule });
        let rules: Vec<_> = own_rules.iter().chain(built_in).filter(applies).collect();
        // A quotation runs on into the figure after its phrase.
        let is_quoted = |phrase: &String| {
            message.match_indices(phrase.as_str()).all(|(at, _)| {
                let rest = &message[at + phrase.len()..];
                let figure =
                    rest.find(|character: char| character.is_ascii_digit()).filter(|start| *start <= LEAD_BYTES);
                let end = figure.map_or(0, |start| rest.len() - rest[start..].trim_start_matches(is_numeral).len());
                request.contains(message[at..at + phrase.len() + end].trim_end_matches(','))
            })
        };
        let quotes_figure = |figure: usize| {
            let mut figures = message.match_indices(|character: char| character.is_ascii_digit()).map(|(at, _)| at);
            figures.any(|at| {
                let start = message.ceil_char_boundary(at.saturating_sub(LEAD_BYTES));
                let end = message.len() - message[at..].trim_start_matches(is_numeral).len();
                !message[..at].ends_with(is_numeral)
                    && number(&message[at..]) == Some(figure)
                    && request.contains(message[start..end].trim_end_matches(','))
            })
        };
        let has_own_sign = rules
            .iter()
            .any(|rule| rule.code.is_some() || rule.contains.is_empty() || !rule.contains.iter().all(is_quoted));
        let limit_is_quoted = self.limit.is_some_and(quotes_figure);
        let has_own_count = self.input.is_some_and(|input| {
            input >= SMALLEST_WINDOW && !request.contains(&input.to_string()) && !quotes_figure(input)
        });
        match (limit_is_quoted, has_own_count) {
            (true, true) => Origin::LimitQuoted,
            (false, true) => Origin::Upstream,
            _ if !has_own_sign => Origin::Request,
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
pub(super) fn named_limit(message: &str) -> Option<usize> {
    WORDS
        .length
        .before_message_limit
        .iter()
        .find_map(|lead| number_after(message, lead))
        .filter(|limit| *limit >= SMALLEST_WINDOW)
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
            let overflow = read(&ErrorBody::read(error.as_bytes()));
            assert_eq!(overflow.origin(error.as_bytes(), request.as_bytes(), &[]), expected, "{message}");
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
            let found = read(&ErrorBody::read(&json::quote(message)));
            assert_eq!((found.limit.unwrap_or(0), found.input.unwrap_or(0)), (limit, input), "{message}");
        }
    }

    #[test]
    fn an_unknown_refusal_speaks_of_length_only_in_its_own_words_about_the_input() {
        let request = br#"{"messages":[{"content":"what is the context of this quotation?"}]}"#;
        for (message, expected) in [
            ("输入内容过长，请缩短", true),
            ("Context is full", true),
            ("request has more tokens than this deployment takes", true),
            ("Invalid token", false),
            ("max_tokens must be positive", false),
            ("tools[0].function.name is too long", false),
            ("Cannot parse 'what is the context of this quotation?'", false),
            ("Bad request", false),
        ] {
            let error = serde_json::json!({"error": {"message": message}}).to_string();
            assert_eq!(speaks_of_length(error.as_bytes(), false, request), expected, "{message}");
        }
    }
}
