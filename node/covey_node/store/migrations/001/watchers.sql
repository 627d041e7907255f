-- Every task writes here twice, so the usual life of a watcher needs only the plain columns and one index.
CREATE TABLE watchers (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    scope TEXT NOT NULL,
    state TEXT NOT NULL, -- a WatcherState
    created_at REAL NOT NULL,
    due_at REAL NOT NULL,
    wake_at REAL, -- when it takes its next step, if it has one
    closed_at REAL NOT NULL DEFAULT 0,
    closed_by TEXT NOT NULL DEFAULT '',
    record BLOB NOT NULL DEFAULT x'', -- Watcher, with the fields that neither a column nor the task has
    PRIMARY KEY (task, attempt)
) STRICT, WITHOUT ROWID;
CREATE INDEX watchers_not_done ON watchers (wake_at, scope, state) WHERE state != 'done';

CREATE TABLE notifications (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    number INTEGER NOT NULL,
    subject TEXT, -- the watcher or schedule that it is about, until that is resolved
    record BLOB NOT NULL, -- Notification
    UNIQUE (scope, number)
) STRICT;
CREATE INDEX notifications_by_subject ON notifications (subject, scope) WHERE subject IS NOT NULL;

CREATE TABLE deliveries (
    notification INTEGER NOT NULL REFERENCES notifications ON DELETE CASCADE,
    target TEXT NOT NULL, -- a hash of the user and the URL, which may hold a secret
    state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'failed')),
    tries INTEGER NOT NULL,
    send_at REAL NOT NULL,
    PRIMARY KEY (notification, target)
) STRICT, WITHOUT ROWID;
CREATE INDEX deliveries_pending ON deliveries (target, send_at) WHERE state = 'pending';
