//! Callers of one dialect on upstreams of another.

use crate::harness::*;

const APIS: [(Dialect, &str); 3] = [(Chat, "chat"), (Responses, "responses"), (Anthropic, "messages")];

fn only(provider: &Provider, dialect: Dialect) {
    provider.always(move |seen| match seen.line.contains(dialect.path()) {
        true => seen.usual_reply(),
        false => plain(404, "text/plain", "404 page not found"),
    });
}

fn refusing(message: &str) -> Reply {
    Reply::json(400, &json!({"error": {"message": message}}))
}

#[tokio::test]
async fn the_upstreams_api_is_learned_and_the_callers_key_follows() {
    for (upstream, name) in APIS {
        let (gateway, provider) = start("").await;
        only(&provider, upstream);
        for (caller, stream) in FORMS {
            let received = gateway.ask(caller).streamed(stream).await.ok();
            assert_eq!(
                (received.said(), received.usage()[1] > 0),
                (format!("Completion {}.", provider.count()), !(caller == Chat && stream))
            );
            assert_eq!(received.header("x-outrigger-adapted").ends_with(&format!(" to {name}")), caller != upstream);
            assert!(!stream || received.attempts() == 1, "the API was not remembered");
            let seen = provider.last();
            let headers = ["authorization", "x-api-key", "anthropic-version"].map(|name| !seen.header(name).is_empty());
            assert_eq!(headers, [upstream != Anthropic, upstream == Anthropic, upstream == Anthropic]);
        }
        only(&provider, Chat);
        assert_eq!(gateway.chat().await.ok().header("x-outrigger-adapted"), "");
    }
}

#[tokio::test]
async fn a_404_about_something_else_is_handed_over() {
    let (gateway, provider) = start("").await;
    for message in
        ["The model `m` does not exist", "Previous response with id 'resp_1' not found.", "No endpoints found for m."]
    {
        let before = provider.then(Reply::json(404, &json!({"error": {"message": message}}))).count();
        let received = gateway.ask(Responses).await;
        assert_eq!((received.status, &received.json()["error"]["message"]), (404, &json!(message)));
        assert_eq!(provider.seen()[before..].iter().filter(|seen| seen.line.starts_with("POST")).count(), 1);
    }
}

#[tokio::test]
async fn a_server_that_wants_a_bearer_token_before_it_routes_is_found_out() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| {
        if seen.header("authorization").is_empty() {
            plain(401, "text/plain", "Authentication Fails")
        } else {
            seen.usual_reply()
        }
    });
    assert_eq!(gateway.ask(Anthropic).await.said(), "Completion 2.");
}

#[tokio::test]
async fn an_error_has_the_callers_shape_and_a_cut_stream_ends_in_one() {
    for (upstream, name) in APIS {
        let (gateway, provider) = start(&format!("api = '{name}'")).await;
        for (caller, _) in APIS.into_iter().filter(|(caller, _)| *caller != upstream) {
            provider.then(refusal(403, "permission_error"));
            let error = gateway.ask(caller).await.json();
            assert_eq!(
                (&error["error"]["message"], error["type"] == "error"),
                (&json!("The provider says no."), caller == Anthropic)
            );

            let events = events(upstream, &saying("An answer that is long enough to come in several pieces."));
            provider.then(stream(events[..events.len() - 5].to_vec()).cut());
            let cut = gateway.ask(caller).streamed(true).await;
            assert_eq!(cut.error(), "200 upstream_bad_response");
            assert!(
                cut.said().starts_with("An answer") && cut.text().contains("response.failed") == (caller == Responses)
            );
        }
    }
}

#[tokio::test]
async fn a_reply_in_the_other_form_is_given_the_form_that_was_asked_for() {
    let (gateway, provider) = start("api = 'chat'").await;
    provider.then(stream(events(Chat, &saying("Streamed."))));
    assert_eq!(gateway.ask(Anthropic).await.json()["content"][0]["text"], "Streamed.");
    provider.then(Reply::json(200, &saying("Whole.").document(Chat)));
    assert_has(gateway.ask(Anthropic).streamed(true).await.text(), &["Whole.", "event: message_stop"]);
}

