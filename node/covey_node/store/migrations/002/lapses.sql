-- The workers that cannot work: see workers/lapses.py. `until` is 0 where the agent has named no time.
CREATE TABLE lapses (
    worker TEXT PRIMARY KEY,
    cause TEXT NOT NULL,
    since REAL NOT NULL,
    until REAL NOT NULL,
    said TEXT NOT NULL
) STRICT;

-- The users who have been told that their tasks wait for such a worker, here or on a peer.
CREATE TABLE lapses_told (
    handle TEXT NOT NULL,
    since REAL NOT NULL,
    scope TEXT NOT NULL,
    PRIMARY KEY (handle, since, scope)
) STRICT, WITHOUT ROWID;
