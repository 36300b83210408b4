//! Reads a Responses request into the shared model.

use crate::dialect::codec::*;
use crate::json::{Escaped, Node};

#[rustfmt::skip]
const USED: [&str; 18] = [
    "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "stream", "max_output_tokens", "temperature",
    "top_p", "text", "reasoning", "conversation", "prompt", "background", "model", "store", "include",
    "previous_response_id",
];
/// Items for tools that the provider ran itself. The text after them gives the outcome.
#[rustfmt::skip]
const HOSTED_ITEMS: [&str; 6] = [
    "web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call", "mcp_list_tools",
];
const SEARCH_TOOL: &str = "tool_search";

/// Any `previous_response_id` and `item_reference` have been expanded.
pub fn read<'a>(body: Node<'a>, notes: &mut Adaptations) -> Result<Request<'a>> {
    let [input, instructions, tools, choice, parallel, stream, limit, temperature, top_p, rest @ ..] =
        notes.pick(body, USED);
    let [output, reasoning, conversation, prompt, background, ..] = rest;
    let stored = [
        (conversation.has_content(), "conversation"),
        (prompt.has_content(), "prompt"),
        (background.is_true(), "background"),
    ];
    if let Some((_, name)) = stored.iter().find(|(is_there, _)| *is_there) {
        return Err(Untranslatable(format!("state that is stored with the provider (`{name}`)")));
    }
    let [format] = notes.pick(output, ["format"]);
    let request = Request {
        is_streamed: stream.is_true(),
        forbids_parallel_calls: parallel.raw() == b"false",
        max_tokens: limit.u64(),
        temperature: temperature.if_set(),
        top_p: top_p.if_set(),
        format: Format::of(format.get("type"), format)?,
        effort: Effort::of(reasoning.get("effort")),
        ..Request::default()
    };
    let mut reader = Reader { request, notes };
    reader.add_tools(tools, "", false)?;
    reader.request.push(Role::System, read_content(instructions)?);
    if input.is_string() {
        reader.request.push(Role::User, vec![Part::text(input)]);
    } else {
        list(input)?.into_iter().try_for_each(|item| reader.item(item))?;
    }
    let mut request = reader.request;
    // With no search of the caller's own, deferred tools could never be found.
    if !request.tools.iter().any(|tool| tool.kind == ToolKind::Search) {
        request.tools.iter_mut().for_each(|tool| tool.is_deferred = false);
    }
    read_choice(choice, &mut request)?;
    Ok(request)
}

fn name_of(tool: Node) -> ToolName {
    let [namespace, name] = tool.pick(["namespace", "name"]);
    ToolName { namespace: text(namespace), name: text(name) }
}

fn read_choice(choice: Node, request: &mut Request) -> Result<()> {
    request.tool_choice = match &*text(choice.get("type").or(choice)) {
        "" => None,
        "function" | "custom" => Some(ToolChoice::Tool(name_of(choice))),
        "allowed_tools" => {
            request.allow_only(choice.get("tools").items().map(name_of));
            ToolChoice::of_word(&text(choice.get("mode")))
        }
        word => Some(ToolChoice::of_word(word).ok_or_else(|| Untranslatable::of_type("a forced hosted tool", word))?),
    };
    Ok(())
}

struct Reader<'a, 'n> {
    request: Request<'a>,
    notes: &'n mut Adaptations,
}

