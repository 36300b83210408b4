//! Writes a Messages request from the shared model.

use crate::dialect::codec::*;
use crate::json::{Escaped, Node, Writer};

/// The output limit for a model whose own is not known. It is lowered if the upstream refuses it.
const DEFAULT_MAX_TOKENS: u64 = 32_000;
const MIN_THINKING_BUDGET: u64 = 1024;
const FIRST_ADAPTIVE_VERSION: (u8, u8) = (4, 6);
const FIRST_VERSION_WITHOUT_SAMPLING: (u8, u8) = (4, 7);
/// Messages has no JSON mode without a schema.
const JSON_INSTRUCTION: &str = "Reply with one JSON object and nothing else: no code fence, and no words around it.";
/// A conversation must start and end with the user.
const GO_ON: &str = "Continue.";

pub fn write(request: &Request, profile: &Profile, notes: &mut Adaptations) -> Vec<u8> {
    let asked = request.max_tokens.or(profile.listed_max_tokens).unwrap_or(DEFAULT_MAX_TOKENS);
    let max_tokens = profile.max_tokens(Some(asked), notes).unwrap_or(asked);
    let mut json = Writer::with_capacity(request.bytes + request.bytes / 16);
    json.object(|json| {
        json.member("model", &profile.model).member("max_tokens", max_tokens);
        json.optional("stream", request.is_streamed.then_some(true));
        let (is_thinking, effort) = write_thinking(request, profile, max_tokens, notes, json);
        write_sampling(request, profile, is_thinking, notes, json);
        if !request.stop.is_empty() {
            json.array_member("stop_sequences", |json| request.stop.iter().for_each(|stop| _ = json.item(stop)));
        }
        let schema = match &request.format {
            Some(Format::Schema { schema, .. }) => Some(schema::for_claude_output(*schema, notes)),
            _ => None,
        };
        if effort.is_some() || schema.is_some() {
            json.object_member("output_config", |json| {
                json.optional("effort", effort);
                if let Some(schema) = schema {
                    json.object_member("format", |json| {
                        _ = json.member("type", "json_schema").member("schema", Node::new(&schema))
                    });
                }
            });
        }
        write_tools(request, notes, json);
        write_conversation(request, profile, notes, json);
    });
    json.finish()
}

/// Returns whether thinking is on, and the effort to send if it is adaptive.
fn write_thinking(
    request: &Request,
    profile: &Profile,
    max_tokens: u64,
    notes: &mut Adaptations,
    json: &mut Writer,
) -> (bool, Option<&'static str>) {
    let Some(effort) = request.effort.filter(|effort| *effort != Effort::Off) else { return (false, None) };
    let is_adaptive = (profile.claude_version() >= Some(FIRST_ADAPTIVE_VERSION)) != profile.quirks.swaps_thinking_style;
    let (word, budget) = match effort {
        Effort::Off | Effort::Low => ("low", 2048),
        Effort::Medium => ("medium", 8192),
        Effort::High => ("high", 16_384),
        Effort::ExtraHigh => ("high", 24_576),
        Effort::Max => ("max", 24_576),
    };
    let budget = budget.min(max_tokens / 2);
    // With a budget, a turn that is under way must have begun with thinking.
    let this_turn = request.turns.iter().rev().take_while(|turn| matches!(turn.role, Role::Assistant | Role::Tool));
    let lacks_thinking = this_turn.last().is_some_and(|first| first.reasoning().next().is_none());
    let is_forced = request.tool_choice.as_ref().is_some_and(ToolChoice::is_forced);
    if profile.quirks.refuses_effort || is_forced || !is_adaptive && (lacks_thinking || budget < MIN_THINKING_BUDGET) {
        notes.left_out("reasoning_effort");
        return (false, None);
    }
    json.object_member("thinking", |json| match is_adaptive {
        true => _ = json.member("type", "adaptive"),
        false => _ = json.member("type", "enabled").member("budget_tokens", budget),
    });
    (true, is_adaptive.then_some(word))
}

fn write_sampling(request: &Request, profile: &Profile, is_thinking: bool, notes: &mut Adaptations, json: &mut Writer) {
    let is_fixed = is_thinking
        || profile.quirks.refuses_sampling
        || profile.claude_version() >= Some(FIRST_VERSION_WITHOUT_SAMPLING);
    let is_above_one = |number: Node| {
        str::from_utf8(number.raw()).is_ok_and(|text| text.parse().is_ok_and(|number: f64| number > 1.0))
    };
    match request.temperature {
        Some(_) if is_fixed => notes.left_out("temperature"),
        Some(temperature) if is_above_one(temperature) => {
            notes.push("lowered temperature to 1".into());
            json.member("temperature", 1_u64);
        }
        temperature => _ = json.optional("temperature", temperature),
    }
    match request.top_p {
        // Claude takes only one of the two.
        Some(_) if is_fixed || request.temperature.is_some() => notes.left_out("top_p"),
        top_p => _ = json.optional("top_p", top_p),
    }
}

