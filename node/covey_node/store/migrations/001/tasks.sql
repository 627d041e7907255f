-- The record is the truth. The other columns are what statements guard on and indexes need.
CREATE TABLE tasks (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, since calls in progress hold it
    scope TEXT NOT NULL, -- whose it is: see users/callers.py
    task_id TEXT NOT NULL,
    sender TEXT NOT NULL, -- the peer that is its origin, or ''
    executor TEXT NOT NULL, -- the peer that runs it, or ''
    via_peer INTEGER NOT NULL, -- it or an ancestor came from a peer
    pulled INTEGER NOT NULL, -- its sender fetches the result, and is sent nothing
    plain INTEGER NOT NULL, -- see tasks/rows.py
    worker TEXT NOT NULL,
    parent INTEGER REFERENCES tasks ON DELETE SET NULL,
    plan_id TEXT,
    state TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    hold TEXT NOT NULL, -- what keeps a queued task from its worker, or ''
    unmet TEXT, -- 'pending' or 'ended' while its parent still needs it
    has_children INTEGER NOT NULL,
    has_attention INTEGER NOT NULL,
    settled_at REAL, -- since when it has been ended and acknowledged
    record BLOB NOT NULL, -- Task
    CONSTRAINT starts_or_runs_here CHECK (sender = '' OR executor = ''),
    CONSTRAINT only_queued_tasks_are_held CHECK (hold = '' OR state = 'queued')
) STRICT;
CREATE UNIQUE INDEX tasks_by_id ON tasks (scope, task_id);
-- With the columns that lists filter by, so that a filter which matches little reads no records.
CREATE INDEX tasks_by_state ON tasks (state, scope, seq, worker, executor);
CREATE INDEX tasks_by_parent ON tasks (parent, hold, state) WHERE parent IS NOT NULL;
CREATE INDEX tasks_by_plan ON tasks (scope, plan_id) WHERE plan_id IS NOT NULL;
CREATE INDEX tasks_unmet ON tasks (parent, unmet) WHERE unmet IS NOT NULL;
CREATE INDEX tasks_with_attention ON tasks (scope, parent) WHERE has_attention;
CREATE INDEX tasks_delegating_elsewhere ON tasks (scope, executor) WHERE has_children AND executor != '';
CREATE INDEX tasks_by_settling ON tasks (settled_at) WHERE settled_at IS NOT NULL;

-- Apart from the task, so that a change of state does not write a long prompt again.
CREATE TABLE assignments (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    fingerprint BLOB NOT NULL,
    assignment BLOB NOT NULL -- Assignment
) STRICT;

-- The tasks that named a conversation, at their origin.
CREATE TABLE contexts (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    began INTEGER NOT NULL -- it follows no other task
) STRICT;
CREATE INDEX contexts_by_name ON contexts (scope, name, began);

-- Report text past the first page, which is in the record.
CREATE TABLE report_pieces (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    start INTEGER NOT NULL, -- in characters
    text TEXT NOT NULL,
    UNIQUE (task, start)
) STRICT;

CREATE TABLE dependencies (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    needs INTEGER REFERENCES tasks ON DELETE SET NULL,
    needs_id TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('after', 'after_any', 'follows')),
    verdict TEXT NOT NULL CHECK (verdict IN ('open', 'met', 'broken'))
) STRICT;
CREATE INDEX dependencies_by_task ON dependencies (task, verdict);
CREATE INDEX dependencies_by_need ON dependencies (needs);

-- What a task has asked to be resumed for. The rowid is the order of asking.
CREATE TABLE waits (
    waiter INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    open INTEGER NOT NULL,
    UNIQUE (task, waiter)
) STRICT;
CREATE INDEX waits_by_waiter ON waits (waiter, open);

CREATE TABLE inbox (
    seq INTEGER PRIMARY KEY,
    session TEXT NOT NULL, -- scope, worker and session name
    reader INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, -- the task whose next turn gets it
    orphaned INTEGER NOT NULL, -- the reader has ended, so the session's next turn gets it
    position INTEGER NOT NULL, -- the order in which the children were sent
    kind TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('queued', 'delivered', 'read')),
    entry BLOB NOT NULL -- InboxEntry
) STRICT;
CREATE INDEX inbox_by_reader ON inbox (reader, state);
CREATE INDEX inbox_by_session ON inbox (session);
CREATE INDEX inbox_orphans ON inbox (session) WHERE orphaned;
