//! Streams pass as they arrive, and one that stops short never looks whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;

use crate::harness::*;

const TEXT: &str = "First words, then 你好，世界 🌍 and the last words.";

/// The events of an answer, and how many of them it takes to say its first words.
fn answer(dialect: Dialect) -> (Vec<String>, usize) {
    let events = events(dialect, &saying(TEXT));
    let opening = events.iter().position(|event| event.contains("First words")).unwrap() + 1;
    (events, opening)
}

/// It asks for usage, so that no event is hidden.
fn ask(gateway: &Gateway, dialect: Dialect) -> Outgoing {
    gateway.ask(dialect).with(json!({"stream": true, "stream_options": {"include_usage": true}}))
}

#[tokio::test]
async fn each_event_is_passed_on_before_the_next_is_written() {
    let (gateway, provider) = start("").await;
    for dialect in Dialect::ALL {
        let ((events, opening), latch) = (answer(dialect), Latch::default());
        provider.then(stream(events.clone()).held(opening, &latch));
        let open = ask(&gateway, dialect).open().await.until("First words").await;
        latch.open();
        assert_eq!(open.finish().await.ok().text(), events.concat());
    }
}

#[tokio::test]
async fn any_line_ending_and_any_split_give_the_original_bytes() {
    let (gateway, provider) = start("").await;
    let mut calls = 0;
    for dialect in Dialect::ALL {
        for (newline, data, size) in
            [("\n", "data:", 1), ("\r\n", "data: ", 1), ("\r", "data: ", 3), ("\r\n", "data:", 61)]
        {
            let text = format!(": OPENROUTER PROCESSING\n\n{}", answer(dialect).0.join(": ping\n\nid: 7\n"));
            let text = text.replace("data: ", data).replace('\n', newline);
            provider.then(stream(text.as_bytes().chunks(size).map(Bytes::copy_from_slice)));
            assert_eq!(ask(&gateway, dialect).await.text(), text, "{dialect:?} {newline:?}");
            calls += 1;
        }
    }
    gateway.until_metric("tokens_total kind=output", calls * 20).await;
}

#[tokio::test]
async fn a_stream_that_stops_short_ends_in_an_error_event_and_is_not_resent() {
    let (gateway, provider) = start("").await;
    for dialect in Dialect::ALL {
        for (tail, is_cut) in [("", false), ("", true), ("data: {\"half", false), ("data: {\"half", true)] {
            let (events, opening) = answer(dialect);
            let sent = events[..opening].concat();
            let reply = stream([sent.clone() + tail]);
            provider.then(if is_cut { reply.cut() } else { reply });
            let received = ask(&gateway, dialect).await;
            let added = received.text().strip_prefix(&sent).unwrap();
            assert!(added.starts_with(if dialect == Chat { "data: {\"error\"" } else { "event: error\n" }), "{added}");
            assert!(added.ends_with("\n\n"));
            assert_eq!(received.error(), "200 upstream_bad_response");
        }
    }
    assert_eq!(provider.count(), 12);
}

#[tokio::test]
async fn an_upstreams_own_error_after_text_is_the_last_event() {
    let (gateway, provider) = start("").await;
    for dialect in Dialect::ALL {
        let (events, opening) = answer(dialect);
        let sent =
            format!("{}event: error\ndata: {}\n\n", events[..opening].concat(), dialect.error(529, "busy", "Busy."));
        provider.then(stream([sent.clone()]));
        assert_eq!(ask(&gateway, dialect).await.text(), sent);
    }
    assert_eq!(provider.count(), 3);
}

#[tokio::test]
async fn a_finished_answer_is_whole_without_its_end_marker() {
    let (gateway, provider) = start("").await;
    let whole = answer(Chat).0.concat();
    let unmarked = whole.strip_suffix("data: [DONE]\n\n").unwrap();
    for text in [unmarked, unmarked.trim_end(), whole.trim_end()] {
        provider.then(stream([text.to_owned()]));
        assert_eq!(ask(&gateway, Chat).await.ok().text(), text);
    }
}

#[tokio::test]
async fn a_failure_before_any_content_is_retried_unseen() {
    let (gateway, provider) = start("").await;
    let failed = json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oh."}}});
    let errors = [
        (Chat, Chat.error(500, "server_error", "Oh.")),
        (Chat, json!({"error": {"code": 429, "message": "Slow down."}})),
        (Responses, failed),
        (Responses, json!({"type": "error", "code": "server_error", "message": "Oh."})),
        (Anthropic, Anthropic.error(529, "", "Overloaded")),
    ];
    for (at, (dialect, error)) in errors.into_iter().enumerate() {
        let (events, opening) = answer(dialect);
        let preamble = events[..opening - 1].concat();
        provider.then(stream([preamble.clone(), dialect.frame(&[error]).concat()]));
        provider.then(stream([preamble]).cut()).then(stream(events.clone()));
        let received = ask(&gateway, dialect).model(&format!("m{at}")).await;
        assert_eq!((received.text(), received.attempts()), (&*events.concat(), 3));
    }
}

