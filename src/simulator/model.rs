//! The simulated model: it calls the tools that it is offered, then answers.

use serde_json::{Value, json};

use super::prompt::{self, Prompt, Tool};
use super::wire::{Completion, ToolCall, Usage, items};
use super::{arguments, quote};

const LABEL: &str = "[Simulated answer: no real model was called.]";
const MAX_CALLS_PER_QUESTION: usize = 5;
/// A text of at least this many bytes is treated as a document.
const DOCUMENT_BYTES: usize = 1000;
/// A question of at least this many bytes is assumed to include the text that it asks about.
const PASSAGE_BYTES: usize = 400;
const QUOTED_CHARACTERS: usize = 400;
const ARGUMENT_CHARACTERS: usize = 8000;
const LEAST_CACHED_TOKENS: usize = 1024;
/// Clients really run the tools that a model calls, so tools with these names are skipped unless a call is required.
const RISKY: [&str; 22] = [
    "bash",
    "shell",
    "exec",
    "command",
    "terminal",
    "stdin",
    "delete",
    "remove",
    "drop",
    "kill",
    "edit",
    "patch",
    "writefile",
    "move",
    "send",
    "pay",
    "transfer",
    "deploy",
    "agent",
    "sql",
    "create",
    "update",
];

pub fn answer(prompt: &Prompt) -> Completion {
    let (question, documents) = question_and_documents(prompt);
    let mut answer = Completion::default();
    if let Some(tool) = next_tool(prompt) {
        let text = opening(prompt.result.unwrap_or(question), ARGUMENT_CHARACTERS);
        let arguments = arguments::invent(tool.schema, text, question).to_string();
        answer.text = format!("{LABEL} Calling `{}`.", tool.name);
        answer.calls.push(ToolCall { name: tool.name.to_owned(), arguments });
    } else {
        let text = say(prompt, question, &documents);
        answer.text = match prompt.format {
            Some(Value::Null) => json!({"answer": text}).to_string(),
            Some(schema) => arguments::invent(schema, &text, question).to_string(),
            None => text,
        };
        if let Some(limit) = prompt.max_output.filter(|limit| prompt::count(&answer.text) > *limit) {
            answer.text.truncate(answer.text.floor_char_boundary(limit * 3));
            answer.cut_short = true;
        }
    }
    let cached = Some(prompt.tokens / 2).filter(|half| prompt.has_history && *half >= LEAST_CACHED_TOKENS).unwrap_or(0);
    let arguments: usize = answer.calls.iter().map(|call| prompt::count(&call.arguments)).sum();
    answer.usage = Usage { input: prompt.tokens - cached, cached, output: prompt::count(&answer.text) + arguments };
    answer
}

/// Corrupts a tool call as real models do: with a repairable mistake, or by leaving something out.
pub fn corrupt_call(call: &mut ToolCall, prompt: &Prompt, repairably: bool) {
    let schema = prompt.tools.iter().find(|tool| tool.name == call.name).map(|tool| tool.schema);
    let has_required = schema.is_some_and(|schema| items(&schema["required"]).next().is_some());
    call.arguments = if repairably {
        format!("```json\n{}\n```", call.arguments)
    } else if has_required {
        "{}".to_owned()
    } else {
        opening(&call.arguments, call.arguments.chars().count() / 2).to_owned()
    };
}

/// The first tool not yet called: among those that the question names, if it names any.
fn next_tool<'a>(prompt: &'a Prompt) -> Option<&'a Tool<'a>> {
    let harmless: Vec<_> = prompt.tools.iter().filter(|tool| !is_risky(tool.name)).collect();
    let words: Vec<_> = opening(prompt.question, DOCUMENT_BYTES).split('`').skip(1).step_by(2).collect();
    let is_named = |tool: &Tool| words.contains(&tool.name);
    let names_any = harmless.iter().any(|tool| is_named(tool));
    let mut wanted = harmless.into_iter().filter(|tool| !names_any || is_named(tool));
    let next = wanted.find(|tool| prompt.called.len() < MAX_CALLS_PER_QUESTION && !prompt.called.contains(&tool.name));
    let least_risky = || prompt.tools.iter().min_by_key(|tool| is_risky(tool.name));
    next.or_else(|| least_risky().filter(|_| prompt.must_call))
}

