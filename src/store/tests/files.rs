//! SQLite's files: who may read them, and what happens when they are damaged, foreign or newer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;

use super::{refusal, replayed, win};
use crate::cost::{Ledger, Rules};
use crate::store::testing::{SimulatedTime, open_at, reply, settings};
use crate::store::{Location, Settings, Store, StoreError};

async fn open(directory: &Path) -> Result<Store, StoreError> {
    Store::open(&settings(Location::Sqlite(directory.into()))).await
}

fn database(directory: &Path) -> Connection {
    Connection::open(directory.join("outrigger.db")).unwrap()
}

/// The bytes of a whole database with one reply in it.
async fn sound_file() -> Vec<u8> {
    let directory = TempDir::new().unwrap();
    let store = open(directory.path()).await.unwrap();
    win(&store, 0).await.commit(reply(b"a reply to damage")).await.unwrap();
    let copy = directory.path().join("copy");
    database(directory.path()).execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    fs::read(copy).unwrap()
}

#[tokio::test]
async fn files_are_private_even_if_they_were_not() {
    let parent = TempDir::new().unwrap();
    let (new, restored) = (parent.path().join("new/data"), parent.path().join("restored"));
    fs::create_dir(&restored).unwrap();
    fs::write(restored.join("outrigger.db"), sound_file().await).unwrap();
    fs::set_permissions(restored.join("outrigger.db"), PermissionsExt::from_mode(0o644)).unwrap();
    for directory in [&new, &restored] {
        let store = open(directory).await.unwrap();
        win(&store, 1).await.commit(reply(b"private")).await.unwrap();
        let modes = fs::read_dir(directory).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode());
        assert_eq!(modes.map(|mode| mode & 0o777).collect::<Vec<_>>(), [0o600; 3]);
    }
    assert_eq!(fs::metadata(new).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn processes_that_start_together_share_one_new_file() {
    for _ in 0..5 {
        let directory = TempDir::new().unwrap();
        let stores = futures_util::future::try_join_all((0..6).map(|_| open(directory.path()))).await.unwrap();
        win(&stores[0], 0).await.commit(reply(b"shared")).await.unwrap();
        assert_eq!(replayed(&stores[5], 0).await, reply(b"shared"));
    }
}

#[tokio::test]
async fn a_damaged_or_foreign_file_is_refused_and_left_as_it_is() {
    let sound = sound_file().await;
    let mut foreign = sound.clone();
    foreign[68..72].copy_from_slice(b"else");
    let noise = vec![0x5a; 10_000];
    for (main, log) in [
        (&noise[..], None),
        (&sound[..sound.len() / 2], None),
        (&foreign, None),
        (&noise, Some(&noise)),
        (&sound, Some(&noise)),
        (b"", Some(&noise)),
    ] {
        let directory = TempDir::new().unwrap();
        let (path, log_path) = (directory.path().join("outrigger.db"), directory.path().join("outrigger.db-wal"));
        fs::write(&path, main).unwrap();
        log.inspect(|log| fs::write(&log_path, log).unwrap());
        let message = open(directory.path()).await.err().unwrap().to_string();
        assert!(message.contains("` is damaged") && message.contains("move it aside"), "{message}");
        assert_eq!(fs::read(&path).unwrap(), main);
        assert_eq!(log.map(|_| fs::read(&log_path).unwrap()).as_ref(), log);
    }
}

#[tokio::test]
async fn a_damaged_reply_is_an_error_rather_than_a_replay_or_a_second_call() {
    let mut file = sound_file().await;
    let at = memchr::memmem::find(&file, b"a reply to damage").unwrap();
    file[at] = b'A';
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("outrigger.db"), file).unwrap();
    let store = open(directory.path()).await.unwrap();
    assert!(refusal(&store, 0).await.to_string().contains("checksum"));
    win(&store, 1).await;
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name_even_while_running() {
    let directory = TempDir::new().unwrap();
    let store = open(directory.path()).await.unwrap();
    database(directory.path()).pragma_update(None, "user_version", 7).unwrap();
    for error in [refusal(&store, 0).await, open(directory.path()).await.err().unwrap()] {
        let message = error.to_string();
        assert!(message.contains("format version 7") && message.contains("upgrade Outrigger"), "{message}");
    }
}

#[tokio::test]
async fn a_data_directory_that_is_a_file_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let message = open(file.path()).await.err().unwrap().to_string();
    assert!(message.contains(file.path().to_str().unwrap()) && message.contains("--data-dir"), "{message}");
}

