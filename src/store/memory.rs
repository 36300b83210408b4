//! The store that keeps nothing past the process.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backend::{Answer, BOOKKEEPING_MILLIS, Books, Found, LEASE_MILLIS, Replies, Ticket};
use super::record::Record;
use super::{Clock, Counts, Digest, Holds, Names, Posting, Standing, UsageRow, Watch};

const PURGE_BATCH: usize = 1_000;

/// Past this many rows, the oldest hours leave the ledger.
const MAX_USAGE_ROWS: usize = 200_000;

pub struct Memory {
    clock: Clock,
    keys: Mutex<Keys>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Keys {
    leases: HashMap<Digest, (Ticket, i64)>,
    replies: HashMap<Digest, Reply>,
    by_expiry: BTreeSet<(i64, Digest)>,
    weight: u64,
}

struct Reply {
    fingerprint: Digest,
    record: Record,
    expires: i64,
}

#[derive(Default)]
struct Ledger {
    usage: BTreeMap<i64, HashMap<Arc<Names>, Counts>>,
    usage_rows: usize,
    periods: HashMap<String, Period>,
    writers: HashMap<String, Writer>,
}

#[derive(Default)]
struct Period {
    spent: HashMap<String, u64>,
    expires: i64,
}

#[derive(Default)]
struct Writer {
    sequence: i64,
    holds: Holds,
    holds_expire: i64,
}

impl Memory {
    pub fn new(clock: Clock) -> Self {
        Self { clock, keys: Mutex::default(), ledger: Mutex::default() }
    }
}

impl Keys {
    fn claim(&mut self, ticket: Ticket, limit: u64, now: i64) -> Found {
        if let Some(reply) = self.replies.get(&ticket.key).filter(|reply| reply.expires > now) {
            if reply.fingerprint != ticket.fingerprint {
                return Found::Conflict;
            }
            return Found::Stored { record: reply.record.clone(), millis_left: reply.expires - now };
        }
        if let Some(rival) = self.rival(&ticket, now) {
            return if rival.fingerprint == ticket.fingerprint { Found::Held } else { Found::Conflict };
        }
        if self.weight >= limit {
            self.purge(now);
            if self.weight >= limit {
                return Found::Full;
            }
        }
        self.leases.insert(ticket.key, (ticket, now + LEASE_MILLIS));
        Found::Won
    }

    fn rival(&self, ticket: &Ticket, now: i64) -> Option<&Ticket> {
        let (holder, expires) = self.leases.get(&ticket.key)?;
        (*expires > now && holder.token != ticket.token).then_some(holder)
    }

    fn commit(&mut self, ticket: Ticket, record: Record, ttl_millis: i64, now: i64) -> bool {
        self.release(&ticket);
        if let Some(first) = self.replies.get(&ticket.key).filter(|reply| reply.expires > now) {
            return first.fingerprint == ticket.fingerprint && first.record == record;
        }
        self.remove(&ticket.key);
        let expires = now + ttl_millis;
        self.weight += record.weight();
        self.by_expiry.insert((expires, ticket.key));
        self.replies.insert(ticket.key, Reply { fingerprint: ticket.fingerprint, record, expires });
        true
    }

    fn release(&mut self, ticket: &Ticket) {
        if self.leases.get(&ticket.key).is_some_and(|(holder, _)| holder.token == ticket.token) {
            self.leases.remove(&ticket.key);
        }
    }

    fn remove(&mut self, key: &Digest) {
        if let Some(reply) = self.replies.remove(key) {
            self.weight -= reply.record.weight();
            self.by_expiry.remove(&(reply.expires, *key));
        }
    }

