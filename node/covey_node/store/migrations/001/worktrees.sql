-- A checkout outlives its tasks: only a prune removes its folder.
CREATE TABLE checkouts (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    stage TEXT NOT NULL CHECK (stage IN ('new', 'made', 'ready', 'pruned')), -- 'made' still needs its setup
    record BLOB NOT NULL, -- Checkout
    UNIQUE (scope, name)
) STRICT;

CREATE TABLE checkout_tasks (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    name TEXT NOT NULL
) STRICT;
CREATE INDEX checkout_tasks_by_name ON checkout_tasks (name);

-- An executor's word that a task has ended, kept until its commit has reached this node too.
CREATE TABLE arrivals (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    run BLOB NOT NULL -- Task
) STRICT;
