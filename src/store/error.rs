use std::path::PathBuf;

use bytesize::ByteSize;

use super::backend::FORMAT_VERSION;

/// No message holds a password, a key or any part of a request.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "cannot use `{}`: {cause}; make it writable, or choose another place with `--data-dir`",
        path.display()
    )]
    File { path: PathBuf, cause: String },
    #[error("the disk that holds `{}` is full; free some space, and writing resumes by itself", path.display())]
    DiskFull { path: PathBuf },
    #[error(
        "{place} is damaged ({cause}), and nothing was deleted; restore it from a backup, or move it aside to start afresh"
    )]
    Damaged { place: String, cause: String },
    #[error(
        "{place} has format version {found}, but Outrigger {} reads only up to version {FORMAT_VERSION}; \
         upgrade Outrigger, or give it a store of its own",
        env!("CARGO_PKG_VERSION")
    )]
    NewerFormat { place: String, found: i64 },
    #[error("`{}` is busy: {cause}", path.display())]
    Busy { path: PathBuf, cause: &'static str },
    #[error(
        "stored replies have reached the limit of {}, so new idempotency keys are refused; \
         raise `{setting}` or lower `idempotency.ttl`",
        ByteSize(*limit)
    )]
    Full { limit: u64, setting: &'static str },
    #[error("a reply of {} is past the {} that can be stored", ByteSize(*size), ByteSize(*limit))]
    TooLarge { size: u64, limit: u64 },
    #[error("this call lost contact with the store, and another reply was stored under its key meanwhile")]
    Superseded,
    #[error(
        "`store.url` is not a Redis URL ({cause}); write `redis://[user:password@]host:6379`, or `rediss://` for TLS"
    )]
    BadUrl { cause: &'static str },
    #[error("Redis at {address} is unavailable: {cause}; {fix}")]
    Redis { address: String, cause: String, fix: &'static str },
    #[error("the store has stopped, because Outrigger is shutting down")]
    Stopped,
}
