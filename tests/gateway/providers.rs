//! Providers' errors, requests that adapt, and several relays for one model.

use std::collections::HashSet;

use crate::harness::*;

fn refusing(status: u16, message: &str) -> Reply {
    Reply::json(status, &json!({"error": {"message": message, "code": "E1"}}))
}

fn long_history() -> impl Iterator<Item = Value> {
    let exchange = |at| {
        [
            user(&format!("Question {at}. {}", "Tell me more about it. ".repeat(40))),
            json!({"role": "assistant", "content": "So it is. ".repeat(60)}),
        ]
    };
    (0..20).flat_map(exchange).chain([user("And then?")])
}

#[tokio::test]
async fn an_unknown_refusal_for_length_is_believed_only_if_a_shorter_request_works() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| if seen.text().len() > 20_000 { refusing(400, "输入太长了") } else { seen.usual_reply() });
    assert!(gateway.chat().turns(long_history()).await.ok().number("x-outrigger-tokens-after") > 0);

    // It may have worked by chance, so the next call is sent as it came.
    provider.always(Seen::usual_reply);
    assert_eq!(gateway.chat().turns(long_history()).await.ok().header("x-outrigger-tokens-after"), "");

    provider.always(|seen| refusing(400, &format!("bad token at {}", seen.text().len())));
    let request = gateway.chat().turns(long_history());
    let (length, received) = (request.bytes().len(), request.await);
    assert_eq!(
        (received.attempts(), &received.json()["error"]["message"]),
        (4, &json!(format!("bad token at {length}")))
    );
    assert_eq!(gateway.chat().await.attempts(), 1);
}

#[tokio::test]
async fn an_empty_answer_for_a_full_window_is_an_overflow_and_a_cut_one_is_not() {
    let (gateway, provider) = start("").await;
    let ended = |text: &str| json!({"choices": [{"delta": {"content": text}, "finish_reason": "model_context_window_exceeded"}]});
    provider.then(stream([format!("data: {}\n\ndata: [DONE]\n\n", ended(""))]));
    assert!(gateway.chat().streamed(true).turns(long_history()).await.ok().number("x-outrigger-tokens-after") > 0);
    provider.then(stream([format!("data: {}\n\ndata: [DONE]\n\n", ended("Half"))]));
    assert_eq!(gateway.chat().streamed(true).await.ok().said(), "Half");
}

#[tokio::test]
async fn a_key_that_is_refused_in_unknown_words_is_passed_over_for_that_model_alone() {
    let (gateway, provider) = start("api_keys = ['key-one', 'key-two']").await;
    provider.always(|seen| match (seen.header("authorization"), seen.json["model"].as_str()) {
        ("Bearer key-one", Some("special")) => refusing(403, "no"),
        (_, Some("broken")) => refusing(400, "no"),
        _ => seen.usual_reply(),
    });
    let ask = |model, at: u32| gateway.chat().model(model).turns([user(&at.to_string())]);
    for at in 0..20 {
        ask("special", at).await.ok();
    }
    assert_eq!(provider.count(), 21);
    assert_eq!(ask("broken", 0).await.attempts(), 2);
    let mut keys = HashSet::new();
    for at in 0..20 {
        ask("plain", at).await.ok();
        keys.insert(provider.last().header("authorization").to_owned());
    }
    assert_eq!(keys.len(), 2);
    let stored = ask("broken", 0).with(json!({"previous_response_id": "r"}));
    assert_eq!(stored.await.attempts(), 1);
}

#[tokio::test]
async fn an_upstreams_own_rules_come_first() {
    let rules =
        "errors = [{ contains = '系统繁忙', means = 'overloaded' }, { code = 'E1', status = 503, means = 'rejected' }]";
    let (gateway, provider) = start(rules).await;
    provider.then(refusing(400, "系统繁忙")).then(refusing(503, "never"));
    assert_eq!(gateway.chat().await.attempts(), 2);
}

#[tokio::test]
async fn several_mends_are_made_in_one_call_and_kept_for_that_model() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| match &seen.json {
        body if body["model"] != "strict" => seen.usual_reply(),
        body if body["max_tokens"].is_u64() => {
            refusing(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        }
        body if body["max_completion_tokens"].as_u64() > Some(8192) => {
            refusing(400, "max_completion_tokens must be at most 8192")
        }
        body if body["messages"][0]["role"] == "developer" => refusing(400, "unknown role"),
        body if !body["temperature"].is_null() => refusing(400, "invalid temperature: only 1 is allowed"),
        _ => seen.usual_reply(),
    });
    let turns = [json!({"role": "developer", "content": "Be brief."}), user("Hi")];
    let ask =
        |model| gateway.chat().model(model).turns(turns.clone()).with(json!({"max_tokens": 32_000, "temperature": 0}));
    assert_eq!(ask("strict").await.ok().attempts(), 5);
    let again = ask("strict").await.ok();
    let notes = "renamed max_tokens to max_completion_tokens, lowered max_tokens to 8192, renamed the role developer to system, left out temperature";
    assert_eq!((again.attempts(), again.header("x-outrigger-adapted")), (1, notes));
    assert_eq!(ask("lenient").await.ok().header("x-outrigger-adapted"), "");
}