impl<'a> Reader<'a, '_> {
    fn add_tools(&mut self, tools: Node<'a>, namespace: &str, are_found: bool) -> Result<()> {
        for definition in list(tools)? {
            let mut tool = match &*text(definition.get("type")) {
                "function" => Tool::function(definition),
                "custom" => Tool::custom(definition),
                "namespace" if namespace.is_empty() && definition.get("name").has_content() => {
                    self.add_tools(definition.get("tools"), &text(definition.get("name")), are_found)?;
                    continue;
                }
                SEARCH_TOOL if definition.get("execution").is("client") => {
                    Tool { name: search_tool(), kind: ToolKind::Search, ..Tool::function(definition) }
                }
                kind => {
                    self.request.leave_out_hosted_tool(kind, self.notes)?;
                    continue;
                }
            };
            (tool.name.namespace, tool.is_deferred) = (namespace.into(), tool.is_deferred && !are_found);
            self.request.tools.push(tool);
        }
        Ok(())
    }

    fn item(&mut self, item: Node<'a>) -> Result<()> {
        let names =
            ["type", "role", "content", "call_id", "arguments", "input", "output", "encrypted_content", "tools"];
        let [kind, role, content, call_id, arguments, input, output, sealed, tools] = item.pick(names);
        let call =
            |tool, arguments| (Role::Assistant, vec![Part::Call(ToolCall { id: text(call_id), tool, arguments })]);
        let result =
            |content| (Role::Tool, vec![Part::Result(ToolResult { call_id: text(call_id), content, is_error: false })]);
        let is_hosted = || item.get("execution").is("server");
        let (role, parts) = match &*text(kind) {
            "" | "message" => match &*text(role) {
                "system" | "developer" => (Role::System, read_content(content)?),
                "user" => (Role::User, read_content(content)?),
                "assistant" => (Role::Assistant, read_content(content)?),
                role => return Err(Untranslatable::of_type("a message", role)),
            },
            "function_call" => call(name_of(item), Arguments::of(arguments)),
            "custom_tool_call" => call(name_of(item), Arguments::of_input(input)),
            "function_call_output" | "custom_tool_call_output" => result(read_content(output)?),
            "tool_search_call" if is_hosted() => return Ok(()),
            "tool_search_call" => call(search_tool(), Arguments::of(arguments)),
            "tool_search_output" => {
                let known = self.request.tools.len();
                self.add_tools(tools, "", true)?;
                let names: Vec<_> = self.request.tools[known..].iter().map(|tool| tool.name.joined()).collect();
                if is_hosted() {
                    return Ok(());
                }
                result(vec![Part::note(&format!("These tools are now available: [{}]", names.join(", ")))])
            }
            "additional_tools" => return self.add_tools(tools, "", false),
            "reasoning" => {
                let pieces: Vec<_> = item.get("summary").items().map(|piece| Escaped::of(piece.get("text"))).collect();
                (
                    Role::Assistant,
                    Vec::from_iter(Reasoning::unwrap(Escaped::join(&pieces, ""), sealed).map(Part::Reasoning)),
                )
            }
            "compaction" => {
                let foreign =
                    || Untranslatable("a `compaction` item, which only the provider that wrote it can read".into());
                (Role::User, vec![Reasoning::summary(sealed).ok_or_else(foreign)?])
            }
            "compaction_trigger" => {
                self.request.is_compaction = true;
                return Ok(());
            }
            "configuration_update" if !tools.is_set() => {
                self.request.effort = Effort::of(item.get("reasoning").get("effort")).or(self.request.effort);
                return Ok(());
            }
            kind if HOSTED_ITEMS.contains(&kind) => {
                self.notes.left_out(kind);
                return Ok(());
            }
            kind => return Err(Untranslatable::of_type("an item", kind)),
        };
        self.request.push(role, parts);
        Ok(())
    }
}

fn search_tool() -> ToolName {
    ToolName { namespace: String::new(), name: SEARCH_TOOL.into() }
}

fn read_content(content: Node<'_>) -> Result<Vec<Part<'_>>> {
    if content.is_string() {
        return Ok(vec![Part::text(content)]);
    }
    list(content)?.into_iter().map(read_part).collect()
}

fn read_part(part: Node<'_>) -> Result<Part<'_>> {
    let [kind, words, refusal, image, detail, data, url, name] =
        part.pick(["type", "text", "refusal", "image_url", "detail", "file_data", "file_url", "filename"]);
    match &*text(kind) {
        "input_text" | "output_text" | "text" | "refusal" => Ok(Part::text(words.or(refusal))),
        "input_image" if image.is_set() => Ok(Part::Image { media: Media::of_url(image), detail: detail.if_set() }),
        "input_file" if data.is_set() => Ok(Media::of_file_data(data).into_document(name)),
        "input_file" if url.is_set() => Ok(Media::of_url(url).into_document(name)),
        "input_image" | "input_file" => Err(Untranslatable("a stored file (`file_id`)".into())),
        kind => Err(Untranslatable::of_type("content", kind)),
    }
}
