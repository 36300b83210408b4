//! The verdict on each call in one answer, and the answer with its bad calls replaced.

use std::borrow::Cow;
use std::fmt::Write;

use bytes::Bytes;

use crate::call::Call;
use crate::dialect::tools::{self, Declared, ToolCall};
use crate::dialect::{self, Dialect, sse};
use crate::json::{Node, Splice};
use crate::schema::{self, Schema, Verdict};
use crate::usage::Usage;

/// Later calls in one answer pass unchecked.
const MAX_CALLS: usize = 256;
/// How much of a bad call is quoted back to the model.
const QUOTED_BYTES: usize = 4000;
const NAMED_TOOLS: usize = 50;

/// A whole reply, or a run of whole events.
#[derive(Clone)]
pub struct Answer {
    pub bytes: Bytes,
    pub is_events: bool,
}

impl Answer {
    /// Empty if an event's data spans several lines, since that cannot be edited in place.
    fn documents(&self) -> Vec<Node<'_>> {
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
    answer: Answer,
    calls: Vec<Reviewed>,
    /// Asking again cannot help, or would repeat work.
    pub is_final: bool,
}

/// A call as it should reach the caller.
struct Reviewed {
    name: String,
    arguments: String,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Valid,
    Repaired,
    Reasked,
    Invalid(String),
}

impl Review {
    pub async fn of(call: &Call, answer: Answer) -> Self {
        let (dialect, request) = (call.dialect(), call.payload.clone());
        crate::cpu::run_for(answer.bytes.len(), move || {
            let found = dialect.tool_calls(&answer.documents());
            let declared = tools::declared(request.root());
            let calls: Vec<_> =
                found.calls.iter().take(MAX_CALLS).map(|call| review(call, &declared, found.cut_short)).collect();
            let is_stuck = |(call, reviewed): (&ToolCall, &Reviewed)| {
                reviewed.state != State::Valid && !(call.arguments.can_change() && call.name.can_change())
            };
            let is_final = found.is_final || found.cut_short || found.calls.iter().zip(&calls).any(is_stuck);
            Self { answer: answer.clone(), calls, is_final }
        })
        .await
    }

    /// What to tell the model, if any call is beyond repair.
    pub fn complaint(&self) -> Option<String> {
        let mut faults = String::new();
        for call in &self.calls {
            if let State::Invalid(reason) = &call.state {
                let (quoted, rest) = call.arguments.split_at(call.arguments.floor_char_boundary(QUOTED_BYTES));
                let more =
                    if rest.is_empty() { String::new() } else { format!(" [{} more bytes omitted]", rest.len()) };
                let _ = write!(faults, "\nTool: {}\nArguments: {quoted}{more}\nProblem: {reason}\n", call.name);
            }
        }
        let request =
            "Make each of these calls again, corrected, with complete JSON arguments. Reply with the calls alone.";
        (!faults.is_empty()).then(|| {
            format!("You answered the conversation above with tool calls that cannot be run:\n{faults}\n{request}")
        })
    }

    /// Replaces every invalid call with a good one from a second answer, or none of them.
    pub fn take_corrections(&mut self, second: &Self) {
        let is_invalid = |call: &Reviewed| matches!(call.state, State::Invalid(_));
        let meaning = |call: &Reviewed| (call.name.clone(), crate::json::fingerprint(call.arguments.as_bytes()));
        // The model may repeat the calls that were fine.
        let fine: Vec<_> = self.calls.iter().filter(|call| !is_invalid(call)).map(meaning).collect();
        let mut offers: Vec<_> =
            second.calls.iter().filter(|call| !is_invalid(call) && !fine.contains(&meaning(call))).collect();
        let mut bad: Vec<_> = self.calls.iter_mut().filter(|call| is_invalid(call)).collect();
        if offers.len() < bad.len() {
            return;
        }
        bad.sort_by_key(|call| !offers.iter().any(|offer| offer.name == call.name));
        for call in bad {
            let offer = offers.remove(offers.iter().position(|offer| offer.name == call.name).unwrap_or(0));
            *call = Reviewed { name: offer.name.clone(), arguments: offer.arguments.clone(), state: State::Reasked };
        }
    }

    pub fn results(&self) -> impl Iterator<Item = &'static str> {
        self.calls.iter().map(|call| match call.state {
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
    let schema = declared.schema_of(call);
    let state = if schema.is_none() && declared.is_complete {
        let mut names: Vec<_> = declared.schemas.keys().map(String::as_str).collect();
        names.sort_unstable();
        let choices =
            if names.len() <= NAMED_TOOLS { format!("; the tools are: {}", names.join(", ")) } else { String::new() };
        State::Invalid(format!("there is no tool named `{name}`{choices}"))
    } else {
        let schema = schema.filter(|schema| schema.is_object()).map(|schema| Schema::compile(schema.raw()));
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
    Reviewed { name, arguments, state }
}