#[tokio::test]
async fn a_mend_that_did_not_work_is_not_kept() {
    let (gateway, provider) = start("").await;
    provider.then(refusing(400, "temperature is not supported")).then(refusing(400, "no"));
    let ask = || gateway.chat().with(json!({"temperature": 0}));
    assert_eq!(ask().await.attempts(), 2);
    ask().await.ok();
    assert_eq!(provider.last().json["temperature"], 0);
}

#[tokio::test]
async fn embeddings_are_split_and_one_failed_batch_fails_the_call() {
    let (gateway, provider) = start("").await;
    provider.always(|seen| {
        let inputs = seen.json["input"].as_array().unwrap();
        let rows =
            Value::from_iter(inputs.iter().enumerate().map(|(at, input)| json!({"index": at, "embedding": input})));
        match () {
            () if inputs.len() > 4 => refusing(400, "batch too large"),
            () if inputs.contains(&json!("bad")) => refusing(400, "no"),
            () => Reply::json(200, &json!({"data": rows, "usage": {"prompt_tokens": inputs.len()}})),
        }
    });
    let embed = |inputs: &[String]| gateway.post("/v1/embeddings", json!({"model": "m", "input": inputs}).to_string());
    let mut inputs = Vec::from_iter((0..15).map(|at| at.to_string()));
    let reply = embed(&inputs).await.ok().json();
    let expected =
        Value::from_iter(inputs.iter().enumerate().map(|(at, input)| json!({"index": at, "embedding": input})));
    assert_eq!((&reply["data"], &reply["usage"]["prompt_tokens"]), (&expected, &json!(15)));
    inputs[9] = "bad".into();
    assert_eq!(embed(&inputs).await.json()["error"]["message"], "no");
}

