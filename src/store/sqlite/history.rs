use std::sync::Arc;

use rusqlite::{OptionalExtension, params};

use super::Sqlite;
use crate::store::backend::{HistoryBackend, StoreFuture, signed};
use crate::store::history::BATCH_ENTRIES;
use crate::store::{Append, Page, Search};

impl HistoryBackend for Sqlite {
    fn append(&self, append: Arc<Append>) -> StoreFuture<'_, ()> {
        self.writer.call(move |connection, _| {
            let (log, max_bytes) = (append.log.name(), signed(append.max_bytes));
            let mut read_total = connection.prepare_cached("SELECT total FROM history_bytes WHERE log = ?")?;
            let before = read_total.query_row([log], |row| row.get(0)).optional()?.unwrap_or(0i64);
            let (mut total, mut insert) = (before, connection.prepare_cached("INSERT INTO history VALUES (?, ?, ?)")?);
            for entry in &append.entries {
                insert.execute(params![log, entry.at, entry.text])?;
                total += entry.text.len() as i64;
            }
            let mut remove_oldest = connection.prepare_cached(
                "DELETE FROM history WHERE rowid = (SELECT rowid FROM history WHERE log = ? AND at < ? ORDER BY at LIMIT 1)
                 RETURNING octet_length(text)",
            )?;
            for _ in 0..append.entries.len() + BATCH_ENTRIES {
                let until = if total > max_bytes { i64::MAX } else { append.oldest };
                let Some(bytes) = remove_oldest.query_row(params![log, until], |row| row.get::<_, i64>(0)).optional()? else { break };
                total -= bytes;
            }
            if total != before {
                connection.prepare_cached("REPLACE INTO history_bytes VALUES (?, ?)")?.execute(params![log, total])?;
            }
            Ok(())
        })
    }

    fn search(&self, search: Search) -> StoreFuture<'_, Page> {
        self.reader.call(move |connection, _| {
            let sql = "SELECT at, text FROM history WHERE log = ? AND at >= ? AND at < ? ORDER BY at DESC";
            let (mut statement, mut failure) = (connection.prepare_cached(sql)?, None);
            let values = params![search.log.name(), search.times.start, search.times.end];
            let rows = statement.query_map(values, |row| <(i64, String)>::try_from(row))?;
            let page = search.page(rows.map_while(|row| row.map_err(|error| failure = Some(error)).ok()));
            failure.map_or(Ok(page), Err)
        })
    }
}
