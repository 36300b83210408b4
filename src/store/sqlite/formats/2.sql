-- Documents, and the history of requests.

CREATE TABLE documents (
    owner BLOB NOT NULL,
    name TEXT NOT NULL,
    weight INTEGER NOT NULL,
    info TEXT NOT NULL, -- JSON
    text TEXT NOT NULL,
    UNIQUE (owner, name)
) STRICT;

CREATE TABLE history (
    log TEXT NOT NULL,
    at INTEGER NOT NULL, -- in microseconds
    text TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX history_by_time ON history (log, at);

CREATE TABLE history_bytes (log TEXT PRIMARY KEY, total INTEGER NOT NULL) STRICT, WITHOUT ROWID;
