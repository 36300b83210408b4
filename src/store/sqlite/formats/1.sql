-- Replies and the ledger. Times are milliseconds since 1970, and amounts are billionths of a dollar.

CREATE TABLE replies (
    key BLOB NOT NULL UNIQUE,
    fingerprint BLOB NOT NULL,
    expires INTEGER NOT NULL,
    weight INTEGER NOT NULL,
    record BLOB NOT NULL
) STRICT;
CREATE INDEX replies_by_expiry ON replies (expires);

CREATE TABLE reply_weight (total INTEGER NOT NULL) STRICT;
INSERT INTO reply_weight VALUES (0);
CREATE TRIGGER reply_added AFTER INSERT ON replies BEGIN
    UPDATE reply_weight SET total = total + new.weight;
END;
CREATE TRIGGER reply_removed AFTER DELETE ON replies BEGIN
    UPDATE reply_weight SET total = total - old.weight;
END;

CREATE TABLE leases (
    key BLOB PRIMARY KEY,
    fingerprint BLOB NOT NULL,
    token BLOB NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE usage (
    hour INTEGER NOT NULL, -- its start, in seconds
    agent TEXT NOT NULL,
    client TEXT NOT NULL,
    model TEXT NOT NULL,
    requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    estimated_requests INTEGER NOT NULL,
    unpriced_requests INTEGER NOT NULL,
    replays INTEGER NOT NULL,
    saved_tokens INTEGER NOT NULL,
    saved INTEGER NOT NULL,
    unpriced_savings INTEGER NOT NULL,
    PRIMARY KEY (hour, agent, client, model)
) STRICT, WITHOUT ROWID;

CREATE TABLE spend (
    period TEXT NOT NULL,
    account TEXT NOT NULL,
    amount INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (period, account)
) STRICT, WITHOUT ROWID;
CREATE INDEX spend_by_expiry ON spend (expires);

CREATE TABLE holds (
    account TEXT NOT NULL,
    writer TEXT NOT NULL,
    amount INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (account, writer)
) STRICT, WITHOUT ROWID;

CREATE TABLE writers (
    writer TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
