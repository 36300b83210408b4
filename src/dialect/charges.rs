//! What a request says about how much it may cost.

use http::Method;
use percent_encoding::percent_decode_str;

use super::{Endpoint, Kind, Payload};
use crate::json::Node;

/// Whether the route is known to be free. An unknown route may cost money.
pub fn is_free(endpoint: &Endpoint) -> bool {
    if endpoint.is_read() || matches!(endpoint.method, Method::DELETE | Method::OPTIONS) {
        return true;
    }
    if endpoint.kind.is_metered() {
        return false;
    }
    let path = percent_decode_str(endpoint.path()).decode_utf8_lossy().to_ascii_lowercase();
    // A relay that decodes the path would end it there, and reach another route.
    if path.contains(['?', '#']) {
        return false;
    }
    let segments: Vec<_> = super::endpoint::segments(&path).collect();
    match segments.as_slice() {
        [_, _, .., "cancel" | "pause" | "stop" | "hangup" | "archive"] => true,
        ["deployments", _, route @ ..] | route => only_counts_or_stores(route),
    }
}

fn only_counts_or_stores(route: &[&str]) -> bool {
    match route {
        ["threads", "runs"] => false,
        ["messages", "count_tokens"] | ["responses", "input_tokens"] | ["tokenize" | "detokenize"] => true,
        ["tokenizers", "estimate-token-count"] | ["moderations"] => true,
        ["files"] | ["uploads" | "skills" | "conversations" | "assistants", ..] | ["containers", _, "files"] => true,
        ["threads"] | ["threads", _] | ["threads", _, "messages", ..] | ["chat", "completions", _] => true,
        _ => false,
    }
}

/// Whether OpenAI is asked to keep what it caches for 12 hours, at a higher price.
pub fn asks_for_long_cache(payload: &Payload) -> bool {
    payload.root().get("prompt_cache_options").get("ttl").is("12h")
}

/// How much a request lets the model write.
#[derive(Debug, PartialEq)]
pub struct Generation {
    /// The output limit of each answer.
    pub max_tokens: Option<u64>,
    pub answers: u64,
    pub asks_for_reasoning: bool,
    /// The work goes on after the reply, so the reply reports no usage.
    pub is_background: bool,
}

impl Generation {
    pub fn read(kind: Kind, payload: &Payload) -> Self {
        let [completion, output, max, count, best_of, prompt, background, deferred, reasoning @ ..] =
            payload.root().pick([
                "max_completion_tokens",
                "max_output_tokens",
                "max_tokens",
                "n",
                "best_of",
                "prompt",
                "background",
                "deferred",
                "reasoning_effort",
                "reasoning",
                "thinking",
                "enable_thinking",
            ]);
        // A limit under another dialect's name is ignored upstream.
        let limits = match kind {
            Kind::Responses => [output, Node::default()],
            Kind::Chat => [completion, max],
            _ => [max, Node::default()],
        };
        // A list of numbers is one prompt, in tokens.
        let prompts = prompt.items().filter(|prompt| prompt.is_string() || prompt.is_array()).count() as u64;
        let choices = count.u64().max(best_of.u64()).unwrap_or(1);
        Self {
            max_tokens: limits.into_iter().filter_map(Node::u64).filter(|limit| *limit > 0).max(),
            answers: if kind == Kind::Embeddings { 0 } else { choices.max(1).saturating_mul(prompts.max(1)) },
            asks_for_reasoning: reasoning.into_iter().any(is_turned_on),
            is_background: background.is_true() || deferred.is_true(),
        }
    }
}

fn is_turned_on(setting: Node) -> bool {
    let [effort, kind, enabled] = setting.pick(["effort", "type", "enabled"]);
    let setting = effort.or(kind).or(enabled).or(setting);
    setting.is_set() && !(setting.raw() == b"false" || setting.is("none") || setting.is("disabled"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_routes_that_are_known_to_be_free_are() {
        let is_free = |route: &str| {
            let (method, path) = route.split_once(' ').unwrap();
            let uri = format!("/v1{path}").parse().unwrap();
            is_free(&Endpoint::parse(&method.parse().unwrap(), &uri, &Default::default()).unwrap())
        };
        for route in [
            "GET /batches/b1",
            "DELETE /files/f1",
            "POST /files",
            "POST /%46iles/",
            "POST /uploads/u1/parts",
            "POST /moderations",
            "POST /deployments/d/moderations",
            "POST /messages/count_tokens",
            "POST /responses/input_tokens",
            "POST /responses/r1/cancel",
            "POST /messages/batches/b1/cancel",
        ] {
            assert!(is_free(route), "{route}");
        }
        for route in [
            "POST /chat/completions",
            "POST /images/generations",
            "POST /deployments/files/images/generations",
            "POST /audio/speech",
            "POST /batches",
            "POST /batches;/cancel",
            "POST /batches%3F/b1/cancel",
            "POST /messages/batches",
            "POST /threads/runs",
            "POST /threads/t1/runs",
            "POST /fine_tuning/jobs",
            "PUT /new/route",
        ] {
            assert!(!is_free(route), "{route}");
        }
    }

    fn read(kind: Kind, body: &'static str) -> Generation {
        Generation::read(kind, &Payload::scan(body.into()))
    }

    #[test]
    fn every_answer_counts_at_the_limit_that_the_provider_may_read() {
        for (kind, body, expected) in [
            (Kind::Chat, r#"{"max_tokens":900,"max_completion_tokens":1,"n":3}"#, (Some(900), 3)),
            (Kind::Chat, r#"{"max_output_tokens":1,"n":0}"#, (None, 1)),
            (Kind::Chat, r#"{"max_tokens":-1,"max_completion_tokens":0}"#, (None, 1)),
            (Kind::Responses, r#"{"max_output_tokens":7,"prompt":{"id":"p"}}"#, (Some(7), 1)),
            (Kind::Completions, r#"{"max_tokens":5,"n":2,"best_of":4,"prompt":["a","b"]}"#, (Some(5), 8)),
            (Kind::Completions, r#"{"prompt":[1,2,3]}"#, (None, 1)),
            (Kind::Embeddings, "{}", (None, 0)),
        ] {
            let generation = read(kind, body);
            assert_eq!((generation.max_tokens, generation.answers), expected, "{body}");
        }
    }

    #[test]
    fn reasoning_that_is_turned_off_is_not_asked_for() {
        for body in [r#"{"reasoning_effort":"low"}"#, r#"{"reasoning":{"max_tokens":9}}"#] {
            assert!(read(Kind::Chat, body).asks_for_reasoning, "{body}");
        }
        for body in
            ["{}", r#"{"reasoning":{"effort":"none"}}"#, r#"{"thinking":{"type":"disabled"},"enable_thinking":false}"#]
        {
            assert!(!read(Kind::Chat, body).asks_for_reasoning, "{body}");
        }
    }
}
