//! Gives tool calls ids that their reader accepts. An id maps the same way on every turn, and a valid one stays.

use std::collections::HashSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::{Part, Profile, Request};
use crate::dialect::Api;

/// The prefix of an id that wraps the upstream's id: `call_o1_COUNT_BASE64`.
const PREFIX: &str = "call_o1_";
const MISTRAL_LENGTH: usize = 9;

/// The ids that the caller has seen in this conversation.
#[derive(Clone, Default)]
pub struct CallIds(HashSet<String>);

impl CallIds {
    /// The upstream's id as the caller gets it: unique, and in a form that Claude would take back.
    pub fn issue(&mut self, id: &str, caller: Api) -> String {
        let is_valid = caller != Api::Messages || is_plain(id);
        let mut issued = id.to_owned();
        if !is_valid || self.0.contains(id) || id.starts_with(PREFIX) {
            let encoded = BASE64_URL_SAFE_NO_PAD.encode(id);
            let mut candidates = (self.0.len()..).map(|count| format!("{PREFIX}{count}_{encoded}"));
            issued = candidates.find(|candidate| !self.0.contains(candidate)).unwrap_or_default();
        }
        self.0.insert(issued.clone());
        issued
    }
}

/// Rewrites the ids of a conversation, whose calls and results are paired, for the upstream.
pub fn assign(request: &mut Request, profile: &Profile) -> CallIds {
    let (mut seen, mut sent, mut waiting) = (CallIds::default(), HashSet::new(), Vec::new());
    let is_short = profile.wants_short_ids();
    for (at, turn) in request.turns.iter_mut().enumerate() {
        let mut of_calls = std::mem::take(&mut waiting).into_iter();
        // A Chat upstream that repeats its ids from turn to turn gets them back as they came.
        if profile.api == Api::Chat && !is_short {
            sent.clear();
        }
        for (index, part) in turn.parts.iter_mut().enumerate() {
            match part {
                Part::Call(call) => {
                    let mut id = original(&call.id).unwrap_or_else(|| call.id.clone());
                    if !is_accepted(&id, profile, is_short) || sent.contains(&id) {
                        id = hashed(&format!("{at} {index} {id}"), is_short);
                    }
                    sent.insert(id.clone());
                    waiting.push(id.clone());
                    seen.0.insert(std::mem::replace(&mut call.id, id));
                }
                Part::Result(result) => result.call_id = of_calls.next().unwrap_or_default(),
                _ => {}
            }
        }
    }
    seen
}

fn original(id: &str) -> Option<String> {
    let (_, encoded) = id.strip_prefix(PREFIX)?.split_once('_')?;
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

fn is_accepted(id: &str, profile: &Profile, is_short: bool) -> bool {
    match profile.api {
        _ if is_short => id.len() == MISTRAL_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        // Kimi's ids hold the tool's name, and any other form of id confuses the model.
        Api::Chat => (1..=40).contains(&id.len()) || (id.starts_with("functions.") && !profile.is_openai_model()),
        Api::Responses => (1..=64).contains(&id.len()),
        Api::Messages => is_plain(id),
    }
}

fn hashed(id: &str, is_short: bool) -> String {
    let digits = blake3::hash(id.as_bytes()).to_hex();
    if is_short { digits[..MISTRAL_LENGTH].into() } else { format!("call_{}", &digits[..24]) }
}

pub fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
