//! Asks Claude to cache a conversation, in a Messages or Chat request that is not translated.

use memchr::memmem;

use super::Payload;
use super::codec::cache_mark;
use crate::json::{Node, Splice};

/// No model caches a shorter prompt.
const LEAST_TOKENS: u64 = 1024;
const MARKABLE_BLOCKS: [&str; 6] = ["text", "image", "image_url", "document", "tool_use", "tool_result"];

/// `None` where marks would save nothing. A cache write costs more than plain input, and pays only if the conversation
/// goes on, so a first question gets no marks. A request with marks of its own is left alone.
pub fn add(request: &Payload) -> Option<Payload> {
    let [system, messages] = request.root().pick(["system", "messages"]);
    let turns: Vec<_> = messages.items().map(|turn| turn.pick(["role", "content"])).collect();
    let last_answer =
        turns.iter().rposition(|[role, _]| role.is("assistant")).filter(|at| *at > 0 && at + 1 < turns.len())?;
    if request.rough_tokens() < LEAST_TOKENS || memmem::find(&request.bytes, b"\"cache_control\"").is_some() {
        return None;
    }
    let instructions = turns.iter().take_while(|[role, _]| role.is("system")).last().map(|[_, content]| *content);
    // The turn before the answer is where the previous request ended, so its cache is found however much was added.
    let mut ends =
        vec![system.or(instructions.unwrap_or_default()), turns[last_answer - 1][1], turns[turns.len() - 1][1]];
    ends.dedup_by_key(|content| content.raw().as_ptr());
    Some(request.edit(|splice, _| ends.into_iter().for_each(|content| mark(splice, content))))
        .filter(|marked| marked.bytes.len() > request.bytes.len())
}

fn mark(splice: &mut Splice, content: Node) {
    let has_words = |text: Node| text.text().is_some_and(|text| !text.trim().is_empty());
    if has_words(content) {
        let block = [br#"[{"type":"text","text":"#, content.raw(), br#","cache_control":"#, cache_mark().raw(), b"}]"];
        return splice.replace(content, block.concat());
    }
    let is_markable = |block: &Node| {
        let [kind, text] = block.pick(["type", "text"]);
        MARKABLE_BLOCKS.iter().any(|known| kind.is(known)) && (!kind.is("text") || has_words(text))
    };
    if let Some(block) = content.items().filter(is_markable).last() {
        splice.set(block, "cache_control", cache_mark().raw());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn marked(system: &str, turns: Value) -> Option<Value> {
        let request = Payload::scan(json!({"system": system, "messages": turns}).to_string().into());
        Some(serde_json::from_slice(&add(&request)?.bytes).unwrap())
    }

    #[test]
    fn only_a_long_conversation_that_goes_on_and_has_no_marks_gets_them() {
        let (long, say) = ("word ".repeat(1000), |role, content: Value| json!({"role": role, "content": content}));
        let (question, answer) = (say("user", json!("Why?")), say("assistant", json!("So.")));
        let result = say("user", json!([{"type": "tool_result", "content": "x"}, {"type": "text", "text": " "}]));
        let request = marked(&long, json!([question, answer, result])).unwrap();
        for block in
            [&request["system"][0], &request["messages"][0]["content"][0], &request["messages"][2]["content"][0]]
        {
            assert_eq!(block["cache_control"]["type"], "ephemeral");
        }
        assert_eq!(request.to_string().matches("cache_control").count(), 3);

        assert_eq!(marked(&long, json!([question])), None);
        assert_eq!(marked(&long, json!([question, answer])), None);
        assert_eq!(marked("Short.", json!([question, answer, question])), None);
        let own = say("user", json!([{"type": "text", "text": "x", "cache_control": {}}]));
        assert_eq!(marked(&long, json!([question, answer, own])), None);
    }
}
