//! Reads tool calls that a server left in the answer's text, in the markup of DeepSeek, Qwen, Kimi, GLM or MiniMax.

use crate::dialect::tools::Declared;
use crate::json::{self, Node};
use crate::providers::WORDS;

/// How each kind of markup begins.
const OPENERS: [&str; 10] = [
    "<｜DSML｜",
    "<｜｜DSML｜｜",
    "<|DSML|",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁call▁begin｜>",
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<minimax:tool_call>",
    "<tool_call>",
    "<function=",
];
/// Tags that only enclose or end the calls, once a DSML prefix is gone.
const WRAPPERS: [&str; 12] = [
    "<|im_end|>",
    "<｜end▁of▁sentence｜>",
    "<function_calls>",
    "</function_calls>",
    "<tool_calls>",
    "</tool_calls>",
    "<minimax:tool_call>",
    "</minimax:tool_call>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    "<|tool_calls_section_begin|>",
    "<|tool_calls_section_end|>",
];
/// After an opener, this much shows whether a call follows.
const LOOKAHEAD_BYTES: usize = 96;
/// This much of the text before an opener shows whether the markup is presented as an example.
const LEAD_BYTES: usize = 64;

/// A call's name, and its arguments as JSON.
pub type LeakedCall = (String, String);

/// Follows an answer's text as it arrives, for the start of markup that is not inside code, a quotation or reasoning.
#[derive(Default)]
pub struct Scanner {
    /// The text that may be markup, from its first byte on.
    pending: String,
    is_markup: bool,
    in_fence: bool,
    in_code_span: bool,
    in_reasoning: bool,
    /// The run of backticks that the text ends in.
    backticks: usize,
    /// The start of the current line.
    line_start: String,
    /// The end of the text before what is pending.
    lead: String,
}

impl Scanner {
    /// Text may be skipped up to shortly before the first backtick, `~` or `<`.
    pub fn push(&mut self, piece: &str, tools: &[String]) {
        self.pending.push_str(piece);
        if self.is_markup {
            return;
        }
        let text = std::mem::take(&mut self.pending);
        for (at, letter) in text.char_indices() {
            if letter != '`' {
                match std::mem::take(&mut self.backticks) {
                    0 => {}
                    3.. => self.in_fence = !self.in_fence,
                    _ => self.in_code_span = !self.in_code_span,
                }
            }
            if letter == '<' {
                let (rest, tag) = (&text[at..], if self.in_reasoning { "</think>" } else { "<think>" });
                self.in_reasoning ^= rest.starts_with(tag);
                let verdict = if self.is_quoting() { Some(false) } else { opens_a_call(rest, tools) };
                if verdict != Some(false) || (rest.len() < tag.len() && tag.starts_with(rest)) {
                    (self.pending, self.is_markup) = (rest.into(), verdict == Some(true));
                    return;
                }
            }
            match letter {
                '`' => self.backticks += 1,
                '\n' => (self.line_start, self.in_code_span) = (String::new(), false),
                _ if self.line_start.len() < 4 => {
                    self.line_start.push(letter);
                    self.in_fence ^= self.line_start == "~~~";
                }
                _ => {}
            }
            if self.lead.len() > 4 * LEAD_BYTES {
                self.lead.drain(..self.lead.floor_char_boundary(2 * LEAD_BYTES));
            }
            self.lead.push(letter);
        }
    }

    fn is_quoting(&self) -> bool {
        let is_quoted_line = ["    ", "\t", "> "].iter().any(|start| self.line_start.starts_with(start));
        let follows_quote = self.lead.ends_with(['"', '\'', '“', '‘', '「']);
        let is_presented = || {
            let lead = self.lead.trim_end();
            let lead = &lead[lead.floor_char_boundary(lead.len().saturating_sub(LEAD_BYTES))..];
            lead.ends_with([':', '：']) && WORDS.markup.presenting.any_in(&lead.to_lowercase())
        };
        self.in_fence || self.in_code_span || self.in_reasoning || is_quoted_line || follows_quote || is_presented()
    }

