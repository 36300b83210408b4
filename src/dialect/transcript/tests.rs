use serde_json::{Value, json};

use super::*;
use crate::conversation::Item;
use crate::dialect::{ANTHROPIC, CHAT, Dialect, RESPONSES};

fn attached(dialect: &dyn Dialect, request: &Value) -> Vec<bool> {
    let bytes = request.to_string();
    dialect.transcript(bytes.as_bytes()).unwrap().conversation.turns.iter().map(|turn| turn.attached).collect()
}

fn rewritten(dialect: &dyn Dialect, request: &Value, items: Vec<Item>, thinking: Thinking) -> Value {
    let bytes = request.to_string();
    serde_json::from_slice(&dialect.transcript(bytes.as_bytes()).unwrap().rewrite(items, thinking).bytes).unwrap()
}

fn kept(turn: usize) -> Item {
    Item::Kept { turn, texts: Vec::new() }
}

#[test]
fn a_late_result_stays_with_its_call() {
    let request = json!({"messages": [
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "run", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "status": "running"}]},
        {"role": "assistant", "content": "waiting"},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "done"}]},
        {"role": "assistant", "content": "good"},
    ]});
    assert_eq!(attached(ANTHROPIC, &request), [false, false, true, true, true, false]);
}

#[test]
fn reasoning_stays_with_the_item_that_it_led_to() {
    let request = json!({"input": [
        {"role": "user", "content": "go"},
        {"type": "reasoning", "encrypted_content": "x"},
        {"type": "shell_call", "call_id": "a"},
        {"type": "shell_call_output", "call_id": "a"},
        {"type": "reasoning", "encrypted_content": "y"},
        {"type": "message", "role": "assistant", "content": []},
        {"role": "user", "content": "and?"},
    ]});
    assert_eq!(attached(RESPONSES, &request), [false, false, true, true, false, true, false]);
    assert!(RESPONSES.transcript(br#"{"input":"a","previous_response_id":"r"}"#).is_none());
}

#[test]
fn a_note_joins_the_users_message_so_that_roles_still_alternate() {
    let turns = ["user", "assistant", "user"].map(|role| json!({"role": role, "content": role, "extra": 1}));
    let request = json!({"messages": turns});
    let sent = rewritten(CHAT, &request, vec![Item::Note("omitted".into()), kept(2)], Thinking::Remove);
    assert_eq!(sent["messages"], json!([{"role": "user", "content": "omitted\n\nuser", "extra": 1}]));
}

#[test]
fn thinking_after_an_edit_is_removed_or_left_to_the_provider() {
    let thought = json!({"type": "thinking", "thinking": "", "signature": "s"});
    let request = json!({"thinking": {"type": "adaptive"}, "messages": [
        {"role": "user", "content": "long"},
        {"role": "assistant", "content": [thought, {"type": "text", "text": "hm"}]},
        {"role": "user", "content": "so?"},
    ]});
    let edit = || vec![Item::Kept { turn: 0, texts: vec![Some("short".into())] }, kept(1), kept(2)];
    let left = rewritten(ANTHROPIC, &request, edit(), Thinking::LetProviderDrop);
    assert_eq!(left["thinking"]["block_binding"]["prefix_mismatch_behavior"], "drop_block");
    assert_eq!(left["messages"][1], request["messages"][1]);
    let removed = rewritten(ANTHROPIC, &request, edit(), Thinking::Remove);
    assert_eq!(removed["messages"][1]["content"], json!([{"type": "text", "text": "hm"}]));
    assert_eq!(removed["thinking"], request["thinking"]);
}
