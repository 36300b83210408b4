use super::*;

fn fragment(index: Option<u32>, id: &str, name: &str, arguments: &str) -> Value {
    json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
}

/// Each block's type, and its text or its name and input.
fn blocks(deltas: Vec<Value>, reason: &str) -> (Vec<String>, String) {
    let reply = whole(Chat, Messages, &chat_stream(deltas, reason));
    let block = |block: &Value| match block["type"].as_str().unwrap() {
        "tool_use" => format!("{} {}", block["name"].as_str().unwrap(), block["input"]),
        kind => format!("{kind}: {}", block[kind].as_str().unwrap()),
    };
    (reply["content"].as_array().unwrap().iter().map(block).collect(), reply["stop_reason"].as_str().unwrap().into())
}

fn letter_by_letter(text: &str) -> Vec<Value> {
    text.chars().map(|letter| json!({"content": letter})).collect()
}

#[test]
fn untidy_fragments_become_whole_calls() {
    let (a, b) = (Some(0), Some(1));
    for deltas in [
        vec![fragment(a, "1", "f", r#"{"n""#), fragment(b, "2", "g", ""), fragment(a, "", "", ":1}")],
        vec![fragment(None, "1", "f", r#"{"n":1}"#), json!({"tool_calls": []}), fragment(None, "2", "g", "{}")],
        vec![fragment(a, "", "f", r#"{"n":1}"#), fragment(a, "", "g", "null")],
        vec![
            fragment(a, "1", "", r#"{"n""#),
            fragment(a, "1", "f", ":"),
            fragment(a, "1", "f", "1}"),
            fragment(b, "1", "g", ""),
        ],
        vec![fragment(a, "1", "f", "{}"), fragment(a, "x", "", r#"{"n":1}"#), fragment(b, "", "g", " ")],
    ] {
        let stream = chat_stream(deltas.clone(), "stop");
        assert_eq!(blocks(deltas, "stop"), (vec![r#"f {"n":1}"#.into(), "g {}".into()], "tool_use".into()), "{stream}");
        let content = &whole(Chat, Messages, &stream)["content"];
        assert_ne!(content[0]["id"], content[1]["id"]);
    }
}

#[test]
fn a_call_that_was_cut_is_not_passed_on() {
    for arguments in ["", r#"{"path":"/tm"#] {
        let deltas = vec![fragment(Some(0), "1", "f", "{}"), fragment(Some(1), "2", "g", arguments)];
        assert_eq!(blocks(deltas, "length"), (vec!["f {}".into()], "max_tokens".into()));
    }
}

#[test]
fn what_cannot_be_said_truly_is_an_error() {
    let cut = chat_stream([json!({"content": "Half"})], "").replace("data: [DONE]\n\n", "");
    for stream in [
        cut,
        chat_stream([fragment(None, "1", "", "{}")], "stop"),
        chat_stream([fragment(None, "1", "f", "[")], "stop"),
    ] {
        assert!(
            matches!(translate_reply(Chat, Messages, plan(), true, stream.as_bytes()), Err(ReplyError::Unusable(_))),
            "{stream}"
        );
    }
}

#[test]
fn a_leading_think_tag_is_reasoning_and_a_later_one_is_text() {
    assert_eq!(
        blocks(letter_by_letter("\n<think>a<b</think>\n\nSo <think>."), "stop").0,
        ["thinking: a<b", "text: So <think>."]
    );
    assert_eq!(blocks(letter_by_letter("<thin ice"), "stop").0, ["text: <thin ice"]);
}

#[test]
fn stop_strings_that_the_upstream_cannot_take_still_end_the_answer() {
    let request = json!({"messages": [user("Hi")], "stop": "\nObservation"}).to_string();
    let plan = translate_request(Chat, &profile(Responses, "m"), request.as_bytes()).unwrap().1;
    let deltas = ["Act.\nOb", "ey.\nObs", "ervation: made up"]
        .map(|text| json!({"type": "response.output_text.delta", "delta": text}));
    let events = deltas.into_iter().chain([json!({"type": "response.completed", "response": {}})]);
    let stream: String = events.map(|event| format!("data: {event}\n\n")).collect();
    let reply: Value =
        serde_json::from_slice(&translate_reply(Responses, Chat, plan, false, stream.as_bytes()).unwrap()).unwrap();
    assert_eq!(reply["choices"][0]["message"]["content"], "Act.\nObey.");
}

#[test]
fn cached_input_is_counted_once() {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 35, "output_tokens": 7});
    let chat = whole(Messages, Chat, &json!({"content": [], "stop_reason": "refusal", "usage": usage}).to_string());
    assert_eq!(
        (&chat["usage"]["prompt_tokens"], &chat["choices"][0]["finish_reason"]),
        (&json!(100), &json!("content_filter"))
    );
    assert_eq!(whole(Chat, Messages, &chat.to_string())["usage"], usage);
}

#[test]
fn a_refusal_stays_one() {
    let responses = whole(Chat, Responses, &chat_stream([json!({"refusal": "No."})], "stop"));
    assert_eq!(
        (&responses["status"], &responses["output"][0]["content"]),
        (&json!("completed"), &json!([{"type": "refusal", "refusal": "No."}]))
    );
    assert_eq!(whole(Responses, Chat, &responses.to_string())["choices"][0]["message"]["refusal"], "No.");
    assert_eq!(whole(Responses, Messages, &responses.to_string())["stop_reason"], "refusal");
}

#[test]
fn unfinished_arguments_with_no_finish_reason_are_a_cut() {
    let stream = chat_stream([fragment(Some(0), "1", "f", r#"{"p":"ab"#)], "");
    assert_eq!(translate_reply(Chat, Responses, plan(), true, stream.as_bytes()), Err(ReplyError::CUT));
}

#[test]
fn whole_calls_under_one_id_are_told_from_a_repeat() {
    let calls = |second| {
        blocks([r#"{"p":1}"#, second].map(|arguments| fragment(Some(0), "1", "f", arguments)).into(), "stop").0.len()
    };
    assert_eq!((calls(r#"{"p":2}"#), calls(r#"{"p":1}"#)), (2, 1));
}

#[test]
fn reasoning_is_always_sealed() {
    let reply = json!({"output": [{"type": "reasoning", "summary": [{"text": "Hm."}]}]});
    assert!(holds_seal(whole(Responses, Messages, &reply.to_string()).to_string().as_bytes()));
}