    /// Whether the text so far ends in markup, or in what may become markup.
    pub fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The text from where markup began to the end.
    pub fn markup(&self) -> Option<&str> {
        self.is_markup.then_some(&self.pending)
    }
}

/// Whether `text` starts a tool call. `None` until enough text has arrived to tell.
fn opens_a_call(text: &str, tools: &[String]) -> Option<bool> {
    let Some(rest) = OPENERS.iter().find_map(|opener| text.strip_prefix(opener)) else {
        return (!OPENERS.iter().any(|opener| opener.starts_with(text))).then_some(false);
    };
    let (seen, rest) = (rest.len(), rest.trim_start());
    let starts = ["{", "<", "function", "tool_calls", "invoke"].into_iter().chain(tools.iter().map(String::as_str));
    match () {
        () if starts.clone().any(|start| rest.starts_with(start)) => Some(true),
        () if seen < LOOKAHEAD_BYTES && starts.clone().any(|start| start.starts_with(rest)) => None,
        () => Some(false),
    }
}

/// Whether the caller's own words hold the opener that `markup` starts with. Then the model was shown the markup, and
/// may be repeating it, or an app may be parsing it itself.
pub fn was_shown(markup: &str, request: Node) -> bool {
    let Some(opener) = OPENERS.iter().find(|opener| markup.starts_with(**opener)) else { return false };
    let callers = request.get("messages").items().filter(|turn| !turn.get("role").is("assistant"));
    callers.map(|turn| crate::dialect::joined_text(turn.get("content"))).any(|text| text.contains(opener))
}

/// `None` unless all of `markup` is whole calls to declared tools.
pub fn parse(markup: &str, declared: &Declared) -> Option<Vec<LeakedCall>> {
    let prefix = OPENERS[..3].iter().find(|opener| markup.starts_with(**opener)).map_or("", |opener| &opener[1..]);
    let (mut rest, mut calls) = (markup.trim(), Vec::new());
    while !rest.is_empty() {
        let wrapper = |tag: &&str| {
            let (bracket, name) = tag.split_at(if tag.starts_with("</") { 2 } else { 1 });
            rest.strip_prefix(bracket)?.strip_prefix(prefix)?.strip_prefix(name)
        };
        rest = match WRAPPERS.iter().find_map(wrapper) {
            Some(after) => after,
            None => {
                let (call, after) = next_call(rest, prefix, declared)?;
                calls.push(call);
                after
            }
        }
        .trim_start();
    }
    let is_declared = |(name, _): &LeakedCall| declared.names().any(|tool| tool == name);
    Some(calls).filter(|calls| !calls.is_empty() && calls.iter().all(is_declared))
}

/// The text between `open`, which `text` starts with, and `close`; and what follows.
fn enclosed<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    text.trim_start().strip_prefix(open)?.split_once(close)
}

