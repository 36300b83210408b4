//! The guard on calls that never became one, on untidy fragments, and on structured answers.

use crate::harness::*;

const GOOD: &str = r#"{"query":"kettle"}"#;
const MARKUP: &str = r#"<tool_call>{"name":"search","arguments":{"query":"kettle"}}</tool_call>"#;

fn schema() -> Value {
    json!({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]})
}

fn with_tools(gateway: &Gateway, stream: bool) -> Outgoing {
    let tools = json!([{"type": "function", "function": {"name": "search", "parameters": schema()}}]);
    gateway.chat().streamed(stream).with(json!({"tools": tools}))
}

fn chunks(deltas: impl IntoIterator<Item = Value>, reason: &str) -> Vec<String> {
    let choices =
        deltas.into_iter().map(|delta| json!({"delta": delta})).chain([json!({"delta": {}, "finish_reason": reason})]);
    let events = choices.map(|choice| format!("data: {}\n\n", json!({"id": "c", "choices": [choice]})));
    events.chain(["data: [DONE]\n\n".into()]).collect()
}

fn letter_by_letter(text: &str) -> Vec<String> {
    chunks(text.chars().map(|letter| json!({"content": letter})), "stop")
}

#[tokio::test]
async fn leaked_markup_becomes_a_call_whole_streamed_and_translated() {
    let (gateway, provider) = start("api = 'chat'").await;
    let text = format!("Let me `look`.{MARKUP}");
    provider.always(move |seen| {
        if seen.json["stream"] == true { stream(letter_by_letter(&text)) } else { seen.reply(&saying(&text)) }
    });
    let translated = gateway
        .ask(Dialect::Anthropic)
        .streamed(true)
        .with(json!({"tools": [{"name": "search", "input_schema": schema()}]}));
    for request in [with_tools(&gateway, false), with_tools(&gateway, true), translated] {
        let received = request.await.ok();
        assert_eq!((received.said(), received.calls()), ("Let me `look`.".into(), vec![format!("search {GOOD}")]));
        assert!(received.attempts() == 1 && received.text().contains("tool_"), "{}", received.text());
    }
}

#[tokio::test]
async fn text_that_only_looks_like_markup_passes_byte_for_byte() {
    let (gateway, provider) = start("").await;
    for text in [format!("```\n{MARKUP}"), format!("{MARKUP} is the form."), "a <tool".into(), "1 < 2 <b>".into()] {
        provider.then(stream(letter_by_letter(&text)));
        assert_eq!(with_tools(&gateway, true).await.ok().text(), letter_by_letter(&text).concat());
    }
    provider.always(|seen| seen.reply(&saying(MARKUP)));
    let shown = with_tools(&gateway, false).turns([user(&format!("Repeat this: {MARKUP}"))]);
    for request in [shown, with_tools(&gateway, false).with(json!({"tool_choice": "none"})), gateway.chat()] {
        assert_eq!(request.await.ok().said(), MARKUP);
    }
}

#[tokio::test]
async fn a_call_that_the_provider_refused_or_dropped_is_asked_for_once_more() {
    let (gateway, provider) = start("").await;
    let error =
        json!({"error": {"code": "tool_use_failed", "message": "Failed.", "failed_generation": "search(kettle"}});
    let thought = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": "Hm."}}]}));
    let dropped = json!({"choices": [{"message": {}, "finish_reason": "MALFORMED_FUNCTION_CALL"}]});
    let firsts = || {
        [
            (false, Reply::json(400, &error)),
            (false, Reply::json(200, &dropped)),
            (true, Reply::json(400, &error)),
            (true, stream([thought.clone(), format!("event: error\ndata: {error}\n\n")])),
            (true, stream(chunks([], "MALFORMED_FUNCTION_CALL"))),
        ]
    };
    provider.always(|seen| seen.reply(&calling(&[("search", GOOD)])));
    for (is_streamed, first) in firsts() {
        provider.then(first);
        let received = with_tools(&gateway, is_streamed).await.ok();
        assert_eq!(received.calls(), [format!("search {GOOD}")]);
        assert_lacks(received.text(), &["error", "MALFORMED"]);
    }
    // If that fails too, the caller gets what it would have got directly.
    provider.always(|_| refusal(400, "tool_use_failed"));
    for (is_streamed, first) in firsts() {
        let (before, _) = (provider.count(), provider.then(first));
        let text = with_tools(&gateway, is_streamed).await.text().to_owned();
        assert!(
            provider.count() == before + 2 && (text.contains("search(kettle") || text.contains("MALFORMED")),
            "{text}"
        );
    }
}

