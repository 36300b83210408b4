//! The history of requests. A request only joins a list in memory, and a task saves the lists to the store.

mod bodies;
mod search;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;

pub use bodies::{Bodies, Redact};
pub use search::{Filter, search};

use super::{Finished, Record, Step, Telemetry};
use crate::config::{self, Capture};
use crate::runtime::cpu;
use crate::store::{Append, Log, LogEntry, Store, StoreError};
use bodies::Captured;

const SAVE_EVERY: Duration = Duration::from_millis(500);
/// An idle log is pruned once in this many saves.
const PRUNE_EVERY: usize = 120;
/// The most bytes of captured bodies that may wait to be saved. Successful requests may take half.
const MAX_WAITING_BYTES: usize = 128 << 20;

/// The latest requests of one log.
struct Recent {
    capacity: usize,
    /// How much the allowance of requests to save grows at each save, up to `capacity`.
    refill: usize,
    allowance: usize,
    /// Newest first.
    requests: VecDeque<Finished>,
    unsaved: usize,
}

impl Recent {
    fn new(capacity: usize, refill: usize) -> Mutex<Self> {
        Mutex::new(Self { capacity, refill, allowance: capacity, requests: VecDeque::new(), unsaved: 0 })
    }

    /// Takes the newest unsaved requests, up to the allowance. The rest are never saved.
    fn take_unsaved(&mut self) -> Vec<Finished> {
        self.allowance = (self.allowance + self.refill).min(self.capacity);
        let count = std::mem::take(&mut self.unsaved).min(self.allowance);
        self.allowance -= count;
        self.requests.iter().take(count).rev().cloned().collect()
    }

    /// Undoes [`Self::take_unsaved`], after a save that failed.
    fn put_back(&mut self, count: usize) {
        self.unsaved += count;
        self.allowance += count;
    }
}

pub struct History {
    settings: Mutex<config::History>,
    /// In the order of [`Log`].
    recent: [Mutex<Recent>; 3],
    /// The bodies waiting to be saved, and their total size.
    captured: Mutex<(Vec<Captured>, usize)>,
    /// Held while saving. It counts the saves.
    saving: tokio::sync::Mutex<usize>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            settings: Mutex::new(config::History { keep: Some(Duration::ZERO), capture: Capture::Off }),
            recent: [Recent::new(1000, 50), Recent::new(10_000, 10_000), Recent::new(100, 5)],
            captured: Mutex::default(),
            saving: Default::default(),
        }
    }
}

impl History {
    pub fn configure(&self, settings: config::History) {
        *self.settings.lock() = settings;
    }

    pub fn add(&self, log: Log, request: Finished) {
        let mut recent = self.recent[log as usize].lock();
        recent.requests.push_front(request);
        recent.unsaved += 1;
        let oldest = if recent.requests.len() > recent.capacity { recent.requests.pop_back() } else { None };
        drop((recent, oldest));
    }

    /// Adds what a call did after its caller had left. A search gives only the later record.
    pub fn amend(&self, mut request: Finished, record: &mut Record) {
        if record.usage != request.usage {
            (request.usage, request.cost_usd) = (record.usage, record.known_cost());
            request.steps.append(&mut record.steps);
            let ran_on = request.ended.elapsed().unwrap_or_default().max(Duration::from_micros(1));
            (request.ended, request.duration) = (request.ended + ran_on, request.duration + ran_on);
            self.add(Log::Failed, request);
        }
    }

    pub fn capture(&self, request: &Finished, received: Bytes, sent: Option<Bytes>, redact: Redact) {
        let room = match (self.settings.lock().capture, request.error) {
            (Capture::Off, _) | (Capture::Failed, None) => return,
            (Capture::All, None) => MAX_WAITING_BYTES / 2,
            (_, Some(_)) => MAX_WAITING_BYTES,
        };
        let captured = Captured {
            id: request.id,
            at: micros(request.ended),
            has_failed: request.error.is_some(),
            received,
            sent,
            redact,
        };
        let (waiting, bytes) = &mut *self.captured.lock();
        if *bytes + captured.bytes() <= room {
            *bytes += captured.bytes();
            waiting.push(captured);
        }
    }

    /// The requests of one log that are still in memory and satisfy `is_wanted`, newest first.
    pub fn recent(&self, log: Log, limit: usize, is_wanted: impl Fn(&Finished) -> bool) -> Vec<Finished> {
        self.recent[log as usize]
            .lock()
            .requests
            .iter()
            .filter(|request| is_wanted(request))
            .take(limit)
            .cloned()
            .collect()
    }

