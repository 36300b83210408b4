//! The wire formats. Layers read and edit a provider's JSON through a [`Dialect`]. No I/O happens here.

mod anthropic;
pub mod cache_marks;
pub mod charges;
mod chat;
pub mod clients;
pub mod codec;
pub mod embeddings;
mod endpoint;
mod event_template;
pub mod fault;
mod finish;
pub mod models;
mod payload;
pub mod questions;
pub mod request_fix;
mod responses;
pub mod sse;
pub mod stream_options;
mod structured;
pub mod tools;
mod transcript;
mod usage;

use http::StatusCode;
use serde_json::{Value, json};

pub use chat::{recovery, tool_markup};
pub use endpoint::{Endpoint, Kind, Operation};
pub use event_template::EventTemplate;
pub use fault::overflow::{Origin, Overflow, speaks_of_length};
pub use finish::{abnormal_reason, is_bare_overflow, may_be_dropped_call};
pub use payload::{Payload, Reference, rough_tokens, stored_ids};
pub use responses::stored_items;
pub use transcript::{Chunking, Cutter, Thinking, Transcript};
pub use usage::Itemised;

use crate::json::{Node, Splice};
use crate::units::{Tier, Usage};

pub const CHAT: &dyn Dialect = &chat::Chat;
pub const RESPONSES: &dyn Dialect = &responses::Responses;
pub const ANTHROPIC: &dyn Dialect = &anthropic::Anthropic;

/// The name of a wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    /// All the APIs, the most widely served first.
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    /// The path after `/v1`.
    pub fn route(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Chat => CHAT,
            Self::Responses => RESPONSES,
            Self::Messages => ANTHROPIC,
        }
    }

    pub fn codec(self) -> &'static dyn codec::Codec {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Messages => &anthropic::Anthropic,
        }
    }
}

/// One wire format. A "document" is a whole reply or the data of one stream event.
pub trait Dialect: Send + Sync {
    /// The body of one of the gateway's own errors.
    fn error_body(&self, status: StatusCode, code: &str, message: &str) -> Value {
        let kind = match status.as_u16() {
            429 => "rate_limit_error",
            500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    }

    /// An event that makes this dialect's SDKs raise.
    fn error_event(&self, status: StatusCode, code: &str, message: &str) -> String;

    /// Bytes that keep this dialect's clients waiting and mean nothing to them.
    fn keep_alive(&self) -> &'static [u8];

    /// Notes what an event says of the stream's progress, and tells what kind of event it is.
    fn read_event(&self, data: Node, progress: &mut Progress) -> Signal;

    /// The generated text in an ordinary delta event, or a missing node.
    fn delta_text<'a>(&self, data: Node<'a>) -> Node<'a>;

    /// Where a document reports its usage.
    fn usage_node<'a>(&self, document: Node<'a>) -> Node<'a>;

    /// Reads a usage node. `earlier` is what previous events reported, for dialects that report it in parts.
    fn read_usage(&self, node: Node, earlier: Usage) -> Option<Usage>;

    /// Rewrites a usage node to state `total`.
    fn write_usage(&self, splice: &mut Splice, node: Node, total: Usage);

    /// The conversation in a request, if the gateway can see all of it.
    fn transcript<'a>(&self, request: &'a [u8]) -> Option<Transcript<'a>>;

    /// The member of a request that holds its turns.
    fn turns_name(&self) -> &'static str {
        "messages"
    }

    /// A request of the gateway's own for one plain answer.
    fn plain_request(&self, model: &str, instructions: &str, text: &str, max_tokens: usize) -> Value;

    /// The text of a whole reply.
    fn answer_text(&self, reply: Node) -> String;

    /// The form that a request asks its answer to have: a schema, or a missing node for any JSON.
    fn output_schema<'a>(&self, request: Node<'a>) -> Option<Node<'a>>;

    /// The string that holds the answer of a whole reply, if there is exactly one and the model finished it.
    fn final_text<'a>(&self, reply: Node<'a>) -> Option<Node<'a>>;

    /// The tool calls in a whole reply, or in a run of events.
    fn tool_calls<'a>(&self, documents: &[Node<'a>]) -> tools::Calls<'a>;
}

/// What kind of event a stream just sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Carries no part of the answer, so the call can still be retried.
    Preamble,
    /// Text that may overtake a tool call which is being held.
    Text,
    /// Any other part of the answer.
    Content,
    /// Part of a call that the caller is to run.
    ToolCall,
    /// Carries usage and nothing else.
    Usage,
    /// Ends the answer with a reason that says it was broken off.
    Aborted,
    Error,
}

/// What a reply has said so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub usage: Option<Usage>,
    /// The answer is whole, though usage and an end marker may follow.
    pub finished: bool,
    /// The end marker came.
    pub closed: bool,
    /// The end marker came with no finish reason before it.
    pub lacks_finish_reason: bool,
    /// An error event came.
    pub failed: bool,
    /// A call to one of the caller's tools has begun.
    pub calls_tool: bool,
    /// The provider ran a tool itself.
    pub ran_hosted_tool: bool,
    /// Bytes of generated text, from which missing usage is estimated.
    pub output_bytes: u64,
    /// One bit for each choice that has begun and not finished.
    open_choices: u128,
}

