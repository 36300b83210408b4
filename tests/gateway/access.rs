//! Who gets in, where keys go, and how much a caller may send.

use crate::harness::*;

const CLIENTS: &str = "[clients.bot]\nkey = 'bot-key'\n[clients.admin]\nkey = 'admin-key'\naccount_routes = true";

#[tokio::test]
async fn a_client_key_is_needed_and_is_swapped_for_the_upstreams() {
    let (gateway, provider) = start(&format!("api_keys = ['upstream-key']\n{CLIENTS}")).await;
    for dialect in Dialect::ALL {
        let anonymous = gateway.ask(dialect).without("authorization").without("x-api-key");
        for stranger in [anonymous.clone(), gateway.ask(dialect), anonymous.bearer("upstream-key")] {
            let received = stranger.await;
            assert_eq!(received.error(), "401 invalid_api_key");
            assert_eq!(received.json()["error"]["type"] == "authentication_error", dialect == Anthropic);
        }
    }
    assert_eq!(provider.count(), 0);
    for (name, scheme) in [("authorization", "Bearer "), ("x-api-key", ""), ("api-key", "")] {
        gateway.chat().without("authorization").header(name, &format!("{scheme}bot-key")).await.ok();
        assert_eq!(provider.last().header(name), format!("{scheme}upstream-key"));
        assert_lacks(&format!("{:?}", provider.last().headers), &["bot-key"]);
    }
}

#[tokio::test]
async fn a_client_key_goes_nowhere_even_when_the_upstream_has_none() {
    let (gateway, provider) = start(CLIENTS).await;
    gateway.post("/v1/chat/completions?key=bot-key&a=1", "{}").bearer("bot-key").await.ok();
    assert_eq!(
        (&*provider.last().line, provider.last().header("authorization")),
        ("POST /v1/chat/completions?a=1", "")
    );
}

#[tokio::test]
async fn auth_names_the_header_that_carries_the_key() {
    for (settings, key) in
        [("auth = 'api-key'", CALLER_KEY), ("auth = 'api-key'\napi_keys = ['azure-key']", "azure-key")]
    {
        let (gateway, provider) = start(settings).await;
        gateway.chat().await.ok();
        assert_eq!((provider.last().header("api-key"), provider.last().header("authorization")), (key, ""));
    }
}

#[tokio::test]
async fn a_callers_key_goes_only_to_upstreams_that_may_have_it() {
    let other = Provider::start().await;
    let upstream = |name: &str, setting: &str| {
        format!("[upstreams.{name}]\nurl = '{}'\n{setting}\n[models.{name}]\nupstream = '{name}'\n", other.url())
    };
    let upstreams =
        [upstream("bare", ""), upstream("trusted", "forward_key = true"), upstream("own", "api_keys = ['k']")];
    let (gateway, _provider) = start(&upstreams.concat()).await;
    for (model, key) in [("bare", ""), ("trusted", CALLER_KEY), ("own", "k")] {
        gateway.ask(Anthropic).model(model).header("openai-project", "p").await.ok();
        assert_eq!(other.last().header("x-api-key"), key);
        assert_eq!(other.last().header("openai-project") == "p", key == CALLER_KEY, "{model}");
    }
}

#[tokio::test]
async fn the_callers_account_headers_go_only_where_its_key_goes() {
    let (gateway, provider) = start("api_keys = ['upstream-key']").await;
    gateway.chat().header("openai-organization", "org-of-the-caller").header("cookie", "session=1").await.ok();
    assert_eq!((provider.last().header("openai-organization"), provider.last().header("cookie")), ("", ""));
}

#[tokio::test]
async fn account_routes_need_leave_in_any_spelling() {
    let (gateway, provider) = start(CLIENTS).await;
    for path in
        ["/v1/files", "/files", "/v1/v1/%66iles/f", "/v1//Batches", "/v1/fine_tuning/jobs", "/v1/messages/batches"]
    {
        assert_eq!(gateway.get(path).bearer("bot-key").await.error(), "403 forbidden_route", "{path}");
    }
    assert_eq!(provider.count(), 0);
    gateway.get("/v1/files").bearer("admin-key").await.ok();
    gateway.post("/v1/embeddings", "{}").bearer("bot-key").await.ok();
}

