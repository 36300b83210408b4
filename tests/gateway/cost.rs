//! Every upstream call is metered, and budgets hold.

use crate::harness::*;

/// The provider's usual answer costs $0.20.
const PRICE: &str = "[models.m]
price = { input = 1000, cached_input = 100, cache_write = 1250, cache_write_1h = 2000, output = 5000 }";

#[track_caller]
fn assert_row(row: &Value, expected: Value) {
    assert_eq!(*row, with(row, expected));
}

/// A stream is recorded as it ends, which may be just after its caller has the last byte.
async fn recorded(gateway: &Gateway, agent: &str, requests: u64) -> Value {
    eventually("the calls to be recorded", async || gateway.usage("agent", agent).await["requests"] == requests).await;
    gateway.usage("agent", agent).await
}

#[tokio::test]
async fn cached_tokens_are_counted_once_and_at_their_own_price() {
    let (gateway, provider) = start(PRICE).await;
    for (dialect, stream) in FORMS {
        provider.then(Completion { usage: Usage { input: 100, cached: 1000, output: 20 }, ..saying("Hi.") });
        let agent = format!("{dialect:?}-{stream}");
        let received = gateway.ask(dialect).streamed(stream).agent(&agent).await.ok();
        assert_eq!(received.header("x-outrigger-cost-usd"), if stream { "" } else { "0.3" });
        let expected = json!({"input_tokens": 1100, "cached_input_tokens": 1000, "output_tokens": 20, "cost_usd": 0.3});
        assert_row(&recorded(&gateway, &agent, 1).await, expected);
    }
    for (kind, tokens) in [("input", 600.0), ("cached_input", 6000.0), ("output", 120.0)] {
        assert_eq!(gateway.metric(&format!("tokens_total model=m kind={kind}")).await, tokens);
    }
    assert!((gateway.metric("cost_usd_total model=m").await - 1.8).abs() < 1e-9);
}

