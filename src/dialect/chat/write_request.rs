//! Writes a Chat request from the shared model.

use crate::dialect::codec::*;
use crate::json::{self, Escaped, NULL, Node, Writer};

/// Gemini takes this in place of a signature that was lost.
const NO_SIGNATURE: &[u8] = br#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;
const MEDIA_FOLLOWS: &str = "[The result's images or files follow in the next message.]";
use crate::providers::ReasoningSwitch;

pub fn write(request: &Request, profile: &Profile, notes: &mut Adaptations) -> Result<Vec<u8>> {
    let mut parts = request
        .turns
        .iter()
        .flat_map(|turn| turn.parts.iter().chain(turn.results().flat_map(|result| &result.content)));
    if parts.any(|part| matches!(part, Part::Document { media: Media::Url(_), .. })) {
        return Err(Untranslatable("a document given by its URL".into()));
    }
    let mut json = Writer::with_capacity(request.bytes + request.bytes / 16);
    json.object(|json| {
        json.member("model", &profile.model).optional("stream", request.is_streamed.then_some(true));
        let is_new_name = profile.is_openai_model();
        let limit_name = if is_new_name { "max_completion_tokens" } else { "max_tokens" };
        json.optional(limit_name, profile.max_tokens(request.max_tokens, notes));
        request.write_sampling(profile, notes, json);
        if !request.stop.is_empty() {
            json.array_member("stop", |json| request.stop.iter().for_each(|stop| _ = json.item(stop)));
        }
        write_effort(request, profile, notes, json);
        match &request.format {
            None => {}
            Some(Format::Json) => {
                _ = json.object_member("response_format", |json| _ = json.member("type", "json_object"))
            }
            Some(format) => {
                json.object_member("response_format", |json| {
                    json.member("type", "json_schema").object_member("json_schema", |json| format.write_schema(json));
                });
            }
        }
        write_tools(request, profile, notes, json);
        json.array_member("messages", |json| write_messages(request, profile, json));
    });
    Ok(json.finish())
}

fn write_effort(request: &Request, profile: &Profile, notes: &mut Adaptations, json: &mut Writer) {
    let Some(effort) = request.effort else { return };
    let word = effort.common_word();
    match profile.reasoning_switch() {
        _ if profile.quirks.refuses_effort => notes.left_out("reasoning_effort"),
        // Few other models know the word for no effort.
        ReasoningSwitch::ReasoningEffort if word.is_none() && !profile.is_openai_model() => {
            notes.left_out("reasoning_effort")
        }
        ReasoningSwitch::ReasoningEffort => _ = json.member("reasoning_effort", word.unwrap_or("none")),
        ReasoningSwitch::Thinking => {
            json.object_member("thinking", |json| {
                _ = json.member("type", if word.is_some() { "enabled" } else { "disabled" })
            });
        }
        ReasoningSwitch::EnableThinking => _ = json.member("enable_thinking", word.is_some()),
        ReasoningSwitch::Reasoning => {
            json.object_member("reasoning", |json| _ = json.member("effort", word.unwrap_or("none")));
        }
    }
}

fn write_tools(request: &Request, profile: &Profile, notes: &mut Adaptations, json: &mut Writer) {
    if request.tools.is_empty() {
        return;
    }
    json.array_member("tools", |json| {
        for tool in &request.tools {
            json.object(|json| {
                json.member("type", "function").object_member("function", |json| {
                    tool.write_definition("parameters", json);
                    json.optional("strict", tool.is_strict.then_some(true));
                });
            });
        }
    });
    match &request.tool_choice {
        Some(ToolChoice::Tool(tool)) => {
            json.object_member("tool_choice", |json| {
                json.member("type", "function").object_member("function", |json| _ = json.member("name", &tool.name));
            });
        }
        choice => _ = json.optional("tool_choice", choice.as_ref().map(ToolChoice::word)),
    }
    request.write_parallel_flag(profile, notes, json);
}

fn write_messages(request: &Request, profile: &Profile, json: &mut Writer) {
    // A relay passes cache marks on to Claude, which caches nothing without them.
    let marks_cache = profile.is_claude() && !profile.quirks.refuses_cache_marks;
    let (instructions, turns) = request.split_instructions();
    let instructions = [Part::Text(Escaped::join(instructions, "\n\n"))];
    if texts(&instructions).any(|text| !text.is_empty()) {
        write_message("system", instructions.iter(), marks_cache, json);
    }
    for (at, turn) in turns.iter().enumerate() {
        let is_marked = marks_cache && at + 1 == turns.len();
        match turn.role {
            // Other models refuse a later system message, or move it to the top, which loses the cache.
            Role::System if profile.is_openai_model() && !turn.has_media() => {
                write_message("system", turn.parts.iter(), false, json)
            }
            Role::System | Role::User => write_message("user", turn.parts.iter(), is_marked, json),
            Role::Assistant => _ = json.object(|json| write_answer(turn, profile, json)),
            Role::Tool => write_results(turn, is_marked, json),
        }
    }
}

