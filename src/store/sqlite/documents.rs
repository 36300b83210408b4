use std::sync::Arc;

use rusqlite::{OptionalExtension, params};

use super::Sqlite;
use crate::store::backend::{DocumentBackend, StoreFuture, signed};
use crate::store::documents::MAX_LISTED;
use crate::store::{Digest, DocumentInfo, PutOutcome};

impl DocumentBackend for Sqlite {
    fn put(&self, owner: Digest, info: DocumentInfo, text: Arc<str>) -> StoreFuture<'_, PutOutcome> {
        self.writer.call(move |connection, _| {
            let sql = "SELECT coalesce(sum(owner = ?1), 0), coalesce(sum(weight), 0) FROM documents
                       WHERE owner != ?1 OR name != ?2";
            let (others, weight): (i64, i64) =
                connection.query_row(sql, params![owner, info.name], |row| row.try_into())?;
            let outcome = PutOutcome::of(&info, others as usize, weight.unsigned_abs());
            if outcome == PutOutcome::Stored {
                let row = params![owner, info.name, signed(info.weight()), info.encode(), &*text];
                connection.execute("REPLACE INTO documents VALUES (?, ?, ?, ?, ?)", row)?;
            }
            Ok(outcome)
        })
    }

    fn list(&self, owner: Option<Digest>) -> StoreFuture<'_, Vec<String>> {
        self.reader.call(move |connection, _| {
            let sql = "SELECT info FROM documents WHERE owner BETWEEN ? AND ? LIMIT ?";
            let values = params![owner.unwrap_or([0; 32]), owner.unwrap_or([0xff; 32]), MAX_LISTED as i64];
            connection.prepare_cached(sql)?.query_map(values, |row| row.get(0))?.collect()
        })
    }

    fn get(&self, owner: Digest, name: String) -> StoreFuture<'_, Option<(String, String)>> {
        self.reader.call(move |connection, _| {
            let sql = "SELECT info, text FROM documents WHERE owner = ? AND name = ?";
            connection.query_row(sql, params![owner, name], |row| row.try_into()).optional()
        })
    }

    fn delete(&self, owner: Digest, name: String) -> StoreFuture<'_, bool> {
        self.writer.call(move |connection, _| {
            Ok(connection.execute("DELETE FROM documents WHERE owner = ? AND name = ?", params![owner, name])? > 0)
        })
    }
}
