//! When a stream commits, times out and is held, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::{Attempt, reading};
use crate::call::{Body, Buffers, Call, End, Outcome};
use crate::config::GuardMode;
use crate::dialect::fault::Fault;
use crate::layers::support::async_layer::{Next, service};
use crate::layers::testing::{call, drain, mock};
use crate::layers::tool_guard::ToolGuard;
use crate::telemetry::Telemetry;

const ROLE: &str = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n";
const TEXT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"}}]}\n\n";
const CALL: &str = "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"index\":0,\"id\":\"a\",\"function\":{\"name\":\"f\",\"arguments\":\"{}\"}}]}}]}\n\n";
const STOP: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
const ERROR: &str = "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n";

/// An upstream in memory that sends each text at its second, and hangs up after the last.
struct Timed(Vec<(u64, &'static str)>);

impl Timed {
    fn next(self) -> Next {
        mock(&Arc::new(self), Self::call)
    }

    async fn call(self: Arc<Self>, call: Call) -> Outcome {
        let ((near, mut far), start, texts) = (tokio::io::duplex(4096), Instant::now(), self.0.clone());
        tokio::spawn(async move {
            far.read_u8().await?;
            far.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").await?;
            for (second, text) in texts {
                sleep_until(start + Duration::from_secs(second)).await;
                far.write_all(text.as_bytes()).await?;
            }
            std::io::Result::Ok(())
        });
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
        tokio::spawn(connection);
        let response = sender.send_request(http::Request::new(Empty::<Bytes>::new())).await.unwrap();
        let attempt = Attempt { call, hides_usage: false, is_sent: Arc::default() };
        reading::read(&attempt, response.map(Into::into), start + Duration::from_secs(600), &Buffers::default()).await
    }
}

async fn stream(next: Next) -> Result<(u64, Vec<(u64, String)>, End), Fault> {
    let start = Instant::now();
    let reply =
        next.run(call(r#"{"stream":true}"#, Some(Duration::from_secs(600)))).await.map_err(|failure| failure.fault)?;
    let (committed_at, Body::Flow(flow)) = (start.elapsed().as_secs(), reply.body) else { panic!("not a stream") };
    let (chunks, end) = drain(flow, start).await;
    Ok((committed_at, chunks, end))
}

fn guarded(upstream: Timed) -> Next {
    let guard = ToolGuard::new(GuardMode::Reask, Arc::new(Telemetry::new().unwrap()), upstream.next());
    Next::new(service(guard, ToolGuard::call))
}

#[tokio::test(start_paused = true)]
async fn an_error_is_a_failed_attempt_until_the_stream_commits() {
    assert_eq!(stream(Timed(vec![(0, ROLE), (14, ERROR)]).next()).await, Err(Fault::Overloaded));
    let late = stream(Timed(vec![(0, ROLE), (16, ERROR)]).next()).await;
    assert_eq!(late, Ok((15, vec![(15, ROLE.into()), (16, ERROR.into())], End::Failed)));
}

#[tokio::test(start_paused = true)]
async fn the_first_content_commits_and_only_silence_times_out() {
    let slow =
        Timed([(0, ROLE)].into_iter().chain((0..20).map(|n| (2 + 599 * n, TEXT))).chain([(11_400, STOP)]).collect());
    let (committed_at, chunks, end) = stream(slow.next()).await.unwrap();
    assert_eq!((committed_at, &chunks[0], chunks.len(), end), (2, &(2, [ROLE, TEXT].concat()), 21, End::Complete));

    let (_, chunks, end) = stream(Timed(vec![(0, TEXT), (1, "data: {\"cho"), (700, STOP)]).next()).await.unwrap();
    assert_eq!((chunks.len(), chunks[1].0, end), (2, 601, End::Failed));
    assert!(chunks[1].1.starts_with("data: {\"error\"") && chunks[1].1.contains("idle_timeout"), "{chunks:?}");
}

#[tokio::test(start_paused = true)]
async fn keep_alives_reach_the_caller_within_its_timeout() {
    for comment in [": busy\n\n", ": busy\n", "\n"] {
        for (timeout, first_at) in [(Some(Duration::from_secs(5)), 2), (None, 4)] {
            let (start, texts) = (Instant::now(), vec![(0, comment), (6, comment), (7, TEXT), (7, STOP)]);
            let reply = Timed(texts).next().run(call(r#"{"stream":true}"#, timeout)).await.ok().unwrap();
            let Body::Flow(flow) = reply.body else { panic!("not a stream") };
            assert_eq!(drain(flow, start).await.0[..2], [(first_at, comment.into()), (6, comment.into())]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_waits_longer_than_the_default_timeout_is_not_cut_off() {
    let patient = call(r#"{"stream":true}"#, Some(Duration::from_secs(3600)));
    let reply = Timed(vec![(0, TEXT), (3000, STOP)]).next().run(patient).await.ok().unwrap();
    let Body::Flow(flow) = reply.body else { panic!("not a stream") };
    assert_eq!(drain(flow, Instant::now()).await.1, End::Complete);
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_is_held_with_keep_alives_while_text_flows() {
    let (_, chunks, end) = stream(guarded(Timed(vec![(0, TEXT), (1, CALL), (2, TEXT), (9, STOP)]))).await.unwrap();
    let (alive, held) = (": keep-alive\n", [CALL, STOP].concat());
    let expected =
        [(0, TEXT), (1, alive), (2, TEXT), (7, alive), (9, alive), (9, &held)].map(|(at, text)| (at, text.to_owned()));
    assert_eq!((&chunks[..], end), (&expected[..], End::Complete));
}

#[tokio::test(start_paused = true)]
async fn a_tool_call_is_held_for_thirty_seconds_at_most() {
    let (_, mut chunks, _) = stream(guarded(Timed(vec![(1, CALL), (50, STOP)]))).await.unwrap();
    chunks.retain(|(_, chunk)| !chunk.starts_with(':'));
    assert_eq!(chunks, [(31, CALL.into()), (50, STOP.into())]);
}
