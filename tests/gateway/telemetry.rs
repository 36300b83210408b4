//! Logs, metrics and spans tell what happened, and hold no key or prompt.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn traced(request: Outgoing) -> Outgoing {
    request.header("traceparent", &format!("00-{TRACE}-{PARENT}-01")).header("tracestate", "vendor=1")
}

#[tokio::test]
async fn each_request_has_one_log_line_one_record_and_one_count() {
    let (mut gateway, provider) = start("").await;
    provider.then(refusal(500, "server_error"));
    provider.always(|seen| seen.usual_reply().header("x-request-id", "req_1"));
    let model = "m\"\n\u{1b}[31m";
    let received = gateway.chat().model(model).agent("reviewer").streamed(true).await.ok();
    let id = received.header("x-outrigger-request-id");

    gateway.until_metric("requests_total route=/v1/chat/completions status=200", 1).await;
    for name in
        ["request_duration_seconds_count", "time_to_first_token_seconds_count", "retries_total reason=server_error"]
    {
        gateway.until_metric(name, 1).await;
    }
    let record = async || gateway.get(&format!("/admin/requests?id={id}")).await.json()["requests"][0].take();
    eventually("the record", async || record().await.is_object()).await;
    let record = record().await;
    let steps: Vec<_> = items(&record["steps"]).map(|step| &step["step"]).filter(|step| *step != "queued").collect();
    assert_eq!(steps, ["attempt", "backoff", "attempt"]);

    gateway.stop().await;
    let lines: Vec<Value> = gateway.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [line] = &lines.iter().filter(|line| line["id"] == id).collect::<Vec<_>>()[..] else { panic!("{lines:?}") };
    let expected =
        json!({"model": model, "agent": "reviewer", "status": 200, "attempts": 2, "upstream_request_id": "req_1"});
    assert_eq!(**line, with(line, expected));
}

#[tokio::test]
async fn keys_and_prompts_reach_no_log_metric_error_or_file() {
    let (provider, (_port, dead)) = (Provider::start().await, reserved_port());
    let settings = format!(
        "api_keys = ['SECRET-upstream-1', '${{SECOND_KEY}}']\n[server]\nadmin_key = 'SECRET-admin'\n\
         [clients.bot]\nkey = 'SECRET-client'\n[models.dead]\nupstream = 'dead'\n\
         [upstreams.dead]\nurl = 'http://{dead}/v1?key=SECRET-url'\nproxy = 'http://user:SECRET-proxy@{dead}'"
    );
    let mut gateway = Home::new(&provider.url(), &settings).serve(&[("SECOND_KEY", "SECRET-upstream-2")]).await;
    let request = gateway
        .post("/v1/chat/completions?api_key=SECRET-query", gateway.chat().turns([user("SECRET prompt")]).bytes());
    let request = request.bearer("SECRET-client");
    let mut shown = Vec::new();
    for request in [
        request.clone().keyed("SECRET-idempotency"),
        request.clone().model("dead"),
        request.clone().bearer("SECRET-wrong"),
    ] {
        shown.push(request.await);
    }
    let quote =
        |seen: &Seen| Chat.error(401, "invalid_api_key", &format!("Wrong key: {}", seen.header("authorization")));
    provider.always(move |seen| Reply::json(401, &quote(seen)));
    shown.push(request.clone().await);
    provider.always(move |seen| stream(Chat.frame(&[quote(seen)])));
    shown.push(request.streamed(true).await);
    assert_eq!(shown.iter().map(|reply| reply.status).collect::<Vec<_>>()[..4], [200, 502, 401, 401]);
    for path in ["/metrics", "/admin/status", "/admin/requests", "/admin/usage", "/admin/budgets"] {
        shown.push(gateway.get(path).bearer("SECRET-admin").await.ok());
    }
    shown.iter().for_each(|reply| assert_lacks(&format!("{:?}{}", reply.headers, reply.text()), &["SECRET"]));

    gateway.signal(rustix::process::Signal::KILL);
    gateway.exit().await;
    assert_lacks(&gateway.log(), &["SECRET"]);
    let mut stored = String::new();
    for file in std::fs::read_dir(gateway.home.path("data")).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        stored += &String::from_utf8_lossy(&std::fs::read(file.path()).unwrap());
    }
    assert!(stored.contains("Completion 1.") && !stored.contains("SECRET"));
}