#[tokio::test]
async fn a_models_overrides_follow_its_upstreams_and_their_headers_stay_secret() {
    let settings = "headers = { X-Tenant = 'a-secret-tenant' }\nset = { options = { think = false }, top_k = 1 }\nremove = ['user']
        [models.m]\nset = { top_k = 5 }\nremove = ['options.old']\nheaders = { X-Group = 'b' }";
    let (gateway, provider) = start(settings).await;
    gateway.chat().model("m").with(json!({"user": "u", "options": {"old": 1, "own": 2}})).await.ok();
    let seen = provider.last();
    assert_eq!((&seen.json["options"], &seen.json["top_k"]), (&json!({"own": 2, "think": false}), &json!(5)));
    assert_eq!(
        (seen.json.get("user"), seen.header("x-tenant"), seen.header("x-group")),
        (None, "a-secret-tenant", "b")
    );
    gateway.post("/v1/embeddings", r#"{"model":"e"}"#).await.ok();
    assert_eq!(provider.last().text(), r#"{"model":"e"}"#);
    provider.then(refusing(400, "no tenant a-secret-tenant"));
    assert_lacks(gateway.chat().await.text(), &["a-secret-tenant"]);
}

#[tokio::test]
async fn cache_marks_that_are_refused_are_left_out() {
    let (gateway, provider) = start("prompt_cache = 'auto'").await;
    let ask = || gateway.chat().model("claude-x").turns(long_history());
    assert_eq!(ask().await.ok().header("x-outrigger-adapted"), "added cache marks");
    provider
        .always(|seen| if seen.text().contains("cache_control") { refusing(400, "no") } else { seen.usual_reply() });
    assert_eq!([ask().await.ok().attempts(), ask().await.ok().attempts()], [2, 1]);
}

#[tokio::test]
async fn relays_share_by_weight_under_one_price_and_stored_state_stays_on_the_default() {
    let spare = Provider::start().await;
    let settings = format!(
        "[upstreams.spare]\nurl = '{}'\napi_keys = ['spare-key']
        [models.m]\nupstream = [{{ name = 'spare', model = 'theirs', weight = 3 }}, 'main']\nprice = {{ input = 1 }}",
        spare.url()
    );
    let (gateway, provider) = start(&settings).await;
    for at in 0..80 {
        gateway.chat().model("m").turns([user(&at.to_string())]).await.ok();
    }
    assert!((50..70).contains(&spare.count()), "{}", spare.count());
    assert_eq!(spare.last().json["model"], "theirs");
    let row = gateway.usage("model", "m").await;
    assert_eq!((&row["requests"], &row["unpriced_requests"]), (&json!(80), &json!(0)));

    provider.always(|_| refusal(503, "down"));
    let before = spare.count();
    let stored = gateway.ask(Dialect::Responses).model("m").with(json!({"previous_response_id": "r"}));
    assert_eq!((stored.await.status, spare.count()), (503, before));
}

#[tokio::test]
async fn a_stream_that_is_held_whole_is_retried_after_a_cut_and_both_attempts_are_billed() {
    for (dialect, _) in FORMS.into_iter().filter(|(_, stream)| *stream) {
        let (gateway, provider) = start("").await;
        let mut cut = events(dialect, &saying("The first half of a longer answer"));
        cut.truncate(cut.len() * 2 / 3);
        provider.then(stream(cut)).then(stream(events(dialect, &saying("Whole"))));
        let received = gateway.ask(dialect).streamed(true).header("x-outrigger-stream", "whole").await.ok();
        assert_eq!((received.said(), received.attempts()), ("Whole".into(), 2));
        assert_eq!(gateway.usage("agent", "default").await["requests"], 2);
    }
}

#[tokio::test]
async fn an_advisor_and_a_compaction_are_billed_and_a_configured_price_beats_a_reported_cost() {
    let (gateway, provider) = start("[models.mine]\nprice = { input = 1 }").await;
    let iterations = json!([
        {"type": "compaction", "input_tokens": 900_000, "output_tokens": 0},
        {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 1_000_000, "output_tokens": 0},
        {"type": "message", "input_tokens": 100_000, "output_tokens": 0},
    ]);
    let usage = json!({"input_tokens": 100_000, "output_tokens": 0, "iterations": iterations, "server_tool_use": {"web_search_requests": 2}});
    provider.then(Reply::json(200, &json!({"content": [], "stop_reason": "end_turn", "usage": usage})));
    let received = gateway.ask(Dialect::Anthropic).model("claude-sonnet-4-5").await.ok();
    assert_eq!(received.header("x-outrigger-cost-usd"), "8.02");
    assert_eq!(gateway.usage("model", "claude-opus-5").await["cost_usd"], 5.0);

    let usage = |cost: f64| json!({"prompt_tokens": 1_000_000, "completion_tokens": 0, "cost": cost});
    for (model, reported, billed) in [("gpt-4o", 0.5, "0.5"), ("gpt-4o", 0.0, "2.5"), ("mine", 0.5, "1")] {
        provider
            .then(Reply::json(200, &json!({"choices": [{"message": {"content": "ok"}}], "usage": usage(reported)})));
        assert_eq!(gateway.chat().model(model).await.ok().header("x-outrigger-cost-usd"), billed);
    }
}

#[tokio::test]
async fn the_gateways_budget_counts_every_agent_and_speaks_its_currency() {
    let settings = "[cost]\ncurrency = 'CNY'\nexchange_rate = 7.0\ndaily_budget_cny = 20
        [models.m]\nprice = { input = 14, currency = 'CNY' }";
    let (gateway, provider) = start(settings).await;
    provider
        .always(|_| Reply::json(200, &json!({"choices": [{"message": {}}], "usage": {"prompt_tokens": 1_000_000}})));
    gateway.chat().model("m").agent("a").await.ok();
    gateway.chat().model("m").agent("b").await.ok();
    let refused = gateway.chat().model("m").agent("c").await;
    assert_has(refused.text(), &["gateway has reached its daily budget of ¥20, with ¥28 spent", "daily_budget_cny"]);
}

#[tokio::test]
async fn each_example_configuration_serves_its_models() {
    let provider = Provider::start().await;
    for name in ["deepseek", "qwen", "kimi", "glm", "two-relays"] {
        let text = std::fs::read_to_string(format!("{}/config/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let local = |line: &str| {
            if line.starts_with("url = ") { format!("url = '{}'\n", provider.url()) } else { format!("{line}\n") }
        };
        let home = Home::new(&provider.url(), "");
        home.write("outrigger.toml", text.lines().map(local).collect::<String>());
        let variables = text.split("${").skip(1).map(|rest| (rest.split('}').next().unwrap(), "the-configured-key"));
        let gateway = home.serve(&Vec::from_iter(variables)).await;
        let config: toml::Table = text.parse().unwrap();
        for model in config["models"].as_table().unwrap().keys() {
            assert!(!gateway.chat().model(model).await.ok().header("x-outrigger-cost-usd").is_empty(), "{model}");
            assert_eq!(provider.last().header("authorization"), "Bearer the-configured-key");
        }
    }
}

#[tokio::test]
async fn usage_is_counted_inside_a_choice_and_under_x_groq() {
    let (gateway, provider) = start("[models.mine]\nprice = { input = 1 }").await;
    let usage = json!({"prompt_tokens": 1_000_000, "completion_tokens": 500_000});
    for (agent, last) in [
        ("choice", json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop", "usage": usage}]})),
        (
            "groq",
            json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}], "x_groq": {"usage": usage}}),
        ),
    ] {
        provider.then(stream(vec![format!("data: {last}\n\n"), "data: [DONE]\n\n".into()]));
        gateway.chat().model("mine").agent(agent).streamed(true).await.ok();
        assert_eq!(gateway.usage("agent", agent).await["cost_usd"], 1.5);
    }
}
