-- Work orders. A row never changes. The `folded_` columns are what filters search.
CREATE TABLE orders (
    key              TEXT PRIMARY KEY,
    worker           TEXT NOT NULL,
    added_at         REAL NOT NULL,
    folded_title     TEXT NOT NULL,
    folded_file_name TEXT NOT NULL,
    -- Of the request, so that a repeat can be told from a clash.
    fingerprint      BLOB NOT NULL,
    record           BLOB NOT NULL,
    text             TEXT NOT NULL
) STRICT;
CREATE INDEX orders_by_age ON orders (added_at);

-- A run outlives both its order and its task, so it has no foreign key to either.
CREATE TABLE runs (
    -- Names its log, and is never used again.
    seq         INTEGER PRIMARY KEY AUTOINCREMENT,
    key         TEXT NOT NULL UNIQUE,
    order_key   TEXT NOT NULL,
    worker      TEXT NOT NULL,
    scope       TEXT NOT NULL,
    status      TEXT NOT NULL CHECK (status IN ('running', 'done', 'failed')),
    task        INTEGER,
    started_at  REAL NOT NULL,
    ended_at    REAL,
    folded_name TEXT NOT NULL,
    workspace   TEXT NOT NULL,
    record      BLOB NOT NULL,
    CONSTRAINT has_its_task_while_running CHECK ((status = 'running') = (task IS NOT NULL))
) STRICT;
CREATE UNIQUE INDEX one_run_for_each_worker ON runs (worker) WHERE status = 'running';
CREATE UNIQUE INDEX runs_by_task ON runs (task) WHERE task IS NOT NULL;
CREATE INDEX runs_by_age ON runs (started_at);
CREATE INDEX runs_by_ending ON runs (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE run_steps (
    run        INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    -- Where its part of the run's log begins. The next step's is where it ends.
    log_offset INTEGER NOT NULL,
    record     BLOB NOT NULL,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;