#[tokio::test]
async fn untidy_fragments_reach_the_caller_as_one_fragment_for_each_call() {
    let (gateway, provider) = start("").await;
    let opening = |id: &str, arguments: &str| json!({"index": 0, "id": id, "function": {"name": "search", "arguments": arguments}});
    let more = |arguments: &str| json!({"index": 0, "function": {"arguments": arguments}});
    let other = r#"{"query":"ladder"}"#;
    for (fragments, meant) in [
        (vec![opening("a", "{}"), more(&GOOD[..5]), more(&GOOD[5..])], vec![GOOD]),
        (vec![opening("a", &GOOD[..5]), more(&GOOD[..9]), more(GOOD)], vec![GOOD]),
        (vec![opening("a", GOOD), opening("a", GOOD)], vec![GOOD]),
        (vec![opening("a", GOOD), opening("b", other)], vec![GOOD, other]),
        (vec![opening("", GOOD), opening("", other)], vec![GOOD, other]),
    ] {
        provider.then(stream(chunks(fragments.into_iter().map(|it| json!({"tool_calls": [it]})), "tool_calls")));
        let received = with_tools(&gateway, true).await.ok();
        let documents = received.documents();
        let sent = documents.iter().filter_map(|it| it["choices"][0]["delta"]["tool_calls"].as_array()).flatten();
        let sent: Vec<_> =
            sent.map(|call| (call["index"].clone(), call["function"]["arguments"].clone(), call["id"] != "")).collect();
        assert_eq!(sent, Vec::from_iter(meant.iter().enumerate().map(|(at, text)| (json!(at), json!(text), true))));
    }
    provider.then(Reply::json(
        200,
        &json!({"choices": [{"message": {"content": "Hi", "function_call": {"name": "", "arguments": ""}}}]}),
    ));
    assert_eq!((with_tools(&gateway, false).await.ok().header("x-outrigger-tool-guard"), provider.count()), ("", 6));
}

#[tokio::test]
async fn a_lone_call_passes_byte_for_byte_however_it_is_numbered() {
    let (gateway, provider) = start("").await;
    let function = json!({"name": "search", "arguments": GOOD});
    for call in [json!({"id": "a", "function": function}), json!({"index": 1, "id": "a", "function": function})] {
        let sent = chunks([json!({"tool_calls": [call]})], "tool_calls");
        provider.then(stream(sent.clone()));
        assert_eq!(with_tools(&gateway, true).await.ok().text(), sent.concat());
    }
}

#[tokio::test]
async fn a_structured_answer_is_repaired_or_asked_again_in_each_dialect() {
    let (gateway, provider) = start("").await;
    for (dialect, format) in [
        (Dialect::Chat, json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema()}}})),
        (Dialect::Responses, json!({"text": {"format": {"type": "json_schema", "schema": schema()}}})),
        (Dialect::Anthropic, json!({"output_config": {"format": {"type": "json_schema", "schema": schema()}}})),
    ] {
        for (answers, said, result) in [
            (vec![GOOD.to_owned()], GOOD, ""),
            (vec![format!("```json\n{GOOD}\n```")], GOOD, "repaired"),
            (vec!["{}".into(), GOOD.into()], GOOD, "reasked"),
            (vec!["I will not.".into(), "No.".into()], "I will not.", "failed"),
        ] {
            let (count, answers) = (answers.len(), parking_lot::Mutex::new(answers.into_iter()));
            provider.always(move |seen| seen.reply(&saying(&answers.lock().next().unwrap())));
            let received = gateway.ask(dialect).with(format.clone()).await.ok();
            assert_eq!(
                (&*received.said(), received.header("x-outrigger-tool-guard"), received.attempts()),
                (said, result, count as u64)
            );
        }
    }
}

#[tokio::test]
async fn an_answer_that_was_cut_off_or_prefilled_is_left_alone() {
    let (gateway, provider) = start("").await;
    let ask = || gateway.chat().with(json!({"response_format": {"type": "json_object"}}));
    provider
        .then(Reply::json(200, &json!({"choices": [{"message": {"content": "{\"a\":"}, "finish_reason": "length"}]})));
    assert_eq!(ask().await.ok().attempts(), 1);
    provider.always(|seen| seen.reply(&saying("1}")));
    assert_eq!(ask().turns([user("Hi"), json!({"role": "assistant", "content": "{\"a\":"})]).await.ok().attempts(), 1);
}
