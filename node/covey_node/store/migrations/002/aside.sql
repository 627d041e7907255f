CREATE TABLE set_aside (
    seq INTEGER PRIMARY KEY,
    kind TEXT NOT NULL CHECK (kind IN ('task', 'record', 'message', 'step')),
    name TEXT NOT NULL,
    scope TEXT NOT NULL, -- the user who is told besides the owner, or ''
    task INTEGER, -- with attempt: what a retry settles. It outlives the task
    attempt INTEGER,
    at REAL NOT NULL,
    dismissed INTEGER NOT NULL,
    reason TEXT NOT NULL,
    remedy TEXT NOT NULL,
    content BLOB NOT NULL -- the record or the Envelope, as it was
) STRICT;
CREATE INDEX set_aside_by_name ON set_aside (kind, name);
