//! Writes a Responses request from the shared model.

use crate::dialect::codec::*;
use crate::json::{Escaped, Node, Writer};

/// The lowest output limit that OpenAI accepts.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub fn write(request: &Request, profile: &Profile, notes: &mut Adaptations) -> Vec<u8> {
    let mut json = Writer::with_capacity(request.bytes + request.bytes / 16);
    json.object(|json| {
        // The other dialects store nothing, so the caller expects no copy to stay with the provider.
        json.member("model", &profile.model).member("store", false);
        json.optional("stream", request.is_streamed.then_some(true));
        json.optional(
            "max_output_tokens",
            profile.max_tokens(request.max_tokens, notes).map(|most| most.max(MIN_OUTPUT_TOKENS)),
        );
        request.write_sampling(profile, notes, json);
        match request.effort.map(|effort| effort.common_word().unwrap_or("none")) {
            Some(effort) if profile.quirks.refuses_effort || (effort == "none" && !profile.is_openai_model()) => {
                notes.left_out("reasoning_effort")
            }
            Some(effort) => _ = json.object_member("reasoning", |json| _ = json.member("effort", effort)),
            None => {}
        }
        if !profile.quirks.refuses_effort {
            json.member("include", Node::new(br#"["reasoning.encrypted_content"]"#));
        }
        if let Some(format) = &request.format {
            let kind = if matches!(format, Format::Json) { "json_object" } else { "json_schema" };
            json.object_member("text", |json| {
                _ = json.object_member("format", |json| format.write_schema(json.member("type", kind)))
            });
        }
        write_tools(request, profile, notes, json);
        let (instructions, turns) = request.split_instructions();
        let instructions = Escaped::join(instructions, "\n\n");
        // JSON mode demands the word "json" in the input, where `instructions` do not count.
        let in_input = matches!(request.format, Some(Format::Json)) && !instructions.is_empty();
        json.optional("instructions", Some(&instructions).filter(|text| !(text.is_empty() || in_input)));
        json.array_member("input", |json| {
            if in_input {
                write_message("developer", &[Part::Text(instructions)], json);
            }
            turns.iter().for_each(|turn| write_turn(turn, json));
        });
    });
    json.finish()
}

fn write_tools(request: &Request, profile: &Profile, notes: &mut Adaptations, json: &mut Writer) {
    if request.tools.is_empty() {
        return;
    }
    json.array_member("tools", |json| {
        for tool in &request.tools {
            // Left unset, `strict` is on in this dialect, and would make every argument required.
            json.object(|json| {
                tool.write_definition("parameters", json.member("type", "function").member("strict", tool.is_strict))
            });
        }
    });
    match &request.tool_choice {
        Some(ToolChoice::Tool(tool)) => {
            json.object_member("tool_choice", |json| _ = json.member("type", "function").member("name", &tool.name))
        }
        choice => json.optional("tool_choice", choice.as_ref().map(ToolChoice::word)),
    };
    request.write_parallel_flag(profile, notes, json);
}

fn write_turn(turn: &Turn, json: &mut Writer) {
    match turn.role {
        Role::System => write_message("developer", &turn.parts, json),
        Role::User => write_message("user", &turn.parts, json),
        Role::Assistant | Role::Tool => turn.parts.iter().for_each(|part| write_item(part, json)),
    }
}

fn write_message(role: &str, parts: &[Part], json: &mut Writer) {
    json.object(|json| {
        json.member("type", "message").member("role", role);
        match parts {
            [Part::Text(text)] => json.member("content", text),
            parts => json.array_member("content", |json| parts.iter().for_each(|part| write_part(part, json))),
        };
    });
}

fn write_item(part: &Part, json: &mut Writer) {
    let texts_of = |name: &str, kind: &str, text: &Escaped, json: &mut Writer| {
        json.array_member(name, |json| {
            if !text.is_empty() {
                json.object(|json| _ = json.member("type", kind).member("text", text));
            }
        });
    };
    match part {
        Part::Text(text) => json.object(|json| {
            texts_of("content", "output_text", text, json.member("type", "message").member("role", "assistant"))
        }),
        Part::Reasoning(Reasoning { text, seal, .. }) => json.object(|json| match seal.kind {
            SealKind::Encrypted => texts_of(
                "summary",
                "summary_text",
                text,
                json.member("type", "reasoning").member("encrypted_content", &seal.data),
            ),
            _ => texts_of(
                "content",
                "reasoning_text",
                text,
                json.member("type", "reasoning").member("id", &seal.data).array_member("summary", |_| {}),
            ),
        }),
        Part::Call(call) => json.object(|json| {
            json.member("type", "function_call").member("call_id", &call.id).member("name", &call.tool.name);
            json.member("arguments", call.arguments.encoded());
        }),
        Part::Result(result) => json.object(|json| {
            json.member("type", "function_call_output").member("call_id", &result.call_id);
            if !result.content.iter().any(Part::is_media) {
                json.member("output", result.text());
                return;
            }
            let flag = result.is_error.then(|| Part::note("Error:"));
            json.array_member("output", |json| {
                flag.iter().chain(&result.content).for_each(|part| write_part(part, json))
            });
        }),
        Part::Image { .. } | Part::Document { .. } => json,
    };
}

fn write_part(part: &Part, json: &mut Writer) {
    match part {
        Part::Text(text) => json.object(|json| _ = json.member("type", "input_text").member("text", text)),
        Part::Image { media, detail } => json.object(|json| {
            json.member("type", "input_image")
                .member("image_url", media)
                .member("detail", detail.unwrap_or(Node::new(b"\"auto\"")));
        }),
        Part::Document { media: Media::Url(url), .. } => {
            json.object(|json| _ = json.member("type", "input_file").member("file_url", url))
        }
        Part::Document { media, name } => json.object(|json| {
            json.member("type", "input_file").member("filename", Media::file_name(name)).member("file_data", media);
        }),
        Part::Reasoning(_) | Part::Call(_) | Part::Result(_) => json,
    };
}
