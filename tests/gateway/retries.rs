//! What is sent again, what is not, and what the caller's SDK is told.

use std::time::{Duration, Instant, SystemTime};

use crate::harness::*;

#[tokio::test]
async fn a_passing_failure_is_retried_with_the_same_bytes() {
    let (gateway, provider) = start("").await;
    let failures: [fn() -> Reply; 9] = [
        || refusal(408, "timeout"),
        || refusal(429, "rate_limit_exceeded"),
        || refusal(500, "server_error"),
        || plain(502, "text/html", "<html>Bad Gateway</html>"),
        || refusal(529, "overloaded"),
        || refusal(409, "lock_timeout").header("x-should-retry", "true"),
        || plain(200, "text/html", "<!DOCTYPE html><p>Busy"),
        || plain(200, "application/json", r#"{"choices":[{"mess"#).cut(),
        || Reply::stream(vec![Step::Cut]),
    ];
    for (at, failure) in failures.iter().enumerate() {
        for (dialect, stream) in FORMS {
            provider.then(failure()).then(saying("At last."));
            let received = gateway.ask(dialect).streamed(stream).model(&format!("{dialect:?}{stream}{at}")).await;
            assert_eq!((received.said().as_str(), received.attempts()), ("At last.", 2), "failure {at}");
            assert_eq!(provider.seen()[provider.count() - 2].body, provider.last().body);
        }
    }
    assert_eq!(gateway.metric("retries_total upstream=main").await, 54.0);
}

#[tokio::test]
async fn a_200_that_holds_no_answer_is_a_failure() {
    let (gateway, provider) = start("").await;
    let old_vllm = r#"{"object":"error","message":"Engine is dead","type":"InternalServerError","code":500}"#;
    let cases = [
        ("application/json", ""),
        ("application/json", r#"{"choices":[{"mess"#),
        ("application/json", "<html>Busy</html>"),
        ("application/json", r#"{"error":{"message":"No channel is free"}}"#),
        ("text/event-stream", ": waiting\n\n"),
        ("text/plain", "upstream busy"),
        ("application/json", r#"{"code":500,"msg":"系统繁忙","success":false}"#),
        ("application/json", old_vllm),
        ("application/json", r#"{"id":"1","object":"chat.completion"}"#),
        ("application/json", r#"{"choices":[],"usage":{"prompt_tokens":9}}"#),
        ("application/json", r#"{"choices":null,"base_resp":{"status_code":1002,"status_msg":"RPM"}}"#),
        ("text/event-stream", "data: {\"base_resp\":{\"status_code\":1013}}\n\n"),
        ("application/json", r#"{"choices":[{"message":{"content":"Half"},"finish_reason":"abort"}]}"#),
        ("text/event-stream", "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"network_error\"}]}\n\n"),
        ("text/event-stream", &format!("data: {old_vllm}\n\ndata: [DONE]\n\n")),
        ("application/json", r#"{"choices":[{"error":{"code":502,"message":"Down"},"finish_reason":"error"}]}"#),
    ];
    let mut taken_for_answers = Vec::new();
    for (content_type, body) in cases {
        let (first, failure) = (provider.count() + 1, body.to_owned());
        provider.always(move |seen| {
            if seen.number == first { plain(200, content_type, failure.clone()) } else { seen.usual_reply() }
        });
        if gateway.chat().streamed(content_type == "text/event-stream").await.attempts() != 2 {
            taken_for_answers.push(body);
        }
    }
    assert_eq!(taken_for_answers, [""; 0]);
}

#[tokio::test]
async fn what_waiting_cannot_cure_is_handed_over_at_once() {
    let (gateway, provider) = start("").await;
    let cases = [
        (400, json!({"code": "invalid_value"})),
        (401, json!({"code": "invalid_api_key"})),
        (402, json!({"message": "Insufficient Balance"})),
        (429, json!({"type": "insufficient_quota", "code": null})),
        (429, json!({"code": "project_spend_limit_exceeded"})),
        (429, json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}})),
        (429, json!({"code": "rate_limit_exceeded", "message": "Request too large for m: Limit 9, Requested 10."})),
        (500, json!({"message": "用户额度不足"})),
        (505, json!({"message": "Version not supported"})),
    ];
    for (status, error) in cases {
        let body = json!({"error": error});
        provider.then(Reply::json(status, &body));
        let received = gateway.chat().await;
        assert_eq!((received.status, received.json(), received.attempts()), (status, body, 1));
        assert_eq!(received.header("x-should-retry"), "", "{error}");
    }
    provider.then(refusal(500, "final").header("x-should-retry", "false"));
    assert_eq!(gateway.chat().await.error(), "500 final");
}

#[tokio::test]
async fn spent_retries_tell_the_sdk_not_to_start_over() {
    let (gateway, provider) = start("[retry]\nmax_retries = 2\nbase_delay = '1ms'").await;
    let cases: [(Habit, _, _); 3] = [
        (|_| refusal(500, "theirs").header("x-should-retry", "true"), "500 theirs", "false"),
        (|_| plain(200, "text/html", "<html>"), "502 upstream_bad_response", "false"),
        (|_| refusal(529, "waiting_may_help"), "529 waiting_may_help", ""),
    ];
    for (failure, error, advice) in cases {
        provider.always(failure);
        let received = gateway.chat().model(error).await;
        assert_eq!((&*received.error(), received.attempts(), received.header("x-should-retry")), (error, 3, advice));
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_or_silent_gives_an_error_in_the_callers_dialect() {
    let (_port, address) = reserved_port();
    let gateway = Home::new(&format!("http://{address}"), "").serve(&[]).await;
    for dialect in Dialect::ALL {
        let received = gateway.ask(dialect).model(dialect.path()).await;
        assert_eq!((&*received.error(), received.attempts()), ("502 upstream_unreachable", 4));
        assert_eq!(received.json()["type"] == "error", dialect == Anthropic);
        assert_has(received.text(), &[&address.to_string(), "`url`"]);
    }
    assert_eq!(gateway.post("/v1/files", "never sent, so safe to send again").await.attempts(), 4);

    let (gateway, provider) = start("first_byte_timeout = '50ms'").await;
    provider.always(|seen| seen.usual_reply().held(0, &Latch::default()));
    let received = gateway.chat().await;
    assert_eq!((&*received.error(), received.attempts()), ("504 upstream_timeout", 4));
}

#[tokio::test]
async fn a_call_that_changes_stored_state_is_resent_only_after_a_429() {
    let (gateway, provider) = start("").await;
    let cases = [
        (gateway.get("/v1/files/f"), true),
        (gateway.post("/v1/embeddings", "{}"), true),
        (gateway.ask(Responses).with(json!({"previous_response_id": "resp_1"})), true),
        (gateway.ask(Responses).with(json!({"background": true})), false),
        (gateway.ask(Responses).with(json!({"conversation": {"id": "conv_1"}})), false),
        (gateway.post("/v1/files", "data"), false),
        (gateway.post("/v1/messages/batches", "{}"), false),
        (gateway.post("/v1/fine_tuning/jobs", "{}"), false),
        (gateway.post("/v1/not/yet/invented", "{}"), false),
    ];
    for (at, (request, is_resent)) in cases.into_iter().enumerate() {
        let request = request.bearer(&format!("key-{at}"));
        provider.then(refusal(500, "server_error"));
        assert_eq!(request.clone().await.status, if is_resent { 200 } else { 500 }, "case {at}");
        provider.then(refusal(429, "rate_limit_exceeded"));
        assert_eq!(request.await.ok().attempts(), 2);
    }
}

/// A slow machine can only lengthen these waits.
#[tokio::test]
async fn retry_after_is_a_floor_under_the_backoff() {
    let (gateway, provider) = start("[retry]\nbase_delay = '400ms'").await;
    let date = httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_secs(1));
    let cases = [
        (429, vec![("retry-after", "0")], 25),
        (503, vec![("retry-after", "0")], 200),
        (429, vec![("retry-after", "0.7")], 700),
        (503, vec![("retry-after-ms", "700"), ("retry-after", "3600")], 700),
        (429, vec![("retry-after", &date), ("date", "Thu, 01 Jan 1970 00:00:00 GMT")], 1000),
    ];
    for (at, (status, headers, least)) in cases.into_iter().enumerate() {
        provider.then(headers.iter().fold(refusal(status, "later"), |reply, (name, value)| reply.header(name, value)));
        let began = Instant::now();
        assert_eq!(gateway.chat().model(&format!("m{at}")).await.ok().attempts(), 2);
        assert!(began.elapsed().as_millis() >= least, "{status} {headers:?} was retried after {:?}", began.elapsed());
    }
}

#[tokio::test]
async fn a_wait_longer_than_the_caller_has_is_handed_over() {
    let (gateway, provider) = start("").await;
    let cases = [
        (429, "7200", "x-unrelated"),
        (503, "7200", "x-unrelated"),
        (429, "50", "x-outrigger-timeout"),
        (503, "50", "x-stainless-read-timeout"),
    ];
    for (at, (status, wait, header)) in cases.into_iter().enumerate() {
        provider.then(refusal(status, "theirs").header("retry-after", wait));
        let received = gateway.chat().model(&format!("m{at}")).header(header, "40").await;
        assert_eq!((received.error(), received.attempts()), (format!("{status} theirs"), 1));
        assert_eq!((received.header("retry-after"), received.header("x-should-retry")), (wait, ""));
    }
}

#[tokio::test]
async fn endless_429s_end_at_max_wait_with_the_upstreams_own_error() {
    let (gateway, provider) = start("max_wait = '500ms'\n[retry]\nbase_delay = '50ms'").await;
    provider.always(|_| refusal(429, "theirs").header("retry-after", "0"));
    let received = gateway.chat().await;
    assert_eq!((&*received.error(), received.header("x-should-retry")), ("429 theirs", ""));
    assert!(provider.count() <= 21, "{} attempts in half a second", provider.count());
}

#[tokio::test]
async fn a_wait_that_is_named_only_in_the_errors_body_counts_too() {
    let (gateway, provider) = start("max_wait = '20s'").await;
    let errors = [
        json!({"error": {"code": "rate_limit_exceeded", "message": "Please try again in 7m12.5s."}}),
        json!([{"error": {"status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded.\nPlease retry in 41.5s."}}]),
        json!({"error": {"code": "429", "message": "Token rate limit exceeded. Please retry after 55 seconds."}}),
    ];
    for (at, error) in errors.into_iter().enumerate() {
        provider.then(Reply::json(429, &error));
        assert_eq!(gateway.chat().model(&format!("m{at}")).await.status, 429, "{error}");
    }
}

#[tokio::test]
async fn an_error_inside_a_200_is_handed_over_under_the_status_that_it_implies() {
    let (gateway, provider) = start("").await;
    provider.always(|_| plain(200, "application/json", r#"{"error":{"message":"busy","code":"overloaded"}}"#));
    assert_eq!(gateway.chat().await.error(), "529 overloaded");
}

#[tokio::test]
async fn an_sdk_keeps_its_retries_unless_the_gateway_has_made_them() {
    let (gateway, provider) = start("[retry]\nmax_retries = 1\nbase_delay = '1ms'").await;
    let sdk = |retries: &str| gateway.chat().header("x-stainless-retry-count", retries);
    for (status, code) in [(409, "conflict"), (503, "model_not_found"), (500, "server_error")] {
        provider.always(move |_| refusal(status, code));
        let received = sdk("0").await;
        assert_eq!((received.status, received.header("x-should-retry")), (status, ""));
    }
    let (gateway, provider) = start("").await;
    provider.always(|_| refusal(500, "server_error"));
    assert_eq!(gateway.chat().header("user-agent", "claude-cli/2.1").await.header("x-should-retry"), "");
}

#[tokio::test]
async fn a_batch_that_always_fails_shuts_out_no_good_call() {
    let (gateway, provider) = start("").await;
    for (status, header) in [(500, "x-unrelated"), (503, "x-stainless-retry-count")] {
        let ask = || gateway.chat().model(&format!("m{status}")).header(header, "0");
        provider
            .always(move |seen| if seen.text().contains("bad") { refusal(status, "no") } else { seen.usual_reply() });
        for _ in 0..20 {
            assert_eq!(ask().turns([user("bad")]).await.status, status);
        }
        ask().await.ok();
    }
}

#[tokio::test]
async fn a_call_too_large_for_the_limit_holds_no_small_one() {
    let (gateway, provider) = start("").await;
    let large = || gateway.chat().turns([user(&"word ".repeat(20_000))]);
    provider.always(|seen| match seen.body.len() {
        ..50_000 => seen.usual_reply(),
        _ => refusal(429, "rate_limit_exceeded").header("retry-after", "86400"),
    });
    for _ in 0..3 {
        assert_eq!(large().await.header("retry-after"), "86400");
        gateway.chat().await.ok();
    }
}
