//! A request, in no dialect. Its texts are borrowed from the caller's body.

use std::borrow::Cow;

use super::{Adaptations, Media, Profile, Reasoning};
pub use crate::conversation::Role;
use crate::json::{Escaped, Node, Writer};

#[derive(Default)]
pub struct Request<'a> {
    pub is_streamed: bool,
    pub turns: Vec<Turn<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub tool_choice: Option<ToolChoice>,
    /// Some tools were left out, since only their provider can run them.
    pub had_hosted_tools: bool,
    pub forbids_parallel_calls: bool,
    pub max_tokens: Option<u64>,
    pub temperature: Option<Node<'a>>,
    pub top_p: Option<Node<'a>>,
    pub stop: Vec<Escaped<'a>>,
    pub format: Option<Format<'a>>,
    pub effort: Option<Effort>,
    /// Asks for a summary to stand for the conversation, in place of an answer.
    pub is_compaction: bool,
    /// The length of the body that it was read from.
    pub bytes: usize,
}

pub struct Turn<'a> {
    pub role: Role,
    pub parts: Vec<Part<'a>>,
}

pub enum Part<'a> {
    Text(Escaped<'a>),
    Image { media: Media<'a>, detail: Option<Node<'a>> },
    Document { media: Media<'a>, name: Escaped<'a> },
    Reasoning(Reasoning<'a>),
    Call(ToolCall<'a>),
    Result(ToolResult<'a>),
}

pub struct ToolCall<'a> {
    pub id: String,
    pub tool: ToolName,
    pub arguments: Arguments<'a>,
}

pub enum Arguments<'a> {
    /// JSON inside a string, which may be invalid.
    Encoded(Escaped<'a>),
    Object(Cow<'a, [u8]>),
}

pub struct ToolResult<'a> {
    pub call_id: String,
    /// Texts, images and documents.
    pub content: Vec<Part<'a>>,
    pub is_error: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToolName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolKind {
    #[default]
    Function,
    /// Takes raw text. The upstream sees a function of one string.
    Custom,
    /// The caller's own search for more tools.
    Search,
}

#[derive(Default)]
pub struct Tool<'a> {
    pub name: ToolName,
    pub kind: ToolKind,
    pub description: Escaped<'a>,
    pub schema: Cow<'a, [u8]>,
    pub is_strict: bool,
    /// The model is not told of it until a search has found it.
    pub is_deferred: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Tool(ToolName),
}

pub enum Format<'a> {
    Json,
    Schema { name: Option<Node<'a>>, description: Option<Node<'a>>, schema: Node<'a>, is_strict: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    Off,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
}

impl<'a> Request<'a> {
    /// Adds a turn. What the assistant says between two other turns is always one turn.
    pub fn push(&mut self, role: Role, mut parts: Vec<Part<'a>>) {
        match self.turns.last_mut() {
            _ if parts.is_empty() => {}
            Some(last) if role == Role::Assistant && last.role == role => last.parts.append(&mut parts),
            _ => self.turns.push(Turn { role, parts }),
        }
    }

    /// Leaves out a built-in tool that the provider runs. One that the caller runs is refused: an agent needs it.
    pub fn leave_out_hosted_tool(&mut self, kind: &str, notes: &mut Adaptations) -> super::Result<()> {
        const RUN_BY_CALLER: [&str; 7] =
            ["bash", "text_editor", "computer", "memory", "shell", "local_shell", "apply_patch"];
        if RUN_BY_CALLER.iter().any(|start| kind.starts_with(start)) {
            return Err(super::Untranslatable::of_type("a built-in tool", kind));
        }
        self.had_hosted_tools = true;
        notes.left_out(kind);
        Ok(())
    }

    pub fn allow_only(&mut self, allowed: impl Iterator<Item = ToolName>) {
        let allowed: std::collections::HashSet<_> = allowed.map(|tool| tool.name).collect();
        self.tools.retain(|tool| {
            allowed.contains(&tool.name.name)
                || allowed.contains(&tool.name.namespace) && !tool.name.namespace.is_empty()
        });
    }

    /// Writes `temperature` and `top_p` for either of OpenAI's dialects.
    pub fn write_sampling(&self, profile: &Profile, notes: &mut Adaptations, json: &mut Writer) {
        for (name, value) in [("temperature", self.temperature), ("top_p", self.top_p)] {
            match value {
                Some(_) if profile.quirks.refuses_sampling => notes.left_out(name),
                value => _ = json.optional(name, value),
            }
        }
    }

    /// Writes `parallel_tool_calls` for either of OpenAI's dialects.
    pub fn write_parallel_flag(&self, profile: &Profile, notes: &mut Adaptations, json: &mut Writer) {
        match self.forbids_parallel_calls {
            true if profile.quirks.refuses_parallel_flag => notes.left_out("parallel_tool_calls"),
            is_serial => _ = json.optional("parallel_tool_calls", is_serial.then_some(false)),
        }
    }

    /// The system turns at the start, and the rest.
    pub fn split_instructions(&self) -> (impl Iterator<Item = &Escaped<'a>>, &[Turn<'a>]) {
        // A request of instructions alone needs one of them as its message.
        let first_other = self.turns.iter().position(|turn| turn.role != Role::System || turn.has_media());
        let (instructions, rest) = self.turns.split_at(first_other.unwrap_or(self.turns.len().saturating_sub(1)));
        (instructions.iter().flat_map(|turn| texts(&turn.parts)), rest)
    }
}

impl<'a> Turn<'a> {
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Call(call) = part { Some(call) } else { None })
    }

    pub fn results(&self) -> impl Iterator<Item = &ToolResult<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Result(result) = part { Some(result) } else { None })
    }

    pub fn reasoning(&self) -> impl Iterator<Item = &Reasoning<'a>> {
        self.parts.iter().filter_map(|part| if let Part::Reasoning(reasoning) = part { Some(reasoning) } else { None })
    }

    pub fn has_media(&self) -> bool {
        self.parts.iter().any(Part::is_media)
    }
}

