//! What only Redis does: shared limits, outages, passwords and TLS.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::time::Instant;

use super::redis_server::RedisServer;
use super::{REQUEST, key, refusal, replayed, this_test_again, win};
use crate::cost::{Budget, BudgetError, By, Entry, Event, Ledger, Query, Rules, Spender};
use crate::store::testing::{reply, settings};
use crate::store::{Append, Claim, Location, Log, LogEntry, Owner, Owners, Pace, Paced, Store, StoreError};
use crate::units::{Money, Usage};

async fn open(location: Location) -> Store {
    Store::open(&settings(location)).await.unwrap()
}

async fn two_replicas(server: &RedisServer) -> [Store; 2] {
    let replicas = [open(server.location()).await, open(server.location()).await];
    for replica in &replicas {
        eventually(async || replica.pace(unlimited()).await.is_some()).await;
    }
    replicas
}

async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..1_500 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the condition never held");
}

fn unlimited() -> Pace {
    Pace { key: [0; 16], model: "m".into(), per_second: None, burst: 1, tpm: None, tokens: 0, max_wait: Duration::MAX }
}

/// The wait in multiples of `unit` seconds, coarse enough to hide the test's own running time.
async fn wait(store: &Store, ask: Pace, unit: f64) -> Result<u64, u64> {
    let round = |wait: Duration| (wait.as_secs_f64() / unit).round() as u64;
    match store.pace(ask).await.unwrap() {
        Paced::Go { after } => Ok(round(after)),
        Paced::TooLong { wait } => Err(round(wait)),
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn replicas_share_one_rate() {
    let server = RedisServer::start(&[]);
    let replicas = two_replicas(&server).await;
    let ask = Pace { per_second: Some(0.01), burst: 3, max_wait: Duration::from_secs(250), ..unlimited() };
    for (replica, expected) in replicas.iter().cycle().zip([Ok(0), Ok(0), Ok(0), Ok(1), Ok(2), Err(3), Err(3)]) {
        assert_eq!(wait(replica, ask.clone(), 100.0).await, expected);
    }
    assert_eq!(wait(&replicas[0], Pace { key: [1; 16], ..ask }, 100.0).await, Ok(0));
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn replicas_share_tokens_and_get_back_what_was_not_used() {
    let server = RedisServer::start(&[]);
    let [first, second] = two_replicas(&server).await;
    let ask = |tokens, seconds| Pace { tpm: Some(600), tokens, max_wait: Duration::from_secs(seconds), ..unlimited() };
    assert_eq!(wait(&first, ask(1_200, 0), 30.0).await, Ok(0), "more than the bucket holds goes when it is full");
    assert_eq!(wait(&second, ask(300, 60), 30.0).await, Err(3));
    first.settle_tokens([0; 16], 1_200, 300);
    eventually(async || wait(&second, ask(300, 0), 30.0).await == Ok(0)).await;
    assert_eq!(wait(&first, ask(300, 60), 30.0).await, Ok(1));
    first.settle_tokens([0; 16], 300, u64::MAX);
    eventually(async || wait(&second, ask(600, 0), 86_400.0).await == Err(7)).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn a_pause_holds_one_model_on_every_replica_and_ends_without_a_rush() {
    let server = RedisServer::start(&[]);
    let [first, second] = two_replicas(&server).await;
    first.share_pause([0; 16], "m", Duration::from_secs(1_000));
    first.share_pause([0; 16], "m", Duration::from_secs(1));
    eventually(async || wait(&second, unlimited(), 100.0).await == Ok(10)).await;
    let ask = Pace { per_second: Some(0.01), ..unlimited() };
    assert_eq!(wait(&second, ask.clone(), 100.0).await, Ok(10));
    assert_eq!(wait(&first, ask.clone(), 100.0).await, Ok(11));
    assert_eq!(wait(&first, Pace { model: "other".into(), ..ask }, 100.0).await, Ok(2));
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn an_outage_refuses_keys_and_budgets_and_loses_no_entry() {
    let mut server = RedisServer::start(&[]);
    server.kill();
    let store = open(server.location()).await;
    let budget = Budget { daily: Money::from_usd(100.0), monthly: None, ..Budget::default() };
    let ledger = Ledger::start(store.clone(), Rules { agents: [("a".into(), budget)].into(), ..Rules::default() });
    let event = Event::Call { usage: Usage::default(), cost: Money::from_usd(1.0) };
    for (round, is_frozen) in (1..).zip([false, true, false]) {
        ledger.record(Entry { agent: "a", client: None, model: "m", event });
        let (flushed, error, paced) = tokio::join!(ledger.flush(), refusal(&store, round), store.pace(unlimited()));
        assert!(flushed.is_err() && paced.is_none());
        assert!(error.to_string().contains(&format!("Redis at 127.0.0.1:{} is unavailable", server.port)), "{error}");
        assert!(matches!(
            ledger.reserve(Spender::agent("a"), Money::default(), Instant::now()).await,
            Err(BudgetError::Store(_))
        ));

        // A frozen server still has the posting in its socket, and applies it on waking.
        if is_frozen {
            server.signal(Signal::CONT)
        } else {
            server.restart()
        }
        eventually(async || store.claim(key(round), REQUEST).await.is_ok() && ledger.flush().await.is_ok()).await;
        assert!(store.pace(unlimited()).await.is_some());
        let report = ledger.report(&Query { by: By::Agent.into(), from: None, to: None }).await.unwrap();
        assert_eq!(report.rows[0].requests, round);
        if round == 1 { server.signal(Signal::STOP) } else { server.kill() }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn a_closed_connection_or_a_flushed_script_goes_unnoticed() {
    let server = RedisServer::start(&[]);
    let [first, second] = two_replicas(&server).await;
    let lease = win(&first, 0).await;
    server.command::<()>(&["SCRIPT", "FLUSH"]);
    server.command::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    lease.commit(reply(b"kept")).await.unwrap();
    assert_eq!(replayed(&second, 0).await, reply(b"kept"));
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn a_server_out_of_memory_refuses_new_keys_but_keeps_what_is_paid_for() {
    let server = RedisServer::start(&[]);
    let [first, second] = two_replicas(&server).await;
    let lease = win(&first, 0).await;
    server.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let message = refusal(&first, 1).await.to_string();
    assert!(message.contains("raise its `maxmemory`"), "{message}");
    lease.commit(reply(b"paid for")).await.unwrap();
    assert_eq!(replayed(&second, 0).await, reply(b"paid for"));
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn while_it_recovers_no_caller_is_taken_for_an_owner_and_no_owner_is_lost() {
    let server = RedisServer::start(&[]);
    let [first, second] = two_replicas(&server).await.map(|store| Owners::new(&store));
    server.command::<()>(&["SET", "{outrigger}:recovering", "1", "PX", "1000"]);
    assert_eq!(first.record(&["resp_new".into()], key(1)).await, 1);
    assert_eq!(second.of("resp_unknown", key(2)).await.unwrap(), Owner::Unknown);
    eventually(async || second.of("resp_new", key(2)).await.unwrap() == Owner::Another).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn history_is_pruned_out_of_memory_and_goes_on_after_a_log_is_deleted() {
    let server = RedisServer::start(&[]);
    let [store, _] = two_replicas(&server).await;
    let append = async |at, oldest| {
        let entries = vec![LogEntry { at, text: format!("entry {at}") }];
        store.append_history(Arc::new(Append { log: Log::Failed, entries, oldest, max_bytes: 10 })).await.unwrap();
        server.command::<Vec<String>>(&["ZRANGE", "{outrigger}:history:failed", "0", "-1"])
    };
    append(1, 0).await;
    server.command::<()>(&["DEL", "{outrigger}:history:failed"]);
    assert_eq!(append(2, 0).await, ["entry 2"]);
    server.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_eq!(append(3, 3).await, ["entry 3"]);
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn a_newer_format_is_refused_by_name() {
    let server = RedisServer::start(&[]);
    let [store, _] = two_replicas(&server).await;
    assert_eq!(server.command::<String>(&["GETSET", "{outrigger}:format", "7"]), "2");
    let is_newer = |error| matches!(error, Some(StoreError::NewerFormat { found: 7, .. }));
    eventually(async || is_newer(store.claim(key(0), REQUEST).await.err())).await;
    eventually(async || is_newer(Store::open(&settings(server.location())).await.err())).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn passwords_are_used_and_never_shown() {
    let server = RedisServer::start(&[
        "--requirepass",
        "p@ss/word",
        "--user",
        "gateway",
        "on",
        ">secret",
        "~{outrigger}:*",
        "+@all",
        "-@dangerous",
    ]);
    let location = |login| Location::Redis(format!("redis://{login}127.0.0.1:{}/2", server.port));
    win(&open(location(":p%40ss%2Fword@")).await, 0).await.commit(reply(b"in")).await.unwrap();
    assert_eq!(replayed(&open(location("gateway:secret@")).await, 0).await, reply(b"in"));
    for login in [":hunter2@", ""] {
        let message = refusal(&open(location(login)).await, 0).await.to_string();
        assert!(message.contains("check the user and password") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn tls_needs_a_trusted_certificate() {
    if let Ok(url) = std::env::var("TRUSTED_REDIS") {
        return win(&open(Location::Redis(url)).await, 0).await.commit(reply(b"over TLS")).await.unwrap();
    }
    let directory = TempDir::new().unwrap();
    let [certificate, private] =
        ["certificate.pem", "key.pem"].map(|name| directory.path().join(name).display().to_string());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl")
        .args(request.split_whitespace())
        .args(["-out", &certificate, "-keyout", &private])
        .output();
    assert!(made.expect("install openssl").status.success());
    let options = [
        "--port",
        "0",
        "--tls-port",
        "PORT",
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &private,
    ];
    let server = RedisServer::start(&options);
    let url = format!("rediss://127.0.0.1:{}", server.port);

    let message = refusal(&open(Location::Redis(url.clone())).await, 0).await.to_string();
    assert!(message.contains("SSL_CERT_FILE"), "{message}");
    // The trusted roots are read once in a process, from its environment.
    let trusting = this_test_again().env("TRUSTED_REDIS", url).env("SSL_CERT_FILE", certificate).output().unwrap();
    assert!(String::from_utf8_lossy(&trusting.stdout).contains("1 passed"), "{trusting:?}");
}

const FORGETFUL: [&str; 2] = ["--appendonly", "no"];

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn a_restart_that_forgets_everything_gives_each_key_one_answer() {
    let mut server = RedisServer::start(&FORGETFUL);
    let [first, second] = two_replicas(&server).await;
    win(&first, 0).await.commit(reply(b"before")).await.unwrap();
    let (during, after) = (win(&first, 1).await, win(&first, 2).await);
    server.kill();
    assert!(during.commit(reply(b"during")).await.is_err());
    server.restart();

    let answer = async |number| loop {
        match second.claim(key(number), REQUEST).await {
            Ok(Claim::Stored(reply)) => return Some(reply.body.clone()),
            Ok(_) => return None,
            Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    };
    let finish = async {
        // A new key is granted only once the recovery is over.
        assert_eq!(answer(3).await, None);
        after.commit(reply(b"after")).await.unwrap();
    };
    let (answers, ()) = tokio::join!(futures_util::future::join_all([0, 1, 2].map(answer)), finish);
    assert_eq!(answers, ["before", "during", "after"].map(|body| Some(body.into())));
    assert!(first.0.leases.lock().is_empty());
}

#[tokio::test]
#[ignore = "needs redis-server; run by tests/interop/run"]
async fn a_restart_that_forgets_everything_resets_no_budget() {
    let mut server = RedisServer::start(&FORGETFUL);
    let budget = Budget { daily: Money::from_usd(100.0), monthly: None, ..Budget::default() };
    let rules = Rules { agents: [("a".into(), budget)].into(), ..Rules::default() };
    let ledgers = two_replicas(&server).await.map(|store| Ledger::start(store, rules.clone()));
    let event = Event::Call { usage: Usage::default(), cost: Money::from_usd(1.0) };
    for ledger in &ledgers {
        ledger.budgets().await.unwrap();
        ledger.record(Entry { agent: "a", client: None, model: "m", event });
        ledger.flush().await.unwrap();
    }
    server.restart();
    for ledger in ledgers.iter().rev() {
        eventually(async || ledger.budgets().await.is_ok()).await;
        assert_eq!(ledger.budgets().await.unwrap()[0].spent_usd.to_string(), "2");
    }
}