fn next_call<'a>(text: &'a str, prefix: &str, declared: &Declared) -> Option<(LeakedCall, &'a str)> {
    if let Some((call, rest)) = enclosed(text, "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>") {
        let (name, arguments) = match call.split_once("<｜tool▁sep｜>")? {
            ("function", rest) if !rest.starts_with('{') => rest.split_once('\n')?,
            parts => parts,
        };
        let arguments = arguments.trim();
        let unfenced = arguments.strip_prefix("```json").and_then(|inner| inner.strip_suffix("```"));
        return Some(((name.trim().into(), unfenced.unwrap_or(arguments).trim().into()), rest));
    }
    if let Some((call, rest)) = enclosed(text, "<|tool_call_begin|>", "<|tool_call_end|>") {
        let (id, arguments) = call.split_once("<|tool_call_argument_begin|>")?;
        let name = id.trim().trim_start_matches("functions.").split(':').next()?;
        return Some(((name.into(), arguments.trim().into()), rest));
    }
    if let Some((call, rest)) = enclosed(text, &format!("<{prefix}invoke"), &format!("</{prefix}invoke>")) {
        let (attributes, body) = call.split_once('>')?;
        let (name, open, close) =
            (attribute(attributes, "name")?, format!("<{prefix}parameter"), format!("</{prefix}parameter>"));
        let arguments = arguments(body, name, declared, |text| {
            let (parameter, rest) = enclosed(text, &open, &close)?;
            let (attributes, value) = parameter.split_once('>')?;
            Some((
                attribute(attributes, "name")?,
                value,
                attribute(attributes, "string").map(|flag| flag != "false"),
                rest,
            ))
        })?;
        return Some(((name.into(), arguments), rest));
    }
    if let Some((call, rest)) = enclosed(text, "<function=", "</function>") {
        let (name, body) = call.split_once('>')?;
        let arguments = arguments(body, name, declared, |text| {
            let (parameter, rest) = enclosed(text, "<parameter=", "</parameter>")?;
            let (key, value) = parameter.split_once('>')?;
            let value = value.strip_prefix('\n').unwrap_or(value);
            Some((key, value.strip_suffix('\n').unwrap_or(value), None, rest))
        })?;
        // Qwen often leaves out the opening `<tool_call>`, but still writes the closing tag.
        return Some(((name.into(), arguments), rest.trim_start().strip_prefix("</tool_call>").unwrap_or(rest)));
    }
    let inner = text.strip_prefix("<tool_call>")?.trim_start();
    if inner.starts_with("<function=") {
        return next_call(inner, prefix, declared);
    }
    let (call, rest) = inner.split_once("</tool_call>")?;
    if call.starts_with('{') {
        let call = json::is_valid(call.as_bytes()).then(|| Node::new(call.as_bytes()))?;
        let [name, arguments, parameters] = call.pick(["name", "arguments", "parameters"]);
        let arguments = arguments.or(parameters);
        // Arguments under any other name would be lost.
        if arguments.is_missing() && call.members().count() > 1 {
            return None;
        }
        let arguments = arguments.text().unwrap_or_else(|| String::from_utf8_lossy(arguments.raw()));
        return Some(((name.text()?.into(), arguments.into()), rest));
    }
    let (name, body) = call.split_at(call.find('<').unwrap_or(call.len()));
    let arguments = arguments(body, name.trim(), declared, |text| {
        let (key, rest) = enclosed(text, "<arg_key>", "</arg_key>")?;
        let (value, rest) = enclosed(rest, "<arg_value>", "</arg_value>")?;
        Some((key, value, None, rest))
    })?;
    Some(((name.trim().into(), arguments), rest))
}

/// A parameter's name, its value, whether the markup calls that a string, and the text after it.
type Parameter<'a> = (&'a str, &'a str, Option<bool>, &'a str);

/// Where the markup gives no type, a value is a string unless the tool's schema says that it cannot be.
fn arguments<'a>(
    mut body: &'a str,
    tool: &str,
    declared: &Declared,
    next: impl Fn(&'a str) -> Option<Parameter<'a>>,
) -> Option<String> {
    if body.trim_start().starts_with('{') {
        return Some(body.trim().into());
    }
    let (properties, mut members) = (declared.schema(tool).unwrap_or_default().get("properties"), Vec::new());
    while !body.trim_start().is_empty() {
        let (key, value, is_string, rest) = next(body)?;
        let schema = properties.get(key);
        let [kind, any_of, one_of] = schema.pick(["type", "anyOf", "oneOf"]);
        let branches = any_of.items().chain(one_of.items()).map(|branch| branch.get("type"));
        let may_be_string =
            !schema.has_content() || kind.items().chain(branches).chain([kind]).any(|kind| kind.is("string"));
        let is_json = !is_string.unwrap_or(may_be_string) && json::is_valid(value.as_bytes());
        let value = if is_json { value.trim().as_bytes().to_vec() } else { json::quote(value) };
        members.push([json::quote(key), value].join(&b':'));
        body = rest;
    }
    String::from_utf8([b"{", &members.join(&b',')[..], b"}"].concat()).ok()
}

