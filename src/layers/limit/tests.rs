use parking_lot::Mutex;

use super::*;
use crate::layers::testing::{answer, below, call, refusal};
use crate::upstream::Upstream;

/// The key that each attempt used, and its second.
type Attempts = Arc<Mutex<Vec<(Option<usize>, u64)>>>;

async fn limit(settings: &str, respond: fn(&Call) -> Outcome) -> (Limit, Call, Attempts) {
    let text = format!("store.url = 'memory'\n[upstreams.main]\nurl = 'http://127.0.0.1:9'\n{settings}");
    let mut config = crate::config::from_text(&text, None, None).unwrap();
    let (attempts, start) = (Attempts::default(), Instant::now());
    let log = attempts.clone();
    let next = below(move |call: Call| {
        log.lock().push((call.target.key, start.elapsed().as_secs()));
        std::future::ready(respond(&call))
    });
    let call = call("{}", None);
    let upstream = Arc::new(Upstream::new(config.upstreams.remove(0), None));
    let call = call.with_target(Target::new(upstream, call.target.endpoint.clone()));
    let store = Store::open(&config.store).await.unwrap();
    (Limit { store, telemetry: Arc::new(Telemetry::new().unwrap()), next }, call, attempts)
}

fn within(seconds: u64, call: &Call) -> Admission {
    Admission { call: call.clone(), deadline: Instant::now() + Duration::from_secs(seconds) }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_upstream_is_left_alone_for_as_long_as_it_asks() {
    let (limit, call, attempts) = limit("", |_| refusal(429, Some(5))).await;
    assert_eq!(limit.call(within(60, &call)).await.err().unwrap().fault, Fault::Throttled);
    assert_eq!(limit.call(within(2, &call)).await.err().unwrap().label(), "queue_timeout");
    assert_eq!(limit.call(within(60, &call)).await.err().unwrap().fault, Fault::Throttled);
    assert_eq!(*attempts.lock(), [(None, 0), (None, 5)]);
    assert!(call.trace().record().queued >= Duration::from_secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_revoked_key_is_passed_over_and_then_left_out() {
    let respond = |call: &Call| if call.target.key == Some(1) { answer() } else { refusal(401, None) };
    let (limit, call, attempts) = limit("api_keys = ['a', 'b', 'c']", respond).await;
    for _ in 0..10 {
        assert!(limit.call(within(60, &call)).await.is_ok());
    }
    assert!(attempts.lock().len() <= 12, "{:?}", attempts.lock());
}

#[tokio::test(start_paused = true)]
async fn each_key_is_tried_once_and_then_the_refusal_is_the_callers() {
    let (limit, call, attempts) = limit("api_keys = ['a', 'b']", |_| refusal(401, None)).await;
    assert_eq!(limit.call(within(60, &call)).await.err().unwrap().fault, Fault::BadKey);
    attempts.lock().sort();
    assert_eq!(*attempts.lock(), [(Some(0), 0), (Some(1), 0)]);
}
