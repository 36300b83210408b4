use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::Sqlite;
use crate::store::Digest;
use crate::store::backend::{ClaimAttempt, ClaimOutcome, LEASE_MILLIS, Replies, StoreFuture, signed};
use crate::store::record::Record;

/// One purge removes this much at most, so that keyed calls queued behind it wait only milliseconds.
const PURGE_ROWS: usize = 500;
const PURGE_BYTES: i64 = 4 << 20;

/// Up to this many free pages are kept for new replies; the rest are returned to the file system.
const SPARE_PAGES: i64 = 4_096;
const VACUUM_PAGES: i64 = 512;

impl Replies for Sqlite {
    fn claim(&self, ticket: ClaimAttempt, limit: u64) -> StoreFuture<'_, ClaimOutcome> {
        self.writer.call(move |connection, now| claim(connection, &ticket, signed(limit), now))
    }

    fn renew(&self, tickets: Arc<[ClaimAttempt]>) -> StoreFuture<'_, ()> {
        self.writer.call(move |connection, now| {
            for ticket in tickets.iter() {
                if rival(connection, ticket, now)?.is_none() {
                    take_lease(connection, ticket, now)?;
                }
            }
            Ok(())
        })
    }

    fn commit(&self, ticket: ClaimAttempt, record: Record, ttl_millis: i64) -> StoreFuture<'_, bool> {
        self.writer.call(move |connection, now| {
            release(connection, &ticket)?;
            match stored(connection, &ticket, now)? {
                Some(ClaimOutcome::Stored { record: first, .. }) => return Ok(first == record),
                Some(_) => return Ok(false),
                None => {}
            }
            connection.prepare_cached("DELETE FROM replies WHERE key = ?")?.execute([ticket.key])?;
            let row = params![ticket.key, ticket.fingerprint, now + ttl_millis, signed(record.weight()), &record.0[..]];
            connection.prepare_cached("INSERT INTO replies VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
            Ok(true)
        })
    }

    fn release(&self, ticket: ClaimAttempt) -> StoreFuture<'_, ()> {
        self.writer.call(move |connection, _| release(connection, &ticket))
    }

    fn purge(&self) -> StoreFuture<'_, bool> {
        self.writer.call(purge)
    }
}

fn claim(connection: &Connection, ticket: &ClaimAttempt, limit: i64, now: i64) -> Result<ClaimOutcome> {
    if let Some(found) = stored(connection, ticket, now)? {
        return Ok(found);
    }
    if let Some(fingerprint) = rival(connection, ticket, now)? {
        return Ok(if fingerprint == ticket.fingerprint { ClaimOutcome::Held } else { ClaimOutcome::Conflict });
    }
    let is_full = || -> Result<bool> {
        connection.prepare_cached("SELECT total >= ? FROM reply_weight")?.query_row([limit], |row| row.get(0))
    };
    if is_full()? {
        purge_replies(connection, now)?;
        if is_full()? {
            return Ok(ClaimOutcome::Full);
        }
    }
    take_lease(connection, ticket, now)?;
    Ok(ClaimOutcome::Won)
}

fn stored(connection: &Connection, ticket: &ClaimAttempt, now: i64) -> Result<Option<ClaimOutcome>> {
    let sql = "SELECT expires, iif(fingerprint = ?, record, NULL) FROM replies WHERE key = ? AND expires > ?";
    let found = connection.prepare_cached(sql)?.query_row(params![ticket.fingerprint, ticket.key, now], |row| {
        let (expires, record): (i64, Option<Vec<u8>>) = row.try_into()?;
        Ok(record.map_or(ClaimOutcome::Conflict, |record| ClaimOutcome::Stored {
            record: Record(record.into()),
            millis_left: expires - now,
        }))
    });
    found.optional()
}

/// The fingerprint of another holder's live lease. Ignores a lease that expires too far ahead, which means that the
/// clock was set back.
fn rival(connection: &Connection, ticket: &ClaimAttempt, now: i64) -> Result<Option<Digest>> {
    let sql = "SELECT fingerprint FROM leases WHERE key = ? AND token != ? AND expires > ? AND expires < ?";
    let values = params![ticket.key, ticket.token, now, now + 2 * LEASE_MILLIS];
    connection.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()
}

fn take_lease(connection: &Connection, ticket: &ClaimAttempt, now: i64) -> Result<()> {
    let row = params![ticket.key, ticket.fingerprint, ticket.token, now + LEASE_MILLIS];
    connection.prepare_cached("REPLACE INTO leases VALUES (?, ?, ?, ?)")?.execute(row).map(drop)
}

fn release(connection: &Connection, ticket: &ClaimAttempt) -> Result<()> {
    let sql = "DELETE FROM leases WHERE key = ? AND token = ?";
    connection.prepare_cached(sql)?.execute(params![ticket.key, ticket.token]).map(drop)
}

fn purge(connection: &Connection, now: i64) -> Result<bool> {
    if purge_replies(connection, now)? {
        return Ok(true);
    }
    for table in ["leases", "holds", "spend", "writers"] {
        connection.prepare_cached(&format!("DELETE FROM {table} WHERE expires <= ?"))?.execute([now])?;
    }
    let free_pages = || connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0));
    let before = free_pages()?;
    if before <= SPARE_PAGES {
        return Ok(false);
    }
    connection.pragma(None, "incremental_vacuum", VACUUM_PAGES, |_| Ok(()))?;
    Ok(free_pages()? < before)
}

/// Returns whether it stopped at the batch limit.
fn purge_replies(connection: &Connection, now: i64) -> Result<bool> {
    let mut delete = connection.prepare_cached(
        "DELETE FROM replies WHERE rowid = (SELECT rowid FROM replies WHERE expires <= ? LIMIT 1) RETURNING weight",
    )?;
    let mut bytes = 0;
    for _ in 0..PURGE_ROWS {
        let Some(weight) = delete.query_row([now], |row| row.get::<_, i64>(0)).optional()? else { return Ok(false) };
        bytes += weight;
        if bytes >= PURGE_BYTES {
            break;
        }
    }
    Ok(true)
}
