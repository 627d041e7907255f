-- At a user's home: the nodes to which it has handed their work. See tasks/handed.py.
CREATE TABLE origins (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, since the ids of landing queues hold it
    scope TEXT NOT NULL,
    node TEXT NOT NULL,
    UNIQUE (scope, node)
) STRICT;

CREATE TABLE handovers (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    origin INTEGER NOT NULL REFERENCES origins ON DELETE CASCADE,
    key TEXT NOT NULL, -- what its grant calls it
    kind TEXT NOT NULL,
    name TEXT NOT NULL, -- a task's or a plan's id, or a queue's branch
    path TEXT NOT NULL, -- the user's repository, or ''
    is_written_here INTEGER NOT NULL, -- this node puts branches in that repository, and moves a queue's
    is_tied INTEGER NOT NULL, -- a retry of other work can bring it back
    prefix TEXT NOT NULL, -- of a plan's ids
    queue_id INTEGER NOT NULL, -- a queue's at the origin, once that is known
    state TEXT NOT NULL, -- 'open' while its grant holds, then 'ended', or 'cancelling' until the origin knows, and 'cancelled'
    ask_at REAL NOT NULL, -- when the origin is next asked whether it still has it, or 0 while it is open
    UNIQUE (origin, key)
) STRICT;
CREATE INDEX handovers_by_path ON handovers (origin, path) WHERE is_written_here;
CREATE INDEX handovers_due ON handovers (origin, ask_at);
CREATE INDEX handovers_cancelling ON handovers (origin) WHERE state = 'cancelling';
CREATE INDEX handovers_tied ON handovers (origin) WHERE is_tied AND state = 'ended';

CREATE TABLE handed_tasks (
    scope TEXT NOT NULL,
    task_id TEXT NOT NULL,
    handover INTEGER NOT NULL REFERENCES handovers ON DELETE CASCADE,
    PRIMARY KEY (scope, task_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX handed_tasks_by_handover ON handed_tasks (handover);

-- Empty unless this node was ever restored. Then: itself, and the members that have since said what it had handed them.
CREATE TABLE recalled (node TEXT PRIMARY KEY) STRICT;

-- At such an origin: the newest grant that each user's home has sent, for its seal.
CREATE TABLE handover_grants (scope TEXT PRIMARY KEY, hop TEXT NOT NULL) STRICT;

-- Likewise: ended tasks whose branch the home has yet to put in the user's repository.
CREATE TABLE undelivered (
    seq INTEGER PRIMARY KEY,
    task INTEGER NOT NULL UNIQUE REFERENCES tasks ON DELETE CASCADE,
    scope TEXT NOT NULL
) STRICT;
CREATE INDEX undelivered_by_scope ON undelivered (scope);
