use super::*;

const IMAGE: &str = "data:image/png;base64,AAAA";

fn roles(request: &Value) -> Vec<&str> {
    request["messages"].as_array().unwrap().iter().map(|message| message["role"].as_str().unwrap()).collect()
}

#[test]
fn claude_codes_request_reaches_a_chat_host_clean() {
    let mark = json!({"type": "ephemeral"});
    let request = json!({
        "system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1;"}, {"type": "text", "text": "Be brief.", "cache_control": mark}],
        "tools": [
            {"name": "Read", "input_schema": {"properties": {"path": {"type": "string", "pattern": "\\p{L}+"}}}},
            {"name": "Found", "defer_loading": true}, {"name": "Hidden", "defer_loading": true},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "messages": [
            user("Look."),
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Claude's own.", "signature": "abc"}, {"type": "text", "text": "Reading."},
                {"type": "tool_use", "id": "a", "name": "Read", "input": {"n": 1}}, {"type": "tool_use", "id": "b", "name": "Read", "input": {}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": [
                {"type": "text", "text": "Blurred."}, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            ]}]},
            {"role": "system", "content": "Mind the time."},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "b", "content": [{"type": "tool_reference", "tool_name": "Found"}]}]},
        ],
        "thinking": {"type": "disabled"}, "output_config": {"effort": "high"}, "top_k": 3, "max_tokens": 9,
    });
    let (chat, notes) = sent_to(Messages, &profile(Chat, "m"), &request);
    assert_eq!(roles(&chat), ["system", "user", "assistant", "tool", "tool", "user", "user"]);
    let messages = &chat["messages"];
    assert_eq!(messages[0]["content"], "Be brief.");
    assert_eq!(
        messages[2],
        json!({"role": "assistant", "content": "Reading.", "tool_calls": [chat_call("a", "Read", r#"{"n":1}"#), chat_call("b", "Read", "{}")]})
    );
    assert!(messages[3]["content"].as_str().unwrap().starts_with("Error:\nBlurred."));
    assert_eq!(
        (&messages[5]["content"][0]["image_url"]["url"], &messages[6]["content"]),
        (&json!(IMAGE), &json!("Mind the time."))
    );
    assert_eq!(
        chat["tools"][0]["function"]["parameters"],
        json!({"properties": {"path": {"type": "string"}}, "type": "object"})
    );
    assert_eq!(
        (&chat["tools"][1]["function"]["name"], chat["tools"].get(2), chat.get("reasoning_effort")),
        (&json!("Found"), None, None)
    );
    assert_eq!(notes, "left out top_k, left out web_search_20250305, left out pattern, left out reasoning_effort");
    assert!(!chat.to_string().contains("cache_control"));
    assert_eq!(
        sent_to(Messages, &profile(Chat, "anthropic/claude-sonnet-5"), &request)
            .0
            .to_string()
            .matches("cache_control")
            .count(),
        2
    );
}

#[test]
fn what_would_change_the_meaning_is_refused_by_name() {
    let image =
        |source: Value| json!({"messages": [{"role": "user", "content": [{"type": "image", "source": source}]}]});
    for (caller, request, name) in [
        (Chat, json!({"n": 2}), "`n`"),
        (Chat, json!({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}), "input_audio"),
        (Messages, image(json!({"type": "file", "file_id": "file_1"})), "file_id"),
        (
            Messages,
            json!({"tools": [{"type": "web_search_1", "name": "web_search"}], "tool_choice": {"type": "tool", "name": "web_search"}}),
            "web_search",
        ),
        (Messages, json!({"messages": {"role": "user"}}), "malformed"),
        (Responses, json!({"tools": [{"type": "web_search"}], "tool_choice": "required"}), "hosted"),
        (Responses, json!({"input": [{"type": "compaction", "encrypted_content": "gAAAA"}]}), "compaction"),
        (Responses, json!({"input": [{"type": "hologram\r\n"}]}), "`hologram??`"),
        (Responses, json!({"tools": [{"type": "local_shell"}]}), "local_shell"),
        (Responses, json!({"conversation": "conv_1"}), "conversation"),
    ] {
        let upstream = profile(if caller == Chat { Messages } else { Chat }, "m");
        let refusal = translate_request(caller, &upstream, request.to_string().as_bytes()).err().unwrap();
        assert!(refusal.0.contains(name), "{refusal}");
    }
}

#[test]
fn a_broken_history_is_made_valid_and_loses_no_text() {
    let result = |id: &str, text: &str| json!({"role": "tool", "tool_call_id": id, "content": text});
    let calls = [chat_call("a.1", "f", "oops"), chat_call("lost", "f", "")];
    let messages = [
        user("Go."),
        result("gone", "Old."),
        json!({"role": "assistant", "content": " ", "tool_calls": calls}),
        result("a.1", "First."),
        result("a.1", "Last."),
    ];
    let request =
        sent(Chat, Messages, &json!({"messages": messages, "tool_choice": "required", "parallel_tool_calls": false}));
    assert_eq!(roles(&request), ["user", "assistant", "user"]);
    let [asked, call, result] = [0, 1, 2].map(|at| request["messages"][at]["content"].as_array().unwrap().clone());
    assert_eq!(
        (&asked[2]["text"], call.len(), &call[0]["input"]),
        (&json!("Old."), 1, &json!({"invalid_json": "oops"}))
    );
    assert_eq!((result.len(), &result[0]["content"], &result[0]["tool_use_id"]), (1, &json!("Last."), &call[0]["id"]));
    assert!(call[0]["id"].as_str().unwrap().starts_with("call_"));
    assert_eq!((&request["tools"][0]["name"], &request["tool_choice"]), (&json!("f"), &json!({"type": "none"})));
}

#[test]
fn a_choice_with_no_tools_is_dropped() {
    let request = sent(
        Responses,
        Chat,
        &json!({"input": "Hi", "tool_choice": "auto", "parallel_tool_calls": false, "tools": [{"type": "web_search"}]}),
    );
    assert_eq!(request, json!({"model": "m", "messages": [user("Hi")]}));
}

#[test]
fn thinking_suits_the_version_of_claude() {
    let asked = json!({"messages": [user("Hi")], "reasoning_effort": "high", "temperature": 1.5, "max_completion_tokens": 8000, "max_tokens": 5});
    let to = |model, request| sent_to(Chat, &profile(Messages, model), request).0;
    let (old, new) = (to("claude-sonnet-4-5-20250929", &asked), to("claude-opus-4.7", &asked));
    assert_eq!((&old["thinking"], old.get("temperature")), (&json!({"type": "enabled", "budget_tokens": 4000}), None));
    assert_eq!((&new["thinking"], &new["output_config"]), (&json!({"type": "adaptive"}), &json!({"effort": "high"})));

    let mut lost = asked.clone();
    lost["messages"] = json!([user("Hi"), {"role": "assistant", "tool_calls": [chat_call("a", "f", "{}")]}, {"role": "tool", "tool_call_id": "a", "content": "x"}]);
    let lost = to("claude-sonnet-4-5", &lost);
    assert_eq!((lost.get("thinking"), &lost["temperature"]), (None, &json!(1)));
}

#[test]
fn the_switch_for_reasoning_depends_on_the_host() {
    for (host, member, value) in [
        ("api.deepseek.com", "thinking", json!({"type": "enabled"})),
        ("dashscope.aliyuncs.com", "enable_thinking", json!(true)),
        ("openrouter.ai", "reasoning", json!({"effort": "high"})),
        ("notz.ai", "reasoning_effort", json!("high")),
    ] {
        let profile = Profile { host: host.into(), ..profile(Chat, "m") };
        assert_eq!(
            sent_to(Responses, &profile, &json!({"input": "Hi", "reasoning": {"effort": "xhigh"}})).0[member],
            value
        );
    }
}

#[test]
fn a_schema_for_the_answer_crosses_every_way() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]});
    let chat = json!({"messages": [user("Hi")], "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": true}}});
    assert_eq!(
        sent(Chat, Responses, &chat)["text"]["format"],
        json!({"type": "json_schema", "name": "n", "schema": schema, "strict": true})
    );
    let messages = sent(Chat, Messages, &chat);
    let closed = json!({"type": "object", "properties": {"n": {"type": "integer", "description": "(minimum: 1)"}}, "required": ["n"], "additionalProperties": false});
    assert_eq!(messages["output_config"]["format"]["schema"], closed);
    assert_eq!(
        sent(Messages, Chat, &messages)["response_format"]["json_schema"],
        json!({"name": "response", "schema": closed, "strict": true})
    );
}