fn write_message<'p>(role: &str, parts: impl Iterator<Item = &'p Part<'p>>, is_marked: bool, json: &mut Writer) {
    json.object(|json| write_content(&Vec::from_iter(parts), is_marked, json.member("role", role)));
}

fn write_content(parts: &[&Part], is_marked: bool, json: &mut Writer) {
    if let ([Part::Text(text)], false) = (parts, is_marked) {
        json.member("content", text);
        return;
    }
    json.array_member("content", |json| {
        for (at, part) in parts.iter().enumerate() {
            json.object(|json| {
                match part {
                    Part::Text(text) => json.member("type", "text").member("text", text),
                    Part::Image { media, detail } => {
                        json.member("type", "image_url").object_member("image_url", |json| {
                            _ = json
                                .member("url", media)
                                .optional("detail", detail.filter(|detail| !detail.is("original")))
                        })
                    }
                    Part::Document { media, name } => json.member("type", "file").object_member("file", |json| {
                        json.member("filename", Media::file_name(name)).member("file_data", media);
                    }),
                    Part::Reasoning(_) | Part::Call(_) | Part::Result(_) => json,
                };
                json.optional("cache_control", (is_marked && at + 1 == parts.len()).then(cache_mark));
            });
        }
    });
}

/// A tool message holds only text, and nothing may come between two of them.
fn write_results(turn: &Turn, is_marked: bool, json: &mut Writer) {
    let count = turn.results().count();
    for (at, result) in turn.results().enumerate() {
        let note = Escaped::from_text(if result.content.iter().any(Part::is_media) { MEDIA_FOLLOWS } else { "" });
        let text = Escaped::join([&result.text(), &note], "\n");
        let is_marked = is_marked && at + 1 == count && !text.is_blank();
        json.object(|json| {
            write_content(
                &[&Part::Text(text)],
                is_marked,
                json.member("role", "tool").member("tool_call_id", &result.call_id),
            );
        });
    }
    let mut media = turn.results().flat_map(|result| &result.content).filter(|part| part.is_media()).peekable();
    if media.peek().is_some() {
        write_message("user", media, false, json);
    }
}

fn write_answer(turn: &Turn, profile: &Profile, json: &mut Writer) {
    let sealed = |kind| turn.reasoning().filter(move |reasoning| reasoning.seal.kind == kind);
    let thought = |kind| Escaped::join(sealed(kind).map(|reasoning| &reasoning.text), "");
    let state =
        |kind| sealed(kind).next().map(|it| it.seal.data.text()).filter(|state| json::is_valid(state.as_bytes()));
    let (text, has_calls) = (Escaped::join(texts(&turn.parts), "\n\n"), turn.calls().next().is_some());
    json.member("role", "assistant");
    match thought(SealKind::Tagged) {
        tagged if !tagged.is_empty() => json
            .member("content", [&Escaped::from_text("<think>"), &tagged, &Escaped::from_text("</think>\n\n"), &text]),
        _ if text.is_empty() && has_calls => json.member("content", NULL),
        _ => json.member("content", text),
    };
    match sealed(SealKind::Plain).next() {
        Some(first) if first.seal.data.bytes() == b"reasoning" => json.member("reasoning", thought(SealKind::Plain)),
        Some(_) => json.member("reasoning_content", thought(SealKind::Plain)),
        None => json
            .optional("reasoning_content", (profile.quirks.demands_reasoning && !profile.is_gemini()).then_some(" ")),
    };
    json.optional("reasoning_details", state(SealKind::Details).as_ref().map(|details| Node::new(details.as_bytes())));
    if !has_calls {
        return;
    }
    let extras = state(SealKind::CallExtras).unwrap_or_default();
    let mut extras = Node::new(extras.as_bytes()).items();
    let stand_in = (profile.quirks.demands_reasoning && profile.is_gemini()).then_some(Node::new(NO_SIGNATURE));
    json.array_member("tool_calls", |json| {
        for call in turn.calls() {
            json.object(|json| {
                json.member("id", &call.id).member("type", "function").object_member("function", |json| {
                    json.member("name", &call.tool.name).member("arguments", call.arguments.encoded());
                });
                json.optional("extra_content", extras.next().map_or(stand_in, Node::if_set));
            });
        }
    });
}