    fn purge(&mut self, now: i64) -> bool {
        for _ in 0..PURGE_BATCH {
            match self.by_expiry.first() {
                Some(&(expires, key)) if expires <= now => self.remove(&key),
                _ => return false,
            }
        }
        true
    }
}

impl Ledger {
    fn post(&mut self, posting: &Posting, now: i64) {
        let writer = self.writers.entry(posting.writer.clone()).or_default();
        if posting.sequence <= writer.sequence {
            return;
        }
        writer.sequence = posting.sequence;
        if let Some(holds) = &posting.holds {
            (writer.holds, writer.holds_expire) = (holds.clone(), now + LEASE_MILLIS);
        }
        for row in &posting.rows {
            *self.usage.entry(row.hour).or_default().entry(row.names.clone()).or_insert_with(|| {
                self.usage_rows += 1;
                Counts::default()
            }) += row.counts;
        }
        while self.usage_rows > MAX_USAGE_ROWS
            && let Some((_, oldest)) = self.usage.pop_first()
        {
            self.usage_rows -= oldest.len();
        }
        for spend in &posting.spend {
            let period = self.periods.entry(spend.period.clone()).or_default();
            period.expires = now + BOOKKEEPING_MILLIS;
            let spent = period.spent.entry(spend.account.clone()).or_default();
            *spent = spent.saturating_add(spend.amount);
        }
    }

    fn standing(&self, watch: &Watch, account: &str, now: i64) -> Standing {
        let spent_in = |period| self.periods.get(period)?.spent.get(account).copied();
        let others = self.writers.iter().filter(|(name, writer)| **name != watch.writer && writer.holds_expire > now);
        Standing {
            spent: watch.periods.each_ref().map(|period| spent_in(period).unwrap_or(0)),
            held_by_others: others
                .filter_map(|(_, writer)| writer.holds.get(account).copied())
                .fold(0, u64::saturating_add),
        }
    }
}

fn done<'a, T: Send + 'a>(value: T) -> Answer<'a, T> {
    Box::pin(ready(Ok(value)))
}

impl Replies for Memory {
    fn claim(&self, ticket: Ticket, limit: u64) -> Answer<'_, Found> {
        done(self.keys.lock().claim(ticket, limit, self.clock.millis()))
    }

    fn renew(&self, tickets: Arc<[Ticket]>) -> Answer<'_, ()> {
        let (mut keys, now) = (self.keys.lock(), self.clock.millis());
        for ticket in tickets.iter() {
            if keys.rival(ticket, now).is_none() {
                keys.leases.insert(ticket.key, (*ticket, now + LEASE_MILLIS));
            }
        }
        done(())
    }

    fn commit(&self, ticket: Ticket, record: Record, ttl_millis: i64) -> Answer<'_, bool> {
        done(self.keys.lock().commit(ticket, record, ttl_millis, self.clock.millis()))
    }

    fn release(&self, ticket: Ticket) -> Answer<'_, ()> {
        self.keys.lock().release(&ticket);
        done(())
    }

    fn purge(&self) -> Answer<'_, bool> {
        let now = self.clock.millis();
        self.ledger.lock().periods.retain(|_, period| period.expires > now);
        let mut keys = self.keys.lock();
        keys.leases.retain(|_, (_, expires)| *expires > now);
        done(keys.purge(now))
    }
}

impl Books for Memory {
    fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> Answer<'_, Vec<Standing>> {
        let (mut ledger, now) = (self.ledger.lock(), self.clock.millis());
        if let Some(posting) = posting {
            ledger.post(&posting, now);
        }
        done(watch.accounts.iter().map(|account| ledger.standing(&watch, account, now)).collect())
    }

    fn usage(&self, hours: Range<i64>) -> Answer<'_, Vec<UsageRow>> {
        let ledger = self.ledger.lock();
        let first = ledger.usage.range(hours.start..).next().filter(|(hour, _)| hours.contains(hour));
        let rows = first.into_iter().flat_map(|(&hour, rows)| {
            rows.iter().map(move |(names, &counts)| UsageRow { hour, names: names.clone(), counts })
        });
        done(rows.collect())
    }
}