impl Progress {
    fn note_usage(&mut self, dialect: &dyn Dialect, node: Node) {
        if node.is_object() {
            self.usage = dialect.read_usage(node, self.usage.unwrap_or_default()).or(self.usage);
        }
    }

    fn note_tier(&mut self, tier: Node) {
        if let (Some(usage), true) = (&mut self.usage, tier.is_set()) {
            usage.tier = Tier::of(tier.raw());
        }
    }

    fn note_output(&mut self, text: Node) {
        self.output_bytes += text.raw().len().saturating_sub(2) as u64;
    }

    fn close(&mut self) -> Signal {
        (self.finished, self.closed) = (true, true);
        Signal::Content
    }

    /// For an end marker that ought to follow a finish reason.
    fn close_after_reason(&mut self) -> Signal {
        self.lacks_finish_reason |= !self.finished;
        self.close()
    }

    fn fail(&mut self) -> Signal {
        self.failed = true;
        Signal::Error
    }
}

/// The text of a string, or of the text parts in a list.
fn joined_text(content: Node) -> String {
    match content.text() {
        Some(text) => text.into_owned(),
        None => content.items().filter_map(|part| part.get("text").text()).collect(),
    }
}

/// The dialect of a request that came with no path.
pub fn guess(request: &[u8]) -> &'static dyn Dialect {
    let [messages, system, tools] = Node::new(request).pick(["messages", "system", "tools"]);
    let is_anthropic_block =
        |block: Node| ["tool_use", "tool_result", "thinking"].iter().any(|kind| block.get("type").is(kind));
    let has_blocks = || messages.items().any(|message| message.get("content").items().any(is_anthropic_block));
    match () {
        () if messages.is_missing() => RESPONSES,
        () if system.is_set() || tools.first().get("input_schema").is_set() || has_blocks() => ANTHROPIC,
        () => CHAT,
    }
}

/// What a whole reply with a success status turns out to be.
pub enum ReplyKind {
    Answer(Option<Usage>),
    Error,
    /// JSON with no answer in it, where the route gives one.
    Empty(Option<Usage>),
    /// Its finish reason says that it was broken off.
    Aborted(Option<Usage>),
    /// It is empty, and its finish reason says that the context window is full.
    Overflow(Option<Usage>),
    /// No bytes, plain text, or JSON that stops short.
    Broken,
}

pub fn read_whole(dialect: &dyn Dialect, kind: Kind, body: &[u8]) -> ReplyKind {
    let root = Node::new(body);
    let names = [
        "usage",
        "error",
        "choices",
        "content",
        "output",
        "data",
        "stop_reason",
        "object",
        "success",
        "base_resp",
        "service_tier",
    ];
    let ([usage, error, choices, content, output, data, stop_reason, object, success, minimax, tier], is_whole) =
        root.pick_checked(names);
    let is_unusual = finish::meaning(stop_reason) != crate::providers::Finish::Done || finish::any_is_unusual(choices);
    let is_aborted = is_unusual && (finish::is_abnormal(stop_reason) || finish::any_is_abnormal(choices));
    // Older vLLM and some relays have no `error` member, and OpenRouter puts it in a choice.
    let is_error = finish::is_minimax_error(minimax)
        || match choices.has_content() {
            false => error.has_content() || object.is("error") || success.raw() == b"false",
            true => is_aborted && choices.first().get("error").has_content(),
        };
    // Some relays wrap the answer in `data`, for clients of their own.
    let has_answer = choices.has_content() || content.is_set() || output.is_set() || data.has_content();
    let usage = if usage.is_set() { usage } else { dialect.usage_node(root) };
    let usage = dialect.read_usage(usage, Usage::default()).map(|usage| Usage {
        tier: if tier.is_set() { Tier::of(tier.raw()) } else { usage.tier },
        is_itemised: usage.is_itemised
            || (output.is_set() && memchr::memmem::find(output.raw(), b"_search_call\"").is_some()),
        ..usage
    });
    match () {
        () if !(is_whole || root.is_array() || sse::starts_a_stream(body)) => ReplyKind::Broken,
        () if is_error => ReplyKind::Error,
        () if is_aborted => ReplyKind::Aborted(usage),
        () if is_unusual && finish::is_bare_overflow(root) => ReplyKind::Overflow(usage),
        () if is_whole && kind.is_conversation() && !has_answer && !object.is("response") => ReplyKind::Empty(usage),
        () => ReplyKind::Answer(usage),
    }
}

/// Rewrites every usage report in `documents` to state `total`.
pub fn restate_usage(dialect: &dyn Dialect, splice: &mut Splice, documents: &[Node], total: Usage) {
    for node in documents.iter().map(|document| dialect.usage_node(*document)).filter(|node| node.is_object()) {
        dialect.write_usage(splice, node, total);
    }
}
