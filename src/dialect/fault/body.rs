//! Finds the code and the message in an error's body, whichever envelope it has.

use std::borrow::Cow;

use crate::dialect::sse;
use crate::json::Node;
use crate::providers::Phrases;

/// An error says what it means within this many bytes; the rest may be an echo of the request.
const READ_BYTES: usize = 4096;

pub struct ErrorBody<'a> {
    pub error: Node<'a>,
    /// The message as it was written.
    pub words: Node<'a>,
    /// The error's codes in lower case, separated by spaces.
    pub codes: String,
    /// The message in lower case.
    pub message: String,
}

impl<'a> ErrorBody<'a> {
    /// `body` is a whole reply, or events of which one is an error.
    pub fn read(body: &'a [u8]) -> Self {
        let root = if sse::starts_a_stream(body) { error_event(body) } else { Node::new(body) };
        let root = root.first().or(root);
        let nested = || root.get("response").or(root.get("choices").first()).get("error");
        let error = root.get("error").or(nested()).or(root);
        let [code, kind, status, details, message, detail, brief, metadata] =
            error.pick(["code", "type", "status", "details", "message", "detail", "msg", "metadata"]);
        let [minimax_code, minimax_message] = root.get("base_resp").pick(["status_code", "status_msg"]);
        // Gemini names the quota that ran out in its details.
        let quotas = details.items().flat_map(|detail| detail.get("violations").items()).map(|it| it.get("quotaId"));
        let codes = [code, kind, status, details.get("error_code")].into_iter().chain(quotas.take(8)).map(text_of);
        let minimax = minimax_code.u64().filter(|code| *code != 0).map(|code| format!("base_resp.{code}"));
        let words = message.or(detail).or(brief).or(minimax_message).or(error);
        Self {
            error,
            words,
            codes: Vec::from_iter(codes.chain(minimax)).join(" ").to_lowercase(),
            // OpenRouter wraps the provider's own words in its metadata.
            message: [words, metadata.get("raw")].map(text_of).join(" ").trim().to_lowercase(),
        }
    }

    /// Empty if the message is a structure, such as a validation report, which may hold the request's own words.
    pub fn own_words(&self) -> &str {
        if self.words.is_array() || self.words.is_object() { "" } else { &self.message }
    }

    pub fn says(&self, phrases: &Phrases) -> bool {
        phrases.any_in(self.own_words())
    }

    /// The request's member that the error blames.
    pub fn param(&self) -> Option<Cow<'a, str>> {
        self.error.get("param").text().filter(|name| !name.is_empty())
    }

    /// The code and the message as they were written. A web page has neither.
    pub fn quote(&self) -> (Option<String>, Option<String>) {
        let text = |node| Some(text_of(node)).filter(|text| !(text.is_empty() || is_markup(text)));
        let [code, kind, metadata] = self.error.pick(["code", "type", "metadata"]);
        let code = [code, kind].into_iter().find(|code| code.is_string() && code.has_content()).and_then(text);
        let messages = [self.words, metadata.get("raw")].into_iter().filter_map(text);
        (code, messages.reduce(|outer, inner| format!("{outer}: {inner}")))
    }
}

/// Whether the text is HTML or XML. A leading status such as Qwen's `<400>` does not count.
fn is_markup(text: &str) -> bool {
    text.strip_prefix('<').is_some_and(|rest| !rest.starts_with(|first: char| first.is_ascii_digit()))
}

fn text_of(node: Node) -> String {
    let text = node.text().unwrap_or_else(|| String::from_utf8_lossy(&node.raw()[..node.raw().len().min(READ_BYTES)]));
    text[..text.floor_char_boundary(READ_BYTES)].to_owned()
}

/// The first event that has an `error`, else the last object.
fn error_event(events: &[u8]) -> Node<'_> {
    // The data of an event of several lines is read with its framing, which leaves its words intact.
    let documents = || {
        sse::events(events).map(|event| match event.data {
            Cow::Borrowed(data) => Node::new(data),
            Cow::Owned(data) if data.is_empty() => Node::default(),
            Cow::Owned(_) => Node::new(event.raw),
        })
    };
    let is_error = |document: &Node| document.get("error").has_content() || document.get("type").is("error");
    let last = || documents().filter(|document| document.is_set() && !document.is_array()).last();
    documents().find(is_error).or_else(last).unwrap_or_default()
}
