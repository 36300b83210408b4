//! Builds a transcript turn by turn, as a dialect walks its request.

use std::collections::HashMap;

use super::{CHUNK_TAG, Source, Transcript};
use crate::conversation::{Conversation, Role, Text, Turn, tokens};
use crate::json::Node;

const TOKENS_PER_MESSAGE: usize = 3;
/// Media is billed by pixels, pages or seconds. This is about the most that one image costs.
const TOKENS_PER_MEDIA: usize = 1100;
const TOKENS_PER_SMALL_IMAGE: usize = 85;
/// A longer string with no spaces is encoded data.
const ENCODED_BYTES: usize = 256;

// The types of part that are known to be plain history. Any other may affect the later conversation.
const TEXTS: [&str; 4] = ["", "text", "input_text", "output_text"];
const MEDIA: [&str; 10] = [
    "image",
    "image_url",
    "input_image",
    "computer_screenshot",
    "audio",
    "audio_url",
    "input_audio",
    "video",
    "video_url",
    "input_video",
];
const FILES: [&str; 4] = ["file", "file_url", "input_file", "document"];
const RECORDS: [&str; 9] = [
    "refusal",
    "thinking",
    "reasoning",
    "mcp_tool_result",
    "web_search_tool_result",
    "web_fetch_tool_result",
    "code_execution_tool_result",
    "bash_code_execution_tool_result",
    "text_editor_code_execution_tool_result",
];

pub struct Reader<'a> {
    transcript: Transcript<'a>,
    /// By call id: the turn that made the call.
    callers: HashMap<&'a [u8], usize>,
    /// By call id: the call's turn and index.
    calls: HashMap<&'a [u8], (usize, usize)>,
    /// The call whose result is being read.
    answered: Option<(usize, usize)>,
    /// For each turn: the last turn that has to stay with it.
    reach: Vec<usize>,
}

impl<'a> Reader<'a> {
    /// `fixed` are the members that the model reads beside the turns, such as tool definitions.
    pub fn new(request: &'a [u8], list: Node<'a>, fixed: &[Node]) -> Self {
        let fixed_tokens = fixed.iter().filter(|node| node.has_content()).map(|node| compact_tokens(*node)).sum();
        // The provider adds a hosted tool's definition and results by itself.
        let is_hosted = |tool: Node| tool.get("type").text().is_some_and(|kind| kind != "function" && kind != "custom");
        let has_uncountable = fixed.iter().flat_map(|node| node.items()).any(is_hosted);
        let conversation = Conversation { turns: Vec::new(), fixed_tokens };
        let transcript =
            Transcript { conversation, has_uncountable, guessed_tokens: 0, request, list, sources: Vec::new() };
        Self { transcript, callers: HashMap::new(), calls: HashMap::new(), answered: None, reach: Vec::new() }
    }

    pub fn begin(&mut self, message: Node<'a>, role: Role) {
        self.reach.push(0);
        self.answered = None;
        self.transcript.sources.push(Source { message, ..Source::default() });
        self.transcript.conversation.turns.push(Turn {
            role,
            texts: Vec::new(),
            calls: Vec::new(),
            opaque_tokens: TOKENS_PER_MESSAGE,
            attached: false,
            pinned: false,
            chunk: message.get(CHUNK_TAG).is_set(),
        });
    }

    /// Instructions that are a member of the request.
    pub fn instructions(&mut self, content: Node<'a>) {
        if content.has_content() {
            self.outside_list(content, Role::System);
        }
    }

    pub fn outside_list(&mut self, content: Node<'a>, role: Role) {
        self.begin(Node::default(), role);
        self.content(content, false);
        self.pin();
    }

    /// A string, or a list of parts.
    pub fn content(&mut self, content: Node<'a>, from_tool: bool) {
        if content.is_array() {
            content.items().for_each(|part| self.part(part, from_tool));
        } else {
            self.text(content, from_tool);
        }
    }

    pub fn part(&mut self, part: Node<'a>, from_tool: bool) {
        let [kind, text, source, image, detail] = part.pick(["type", "text", "source", "image_url", "detail"]);
        let kind = kind.text().unwrap_or_default();
        match &*kind {
            "document" if source.get("type").is("text") => self.text(source.get("data"), true),
            "search_result" => part.get("content").items().for_each(|block| self.text(block.get("text"), true)),
            kind if TEXTS.contains(&kind) => self.text(text.or(part), from_tool),
            kind if MEDIA.contains(&kind) => {
                let is_small = detail.or(image.get("detail")).is("low");
                self.guess(if is_small { TOKENS_PER_SMALL_IMAGE } else { TOKENS_PER_MEDIA });
            }
            kind if FILES.contains(&kind) => {
                self.guess(TOKENS_PER_MEDIA);
                // No excerpt or digest could stand for a file that the user attached.
                self.turn().pinned |= !from_tool;
            }
            kind if RECORDS.contains(&kind) => self.opaque(part),
            _ => self.unknown(part),
        }
    }

