//! Carries a model's reasoning state through a caller of another dialect, and back to that model alone.
//!
//! The state travels in the caller's own opaque field, as `outrigger1:ORIGIN:KIND:DATA`. It is no secret from the
//! caller, who could send the same state to the provider directly.

use super::Part;
use crate::json::{self, Escaped, Node, Splice, Writer};

const PREFIX: &str = "outrigger1:";

/// Identifies the upstream, model and API that produced some reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reasoning<'a> {
    pub text: Escaped<'a>,
    pub origin: Origin,
    pub seal: Seal<'a>,
}

/// The opaque state that a model needs back with its reasoning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal<'a> {
    pub kind: SealKind,
    pub data: Escaped<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SealKind {
    /// Claude's signature of the text.
    Signature,
    /// Claude's `redacted_thinking`.
    Redacted,
    /// OpenAI's `encrypted_content`.
    Encrypted,
    /// Plain reasoning text. The data names the Chat member or the Responses item in which it goes back.
    Plain,
    /// The text goes back inside `<think>` tags.
    Tagged,
    /// OpenRouter's `reasoning_details`, as JSON.
    Details,
    /// Gemini's `extra_content` of each call, as a JSON list.
    CallExtras,
    /// The model does not need its reasoning back.
    Unneeded,
    /// Not reasoning, but the summary of a compacted conversation. Any model may read it.
    Summary,
}

const KINDS: [(SealKind, &str); 9] = [
    (SealKind::Signature, "signature"),
    (SealKind::Redacted, "redacted"),
    (SealKind::Encrypted, "encrypted"),
    (SealKind::Plain, "plain"),
    (SealKind::Tagged, "tagged"),
    (SealKind::Details, "details"),
    (SealKind::CallExtras, "extras"),
    (SealKind::Unneeded, "unneeded"),
    (SealKind::Summary, "summary"),
];

impl<'a> Seal<'a> {
    pub fn new(kind: SealKind, data: Escaped<'a>) -> Self {
        Self { kind, data }
    }

    /// The value for the caller's opaque field.
    pub fn wrap(&self, origin: Origin) -> Escaped<'static> {
        let kind = KINDS.iter().find(|(kind, _)| *kind == self.kind).map_or("", |(_, name)| name);
        let mut wrapped = Escaped::from_text(&format!("{PREFIX}{:x}:{kind}:", origin.0));
        wrapped.push(&self.data);
        wrapped
    }
}

impl<'a> Reasoning<'a> {
    /// `None` if the gateway did not write `wrapped`. A vendor's own state must not go to another vendor.
    pub fn unwrap(text: Escaped<'a>, wrapped: Node<'a>) -> Option<Self> {
        let (origin, rest) = Escaped::of(wrapped).strip_prefix(PREFIX)?.split_once(b':')?;
        let (kind, data) = rest.split_once(b':')?;
        let (kind, _) = KINDS.into_iter().find(|(_, name)| *name == kind)?;
        Some(Self { text, origin: Origin(u64::from_str_radix(&origin, 16).ok()?), seal: Seal { kind, data } })
    }

    /// The summary in a `compaction` item that the gateway wrote, as the model is to read it.
    pub fn summary(wrapped: Node<'a>) -> Option<Part<'a>> {
        let summary = Self::unwrap(Escaped::default(), wrapped).filter(|it| it.seal.kind == SealKind::Summary)?;
        let lead = Escaped::from_text("[A summary of the conversation so far:]");
        Some(Part::Text(Escaped::join([&lead, &summary.seal.data], "\n")))
    }
}

/// A quick test of whether [`without_seals`] has anything to do.
pub fn holds_seal(request: &[u8]) -> bool {
    static FINDER: std::sync::LazyLock<memchr::memmem::Finder> =
        std::sync::LazyLock::new(|| memchr::memmem::Finder::new(PREFIX));
    FINDER.find_iter(request).any(|at| request[..at].ends_with(b"\"") && !request[..at].ends_with(b"\\\""))
}

/// Strips wrapped reasoning from an untranslated Messages or Responses request, since its upstream would refuse it.
pub fn without_seals(request: &[u8]) -> Vec<u8> {
    let is_sealed = |node: &Node| {
        Reasoning::unwrap(Escaped::default(), node.get("signature").or(node.get("encrypted_content"))).is_some()
    };
    let cleaned = |turn: Node| {
        if let Some(Part::Text(summary)) = Reasoning::summary(turn.get("encrypted_content")) {
            return Some(Writer::document(|json| _ = json.member("role", "user").member("content", summary)));
        }
        let (content, mut splice) = (turn.get("content"), Splice::new(turn.raw()));
        if content.items().any(|block| is_sealed(&block)) {
            let kept: Vec<_> = content.items().filter(|block| !is_sealed(block)).map(Node::raw).collect();
            kept.first()?;
            splice.replace(content, json::array(kept));
        }
        (!is_sealed(&turn)).then(|| splice.finish())
    };
    let (mut splice, [messages, input]) = (Splice::new(request), Node::new(request).pick(["messages", "input"]));
    let turns = messages.or(input);
    if let Ok(items) = super::list(turns) {
        splice.replace(turns, json::array(items.into_iter().filter_map(cleaned)));
    }
    splice.finish()
}