#[tokio::test]
async fn callers_cannot_grow_the_metrics_without_bound() {
    let (gateway, _provider) = start("").await;
    let size = async |names: std::ops::Range<u32>| {
        for name in names.map(|number| format!("name-{number}")) {
            gateway.chat().model(&name).agent(&name).bearer(&name).await.ok();
            gateway.get(&format!("/v1/{name}")).await.ok();
        }
        gateway.get("/metrics").await.text().lines().count()
    };
    assert_eq!(size(0..205).await, size(205..230).await);
    assert_eq!(gateway.metric("tokens_total model=other agent=other kind=output").await, 30.0 * 20.0);
}

#[tokio::test]
async fn the_metrics_listener_serves_metrics_and_health_alone() {
    let (_port, address) = reserved_port();
    let (_gateway, provider) = start(&format!("[server]\nmetrics_listen = '{address}'")).await;
    let scraper = Caller { address };
    for (path, status) in
        [("/metrics", 200), ("/healthz", 200), ("/readyz", 200), ("/admin/status", 404), ("/console", 404)]
    {
        assert_eq!(scraper.get(path).header("host", "pod.test").await.status, status, "{path}");
    }
    assert_eq!((scraper.chat().await.status, provider.count()), (404, 0));
}

#[tokio::test]
async fn with_export_off_the_trace_context_passes_as_it_came() {
    let (gateway, provider) = start("").await;
    traced(gateway.chat()).await.ok();
    assert_eq!(provider.last().header("traceparent"), format!("00-{TRACE}-{PARENT}-01"));
}

#[tokio::test]
async fn spans_continue_the_callers_trace_with_one_for_each_attempt() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    collector.always(|_| Reply::json(200, &json!({})));
    let endpoint = format!("http://{}", collector.address);
    let environment = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")];
    let mut gateway = Home::new(&provider.url(), "").serve(&environment).await;
    provider.then(refusal(500, "server_error"));
    traced(gateway.chat().streamed(true)).await.ok();
    gateway.stop().await;

    let exports = collector.seen();
    let spans: Vec<_> =
        exports.iter().flat_map(|seen| items(&seen.json["resourceSpans"][0]["scopeSpans"][0]["spans"])).collect();
    let [failed, answered, request] = spans[..] else { panic!("{spans:?}") };
    assert!(spans.iter().all(|span| span["traceId"] == TRACE) && request["parentSpanId"] == PARENT);
    for (span, seen) in [failed, answered].into_iter().zip(provider.seen()) {
        assert_eq!((&span["parentSpanId"], &span["name"]), (&request["spanId"], &json!("chat m")));
        assert_eq!(seen.header("traceparent"), format!("00-{TRACE}-{}-01", span["spanId"].as_str().unwrap()));
        assert_eq!(seen.header("tracestate"), "vendor=1");
    }
    assert_has(&failed.to_string(), &["error.type", "server_error"]);
    assert_has(
        &answered.to_string(),
        &["gen_ai.request.model", "gen_ai.usage.output_tokens", "gen_ai.usage.cache_creation.input_tokens"],
    );
    let value = |key: &str| items(&answered["attributes"]).find(|it| it["key"] == key).unwrap()["value"].clone();
    assert_eq!(value("server.address")["stringValue"], "127.0.0.1");
    exports.iter().for_each(|export| assert_lacks(export.text(), &["Hello?", "Completion", CALLER_KEY]));
}

#[tokio::test]
async fn spans_are_protobuf_by_default_and_a_dead_collector_harms_no_call() {
    let (provider, collector, (_port, dead)) = (Provider::start().await, Provider::start().await, reserved_port());
    collector.always(|_| plain(200, "application/x-protobuf", ""));
    for address in [collector.address, dead] {
        let endpoint = format!("http://{address}");
        let mut gateway = Home::new(&provider.url(), "").serve(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]).await;
        gateway.chat().await.ok();
        gateway.stop().await;
    }
    let export = collector.last();
    assert_eq!((&*export.line, export.header("content-type")), ("POST /v1/traces", "application/x-protobuf"));
    assert_has(&String::from_utf8_lossy(&export.body), &["outrigger", "chat m"]);
}

#[tokio::test]
async fn spans_are_compressed_on_request_and_a_collectors_refusal_is_logged() {
    let (provider, collector) = (Provider::start().await, Provider::start().await);
    collector.always(|_| plain(401, "text/plain", "no"));
    let endpoint = format!("http://{}", collector.address);
    let environment = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")];
    let mut gateway = Home::new(&provider.url(), "").serve(&environment).await;
    gateway.chat().await.ok();
    gateway.stop().await;
    assert_eq!(collector.last().header("content-encoding"), "gzip");
    assert_has(&gateway.log(), &["spans are not being exported"]);
}
