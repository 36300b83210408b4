use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderMap, StatusCode};
use tokio::time::sleep;

use super::*;
use crate::call::{Reply, Stage};
use crate::layers::testing::{call, drain, mock};

const REQUEST: &str = r#"{"messages":[],"tools":[{"function":{"name":"f","parameters":{"required":["a"]}}}]}"#;
const CALL: &str = r#"{"tool_calls":[{"index":0,"id":"a","function":{"name":"f","arguments":"{}"}}]}"#;

/// Answers with an invalid call, and never answers again.
struct Stalling {
    is_streamed: bool,
    has_answered: AtomicBool,
}

/// Gives an event every second.
struct Events(std::vec::IntoIter<String>);

impl Stage for Events {
    async fn next(&mut self) -> Chunk {
        sleep(Duration::from_secs(1)).await;
        self.0.next().map_or(Chunk::End(End::Complete), |event| Chunk::Data(event.into()))
    }

    fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        progress.calls_tool = true;
        progress
    }
}

fn events() -> Vec<String> {
    let mut events = vec![": busy\n\n".to_owned(); 8];
    events[0] = format!("data: {{\"choices\":[{{\"delta\":{CALL}}}]}}\n\n");
    events
}

impl Stalling {
    async fn call(self: Arc<Self>, _: Call) -> Outcome {
        if self.has_answered.swap(true, Ordering::Relaxed) {
            return std::future::pending().await;
        }
        let whole = format!(r#"{{"choices":[{{"message":{CALL}}}]}}"#);
        let mut reply = Reply::whole(StatusCode::OK, HeaderMap::new(), whole.into());
        if self.is_streamed {
            reply.body = Body::Flow(Flow::staged(Events(events().into_iter()), true));
        }
        Ok(reply)
    }
}

async fn guarded(is_streamed: bool, timeout: Option<u64>) -> Reply {
    let next = mock(&Arc::new(Stalling { is_streamed, has_answered: AtomicBool::new(false) }), Stalling::call);
    let guard = ToolGuard::new(GuardMode::Reask, Arc::new(Telemetry::new().unwrap()), next);
    guard.call(call(REQUEST, timeout.map(Duration::from_secs))).await.ok().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_second_ask_ends_before_the_caller_gives_up() {
    for (timeout, waited) in [(Some(5), 4), (Some(20), 18), (Some(600), 30), (None, 30)] {
        let start = Instant::now();
        let reply = guarded(false, timeout).await;
        assert_eq!(reply.headers["x-outrigger-tool-guard"], "failed");
        assert_eq!(start.elapsed().as_secs(), waited);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_stream_is_no_more_silent_than_its_upstream() {
    for (timeout, ends_at) in [(None, 31), (Some(2), 31), (Some(20), 18)] {
        let start = Instant::now();
        let Body::Flow(flow) = guarded(true, timeout).await.body else { panic!("not a stream") };
        let (chunks, end) = drain(flow, start).await;
        assert!(chunks[0].0 == 1 && chunks.windows(2).all(|pair| pair[1].0 - pair[0].0 <= 1), "{chunks:?}");
        assert_eq!((chunks.last().unwrap(), end), (&(ends_at, events().concat()), End::Complete));
    }
}