#[tokio::test]
async fn a_client_reaches_only_routes_that_are_known_to_be_safe() {
    let (gateway, provider) = start(CLIENTS).await;
    let closed = [
        ("GET", "/v1/vaults"),
        ("POST", "/v1/videos"),
        ("POST", "/v1/next_years_route"),
        ("POST", "/v1/images/next_years_route"),
        ("GET", "/v1/responses"),
        ("GET", "/v1/chat/completions"),
        ("POST", "/v1/deployments/depl_1/pause"),
        ("GET", "/v1/models/%252e%252e/files"),
    ];
    for (method, path) in closed {
        let received = gateway.request(method, path).bearer("bot-key").await;
        assert_eq!(received.error(), "403 forbidden_route", "{path}");
        assert_has(received.text(), &["account_routes = true"]);
    }
    assert_eq!(provider.count(), 0);
    gateway.get("/v1/vaults").bearer("admin-key").await.ok();
    for path in ["/v1/images/generations", "/v1/audio/speech", "/v1/messages/count_tokens", "/v1/decisions"] {
        gateway.post(path, "{}").bearer("bot-key").await.ok();
    }
}

/// Clients `bot` and `rival`, and a provider whose nth reply has the ids `resp_n` and `msg_n`.
async fn start_with_rival(settings: &str) -> (Gateway, Provider) {
    let (gateway, provider) = start(&format!("{settings}\n{CLIENTS}\n[clients.rival]\nkey = 'rival-key'")).await;
    provider.always(|seen| seen.reply(&Completion { serial: seen.number as _, ..saying("Hi.") }));
    (gateway, provider)
}

/// Every way to reach the nth response.
fn uses_of_response(gateway: &Gateway, number: usize) -> Vec<Outgoing> {
    let (path, previous) =
        (format!("/v1/responses/resp_{number}"), json!({"previous_response_id": format!("resp_{number}")}));
    vec![
        gateway.get(&path),
        gateway.get(&format!("{path}/input_items?limit=5")),
        gateway.post(&format!("{path}/cancel"), ""),
        gateway.request("DELETE", &path),
        gateway.ask(Responses).with(previous.clone()),
        gateway.post("/v1/responses/compact", previous.to_string()),
        gateway.post("/v1/responses/input_tokens", previous.to_string()),
        gateway.ask(Responses).turns([json!({"id": format!("msg_{number}")})]),
    ]
}

#[tokio::test]
async fn a_stored_response_is_its_clients_alone_even_after_a_restart() {
    let (mut gateway, provider) = start_with_rival("").await;
    gateway.ask(Responses).bearer("bot-key").await.ok();
    gateway.ask(Responses).streamed(true).bearer("bot-key").await.ok();
    gateway.ask(Responses).streamed(true).keyed("k").bearer("bot-key").await.ok();
    for is_restarted in [false, true] {
        if is_restarted {
            gateway.restart().await;
        }
        for request in (1..=3).flat_map(|number| uses_of_response(&gateway, number)) {
            let count = provider.count();
            let refused = request.clone().bearer("rival-key").await;
            assert_eq!((&*refused.error(), provider.count()), ("403 forbidden_route", count));
            assert_has(refused.text(), &["account_routes = true"]);
            request.clone().bearer("bot-key").await.ok();
            request.bearer("admin-key").await.ok();
        }
    }
    for unknown in uses_of_response(&gateway, 9999) {
        assert_eq!(unknown.bearer("bot-key").await.error(), "403 forbidden_route");
    }
}