#[tokio::test]
async fn an_opening_error_that_no_retry_can_cure_reaches_the_caller() {
    let (gateway, provider) = start("").await;
    provider.then(stream(Chat.frame(&[Chat.error(400, "invalid_prompt", "No.")])));
    let received = ask(&gateway, Chat).await;
    assert!(received.error().ends_with(" invalid_prompt"));
    assert_eq!(received.attempts(), 1);
}

#[tokio::test]
async fn a_reply_is_read_for_what_it_is_whatever_its_label() {
    let (gateway, provider) = start("").await;
    let (events, document) = (answer(Chat).0.concat(), saying(TEXT).document(Chat).to_string());
    let cases = [
        ("application/json", &events),
        ("text/plain", &events),
        ("text/event-stream; charset=utf-8", &format!("\u{feff}{events}")),
        ("text/event-stream", &document),
        ("application/json", &format!("\n\n\n{document}")),
    ];
    for (label, body) in cases {
        provider.then(plain(200, label, body.clone()));
        assert_eq!(ask(&gateway, Chat).await.text(), body, "{label}");
    }
    gateway.until_metric("tokens_total kind=output", 100).await;
}

#[tokio::test]
async fn silence_ends_a_stream_with_an_error() {
    let (gateway, provider) = start("idle_timeout = '100ms'").await;
    for dialect in Dialect::ALL {
        let ((events, opening), latch) = (answer(dialect), Latch::default());
        provider.then(stream([events[..opening].concat()]).held(1, &latch));
        assert_eq!(ask(&gateway, dialect).await.error(), "200 upstream_timeout");
        latch.until_abandoned().await;
    }
}

#[tokio::test]
async fn a_stream_that_keeps_talking_outlives_every_timeout() {
    let timeouts = "first_byte_timeout = '3s'\nidle_timeout = '3s'\nconnect_timeout = '3s'\nmax_wait = '3s'";
    let (gateway, provider) = start(&format!("{timeouts}\n[server]\nread_timeout = '3s'")).await;
    provider.always(|seen| {
        let pause = || Step::Wait(Box::pin(async { tokio::time::sleep(Duration::from_millis(50)).await }));
        let steps = seen.reply(&saying(&"twelve bytes".repeat(70))).steps;
        Reply::stream(steps.into_iter().flat_map(|step| [step, pause()]).collect())
    });
    let received = ask(&gateway, Chat).header("x-outrigger-timeout", "3").await.ok();
    assert_eq!(received.said(), "twelve bytes".repeat(70));
}

#[tokio::test]
async fn a_caller_who_leaves_cancels_the_stream() {
    let (gateway, provider) = start("").await;
    for dialect in Dialect::ALL {
        let ((events, opening), latch) = (answer(dialect), Latch::default());
        provider.then(stream(events).held(opening, &latch));
        drop(ask(&gateway, dialect).open().await.until("First words").await);
        latch.until_abandoned().await;
    }
}

#[tokio::test]
async fn a_caller_who_does_not_read_holds_the_upstream_back() {
    const MEBIBYTES: usize = 512;
    let (gateway, provider) = start("").await;
    let event = Bytes::from(answer(Chat).0[1].replace("First words", &"x".repeat(1 << 20)));
    let written = Arc::new(AtomicUsize::new(0));
    let count =
        |written: Arc<AtomicUsize>| Step::Wait(Box::pin(async move { _ = written.fetch_add(1, Ordering::Relaxed) }));
    provider.then(Reply::stream(
        (0..MEBIBYTES).flat_map(|_| [Step::Send(event.clone()), count(written.clone())]).collect(),
    ));
    let _unread = ask(&gateway, Chat).open().await;

    // Each of these calls gives the stream time to move on, if anything lets it.
    let (mut before, mut still_for) = (0, 0);
    while still_for < 30 {
        gateway.chat().await.ok();
        let now = written.load(Ordering::Relaxed);
        still_for = if std::mem::replace(&mut before, now) == now { still_for + 1 } else { 0 };
    }
    assert!(before < MEBIBYTES / 4, "{before} MiB were taken from the upstream");
}

#[tokio::test]
async fn an_endless_event_is_cut_off() {
    let (gateway, provider) = start("").await;
    let ((events, opening), latch) = (answer(Chat), Latch::default());
    let filler = std::iter::repeat_n(Bytes::from(vec![b'x'; 1 << 20]), 66);
    let pieces = [Bytes::from(events[..opening].concat() + "data: ")].into_iter().chain(filler);
    provider.then(stream(pieces).held(67, &latch));
    let received = ask(&gateway, Chat).await;
    assert_eq!((received.error().as_str(), received.said().as_str()), ("200 upstream_bad_response", "First words,"));
    latch.until_abandoned().await;
}

