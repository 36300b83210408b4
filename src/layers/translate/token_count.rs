//! Counts a request's tokens for an upstream that cannot. Otherwise Claude Code would make paid calls to count them.

use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::reply::label;
use crate::call::{Call, Outcome, Reply};
use crate::dialect::Api;
use crate::runtime::cpu;

pub async fn answer(call: &Call, own: Api) -> Outcome {
    let payload = call.payload.clone();
    let count = cpu::run_for(payload.bytes.len(), move || {
        let counted = own.dialect().transcript(&payload.bytes).map(|transcript| transcript.size().0 as u64);
        counted.unwrap_or_else(|| payload.rough_tokens())
    });
    let body = match own {
        Api::Responses => json!({"object": "response.input_tokens", "input_tokens": count.await}),
        Api::Chat | Api::Messages => json!({"input_tokens": count.await}),
    };
    let mut headers = HeaderMap::new();
    label(&mut headers, false);
    crate::layers::adapt::report(call, &mut headers, "counted tokens in the gateway");
    Ok(Reply::whole(StatusCode::OK, headers, body.to_string().into()))
}
