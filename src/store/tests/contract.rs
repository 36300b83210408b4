//! What every store must do. Each case runs against memory, SQLite and Redis.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::TempDir;

use super::redis_server::RedisServer;
use super::{OTHER_REQUEST, REQUEST, key, refusal, replayed, win};
use crate::cost::{Budget, Ledger, Rules, Spender};
use crate::store::backend::{ClaimAttempt, ClaimOutcome};
use crate::store::handle::Inner;
use crate::store::record::Record;
use crate::store::testing::{SimulatedTime, open_at, reply, settings};
use crate::store::*;
use crate::units::Money;

macro_rules! contract {
    ($($case:ident),* $(,)?) => {
        mod memory {
            $(#[tokio::test]
            async fn $case() {
                super::$case(super::Site::new(super::Location::Memory, None, None)).await;
            })*
        }
        mod sqlite {
            $(#[tokio::test]
            async fn $case() {
                let directory = super::TempDir::new().unwrap();
                super::$case(super::Site::new(super::Location::Sqlite(directory.path().into()), Some(directory), None)).await;
            })*
        }
        mod redis {
            $(#[tokio::test]
            #[ignore = "needs redis-server; run by tests/interop/run"]
            async fn $case() {
                let server = super::RedisServer::start(&[]);
                super::$case(super::Site::new(server.location(), None, Some(server))).await;
            })*
        }
    };
}

contract!(
    a_reply_is_replayed_whole_to_the_same_request_only,
    one_of_many_claims_wins_and_the_rest_get_its_reply,
    a_released_or_dropped_lease_frees_its_key,
    leases_and_holds_lapse_unless_renewed,
    the_first_reply_under_a_key_stays,
    a_full_store_refuses_new_keys_until_replies_expire,
    a_posting_counts_once,
    usage_is_read_by_range_in_whole_hours,
    counts_saturate,
    documents_are_their_owners_alone_and_bounded_in_number,
    history_is_searched_newest_first_and_bounded_in_age_and_size,
    parallel_calls_in_two_processes_stop_at_the_budget,
    the_longest_wait_in_another_process_is_seen,
);

/// One storage location, which several processes open.
struct Site {
    settings: Settings,
    time: Arc<SimulatedTime>,
    server: Option<RedisServer>,
    _directory: Option<TempDir>,
}

impl Site {
    fn new(location: Location, directory: Option<TempDir>, server: Option<RedisServer>) -> Self {
        Self {
            settings: settings(location),
            time: SimulatedTime::at("2030-01-15T12:00Z"),
            server,
            _directory: directory,
        }
    }

    async fn two_processes(&self) -> [Store; 2] {
        let first = open_at(&self.settings, &self.time).await;
        let mut second = Inner::open(&self.settings, first.clock().clone()).await.unwrap();
        if self.settings.location == Location::Memory {
            (second.replies, second.ledger) = (first.0.replies.clone(), first.0.ledger.clone());
            (second.documents, second.history) = (first.0.documents.clone(), first.0.history.clone());
        }
        [first, Store::start(second)]
    }

    /// Redis uses its own clock, so the test must really sleep.
    async fn pass(&self, seconds: u64) {
        match self.server {
            Some(_) => tokio::time::sleep(Duration::from_secs(seconds)).await,
            None => self.time.skip(Duration::from_secs(seconds)),
        }
    }
}

fn ticket(number: u64) -> ClaimAttempt {
    ClaimAttempt { key: key(number), fingerprint: REQUEST, token: new_token() }
}

fn row(hour: i64, agent: &str, requests: u64) -> UsageRow {
    let names = Names { agent: agent.into(), client: String::new(), model: "模型:\"\0".into() };
    UsageRow { hour, names: Arc::new(names), counts: Counts { requests, ..Counts::default() } }
}

fn posting(writer: &str, sequence: i64, rows: Vec<UsageRow>, spent: u64, held: u64) -> Option<Arc<Posting>> {
    let spend = vec![Spend { period: "day".into(), account: "a".into(), amount: spent }];
    Some(Arc::new(Posting { writer: writer.into(), sequence, rows, spend, holds: Some([("a".into(), held)].into()) }))
}