    /// Writes what is new, failures first. After an error, whatever is still in memory waits for the next save.
    pub async fn save(&self, store: &Store) -> Result<(), StoreError> {
        let mut saves = self.saving.lock().await;
        let (settings, prunes) = (*self.settings.lock(), saves.is_multiple_of(PRUNE_EVERY));
        *saves += 1;
        let append = async |log: Log, entries: Vec<LogEntry>| {
            if entries.is_empty() && !prunes {
                return Ok(());
            }
            let oldest = settings.keep.map_or(0, |keep| micros(SystemTime::now()) - keep.as_micros() as i64);
            store.append_history(Arc::new(Append { log, entries, oldest, max_bytes: store.history_limit(log) })).await
        };
        let is_off = settings.keep == Some(Duration::ZERO);
        // After an error the other logs are still pruned, since a full store recovers only if they are.
        let mut saved = Ok(());
        for log in [Log::Failed, Log::Succeeded, Log::Refused] {
            let recent = &self.recent[log as usize];
            if is_off {
                recent.lock().unsaved = 0;
            }
            let requests = if saved.is_ok() { recent.lock().take_unsaved() } else { Vec::new() };
            let count = requests.len();
            let write = move || requests.into_iter().map(|request| entry(request, settings.capture)).collect();
            let entries = if count == 0 { Vec::new() } else { cpu::run(write).await };
            saved = saved.and(append(log, entries).await.inspect_err(|_| recent.lock().put_back(count)));
        }
        let (mut captured, bytes) =
            if saved.is_ok() { std::mem::take(&mut *self.captured.lock()) } else { Default::default() };
        captured.retain(|_| !is_off);
        let (of_failures, others): (Vec<_>, _) = captured.into_iter().partition(|captured| captured.has_failed);
        for (log, captured) in [(Log::FailedBodies, of_failures), (Log::OtherBodies, others)] {
            let entries = cpu::pass(bytes * 8, || captured.into_iter().map(Captured::into_entry).collect()).await;
            saved = saved.and(append(log, entries).await);
        }
        saved
    }
}

fn entry(mut request: Finished, capture: Capture) -> LogEntry {
    let keeps_messages = capture == Capture::All || (capture == Capture::Failed && request.error.is_some());
    for (_, step) in &mut request.steps {
        if let Step::Attempt { upstream_error: Some(error), .. } = step {
            error.message.take_if(|_| !keeps_messages);
        }
    }
    LogEntry { at: micros(request.ended), text: serde_json::to_string(&request).unwrap_or_default() }
}

fn micros(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

pub async fn keep_saving(telemetry: Weak<Telemetry>, store: Store) {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        let Some(telemetry) = telemetry.upgrade() else { return };
        let saved = telemetry.history.save(&store).await;
        if let (Err(error), false) = (&saved, std::mem::replace(&mut was_failing, saved.is_err())) {
            tracing::warn!(%error, "the history of requests is not being stored");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing::settings;
    use crate::store::{Location, Search};

    fn history(keep: Option<Duration>) -> History {
        let history = History::default();
        history.configure(config::History { keep, capture: Capture::Off });
        history
    }

    async fn stored(store: &Store, log: Log) -> usize {
        let search = Search { log, times: 0..i64::MAX, needles: Vec::new(), limit: usize::MAX };
        store.search_history(search).await.unwrap().texts.len()
    }

    #[tokio::test]
    async fn under_load_every_failure_is_stored_and_successes_are_shed() {
        let (history, store) = (history(None), Store::open(&settings(Location::Memory)).await.unwrap());
        for _ in 0..2 {
            for log in [Log::Succeeded, Log::Failed] {
                (0..950).for_each(|id| history.add(log, Finished::refusal(id, "chat", 500, "server_error")));
            }
            history.save(&store).await.unwrap();
        }
        assert_eq!([stored(&store, Log::Failed).await, stored(&store, Log::Succeeded).await], [1900, 1050]);
    }

    #[test]
    fn failed_saves_shed_nothing() {
        let history = history(None);
        (0..150).for_each(|id| history.add(Log::Succeeded, Finished::refusal(id, "chat", 200, "")));
        let mut recent = history.recent[Log::Succeeded as usize].lock();
        for _ in 0..100 {
            let count = recent.take_unsaved().len();
            assert_eq!(count, 150);
            recent.put_back(count);
        }
    }

    #[tokio::test]
    async fn old_records_go_only_where_an_age_is_set() {
        let (store, day) = (Store::open(&settings(Location::Memory)).await.unwrap(), Duration::from_secs(24 * 3600));
        for (keep, left) in [(Some(90 * day), 1), (None, 2), (Some(7 * day), 0)] {
            let (history, ended) = (history(keep), SystemTime::now() - 10 * day);
            history.add(Log::Failed, Finished { ended, ..Finished::refusal(0, "chat", 400, "rejected") });
            history.save(&store).await.unwrap();
            assert_eq!(stored(&store, Log::Failed).await, left, "{keep:?}");
        }
    }
}
