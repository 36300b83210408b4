//! Creating, checking and opening the database file.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::store::StoreError;
use crate::store::backend::FORMAT_VERSION;

const FILE_NAME: &str = "outrigger.db";

/// "Otrg", which marks the file as this program's.
const APPLICATION_ID: i64 = 0x4f74_7267;

/// The migrations: each upgrades the schema from the previous format version.
const FORMATS: [&str; FORMAT_VERSION as usize] = [include_str!("formats/1.sql"), include_str!("formats/2.sql")];

const LOG_MAGIC: [u8; 3] = [0x37, 0x7f, 0x06];

/// Poll for another process's lock at short intervals, since SQLite's own backoff grows to 100 ms.
const LOCK_STEP: Duration = Duration::from_millis(1);
const LOCK_STEPS: i32 = 5_000;

/// Makes sure that the file exists and is private. SQLite gives its side files the same permissions.
pub fn prepare(directory: &Path) -> Result<PathBuf, StoreError> {
    DirBuilder::new().mode(0o700).recursive(true).create(directory).map_err(|error| io_error(directory, &error))?;
    // SQLite would read a relative path that starts with `file:` as a URI.
    let path = std::path::absolute(directory.join(FILE_NAME)).map_err(|error| io_error(directory, &error))?;
    check_log(&path)?;
    // An existing file is never opened here: closing it would drop the locks that this process has on it.
    match OpenOptions::new().mode(0o600).write(true).create_new(true).open(&path) {
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => make_private(&path),
        Err(error) => return Err(io_error(&path, &error)),
    }
    Ok(path)
}

/// SQLite silently discards a write-ahead log that it cannot read or whose database is empty.
fn check_log(path: &Path) -> Result<(), StoreError> {
    let log = path.with_extension("db-wal");
    let mut magic = [0; 3];
    // A power cut can leave a new, empty log filled with zeros.
    if File::open(&log).and_then(|mut log| log.read_exact(&mut magic)).is_err() || magic == [0; 3] {
        return Ok(());
    }
    if fs::metadata(path).map_or(0, |file| file.len()) == 0 {
        return Err(damaged(path, "it is empty or missing, but its `-wal` file is not".into()));
    }
    if magic != LOG_MAGIC {
        return Err(damaged(&log, "it is not a write-ahead log".into()));
    }
    Ok(())
}

/// A copy or a restored backup often has wider permissions than the original.
fn make_private(path: &Path) {
    for file in ["db", "db-wal", "db-shm"].map(|extension| path.with_extension(extension)) {
        if let Ok(metadata) = fs::metadata(&file)
            && metadata.permissions().mode() & 0o077 != 0
            && let Err(error) =
                fs::set_permissions(&file, PermissionsExt::from_mode(metadata.permissions().mode() & 0o700))
        {
            tracing::warn!(%error, file = %file.display(), "other users may be able to read stored replies");
        }
    }
}

/// Opens the database. A file that fails the checks is left unmodified.
pub fn connect(path: &Path) -> Result<Connection, StoreError> {
    let explain = |error| explain(path, &error);
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags).map_err(explain)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(explain)?;
    connection.busy_handler(Some(wait_for_lock)).map_err(explain)?;
    connection.set_prepared_statement_cache_capacity(48);
    let version = version(&connection, path)?;
    configure(&connection, version == 0).map_err(explain)?;
    if version < FORMAT_VERSION {
        migrate(&mut connection, path)?;
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(explain)?;
    Ok(connection)
}

fn wait_for_lock(attempts: i32) -> bool {
    std::thread::sleep(LOCK_STEP);
    attempts < LOCK_STEPS
}

/// The file's format, or 0 if it is new.
fn version(connection: &Connection, path: &Path) -> Result<i64, StoreError> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    let marks: (i64, i64, i64) =
        connection.query_row(sql, [], |row| row.try_into()).map_err(|error| explain(path, &error))?;
    match marks {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, version, _) if version > 0 => check_version(path, version).map(|()| version),
        _ => Err(damaged(path, "it is not Outrigger's database".into())),
    }
}

pub fn check_version(path: &Path, found: i64) -> Result<(), StoreError> {
    if found > FORMAT_VERSION {
        return Err(StoreError::NewerFormat { place: format!("`{}`", path.display()), found });
    }
    Ok(())
}

fn configure(connection: &Connection, is_new: bool) -> rusqlite::Result<()> {
    if is_new {
        // Vacuuming lets the file shrink, and cannot be turned on later. An empty file is not worth a sync.
        connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    // SQLite does not wait for the lock that this needs, and another process may be starting too.
    for attempts in 0.. {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && wait_for_lock(attempts) => {}
            outcome => {
                outcome?;
                break;
            }
        }
    }
    // A commit reaches the operating system at once, so it survives `kill -9`. It reaches the disk at a checkpoint.
    connection.execute_batch(
        "PRAGMA synchronous = NORMAL;
         PRAGMA secure_delete = ON;
         PRAGMA temp_store = MEMORY;
         PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 33554432",
    )
}

/// Applies the formats that the file lacks, all or none of them.
fn migrate(connection: &mut Connection, path: &Path) -> Result<(), StoreError> {
    let explain = |error| explain(path, &error);
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(explain)?;
    // Read the version again, since another process may have migrated the file first.
    for statements in &FORMATS[version(&transaction, path)? as usize..] {
        transaction.execute_batch(statements).map_err(explain)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID).map_err(explain)?;
    transaction.pragma_update(None, "user_version", FORMAT_VERSION).map_err(explain)?;
    transaction.commit().map_err(explain)
}

pub fn explain(path: &Path, error: &rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => StoreError::DiskFull { path: path.into() },
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => StoreError::Busy {
            path: path.into(),
            cause: "another program has kept it locked for 5 seconds; close that",
        },
        Some(ErrorCode::SystemIoFailure) => {
            StoreError::File { path: path.into(), cause: format!("{error} (the disk may be full, or over its quota)") }
        }
        // `Unknown` means a missing table, and `None` a value of the wrong type.
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
            damaged(path, error.to_string())
        }
        Some(_) => StoreError::File { path: path.into(), cause: error.to_string() },
    }
}

pub fn io_error(path: &Path, error: &io::Error) -> StoreError {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => StoreError::DiskFull { path: path.into() },
        _ => StoreError::File { path: path.into(), cause: error.to_string() },
    }
}

fn damaged(path: &Path, cause: String) -> StoreError {
    StoreError::Damaged { place: format!("`{}`", path.display()), cause }
}