fn watch(writer: &str) -> Arc<Watch> {
    Arc::new(Watch { writer: writer.into(), periods: ["day".into(), "month".into()], accounts: vec!["a".into()] })
}

async fn a_reply_is_replayed_whole_to_the_same_request_only(site: Site) {
    let [first, second] = site.two_processes().await;
    let large: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    for (number, body) in (0..).zip([&b""[..], b"data: \xff\x00\r\n\r\n", &large]) {
        let lease = win(&first, number).await;
        assert!(matches!(second.claim(key(number), OTHER_REQUEST).await, Ok(Claim::Conflict)));
        lease.commit(reply(body)).await.unwrap();
        for store in [&first, &second, &second] {
            assert!(matches!(store.claim(key(number), OTHER_REQUEST).await, Ok(Claim::Conflict)));
            assert_eq!(replayed(store, number).await, reply(body));
        }
    }
}

async fn one_of_many_claims_wins_and_the_rest_get_its_reply(site: Site) {
    let stores = site.two_processes().await;
    let wins =
        join_all(stores.iter().cycle().take(50).map(async |store| match store.claim(key(0), REQUEST).await.unwrap() {
            Claim::Won(lease) => {
                tokio::time::sleep(Duration::from_millis(20)).await;
                lease.commit(reply(b"once")).await.unwrap();
                1
            }
            Claim::Stored(stored) if *stored == reply(b"once") => 0,
            _ => panic!("a claim got the wrong answer"),
        }));
    assert_eq!(wins.await.iter().sum::<u32>(), 1);
}

async fn a_released_or_dropped_lease_frees_its_key(site: Site) {
    let [first, second] = site.two_processes().await;
    win(&first, 0).await.release().await;
    assert!(matches!(second.claim(key(0), OTHER_REQUEST).await, Ok(Claim::Won(_))));

    drop(win(&first, 1).await);
    // Polled once, so that the store grants a lease to a cancelled caller.
    drop(futures_util::FutureExt::now_or_never(first.claim(key(2), REQUEST)));
    for number in [1, 2] {
        let freed = tokio::time::timeout(Duration::from_secs(6), win(&second, number)).await;
        assert!(freed.is_ok(), "key {number} was left to lapse");
    }
}

async fn leases_and_holds_lapse_unless_renewed(site: Site) {
    let [store, _] = site.two_processes().await;
    let replies = &store.0.replies;
    let [dead, slow, cut_off] = [ticket(0), ticket(1), ticket(2)];
    for ticket in [dead, slow, cut_off] {
        assert!(matches!(replies.claim(ticket, u64::MAX).await, Ok(ClaimOutcome::Won)));
    }
    store.exchange(posting("dead", 1, Vec::new(), 0, 10), watch("")).await.unwrap();
    site.pass(5).await;
    replies.renew([slow].into()).await.unwrap();
    let balances = store.exchange(posting("slow", 1, Vec::new(), 0, 1), watch("")).await.unwrap();
    assert_eq!(balances[0].held_by_others, 11);
    assert!(matches!(replies.claim(ticket(0), u64::MAX).await, Ok(ClaimOutcome::Held)));

    site.pass(4).await;
    assert_eq!(store.exchange(None, watch("")).await.unwrap()[0].held_by_others, 1);
    let heir = ticket(0);
    assert!(matches!(replies.claim(heir, u64::MAX).await, Ok(ClaimOutcome::Won)));
    // A holder that comes back gets its key again only if nobody took it, and cannot free another's.
    replies.renew([dead, cut_off].into()).await.unwrap();
    replies.release(dead).await.unwrap();
    for number in 0..3 {
        assert!(matches!(replies.claim(ticket(number), u64::MAX).await, Ok(ClaimOutcome::Held)), "key {number}");
    }
}