#[tokio::test]
async fn a_reply_that_the_cache_has_no_room_for_comes_from_the_file() {
    let directory = TempDir::new().unwrap();
    let store =
        Store::open(&Settings { max_memory: 1, ..settings(Location::Sqlite(directory.path().into())) }).await.unwrap();
    win(&store, 0).await.commit(reply(b"kept")).await.unwrap();
    store.0.cache.as_ref().unwrap().tidy();
    assert_eq!(replayed(&store, 0).await, reply(b"kept"));
}

#[tokio::test]
async fn a_purge_erases_expired_replies_and_shrinks_the_file() {
    let (directory, time) = (TempDir::new().unwrap(), SimulatedTime::at("2030-01-15T12:00Z"));
    let store = open_at(&settings(Location::Sqlite(directory.path().into())), &time).await;
    for number in 0..6 {
        win(&store, number).await.commit(reply(&b"old text".repeat(500_000))).await.unwrap();
    }
    time.skip(Duration::from_secs(3_600));
    win(&store, 6).await.commit(reply(b"live")).await.unwrap();
    while store.0.replies.purge().await.unwrap() {}
    database(directory.path()).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let file = fs::read(directory.path().join("outrigger.db")).unwrap();
    assert!(file.len() < 18 << 20);
    assert_eq!(memchr::memmem::find(&file, b"old text"), None);
    assert_eq!(
        replayed(&open_at(&settings(Location::Sqlite(directory.path().into())), &time).await, 6).await,
        reply(b"live")
    );
}

#[tokio::test]
async fn a_flush_brings_everything_into_the_main_file() {
    let (directory, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let store = open(directory.path()).await.unwrap();
    win(&store, 0).await.commit(reply(b"synced")).await.unwrap();
    Ledger::start(store.clone(), Rules::default()).flush().await.unwrap();
    fs::copy(directory.path().join("outrigger.db"), copy.path().join("outrigger.db")).unwrap();
    assert_eq!(replayed(&open(copy.path()).await.unwrap(), 0).await, reply(b"synced"));
}

#[tokio::test]
async fn the_log_is_synced_while_another_program_reads() {
    let directory = TempDir::new().unwrap();
    let store = open(directory.path()).await.unwrap();
    let reader = database(directory.path());
    reader.execute_batch("BEGIN; SELECT count(*) FROM replies").unwrap();
    win(&store, 0).await.commit(reply(b"to be synced")).await.unwrap();
    for _ in 0..3 {
        store.sync().await.unwrap();
    }
    // A sync is only observable when it fails, and syncing this device fails.
    let log = directory.path().join("outrigger.db-wal");
    fs::remove_file(&log).unwrap();
    std::os::unix::fs::symlink("/dev/null", &log).unwrap();
    assert!(matches!(store.sync().await, Err(StoreError::File { .. })));
}

#[tokio::test]
async fn a_purged_reply_leaves_no_copy_in_an_idle_log() {
    let (directory, time) = (TempDir::new().unwrap(), SimulatedTime::at("2030-01-15T12:00Z"));
    let store = open_at(&settings(Location::Sqlite(directory.path().into())), &time).await;
    win(&store, 0).await.commit(reply(b"a secret")).await.unwrap();
    time.skip(Duration::from_secs(7_200));
    store.0.replies.purge().await.unwrap();
    for _ in 0..2 {
        store.sync().await.unwrap();
    }
    for name in ["outrigger.db", "outrigger.db-wal"] {
        assert_eq!(memchr::memmem::find(&fs::read(directory.path().join(name)).unwrap(), b"a secret"), None, "{name}");
    }
}

#[tokio::test]
async fn a_reply_whose_commit_failed_keeps_its_key_and_is_stored_later() {
    let directory = TempDir::new().unwrap();
    let (first, second) = (open(directory.path()).await.unwrap(), open(directory.path()).await.unwrap());
    let (lease, other) = (win(&first, 0).await, database(directory.path()));
    other.execute_batch("CREATE TRIGGER broken BEFORE INSERT ON replies BEGIN SELECT raise(ABORT, 'no'); END").unwrap();
    assert!(lease.commit(reply(b"delivered")).await.is_err());
    other.execute_batch("DROP TRIGGER broken").unwrap();
    assert_eq!(replayed(&second, 0).await, reply(b"delivered"));
}