impl<'a> Part<'a> {
    pub fn text(node: Node<'a>) -> Self {
        Self::Text(Escaped::of(node))
    }

    pub fn note(text: &str) -> Self {
        Self::Text(Escaped::from_text(text))
    }

    pub fn is_media(&self) -> bool {
        matches!(self, Self::Image { .. } | Self::Document { .. })
    }
}

pub fn texts<'p, 'a>(parts: &'p [Part<'a>]) -> impl Iterator<Item = &'p Escaped<'a>> {
    parts.iter().filter_map(|part| if let Part::Text(text) = part { Some(text) } else { None })
}

impl<'a> Arguments<'a> {
    /// Some clients send an object where their dialect has a string.
    pub fn of(node: Node<'a>) -> Self {
        if node.is_object() { Self::Object(node.raw().into()) } else { Self::Encoded(Escaped::of(node)) }
    }

    /// The arguments of a [`ToolKind::Custom`] tool: its raw input, wrapped in an object.
    pub fn of_input(input: Node) -> Self {
        Self::Object(Writer::document(|json| _ = json.member("input", Escaped::of(input))).into())
    }

    pub fn encoded(&self) -> Escaped<'a> {
        match self {
            Self::Encoded(text) if text.is_blank() => Escaped::from_text("{}"),
            Self::Encoded(text) => text.clone(),
            Self::Object(json) => Escaped::from_text(&String::from_utf8_lossy(json)),
        }
    }

    /// The arguments as an object. Anything else is wrapped in one as text, so that the model can see its mistake.
    pub fn object(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Object(json) => Cow::Borrowed(json),
            Self::Encoded(text) if text.is_blank() => Cow::Borrowed(b"{}"),
            Self::Encoded(text) => match text.text().into_owned().into_bytes() {
                json if Node::new(&json).is_object() && crate::json::is_valid(&json) => json.into(),
                _ => Writer::document(|json| _ = json.member("invalid_json", text)).into(),
            },
        }
    }
}

impl<'a> ToolResult<'a> {
    /// The result's text, with `Error:` before a failure, for a dialect that has no flag for one.
    pub fn text(&self) -> Escaped<'a> {
        let flag = Escaped::from_text(if self.is_error { "Error:" } else { "" });
        Escaped::join([&flag].into_iter().chain(texts(&self.content)), "\n")
    }
}