async fn the_first_reply_under_a_key_stays(site: Site) {
    let [first, second] = site.two_processes().await;
    let heir = win(&second, 0).await;
    let (lapsed, record) = (ticket(0), Record::encode(&reply(b"first")));
    for _ in 0..2 {
        assert!(first.0.replies.commit(lapsed, record.clone(), 60_000).await.unwrap());
    }
    assert!(matches!(heir.commit(reply(b"second")).await, Err(StoreError::Superseded)));
    assert_eq!(replayed(&second, 0).await, reply(b"first"));
}

async fn a_full_store_refuses_new_keys_until_replies_expire(mut site: Site) {
    (site.settings.max_size, site.settings.ttl) = (25_000, Duration::from_secs(3));
    let [first, second] = site.two_processes().await;
    for round in 0..2 {
        let body = [round; 10_000];
        for number in 0..3 {
            win(&first, number).await.commit(reply(&body)).await.unwrap();
        }
        let message = refusal(&first, 3).await.to_string();
        assert!(message.contains("store.max_size"), "{message}");
        for number in 0..3 {
            assert_eq!(replayed(&second, number).await, reply(&body));
        }
        site.pass(4).await;
    }
    assert!(!first.0.replies.purge().await.unwrap());
    assert!(matches!(first.0.replies.claim(ticket(0), 1).await, Ok(ClaimOutcome::Won)), "some weight was left");
}

async fn a_posting_counts_once(site: Site) {
    let [first, second] = site.two_processes().await;
    let mut counts = Counts::default();
    Counts::NAMES.iter().zip(1..).for_each(|(name, count)| *counts.get_mut(name).unwrap() = count);
    let rows = || vec![UsageRow { counts, ..row(3_600, "a", 0) }];
    for (sequence, held) in [(1, 5), (1, 5), (2, 7), (1, 5)] {
        first.exchange(posting("first", sequence, rows(), 100, held), watch("first")).await.unwrap();
    }
    let balances = second.exchange(posting("second", 1, rows(), 100, 1), watch("second")).await.unwrap();
    assert_eq!(balances, [Balance { spent: [300, 0], held_by_others: 7, others_wait_since: None }]);
    let mut expected = rows();
    expected[0].counts += counts;
    expected[0].counts += counts;
    assert_eq!(second.usage(0..7_200).await.unwrap(), expected);
}

async fn usage_is_read_by_range_in_whole_hours(site: Site) {
    let [store, _] = site.two_processes().await;
    let rows = (0..20).flat_map(|hour| (0..700).map(move |agent| row(hour * 3_600, &agent.to_string(), 1)));
    store.exchange(posting("writer", 1, rows.collect(), 0, 0), watch("")).await.unwrap();
    let (mut hours, mut pages) = (3_600..19 * 3_600, Vec::new());
    while let page = store.usage(hours.clone()).await.unwrap()
        && let Some(last) = page.iter().map(|row| row.hour).max()
    {
        hours.start = last + 1;
        pages.push(page.len());
    }
    assert!(pages.len() > 1);
    assert_eq!(pages.iter().sum::<usize>(), 18 * 700);
    assert_eq!(store.usage(std::ops::Range { start: 7_200, end: 0 }).await.unwrap(), []);
}

async fn counts_saturate(site: Site) {
    let [store, _] = site.two_processes().await;
    for sequence in 1..=2 {
        store
            .exchange(posting("writer", sequence, vec![row(0, "a", u64::MAX)], u64::MAX, u64::MAX), watch(""))
            .await
            .unwrap();
    }
    let balance = store.exchange(None, watch("")).await.unwrap()[0];
    for count in [balance.spent[0], balance.held_by_others, store.usage(0..1).await.unwrap()[0].counts.requests] {
        assert!(count >= i64::MAX.unsigned_abs());
    }
}

async fn parallel_calls_in_two_processes_stop_at_the_budget(site: Site) {
    let budget = Budget { daily: Money::from_usd(1.0), monthly: None, ..Budget::default() };
    let rules = Rules { agents: [("loop".into(), budget)].into(), ..Rules::default() };
    let ledgers = site.two_processes().await.map(|store| Ledger::start(store, rules.clone()));
    let calls = ledgers.iter().cycle().take(100).map(|ledger| {
        ledger.reserve(Spender::agent("loop"), Money::from_usd(0.1).unwrap(), tokio::time::Instant::now())
    });
    assert_eq!(join_all(calls).await.iter().flatten().count(), 10);
}

