//! Reads a Chat reply, whole or streamed, as the shared events.

use std::collections::HashMap;

use super::think_tags::ThinkTags;
use crate::dialect::codec::*;
use crate::dialect::{CHAT, finish};
use crate::json::{self, Escaped, Node, Splice};

pub struct Reader {
    think_tags: ThinkTags,
    /// The member in which reasoning is arriving.
    reasoning_member: Option<&'static str>,
    /// OpenRouter's `reasoning_details`, each with its text so far.
    details: Vec<(Vec<u8>, Escaped<'static>)>,
    calls: Vec<PartialCall>,
    call_at_index: HashMap<u64, usize>,
}

#[derive(Default)]
struct PartialCall {
    id: String,
    name: String,
    arguments: Escaped<'static>,
    extra_content: Option<Vec<u8>>,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            think_tags: ThinkTags::new(),
            reasoning_member: None,
            details: Vec::new(),
            calls: Vec::new(),
            call_at_index: HashMap::new(),
        }
    }

    fn reason(&mut self, member: &'static str, thought: Node, emit: &mut dyn FnMut(Event)) {
        if thought.is_string() && thought.has_content() {
            self.reasoning_member = Some(member);
            emit(Event::Reasoning(Escaped::of(thought)));
        }
    }

    fn end_reasoning(&mut self, emit: &mut dyn FnMut(Event)) {
        if let Some(member) = self.reasoning_member.take() {
            emit(Event::Seal(Seal::new(SealKind::Plain, Escaped::from_text(member))));
        }
    }

    fn say(&mut self, words: Node, emit: &mut dyn FnMut(Event)) {
        if words.is_string() && words.has_content() {
            self.end_reasoning(emit);
            self.think_tags.push(Escaped::of(words), emit);
        }
    }

    /// Merges streamed `reasoning_details`: each piece of a text is its own entry, and the last has the signature.
    fn add_detail(&mut self, detail: Node) {
        let [kind, index, words, summary] = detail.pick(["type", "index", "text", "summary"]);
        let piece = Escaped::of(words.or(summary));
        let continues = |earlier: &[u8]| {
            let [other_kind, other_index, signature, data] =
                Node::new(earlier).pick(["type", "index", "signature", "data"]);
            (other_kind.raw(), other_index.raw()) == (kind.raw(), index.raw())
                && !signature.has_content()
                && !data.has_content()
        };
        match self.details.last_mut() {
            Some((entry, so_far)) if continues(entry) => {
                *entry = detail.raw().into();
                so_far.push(&piece);
            }
            _ => self.details.push((detail.raw().into(), piece.into_owned())),
        }
    }

    fn add_to_call(&mut self, fragment: Node, is_whole: bool) {
        let [index, id, function, extra] = fragment.pick(["index", "id", "function", "extra_content"]);
        let [name, arguments] = function.pick(["name", "arguments"]);
        let (id, name) = (text(id), text(name));
        let known = match index.u64() {
            Some(index) => self.call_at_index.get(&index).copied(),
            None => self.calls.len().checked_sub(1),
        };
        // Some servers give every call one index, or none. A new id or a second name then starts the next.
        let is_continued = |call: &PartialCall| {
            let is_same = if id.is_empty() || call.id.is_empty() {
                !call.is_whole()
            } else {
                id == call.id && !(call.is_whole() && (call.name != name || call.is_followed_by(arguments)))
            };
            name.is_empty() || call.name.is_empty() || is_same
        };
        let at = known.filter(|at| !is_whole && is_continued(&self.calls[*at])).unwrap_or_else(|| {
            self.calls.push(PartialCall::default());
            self.calls.len() - 1
        });
        self.call_at_index.extend(index.u64().map(|index| (index, at)));
        let call = &mut self.calls[at];
        for (kept, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if kept.is_empty() {
                *kept = given;
            }
        }
        if arguments.is_object() {
            call.arguments = Arguments::of(arguments).encoded().into_owned();
        } else if arguments.has_content() && !(call.arguments == Escaped::of(arguments) && call.is_whole()) {
            // Some servers open with `{}`, and then send the real arguments.
            if call.arguments.bytes() == b"{}" && !Escaped::of(arguments).is_blank() {
                call.arguments = Escaped::default();
            }
            call.arguments.push(&Escaped::of(arguments));
        }
        if extra.has_content() {
            call.extra_content = Some(extra.raw().into());
        }
    }
}

