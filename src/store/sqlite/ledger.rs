use std::ops::Range;
use std::sync::{Arc, LazyLock};

use rusqlite::{Connection, OptionalExtension, Result, Row, ToSql, params, params_from_iter};

use super::Sqlite;
use crate::store::backend::{LEASE_MILLIS, LedgerBackend, PERIOD_RETENTION_MILLIS, StoreFuture, signed};
use crate::store::{Balance, Counts, Names, Posting, UsageRow, Watch, waiting_since_key};

/// A page has about this many rows: it runs on to the end of the hour in which it reaches this count.
const PAGE_ROWS: i64 = 2_000;

/// On integer overflow SQLite switches to a float; `min` clamps the sum back to an integer.
static ADD_USAGE: LazyLock<String> = LazyLock::new(|| {
    let sums = Counts::NAMES.iter().map(|name| format!("{name} = min({name} + excluded.{name}, {})", i64::MAX));
    format!(
        "INSERT INTO usage (hour, agent, client, model, {}) VALUES (?, ?, ?, ?{}) ON CONFLICT DO UPDATE SET {}",
        Counts::NAMES.join(", "),
        ", ?".repeat(Counts::NAMES.len()),
        sums.collect::<Vec<_>>().join(", ")
    )
});

impl LedgerBackend for Sqlite {
    fn exchange(&self, posting: Option<Arc<Posting>>, watch: Arc<Watch>) -> StoreFuture<'_, Vec<Balance>> {
        self.writer.call(move |connection, now| {
            if let Some(posting) = &posting {
                post(connection, posting, now)?;
            }
            watch.accounts.iter().map(|account| balance(connection, &watch, account, now)).collect()
        })
    }

    fn usage(&self, hours: Range<i64>) -> StoreFuture<'_, Vec<UsageRow>> {
        self.reader.call(move |connection, _| {
            let sql = format!(
                "SELECT hour, agent, client, model, {} FROM usage WHERE hour >= ?1 AND hour <= min(?2 - 1,
                 coalesce((SELECT hour FROM usage WHERE hour >= ?1 ORDER BY hour LIMIT 1 OFFSET {PAGE_ROWS}), ?2))",
                Counts::NAMES.join(", ")
            );
            connection.prepare_cached(&sql)?.query_map([hours.start, hours.end], usage_row)?.collect()
        })
    }

    fn sync(&self) -> StoreFuture<'_, ()> {
        Box::pin(self.log.sync())
    }
}

fn post(connection: &Connection, posting: &Posting, now: i64) -> Result<()> {
    let mut advance = connection.prepare_cached(
        "INSERT INTO writers VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET sequence = ?2, expires = ?3 WHERE sequence < ?2",
    )?;
    if advance.execute(params![posting.writer, posting.sequence, now + PERIOD_RETENTION_MILLIS])? == 0 {
        return Ok(());
    }
    let mut add_usage = connection.prepare_cached(&ADD_USAGE)?;
    for row in &posting.rows {
        let key: [&dyn ToSql; 4] = [&row.hour, &row.names.agent, &row.names.client, &row.names.model];
        let counts: Vec<i64> = row.counts.named().map(|(_, count)| signed(count)).collect();
        add_usage.execute(params_from_iter(key.into_iter().chain(counts.iter().map(|count| count as &dyn ToSql))))?;
    }
    let mut add_spend = connection.prepare_cached(
        "INSERT INTO spend VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET amount = min(amount + ?3, ?5), expires = ?4",
    )?;
    for spend in &posting.spend {
        add_spend.execute(params![
            spend.period,
            spend.account,
            signed(spend.amount),
            now + PERIOD_RETENTION_MILLIS,
            i64::MAX
        ])?;
    }
    if let Some(holds) = &posting.holds {
        connection.prepare_cached("DELETE FROM holds WHERE writer = ?")?.execute([&posting.writer])?;
        let mut add_hold = connection.prepare_cached("INSERT INTO holds VALUES (?, ?, ?, ?)")?;
        for (account, &amount) in holds {
            add_hold.execute(params![account, posting.writer, signed(amount), now + LEASE_MILLIS])?;
        }
    }
    Ok(())
}

fn balance(connection: &Connection, watch: &Watch, account: &str, now: i64) -> Result<Balance> {
    let mut balance = Balance::default();
    let mut spent_in = connection.prepare_cached("SELECT amount FROM spend WHERE period = ? AND account = ?")?;
    for (spent, period) in balance.spent.iter_mut().zip(&watch.periods) {
        *spent = spent_in.query_row([period, account], |row| count(row, 0)).optional()?.unwrap_or(0);
    }
    let mut holds = connection
        .prepare_cached("SELECT amount FROM holds WHERE account = ? AND writer != ? AND expires > ? AND expires < ?")?;
    let mut of_others = |account: &str| -> Result<Vec<u64>> {
        holds.query_map(params![account, watch.writer, now, now + 2 * LEASE_MILLIS], |row| count(row, 0))?.collect()
    };
    balance.held_by_others = of_others(account)?.into_iter().fold(0, u64::saturating_add);
    balance.others_wait_since = of_others(&waiting_since_key(account))?.into_iter().min();
    Ok(balance)
}

fn usage_row(row: &Row<'_>) -> Result<UsageRow> {
    let mut counts = Counts::default();
    for (index, name) in Counts::NAMES.iter().enumerate() {
        if let Some(counter) = counts.get_mut(name) {
            *counter = count(row, 4 + index)?;
        }
    }
    let names = Names { agent: row.get(1)?, client: row.get(2)?, model: row.get(3)? };
    Ok(UsageRow { hour: row.get(0)?, names: Arc::new(names), counts })
}

fn count(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get(column).map(|count: i64| count.max(0).unsigned_abs())
}
