//! Whole translations in one call, for the tests and the fuzzer.

use super::*;
use crate::dialect::{Api, sse};

pub fn profile(api: Api, model: &str) -> Profile {
    Profile {
        api,
        model: model.into(),
        host: "relay.example".into(),
        origin: Origin(7),
        listed_max_tokens: None,
        quirks: Quirks::default(),
    }
}

pub fn translate_request(caller: Api, profile: &Profile, body: &[u8]) -> Result<(Vec<u8>, ReplyPlan, Adaptations)> {
    let mut notes = Adaptations::default();
    let mut request = caller.codec().read_request(Node::new(body), &mut notes)?;
    let plan = prepare(&mut request, profile, &mut notes)?;
    Ok((profile.api.codec().write_request(&request, profile, &mut notes)?, plan, notes))
}

/// `reply` is one document, or events.
pub fn translate_reply(
    upstream: Api,
    caller: Api,
    plan: ReplyPlan,
    is_streamed: bool,
    reply: &[u8],
) -> std::result::Result<Vec<u8>, ReplyError> {
    let head = ReplyHead { seed: 1, model: "m".into(), created: 1, is_streamed, estimated_input: 9 };
    let mut translator = ReplyTranslator::new(upstream, caller, Node::default(), head, plan);
    match Node::new(reply) {
        whole if whole.is_object() => translator.read(whole)?,
        _ => sse::events(reply).try_for_each(|event| translator.read(Node::new(&event.data)))?,
    }
    translator.finish(None)?;
    Ok(translator.take_output())
}
