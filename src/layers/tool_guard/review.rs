//! The verdict on each call in one answer, and the answer with its bad calls replaced.

use std::borrow::Cow;
use std::fmt::Write;

use bytes::Bytes;

use super::pairing;
use super::reviewed::{Reviewed, State};
use crate::call::Call;
use crate::compress::omission;
use crate::dialect::tools::{self, Declared, ToolCall};
use crate::dialect::{self, Dialect, recovery, sse};
use crate::json::{Node, Splice};
use crate::schema::{self, Schema, Verdict};
use crate::units::Usage;

/// Later calls in one answer pass unchecked.
const MAX_CALLS: usize = 256;
/// With more invalid calls than this, or a longer one, the model is not asked again.
const MAX_INVALID_CALLS: usize = 16;
const MAX_INVALID_BYTES: usize = 1 << 20;
/// How much of a bad call is quoted back to the model.
pub const QUOTED_BYTES: usize = 4000;
const NAMED_TOOLS: usize = 50;

/// A whole reply, or a run of whole events.
#[derive(Clone)]
pub struct ModelOutput {
    pub bytes: Bytes,
    pub is_events: bool,
    /// Its calls were read from markup or from untidy fragments, and written anew.
    pub is_recovered: bool,
}

impl ModelOutput {
    pub fn new(bytes: Bytes, is_events: bool) -> Self {
        Self { bytes, is_events, is_recovered: false }
    }

    /// Rewrites each tool call of a Chat stream as one fragment, if the SDKs would join its fragments wrongly.
    fn tidied(self) -> Self {
        match self.is_events.then(|| recovery::tidy(&self.bytes, &self.documents())).flatten() {
            Some(bytes) => Self { bytes: bytes.into(), is_recovered: true, ..self },
            None => self,
        }
    }

    /// The JSON of the reply, or of each event. Empty if an event's data spans lines, which cannot be edited in place.
    pub fn documents(&self) -> Vec<Node<'_>> {
        if !self.is_events {
            return vec![Node::new(&self.bytes)];
        }
        let in_place = sse::events(&self.bytes).map(|event| match event.data {
            Cow::Borrowed(data) => Some(Node::new(data)),
            Cow::Owned(data) => data.is_empty().then(Node::default),
        });
        in_place.collect::<Option<_>>().unwrap_or_default()
    }
}

pub struct Review {
    answer: ModelOutput,
    calls: Vec<Reviewed>,
    /// Asking again cannot help, or would repeat work.
    pub is_final: bool,
    cut_short: bool,
}

impl Review {
    pub async fn of(call: &Call, answer: ModelOutput) -> Self {
        let (dialect, request) = (call.dialect(), call.payload.clone());
        crate::runtime::cpu::run_for(answer.bytes.len(), move || {
            let answer = answer.tidied();
            let found = dialect.tool_calls(&answer.documents());
            let review_all = |declared: &Declared| -> Vec<_> {
                found.calls.iter().take(MAX_CALLS).map(|call| review(call, declared, found.cut_short)).collect()
            };
            let mut declared = tools::declared(request.root());
            let mut calls = review_all(&declared);
            // Only an answer with a fault pays for a walk through the conversation.
            if calls.iter().any(|call| call.state != State::Valid) && !tools::shows_all_tools(request.root()) {
                declared = Declared::unknown();
                calls = review_all(&declared);
            }
            let is_beyond_correction = |(call, reviewed): (&ToolCall, &Reviewed)| {
                reviewed.is_invalid()
                    && (!(call.arguments.can_change() && call.name.can_change())
                        || reviewed.arguments.len() > MAX_INVALID_BYTES
                        || (declared.lacks(&reviewed.tool())
                            && !declared.names().any(|tool| pairing::may_mean(&reviewed.name, tool))))
            };
            let is_final = found.is_final
                || found.cut_short
                || declared.may_act
                || found.calls.len() > MAX_CALLS
                || calls.iter().filter(|call| call.is_invalid()).count() > MAX_INVALID_CALLS
                || found.calls.iter().zip(&calls).any(is_beyond_correction);
            Self { answer: answer.clone(), calls, is_final, cut_short: found.cut_short }
        })
        .await
    }

