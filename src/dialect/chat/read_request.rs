//! Reads a Chat request into the shared model.

use crate::dialect::codec::*;
use crate::json::{Escaped, Node};

#[rustfmt::skip]
const USED: [&str; 20] = [
    "messages", "tools", "tool_choice", "parallel_tool_calls", "stream", "max_completion_tokens", "max_tokens",
    "temperature", "top_p", "stop", "response_format", "reasoning_effort", "reasoning", "n", "audio", "functions",
    "modalities", "model", "stream_options", "store",
];

pub fn read<'a>(body: Node<'a>, notes: &mut Adaptations) -> Result<Request<'a>> {
    let [messages, tools, choice, parallel, stream, limit, old_limit, temperature, top_p, rest @ ..] =
        notes.pick(body, USED);
    let [stop, format, effort, reasoning, n, audio, functions, modalities, ..] = rest;
    let refused = [
        (n.u64() > Some(1), "several choices (`n`)"),
        (audio.is_set() || modalities.items().any(|kind| !kind.is("text")), "output other than text (`modalities`)"),
        (functions.has_content(), "`functions`, the old form of `tools`"),
    ];
    if let Some((_, what)) = refused.into_iter().find(|(is_there, _)| *is_there) {
        return Err(Untranslatable(what.into()));
    }
    let mut request = Request {
        is_streamed: stream.is_true(),
        forbids_parallel_calls: parallel.raw() == b"false",
        max_tokens: limit.or(old_limit).u64(),
        temperature: temperature.if_set(),
        top_p: top_p.if_set(),
        stop: stop.items().chain([stop]).map(Escaped::of).filter(|stop| !stop.is_empty()).collect(),
        format: Format::of(format.get("type"), format.get("json_schema"))?,
        effort: Effort::of(effort.or(reasoning.get("effort"))),
        ..Request::default()
    };
    for tool in list(tools)? {
        match tool.pick(["type", "function", "custom"]) {
            [_, function, _] if function.is_object() => request.tools.push(Tool::function(function)),
            [_, _, custom] if custom.is_object() => request.tools.push(Tool::custom(custom)),
            [kind, ..] => request.leave_out_hosted_tool(&text(kind), notes)?,
        }
    }
    read_choice(choice, &mut request)?;
    for message in list(messages)? {
        read_message(message, &mut request, notes)?;
    }
    Ok(request)
}

fn read_choice(choice: Node, request: &mut Request) -> Result<()> {
    let name_of = |tool: Node| ToolName::of(tool.get("function").or(tool.get("custom")).get("name"));
    let [kind, allowed] = choice.pick(["type", "allowed_tools"]);
    request.tool_choice = match &*text(kind.or(choice)) {
        "" => None,
        "function" | "custom" => Some(ToolChoice::Tool(name_of(choice))),
        "allowed_tools" => {
            request.allow_only(allowed.get("tools").items().map(name_of));
            ToolChoice::of_word(&text(allowed.get("mode")))
        }
        word => Some(ToolChoice::of_word(word).ok_or_else(|| Untranslatable::of_type("a forced tool", word))?),
    };
    Ok(())
}

fn read_message<'a>(message: Node<'a>, request: &mut Request<'a>, notes: &mut Adaptations) -> Result<()> {
    let [role, content, calls, call_id, refusal, old_call, name] =
        message.pick(["role", "content", "tool_calls", "tool_call_id", "refusal", "function_call", "name"]);
    if name.has_content() && !role.is("tool") {
        notes.left_out("messages.name");
    }
    let mut parts = read_content(content.or(refusal))?;
    let role = match &*text(role) {
        _ if old_call.get("name").has_content() => {
            return Err(Untranslatable("`function_call`, the old form of `tool_calls`".into()));
        }
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => {
            parts = vec![Part::Result(ToolResult { call_id: text(call_id), content: parts, is_error: false })];
            Role::Tool
        }
        role => return Err(Untranslatable::of_type("a message", role)),
    };
    for call in list(calls)? {
        let [id, function, custom] = call.pick(["id", "function", "custom"]);
        let [name, arguments, input] = function.or(custom).pick(["name", "arguments", "input"]);
        let arguments = if function.is_set() { Arguments::of(arguments) } else { Arguments::of_input(input) };
        parts.push(Part::Call(ToolCall { id: text(id), tool: ToolName::of(name), arguments }));
    }
    request.push(role, parts);
    Ok(())
}

fn read_content(content: Node<'_>) -> Result<Vec<Part<'_>>> {
    if content.is_string() {
        return Ok(vec![Part::text(content)]);
    }
    let mut parts = Vec::new();
    for part in list(content)? {
        let [kind, words, refusal, image, file, document] =
            part.pick(["type", "text", "refusal", "image_url", "file", "document_url"]);
        parts.push(match &*text(kind) {
            "text" | "refusal" => Part::text(words.or(refusal)),
            "image_url" => {
                Part::Image { media: Media::of_url(image.get("url").or(image)), detail: image.get("detail").if_set() }
            }
            "file" if file.get("file_data").is_set() => {
                Media::of_file_data(file.get("file_data")).into_document(file.get("filename"))
            }
            "file" => return Err(Untranslatable("a stored file (`file_id`)".into())),
            "document_url" => Media::of_url(document).into_document(Node::default()),
            // Mistral's reasoning, which no other model can use.
            "thinking" => continue,
            kind => return Err(Untranslatable::of_type("content", kind)),
        });
    }
    Ok(parts)
}
