//! One upstream call for each key, and for an SDK's retry of a call that it gave up on.

use crate::harness::*;

const SECOND: &str = "Completion 2.";

/// Sends `request`, and hangs up once the provider has it. The provider answers when the latch opens.
async fn abandon(gateway: &Gateway, provider: &Provider, request: Outgoing) -> Latch {
    let (latch, left) = (Latch::default(), gateway.metric("requests_total status=499").await as u32);
    provider.then(Reply::json(200, &saying("Paid for once.").document(Chat)).held(0, &latch));
    let (count, call) = (provider.count(), request.spawn());
    provider.until_count(count + 1).await;
    drop(call);
    gateway.until_metric("requests_total status=499", left + 1).await;
    latch
}

#[tokio::test]
async fn a_finished_call_is_replayed_byte_for_byte_from_either_store() {
    for settings in ["", "[store]\nurl = 'memory'"] {
        let (gateway, provider) = start(settings).await;
        provider.always(|seen| seen.usual_reply().header("x-request-id", "req_1").header("set-cookie", "a=b"));
        for (dialect, stream) in FORMS {
            let request = gateway.ask(dialect).streamed(stream).keyed(&format!("{dialect:?}{stream}"));
            let (first, again) = (request.clone().await.ok(), request.await);
            assert_eq!((first.is_replay(), again.is_replay(), again.attempts()), (false, true, 0));
            assert_eq!((again.text(), again.header("content-type")), (first.text(), first.header("content-type")));
            assert_eq!((again.header("x-request-id"), again.header("set-cookie")), ("req_1", ""));
        }
        assert_eq!((provider.count(), gateway.metric("idempotency_total result=replayed").await), (6, 6.0));
    }
}

#[tokio::test]
async fn duplicates_at_once_make_one_call() {
    let (gateway, provider) = start("").await;
    let replies = join_all((0..40).map(|_| gateway.chat().keyed("k").into_future())).await;
    assert!(replies.iter().all(|reply| reply.said() == "Completion 1."));
    assert_eq!((provider.count(), replies.iter().filter(|reply| reply.is_replay()).count()), (1, 39));
}

#[tokio::test]
async fn a_stream_is_joined_live_and_outlasts_its_first_caller() {
    let (gateway, provider) = start("").await;
    for dialect in Dialect::ALL {
        let latch = Latch::default();
        provider.then(stream(events(dialect, &saying(&"Live words. ".repeat(5)))).held(4, &latch));
        let request = gateway.ask(dialect).streamed(true).keyed(dialect.path());
        let first = request.clone().open().await.until("Live words").await;
        let joined = request.clone().open().await.until("Live words").await;
        assert_eq!(request.model("other").await.error(), "422 idempotency_key_conflict");
        drop(first);
        latch.open();
        let joined = joined.finish().await.ok();
        assert_eq!((joined.said(), joined.is_replay()), ("Live words. ".repeat(5), true));
    }
    assert_eq!((provider.count(), gateway.metric("idempotency_total result=joined").await), (3, 3.0));
}

#[tokio::test]
async fn a_keyed_call_runs_on_when_its_caller_leaves() {
    let (gateway, provider) = start("[idempotency]\nadopt_for = '0s'").await;
    abandon(&gateway, &provider, gateway.chat().keyed("k")).await.open();
    assert_eq!((gateway.chat().keyed("k").await.said().as_str(), provider.count()), ("Paid for once.", 1));
}