    /// Something of a kind that the gateway does not know. It is kept as it is, since it may hold instructions.
    pub fn unknown(&mut self, node: Node) {
        self.opaque(node);
        self.uncountable();
        self.pin();
    }

    /// Notes that the turn has content whose tokens only the provider can count.
    pub fn uncountable(&mut self) {
        self.transcript.has_uncountable = true;
    }

    fn guess(&mut self, tokens: usize) {
        self.turn().opaque_tokens += tokens;
        self.transcript.guessed_tokens += tokens;
        self.uncountable();
    }

    fn text(&mut self, node: Node<'a>, from_tool: bool) {
        let Some(text) = node.text() else { return self.opaque(node) };
        let call = self.answered.filter(|_| from_tool);
        self.turn().texts.push(Text { text, from_tool, call });
        self.source().texts.push(node);
    }

    /// Something that the model reads and the gateway must not change.
    pub fn opaque(&mut self, node: Node) {
        let mut guessed = 0;
        self.turn().opaque_tokens += opaque_tokens(node, 0, &mut guessed);
        if guessed > 0 {
            self.guess(guessed);
        }
    }

    pub fn thinking(&mut self, block: Node<'a>, text: Node) {
        self.opaque(text);
        // A long signature holds reasoning that the text only sums up.
        if block.raw().len() - text.raw().len() > ENCODED_BYTES {
            self.uncountable();
        }
        self.source().thinking.push(block);
    }

    pub fn call(&mut self, id: Node<'a>, name: Node, arguments: Node) {
        let arguments = arguments.text().unwrap_or_else(|| String::from_utf8_lossy(arguments.raw()));
        let place = (self.reach.len() - 1, self.turn().calls.len());
        self.calls.insert(id.raw(), place);
        self.turn().calls.push(format!("{} {arguments}", name.text().unwrap_or_default()).into());
        // Ids are reused within a conversation, and then a result belongs to the latest call.
        self.callers.insert(id.raw(), self.reach.len() - 1);
    }

    /// This turn answers a call, which may have no id or not be there at all. The result's content comes next.
    pub fn result(&mut self, call_id: Node<'a>) {
        self.answered = self.calls.get(call_id.raw()).copied();
        self.turn().role = Role::Tool;
        self.attach();
        self.link(call_id);
    }

    /// Keeps this turn with the earlier one that has the same id, and with all between them.
    pub fn link(&mut self, id: Node<'a>) {
        if id.has_content() {
            let here = self.reach.len() - 1;
            let caller = *self.callers.entry(id.raw()).or_insert(here);
            self.reach[caller] = here;
        }
    }

    /// Keeps this turn with the one before it.
    pub fn attach(&mut self) {
        self.turn().attached = true;
    }

    pub fn pin(&mut self) {
        self.turn().pinned = true;
    }

    pub fn finish(mut self) -> Option<Transcript<'a>> {
        let turns = &mut self.transcript.conversation.turns;
        let mut reach = 0;
        for (at, turn) in turns.iter_mut().enumerate() {
            turn.attached = at > 0 && (turn.attached || at <= reach);
            reach = reach.max(self.reach[at]);
        }
        (!turns.is_empty()).then_some(self.transcript)
    }

    fn turn(&mut self) -> &mut Turn<'a> {
        &mut self.transcript.conversation.turns[self.reach.len() - 1]
    }

    fn source(&mut self) -> &mut Source<'a> {
        &mut self.transcript.sources[self.reach.len() - 1]
    }
}

/// The tokens of a value's JSON without the white space that no provider shows a model.
fn compact_tokens(node: Node) -> usize {
    match serde_json::from_slice::<serde_json::Value>(node.raw()) {
        Ok(value) => tokens::count(&value.to_string()),
        Err(_) => tokens::count(&String::from_utf8_lossy(node.raw())),
    }
}

/// The tokens of the strings in a value, leaving out names and ids. Encoded data adds to `guessed` instead.
fn opaque_tokens(node: Node, depth: usize, guessed: &mut usize) -> usize {
    const MAX_DEPTH: usize = 8;
    if let Some(text) = node.text() {
        if text.len() > ENCODED_BYTES && text.is_ascii() && !text.contains([' ', '\n', '"']) {
            *guessed += (text.len() / 6).min(TOKENS_PER_MEDIA);
            return 0;
        }
        return tokens::count(&text);
    }
    if depth == MAX_DEPTH {
        return node.raw().len() / 4;
    }
    let members = node.members().filter(|(name, _)| !matches!(&**name, b"type" | b"id" | b"call_id" | b"status"));
    members.map(|(_, value)| value).chain(node.items()).map(|value| opaque_tokens(value, depth + 1, guessed)).sum()
}
