use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Memory, done};
use crate::store::Digest;
use crate::store::backend::{ClaimAttempt, ClaimOutcome, LEASE_MILLIS, Replies, StoreFuture};
use crate::store::record::Record;

const PURGE_BATCH: usize = 1_000;

#[derive(Default)]
pub struct Keys {
    leases: HashMap<Digest, (ClaimAttempt, i64)>,
    replies: HashMap<Digest, Reply>,
    by_expiry: BTreeSet<(i64, Digest)>,
    weight: u64,
}

struct Reply {
    fingerprint: Digest,
    record: Record,
    expires: i64,
}

impl Keys {
    fn claim(&mut self, ticket: ClaimAttempt, limit: u64, now: i64) -> ClaimOutcome {
        if let Some(reply) = self.replies.get(&ticket.key).filter(|reply| reply.expires > now) {
            if reply.fingerprint != ticket.fingerprint {
                return ClaimOutcome::Conflict;
            }
            return ClaimOutcome::Stored { record: reply.record.clone(), millis_left: reply.expires - now };
        }
        if let Some(rival) = self.rival(&ticket, now) {
            return if rival.fingerprint == ticket.fingerprint { ClaimOutcome::Held } else { ClaimOutcome::Conflict };
        }
        if self.weight >= limit {
            self.purge(now);
            if self.weight >= limit {
                return ClaimOutcome::Full;
            }
        }
        self.leases.insert(ticket.key, (ticket, now + LEASE_MILLIS));
        ClaimOutcome::Won
    }

    fn rival(&self, ticket: &ClaimAttempt, now: i64) -> Option<&ClaimAttempt> {
        let (holder, expires) = self.leases.get(&ticket.key)?;
        (*expires > now && holder.token != ticket.token).then_some(holder)
    }

    fn commit(&mut self, ticket: ClaimAttempt, record: Record, ttl_millis: i64, now: i64) -> bool {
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

    fn release(&mut self, ticket: &ClaimAttempt) {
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

impl Replies for Memory {
    fn claim(&self, ticket: ClaimAttempt, limit: u64) -> StoreFuture<'_, ClaimOutcome> {
        done(self.keys.lock().claim(ticket, limit, self.clock.millis()))
    }

    fn renew(&self, tickets: Arc<[ClaimAttempt]>) -> StoreFuture<'_, ()> {
        let (mut keys, now) = (self.keys.lock(), self.clock.millis());
        for ticket in tickets.iter() {
            if keys.rival(ticket, now).is_none() {
                keys.leases.insert(ticket.key, (*ticket, now + LEASE_MILLIS));
            }
        }
        done(())
    }

    fn commit(&self, ticket: ClaimAttempt, record: Record, ttl_millis: i64) -> StoreFuture<'_, bool> {
        done(self.keys.lock().commit(ticket, record, ttl_millis, self.clock.millis()))
    }

    fn release(&self, ticket: ClaimAttempt) -> StoreFuture<'_, ()> {
        self.keys.lock().release(&ticket);
        done(())
    }

    fn purge(&self) -> StoreFuture<'_, bool> {
        let now = self.clock.millis();
        self.ledger.lock().purge(now);
        let mut keys = self.keys.lock();
        keys.leases.retain(|_, (_, expires)| *expires > now);
        done(keys.purge(now))
    }
}
