//! Translation between dialects. Each has one [`Codec`], which reads and writes a shared model of requests and replies.

mod adaptations;
mod history;
pub mod holdback;
mod ids;
mod media;
mod profile;
mod quirks;
mod reasoning;
mod reply;
mod reply_translator;
mod request;
pub mod schema;
#[cfg(any(test, feature = "fuzz"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod toolbox;

pub use adaptations::Adaptations;
pub use media::Media;
pub use profile::Profile;
pub use quirks::{Quirks, Remedy};
pub use reasoning::{Origin, Reasoning, Seal, SealKind, holds_seal, without_seals};
pub use reply::{Event, Finish, ReplyCall, ReplyHead, ReplyReader, ReplyWriter, Stop, Summary, write_event};
pub use reply_translator::{ReplyError, ReplyPlan, ReplyTranslator};
pub use request::*;

use crate::json::Node;

const COMPACTION_PROMPT: &str = "The conversation above is about to be replaced by your summary of it. Write that \
    summary now, and call no tool. Keep the user's requests and constraints, decisions, what was done and found, exact \
    names, paths and ids, and what remains to do.";

pub trait Codec: Sync {
    fn read_request<'a>(&self, body: Node<'a>, notes: &mut Adaptations) -> Result<Request<'a>>;

    /// `request` has been through [`prepare`].
    fn write_request(&self, request: &Request, profile: &Profile, notes: &mut Adaptations) -> Result<Vec<u8>>;

    fn reply_reader(&self) -> Box<dyn ReplyReader>;

    /// `request` is the caller's body, parts of which some dialects echo in the reply.
    fn reply_writer(&self, head: ReplyHead, request: Node) -> Box<dyn ReplyWriter>;
}

pub type Result<T> = std::result::Result<T, Untranslatable>;

/// Names a part of a request that the upstream's dialect cannot express, and that is essential to its meaning.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Untranslatable(pub String);

impl Untranslatable {
    /// As in "a block of type `video`".
    pub fn of_type(what: &str, kind: &str) -> Self {
        Self(format!("{what} of type `{}`", adaptations::label(kind)))
    }
}

/// The items of a list. A malformed list is refused, since its later items would be lost silently.
pub fn list(node: Node<'_>) -> Result<Vec<Node<'_>>> {
    let mut items = node.items();
    let all = items.by_ref().collect();
    if !node.is_set() || items.is_at_end() { Ok(all) } else { Err(Untranslatable("a malformed list".into())) }
}

/// The text of a string, and empty for anything else.
pub fn text(node: Node) -> String {
    node.text().unwrap_or_default().into_owned()
}

/// The `cache_control` value that asks Claude to cache everything up to and including its block.
pub fn cache_mark() -> Node<'static> {
    Node::new(br#"{"type":"ephemeral"}"#)
}

/// Makes a request that was read in one dialect fit to write for `profile`, and says how to translate its reply.
pub fn prepare(request: &mut Request, profile: &Profile, notes: &mut Adaptations) -> Result<ReplyPlan> {
    if request.is_compaction {
        request.turns.push(Turn { role: Role::User, parts: vec![Part::note(COMPACTION_PROMPT)] });
        (request.tool_choice, request.format) = (Some(ToolChoice::None), None);
    }
    match &request.tool_choice {
        _ if !request.had_hosted_tools => {}
        Some(ToolChoice::Required) if request.tools.is_empty() => {
            return Err(Untranslatable("a forced hosted tool".into()));
        }
        Some(ToolChoice::Tool(forced)) if request.tools.iter().all(|tool| tool.name != *forced) => {
            return Err(Untranslatable::of_type("a forced hosted tool", &forced.name));
        }
        _ => {}
    }
    history::keep_own_reasoning(request, profile);
    history::pair_calls(request, notes);
    history::replace_refused_media(request, profile.quirks, notes);
    if profile.quirks.refuses_output_schema
        && let Some(Format::Schema { schema, .. }) = request.format
    {
        notes.push("moved the output schema to the instructions".into());
        let rule =
            format!("Reply with one JSON object that matches this schema: {}", String::from_utf8_lossy(schema.raw()));
        let end = request.turns.iter().take_while(|turn| turn.role == Role::System).count();
        request.turns.insert(end, Turn { role: Role::System, parts: vec![Part::note(&rule)] });
        request.format = Some(Format::Json);
    }
    let call_ids = ids::assign(request, profile);
    let toolbox = toolbox::flatten(request, notes);
    let unsent_stops = request.stop.split_off(request.stop.len().min(profile.most_stop_strings()));
    if !unsent_stops.is_empty() {
        notes.push("applied stop strings to the reply".into());
    }
    let stop_strings = unsent_stops.iter().map(|stop| stop.text().into_owned()).collect();
    Ok(ReplyPlan { origin: profile.origin, toolbox, call_ids, stop_strings, is_compaction: request.is_compaction })
}