#[tokio::test]
async fn real_providers_habits_pass_untouched() {
    let (gateway, provider) = start("").await;
    let chunk = |delta, reason| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
    let (text, end) = (chunk(json!({"content": "Hi."}), Value::Null), chunk(json!({}), json!("stop")));
    let billed = |chunk: &Value| with(chunk, json!({"usage": {"prompt_tokens": 100, "completion_tokens": 20}}));
    let habits = [
        vec![json!({"choices": [], "prompt_filter_results": [], "usage": null}), text.clone(), billed(&end)],
        vec![billed(&text), end.clone(), json!({"choices": [{"content_filter_results": {}}]})],
        vec![with(&text, json!({"error": null})), end.clone(), billed(&chunk(json!({"content": ""}), Value::Null))],
        vec![chunk(json!({"reasoning_content": "Hm.", "tool_calls": []}), json!("")), billed(&text)],
        vec![billed(&chunk(json!({"content": "Hi.", "tool_calls": null}), json!("stop")))],
    ];
    for (at, habit) in habits.into_iter().enumerate() {
        let sent = Chat.frame(&habit);
        provider.then(stream(sent.clone()));
        assert_eq!(gateway.chat().model(&format!("m{at}")).streamed(true).await.text(), sent.concat());
    }
    gateway.until_metric("tokens_total kind=output", 100).await;
}

/// Some relays close a stream in good form when their own upstream has failed.
#[tokio::test]
async fn a_stream_of_nothing_but_its_end_marker_is_retried() {
    let (gateway, provider) = start("").await;
    for preamble in ["", &answer(Chat).0[0]] {
        provider.then(stream([format!("{preamble}data: [DONE]\n\n")]));
        assert_eq!(ask(&gateway, Chat).await.attempts(), 2);
    }
}

#[tokio::test]
async fn a_pool_key_that_an_error_event_quotes_is_hidden() {
    let (gateway, provider) = start("api_keys = ['upstream-key']").await;
    provider.then(stream([
        "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"}}]}\n\n",
        "data: {\"error\":{\"message\":\"upstream-key is spent\"}}\n\n",
    ]));
    assert_has(gateway.chat().streamed(true).await.text(), &["hi", "[redacted] is spent"]);
}

#[tokio::test]
async fn an_answer_that_its_end_shows_to_be_short_is_an_error_and_is_not_kept() {
    let (gateway, provider) = start("").await;
    for (dialect, normal, short) in [
        (Chat, "\"stop\"", "\"abort\""),
        (Chat, "\"stop\"", "\"insufficient_system_resource\""),
        (Chat, "\"stop\"", "null"),
        (Anthropic, "\"end_turn\"", "\"network_error\""),
        (Anthropic, "\"end_turn\"", "null"),
    ] {
        let request = ask(&gateway, dialect).keyed(&format!("{dialect:?}{short}"));
        provider.then(stream([answer(dialect).0.concat().replace(normal, short)]));
        let received = request.clone().await;
        assert_eq!((received.said().as_str(), received.error().as_str()), (TEXT, "200 upstream_bad_response"));
        assert_lacks(received.text(), &["[DONE]", "message_stop"]);
        assert!(!request.await.ok().is_replay());
    }
}

#[tokio::test]
async fn a_compressed_stream_is_read_like_any_other() {
    use std::io::Write;
    let (gateway, provider) = start("").await;
    let (events, opening) = answer(Chat);
    for (sent, error) in [(events.concat(), "200 "), (events[..opening].concat(), "200 upstream_bad_response")] {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(sent.as_bytes()).unwrap();
        for (name, bytes) in [("gzip", gzip.finish().unwrap()), ("zstd", zstd::encode_all(sent.as_bytes(), 1).unwrap())]
        {
            provider.then(stream(bytes.chunks(7).map(Bytes::copy_from_slice)).header("content-encoding", name));
            let received = ask(&gateway, Chat).await;
            assert_eq!((received.error().as_str(), received.header("content-encoding")), (error, ""));
            assert!(received.text().starts_with(&sent));
        }
    }
}

#[tokio::test]
async fn blank_lines_before_a_whole_reply_reach_the_caller_and_the_reply_is_still_retried() {
    let (gateway, provider) = start("").await;
    let latch = Latch::default();
    let steps = vec![Step::Send("\n".into()), Step::Send("{\"choices\":[]}".into())];
    provider.then(Reply::new(200, "application/json", steps).held(1, &latch));
    let open = gateway.chat().header("x-stainless-read-timeout", "4").open().await.until("\n").await;
    latch.open();
    assert_eq!(open.finish().await.ok().said(), "Completion 2.");
}
