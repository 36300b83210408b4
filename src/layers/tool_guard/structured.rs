//! Checks an answer that was asked for in JSON, as a tool call's arguments are checked.

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::review::QUOTED_BYTES;
use super::{Guard, GuardedReply, summed};
use crate::call::Call;
use crate::dialect::{self, tools};
use crate::json::{self, Node, Splice};
use crate::runtime::cpu;
use crate::schema::{self, Schema, Verdict};
use crate::units::Usage;

struct Checked {
    text: String,
    verdict: Verdict,
    /// Asking again might repeat what the provider did.
    is_final: bool,
}

impl Guard {
    /// `None` if no JSON was asked for, or the reply has no finished text to check.
    pub(super) async fn judge_answer(
        &self,
        call: &Call,
        reply: &Bytes,
        usage: Option<Usage>,
        deadline: Instant,
    ) -> Option<GuardedReply> {
        let first = check(call, reply.clone()).await?;
        let (mut text, mut total, mut result) = (None, None, "failed");
        match first.verdict {
            Verdict::Valid => return Some(GuardedReply { bytes: reply.clone(), usage, result: None }),
            Verdict::Repaired(repaired) => (text, result) = (Some(repaired), "repaired"),
            Verdict::Invalid(problem) if !first.is_final && self.may_ask_again(call) && Instant::now() < deadline => {
                let asking = self.ask_again(call, complaint(call, &first.text, &problem));
                if let Ok(Some((second, extra))) = timeout_at(deadline, asking).await {
                    total = summed(usage, extra);
                    text = check(call, second.bytes).await.and_then(|second| match second.verdict {
                        Verdict::Valid => Some(second.text),
                        Verdict::Repaired(repaired) => Some(repaired),
                        Verdict::Invalid(_) => None,
                    });
                    result = if text.is_some() { "reasked" } else { result };
                }
            }
            Verdict::Invalid(_) => {}
        }
        self.report(call, result);
        let (dialect, root, mut splice) = (call.dialect(), Node::new(reply), Splice::new(reply));
        text.into_iter()
            .for_each(|text| splice.replace(dialect.final_text(root).unwrap_or_default(), json::quote(&text)));
        total.into_iter().for_each(|total| dialect::restate_usage(dialect, &mut splice, &[root], total));
        Some(GuardedReply { bytes: splice.finish().into(), usage: total.or(usage), result: Some(result) })
    }
}

async fn check(call: &Call, reply: Bytes) -> Option<Checked> {
    let (dialect, request) = (call.dialect(), call.payload.clone());
    cpu::run_for(reply.len(), move || {
        let schema = dialect.output_schema(request.root())?;
        let (text, calls) =
            (dialect.final_text(Node::new(&reply))?.text()?.into_owned(), dialect.tool_calls(&[Node::new(&reply)]));
        if !calls.calls.is_empty() {
            return None;
        }
        // Some servers leave the model's reasoning at the start of its text.
        let answer = text
            .trim_start()
            .strip_prefix("<think>")
            .and_then(|rest| rest.split_once("</think>"))
            .map(|(_, rest)| rest.trim());
        let verdict = match answer.unwrap_or(&text) {
            blank if blank.trim().is_empty() => Verdict::Invalid("the answer is empty".into()),
            written => {
                match schema::judge(written, schema.if_set().map(|schema| Schema::compile(schema.raw())).as_ref()) {
                    Verdict::Valid if answer.is_some() => Verdict::Repaired(written.into()),
                    verdict => verdict,
                }
            }
        };
        Some(Checked { text, verdict, is_final: calls.is_final || tools::declared(request.root()).may_act })
    })
    .await
}

/// What to tell the model. It includes the schema, which a relay may never have shown to the model.
fn complaint(call: &Call, answer: &str, problem: &str) -> String {
    let schema = call.dialect().output_schema(call.payload.root()).and_then(Node::if_set);
    let schema = schema.map(|schema| format!(" that matches this schema: {}", String::from_utf8_lossy(schema.raw())));
    format!(
        "Your answer to the conversation above is not in the required form.\nAnswer: {}\nProblem: {}\n\
         Give the same answer again, as JSON alone{}\nInvent no value. If you cannot answer, say so in plain words.",
        &answer[..answer.floor_char_boundary(QUOTED_BYTES)],
        problem.replace("the arguments are", "it is"),
        schema.unwrap_or(".".into()),
    )
}