#[test]
fn codexs_tools_become_functions_and_come_back_as_they_were() {
    let long = "n".repeat(70);
    let request = json!({
        "tools": [{"type": "tool_search", "execution": "client"}, {"type": "function", "name": "a__b"}, {"type": "function", "name": "unfound", "defer_loading": true}],
        "input": [
            {"type": "additional_tools", "tools": [{"type": "namespace", "name": "a", "tools": [{"type": "custom", "name": "b", "format": {"syntax": "lark", "definition": "start: X"}}]}]},
            user("Go."),
            {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "x"}},
            {"type": "tool_search_output", "call_id": "s", "tools": [{"type": "function", "name": long, "defer_loading": true}]},
        ],
    });
    let (body, plan, _) = translate_request(Responses, &profile(Chat, "m"), request.to_string().as_bytes()).unwrap();
    let body: Value = serde_json::from_slice(&body).unwrap();
    let names: Vec<_> =
        body["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect();
    assert!(names.len() == 4 && names.iter().all(|name| name.len() <= 64), "{names:?}");
    assert!(body["tools"][2]["function"]["description"].as_str().unwrap().ends_with("start: X"));

    let calls = names.iter().map(|name| json!({"tool_calls": [chat_call(name, name, r#"{"input":"raw"}"#)]}));
    let reply = translate_reply(Chat, Responses, plan, false, chat_stream(calls, "stop").as_bytes()).unwrap();
    let items = &serde_json::from_slice::<Value>(&reply).unwrap()["output"];
    assert_eq!([&items[0]["type"], &items[0]["arguments"]], [&json!("tool_search_call"), &json!({"input": "raw"})]);
    assert_eq!([&items[1]["name"], &items[3]["name"]], ["a__b", &long]);
    assert_eq!(
        ["type", "namespace", "name", "input"].map(|name| &items[2][name]),
        ["custom_tool_call", "a", "b", "raw"]
    );
}

#[test]
fn reasoning_goes_back_to_its_own_model_alone() {
    let details = [
        json!({"type": "reasoning.text", "index": 0, "text": "Hm"}),
        json!({"type": "reasoning.text", "index": 0, "text": "m.", "signature": "s"}),
    ];
    let mut call = chat_call("a", "f", "{}");
    call["extra_content"] = json!({"google": {"thought_signature": "g"}});
    let deltas = details.map(|detail| json!({"reasoning_content": detail["text"], "reasoning_details": [detail]}));
    let reply =
        whole(Chat, Messages, &chat_stream(deltas.into_iter().chain([json!({"tool_calls": [call]})]), "tool_calls"));
    let result = json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]});
    let history = json!({"messages": [user("Hi"), {"role": "assistant", "content": reply["content"]}, result]});

    let answer = &sent(Messages, Chat, &history)["messages"][1];
    assert_eq!((&answer["reasoning_content"], &answer["tool_calls"][0]), (&json!("Hmm."), &call));
    assert_eq!(
        answer["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "s"}])
    );
    let other = Profile { origin: Origin(8), ..profile(Chat, "m") };
    assert_eq!(
        sent_to(Messages, &other, &history).0["messages"][1],
        json!({"role": "assistant", "content": null, "tool_calls": [chat_call("a", "f", "{}")]})
    );

    let history = history.to_string().into_bytes();
    let native: Value = serde_json::from_slice(&without_seals(&history)).unwrap();
    assert!(holds_seal(&history) && !holds_seal(user("\"outrigger1:7:plain:\"").to_string().as_bytes()));
    assert_eq!(native["messages"][1]["content"], json!([{"type": "tool_use", "id": "a", "name": "f", "input": {}}]));
}

#[test]
fn a_document_crosses_every_way_and_claude_gets_cache_marks() {
    let file = json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}});
    let chat = json!({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [file]}]});
    for upstream in [Messages, Responses] {
        assert_eq!(sent(upstream, Chat, &sent(Chat, upstream, &chat))["messages"], chat["messages"]);
    }
    let claude = sent(Chat, Messages, &chat);
    for block in [&claude["system"][0], &claude["messages"][0]["content"][0]] {
        assert_eq!(block["cache_control"]["type"], "ephemeral");
    }
}
