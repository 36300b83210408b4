//! Adds the passages of the documents that a call names, and notices a text that would be cheaper as one.

mod repeats;

use std::sync::Arc;

pub use repeats::Repeats;

use crate::call::{Call, Code, Failure, Outcome};
use crate::compress::{self, Indexed, Similarity};
use crate::config::Config;
use crate::dialect::{Payload, questions};
use crate::documents::Named;
use crate::layers::support::async_layer::Next;
use crate::layers::support::embeddings::{Embeddings, Lookup};
use crate::layers::support::subrequest::Subrequests;
use crate::runtime::cpu;
use crate::telemetry::{Step, Telemetry};

/// Up to this many tokens of passages are chosen on the I/O thread, which is quicker than handing over.
const INLINE_TOKENS: usize = 16_000;
const INLINE_DOCUMENT_BYTES: u64 = 4 << 20;

pub struct Documents {
    embedding_model: Option<String>,
    embeddings: Arc<Embeddings>,
    repeats: Arc<Repeats>,
    subrequests: Subrequests,
    telemetry: Arc<Telemetry>,
    next: Next,
}

struct Opened {
    name: String,
    indexed: Arc<Indexed>,
    max_tokens: usize,
}

impl Documents {
    pub fn new(
        config: &Config,
        embeddings: &Arc<Embeddings>,
        repeats: &Arc<Repeats>,
        subrequests: &Subrequests,
        telemetry: &Arc<Telemetry>,
        next: Next,
    ) -> Self {
        Self {
            embedding_model: config.context.embedding_model.clone(),
            embeddings: embeddings.clone(),
            repeats: repeats.clone(),
            subrequests: subrequests.clone(),
            telemetry: telemetry.clone(),
            next,
        }
    }

    pub fn applies(call: &Call) -> bool {
        !call.request.documents.is_empty() || call.payload.bytes.len() >= repeats::MIN_BYTES
    }

    pub async fn call(&self, call: Call) -> Outcome {
        // An SDK sends its default headers with every call, embeddings and model lists too.
        if call.endpoint().operation().is_none() {
            return self.next.run(call).await;
        }
        if call.request.documents.is_empty() {
            self.repeats.watch(&call).await;
            return self.next.run(call).await;
        }
        let (mut opened, mut is_light) = (Vec::new(), true);
        for Named { name, found } in &call.request.documents {
            let document = found.clone()?.ok_or_else(|| not_found(name))?;
            is_light &= document.info.bytes <= INLINE_DOCUMENT_BYTES;
            opened.push(Opened {
                name: name.clone(),
                indexed: document.indexed().await,
                max_tokens: document.info.max_tokens,
            });
            let source = if document.is_uploaded { "upload" } else { "configuration" };
            self.telemetry.metrics.document_calls.with_label_values(&[source]).inc();
        }
        is_light &=
            opened.iter().map(|it| it.max_tokens).sum::<usize>() <= INLINE_TOKENS && call.payload.bytes.len() < 1 << 20;
        let payload = match &self.embedding_model {
            None if is_light => with_passages(&call, &opened, None),
            None => add_off_thread(&call, &opened.into(), None).await,
            Some(model) => {
                let (opened, lookup) = (opened.into(), Lookup::new(&self.embeddings, &call, model));
                let by_words = add_off_thread(&call, &opened, Some(&lookup)).await;
                let has_more = Box::pin(lookup.fetch(&self.subrequests, &call)).await;
                if has_more { add_off_thread(&call, &opened, Some(&lookup)).await } else { by_words }
            }
        };
        // A call that adds only a tool result to stored history needs no passages: they are in that history.
        let payload = payload.or_else(|| call.payload.continues_stored_history.then(|| call.payload.clone()));
        let message = "`X-Outrigger-Documents` needs a request with text from the user, to look up in the documents";
        let payload = payload.ok_or_else(|| Failure::own(Code::INVALID_REQUEST, message))?;
        let names = Vec::from_iter(call.request.documents.iter().map(|named| named.name.as_str())).join(", ");
        call.trace()
            .note(Step::Documents { names: names.into(), bytes: payload.bytes.len() - call.payload.bytes.len() });
        self.next.run(call.with_payload(payload)).await
    }
}

async fn add_off_thread(call: &Call, opened: &Arc<[Opened]>, lookup: Option<&Arc<Lookup>>) -> Option<Payload> {
    let (call, opened, lookup) = (call.clone(), opened.clone(), lookup.cloned());
    cpu::run_for(call.payload.bytes.len(), move || {
        let similarity = |document: &compress::Chunked, question: &str| lookup.as_ref()?.similarity(document, question);
        with_passages(&call, &opened, Some(&similarity))
    })
    .await
}

fn with_passages(call: &Call, opened: &[Opened], similarity: Option<Similarity>) -> Option<Payload> {
    let dialect = call.endpoint().operation().filter(|_| call.payload.readable)?.0.dialect();
    let (asks, mut preface) = (questions::latest(dialect, &call.payload, compress::QUESTIONS_WEIGHED), String::new());
    for Opened { name, indexed, max_tokens } in opened {
        // The earlier questions are out of sight, but their passages are still in the stored history.
        if call.payload.continues_stored_history && similarity.is_none() && !indexed.has_a_word_of(&asks) {
            continue;
        }
        let passages = indexed.passages(&asks, *max_tokens, similarity);
        preface.extend(["<document name=\"", name, "\">\n", passages.trim_end(), "\n</document>\n\n"]);
    }
    questions::with_preface(dialect, &call.payload, &preface)
}

pub fn not_found(name: &str) -> Failure {
    let message = format!(
        "there is no document `{name}` for this key; upload it with `PUT /documents/{name}`, or add it under `[documents]`"
    );
    Failure::own(Code::NOT_FOUND, message)
}
