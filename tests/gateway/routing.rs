//! Aliases, model lists, key pools, the breaker and fallbacks.

use std::collections::HashSet;

use crate::harness::*;

fn listing(names: &[&str]) -> Reply {
    Reply::json(200, &json!({"object": "list", "data": Value::from_iter(names.iter().map(|id| json!({"id": id})))}))
}

/// Model `m` falls back to `spare`, on an upstream of its own.
async fn start_with_spare(settings: &str) -> (Gateway, Provider, Provider) {
    let spare = Provider::start().await;
    let models =
        "[models.m]\nfallbacks = ['spare']\n[models.spare]\nupstream = 'spare'\nprice = { input = 1, output = 5 }";
    let upstream = format!("[upstreams.spare]\nurl = '{}'\napi_keys = ['spare-key']", spare.url());
    let (gateway, provider) = start(&format!("{settings}\n{upstream}\n{models}")).await;
    (gateway, provider, spare)
}

#[tokio::test]
async fn names_and_aliases_match_in_any_case() {
    let (gateway, provider) = start("[models.'deepseek-v3.2']\naliases = ['DeepSeek-V4']").await;
    for (dialect, stream) in FORMS {
        for (asked, told) in
            [("deepseek-v4", "deepseek-v3.2"), ("DEEPSEEK-V3.2", "deepseek-v3.2"), ("deepseek-v3.2", "")]
        {
            let received = gateway.ask(dialect).streamed(stream).model(asked).await.ok();
            assert_eq!(
                (received.header("x-outrigger-model"), &provider.last().json["model"]),
                (told, &json!("deepseek-v3.2"))
            );
        }
    }
    for path in ["/v1/embeddings", "/v1/messages/count_tokens", "/v1/audio/speech"] {
        gateway.post(path, r#"{"model":"DeepSeek-V4"}"#).await.ok();
        assert_eq!(provider.last().json["model"], "deepseek-v3.2");
    }
}

#[tokio::test]
async fn a_name_in_the_wrong_case_is_corrected_and_remembered() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| match seen.json["model"].as_str() {
        None => listing(&["Qwen3-Max"]),
        Some("Qwen3-Max") => seen.usual_reply(),
        Some(_) => refusal(404, "model_not_found"),
    });
    assert_eq!(gateway.chat().model("qwen3-max").await.ok().header("x-outrigger-model"), "Qwen3-Max");
    assert_eq!(gateway.chat().model("qwen3-max").await.ok().attempts(), 1);
    assert_eq!(gateway.chat().model("qwen3-maxi").await.error(), "404 model_not_found");
}

#[tokio::test]
async fn the_model_list_has_every_living_upstreams_models_and_the_aliases() {
    let (_port, address) = reserved_port();
    let settings = format!("[upstreams.dead]\nurl = 'http://{address}'\n[models.a]\naliases = ['nickname']");
    let (gateway, provider, spare) = start_with_spare(&settings).await;
    provider.always(|_| listing(&["a", "b"]));
    spare.always(|_| listing(&["b", "c"]));
    // A list leaves out an upstream that is slow.
    eventually("the whole list", async || {
        let list = gateway.get("/v1/models").bearer(CALLER_KEY).await.ok().json();
        items(&list["data"]).map(|model| &model["id"]).eq(["a", "b", "c", "nickname"])
    })
    .await;
    assert_eq!(spare.last().header("authorization"), "Bearer spare-key");
}

#[tokio::test]
async fn one_model_is_looked_up_on_its_own_upstream_by_any_of_its_names() {
    let (gateway, provider, spare) = start_with_spare("[models.'Qwen/Qwen3']\naliases = ['千问']").await;
    let cases = [
        ("SPARE?api-version=1", &spare, "spare?api-version=1"),
        ("spare", &spare, "spare"),
        ("%E5%8D%83%E9%97%AE", &provider, "Qwen%2FQwen3"),
        ("Qwen/Qwen3", &provider, "Qwen/Qwen3"),
        ("unknown", &provider, "unknown"),
    ];
    for (asked, upstream, sent) in cases {
        upstream.then(Reply::json(200, &json!({"id": sent})));
        assert_eq!(gateway.get(&format!("/v1/models/{asked}")).bearer(CALLER_KEY).await.ok().json()["id"], sent);
        assert_eq!(upstream.last().line, format!("GET /v1/models/{sent}"));
    }
    assert_eq!(spare.last().header("authorization"), "Bearer spare-key");
}