fn attribute<'a>(attributes: &'a str, name: &str) -> Option<&'a str> {
    attributes.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::tools;

    const REQUEST: &str = r#"{"tools":[{"function":{"name":"f","parameters":{"properties":{"a":{"type":"string"},"b":{"type":"array"}}}}}]}"#;
    const HERMES: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\":\"1\",\"b\":[2]}}\n</tool_call>";

    /// The calls in `text`, which must be the same whole and letter by letter.
    fn calls(text: &str) -> Option<Vec<LeakedCall>> {
        let (mut whole, mut by_letter, names) = (Scanner::default(), Scanner::default(), ["f".to_owned()]);
        whole.push(text, &names);
        text.chars().for_each(|letter| by_letter.push(&letter.to_string(), &names));
        assert_eq!(whole.markup(), by_letter.markup());
        parse(whole.markup()?, &tools::declared(Node::new(REQUEST.as_bytes())))
    }

    #[test]
    fn each_models_markup_gives_the_same_call() {
        let arguments = r#"{"a":"1","b":[2]}"#;
        let dsml = "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n<｜DSML｜parameter name=\"a\" string=\"true\">1</｜DSML｜parameter>\n\
            <｜DSML｜parameter name=\"b\" string=\"false\">[2]</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>";
        let deepseek = |call: String| {
            format!("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜><｜tool▁calls▁end｜>")
        };
        let qwen =
            "<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=b>\n[2]\n</parameter>\n</function>\n</tool_call>";
        for markup in [
            dsml.to_owned(),
            dsml.replace('｜', "｜｜"),
            deepseek(format!("function<｜tool▁sep｜>f\n```json\n{arguments}\n```")),
            deepseek(format!("f<｜tool▁sep｜>{arguments}")),
            format!("<|tool_calls_section_begin|>\n<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{arguments}<|tool_call_end|>\n<|tool_calls_section_end|>"),
            HERMES.into(),
            HERMES.replace("arguments", "parameters") + "<|im_end|>",
            qwen.into(),
            format!("<tool_call>\n{qwen}"),
            "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>1</arg_value><arg_key>b</arg_key><arg_value>[2]</arg_value></tool_call>".into(),
            "<minimax:tool_call><invoke name=\"f\"><parameter name=\"a\">1</parameter><parameter name=\"b\">[2]</parameter></invoke></minimax:tool_call>".into(),
        ] {
            let call = ("f".to_owned(), arguments.to_owned());
            assert_eq!(calls(&format!("<think>a < b</think>See `x`.{markup}\n")), Some(vec![call.clone()]), "{markup}");
            assert_eq!(calls(&markup.repeat(2)), Some(vec![call; 2]), "{markup}");
        }
    }

    #[test]
    fn markup_that_is_quoted_cut_or_for_another_tool_is_text() {
        for text in [
            format!("Like this:\n```\n{HERMES}"),
            format!("Like this: `{HERMES}"),
            format!("> {HERMES}"),
            format!("\t{HERMES}"),
            format!("~~~\n{HERMES}"),
            format!("I will not run it. A call looks like this:\n\n{HERMES}"),
            format!("网页上写着：{HERMES}"),
            HERMES.replace("arguments", "input"),
            format!("<think>I could write {HERMES}"),
            format!("{HERMES} is how it looks."),
            HERMES.replace("\"f\"", "\"g\""),
            HERMES.replace("</tool_call>", ""),
            "The <tool_call> tag opens a call.".into(),
        ] {
            assert_eq!(calls(&text), None, "{text}");
        }
    }
}
