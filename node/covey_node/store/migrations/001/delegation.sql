-- AUTOINCREMENT, since a receiver takes a seq that it has seen for a repeat.
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    peer TEXT NOT NULL,
    task INTEGER,
    kind TEXT NOT NULL,
    created_at REAL NOT NULL,
    envelope BLOB NOT NULL -- Envelope
) STRICT;
CREATE INDEX outbox_by_peer ON outbox (peer);
CREATE INDEX outbox_by_task ON outbox (task) WHERE task IS NOT NULL;

-- Up to where a peer's outbox may have reached it, and the epoch that it was last seen in.
CREATE TABLE sent (peer TEXT PRIMARY KEY, epoch TEXT NOT NULL, seq INTEGER NOT NULL) STRICT;

-- Up to where a peer's messages have been applied here.
CREATE TABLE applied (peer TEXT PRIMARY KEY, epoch TEXT NOT NULL, seq INTEGER NOT NULL) STRICT;

-- The workers that a peer last said it has.
CREATE TABLE catalogs (peer TEXT PRIMARY KEY, workers BLOB NOT NULL) STRICT;

-- Where users have a session with a persistent worker, as far as this node knows.
CREATE TABLE sessions (
    scope TEXT NOT NULL,
    worker TEXT NOT NULL,
    executor TEXT NOT NULL,
    PRIMARY KEY (scope, worker, executor)
) STRICT, WITHOUT ROWID;