#[tokio::test]
async fn another_spelling_is_the_same_request() {
    let (gateway, _provider) = start("").await;
    let send = |path: &str, body: &'static str| gateway.post(path, body);
    send(Chat.path(), r#"{"model":"m","user":"é","n":1}"#).keyed("k").await.ok();
    let respelled = "{ \"n\": 1, \"user\": \"\\u00e9\",\n \"model\": \"m\" }";
    assert!(send("/chat/completions", respelled).header("x-idempotency-key", "k").await.is_replay());
    assert!(send(Chat.path(), respelled).keyed("\"k\"").await.is_replay());

    let upload = |boundary: &str, content: &str| {
        let form =
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n{content}\r\n--{boundary}--");
        let content_type = format!("multipart/form-data; boundary={boundary}");
        gateway.post("/v1/files", form).header("content-type", &content_type).keyed("upload")
    };
    upload("3f2a91", "same").await.ok();
    assert!(upload("77c0de", "same").await.is_replay());
    assert_eq!(upload("3f2a91", "changed").await.status, 422);
}

#[tokio::test]
async fn any_other_difference_is_a_conflict() {
    let (gateway, provider) = start("").await;
    let first = gateway.chat().with(json!({"seed": 9_007_199_254_740_992_u64}));
    first.clone().keyed("k").await.ok();
    let others = [
        first.clone().with(json!({"seed": 9_007_199_254_740_993_u64})),
        first.clone().with(json!({"tools": []})),
        first.clone().with(json!({"unknown": null})),
        first.clone().streamed(true),
        gateway.post("/v1/completions", first.bytes()),
        gateway.post("/v1/chat/completions?a=1", first.bytes()),
        gateway.request("PUT", Chat.path()).bearer(CALLER_KEY).body(first.bytes()),
    ];
    for other in others {
        assert_eq!(other.keyed("k").await.error(), "422 idempotency_key_conflict");
    }
    assert!(first.keyed("k").await.is_replay());
    assert_eq!((provider.count(), gateway.metric("idempotency_total result=conflict").await), (1, 7.0));
}

#[tokio::test]
async fn a_key_is_scoped_to_its_credential_whichever_header_carries_that() {
    let (gateway, provider) = start("").await;
    let anonymous = gateway.chat().without("authorization").keyed("shared");
    let tenants = [
        anonymous.clone(),
        anonymous.clone().bearer("a"),
        anonymous.clone().bearer("a").header("openai-organization", "o"),
        anonymous.clone().bearer("a").header("openai-project", "o"),
        anonymous.clone().bearer("a").header("x-api-key", "b"),
        anonymous.clone().header("x-api-key", "b"),
        anonymous.clone().header("api-key", "c"),
        anonymous.clone().header("x-goog-api-key", "d"),
    ];
    for (at, tenant) in tenants.iter().chain(&tenants).enumerate() {
        assert_eq!(tenant.clone().await.said(), format!("Completion {}.", at % tenants.len() + 1));
    }
    assert_eq!(anonymous.header("x-api-key", "a").await.said(), SECOND);

    let mut derived: Vec<_> = provider.seen().iter().map(|seen| seen.header("idempotency-key").to_owned()).collect();
    derived.retain(|key| !["", "shared"].contains(&key.as_str()));
    assert_eq!(std::collections::HashSet::<_>::from_iter(derived).len(), tenants.len());
}

#[tokio::test]
async fn a_clients_keys_outlive_the_rotation_of_its_credential() {
    let clients = |key: &str| format!("[clients.a]\nkey = '{key}'\n[clients.b]\nkey = 'b'");
    let (mut gateway, _provider) = start(&clients("old")).await;
    gateway.chat().bearer("old").keyed("k").await.ok();
    gateway.home.configure(&clients("new"));
    gateway.restart().await;
    assert_eq!(gateway.chat().bearer("new").keyed("k").await.said(), "Completion 1.");
    assert_eq!(gateway.chat().bearer("b").keyed("k").await.said(), SECOND);
}

#[tokio::test]
async fn only_a_complete_success_is_kept() {
    let (gateway, provider) = start("[retry]\nmax_retries = 0").await;
    let opening = events(Chat, &saying("Half of an answer, and then nothing."))[..2].concat();
    let failures = [
        refusal(400, "invalid_value"),
        refusal(500, "server_error"),
        refusal(200, "server_error"),
        plain(200, "text/html", "<html>"),
        stream([opening.clone()]),
        stream([opening.clone()]).cut(),
        stream([opening, Chat.frame(&[Chat.error(500, "server_error", "Oh.")]).concat()]),
    ];
    for (at, failure) in failures.into_iter().enumerate() {
        provider.then(failure).then(saying("Better."));
        let request = gateway.chat().streamed(true).keyed(&format!("k{at}"));
        let request = request.with(json!({"stream_options": {"include_usage": true}}));
        assert_ne!(request.clone().await.error(), "200 ");
        let again = request.await;
        assert_eq!((again.said().as_str(), again.is_replay()), ("Better.", false), "failure {at}");
    }
}

#[tokio::test]
async fn a_key_expires() {
    let (gateway, _provider) = start("[idempotency]\nttl = '200ms'").await;
    gateway.chat().keyed("k").await.ok();
    eventually("the key to expire", async || gateway.chat().keyed("k").await.said() == SECOND).await;
}

#[tokio::test]
async fn a_full_store_refuses_new_keys_and_keeps_the_old() {
    let (gateway, provider) = start("[store]\nmax_size = '1MiB'").await;
    provider.always(|seen| seen.reply(&saying(&"x".repeat(400_000))));
    let mut errors = Vec::new();
    for key in ["a", "b", "c", "d", "e"] {
        errors.push(gateway.chat().keyed(key).await.error());
    }
    assert_eq!([&errors[0], &errors[4]], ["200 ", "503 store_unavailable"]);
    assert!(gateway.chat().keyed("a").await.is_replay());
    gateway.chat().await.ok();
}

#[tokio::test]
async fn two_processes_on_one_directory_make_one_call() {
    let (gateway, provider) = start("").await;
    let twin = gateway.home.serve(&[]).await;
    let replies = join_all([&gateway, &twin].repeat(5).iter().map(|each| each.chat().keyed("k").into_future())).await;
    assert!(replies.iter().all(|reply| reply.said() == "Completion 1."));
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn content_keys_make_identical_questions_one_but_not_identical_uploads() {
    let (gateway, provider) = start("[idempotency]\ncontent_keys = true").await;
    gateway.chat().await.ok();
    assert!(gateway.chat().await.is_replay());
    let others = [gateway.chat().model("other"), gateway.chat().bearer("other"), gateway.chat().keyed("k")];
    let repeated = [gateway.post("/v1/batches", "{}"), gateway.get("/v1/files").keyed("read")];
    for request in others.iter().chain(&repeated).chain(&repeated) {
        assert!(!request.clone().await.is_replay());
    }
    assert_eq!(provider.count(), 8);
}

#[tokio::test]
async fn an_sdks_retry_adopts_the_call_that_it_gave_up_on_once() {
    let (gateway, provider) = start("[idempotency]\nadopt_for = '1h'").await;
    let latch = abandon(&gateway, &provider, gateway.chat()).await;
    assert_eq!(gateway.chat().bearer("another caller").await.said(), SECOND);
    assert_eq!(gateway.chat().model("another body").await.said(), "Completion 3.");
    let retry = gateway.chat().header("x-stainless-retry-count", "1").spawn();
    latch.open();
    let retry = retry.await.unwrap();
    assert_eq!((retry.said().as_str(), retry.is_replay()), ("Paid for once.", true));
    assert_eq!(gateway.chat().await.said(), "Completion 4.");
    assert_eq!(gateway.metric("idempotency_total result=adopted").await, 1.0);
}

#[tokio::test]
async fn a_call_that_nobody_adopts_is_cancelled() {
    for time in ["0s", "100ms"] {
        let (gateway, provider) = start(&format!("[idempotency]\nadopt_for = '{time}'")).await;
        abandon(&gateway, &provider, gateway.chat()).await.until_abandoned().await;
        assert_eq!(gateway.chat().await.said(), SECOND);
    }
}

#[tokio::test]
async fn identical_requests_whose_callers_still_wait_stay_separate() {
    let (gateway, provider) = start("").await;
    let latch = Latch::default();
    provider.then(Reply::json(200, &saying("First.").document(Chat)).held(0, &latch));
    let first = gateway.chat().spawn();
    provider.until_count(1).await;
    assert_eq!(gateway.chat().await.said(), SECOND);
    latch.open();
    assert_eq!(first.await.unwrap().said(), "First.");
}

#[tokio::test]
async fn another_way_of_fitting_is_other_content() {
    let (gateway, _provider) =
        start("[idempotency]\ncontent_keys = true\n[agents.small]\nmax_input_tokens = 999").await;
    let fitted = |mode| gateway.chat().header("x-outrigger-context", mode);
    let requests = [gateway.chat(), fitted("off"), fitted("fit"), fitted("map-reduce"), gateway.chat().agent("small")];
    for is_repeat in [false, true] {
        for request in &requests {
            assert_eq!(request.clone().await.ok().is_replay(), is_repeat);
        }
    }
}

#[tokio::test]
async fn keyed_streams_past_max_buffered_leave_memory_and_stay_whole() {
    let (gateway, provider) = start("[server]\nmax_buffered = '1MiB'\nmax_body = '1MiB'").await;
    let (latch, mut sent) = (Latch::default(), events(Chat, &saying("The last words.")));
    sent.splice(1..1, std::iter::repeat_n(sent[1].replace("The last", &"x".repeat(30_000)), 100));
    provider.then(stream(sent.clone()).held(sent.len() - 2, &latch));
    let request = gateway.chat().with(json!({"stream": true, "stream_options": {"include_usage": true}})).keyed("k");
    let first = request.clone().open().await.until("The last").await;
    let joined = request.clone().open().await;
    assert!(gateway.metric("buffered_bytes").await <= f64::from(1 << 20));
    latch.open();
    for received in [first.finish().await, joined.finish().await, request.await] {
        assert!(received.text() == sent.concat());
    }
    assert_eq!(provider.count(), 1);
}
