//! An SDK's retries of a call that is slow or hangs, on a paused clock.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::*;
use crate::layers::testing::{answer, mock, sdk_call};

const TIMEOUT: Duration = Duration::from_secs(10);
const HANGS: u64 = 100_000;

/// Answers each call after its number of seconds, and notes whether it was told of an earlier hang.
struct Delays(Vec<u64>, Mutex<Vec<bool>>);

impl Delays {
    async fn call(self: Arc<Self>, call: Call) -> Outcome {
        self.1.lock().push(call.is_hedge());
        call.trace().record().under_way += 1;
        let seconds = self.0[self.1.lock().len() - 1];
        sleep(Duration::from_secs(seconds)).await;
        answer()
    }
}

async fn layer(delays: &[u64]) -> (Idempotency, Arc<Delays>) {
    let config = config::from_text("[store]\nurl = 'memory'", None, Some("http://127.0.0.1:9".into())).unwrap();
    let store = Store::open(&config.store).await.unwrap();
    let (ledger, telemetry) = (Ledger::start(store.clone(), config.spending.clone()), Telemetry::new().unwrap());
    let calls = Arc::new(Calls::new(store, ledger, Arc::new(telemetry), Buffers::default(), TaskTracker::new()));
    let upstream = Arc::new(Delays(delays.into(), Mutex::default()));
    (Idempotency::new(&config, &calls, mock(&upstream, Delays::call)), upstream)
}

/// Makes an SDK's three attempts. Gives the one that was answered, and which upstream calls were hedges.
async fn sdk(body: &str, key: Option<&'static str>, delays: &[u64]) -> (Option<u32>, Vec<bool>) {
    let (layer, upstream) = layer(delays).await;
    let mut answered = None;
    for retries in 0..3 {
        let mut call = sdk_call(body, Some(TIMEOUT), retries);
        let key = key.map(|key| (http::HeaderName::from_static("idempotency-key"), key.into()));
        call.request_mut().idempotency_key = key;
        if let Ok(Ok(_)) = timeout(TIMEOUT, layer.call(call)).await {
            answered = Some(retries);
            break;
        }
        sleep(Duration::from_millis(500)).await;
    }
    (answered, upstream.1.lock().clone())
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_is_paid_for_once() {
    assert_eq!(sdk("{}", None, &[18]).await, (Some(1), vec![false]));
    assert_eq!(sdk("{}", Some("k"), &[18]).await, (Some(1), vec![false]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_costs_the_sdk_no_answer() {
    for key in [None, Some("k")] {
        assert_eq!(sdk("{}", key, &[HANGS, 1]).await, (Some(1), vec![false, true]));
        assert_eq!(sdk("{}", key, &[HANGS, 9, HANGS]).await.0, Some(2));
        assert_eq!(sdk("{}", key, &[HANGS, HANGS, 9]).await.0, Some(2));
    }
}

#[tokio::test(start_paused = true)]
async fn the_retry_of_a_stream_that_hung_is_sent_at_once_and_marked() {
    assert_eq!(sdk(r#"{"stream":true}"#, None, &[HANGS, 9]).await, (Some(1), vec![false, true]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_stores_something_is_never_sent_beside_itself() {
    for key in [None, Some("k")] {
        assert_eq!(sdk(r#"{"background":true}"#, key, &[25]).await, (Some(2), vec![false]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_cancels_twice_is_no_sign_of_a_hang() {
    let (layer, upstream) = layer(&[8]).await;
    for _ in 0..2 {
        assert!(timeout(Duration::from_secs(1), layer.call(sdk_call("{}", Some(TIMEOUT), 0))).await.is_err());
        sleep(Duration::from_millis(500)).await;
    }
    assert!(layer.call(sdk_call("{}", Some(TIMEOUT), 0)).await.is_ok());
    assert_eq!(*upstream.1.lock(), [false]);
}
