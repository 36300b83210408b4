//! Finding out later what went wrong.

use crate::harness::*;

const PROMPT: &str = "a private question";

fn quoting_refusal() -> Reply {
    let error = json!({"error": {"message": format!("Cannot take '{PROMPT}' from {CALLER_KEY}"), "code": "unsupported_value", "param": "verbosity"}});
    plain(400, "application/json", error.to_string())
}

async fn found(gateway: &Gateway, query: &str) -> Vec<Value> {
    gateway.get(&format!("/admin/requests?{query}")).await.ok().json()["requests"].as_array().unwrap().clone()
}

fn on_disk(gateway: &Gateway) -> String {
    let files = std::fs::read_dir(gateway.home.path("data")).unwrap();
    files.map(|file| String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()).collect()
}

#[tokio::test]
async fn a_failure_is_found_after_a_restart_by_each_filter_and_its_message_was_never_stored() {
    let (mut gateway, provider) = start("").await;
    gateway.chat().await.ok();
    provider.then(quoting_refusal());
    let id = gateway
        .chat()
        .turns([user(PROMPT)])
        .model("other")
        .agent("审阅")
        .await
        .header("x-outrigger-request-id")
        .to_owned();
    let said = |request: &Value| request["steps"][0]["upstream_error"].clone();
    assert_has(said(&found(&gateway, "failed=true").await[0])["message"].as_str().unwrap(), &[PROMPT, "[redacted]"]);
    gateway.stop().await;
    assert_has(&gateway.log(), &["unsupported_value"]);
    assert_lacks(&(on_disk(&gateway) + &gateway.log()), &[PROMPT, CALLER_KEY]);

    let gateway = gateway.home.serve(&[]).await;
    for query in [&format!("id={id}"), "status=400", "agent=%E5%AE%A1%E9%98%85", "model=other&since=1h", "failed=true"]
    {
        let [request] = &found(&gateway, query).await[..] else { panic!("not one for {query}") };
        assert_eq!(said(request), json!({"code": "unsupported_value", "param": "verbosity", "message": null}));
    }
    assert_eq!(
        [
            found(&gateway, "").await.len(),
            found(&gateway, "until=1h").await.len(),
            found(&gateway, "upstream=x").await.len()
        ],
        [2, 0, 0]
    );
    assert_eq!(gateway.get("/admin/requests?stattus=400").await.status, 400);
    assert_has(&gateway.home.run(&["requests", "--failed"]).await.exits(0).out, &[&id, "unsupported_value verbosity"]);
    assert_has(&gateway.home.run(&["requests", &id]).await.exits(0).out, &["attempt", "status=400", "history.capture"]);
    assert_has(&gateway.home.run(&["requests", &id, "--body"]).await.exits(1).err, &["history.capture"]);
}

#[tokio::test]
async fn capture_keeps_a_failures_bodies_and_no_key() {
    let (mut gateway, provider) = start("[history]\ncapture = \"failed\"\n[models.real]\naliases = [\"m\"]").await;
    gateway.chat().turns([user("this one succeeds")]).await.ok();
    provider.then(quoting_refusal());
    let servers = json!({"mcp_servers": [{"authorization_token": "a-servers-token", "url": "https://mcp.example/?k=a-servers-token"}], "user": CALLER_KEY});
    let id = gateway.chat().turns([user(PROMPT)]).with(servers).await.header("x-outrigger-request-id").to_owned();
    gateway.stop().await;
    let body = async |which| gateway.home.run(&["requests", &id, which]).await.exits(0).json();
    let (received, sent) = (body("--body").await, body("--sent").await);
    assert_eq!([&received["model"], &sent["model"], &received["messages"][0]["content"]], ["m", "real", PROMPT]);
    assert_lacks(&on_disk(&gateway), &[CALLER_KEY, "a-servers-token", "this one succeeds"]);
}

#[tokio::test]
async fn capture_hides_keys_in_data_sources_and_late_tools_and_those_of_other_models() {
    let config = "[history]\ncapture = \"failed\"\n[models.other]\nheaders = { a = \"hidden-in-a-header\" }";
    let (mut gateway, provider) = start(config).await;
    provider.then(quoting_refusal());
    let schema = json!({"type": "object", "properties": {"key": {"type": "string"}}});
    let members = json!({
        "data_sources": [{"parameters": {"authentication": {"key": "hidden-source"}, "api_keys": ["hidden-list"]}}],
        "input": [{"tools": [{"authorization": "hidden-tool"}]}],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
    });
    let request = gateway.chat().turns([user("hidden-in-a-header")]).with(members);
    let id = request.await.header("x-outrigger-request-id").to_owned();
    gateway.stop().await;
    let body = gateway.home.run(&["requests", &id, "--body"]).await.exits(0).json();
    assert_eq!(body["tools"][0]["function"]["parameters"], schema);
    assert_lacks(&on_disk(&gateway), &["hidden-"]);
}

#[tokio::test]
async fn strangers_do_not_push_out_a_clients_refused_call() {
    let (gateway, _) = start(&format!("[clients.bot]\nkey = \"{CALLER_KEY}\"")).await;
    assert_eq!(gateway.chat().header("x-outrigger-priority", "urgent").await.status, 400);
    for _ in 0..150 {
        assert_eq!(gateway.chat().bearer("sk-a-strangers-key").await.status, 401);
    }
    assert_eq!(found(&gateway, "limit=20").await.last().unwrap()["error"], "invalid_header");
    assert_eq!(found(&gateway, "status=401&limit=20").await.len(), 20);
}