impl ToolName {
    pub fn of(name: Node) -> Self {
        Self { namespace: String::new(), name: super::text(name) }
    }

    pub fn joined(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}__{}", self.namespace, self.name) }
    }
}

impl<'a> Tool<'a> {
    /// From a definition in either of OpenAI's dialects.
    pub fn function(definition: Node<'a>) -> Self {
        let [name, description, schema, strict, deferred] =
            definition.pick(["name", "description", "parameters", "strict", "defer_loading"]);
        Self {
            name: ToolName::of(name),
            kind: ToolKind::Function,
            description: Escaped::of(description),
            schema: schema.raw().into(),
            is_strict: strict.is_true(),
            is_deferred: deferred.is_true(),
        }
    }

    pub fn write_definition(&self, schema_name: &str, json: &mut Writer) {
        json.member("name", &self.name.name)
            .optional("description", Some(&self.description).filter(|text| !text.is_empty()));
        json.member(schema_name, Node::new(&self.schema));
    }

    /// A grammar cannot be enforced, so the model reads it in the description.
    pub fn custom(definition: Node<'a>) -> Self {
        const SCHEMA: &str = r#"{"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as raw text."}},"required":["input"],"additionalProperties":false}"#;
        let (mut tool, format) = (Self::function(definition), definition.get("format"));
        let [syntax, grammar] = format.get("grammar").or(format).pick(["syntax", "definition"]);
        if grammar.has_content() {
            let lead = Escaped::from_text(&format!("`input` must match this {} grammar:", super::text(syntax)));
            tool.description = Escaped::join([&tool.description, &lead, &Escaped::of(grammar)], "\n");
        }
        Self { kind: ToolKind::Custom, schema: SCHEMA.as_bytes().into(), is_strict: false, ..tool }
    }
}

impl ToolChoice {
    /// From the words of OpenAI's dialects, and Mistral's `any`.
    pub fn of_word(word: &str) -> Option<Self> {
        match word {
            "auto" => Some(Self::Auto),
            "none" => Some(Self::None),
            "required" | "any" => Some(Self::Required),
            _ => None,
        }
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Required | Self::Tool(_) => "required",
        }
    }

    pub fn is_forced(&self) -> bool {
        matches!(self, Self::Required | Self::Tool(_))
    }
}

impl<'a> Format<'a> {
    /// From the `type` and the schema's members, in either of OpenAI's dialects.
    pub fn of(kind: Node, members: Node<'a>) -> super::Result<Option<Self>> {
        let [name, description, schema, strict] = members.pick(["name", "description", "schema", "strict"]);
        match super::text(kind).as_str() {
            "" | "text" => Ok(None),
            "json_object" => Ok(Some(Self::Json)),
            "json_schema" if !schema.is_object() => Ok(Some(Self::Json)),
            "json_schema" => Ok(Some(Self::Schema {
                name: name.if_set(),
                description: description.if_set(),
                schema,
                is_strict: strict.is_true(),
            })),
            kind => Err(super::Untranslatable::of_type("an output format", kind)),
        }
    }

    /// The members that describe a schema in OpenAI's dialects.
    pub fn write_schema(&self, json: &mut Writer) {
        if let Self::Schema { name, description, schema, is_strict } = self {
            json.member("name", name.unwrap_or(Node::new(b"\"response\""))).optional("description", *description);
            json.member("schema", schema).member("strict", is_strict);
        }
    }
}

impl Effort {
    pub fn of(word: Node) -> Option<Self> {
        match &*word.text()? {
            "none" => Some(Self::Off),
            "minimal" | "low" => Some(Self::Low),
            "medium" => Some(Self::Medium),
            "high" => Some(Self::High),
            "xhigh" => Some(Self::ExtraHigh),
            "max" => Some(Self::Max),
            _ => None,
        }
    }

    /// The nearest of the three levels that every reasoning model has.
    pub fn common_word(self) -> Option<&'static str> {
        match self {
            Self::Off => None,
            Self::Low => Some("low"),
            Self::Medium => Some("medium"),
            Self::High | Self::ExtraHigh | Self::Max => Some("high"),
        }
    }
}
