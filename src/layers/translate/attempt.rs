//! One translated call, with the resends that an upstream's refusals ask for.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::{Memory, Translate, errors, reply, token_count};
use crate::call::{Call, Code, Failure, Outcome, Target};
use crate::config::PromptCache;
use crate::dialect::codec::{self, Adaptations, Origin, Profile, Quirks, Remedy, ReplyPlan};
use crate::dialect::fault::{self, Fault};
use crate::dialect::{Api, Operation, Payload, stored_items};
use crate::json::Node;
use crate::layers::adapt;

const MAX_RESENDS: usize = 6;
/// With less room than this for the answer, it is better that the caller shortens its input.
const LEAST_OUTPUT_ROOM: usize = 4096;

/// A request in the upstream's dialect, and what is needed to translate its reply.
pub struct Translation {
    pub payload: Payload,
    pub plan: ReplyPlan,
    pub notes: Adaptations,
    /// The conversation as a JSON list, if the caller may later name the response in its place.
    pub input_to_keep: Option<Bytes>,
    /// For a Chat caller, the digest under which the reply's reasoning is kept.
    pub prompt_digest: [u8; 32],
}

impl Translate {
    /// A failure is still in the upstream's dialect.
    pub(super) async fn send_as(&self, call: &Call, api: Api) -> Outcome {
        let Some((own, operation)) = call.endpoint().operation().filter(|_| call.payload.readable) else {
            let message = "the body must be a JSON object, in UTF-8, to be translated for this upstream";
            return Err(Failure::own(Code::INVALID_REQUEST, message));
        };
        match operation {
            Operation::CountTokens => return token_count::answer(call, own).await,
            Operation::Compact if call.payload.model().is_empty() => {
                return Err(Failure::own(Code::INVALID_REQUEST, "a request for compaction needs a `model`"));
            }
            Operation::Compact | Operation::Converse => {}
        }
        let (upstream, model) = (&call.target.upstream, call.payload.model());
        let origin =
            blake3::Hasher::new_keyed(&upstream.state.id).update(&[api as u8]).update(model.as_bytes()).finalize();
        let known = self.memory.quirks.recall(call, api).unwrap_or_default();
        let refuses_cache_marks = known.refuses_cache_marks || upstream.settings.prompt_cache == Some(PromptCache::Off);
        let mut profile = Profile {
            api,
            model: model.into(),
            host: upstream.settings.url.host().into(),
            origin: Origin(u64::from_le_bytes(std::array::from_fn(|at| origin.as_bytes()[at]))),
            listed_max_tokens: (api == Api::Messages).then(|| self.prices.output_of(model).max_tokens).flatten(),
            quirks: Quirks { refuses_cache_marks, ..known },
        };
        let routed =
            call.with_target(Target { endpoint: Arc::new(call.endpoint().in_api(api)), ..call.target.clone() });
        let (mut sent, mut resends, mut lasting) = (self.translate(call, &profile).await?, 0..MAX_RESENDS, known);
        loop {
            let mut failure = match self.next.run(routed.with_payload(sent.payload.clone())).await {
                Ok(mut reply) => {
                    if lasting != known {
                        self.memory.quirks.keep(call, api, lasting);
                    }
                    adapt::report(call, &mut reply.headers, &sent.notes.to_string());
                    return reply::translate(call, api, &self.memory, sent, reply).await;
                }
                Err(failure) => failure,
            };
            let remedies = if resends.next().is_some() { remedies(&failure, &sent.payload) } else { Vec::new() };
            let Some((remedy, next)) = self.first_change(call, &profile, remedies, &sent).await else {
                adapt::report(call, &mut failure.headers, &sent.notes.to_string());
                return Err(failure);
            };
            self.telemetry.metrics.count_retry(&upstream.name, failure.label());
            if remedy.is_lasting {
                lasting = remedy.applied_to(lasting);
            }
            (profile.quirks, sent) = (remedy.applied_to(profile.quirks), next);
        }
    }

    /// The first of `remedies` that makes a difference to this request.
    async fn first_change(
        &self,
        call: &Call,
        profile: &Profile,
        remedies: Vec<Remedy>,
        sent: &Translation,
    ) -> Option<(Remedy, Translation)> {
        for remedy in remedies {
            let next = self
                .translate(call, &Profile { quirks: remedy.applied_to(profile.quirks), ..profile.clone() })
                .await
                .ok()?;
            if next.payload.bytes != sent.payload.bytes {
                return Some((remedy, next));
            }
        }
        None
    }

    async fn translate(&self, call: &Call, profile: &Profile) -> Result<Translation, Failure> {
        let (memory, owned, profile) = (self.memory.clone(), call.clone(), profile.clone());
        call.on_payload(move |_| translate(&owned, &profile, &memory)).await
    }
}

fn translate(call: &Call, profile: &Profile, memory: &Memory) -> Result<Translation, Failure> {
    let (scope, body) = (&call.request.caller.scope, &call.payload.bytes);
    let (own, operation) = call.endpoint().operation().unwrap_or((profile.api, Operation::Converse));
    let expanded = match own {
        Api::Responses => {
            stored_items::expand(body, |id| memory.conversations.items(scope, id)).map_err(errors::unexpanded)?
        }
        Api::Chat | Api::Messages => stored_items::Expanded { body: body.clone(), input_to_keep: None },
    };
    let mut notes = Adaptations::default();
    notes.push(format!("translated {} to {}", own.name(), profile.api.name()));
    let refuse = |what| errors::untranslatable(&what, call, profile.api);
    let mut request = own.codec().read_request(Node::new(&expanded.body), &mut notes).map_err(refuse)?;
    request.bytes = expanded.body.len();
    request.is_compaction |= operation == Operation::Compact;
    let mut prompt_digest = *scope;
    if own == Api::Chat {
        prompt_digest = super::memory::digest(scope, &request.turns);
        memory.conversations.restore_reasoning(scope, profile.origin, &mut request);
    }
    let plan = codec::prepare(&mut request, profile, &mut notes).map_err(refuse)?;
    let translated = profile.api.codec().write_request(&request, profile, &mut notes).map_err(refuse)?;
    let input_to_keep = expanded.input_to_keep.filter(|_| !request.is_compaction);
    Ok(Translation { payload: Payload::scan(translated.into()), plan, notes, input_to_keep, prompt_digest })
}

fn remedies(failure: &Failure, sent: &Payload) -> Vec<Remedy> {
    match failure.fault {
        _ if failure.own.is_some() => Vec::new(),
        // The window includes the output, and agents ask for far more output than they use.
        Fault::Overflow(overflow) => {
            let room = overflow.limit.filter(|_| !overflow.input_only).and_then(|window| {
                let input = overflow.input.unwrap_or_else(|| sent.rough_tokens() as usize * 5 / 4);
                window.checked_sub(input).filter(|room| *room >= LEAST_OUTPUT_ROOM.min(window / 8))
            });
            let max_tokens = room.map(|room| room as u64).filter(|room| Some(*room) < sent.max_tokens);
            Vec::from_iter(max_tokens.map(Remedy::lower_output))
        }
        // OpenRouter answers 404 where no host takes images, and llama.cpp 500.
        Fault::Rejected | Fault::UnknownModel => Remedy::for_refusal(&fault::message(&failure.body)),
        Fault::ServerError if failure.status == StatusCode::INTERNAL_SERVER_ERROR => {
            Remedy::for_refusal(&fault::message(&failure.body))
        }
        _ => Vec::new(),
    }
}
