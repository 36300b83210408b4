use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{REQUEST, key, refusal, replayed, win};
use crate::store::backend::{ClaimAttempt, ClaimOutcome};
use crate::store::testing::{SimulatedTime, open_at, reply, settings};
use crate::store::{Location, Settings, Store, new_token};

async fn memory(settings: Settings) -> Store {
    open_at(&settings, &SimulatedTime::at("2030-01-15T12:00Z")).await
}

#[tokio::test(start_paused = true)]
async fn a_slow_live_call_keeps_its_key() {
    let store = memory(settings(Location::Memory)).await;
    let lease = win(&store, 0).await;
    assert!(timeout(Duration::from_secs(900), store.claim(key(0), REQUEST)).await.is_err());
    lease.commit(reply(b"at last")).await.unwrap();
    assert_eq!(replayed(&store, 0).await, reply(b"at last"));
    assert!(store.0.leases.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_dead_process_loses_its_key_within_ten_seconds() {
    let store = memory(settings(Location::Memory)).await;
    let dead = ClaimAttempt { key: key(0), fingerprint: REQUEST, token: new_token() };
    assert!(matches!(store.0.replies.claim(dead, u64::MAX).await, Ok(ClaimOutcome::Won)));
    assert!(timeout(Duration::from_secs(10), win(&store, 0)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_is_bounded_by_max_memory() {
    let store =
        memory(Settings { max_memory: 1_000, ttl: Duration::from_secs(60), ..settings(Location::Memory) }).await;
    win(&store, 0).await.commit(reply(&[0; 1_000])).await.unwrap();
    assert!(refusal(&store, 1).await.to_string().contains("idempotency.max_memory"));
    sleep(Duration::from_secs(60)).await;
    win(&store, 1).await;
}

#[tokio::test]
async fn a_password_is_never_printed() {
    for url in ["redis://user:hunter2@127.0.0.1:1/x", "redis://:hunter2/a@host", "http://:hunter2@host", "hunter2"] {
        let settings = settings(Location::Redis(url.into()));
        let error = Store::open(&settings).await.err().unwrap();
        assert!(error.to_string().contains("store.url"));
        assert!(!format!("{error} {error:?} {settings:?}").contains("hunter2"), "{url}");
    }
    assert_eq!(Location::Redis("rediss://user:hunter2@host:7/1".into()).to_string(), "Redis at host:7");
}
