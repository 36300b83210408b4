//! Tool calls that were lost: left in the text as markup, or refused or dropped by the provider.

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::review::{ModelOutput, Review};
use super::{Guard, GuardedReply, summed};
use crate::call::{Call, Failure, Outcome};
use crate::dialect::tool_markup::{self, Scanner};
use crate::dialect::{CHAT, Kind, recovery, tools};
use crate::json::Node;
use crate::providers::Finish;
use crate::units::Usage;

/// Whether a call can be lost in the reply to `call`.
pub fn is_possible(call: &Call) -> bool {
    call.payload.has_tools && call.endpoint().kind == Kind::Chat
}

/// A quick test of a reply's bytes. All markup has a `<`, which Go's encoder escapes.
pub fn may_hold_markup(bytes: &[u8]) -> bool {
    memchr::memchr(b'<', bytes).is_some() || memchr::memmem::find(bytes, b"\\u003").is_some()
}

pub fn tool_names(call: &Call) -> Vec<String> {
    tools::declared(call.payload.root()).names().map(String::from).collect()
}

/// `answer` with calls in place of the `markup` that its text ends in. `None` if that is to stay text.
pub fn from_markup(call: &Call, answer: &ModelOutput, markup: &str) -> Option<ModelOutput> {
    let (request, documents) = (call.payload.root(), answer.documents());
    let is_finished =
        documents.iter().filter_map(|document| recovery::finish_of(*document)).all(|it| it == Finish::Done);
    let has_real_calls = || !CHAT.tool_calls(&documents).calls.is_empty();
    if documents.is_empty()
        || !is_finished
        || has_real_calls()
        || !recovery::allows_calls(request)
        || tool_markup::was_shown(markup, request)
    {
        return None;
    }
    let calls = tool_markup::parse(markup, &tools::declared(request))?;
    let bytes = recovery::replace_markup(&answer.bytes, &documents, markup.len(), &calls, answer.is_events).into();
    Some(ModelOutput { bytes, is_recovered: true, ..*answer })
}

/// As [`from_markup`], for a whole reply.
pub async fn from_whole_reply(call: &Call, answer: &ModelOutput) -> Option<ModelOutput> {
    let (call, answer) = (call.clone(), answer.clone());
    crate::runtime::cpu::pass(answer.bytes.len(), move || {
        let mut scanner = Scanner::default();
        scanner.push(&recovery::text(Node::new(&answer.bytes)), &tool_names(&call));
        from_markup(&call, &answer, scanner.markup()?)
    })
    .await
}

/// Whether the provider says, in its finish reason, that it dropped the answer's only call.
pub fn was_dropped(answer: &ModelOutput) -> bool {
    let documents = answer.documents();
    documents.iter().any(|document| recovery::finish_of(*document) == Some(Finish::BadToolCall))
        && CHAT.tool_calls(&documents).calls.is_empty()
}

impl Guard {
    fn may_replace(&self, call: &Call) -> bool {
        self.may_ask_again(call) && !tools::declared(call.payload.root()).may_act
    }

    /// Asks once more after the provider refused the model's call. Nothing has reached the caller, so the second reply
    /// takes the refusal's place.
    pub(super) async fn after_refusal(&self, call: &Call, refusal: Failure) -> Outcome {
        if !self.may_replace(call) {
            return Err(refusal);
        }
        let second = self.send_with_remark(call, recovery::complaint(Some(&refusal.body))).await;
        self.report(call, if second.is_some() { "reasked" } else { "failed" });
        let mut reply = second.ok_or(refusal)?;
        reply.headers.insert(super::RESULT_HEADER, http::HeaderValue::from_static("reasked"));
        Ok(reply)
    }

    /// Asks once more for the call that `first` lost, with the provider's `error` if it gave one. A whole reply is
    /// replaced. A stream, whose text has gone out, ends with the second answer's calls.
    pub(super) async fn replace_lost_call(
        &self,
        call: &Call,
        first: ModelOutput,
        error: Option<Bytes>,
        usage: Option<Usage>,
        deadline: Option<Instant>,
    ) -> GuardedReply {
        let asking = async {
            let remark = recovery::complaint(error.as_deref());
            let (second, extra) =
                timeout_at(deadline.filter(|_| self.may_replace(call))?, self.ask_again(call, remark)).await.ok()??;
            let (review, total) = (Review::of(call, second).await, summed(usage, extra));
            let calls = review.runnable_calls()?;
            let bytes = if first.is_events {
                recovery::ended_with(&first.bytes, &calls, total).into()
            } else {
                review.rewritten(CHAT, total)
            };
            Some(GuardedReply { bytes, usage: total.or(usage), result: Some("reasked") })
        };
        let judged =
            asking.await.unwrap_or_else(|| GuardedReply { bytes: first.bytes.clone(), usage, result: Some("failed") });
        judged.result.inspect(|result| self.report(call, result));
        judged
    }
}
