//! A request that needs no help, and its reply, pass unchanged.

use std::io::Write;

use crate::harness::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// What a trip through a JSON tree would change.
const ODD_MEMBERS: &str =
    r#""z" : 1.10, "seed":18446744073709551617,"a":"\u00e9\/\ud83d", "future":{"b":[ ],"a":1e2} }"#;

#[tokio::test]
async fn bodies_pass_byte_for_byte() {
    let (gateway, provider) = start("").await;
    let request = format!("\n{{ \"model\":\"m\",\"messages\":[],{ODD_MEMBERS}\n");
    let reply = format!(r#"  {{"choices":[{{}}],"output":[],"content":[],"data":[],{ODD_MEMBERS}"#);
    for path in ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings", "/v1/not/yet/invented"] {
        provider.then(plain(200, "application/json", reply.clone()));
        assert_eq!(gateway.post(path, request.clone()).await.text(), reply, "{path}");
        assert_eq!((&provider.last().line, provider.last().text()), (&format!("POST {path}"), &*request));
    }
}

#[tokio::test]
async fn an_edit_leaves_every_other_byte_alone() {
    let (gateway, provider) = start("[models.real]\naliases = ['nickname']").await;
    let body = |model: &str| format!(r#"{{ "messages":[], "model" : "{model}",{ODD_MEMBERS}"#);
    gateway.chat().body(body("nickname")).await.ok();
    assert_eq!(provider.last().text(), body("real"));
}

#[tokio::test]
async fn a_body_that_cannot_be_understood_is_the_upstreams_to_judge() {
    let (gateway, provider) = start("[context]\nmax_input_tokens = 5").await;
    let deep = format!(r#"{{"model":"m","messages":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let bodies: [&[u8]; 8] = [
        b"",
        b"null",
        b"[1, 2, 3, 4, 5, 6, 7, 8, 9]",
        br#"{"model":"m","messages":[{"role":"user","content":"cut o"#,
        br#"{"model":7,"messages":"hello there","stream":"yes","max_tokens":-1}"#,
        br#"{"messages":[null,7,{"role":7}],"tools":7,"max_tokens":1e99}"#,
        b"\xff\xfe{\0\"\0m\0o\0d\0e\0l\0",
        deep.as_bytes(),
    ];
    for (at, body) in bodies.into_iter().enumerate() {
        for dialect in Dialect::ALL {
            gateway.ask(dialect).body(body.to_vec()).keyed(&format!("{dialect:?}{at}")).await.ok();
            assert!(provider.last().body == body, "{dialect:?}, body {at}");
        }
    }
}

#[tokio::test]
async fn paths_and_queries_are_joined_as_the_sdks_would() {
    let provider = Provider::start().await;
    let cases = [
        ("", "/v1/chat/completions", "/v1/chat/completions"),
        ("/v1/", "/v1/v1/chat/completions", "/v1/chat/completions"),
        ("/api/paas/v4", "/chat/completions", "/api/paas/v4/chat/completions"),
        ("/d?api-version=2026-01", "/v1/responses?a=b%20c", "/d/responses?api-version=2026-01&a=b%20c"),
        ("/anthropic", "/v1/messages?beta=true", "/anthropic/v1/messages?beta=true"),
        ("/v1", "/v1/messages/count_tokens", "/v1/messages/count_tokens"),
    ];
    for (base, asked, sent) in cases {
        let gateway = Home::new(&format!("http://{}{base}", provider.address), "").serve(&[]).await;
        gateway.post(asked, "{}").await;
        assert_eq!(provider.last().line, format!("POST {sent}"));
    }
}

#[tokio::test]
async fn headers_pass_both_ways_except_those_for_one_hop() {
    let (gateway, provider) = start("").await;
    let passed = [
        ("anthropic-beta", "one,two"),
        ("anthropic-version", "2026-10-21"),
        ("openai-organization", "org-1"),
        ("user-agent", "Anthropic/Python"),
        ("x-stainless-timeout", "NOT_GIVEN"),
        ("x-codex-turn-state", "abc"),
    ];
    let kept = [
        ("connection", "Upgrade, x-hop"),
        ("upgrade", "h2c"),
        ("x-hop", "1"),
        ("te", "trailers"),
        ("proxy-authorization", "Basic eDp5"),
        ("x-outrigger-agent", "a"),
        ("x-outrigger-unknown", "1"),
    ];
    let returned = [
        ("x-request-id", "req_1"),
        ("openai-processing-ms", "12"),
        ("x-ratelimit-remaining-requests", "499"),
        ("retry-after", "0"),
        ("x-codex-turn-state", "def"),
    ];
    let reply = Reply::json(200, &saying("Hi.").document(Anthropic)).header("keep-alive", "timeout=5");
    provider.then(returned.iter().fold(reply, |reply, (name, value)| reply.header(name, value)));
    let request = passed.iter().chain(&kept).fold(gateway.ask(Anthropic), |all, (name, value)| all.header(name, value));
    let (received, seen) = (request.await.ok(), provider.last());

    passed.iter().for_each(|(name, value)| assert_eq!(seen.header(name), *value));
    kept.iter().for_each(|(name, _)| assert_eq!(seen.header(name), "", "{name}"));
    assert_eq!((seen.header("x-api-key"), seen.header("host")), (CALLER_KEY, &*provider.address.to_string()));
    returned.iter().for_each(|(name, value)| assert_eq!(received.header(name), *value));
    assert_eq!((received.header("keep-alive"), received.attempts()), ("", 1));
    assert_eq!(received.header("x-outrigger-request-id").len(), 16);
    received.number("x-outrigger-queue-ms");
}

#[tokio::test]
async fn large_uploads_and_downloads_are_opaque() {
    let (gateway, provider) = start("").await;
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..4096).map(|_| random.u8(..)).collect::<Vec<_>>().repeat(768);
    for path in ["/v1/files", "/v1/audio/transcriptions", "/v1/images/edits"] {
        provider.then(plain(200, "audio/mpeg", bytes.clone()));
        let received =
            gateway.post(path, bytes.clone()).header("content-type", "multipart/form-data; boundary=x").await;
        assert!(received.body == bytes && provider.last().body == bytes, "{path}");
        assert_eq!(provider.last().header("content-type"), "multipart/form-data; boundary=x");
    }
}