fn write_tools(request: &Request, notes: &mut Adaptations, json: &mut Writer) {
    if request.tools.is_empty() {
        return;
    }
    // Claude's strict mode takes fewer schemas than OpenAI's. The tool guard checks the calls instead.
    if request.tools.iter().any(|tool| tool.is_strict) {
        notes.left_out("strict");
    }
    json.array_member("tools", |json| {
        request.tools.iter().for_each(|tool| _ = json.object(|json| tool.write_definition("input_schema", json)));
    });
    let Some(choice) = request.tool_choice.clone().or(request.forbids_parallel_calls.then_some(ToolChoice::Auto))
    else {
        return;
    };
    json.object_member("tool_choice", |json| {
        match &choice {
            ToolChoice::Tool(tool) => json.member("type", "tool").member("name", &tool.name),
            ToolChoice::Required => json.member("type", "any"),
            ToolChoice::Auto | ToolChoice::None => json.member("type", choice.word()),
        };
        let is_serial = request.forbids_parallel_calls && choice != ToolChoice::None;
        json.optional("disable_parallel_tool_use", is_serial.then_some(true));
    });
}

fn write_conversation(request: &Request, profile: &Profile, notes: &mut Adaptations, json: &mut Writer) {
    let (instructions, turns) = request.split_instructions();
    let (marks_cache, go_on) = (!profile.quirks.refuses_cache_marks, Part::note(GO_ON));
    let mut instructions: Vec<_> = instructions.cloned().map(Part::Text).filter(is_sendable).collect();
    if let Some(Format::Json) = request.format {
        notes.push("asked for JSON in the instructions".into());
        instructions.push(Part::note(JSON_INSTRUCTION));
    }
    if !instructions.is_empty() {
        json.array_member("system", |json| write_blocks(&Vec::from_iter(&instructions), marks_cache, json));
    }
    // Each message: whether it is the assistant's, and its parts. A later system turn becomes user text, in place.
    let mut messages: Vec<(bool, Vec<&Part>)> = vec![(false, Vec::new())];
    for turn in turns {
        let (is_answer, parts) = (turn.role == Role::Assistant, turn.parts.iter().filter(|part| is_sendable(part)));
        match messages.last_mut() {
            Some((was_answer, earlier)) if *was_answer == is_answer => earlier.extend(parts),
            _ => messages.extend(Some((is_answer, Vec::from_iter(parts))).filter(|(_, parts)| !parts.is_empty())),
        }
    }
    if messages.last().is_some_and(|(is_answer, _)| *is_answer) {
        notes.push("asked the model to continue its last message".into());
        messages.push((false, Vec::new()));
    }
    json.array_member("messages", |json| {
        for (at, (is_answer, parts)) in messages.iter().enumerate() {
            // Also mark where the previous request ended, so that its cache entry is found however much was added.
            let is_marked = marks_cache && !is_answer && at + 3 >= messages.len();
            let parts = if parts.is_empty() { &[&go_on] } else { &parts[..] };
            json.object(|json| {
                json.member("role", if *is_answer { "assistant" } else { "user" });
                json.array_member("content", |json| write_blocks(parts, is_marked, json));
            });
        }
    });
}

fn is_sendable(part: &Part) -> bool {
    match part {
        Part::Text(text) => !text.is_blank(),
        Part::Reasoning(reasoning) => matches!(reasoning.seal.kind, SealKind::Signature | SealKind::Redacted),
        _ => true,
    }
}

fn write_blocks(parts: &[&Part], is_marked: bool, json: &mut Writer) {
    for (at, part) in parts.iter().enumerate() {
        json.object(|json| {
            write_block(part, json);
            json.optional("cache_control", (is_marked && at + 1 == parts.len()).then(cache_mark));
        });
    }
}

fn write_block(part: &Part, json: &mut Writer) {
    match part {
        Part::Text(text) => json.member("type", "text").member("text", text),
        Part::Image { media, .. } => {
            json.member("type", "image").object_member("source", |json| write_source(media, json))
        }
        Part::Document { media, name } => {
            json.member("type", "document").optional("title", Some(name).filter(|name| !name.is_empty()));
            json.object_member("source", |json| write_source(media, json))
        }
        Part::Reasoning(Reasoning { seal: Seal { kind: SealKind::Redacted, data }, .. }) => {
            json.member("type", "redacted_thinking").member("data", data)
        }
        Part::Reasoning(Reasoning { text, seal, .. }) => {
            json.member("type", "thinking").member("thinking", text).member("signature", &seal.data)
        }
        Part::Call(call) => {
            json.member("type", "tool_use").member("id", &call.id).member("name", &call.tool.name);
            json.member("input", Node::new(&call.arguments.object()))
        }
        Part::Result(result) => {
            json.member("type", "tool_result")
                .member("tool_use_id", &result.call_id)
                .optional("is_error", result.is_error.then_some(true));
            match &Vec::from_iter(result.content.iter().filter(|part| is_sendable(part)))[..] {
                [] => json.member("content", Escaped::default()),
                [Part::Text(text)] => json.member("content", text),
                parts => json.array_member("content", |json| write_blocks(parts, false, json)),
            }
        }
    };
}

fn write_source(media: &Media, json: &mut Writer) {
    match media {
        Media::Url(url) => json.member("type", "url").member("url", url),
        Media::Base64 { media_type, data } => {
            let media_type = if media_type == "image/jpg" { "image/jpeg" } else { media_type };
            json.member("type", "base64").member("media_type", media_type).member("data", data)
        }
    };
}