#[tokio::test]
async fn a_fallback_answers_with_its_own_key_and_price() {
    let (gateway, provider, spare) = start_with_spare("").await;
    let troubles: [Habit; 4] = [
        |_| refusal(429, "insufficient_quota"),
        |_| refusal(503, "model_not_found"),
        |_| refusal(429, "rate_limit_exceeded").header("retry-after", "7200"),
        |_| refusal(500, "server_error"),
    ];
    for (at, trouble) in troubles.into_iter().enumerate() {
        provider.always(trouble);
        for (dialect, stream) in FORMS {
            let received = gateway.ask(dialect).streamed(stream).bearer(&format!("caller-{at}")).await.ok();
            assert_eq!(received.header("x-outrigger-model"), "spare");
            assert_eq!(received.header("x-outrigger-cost-usd"), if stream { "" } else { "0.0002" });
            assert_eq!(
                (&spare.last().json["model"], spare.last().header("authorization")),
                (&json!("spare"), "Bearer spare-key")
            );
        }
    }
    assert_eq!(gateway.metric("fallbacks_total model=m fallback=spare").await, 24.0);
}

#[tokio::test]
async fn a_bad_request_or_one_that_names_stored_state_never_falls_back() {
    let (gateway, provider, spare) = start_with_spare("[retry]\nmax_retries = 0").await;
    let file = json!({"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]});
    let cases = [
        (400, gateway.chat()),
        (401, gateway.chat()),
        (500, gateway.ask(Responses).with(json!({"previous_response_id": "resp_1"}))),
        (500, gateway.ask(Responses).with(json!({"background": true}))),
        (500, gateway.chat().turns([file])),
        (500, gateway.ask(Anthropic).with(json!({"thread": {"type": "continue", "previous_message_id": "msg_1"}}))),
        (500, gateway.ask(Responses).with(json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}))),
        (500, gateway.chat().with(json!({"next_years_store_id": "s"}))),
    ];
    for (status, request) in cases {
        provider.then(refusal(status, "theirs"));
        assert_eq!(request.await.error(), format!("{status} theirs"));
    }
    assert_eq!(spare.count(), 0);

    provider.then(refusal(500, "the_first_models"));
    spare.then(refusal(400, "the_fallbacks"));
    assert_eq!(gateway.chat().await.error(), "500 the_first_models");
}

#[tokio::test]
async fn a_deployment_in_the_path_is_the_model() {
    let settings =
        "[retry]\nmax_retries = 0\n[models.big]\naliases = ['nickname']\nprice = { input = 100, output = 0 }";
    let (gateway, provider, spare) = start_with_spare(settings).await;
    let path = |name: &str| format!("/v1/deployments/{name}/chat/completions?api-version=1");
    let to = |name: &str| gateway.post(&path(name), r#"{"model":"cheap"}"#).turns([user("Hello?")]);
    let line = |name: &str| format!("POST {}", path(name));

    assert_eq!(to("big").await.ok().header("x-outrigger-cost-usd"), "0.01");
    assert_eq!((&provider.last().line, &provider.last().body), (&line("big"), &to("big").bytes()));
    assert_eq!(to("nickname").await.ok().header("x-outrigger-model"), "big");
    assert_eq!((&provider.last().line, &provider.last().json["model"]), (&line("big"), &json!("big")));

    let form = gateway.post("/v1/deployments/nickname/audio/transcriptions", "--b--");
    form.header("content-type", "multipart/form-data; boundary=b").await.ok();
    assert_eq!(
        (&*provider.last().line, provider.last().text()),
        ("POST /v1/deployments/big/audio/transcriptions", "--b--")
    );

    // A fallback is guarded like any other call.
    provider.then(refusal(500, "down"));
    spare.then(calling(&[("f", "{'a': 1}")]));
    let tools = json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]});
    let calls = to("m").with(tools).await.calls();
    assert_eq!(calls[0].replace(' ', ""), r#"f{"a":1}"#);
    assert_eq!((&spare.last().line, &spare.last().json["model"]), (&line("spare"), &json!("spare")));
}