#[tokio::test]
async fn the_other_layers_work_on_a_translated_call() {
    let (gateway, provider) = start("api = 'chat'\n[models.m]\nprice = { input = 1, output = 5 }").await;
    provider.then(refusal(503, "busy")).then(calling(&[("add", r#"{"a": 1,}"#)]));
    let request =
        gateway.ask(Anthropic).streamed(true).keyed("k").with(json!({"tools": [{"name": "add", "input_schema": {}}]}));
    let (first, second) = (request.clone().await, request.await);
    assert_eq!((first.calls(), first.attempts()), (vec![r#"add {"a": 1}"#.to_owned()], 2));
    assert!(second.is_replay() && second.text() == first.text());
    gateway.until_metric("tokens_total kind=output", 20).await;
}

#[tokio::test]
async fn a_limit_above_the_models_is_lowered_once_and_remembered() {
    let (gateway, provider) = start("api = 'chat'").await;
    provider.always(|seen| match (seen.json["max_tokens"].as_u64(), seen.json.get("reasoning_effort")) {
        (Some(8193..), _) => refusing("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (_, Some(_)) => refusing("Unrecognized request argument supplied: reasoning_effort"),
        _ => seen.usual_reply(),
    });
    for attempts in [4, 1] {
        let received =
            gateway.ask(Anthropic).with(json!({"max_tokens": 128_000, "thinking": {"type": "adaptive"}})).await.ok();
        assert_eq!(received.attempts(), attempts);
        assert_has(
            received.header("x-outrigger-adapted"),
            &["lowered max_tokens to 8192", "left out reasoning_effort"],
        );
    }
}

#[tokio::test]
async fn an_old_image_becomes_a_placeholder_and_a_new_one_is_refused() {
    let (gateway, provider) = start("api = 'chat'").await;
    provider.always(|seen| {
        if seen.text().contains("image_url") {
            refusing("unknown variant `image_url`, expected `text`")
        } else {
            seen.usual_reply()
        }
    });
    let image =
        json!({"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]});
    gateway
        .ask(Responses)
        .turns([image.clone(), json!({"role": "assistant", "content": "A dot."}), user("And?")])
        .await
        .ok();
    assert_has(provider.last().text(), &["1 image omitted"]);
    assert_eq!(gateway.ask(Responses).turns([image]).await.status, 400);
}

#[tokio::test]
async fn stored_responses_and_items_belong_to_their_caller() {
    let (gateway, provider) = start("api = 'chat'").await;
    let first = gateway.ask(Responses).await.json();
    let follow_up = gateway.ask(Responses).with(json!({"previous_response_id": first["id"], "input": "More?"}));
    let by_item = gateway.ask(Responses).turns([
        user("Hello?"),
        json!({"type": "item_reference", "id": first["output"][0]["id"]}),
        user("More?"),
    ]);
    for request in [follow_up, by_item] {
        request.clone().await.ok();
        assert_eq!(
            provider.last().json["messages"],
            json!([user("Hello?"), {"role": "assistant", "content": "Completion 1."}, user("More?")])
        );
        assert_eq!(request.bearer("another-key").await.error(), "400 previous_response_not_found");
    }
    let unstored = gateway.ask(Responses).with(json!({"store": false})).await.json();
    assert_eq!(gateway.ask(Responses).with(json!({"previous_response_id": unstored["id"]})).await.status, 400);
}

#[tokio::test]
async fn a_chat_caller_gets_its_reasoning_sent_back() {
    let (gateway, provider) = start("api = 'messages'").await;
    let blocks = json!([{"type": "thinking", "thinking": "Hm.", "signature": "signed"}, {"type": "tool_use", "id": "a", "name": "f", "input": {}}]);
    provider.then(Reply::json(200, &json!({"content": blocks, "stop_reason": "tool_use"})));
    let calls = &gateway.chat().await.json()["choices"][0]["message"]["tool_calls"];
    let next = gateway.chat().turns([
        user("Hello?"),
        json!({"role": "assistant", "tool_calls": calls}),
        json!({"role": "tool", "tool_call_id": "a", "content": "x"}),
    ]);
    next.clone().await.ok();
    assert_eq!(provider.last().json["messages"][1]["content"], blocks);
    let other = [
        user("Another question"),
        json!({"role": "assistant", "tool_calls": calls}),
        json!({"role": "tool", "tool_call_id": "a"}),
    ];
    gateway.chat().turns(other).await.ok();
    assert_lacks(provider.last().text(), &["signed"]);
    next.bearer("another-key").await.ok();
    assert_lacks(provider.last().text(), &["signed"]);
}

#[tokio::test]
async fn a_compaction_is_a_summary_that_any_model_can_read() {
    let (gateway, provider) = start("api = 'chat'").await;
    provider.then(saying("They said hello."));
    let compacted = gateway.post("/v1/responses/compact", r#"{"model":"m","input":"Hello?"}"#).await.json();
    assert_eq!(compacted["object"], "response.compaction");
    gateway.ask(Responses).turns([compacted["output"][0].clone(), user("Go on.")]).await.ok();
    assert_has(provider.last().text(), &["They said hello."]);
}

#[tokio::test]
async fn each_agent_sees_an_overflow_in_its_own_form_translated_or_not() {
    for settings in ["api = 'chat'", ""] {
        let (gateway, provider) = start(settings).await;
        provider.always(|_| {
            refusing(
                "This model's maximum context length is 8000 tokens. However, your messages resulted in 9000 tokens.",
            )
        });
        let claude = gateway.ask(Anthropic).header("user-agent", "claude-cli/2").await;
        assert!(
            claude.json()["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with("prompt is too long: 9000 tokens > 8000 maximum")
        );
        let codex = gateway.ask(Responses).streamed(true).header("originator", "codex_exec").await;
        assert!(codex.error() == "200 context_length_exceeded" && codex.text().contains("response.failed"));
    }
}

#[tokio::test]
async fn tokens_are_counted_where_the_upstream_cannot() {
    let (gateway, provider) = start("").await;
    only(&provider, Chat);
    let counted = gateway
        .post("/v1/messages/count_tokens", json!({"model": "m", "messages": [user(&"word ".repeat(1000))]}).to_string())
        .await;
    assert!((1000..1100).contains(&counted.json()["input_tokens"].as_u64().unwrap()) && provider.count() == 1);
}

#[tokio::test]
async fn a_wildcard_or_one_variable_catches_any_name() {
    let (gateway, provider) =
        start("[models.cheap]\naliases = ['claude-*', '*-mini*']\nfallbacks = ['claude-spare']").await;
    for (asked, sent) in
        [("Claude-Haiku", "cheap"), ("gpt-5-mini-2", "cheap"), ("claude-spare", "claude-spare"), ("claud", "claud")]
    {
        gateway.chat().model(asked).await.ok();
        assert_eq!(provider.last().json["model"], sent);
    }
    let pinned = Home::new(&provider.url(), "").serve(&[("OUTRIGGER_MODEL", "only")]).await;
    assert_eq!(pinned.ask(Anthropic).await.ok().header("x-outrigger-model"), "only");
    pinned.post("/v1/embeddings", r#"{"model":"embedder"}"#).await.ok();
    assert_eq!(provider.last().json["model"], "embedder");
}

#[tokio::test]
async fn a_passing_404_does_not_keep_calls_from_an_api_that_works() {
    let (gateway, provider) = start("").await;
    provider.then(plain(404, "text/html", "<html>Not Found</html>"));
    let translated = gateway.ask(Responses).await.json();
    let hosted = gateway
        .ask(Responses)
        .with(json!({"tool_choice": {"type": "web_search"}, "previous_response_id": translated["id"]}));
    assert_eq!(hosted.await.ok().header("x-outrigger-adapted"), "");
    assert_has(provider.last().text(), &["Completion 2.", r#""previous_response_id":null"#]);

    provider.then(plain(404, "text/html", "<html>Not Found</html>"));
    for is_translated in [true, false] {
        assert_eq!(gateway.ask(Responses).await.ok().header("x-outrigger-adapted").is_empty(), !is_translated);
    }
}

#[tokio::test]
async fn a_schema_that_the_upstream_lacks_moves_to_the_instructions() {
    let (gateway, provider) = start("api = 'chat'").await;
    provider.then(refusing("This response_format type is unavailable now"));
    let format = json!({"type": "json_schema", "name": "n", "schema": {"required": ["tide"]}});
    let received = gateway.ask(Responses).with(json!({"text": {"format": format}})).await.ok();
    assert_has(received.header("x-outrigger-adapted"), &["moved the output schema"]);
    assert_has(provider.last().text(), &["tide", r#"{"type":"json_object"}"#]);
}

#[tokio::test]
async fn a_fallback_may_speak_another_dialect() {
    let spare = Provider::start().await;
    let upstream = format!("[upstreams.spare]\nurl = '{}'\napi = 'messages'\napi_keys = ['spare-key']", spare.url());
    let (gateway, provider) =
        start(&format!("{upstream}\n[models.m]\nfallbacks = ['s']\n[models.s]\nupstream = 'spare'")).await;
    provider.always(|_| refusal(503, "busy"));
    assert_eq!(gateway.chat().streamed(true).await.said(), "Completion 1.");
    assert_eq!((spare.last().dialect, spare.last().header("x-api-key")), (Anthropic, "spare-key"));
}

#[tokio::test]
async fn check_says_which_apis_an_upstream_has() {
    let provider = Provider::start().await;
    provider.always(|seen| match seen.line.as_str() {
        "GET /v1/models" => Reply::json(200, &json!({"object": "list", "data": [{"id": "m"}]})),
        "POST /v1/chat/completions" => refusing("messages is required"),
        _ => plain(404, "text/plain", "404 page not found"),
    });
    assert_has(
        &Home::new(&provider.url(), "").run(&["check"]).await.exits(0).out,
        &["has chat; lacks responses, messages"],
    );
}
