//! Notices a large text that keeps arriving with new questions, and says once what naming it would save.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::Serialize;

use crate::call::Call;
use crate::config::named_documents::DEFAULT_TOKENS;
use crate::dialect::{questions, rough_tokens};
use crate::runtime::cache::{Cache, Expiry};

pub const MIN_BYTES: usize = 100_000;
const ARRIVALS: usize = 5;
/// After this many large calls, only one in `SAMPLING` is looked at.
const FIRST_CALLS: usize = 64;
const SAMPLING: usize = 32;
const MAX_HINTS: usize = 20;
/// A text is identified by this byte range, since a question may be appended to it.
const SAMPLE: std::ops::Range<usize> = 32_000..40_000;

#[derive(Clone, Serialize)]
pub struct Hint {
    agent: Arc<str>,
    model: String,
    bytes: usize,
    /// Roughly the text's tokens as sent now. `tokens_if_named` is what a named document would add instead.
    tokens: usize,
    tokens_if_named: usize,
}

pub struct Repeats {
    calls: AtomicUsize,
    arrivals: Cache<Arc<AtomicUsize>>,
    hints: Mutex<Vec<Hint>>,
}

impl Default for Repeats {
    fn default() -> Self {
        Self { calls: AtomicUsize::new(0), arrivals: Cache::new(1000, Expiry::Never), hints: Mutex::default() }
    }
}

impl Repeats {
    pub fn hints(&self) -> Vec<Hint> {
        self.hints.lock().clone()
    }

    pub(super) async fn watch(self: &Arc<Self>, call: &Call) {
        // An agent's long instructions come with tools, and are no document.
        if call.payload.has_tools || !call.payload.readable {
            return;
        }
        let calls = self.calls.fetch_add(1, Relaxed);
        if calls < FIRST_CALLS || calls.is_multiple_of(SAMPLING) {
            let (repeats, owned) = (self.clone(), call.clone());
            call.on_payload(move |_| repeats.count(&owned)).await;
        }
    }

    fn count(&self, call: &Call) {
        let text = questions::longest_opening_text(call.dialect(), &call.payload);
        if text.len() < MIN_BYTES {
            return;
        }
        let key = blake3::keyed_hash(&call.request.caller.scope, &text[SAMPLE]).into();
        if self.arrivals.get_or_insert_with(key, Arc::default).fetch_add(1, Relaxed) + 1 != ARRIVALS
            || self.hints.lock().len() >= MAX_HINTS
        {
            return;
        }
        // An exact count would load the vocabulary, which takes more memory than the rest of the gateway.
        let (agent, tokens) = (call.request.caller.agent.clone(), rough_tokens(text) as usize);
        if tokens <= DEFAULT_TOKENS {
            return;
        }
        tracing::warn!(
            agent = &*agent,
            bytes = text.len(),
            tokens,
            tokens_if_named = DEFAULT_TOKENS,
            "the same large text keeps arriving; if questions only look things up in it, upload it once with \
             `PUT /documents/NAME` and send `X-Outrigger-Documents: NAME`"
        );
        let hint = Hint {
            agent,
            model: call.payload.model().into(),
            bytes: text.len(),
            tokens,
            tokens_if_named: DEFAULT_TOKENS,
        };
        self.hints.lock().push(hint);
    }
}