impl PartialCall {
    /// Whether `arguments` start another call, given that this call's arguments are complete.
    fn is_followed_by(&self, arguments: Node) -> bool {
        let next = Escaped::of(arguments);
        next.bytes().starts_with(b"{") && self.arguments.bytes() != b"{}" && next != self.arguments
    }

    fn is_whole(&self) -> bool {
        self.arguments.bytes().ends_with(b"}") && json::is_valid(self.arguments.text().as_bytes())
    }
}

impl ReplyReader for Reader {
    fn read(&mut self, document: Node, summary: &mut Summary, emit: &mut dyn FnMut(Event)) {
        if document.raw().starts_with(b"[DONE]") {
            summary.note_end_marker();
            return;
        }
        let [choices, usage, error, object, groq] = document.pick(["choices", "usage", "error", "object", "x_groq"]);
        if error.has_content() || object.is("error") {
            return summary.error = Some(document.raw().into());
        }
        let [delta, message, reason, usage_in_choice] =
            choices.first().pick(["delta", "message", "finish_reason", "usage"]);
        let usage = usage.or(usage_in_choice).or(groq.get("usage"));
        summary.note_usage(CHAT, usage, "completion_tokens_details");
        let is_whole = !delta.is_set() && message.is_set();
        let names = ["content", "reasoning_content", "reasoning", "reasoning_details", "refusal", "tool_calls"];
        let [content, reasoning_content, reasoning, details, refusal, calls] = delta.or(message).pick(names);
        match reasoning_content.has_content() {
            true => self.reason("reasoning_content", reasoning_content, emit),
            false => self.reason("reasoning", reasoning, emit),
        }
        details.items().for_each(|detail| self.add_detail(detail));
        self.say(content, emit);
        for part in content.items() {
            // Mistral does not accept reasoning sent back in a message member, so no member is recorded.
            part.get("thinking").items().for_each(|thought| emit(Event::Reasoning(Escaped::of(thought.get("text")))));
            self.say(part.get("text"), emit);
        }
        emit(Event::Refusal(Escaped::of(refusal)));
        calls.items().for_each(|fragment| self.add_to_call(fragment, is_whole));
        if reason.has_content() || is_whole {
            summary.stop = summary.stop.filter(|stop| *stop != Stop::Done).or(Some(finish::stop_of(reason)));
        }
    }

    fn finish(&mut self, emit: &mut dyn FnMut(Event)) {
        self.end_reasoning(emit);
        self.calls.retain(|call| !(call.name.is_empty() && call.arguments.is_blank()));
        self.think_tags.finish(emit);
        let mut seal = |kind, entries: Vec<Vec<u8>>| {
            emit(Event::Seal(Seal::new(kind, Escaped::from_text(&String::from_utf8_lossy(&json::array(entries))))));
        };
        // Only a tool loop needs the details, and reasoning after the text would hide the text from some clients.
        if !self.calls.is_empty() && !self.details.is_empty() {
            seal(SealKind::Details, self.details.iter().map(|(entry, words)| with_text(entry, words)).collect());
        }
        if self.calls.iter().any(|call| call.extra_content.is_some()) {
            seal(
                SealKind::CallExtras,
                self.calls.iter().map(|call| call.extra_content.clone().unwrap_or(b"null".into())).collect(),
            );
        }
        for PartialCall { id, name, arguments, .. } in self.calls.drain(..) {
            emit(Event::Call { id, name, arguments: arguments.text().into_owned() });
        }
    }
}

fn with_text(detail: &[u8], words: &Escaped) -> Vec<u8> {
    let (root, mut splice) = (Node::new(detail), Splice::new(detail));
    if !words.is_empty() {
        let name = if root.get("type").is("reasoning.summary") { "summary" } else { "text" };
        splice.set(root, name, [b"\"", words.bytes(), b"\""].concat());
    }
    splice.finish()
}