async fn the_longest_wait_in_another_process_is_seen(site: Site) {
    let [store, _] = site.two_processes().await;
    for (writer, since) in [("own", 1), ("second", 2), ("third", 3)] {
        let holds = Some([(waiting_since_key("agent:a"), since)].into());
        let posting = Posting { writer: writer.into(), sequence: 1, rows: Vec::new(), spend: Vec::new(), holds };
        store.exchange(Some(Arc::new(posting)), Arc::default()).await.unwrap();
    }
    let watch = Watch { writer: "own".into(), accounts: vec!["agent:a".into()], ..Watch::default() };
    let balances = store.exchange(None, Arc::new(watch)).await.unwrap();
    assert_eq!(balances, [Balance { others_wait_since: Some(2), ..Balance::default() }]);
}

async fn documents_are_their_owners_alone_and_bounded_in_number(site: Site) {
    let [first, second] = site.two_processes().await;
    let info = |name: &str, bytes| DocumentInfo {
        name: name.into(),
        client: None,
        version: "v".into(),
        bytes,
        max_tokens: 500,
        updated_ms: 1,
    };
    let put = async |owner, name: &str, bytes| {
        first.put_document(key(owner), info(name, bytes), "正文\0".into()).await.unwrap()
    };
    for number in 0..MAX_DOCUMENTS_PER_OWNER {
        assert_eq!(put(1, &format!("手册{number}"), 7).await, PutOutcome::Stored);
    }
    assert_eq!([put(1, "more", 7).await, put(1, "手册0", 9).await], [PutOutcome::TooMany, PutOutcome::Stored]);
    assert_eq!(
        [put(2, "huge", MAX_DOCUMENT_BYTES).await, put(2, "own", 7).await],
        [PutOutcome::Full, PutOutcome::Stored]
    );
    assert_eq!(second.document(key(1), "手册0").await.unwrap(), Some((info("手册0", 9), "正文\0".into())));
    assert_eq!(second.document(key(2), "手册0").await.unwrap(), None);
    assert_eq!(second.documents(Some(key(2))).await.unwrap(), [info("own", 7)]);
    assert!(
        !second.delete_document(key(2), "手册0").await.unwrap()
            && second.delete_document(key(1), "手册0").await.unwrap()
    );
    assert_eq!(first.documents(None).await.unwrap().len(), MAX_DOCUMENTS_PER_OWNER);
}

async fn history_is_searched_newest_first_and_bounded_in_age_and_size(site: Site) {
    const START: i64 = 1_900_000_000_000_000;
    let [first, second] = site.two_processes().await;
    let append = async |log, numbers: std::ops::Range<i64>, oldest, max_bytes| {
        let entries =
            numbers.map(|number| LogEntry { at: START + number, text: format!("entry {number:04}.") }).collect();
        first.append_history(Arc::new(Append { log, entries, oldest, max_bytes })).await.unwrap();
    };
    let search = async |log, before, needle: &str, limit| {
        second.search_history(Search { log, times: 0..before, needles: vec![needle.into()], limit }).await.unwrap()
    };
    append(Log::Failed, 0..2500, START + 2, 1 << 20).await;
    assert_eq!(search(Log::Failed, i64::MAX, "7.", 2).await.texts, ["entry 2497.", "entry 2487."]);
    let page = search(Log::Failed, i64::MAX, " 000", 100).await;
    assert_eq!((page.texts.len(), page.reached), (0, Some(START + 500)));
    let page = search(Log::Failed, START + 500, " 000", 100).await;
    assert_eq!((page.texts.len(), page.reached), (8, None));
    append(Log::Refused, 0..100, 0, 880).await;
    let kept = search(Log::Refused, i64::MAX, "entry", 100).await.texts;
    assert!((10..=80).contains(&kept.len()) && kept[0] == "entry 0099.", "{kept:?}");
    assert_eq!(search(Log::Failed, START + 3, "entry", 9).await.texts, ["entry 0002."]);
}
