//! Reads a Messages request into the shared model.

use std::collections::{HashMap, HashSet};

use crate::dialect::codec::*;
use crate::json::{Escaped, Node};

#[rustfmt::skip]
const USED: [&str; 15] = [
    "messages", "system", "tools", "tool_choice", "stream", "max_tokens", "temperature", "top_p", "stop_sequences",
    "thinking", "output_config", "output_format", "container", "thread", "model",
];
/// Claude Code starts its instructions with a line that changes with each request, and so defeats any cache.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";

pub fn read<'a>(body: Node<'a>, notes: &mut Adaptations) -> Result<Request<'a>> {
    let [messages, system, tools, choice, stream, limit, temperature, top_p, stop, rest @ ..] = notes.pick(body, USED);
    let [thinking, output, old_format, container, thread, _] = rest;
    if let Some((_, name)) =
        [(container, "container"), (thread, "thread")].iter().find(|(state, _)| state.has_content())
    {
        return Err(Untranslatable(format!("state that is stored with Anthropic (`{name}`)")));
    }
    let schema = output.get("format").or(old_format).get("schema");
    let request = Request {
        is_streamed: stream.is_true(),
        forbids_parallel_calls: choice.get("disable_parallel_tool_use").is_true(),
        max_tokens: limit.u64(),
        temperature: temperature.if_set(),
        top_p: top_p.if_set(),
        stop: stop.items().map(Escaped::of).filter(|stop| !stop.is_empty()).collect(),
        format: schema.if_set().map(|schema| Format::Schema {
            name: None,
            description: None,
            schema,
            is_strict: schema::is_strict(schema),
        }),
        effort: read_effort(thinking, output.get("effort")),
        tool_choice: match &*text(choice.get("type")) {
            "tool" => Some(ToolChoice::Tool(ToolName::of(choice.get("name")))),
            word => ToolChoice::of_word(word),
        },
        ..Request::default()
    };
    let mut reader =
        Reader { request, notes, found: HashSet::new(), withdrawn: HashMap::new(), has_hosted_search: false };
    list(tools)?.into_iter().try_for_each(|tool| reader.add_tool(tool))?;
    let instructions = reader.content(system, false)?.into_iter().filter_map(without_attribution).collect();
    reader.request.push(Role::System, instructions);
    for message in list(messages)? {
        let [role, content] = message.pick(["role", "content"]);
        let role = match &*text(role) {
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "system" => Role::System,
            role => return Err(Untranslatable::of_type("a message", role)),
        };
        let parts = reader.content(content, false)?;
        reader.request.push(role, parts);
    }
    let mut places = 0..;
    reader.request.tools.retain(|tool| places.next() >= reader.withdrawn.get(&tool.name.name).copied());
    for tool in &mut reader.request.tools {
        tool.is_deferred &= !(reader.has_hosted_search || reader.found.contains(&tool.name.name));
    }
    Ok(reader.request)
}

fn read_effort(thinking: Node, effort: Node) -> Option<Effort> {
    match (&*text(thinking.get("type")), thinking.get("budget_tokens").u64()) {
        ("disabled", _) => Some(Effort::Off),
        _ if effort.is_set() => Effort::of(effort),
        ("", _) => None,
        (_, Some(..=4096)) => Some(Effort::Low),
        (_, Some(12_289..)) => Some(Effort::High),
        _ => Some(Effort::Medium),
    }
}

fn without_attribution(part: Part) -> Option<Part> {
    match &part {
        Part::Text(text) if let Some(rest) = text.strip_prefix(ATTRIBUTION) => {
            Some(Part::note(rest.text().split_once('\n')?.1))
        }
        _ => Some(part),
    }
}

struct Reader<'a, 'n> {
    request: Request<'a>,
    notes: &'n mut Adaptations,
    /// The deferred tools that the conversation has brought in.
    found: HashSet<String>,
    /// For each removed or redefined tool, how many tools had been declared by then.
    withdrawn: HashMap<String, usize>,
    /// Without the provider's search, deferred tools could never be found.
    has_hosted_search: bool,
}