#[tokio::test]
async fn a_fitted_call_is_still_priced_as_its_deployment() {
    let (gateway, provider) = start("[models.big]\nmax_input_tokens = 1000\nprice = { input = 100, output = 0 }").await;
    let turns = (0..41)
        .map(|at| json!({"role": (["user", "assistant"][at % 2]), "content": format!("Turn {at}. ").repeat(20)}));
    let request = gateway.post("/v1/deployments/big/chat/completions", r#"{"model":"cheap"}"#).turns(turns);
    assert_eq!(request.clone().await.ok().header("x-outrigger-cost-usd"), "0.01");
    assert!(provider.last().body.len() < request.bytes().len() / 2);
}

#[tokio::test]
async fn the_breaker_spares_a_failing_upstream_and_notices_its_recovery() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| if seen.json["model"] == "m" { refusal(503, "down") } else { seen.usual_reply() });
    let mut refused = Vec::new();
    for _ in 0..60 {
        refused.extend(Some(gateway.chat().await).filter(|reply| reply.error() == "503 circuit_open"));
    }
    assert!(provider.count() < 45, "{} calls reached the upstream", provider.count());
    assert!(refused[0].number("retry-after") >= 1 && refused[0].header("x-should-retry").is_empty());
    assert_eq!(gateway.metric("circuit_open model=m").await, 1.0);
    gateway.chat().model("another").await.ok();

    provider.always(Seen::usual_reply);
    eventually("a probe to succeed", async || gateway.chat().await.status == 200).await;
    gateway.chat().await.ok();
    assert_eq!(gateway.metric("circuit_open").await, 0.0);
}

#[tokio::test]
async fn one_callers_bad_requests_shut_out_no_one_else() {
    let (gateway, provider) = start("api_keys = ['shared']").await;
    provider.always(|seen| if seen.json["user"] == "poison" { refusal(500, "crashed") } else { seen.usual_reply() });
    for _ in 0..20 {
        assert_ne!(gateway.chat().agent("careless").with(json!({"user": "poison"})).await.status, 200);
    }
    gateway.chat().agent("careful").await.ok();
}

#[tokio::test]
async fn a_pool_spreads_conversations_and_keeps_each_on_one_key() {
    let (gateway, provider) = start("api_keys = ['key-a', 'key-b', 'key-c']").await;
    let key_for = async |request: Outgoing| {
        request.await.ok();
        provider.last().header("authorization").to_owned()
    };
    let (mut by_conversation, mut by_account) = (HashSet::new(), HashSet::new());
    for topic in 0..30 {
        let opening = user(&format!("Topic {topic}"));
        let key = key_for(gateway.chat().turns([opening.clone()])).await;
        let later = [opening.clone(), json!({"role": "assistant", "content": "Yes."}), user("Go on.")];
        assert_eq!(key_for(gateway.chat().turns(later)).await, key);
        by_conversation.insert(key);
        by_account.insert(key_for(gateway.ask(Responses).turns([opening])).await);
    }
    by_account.insert(key_for(gateway.post("/v1/files", "data")).await);
    assert_eq!((by_conversation.len(), by_account.len()), (3, 1));
}

#[tokio::test]
async fn a_revoked_or_exhausted_key_is_rested_and_the_call_moves_on() {
    let (gateway, provider) = start("api_keys = ['revoked-key', 'exhausted-key', 'working-key']").await;
    provider.always(|seen| match seen.header("authorization") {
        "Bearer revoked-key" => refusal(401, "invalid_api_key"),
        "Bearer exhausted-key" => refusal(429, "insufficient_quota"),
        _ => seen.usual_reply(),
    });
    for topic in 0..30 {
        gateway.chat().turns([user(&format!("Topic {topic}"))]).await.ok();
    }
    assert!(provider.count() < 38, "{} calls", provider.count());
    assert_eq!((gateway.metric("key_state").await, gateway.metric("key_state state=ok").await), (3.0, 1.0));
    gateway.until_logged("refused one of `api_keys`").await;

    provider.always(|_| refusal(401, "invalid_api_key"));
    assert_eq!(gateway.chat().await.status / 100, 4);
}

#[tokio::test]
async fn a_responses_call_that_names_nothing_stored_leaves_a_revoked_key() {
    let (gateway, provider) = start("api_keys = ['key-a', 'key-b']").await;
    gateway.ask(Responses).await.ok();
    let revoked = provider.last().header("authorization").to_owned();
    provider.always(move |seen| {
        if seen.header("authorization") == revoked { refusal(401, "invalid_api_key") } else { seen.usual_reply() }
    });
    gateway.ask(Responses).with(json!({"store": false})).await.ok();
}

#[tokio::test]
async fn azures_sdk_and_its_v1_form_reach_the_upstream() {
    let (gateway, provider) = start("").await;
    let body = json!({"model": "m", "messages": [user("Hi")]}).to_string();
    for (path, sent) in [
        ("/openai/v1/chat/completions", "/v1/chat/completions"),
        ("/openai/deployments/d/chat/completions?api-version=1", "/v1/deployments/d/chat/completions?api-version=1"),
    ] {
        gateway.post(path, body.clone()).await.ok();
        assert_eq!(provider.last().line, format!("POST {sent}"));
    }
}
