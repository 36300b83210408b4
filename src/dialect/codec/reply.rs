//! A reply, in no dialect: a run of events, whether it was streamed or not.

use super::{Seal, ToolKind, ToolName};
use crate::dialect::Dialect;
use crate::json::{Escaped, Node, Writer};
use crate::units::Usage;

pub enum Event<'a> {
    Text(Escaped<'a>),
    /// The model's words for why it will not answer.
    Refusal(Escaped<'a>),
    Reasoning(Escaped<'a>),
    /// Ends the reasoning before it, of which there may be none.
    Seal(Seal<'a>),
    /// A call is passed on only once it is whole, since providers interleave them and leave parts out.
    Call {
        id: String,
        name: String,
        arguments: String,
    },
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stop {
    #[default]
    Done,
    Calls,
    Length,
    Blocked,
}

/// What a reader has learned beside the events.
#[derive(Default)]
pub struct Summary {
    /// `None` until the reply has said that it is over.
    pub stop: Option<Stop>,
    /// The reply ended with an end marker, but gave no finish reason.
    pub lacks_reason: bool,
    pub usage: Option<Usage>,
    pub reasoning_tokens: u64,
    /// The document in which the upstream reported an error.
    pub error: Option<Vec<u8>>,
}

impl Summary {
    pub fn note_end_marker(&mut self) {
        self.lacks_reason |= self.stop.is_none();
        self.stop.get_or_insert_default();
    }

    /// `details` names the member of `usage` that breaks the output down.
    pub fn note_usage(&mut self, dialect: &dyn Dialect, usage: Node, details: &str) {
        if usage.is_object() {
            self.usage = dialect.read_usage(usage, self.usage.unwrap_or_default()).or(self.usage);
            let [reasoning, thinking] = usage.get(details).pick(["reasoning_tokens", "thinking_tokens"]);
            self.reasoning_tokens = reasoning.or(thinking).u64().unwrap_or(self.reasoning_tokens);
        }
    }
}

pub trait ReplyReader: Send {
    /// `document` is a whole reply, or the data of one event.
    fn read(&mut self, document: Node, summary: &mut Summary, emit: &mut dyn FnMut(Event));

    /// Emits the events that were held back.
    fn finish(&mut self, emit: &mut dyn FnMut(Event));
}

#[derive(Clone)]
pub struct ReplyHead {
    /// Random, and the source of every id in the reply.
    pub seed: u128,
    pub model: String,
    /// In Unix seconds.
    pub created: u64,
    pub is_streamed: bool,
    pub estimated_input: u64,
}

impl ReplyHead {
    /// The id of the reply's part `number`, as in `msg_…`.
    pub fn id(&self, prefix: &str, number: usize) -> String {
        format!("{prefix}{:032x}", self.seed.wrapping_add(number as u128))
    }
}

/// A call as the caller knows it.
pub struct ReplyCall {
    pub id: String,
    pub tool: ToolName,
    pub kind: ToolKind,
    pub arguments: String,
}

impl ReplyCall {
    /// The raw text for a [`ToolKind::Custom`] tool. A model may skip the object around it.
    pub fn input(&self) -> Escaped<'_> {
        match Node::new(self.arguments.as_bytes()).get("input") {
            input if input.is_string() && self.has_object() => Escaped::of(input),
            _ => Escaped::from_text(&self.arguments),
        }
    }

    pub fn has_object(&self) -> bool {
        Node::new(self.arguments.as_bytes()).is_object() && crate::json::is_valid(self.arguments.as_bytes())
    }
}

#[derive(Clone, Copy)]
pub struct Finish {
    pub stop: Stop,
    pub usage: Usage,
    pub reasoning_tokens: u64,
}

impl Finish {
    /// The members of a usage object in OpenAI's dialects, given their words for the input and the output.
    pub fn write_inclusive_usage(self, input: &str, output: &str, json: &mut Writer) {
        let Self { usage, reasoning_tokens, .. } = self;
        json.member(&format!("{input}_tokens"), usage.all_input()).member(&format!("{output}_tokens"), usage.output);
        json.member("total_tokens", usage.all_input().saturating_add(usage.output));
        json.object_member(&format!("{input}_tokens_details"), |json| {
            json.member("cached_tokens", usage.cached_input)
                .member("cache_write_tokens", usage.cache_write.saturating_add(usage.cache_write_1h));
        });
        json.object_member(&format!("{output}_tokens_details"), |json| {
            _ = json.member("reasoning_tokens", reasoning_tokens)
        });
    }
}

/// An event that has its type both as its name and as a member.
pub fn write_event(kind: &str, out: &mut Writer, members: impl FnOnce(&mut Writer)) {
    out.verbatim(b"event: ").verbatim(kind.as_bytes()).verbatim(b"\ndata: ");
    out.object(|json| members(json.member("type", kind))).verbatim(b"\n\n");
}

/// Writes events to `out` as they come, or for a reply that is not streamed, one document at the end.
pub trait ReplyWriter: Send {
    fn start(&mut self, out: &mut Writer);

    fn text(&mut self, text: &Escaped, out: &mut Writer);

    fn refusal(&mut self, text: &Escaped, out: &mut Writer);

    /// Only Messages tells which stop string ended the answer.
    fn stopped_at(&mut self, _stop: &str) {}

    fn reasoning(&mut self, text: &Escaped, out: &mut Writer);

    fn seal(&mut self, wrapped: &Escaped, out: &mut Writer);

    fn call(&mut self, call: &ReplyCall, out: &mut Writer);

    /// Only Responses has compaction.
    fn compaction(&mut self, _wrapped: &Escaped, _out: &mut Writer) {}

    fn finish(&mut self, finish: Finish, out: &mut Writer);

    /// Ends a stream with an error.
    fn fail(&mut self, status: http::StatusCode, code: &str, message: &str, out: &mut Writer);

    /// Shows that the model is still writing. Some clients need a real event, and ignore an SSE comment.
    fn keep_alive(&mut self, wants_event: bool, out: &mut Writer);

    /// The items of the reply as a JSON list, where a later request may refer to them.
    fn items(&self) -> Option<Vec<u8>> {
        None
    }
}