#[tokio::test]
async fn usage_groups_by_two_things() {
    let (gateway, _) = start("").await;
    for (agent, model) in [("a", "x"), ("a", "y"), ("b", "x"), ("a", "x")] {
        gateway.chat().agent(agent).model(model).await.ok();
    }
    let csv = async || gateway.get("/admin/usage?by=agent,model&format=csv").await.text().to_owned();
    eventually("the ledger", async || csv().await.contains("\na,x,2,")).await;
    assert_has(&csv().await, &["agent,model,requests", "\na,y,1,", "\nb,x,1,"]);
    assert_eq!(gateway.get("/admin/usage?by=agent,agent").await.status, 400);
}

#[tokio::test]
async fn what_was_learned_is_listed_and_can_be_forgotten() {
    let (gateway, provider) = start("").await;
    provider.then(plain(400, "application/json", r#"{"error":{"message":"max_tokens must be at most 4096"}}"#));
    let call = async || gateway.chat().with(json!({"max_tokens": 9000})).await.ok();
    call().await;
    assert_eq!(gateway.get("/admin/learned").await.json()["learned"][0]["value"], "max_tokens ≤ 4096");
    assert_eq!(gateway.request("DELETE", "/admin/learned").await.status, 204);
    call().await;
    assert_eq!(provider.last().json["max_tokens"], 9000);
}

#[tokio::test]
async fn a_dotenv_file_is_read_below_the_environment_and_an_unpriced_model_is_named() {
    let provider = Provider::start().await;
    let home = Home::new(
        &provider.url(),
        "[models.homemade]\nheaders = { a = \"${A}\", b = \"${B}\" }\n[agents.x]\ndaily_budget_usd = 1",
    );
    home.write(
        ".env",
        "\u{feff}# keys\r\nnot a line\r\nX=it's\r\nexport W='$ from'\r\n\r\nA=\"${W} fi$le\"\r\nB=from-file\r\n",
    );
    assert_has(&home.run(&["check", "--offline"]).await.exits(0).out, &["`homemade` has no price"]);
    home.serve(&[("B", "from-environment")]).await.chat().model("homemade").await.ok();
    assert_eq!([provider.last().header("a"), provider.last().header("b")], ["$ from fi$le", "from-environment"]);
}

#[tokio::test]
async fn an_error_in_mid_stream_is_recorded_in_the_providers_words_and_a_cut_in_the_gateways() {
    let (gateway, provider) = start("").await;
    let text = r#"data: {"choices":[{"index":0,"delta":{"content":"So"}}]}"#.to_owned() + "\n\n";
    let error = json!({"error": {"code": "data_inspection_failed", "message": format!("Blocked for {CALLER_KEY}")}});
    provider.then(stream([text.clone(), format!("data: {error}\n\n")])).then(stream([text]));
    for _ in 0..2 {
        gateway.chat().streamed(true).await;
    }
    eventually("both records", async || found(&gateway, "failed=true").await.len() == 2).await;
    let requests = found(&gateway, "failed=true").await;
    let blocked = requests.iter().map(|request| &request["steps"][0]["upstream_error"]).find(|it| it.is_object());
    let expected = json!({"code": "data_inspection_failed", "param": null, "message": "Blocked for [redacted]"});
    assert_eq!(blocked, Some(&expected));
    assert_has(&json!(requests).to_string(), &["in the middle of the answer"]);
    gateway.until_logged(r#""upstream_code":"data_inspection_failed""#).await;
}

#[tokio::test]
async fn the_log_names_the_upstream_and_the_reason_for_each_retry() {
    let (gateway, provider) = start("").await;
    provider.then(refusal(500, "oops")).then(refusal(429, "rate_limit_exceeded"));
    gateway.chat().await.ok();
    gateway.until_logged(r#""retried_after":"server_error,rate_limited""#).await;
    assert_has(&gateway.log(), &[r#""upstream":""#]);
}

#[tokio::test]
async fn refusals_at_the_gateways_other_routes_are_found_but_not_a_browsers_strays() {
    let (gateway, _) = start("[clients.bot]\nkey = 'key-of-bot-0123456789'").await;
    for (path, status, route) in
        [("/api/v1/chat/completions", 404, "other"), ("/mcp", 401, "mcp"), ("/documents/a", 401, "documents")]
    {
        let reply = gateway.request(if route == "documents" { "PUT" } else { "POST" }, path).await;
        let request = &found(&gateway, &format!("id={}", reply.header("x-outrigger-request-id"))).await[0];
        assert_eq!((&request["status"], &request["route"]), (&json!(status), &json!(route)));
    }
    assert_eq!(gateway.get("/favicon.ico").without("authorization").await.status, 404);
    assert_eq!(found(&gateway, "status=404").await.len(), 1);
    let upload = gateway.request("PUT", "/documents/a?private=1").bearer("key-of-bot-0123456789").await;
    assert_eq!(upload.status, 400);
    assert_lacks(&json!(found(&gateway, "").await).to_string(), &["private"]);
}

#[tokio::test]
async fn the_command_narrows_by_each_flag() {
    let (mut gateway, provider) = start("").await;
    gateway.chat().agent("a").model("x").await.ok();
    provider.then(quoting_refusal());
    gateway.chat().agent("b").model("y").await;
    gateway.stop().await;
    for (flags, count) in [
        (&["--status", "400"][..], 1),
        (&["--agent", "a"], 1),
        (&["--model", "y"], 1),
        (&["--via", "nowhere"], 0),
        (&["--since", "1h"], 2),
        (&["--until", "1h"], 0),
        (&["--limit", "1"], 1),
    ] {
        let listed = gateway.home.run(&[&["requests", "--json"], flags].concat()).await.exits(0);
        assert_eq!(listed.out.matches("\"ended_ms\"").count(), count, "{flags:?}");
    }
}