#[tokio::test]
async fn the_first_owner_of_an_id_keeps_it() {
    for store in ["", "[store]\nurl = 'memory'"] {
        let (gateway, provider) = start_with_rival(store).await;
        provider.always(|seen| seen.reply(&Completion { serial: 1, ..saying("Hi.") }));
        gateway.ask(Responses).bearer("bot-key").await.ok();
        gateway.ask(Responses).bearer("rival-key").await.ok();
        assert_eq!(gateway.get("/v1/responses/resp_1").bearer("rival-key").await.error(), "403 forbidden_route");
        gateway.get("/v1/responses/resp_1").bearer("bot-key").await.ok();
    }
}

#[tokio::test]
async fn threads_containers_and_a_background_responses_items_have_owners_too() {
    let (gateway, provider) = start_with_rival("").await;
    let message = || gateway.ask(Anthropic).without("x-api-key");
    message().with(json!({"thread": {"type": "create"}})).streamed(true).bearer("bot-key").await.ok();
    let document = with(&saying("Hi.").document(Anthropic), json!({"container": {"id": "container_1"}}));
    provider.then(Reply::json(200, &document));
    message().bearer("bot-key").await.ok();
    gateway.ask(Responses).with(json!({"background": true})).bearer("bot-key").await.ok();
    let output = json!([{"id": "rs_1"}, {"id": "ci_1", "container_id": "cntr_1"}]);
    provider.then(Reply::json(200, &json!({"id": "resp_3", "output": output})));
    gateway.get("/v1/responses/resp_3").bearer("bot-key").await.ok();

    for request in [
        message().with(json!({"thread": {"type": "continue", "previous_message_id": "msg_1"}})),
        message().with(json!({"container": "container_1"})),
        gateway.ask(Responses).with(json!({"tools": [{"type": "code_interpreter", "container": "cntr_1"}]})),
        gateway.ask(Responses).turns([json!({"type": "reasoning", "id": "rs_1", "summary": []})]),
    ] {
        assert_eq!(request.clone().bearer("rival-key").await.error(), "403 forbidden_route");
        request.bearer("bot-key").await.ok();
    }
    let conversation = gateway.ask(Responses).with(json!({"conversation": "conv_1"}));
    assert_eq!(conversation.bearer("bot-key").await.error(), "403 forbidden_route");

    // A history from elsewhere, and what the operator has set up for the client.
    let history = [json!({"type": "reasoning", "id": "rs_elsewhere", "summary": []}), user("Go on.")];
    let tools = json!({"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]});
    gateway.ask(Responses).turns(history).with(tools).bearer("rival-key").await.ok();
}

#[tokio::test]
async fn a_body_that_cannot_be_checked_is_refused_to_a_client() {
    let (gateway, provider) = start(CLIENTS).await;
    let request = gateway.post("/v1/responses", "\u{feff}{\"previous_response_id\":\"resp_1\"}");
    assert_eq!(request.clone().bearer("bot-key").await.error(), "400 invalid_request");
    assert_eq!(provider.count(), 0);
    request.bearer("admin-key").await.ok();
}

#[tokio::test]
async fn the_admin_key_goes_nowhere_however_it_is_sent() {
    for (settings, sent) in [("", ""), ("auth = 'api-key'", ""), ("api_keys = ['upstream-key']", "upstream-key")] {
        let (gateway, provider) = start(&format!("{settings}\n[server]\nadmin_key = 'root-key'")).await;
        let bare = gateway.chat().without("authorization");
        for request in [
            gateway.chat().bearer("root-key"),
            gateway.chat().header("x-goog-api-key", "root-key"),
            gateway.chat().header("cf-aig-authorization", "Bearer root-key"),
            gateway.chat().header("cookie", "a=1; token=root-key"),
            gateway.post("/v1/chat/completions?key=root-key&a=1&token=root%2Dkey", "{}"),
            bare.header("api-key", "root-key"),
        ] {
            request.await.ok();
            let seen = provider.last();
            assert_lacks(&format!("{} {:?}", seen.line, seen.headers), &["root"]);
        }
        assert_eq!(provider.last().header("api-key"), sent);
        assert_eq!(provider.seen()[4].line, "POST /v1/chat/completions?a=1");
    }
}

#[tokio::test]
async fn a_workspace_and_a_key_in_the_query_tell_callers_apart() {
    let (gateway, provider) = start("").await;
    for tenant in ["a", "b"] {
        let in_workspace = gateway.ask(Anthropic).header("anthropic-workspace-id", tenant).keyed("k");
        assert!(!in_workspace.clone().await.ok().is_replay() && in_workspace.await.is_replay());
        assert_eq!(provider.last().header("anthropic-workspace-id"), tenant);
        let in_query = gateway.post(&format!("/v1/chat/completions?key={tenant}"), "{}").without("authorization");
        assert!(!in_query.keyed("k").await.ok().is_replay());
    }
    let (gateway, provider) = start("api_keys = ['upstream-key']").await;
    gateway.ask(Anthropic).header("anthropic-workspace-id", "a").await.ok();
    assert_eq!(provider.last().header("anthropic-workspace-id"), "");
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_unless_listed() {
    let (gateway, provider) =
        start("[server]\nallowed_hosts = ['gateway.test']\nallowed_origins = ['https://app.test']").await;
    let cases = [
        ("host", "localhost:1", 200),
        ("host", "[::1]:8484", 200),
        ("host", "Gateway.test:8484", 200),
        ("host", "rebound.test", 403),
        ("host", "127.0.0.1.rebound.test", 403),
        ("origin", "http://localhost:3000", 200),
        ("origin", "https://app.test", 200),
        ("origin", "https://app.test.other.test", 403),
        ("origin", "null", 403),
    ];
    for (name, value, status) in cases {
        for request in [gateway.chat(), gateway.get("/admin/status"), gateway.get("/metrics"), gateway.get("/console")]
        {
            assert_eq!(request.header(name, value).await.status, status, "{name}: {value}");
        }
    }
    assert_eq!(provider.count(), 5);
    assert_eq!(gateway.get("/healthz").header("host", "pod.test").await.status, 200);

    let preflight = gateway.request("OPTIONS", Chat.path()).header("origin", "https://app.test");
    let allowed = preflight.header("access-control-request-headers", "authorization").await;
    assert_eq!(allowed.header("access-control-allow-origin"), "https://app.test");
    assert_eq!(allowed.header("access-control-allow-headers"), "authorization");
}

#[tokio::test]
async fn the_admin_key_guards_the_admin_api_alone() {
    let (gateway, _provider) = start(&format!("[server]\nadmin_key = 'root-key'\n{CLIENTS}")).await;
    for path in ["/admin/status", "/admin/requests", "/admin/tools", "/admin/usage", "/admin/budgets"] {
        assert_eq!(gateway.get(path).await.error(), "401 invalid_api_key");
        assert_eq!(gateway.get(path).bearer("admin-key").await.error(), "401 invalid_api_key");
        gateway.get(path).bearer("root-key").await.ok();
    }
    assert_eq!(gateway.chat().bearer("root-key").await.error(), "401 invalid_api_key");
    assert_eq!(gateway.post("/mcp", "{}").await.error(), "401 invalid_api_key");
    gateway.get("/metrics").await.ok();
}

#[tokio::test]
async fn a_public_listener_guards_its_keys_and_its_admin_api() {
    let provider = Provider::start().await;
    let home = Home::new(&provider.url(), "api_keys = ['upstream-key']");
    assert_has(&home.run(&["--listen", "0.0.0.0:0"]).await.exits(2).err, &["[clients.NAME]", "allow_anonymous"]);

    let gateway = home.serve(&[("OUTRIGGER_LISTEN", "0.0.0.0:0"), ("OUTRIGGER_CLIENT_KEY", "bot-key")]).await;
    gateway.chat().bearer("bot-key").header("host", "gateway.test").await.ok();
    assert_eq!(gateway.chat().await.error(), "401 invalid_api_key");
    assert_eq!(gateway.get("/admin/usage").bearer("bot-key").await.error(), "403 forbidden_route");
}

#[tokio::test]
async fn a_malformed_wish_is_refused_by_name() {
    let (gateway, provider) = start("").await;
    let long = "x".repeat(257);
    let cases = [
        ("x-outrigger-priority", "urgent"),
        ("x-outrigger-context", "squeeze"),
        ("x-outrigger-timeout", "-1"),
        ("x-outrigger-timeout", "NaN"),
        ("x-outrigger-agent", &long),
        ("x-idempotency-key", ""),
        ("idempotency-key", &long[..256]),
    ];
    for (name, value) in cases {
        let received = gateway.chat().header(name, value).await;
        assert_eq!(received.error(), "400 invalid_header", "{name}: {value}");
        assert_has(received.text(), &[name]);
    }
    assert_eq!(gateway.chat().keyed("a").header("x-idempotency-key", "b").await.error(), "400 invalid_header");
    assert_eq!(provider.count(), 0);
    gateway.chat().keyed(&"键".repeat(255)).agent("客服").header("x-outrigger-timeout", "1e300").await.ok();
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_however_it_is_framed() {
    let (gateway, provider) = start("[server]\nmax_body = '1KiB'").await;
    gateway.chat().body(vec![b' '; 1024]).await.ok();
    let received = gateway.chat().body(vec![b' '; 1025]).await;
    assert_eq!(received.error(), "413 request_too_large");
    assert_has(received.text(), &["server.max_body"]);
    let chunks = format!("200\r\n{}\r\n", " ".repeat(512)).repeat(3);
    let head = "POST /v1/files HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked";
    assert_has(&gateway.raw(&format!("{head}\r\n\r\n{chunks}0\r\n\r\n")).await, &["413", "request_too_large"]);
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn bodies_in_memory_are_capped_and_small_calls_still_pass() {
    let (gateway, provider) = start("[server]\nmax_buffered = '100KiB'").await;
    let (large, latch) = (gateway.chat().turns([user(&"word ".repeat(12_000))]), Latch::default());
    provider.then(Reply::json(200, &saying("Hi.").document(Chat)).held(0, &latch));
    let first = large.clone().spawn();
    provider.until_count(1).await;
    let refused = large.clone().await;
    assert_eq!((&*refused.error(), refused.header("retry-after")), ("503 overloaded", "1"));
    gateway.chat().await.ok();
    latch.open();
    first.await.unwrap().ok();
    gateway.until_metric("buffered_bytes", 0).await;
    large.await.ok();

    let never_fits = gateway.chat().body(vec![b' '; 101 << 10]).await;
    assert_eq!(never_fits.error(), "413 request_too_large");
    assert_has(never_fits.text(), &["server.max_buffered"]);
}

#[tokio::test]
async fn a_request_that_never_finishes_is_dropped() {
    let (gateway, provider) = start("[server]\nread_timeout = '2s'").await;
    let head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n";
    let half_a_body = format!("{head}Content-Length: 100\r\n\r\n{{");
    let (silent, headless, bodiless) = tokio::join!(gateway.raw(""), gateway.raw(head), gateway.raw(&half_a_body));
    assert_lacks(&(silent + &headless), &["200 OK"]);
    assert_has(&bodiless, &["408", "server.read_timeout"]);
    assert_eq!(provider.count(), 0);
}

/// Azure's API Management and Cloudflare's gateway take their keys in headers of their own.
#[tokio::test]
async fn a_key_in_a_gateways_own_header_is_a_credential_too() {
    let other = Provider::start().await;
    let settings = format!("[upstreams.other]\nurl = '{}'\n[models.other]\nupstream = 'other'", other.url());
    let (gateway, provider) = start(&settings).await;
    for name in ["ocp-apim-subscription-key", "cf-aig-authorization"] {
        for tenant in ["a", "b"].map(|tenant| format!("{name}-{tenant}")) {
            assert!(!gateway.chat().header(name, &tenant).keyed("k").await.is_replay(), "{name}");
            assert_eq!(provider.last().header(name), tenant);
        }
        gateway.chat().header(name, "a").model("other").await.ok();
        assert_eq!(other.last().header(name), "");
    }
}
