//! What a caller cannot carry itself, kept in memory under its scope: a Chat caller's reasoning, and stored responses.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::dialect::codec::{Origin, Part, Reasoning, ReplyCall, Request, Role, Turn, texts};
use crate::json::{self, Node};
use crate::runtime::cache::{Cache, Expiry};

const REASONING_BYTES: u64 = 64 << 20;
const RESPONSE_BYTES: u64 = 128 << 20;
const EXPIRY: Expiry = Expiry::WhenUnusedFor(Duration::from_secs(24 * 3600));
/// The cache's own overhead for each entry.
const ENTRY_BYTES: usize = 256;

type Key = [u8; 32];
type Entries<T> = LazyLock<Cache<Arc<[T]>>>;

pub struct Conversations {
    /// Reasoning, keyed by the first tool call that it led to.
    reasoning: Entries<Reasoning<'static>>,
    /// JSON lists of items: for a response's id the whole conversation up to its end, and for an item's id that item.
    items: Entries<u8>,
}

impl Default for Conversations {
    fn default() -> Self {
        Self {
            reasoning: LazyLock::new(|| {
                Cache::of_bytes(REASONING_BYTES, EXPIRY, |all| ENTRY_BYTES + reasoning_bytes(all))
            }),
            items: LazyLock::new(|| Cache::of_bytes(RESPONSE_BYTES, EXPIRY, |items| ENTRY_BYTES + items.len())),
        }
    }
}

fn reasoning_bytes(all: &[Reasoning]) -> usize {
    all.iter().map(|reasoning| reasoning.text.bytes().len() + reasoning.seal.data.bytes().len()).sum()
}

impl Conversations {
    /// `prompt` is the [`digest`] of the turn that was answered.
    pub fn keep_reasoning(&self, prompt: &Key, calls: &[ReplyCall], reasoning: &[Reasoning<'static>]) {
        if let (Some(call), Some(first)) = (calls.first(), reasoning.first()) {
            self.reasoning
                .insert(call_key(prompt, first.origin, &call.id, call.arguments.as_bytes()), reasoning.into());
        }
    }

    /// Puts the reasoning back before the calls that it led to.
    pub fn restore_reasoning(&self, scope: &Key, origin: Origin, request: &mut Request) {
        for at in 0..request.turns.len() {
            let (before, turn) = (&request.turns[..at], &request.turns[at]);
            let key = turn
                .calls()
                .next()
                .map(|call| call_key(&digest(scope, before), origin, &call.id, &call.arguments.object()));
            if let Some(reasoning) = key.and_then(|key| self.reasoning.get(&key)) {
                request.turns[at].parts.splice(..0, reasoning.iter().cloned().map(Part::Reasoning));
            }
        }
    }

    /// `input` and `output` are JSON lists.
    pub fn keep_response(&self, scope: &Key, id: &str, input: &[u8], output: &[u8]) {
        let lists =
            [input, output].map(|list| list.get(1..list.len().saturating_sub(1)).unwrap_or_default().trim_ascii());
        self.items.insert(id_key(scope, id), json::array(lists.into_iter().filter(|items| !items.is_empty())).into());
        for item in Node::new(output).items() {
            self.items
                .insert(id_key(scope, &item.get("id").text().unwrap_or_default()), json::array([item.raw()]).into());
        }
    }

    pub fn items(&self, scope: &Key, id: &str) -> Option<Arc<[u8]>> {
        self.items.get(&id_key(scope, id))
    }
}

/// A digest of the caller and the last non-system turn. Some upstreams use the same call ids in every conversation,
/// and this tells those calls apart.
pub fn digest(scope: &Key, turns: &[Turn]) -> Key {
    let mut hasher = blake3::Hasher::new_keyed(scope);
    if let Some(turn) = turns.iter().rfind(|turn| turn.role != Role::System) {
        let results = turn.results().flat_map(|result| texts(&result.content));
        texts(&turn.parts).chain(results).for_each(|text| _ = hasher.update(text.bytes()));
    }
    hasher.finalize().into()
}

fn call_key(prompt: &Key, origin: Origin, id: &str, arguments: &[u8]) -> Key {
    let mut hasher = blake3::Hasher::new_keyed(prompt);
    hasher.update(&origin.0.to_le_bytes()).update(&json::fingerprint(arguments)).update(id.as_bytes()).finalize().into()
}

fn id_key(scope: &Key, id: &str) -> Key {
    blake3::keyed_hash(scope, id.as_bytes()).into()
}
