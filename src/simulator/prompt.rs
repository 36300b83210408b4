//! What the simulated model needs to know of a request, whatever its dialect.

use serde_json::Value;

use super::wire::items;

/// The start of the tool guard's request for a corrected call.
const CORRECTION_PREFIX: &str = "You answered the conversation above with tool calls that cannot be run";

#[derive(Default)]
pub struct Prompt<'a> {
    /// All system, user and tool texts.
    pub texts: Vec<&'a str>,
    /// The user's latest text.
    pub question: &'a str,
    /// The names of the tools called since the question.
    pub called: Vec<&'a str>,
    /// The latest tool result since the question.
    pub result: Option<&'a str>,
    /// The model is being asked to correct a call.
    pub is_correction: bool,
    pub has_history: bool,
    /// The tools that the request lets the model call.
    pub tools: Vec<Tool<'a>>,
    pub must_call: bool,
    /// The schema that the answer has to follow, if it has to be JSON.
    pub format: Option<&'a Value>,
    pub max_output: Option<usize>,
    pub tokens: usize,
}

pub struct Tool<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
}

impl<'a> Prompt<'a> {
    pub fn read(request: &'a Value) -> Self {
        let mut prompt = Self::default();
        prompt.content(first_of(request, &["system", "instructions"]), "system");
        if request["input"].is_string() {
            prompt.content(&request["input"], "user");
        }
        for turn in items(first_of(request, &["messages", "input"])) {
            prompt.part(turn, "user");
        }
        prompt.offer_tools(request);
        let formats = [&request["response_format"], &request["text"]["format"], &request["output_config"]["format"]];
        let format = formats.into_iter().find(|format| format["type"].as_str().is_some_and(|t| t.starts_with("json")));
        prompt.format = format.map(|format| &format.get("json_schema").unwrap_or(format)["schema"]);
        let limit = first_of(request, &["max_tokens", "max_completion_tokens", "max_output_tokens"]);
        prompt.max_output = limit.as_u64().map(|limit| limit as usize);
        prompt
    }

    fn offer_tools(&mut self, request: &'a Value) {
        let choice = &request["tool_choice"];
        let (mode, forced) = (choice.get("type").unwrap_or(choice), function(choice)["name"].as_str());
        self.must_call = forced.is_some() || mode == "required" || mode == "any";
        for tool in items(&request["tools"]) {
            self.tokens += count(&tool.to_string());
            let schema = first_of(function(tool), &["parameters", "input_schema"]);
            let is_function = tool["type"] == "function" || schema.is_object();
            let is_allowed = |name: &&str| is_function && mode != "none" && forced.is_none_or(|forced| forced == *name);
            self.tools.extend(function(tool)["name"].as_str().filter(is_allowed).map(|name| Tool { name, schema }));
        }
    }

    /// Reads a message, an item or a block: the dialects nest the same few things differently.
    fn part(&mut self, part: &'a Value, role: &'a str) {
        self.tokens += 3;
        match part["type"].as_str().unwrap_or_default() {
            "function" | "function_call" | "tool_use" => {
                self.called.extend(function(part)["name"].as_str());
                self.tokens += count(&first_of(function(part), &["arguments", "input"]).to_string());
            }
            "function_call_output" | "tool_result" => self.content(first_of(part, &["output", "content"]), "tool"),
            _ => {
                self.content(first_of(part, &["content", "text"]), part["role"].as_str().unwrap_or(role));
                items(&part["tool_calls"]).for_each(|call| self.part(call, role));
            }
        }
    }

    fn content(&mut self, content: &'a Value, role: &'a str) {
        let Some(text) = content.as_str() else {
            return items(content).for_each(|part| self.part(part, role));
        };
        self.tokens += count(text);
        match role {
            "assistant" => self.has_history = true,
            "user" if text.starts_with(CORRECTION_PREFIX) => self.is_correction = true,
            "user" => {
                (self.question, self.called, self.result) = (text, Vec::new(), None);
                self.texts.push(text);
            }
            "tool" => {
                self.result = Some(text);
                self.texts.push(text);
            }
            _ => self.texts.push(text),
        }
    }
}

/// Estimates tokens: four ASCII characters to a token, or one of any other script.
pub fn count(text: &str) -> usize {
    text.chars().map(|character| if character.is_ascii() { 1 } else { 4 }).sum::<usize>().div_ceil(4)
}

/// Chat Completions wraps in `function` what the other dialects write flat.
fn function(value: &Value) -> &Value {
    value.get("function").unwrap_or(value)
}

fn first_of<'a>(object: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().map(|name| &object[name]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_dialect_tells_the_same_story() {
        let asked = json!({"role": "user", "content": "Why?"});
        let requests = [
            json!({"messages": [
                asked,
                {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "look"}}]},
                {"role": "tool", "content": "Because."},
            ]}),
            json!({"input": [
                asked,
                {"type": "function_call", "name": "look"},
                {"type": "function_call_output", "output": "Because."},
            ]}),
            json!({"messages": [
                asked,
                {"role": "assistant", "content": [{"type": "tool_use", "name": "look"}]},
                {"role": "user", "content": [
                    {"type": "tool_result", "content": [{"type": "text", "text": "Because."}]},
                ]},
            ]}),
        ];
        for request in &requests {
            let prompt = Prompt::read(request);
            assert_eq!((prompt.question, prompt.called, prompt.result), ("Why?", vec!["look"], Some("Because.")));
        }
    }
}