#[tokio::test]
async fn each_providers_way_of_reporting_usage_is_priced() {
    let (gateway, provider) = start(PRICE).await;
    let written = json!({"cache_creation_input_tokens": 300, "cache_creation": {"ephemeral_1h_input_tokens": 100}});
    let cases = [
        (Anthropic.path(), with(&written, json!({"input_tokens": 100, "output_tokens": 20})), "0.65"),
        (Chat.path(), json!({"prompt_tokens": 1100, "prompt_cache_hit_tokens": 1000, "completion_tokens": 20}), "0.3"),
        (Chat.path(), json!({"prompt_tokens": 300, "prompt_tokens_details": {"cache_write_tokens": 200}}), "0.35"),
        (Chat.path(), json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 200}), "0.6"),
        (Chat.path(), json!({"prompt_tokens": 100.0, "completion_tokens": 20.0, "prompt_tokens_details": null}), "0.2"),
        ("/v1/embeddings", json!({"prompt_tokens": 100, "total_tokens": 100}), "0.1"),
    ];
    for (path, usage, cost) in cases {
        let answer = saying("Hi.").document(Dialect::of(path).unwrap_or(Chat));
        provider.then(Reply::json(200, &with(&answer, json!({"usage": usage}))));
        assert_eq!(gateway.post(path, r#"{"model":"m"}"#).await.header("x-outrigger-cost-usd"), cost, "{usage}");
    }
    let absurd = json!({"usage": {"prompt_tokens": u64::MAX, "completion_tokens": u64::MAX}});
    for _ in 0..2 {
        provider.then(Reply::json(200, &with(&saying("Hi.").document(Chat), absurd.clone())));
        gateway.chat().await.ok();
    }
    assert_eq!(gateway.usage("model", "m").await["requests"], 8);
}

#[tokio::test]
async fn the_built_in_prices_forgive_spellings_and_an_unknown_price_is_not_zero() {
    let (gateway, _provider) = start("").await;
    for name in ["claude-sonnet-4-5", "claude-sonnet-4.5", "claude-sonnet-4-5-20250929"] {
        assert_eq!(gateway.ask(Anthropic).model(name).await.header("x-outrigger-cost-usd"), "0.0006");
    }
    assert_eq!(gateway.chat().await.header("x-outrigger-cost-usd"), "");
    assert_row(&gateway.usage("model", "m").await, json!({"cost_usd": null, "unpriced_requests": 1}));
}

#[tokio::test]
async fn a_chat_stream_is_asked_for_its_usage_behind_the_callers_back() {
    let (gateway, provider) = start(PRICE).await;
    let sent = events(Chat, &saying("Hi."));
    provider.then(stream([sent.concat()]));
    let shown: String = sent.iter().filter(|event| !event.contains("usage")).map(String::as_str).collect();
    assert_eq!(gateway.chat().streamed(true).await.text(), shown);
    assert_eq!(provider.last().json["stream_options"], json!({"include_usage": true}));
    assert_row(&recorded(&gateway, "default", 1).await, json!({"cost_usd": 0.2, "estimated_requests": 0}));
}

#[tokio::test]
async fn usage_that_is_never_reported_is_estimated_and_marked() {
    let (gateway, provider) = start(PRICE).await;
    provider.always(|seen| match seen.json.get("stream_options") {
        Some(_) => Reply::json(400, &Chat.error(400, "unknown_parameter", "Unknown parameter: 'stream_options'.")),
        None => seen.usual_reply(),
    });
    for attempts in [2, 1] {
        assert_eq!(gateway.chat().streamed(true).await.ok().attempts(), attempts);
    }
    provider.then(stream(events(Chat, &saying("Some words, and then some more."))).held(2, &Latch::default()));
    drop(gateway.chat().streamed(true).open().await);
    let row = recorded(&gateway, "default", 3).await;
    assert!(
        row["estimated_requests"] == 3
            && row["output_tokens"].as_u64() >= Some(3)
            && row["cost_usd"].as_f64() > Some(0.0),
        "{row}"
    );
}

#[tokio::test]
async fn replays_and_refused_calls_cost_nothing() {
    let (gateway, provider) = start(PRICE).await;
    provider.then(refusal(500, "server_error"));
    let request = gateway.chat().keyed("k");
    let costs = [request.clone().await, request.await].map(|reply| reply.header("x-outrigger-cost-usd").parse::<f64>());
    assert_eq!(costs, [Ok(0.2), Ok(0.0)]);
    assert_row(
        &gateway.usage("agent", "default").await,
        json!({"requests": 1, "cost_usd": 0.2, "replays": 1, "saved_usd": 0.2}),
    );
}

#[tokio::test]
async fn a_replay_through_an_alias_counts_under_its_model() {
    let (mut gateway, _provider) = start("[models.'模型']\naliases = ['smart']").await;
    for _ in 0..2 {
        gateway.chat().model("smart").keyed("k").await.ok();
        gateway.restart().await;
    }
    assert_row(&gateway.usage("model", "模型").await, json!({"requests": 1, "replays": 1}));
}

#[tokio::test]
async fn a_stream_is_logged_with_its_cost_though_the_caller_leaves_at_its_last_event() {
    let (gateway, provider) = start(PRICE).await;
    let (mut events, latch) = (events(Chat, &saying("Hello.")), Latch::default());
    let sent = events.len();
    events.push(": never sent\n\n".into());
    provider.then(stream(events).held(sent, &latch));
    drop(gateway.chat().streamed(true).open().await.until("[DONE]").await);
    gateway.until_logged("attempts").await;
    assert_has(&gateway.log(), &["input_tokens", "output_tokens", "cost_usd"]);
}

#[tokio::test]
async fn the_agent_is_named_by_a_header_else_by_the_client() {
    let (gateway, _provider) = start("[clients.bot]\nkey = 'bot-key'").await;
    let request = gateway.chat().bearer("bot-key");
    let sub_agent = request.clone().header("x-claude-code-agent-id", "explorer");
    for (request, agent) in [(request, "bot"), (sub_agent.clone(), "explorer"), (sub_agent.agent("客服"), "客服")] {
        request.await.ok();
        assert_eq!(gateway.usage("agent", agent).await["requests"], 1);
    }
    assert_eq!(gateway.usage("client", "bot").await["requests"], 3);
}

#[tokio::test]
async fn a_spent_budget_refuses_new_calls_but_not_replays_and_survives_a_restart() {
    let (mut gateway, provider) = start(&format!("{PRICE}\n[agents.a]\ndaily_budget_usd = 0.3")).await;
    gateway.chat().agent("a").keyed("k").await.ok();
    gateway.chat().agent("a").await.ok();
    for _ in 0..2 {
        for (dialect, stream) in FORMS {
            let refused = gateway.ask(dialect).streamed(stream).agent("a").await;
            assert_eq!((&*refused.error(), refused.header("x-should-retry")), ("402 budget_exceeded", "false"));
        }
        assert!(gateway.chat().agent("a").keyed("k").await.is_replay());
        gateway.restart().await;
    }
    assert_eq!(provider.count(), 2);
    gateway.chat().agent("b").await.ok();
}

#[tokio::test]
async fn calls_at_once_wait_for_a_budget_and_cannot_overshoot_it() {
    let cheap = "[models.cheap]\nprice = { input = 0.01 }\nfallbacks = ['m']";
    let (gateway, provider) = start(&format!("{PRICE}\n{cheap}\n[agents.a]\nmonthly_budget_usd = 1")).await;
    let latch = Latch::default();
    let held = latch.clone();
    provider.always(move |seen| seen.usual_reply().held(0, &held));
    // Each reserves a little over $0.50, the cheap model for its fallback's sake.
    let call = || gateway.chat().agent("a").with(json!({"model": "cheap", "max_tokens": 100}));
    let calls: Vec<_> = (0..20).map(|_| call().spawn()).collect();
    provider.until_count(2).await;
    let impatient = call().header("x-stainless-read-timeout", "0.2").await;
    assert_eq!((&*impatient.error(), impatient.header("x-should-retry")), ("429 queue_timeout", ""));
    assert_eq!(provider.count(), 2);
    latch.open();
    assert!(join_all(calls).await.into_iter().all(|reply| reply.unwrap().status == 200));

    // With no limit on its answer, each reserves all that is left.
    let replies = join_all((0..20).map(|_| gateway.chat().agent("a").spawn())).await;
    let count = |status: u16| replies.iter().filter(|reply| reply.as_ref().unwrap().status == status).count();
    assert_eq!((count(200), count(402)), (5, 15));
}

#[tokio::test]
async fn claude_codes_subagents_spend_its_budget_under_their_own_names() {
    let (gateway, _provider) = start(&format!("{PRICE}\n[agents.claude-code]\ndaily_budget_usd = 0.1")).await;
    let request = gateway.ask(Anthropic).header("x-claude-code-session-id", "s");
    request.clone().header("x-claude-code-agent-id", "one").await.ok();
    for request in [request.clone().header("x-claude-code-agent-id", "two"), request] {
        assert_eq!(request.await.error(), "402 budget_exceeded");
    }
    assert_row(&gateway.usage("agent", "one").await, json!({"cost_usd": 0.2}));
}

#[tokio::test]
async fn a_call_that_never_connected_is_not_billed() {
    // It accepts TCP connections and never answers the TLS handshake.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let upstream = format!("https://{}/v1", silent.local_addr().unwrap());
    let home = Home::new(&upstream, &format!("first_byte_timeout = '1s'\n[retry]\nmax_retries = 0\n{PRICE}"));
    let gateway = home.serve(&[]).await;
    let cancelled = gateway.chat().streamed(true).spawn();
    let _connection = silent.accept().await.unwrap();
    drop(cancelled);
    assert_eq!(gateway.chat().await.error(), "502 upstream_unreachable");
    assert_eq!(gateway.get("/admin/usage").await.json()["rows"], json!([]));
}

#[tokio::test]
async fn a_client_escapes_its_budget_by_no_other_agent_or_unpriced_model() {
    let client = "[clients.bot]\nkey = 'bot-key'\ndaily_budget_usd = 0.1";
    let (gateway, provider) = start(&format!("{PRICE}\nfallbacks = ['unpriced']\n{client}")).await;
    let request = gateway.chat().bearer("bot-key");
    assert_eq!(request.clone().model("unpriced").await.error(), "402 price_unknown");
    provider.then(refusal(429, "insufficient_quota"));
    assert_eq!(request.clone().await.error(), "429 insufficient_quota");
    request.clone().agent("one").await.ok();
    assert_eq!(request.agent("another").await.error(), "402 budget_exceeded");
    assert_eq!(provider.count(), 2);
}

/// JSON parsers take the last of two members with one name, and read escapes in names.
#[tokio::test]
async fn the_model_that_is_billed_is_the_one_that_the_provider_reads() {
    let (gateway, _provider) = start(&format!("{PRICE}\n[models.free]\nprice = {{ input = 0, output = 0 }}")).await;
    for body in [r#"{"model":"free","model":"m"}"#, r#"{"model":"free","mod\u0065l":"\u006d"}"#] {
        assert_eq!(gateway.chat().body(body).await.header("x-outrigger-cost-usd"), "0.2", "{body}");
    }
}

#[tokio::test]
async fn with_redis_down_only_keyed_and_budgeted_calls_are_refused() {
    let (_port, dead) = reserved_port();
    let store = format!("[store]\nurl = 'redis://:SECRET@{dead}'");
    let (gateway, provider) = start(&format!("rps = 100\n{PRICE}\n{store}\n[agents.a]\ndaily_budget_usd = 1")).await;
    gateway.chat().await.ok();
    for request in [gateway.chat().keyed("k"), gateway.chat().agent("a")] {
        let refused = request.await;
        assert_eq!((&*refused.error(), refused.header("retry-after")), ("503 store_unavailable", "1"));
        assert_lacks(&(gateway.log() + refused.text()), &["SECRET"]);
    }
    assert_eq!(provider.count(), 1);
}