impl<'a> Reader<'a, '_> {
    fn add_tool(&mut self, tool: Node<'a>) -> Result<()> {
        let [kind, name, description, schema, deferred, strict] =
            tool.pick(["type", "name", "description", "input_schema", "defer_loading", "strict"]);
        match &*text(kind) {
            "" | "custom" => self.request.tools.push(Tool {
                name: ToolName::of(name),
                description: Escaped::of(description),
                schema: schema.raw().into(),
                is_strict: strict.is_true() && schema::is_strict(schema),
                is_deferred: deferred.is_true(),
                ..Tool::default()
            }),
            kind => {
                self.has_hosted_search |= kind.starts_with("tool_search");
                self.request.leave_out_hosted_tool(kind, self.notes)?;
            }
        }
        Ok(())
    }

    fn content(&mut self, content: Node<'a>, is_nested: bool) -> Result<Vec<Part<'a>>> {
        if content.is_string() {
            return Ok(vec![Part::text(content)]);
        }
        let mut parts = Vec::new();
        for block in list(content)? {
            self.block(block, is_nested, &mut parts)?;
        }
        Ok(parts)
    }

    fn block(&mut self, block: Node<'a>, is_nested: bool, parts: &mut Vec<Part<'a>>) -> Result<()> {
        let names = ["type", "text", "source", "content", "id", "name", "input", "tool_use_id", "is_error"];
        let [kind, words, source, content, id, name, input, call_id, is_error] = block.pick(names);
        match &*text(kind) {
            "text" => parts.push(Part::text(words)),
            "image" => parts.push(Part::Image { media: read_source(source)?, detail: None }),
            "document" => read_document(block, source, parts)?,
            "search_result" => {
                let pieces =
                    [block.get("title"), source].into_iter().chain(content.items().map(|part| part.get("text")));
                parts.push(Part::Text(Escaped::join(&Vec::from_iter(pieces.map(Escaped::of)), "\n")));
            }
            "tool_reference" => parts.push(self.find(block.get("tool_name"))),
            kind if is_nested => return Err(Untranslatable::of_type("a tool's result", kind)),
            "tool_use" => parts.push(Part::Call(ToolCall {
                id: text(id),
                tool: ToolName::of(name),
                arguments: Arguments::of(input),
            })),
            "tool_result" => {
                let content = self.content(content, true)?;
                parts.push(Part::Result(ToolResult { call_id: text(call_id), content, is_error: is_error.is_true() }));
            }
            "thinking" => parts.extend(
                Reasoning::unwrap(Escaped::of(block.get("thinking")), block.get("signature")).map(Part::Reasoning),
            ),
            "redacted_thinking" => {}
            "tool_addition" => {
                let [name, definition] = block.get("tool").pick(["name", "definition"]);
                if definition.is_set() {
                    self.withdraw(definition);
                    self.add_tool(definition)?;
                }
                parts.push(self.find(definition.get("name").or(name)));
            }
            "tool_removal" => self.withdraw(block.get("tool")),
            "compaction" if content.is_string() => parts.push(Part::text(content)),
            // The provider ran these tools itself, and the text after them says what came of it.
            kind if kind.ends_with("_tool_use") || kind.ends_with("_tool_result") || kind == "fallback" => {
                self.notes.left_out(kind)
            }
            kind => return Err(Untranslatable::of_type("a block", kind)),
        }
        Ok(())
    }

    fn withdraw(&mut self, tool: Node) {
        self.withdrawn.insert(text(tool.get("name")), self.request.tools.len());
    }

    fn find(&mut self, name: Node) -> Part<'a> {
        self.found.insert(text(name));
        Part::note(&format!("The tool `{}` is now available.", text(name)))
    }
}

fn read_source(source: Node<'_>) -> Result<Media<'_>> {
    let [kind, media_type, data, url] = source.pick(["type", "media_type", "data", "url"]);
    match &*text(kind) {
        "base64" => Ok(Media::Base64 { media_type: text(media_type), data: Escaped::of(data) }),
        "url" => Ok(Media::of_url(url)),
        "file" => Err(Untranslatable("a stored file (`file_id`)".into())),
        kind => Err(Untranslatable::of_type("a source", kind)),
    }
}

fn read_document<'a>(block: Node<'a>, source: Node<'a>, parts: &mut Vec<Part<'a>>) -> Result<()> {
    let ([title, context], [kind, data, content]) =
        (block.pick(["title", "context"]), source.pick(["type", "data", "content"]));
    parts.push(Part::text(context));
    if !(kind.is("text") || kind.is("content")) {
        parts.push(read_source(source)?.into_document(title));
        return Ok(());
    }
    parts.extend([title, data.or(content)].map(Part::text));
    for piece in content.items() {
        parts.push(match piece.get("source").if_set() {
            Some(source) => Part::Image { media: read_source(source)?, detail: None },
            None => Part::text(piece.get("text")),
        });
    }
    Ok(())
}