    /// What to tell the model, if any call is beyond repair.
    pub fn complaint(&self) -> Option<String> {
        let mut faults = String::new();
        for call in &self.calls {
            if let State::Invalid(reason) = &call.state {
                let (quoted, rest) = call.arguments.split_at(call.arguments.floor_char_boundary(QUOTED_BYTES));
                let more = if rest.is_empty() {
                    String::new()
                } else {
                    format!(" {}", omission::mark(rest.len(), "more byte"))
                };
                let _ = write!(faults, "\nTool: {}\nArguments: {quoted}{more}\nProblem: {reason}\n", call.name);
            }
        }
        let request = "Make each of these calls again, with complete JSON arguments. Correct only what the problem names, \
            and keep every other argument exactly as it was. Reply with these calls alone.";
        (!faults.is_empty()).then(|| {
            format!("You answered the conversation above with tool calls that cannot be run:\n{faults}\n{request}")
        })
    }

    /// Replaces every invalid call with its correction from a second answer, or none of them.
    pub async fn corrected_by(mut self, second: Self, call: &Call) -> Self {
        let request = call.payload.clone();
        crate::runtime::cpu::run_for(self.answer.bytes.len() + second.answer.bytes.len(), move || {
            let declared = tools::declared(request.root());
            let corrections = pairing::corrections(&self.calls, &second.calls, &declared).filter(|_| !second.cut_short);
            let invalid = self.calls.iter_mut().filter(|call| call.is_invalid());
            for (call, correction) in invalid.zip(corrections.unwrap_or_default()) {
                (call.name, call.arguments) = (correction.name.clone(), correction.arguments.clone());
                call.state = State::Reasked;
            }
            self
        })
        .await
    }

    /// The names and arguments of the answer's calls, if it has some and all can be run.
    pub fn runnable_calls(&self) -> Option<Vec<(String, String)>> {
        let are_runnable = !(self.calls.is_empty() || self.cut_short || self.calls.iter().any(Reviewed::is_invalid));
        are_runnable.then(|| self.calls.iter().map(|call| (call.name.clone(), call.arguments.clone())).collect())
    }

    pub fn results(&self) -> impl Iterator<Item = &'static str> {
        self.calls.iter().map(|call| match call.state {
            State::Valid if self.answer.is_recovered => "repaired",
            State::Valid => "valid",
            State::Repaired => "repaired",
            State::Reasked => "reasked",
            State::Invalid(_) => "failed",
        })
    }

    /// The answer with its changed calls and, after a second call, the `usage` of both.
    pub fn rewritten(&self, dialect: &dyn Dialect, usage: Option<Usage>) -> Bytes {
        let is_changed = |call: &Reviewed| matches!(call.state, State::Repaired | State::Reasked);
        if usage.is_none() && !self.calls.iter().any(is_changed) {
            return self.answer.bytes.clone();
        }
        let (documents, mut splice) = (self.answer.documents(), Splice::new(&self.answer.bytes));
        for (call, reviewed) in
            dialect.tool_calls(&documents).calls.iter().zip(&self.calls).filter(|(_, call)| is_changed(call))
        {
            if call.name.text != reviewed.name {
                call.name.rewrite(&mut splice, &reviewed.name);
            }
            call.arguments.rewrite(&mut splice, &reviewed.arguments);
        }
        if let Some(total) = usage {
            dialect::restate_usage(dialect, &mut splice, &documents, total);
        }
        splice.finish().into()
    }
}

fn review(call: &ToolCall, declared: &Declared, cut_short: bool) -> Reviewed {
    let (name, mut arguments) = (call.name.text.clone(), call.arguments.text.clone());
    let tool = tools::qualified(&call.namespace, &name);
    let state = if declared.is_freeform(&tool) {
        State::Valid
    } else if declared.lacks(&tool) {
        let mut names: Vec<_> = declared.names().collect();
        names.sort_unstable();
        let choices =
            if names.len() <= NAMED_TOOLS { format!("; the tools are: {}", names.join(", ")) } else { String::new() };
        State::Invalid(format!("there is no tool named `{name}`{choices}"))
    } else {
        let schema = declared.schema(&tool).map(|schema| Schema::compile(schema.raw()));
        match schema::judge(&arguments, schema.as_ref()) {
            Verdict::Valid => State::Valid,
            Verdict::Repaired(_) if cut_short && arguments.trim().is_empty() => {
                State::Invalid("the output ran out".into())
            }
            Verdict::Repaired(_) if !call.arguments.can_change() => State::Valid,
            Verdict::Repaired(repaired) => {
                arguments = repaired;
                State::Repaired
            }
            Verdict::Invalid(reason) => State::Invalid(reason),
        }
    };
    Reviewed { namespace: call.namespace.clone(), name, arguments, state }
}