fn is_risky(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    name == "write" || name == "task" || RISKY.iter().any(|word| name.contains(word))
}

/// A long question is a document with the real question as its last paragraph, or else its first.
fn question_and_documents<'a>(prompt: &Prompt<'a>) -> (&'a str, Vec<&'a str>) {
    let others = prompt.texts.iter().copied().filter(|text| !std::ptr::eq(*text, prompt.question));
    let (mut question, mut documents) = (prompt.question.trim(), others.collect::<Vec<_>>());
    if question.len() >= PASSAGE_BYTES {
        let last = question.rsplit_once('\n').map(|(rest, last)| (last, rest));
        let asks = |(line, _): &(&str, &str)| line.ends_with(['?', '？']);
        if let Some((line, rest)) = last.filter(asks).or(question.split_once('\n').filter(asks)).or(last) {
            question = line;
            documents.push(rest);
        }
    }
    (opening(question, DOCUMENT_BYTES), documents)
}

fn say(prompt: &Prompt, question: &str, documents: &[&str]) -> String {
    let bytes: usize = documents.iter().map(|document| document.len()).sum();
    let is_long = bytes >= DOCUMENT_BYTES || prompt.question.len() >= PASSAGE_BYTES;
    let has_short_result = prompt.result.is_some_and(|result| result.len() < DOCUMENT_BYTES);
    if is_long
        && !has_short_result
        && let Some(sentence) = quote::best_sentence(documents, question)
    {
        format!("{LABEL} The text says: \"{}\"", opening(sentence, QUOTED_CHARACTERS))
    } else if let Some(result) = prompt.result {
        format!("{LABEL} The last tool returned: {}", opening(result, DOCUMENT_BYTES))
    } else {
        let question = opening(question, QUOTED_CHARACTERS);
        format!("{LABEL} You wrote: \"{question}\" Point the gateway at a real provider for a real answer.")
    }
}

fn opening(text: &str, characters: usize) -> &str {
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chains_the_harmless_tools_and_then_answers() {
        let schema = json!({"type": "object", "required": ["text"], "properties": {"text": {"type": "string"}}});
        let tools = ["fetch_diff", "delete_branch", "write_review"].map(|n| json!({"name": n, "input_schema": schema}));
        let mut messages = vec![json!({"role": "user", "content": "Review it."})];
        let mut calls = Vec::new();
        let text = loop {
            let Completion { text, calls: made, .. } =
                answer(&Prompt::read(&json!({"tools": tools, "messages": messages})));
            let Some(ToolCall { name, arguments }) = made.first() else { break text };
            messages.push(json!({"role": "assistant", "content": [{"type": "tool_use", "name": name}]}));
            messages
                .push(json!({"role": "user", "content": [{"type": "tool_result", "content": format!("{name} ran")}]}));
            calls.push(format!("{name} {arguments}"));
        };
        assert_eq!(calls, [r#"fetch_diff {"text":"Review it."}"#, r#"write_review {"text":"fetch_diff ran"}"#]);
        assert_eq!(text, format!("{LABEL} The last tool returned: write_review ran"));
    }

    #[test]
    fn quotes_a_document_that_shares_a_message_with_its_question() {
        let manual = format!("{}The fuse is behind the panel.", "The pump is blue. ".repeat(100));
        for text in [format!("{manual}\n\nWhere is the fuse?"), format!("Where is the fuse?\n\n{manual}")] {
            let said = answer(&Prompt::read(&json!({"input": text}))).text;
            assert_eq!(said, format!("{LABEL} The text says: \"The fuse is behind the panel.\""));
        }
    }
}