#[tokio::test]
async fn a_download_that_breaks_off_does_not_look_whole() {
    let (gateway, provider) = start("").await;
    let latch = Latch::default();
    provider.then(plain(200, "text/plain", "first half").cut().held(1, &latch));
    let download = gateway.get("/v1/files/f/content").open().await.until("first half").await;
    latch.open();
    assert!(download.finish().await.broke);
}

#[tokio::test]
async fn every_method_and_bodiless_reply_passes() {
    let (gateway, provider) = start("").await;
    for (method, status) in [("GET", 200), ("HEAD", 200), ("DELETE", 204), ("PUT", 201), ("GET", 304), ("POST", 202)] {
        provider.then(plain(status, "text/plain", ""));
        let received = gateway.request(method, "/v1/batches/b?limit=2").await;
        assert_eq!((received.status, received.broke, received.attempts()), (status, false, 1));
        assert_eq!(provider.last().line, format!("{method} /v1/batches/b?limit=2"));
    }
}

#[tokio::test]
async fn a_chunked_request_that_expects_100_continue_arrives_whole() {
    let (gateway, provider) = start("").await;
    let head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nExpect: 100-continue";
    let request = format!("{head}\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n{{\"model\":\r\n4\r\n\"m\"}}\r\n0\r\n\r\n");
    assert_has(&gateway.raw(&request).await, &["200 OK", "Completion 1."]);
    let seen = provider.last();
    assert_eq!((seen.text(), seen.header("content-length"), seen.header("expect")), (r#"{"model":"m"}"#, "13", ""));
}

#[tokio::test]
async fn an_upstreams_error_is_the_callers_to_read() {
    let (gateway, provider) = start("").await;
    let cases = [
        (400, "text/plain", "bad things"),
        (400, "application/json", r#"[{"error":{"code":400,"status":"INVALID_ARGUMENT"}}]"#),
        (401, "application/json", "{\"error\": tru"),
        (403, "text/html", "<html>Blocked</html>"),
        (410, "application/json", ""),
        (422, "application/json", r#"{"detail":[{"loc":["body"]}]}"#),
    ];
    for (status, content_type, body) in cases {
        for stream in [false, true] {
            provider.then(plain(status, content_type, body));
            let received =
                gateway.chat().with(json!({"stream": stream, "stream_options": {"include_usage": true}})).await;
            assert_eq!(
                (received.status, received.header("content-type"), received.text()),
                (status, content_type, body)
            );
            assert_eq!(received.attempts(), 1);
        }
    }
}

#[tokio::test]
async fn a_redirect_is_handed_over_and_not_followed() {
    let ((gateway, provider), elsewhere) = (start("").await, Provider::start().await);
    provider.then(plain(307, "text/plain", "").header("location", &elsewhere.url()));
    let received = gateway.chat().await;
    assert_eq!((received.status, received.header("location"), elsewhere.count()), (307, &*elsewhere.url(), 0));
}

#[tokio::test]
async fn content_encoding_stays_true_to_the_bytes() {
    let (gateway, provider) = start("").await;
    let document = saying("Hi.").document(Chat).to_string();
    provider.then(plain(200, "application/json", gzip(document.as_bytes())).header("content-encoding", "gzip"));
    let received = gateway.chat().header("accept-encoding", "gzip, br").await;
    assert_eq!(provider.last().header("accept-encoding"), "identity");
    assert_eq!((received.text(), received.header("content-encoding")), (&*document, ""));

    let latch = Latch::default();
    provider.then(stream(["first, ", "second"]).header("content-encoding", "br").held(1, &latch));
    let open = gateway.chat().streamed(true).open().await.until("first").await;
    latch.open();
    let received = open.finish().await;
    assert_eq!((received.text(), received.header("content-encoding")), ("first, second", "br"));
}

#[tokio::test]
async fn a_compressed_request_is_understood_and_recoded_only_if_edited() {
    let (gateway, provider) = start("[models.real]\naliases = ['nickname']\n[server]\nmax_body = '64KiB'").await;
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    for (name, encode) in [("gzip", gzip as fn(&[u8]) -> Vec<u8>), ("zstd", zstd)] {
        let send = |body: &[u8]| gateway.ask(Responses).header("content-encoding", name).body(encode(body));
        let [real, nickname] = ["real", "nickname"].map(|model| gateway.ask(Responses).model(model).bytes());
        send(&real).await.ok();
        assert_eq!((&provider.last().body[..], provider.last().header("content-encoding")), (&encode(&real)[..], name));
        send(&nickname).await.ok();
        assert_eq!((&provider.last().body, provider.last().header("content-encoding")), (&real, ""));
        assert_eq!(send(&vec![b' '; 1 << 20]).await.error(), "413 request_too_large");
    }
}

#[tokio::test]
async fn an_http_proxy_is_used_when_set_and_never_assumed_for_loopback() {
    let (provider, proxy) = (Provider::start().await, Provider::start().await);
    let proxy_url = format!("http://user:secret@{}", proxy.address);
    let gateway = Home::new(&provider.url(), "").serve(&[("HTTP_PROXY", &proxy_url), ("ALL_PROXY", &proxy_url)]).await;
    gateway.chat().await.ok();
    assert_eq!((provider.count(), proxy.count()), (1, 0));

    let gateway = Home::new(&provider.url(), &format!("proxy = '{proxy_url}'")).serve(&[]).await;
    gateway.chat().await.ok();
    assert_eq!(proxy.last().line, format!("POST {}/chat/completions", provider.url()));
    assert_eq!(proxy.last().header("proxy-authorization"), "Basic dXNlcjpzZWNyZXQ=");
}

#[tokio::test]
async fn what_cannot_be_proxied_is_refused_with_a_reason() {
    let (gateway, provider) = start("").await;
    gateway.chat().await.ok();
    let cases = [
        (gateway.chat().header("via", provider.last().header("via")), "508 upstream_loop"),
        (gateway.get("/v1/responses").header("upgrade", "websocket"), "426 upgrade_not_supported"),
        (gateway.get("/v1/models/../../admin/status"), "404 not_found"),
        (gateway.get("/api/hello"), "404 not_found"),
    ];
    for (request, error) in cases {
        assert_eq!(request.await.error(), error);
    }
    assert_eq!(provider.count(), 1);
}
