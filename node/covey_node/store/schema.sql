-- Today's schema. Written by `make generate` from migrations/, whose files say more about each table.

CREATE TABLE abandoned (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    peer TEXT NOT NULL,
    PRIMARY KEY (task, attempt)
) STRICT, WITHOUT ROWID;

CREATE TABLE applied (peer TEXT PRIMARY KEY, epoch TEXT NOT NULL, seq INTEGER NOT NULL) STRICT;

CREATE TABLE arrears (
    seq INTEGER PRIMARY KEY,
    cause INTEGER NOT NULL, -- the seq of the first debt of the change from which it follows
    scope TEXT NOT NULL,
    halts INTEGER NOT NULL,
    chore TEXT NOT NULL,
    subject ANY NOT NULL,
    place INTEGER NOT NULL, -- how far the chore has got
    UNIQUE (scope, chore, subject)
) STRICT;
CREATE INDEX arrears_in_order ON arrears (scope, halts DESC, cause);

CREATE TABLE arrivals (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    run BLOB NOT NULL -- Task
) STRICT;

CREATE TABLE arriving_plans (scope TEXT PRIMARY KEY, plan_id TEXT NOT NULL, after_seq INTEGER NOT NULL) STRICT;

CREATE TABLE assignments (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    fingerprint BLOB NOT NULL,
    assignment BLOB NOT NULL -- Assignment
) STRICT;

CREATE TABLE attempts (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    executor TEXT NOT NULL, -- the peer that ran it, or ''
    ending_known INTEGER NOT NULL, -- a restored origin may hear of a later attempt first
    input_tokens INTEGER NOT NULL, -- these five repeat its usage, so that a sum reads no records
    output_tokens INTEGER NOT NULL,
    model_calls INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    duration_s REAL NOT NULL,
    record BLOB NOT NULL, -- Task
    UNIQUE (task, attempt)
) STRICT;

CREATE TABLE audit (
    number  INTEGER PRIMARY KEY,
    at      REAL NOT NULL,
    actor   TEXT NOT NULL,
    action  TEXT NOT NULL,
    subject TEXT NOT NULL,
    -- A JSON object of texts.
    details TEXT NOT NULL
) STRICT;
CREATE TRIGGER audit_is_never_changed BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
CREATE TRIGGER audit_is_never_cut BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

CREATE TABLE audited_settings (
    key    TEXT PRIMARY KEY,
    digest BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE awaiting (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    needs INTEGER NOT NULL
) STRICT;
CREATE INDEX awaiting_by_need ON awaiting (needs);

CREATE TABLE baselines (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    files TEXT NOT NULL -- JSON: the digest of each path
) STRICT;

CREATE TABLE catalogs (peer TEXT PRIMARY KEY, workers BLOB NOT NULL) STRICT;

CREATE TABLE checkout_tasks (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    name TEXT NOT NULL
) STRICT;
CREATE INDEX checkout_tasks_by_name ON checkout_tasks (name);

CREATE TABLE checkouts (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    stage TEXT NOT NULL CHECK (stage IN ('new', 'made', 'ready', 'pruned')), -- 'made' still needs its setup
    record BLOB NOT NULL, -- Checkout
    UNIQUE (scope, name)
) STRICT;

CREATE TABLE closings_owed (
    worker TEXT NOT NULL,
    scope TEXT NOT NULL,
    session TEXT NOT NULL,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, -- the session's last
    PRIMARY KEY (worker, scope, session)
) STRICT;
CREATE INDEX closings_by_task ON closings_owed (task);

CREATE TABLE contexts (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    began INTEGER NOT NULL -- it follows no other task
) STRICT;
CREATE INDEX contexts_by_name ON contexts (scope, name, began);

CREATE TABLE copied (only_row INTEGER PRIMARY KEY CHECK (only_row = 1)) STRICT;

CREATE TABLE decisions (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    scope TEXT NOT NULL,
    attempt INTEGER NOT NULL, -- 0 for one that was made for a peer's follow-up: see checks/borrowing.py
    turn INTEGER NOT NULL,
    status TEXT NOT NULL,
    digest TEXT NOT NULL,
    record BLOB NOT NULL -- Decision
) STRICT;
CREATE INDEX decisions_by_files ON decisions (scope, digest) WHERE status IN ('accepted', 'rejected');
CREATE INDEX decisions_by_task ON decisions (task, attempt);

CREATE TABLE deliveries (
    notification INTEGER NOT NULL REFERENCES notifications ON DELETE CASCADE,
    target TEXT NOT NULL, -- a hash of the user and the URL, which may hold a secret
    state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'failed')),
    tries INTEGER NOT NULL,
    send_at REAL NOT NULL,
    PRIMARY KEY (notification, target)
) STRICT, WITHOUT ROWID;
CREATE INDEX deliveries_pending ON deliveries (target, send_at) WHERE state = 'pending';

CREATE TABLE dependencies (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    needs INTEGER REFERENCES tasks ON DELETE SET NULL,
    needs_id TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('after', 'after_any', 'follows')),
    verdict TEXT NOT NULL CHECK (verdict IN ('open', 'met', 'broken'))
) STRICT;
CREATE INDEX dependencies_by_need ON dependencies (needs);
CREATE INDEX dependencies_by_task ON dependencies (task);
CREATE INDEX follow_ups_by_need ON dependencies (needs) WHERE kind = 'follows';

CREATE TABLE errands (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL,
    holder TEXT NOT NULL,
    task_id TEXT NOT NULL,
    attempt INTEGER NOT NULL
) STRICT;
CREATE INDEX errands_by_task ON errands (scope, holder, task_id);

CREATE TABLE free_time_turns (
    worker TEXT NOT NULL,
    began_at REAL NOT NULL
) STRICT;

CREATE TABLE handed_tasks (
    scope TEXT NOT NULL,
    task_id TEXT NOT NULL,
    handover INTEGER NOT NULL REFERENCES handovers ON DELETE CASCADE,
    PRIMARY KEY (scope, task_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX handed_tasks_by_handover ON handed_tasks (handover);

CREATE TABLE handover_grants (scope TEXT PRIMARY KEY, hop TEXT NOT NULL) STRICT;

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
CREATE INDEX handovers_cancelling ON handovers (origin) WHERE state = 'cancelling';
CREATE INDEX handovers_due ON handovers (origin, ask_at);
CREATE INDEX handovers_tied ON handovers (origin) WHERE is_tied AND state = 'ended';

CREATE TABLE holders (
    name TEXT NOT NULL, -- a user's, or owner@NODE for a member
    id TEXT NOT NULL,
    bare INTEGER NOT NULL, -- their records are kept under the name alone
    since REAL NOT NULL,
    PRIMARY KEY (name, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE identity (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    name TEXT NOT NULL,
    epoch TEXT NOT NULL,
    key BLOB NOT NULL,
    certificate BLOB NOT NULL,
    ca_certificate BLOB NOT NULL,
    ca_key BLOB -- on the founder only
) STRICT;

CREATE TABLE inbox (
    seq INTEGER PRIMARY KEY,
    session TEXT NOT NULL, -- scope, worker and session name
    reader INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, -- the task whose next turn gets it
    orphaned INTEGER NOT NULL, -- the reader has ended, so the session's next turn gets it
    position INTEGER NOT NULL, -- the order in which the children were sent
    kind TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('queued', 'delivered', 'read')),
    entry BLOB NOT NULL -- InboxEntry
, required INTEGER NOT NULL DEFAULT 0) STRICT;
CREATE INDEX inbox_by_reader ON inbox (reader, state, position, required);
CREATE INDEX inbox_by_session ON inbox (session);
CREATE INDEX inbox_orphans ON inbox (session) WHERE orphaned;

CREATE TABLE invites (
    key_id TEXT PRIMARY KEY,
    expires_at REAL NOT NULL,
    used_by TEXT -- the key id of the member that it made
) STRICT;

CREATE TABLE items (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint BLOB NOT NULL, -- of the request that added it
    title TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('open', 'in_progress', 'blocked', 'done')),
    owner TEXT NOT NULL,
    revision INTEGER NOT NULL,
    task INTEGER REFERENCES tasks ON DELETE SET NULL,
    task_id TEXT NOT NULL,
    lease_expires_at REAL,
    created_at REAL NOT NULL, -- never the same twice for one scope, so that it orders them
    updated_at REAL NOT NULL,
    description TEXT NOT NULL,
    UNIQUE (scope, key),
    CONSTRAINT a_lease_has_an_owner CHECK (lease_expires_at IS NULL OR owner != '')
) STRICT;
CREATE INDEX items_by_lease ON items (lease_expires_at) WHERE lease_expires_at IS NOT NULL;
CREATE INDEX items_by_task ON items (task) WHERE task IS NOT NULL;
CREATE INDEX items_free ON items (scope, created_at) WHERE owner = '' AND status = 'open';
CREATE INDEX items_in_order ON items (scope, created_at);

CREATE TABLE landing_queues (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL,
    repository TEXT NOT NULL,
    branch TEXT NOT NULL,
    -- The node moves the branch, and nothing is in its way.
    is_moving INTEGER NOT NULL,
    record BLOB NOT NULL,
    UNIQUE (scope, repository, branch)
) STRICT;

CREATE TABLE landings (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    queue INTEGER NOT NULL REFERENCES landing_queues,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    task_id TEXT NOT NULL,
    plan_id TEXT NOT NULL,
    checkout TEXT NOT NULL,
    state TEXT NOT NULL,
    -- It has landed, and its checkout is still to be pruned.
    is_untidy INTEGER NOT NULL,
    ended_at REAL,
    record BLOB NOT NULL
) STRICT;
CREATE INDEX landings_by_checkout ON landings (queue, checkout);
CREATE INDEX landings_by_name ON landings (scope, name);
CREATE INDEX landings_by_plan ON landings (scope, plan_id, ended_at);
CREATE INDEX landings_by_state ON landings (queue, state);
CREATE INDEX landings_by_task ON landings (scope, task_id);
CREATE INDEX landings_ended ON landings (ended_at) WHERE ended_at NOT NULL;
CREATE INDEX landings_of_user ON landings (scope, ended_at);
CREATE INDEX landings_untidy ON landings (seq) WHERE is_untidy;

CREATE TABLE lapses (
    worker TEXT PRIMARY KEY,
    cause TEXT NOT NULL,
    since REAL NOT NULL,
    until REAL NOT NULL,
    said TEXT NOT NULL
) STRICT;

CREATE TABLE lapses_told (
    handle TEXT NOT NULL,
    since REAL NOT NULL,
    scope TEXT NOT NULL,
    PRIMARY KEY (handle, since, scope)
) STRICT, WITHOUT ROWID;

CREATE TABLE memories (
    seq INTEGER PRIMARY KEY,
    user INTEGER NOT NULL REFERENCES memory_users ON DELETE CASCADE,
    id TEXT NOT NULL,
    task INTEGER REFERENCES tasks ON DELETE SET NULL, -- with attempt and turn: who saved it
    attempt INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    record BLOB NOT NULL, -- Memory
    UNIQUE (user, id)
) STRICT;
CREATE INDEX memories_by_task ON memories (task) WHERE task IS NOT NULL;
CREATE INDEX memories_by_user ON memories (user);
CREATE TRIGGER memory_forgotten AFTER DELETE ON memories BEGIN
    DELETE FROM memory_words WHERE rowid = old.seq;
END;

CREATE TABLE memory_users (
    number INTEGER PRIMARY KEY, -- starts each of this user's words in the index
    scope TEXT NOT NULL UNIQUE,
    entries INTEGER NOT NULL
) STRICT;

CREATE VIRTUAL TABLE memory_words USING fts5 (words, tokenize = 'porter ascii', detail = none, columnsize = 0);

CREATE TABLE "model_messages" (
   "scope" TEXT NOT NULL,
   "worker" TEXT NOT NULL,
   "session" TEXT NOT NULL,
   "position" INTEGER NOT NULL,
   -- A pydantic-ai message, as JSON.
   "message" BLOB NOT NULL,
   PRIMARY KEY ("scope", "worker", "session", "position")
) STRICT;

CREATE TABLE notifications (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    number INTEGER NOT NULL,
    subject TEXT, -- the watcher or schedule that it is about, until that is resolved
    record BLOB NOT NULL, -- Notification
    UNIQUE (scope, number)
) STRICT;
CREATE INDEX notifications_by_subject ON notifications (subject, scope) WHERE subject IS NOT NULL;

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

CREATE TABLE origins (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, since the ids of landing queues hold it
    scope TEXT NOT NULL,
    node TEXT NOT NULL,
    UNIQUE (scope, node)
) STRICT;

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

CREATE TABLE outlived (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    parent INTEGER NOT NULL
) STRICT;
CREATE INDEX outlived_by_parent ON outlived (parent);

CREATE TABLE own_changes (subject TEXT PRIMARY KEY, version INTEGER NOT NULL, text TEXT NOT NULL) STRICT;

CREATE TABLE pauses (worker TEXT PRIMARY KEY) STRICT;

CREATE TABLE peer_protocols (peer TEXT PRIMARY KEY, protocol INTEGER NOT NULL) STRICT;

CREATE TABLE plans (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    plan_id TEXT NOT NULL,
    prefix TEXT NOT NULL DEFAULT '', -- before the id of each of its tasks: see tasks/plan_names.py
    attempt INTEGER NOT NULL DEFAULT 1,
    -- Grows whenever work is added to it or retried. Its user was told of the ending that followed `told`.
    openings INTEGER NOT NULL DEFAULT 1,
    told INTEGER, -- NULL for a worker's plan, of which no one is told
    UNIQUE (scope, plan_id)
) STRICT;
CREATE INDEX plans_by_age ON plans (scope);

CREATE TABLE provisional (task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE) STRICT;

CREATE TABLE recalled (node TEXT PRIMARY KEY) STRICT;

CREATE TABLE report_pieces (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    report_of INTEGER NOT NULL, -- the attempt that began the report
    start INTEGER NOT NULL, -- in characters
    text TEXT NOT NULL,
    UNIQUE (task, report_of, start)
) STRICT;

CREATE TABLE repositories_sent (
    scope TEXT NOT NULL,
    source TEXT NOT NULL,
    executor TEXT NOT NULL,
    PRIMARY KEY (scope, source, executor)
) STRICT, WITHOUT ROWID;

CREATE TABLE restored_alone (only_row INTEGER PRIMARY KEY CHECK (only_row = 1)) STRICT;

CREATE TABLE roster (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    signed BLOB NOT NULL -- SignedRoster
) STRICT;

CREATE TABLE run_steps (
    run        INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    -- Where its part of the run's log begins. The next step's is where it ends.
    log_offset INTEGER NOT NULL,
    record     BLOB NOT NULL,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;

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
CREATE INDEX runs_by_age ON runs (started_at);
CREATE INDEX runs_by_ending ON runs (ended_at) WHERE ended_at IS NOT NULL;
CREATE UNIQUE INDEX runs_by_task ON runs (task) WHERE task IS NOT NULL;

CREATE TABLE schedules (
    name TEXT PRIMARY KEY,
    timing TEXT NOT NULL, -- the expression and zone that `handled_until` holds for
    handled_until REAL NOT NULL, -- no tick up to this time is still to be sent
    record BLOB NOT NULL -- Schedule, with only the fields on its last tick
) STRICT;

CREATE TABLE seals (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    start TEXT NOT NULL, -- the digest before its first turn
    turn INTEGER NOT NULL, -- 0 if there is nothing to judge
    profile TEXT NOT NULL,
    digest TEXT NOT NULL, -- empty for a worktree, whose commit is judged
    fault TEXT NOT NULL -- why the workspace cannot be copied
) STRICT;

CREATE TABLE sent (peer TEXT PRIMARY KEY, epoch TEXT NOT NULL, seq INTEGER NOT NULL) STRICT;

CREATE TABLE sent_without_grant (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL
) STRICT;

CREATE TABLE sessions (
    scope TEXT NOT NULL,
    worker TEXT NOT NULL,
    executor TEXT NOT NULL,
    PRIMARY KEY (scope, worker, executor)
) STRICT, WITHOUT ROWID;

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

CREATE TABLE side_tasks (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    serves INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE
) STRICT;
CREATE INDEX side_tasks_by_served ON side_tasks (serves);

CREATE TABLE stages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, since its job holds it
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    attempt INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    name TEXT NOT NULL,
    commit_id TEXT NOT NULL,
    status TEXT NOT NULL, -- see tasks/stage_rows.py
    code TEXT NOT NULL,
    text TEXT NOT NULL, -- the reason, or the note for the worker
    UNIQUE (task, attempt, turn, name)
) STRICT;
CREATE INDEX stages_running ON stages (task) WHERE status = 'running';

CREATE TABLE standing_notes (
    scope TEXT NOT NULL,
    worker TEXT NOT NULL,
    text TEXT NOT NULL,
    updated_at REAL NOT NULL,
    PRIMARY KEY (scope, worker)
) STRICT;

CREATE TABLE successors (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    successor INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE
) STRICT;
CREATE INDEX successors_by_successor ON successors (successor);

CREATE TABLE superseded (
    only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
    founder TEXT NOT NULL
) STRICT;

CREATE TABLE tampering (
    place TEXT PRIMARY KEY, -- the workspace, and the version of the profile
    changes TEXT NOT NULL -- JSON: see checks/baselines.py
) STRICT;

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
    record BLOB NOT NULL, peer_key TEXT NOT NULL DEFAULT '', -- Task
    CONSTRAINT starts_or_runs_here CHECK (sender = '' OR executor = ''),
    CONSTRAINT only_queued_tasks_are_held CHECK (hold = '' OR state = 'queued')
) STRICT;
CREATE INDEX tasks_by_age_in_family ON tasks (parent) WHERE parent IS NOT NULL;
CREATE UNIQUE INDEX tasks_by_id ON tasks (scope, task_id);
CREATE INDEX tasks_by_parent ON tasks (parent, hold, state) WHERE parent IS NOT NULL;
CREATE INDEX tasks_by_plan ON tasks (scope, plan_id) WHERE plan_id IS NOT NULL;
CREATE INDEX tasks_by_settling ON tasks (settled_at) WHERE settled_at IS NOT NULL;
CREATE INDEX tasks_by_state ON tasks (state, scope, seq, worker, executor);
CREATE INDEX tasks_delegating_elsewhere ON tasks (scope, executor) WHERE has_children AND executor != '';
CREATE INDEX tasks_open_in_plan ON tasks (scope, plan_id) WHERE plan_id IS NOT NULL AND settled_at IS NULL;
CREATE INDEX tasks_unmet ON tasks (parent, unmet) WHERE unmet IS NOT NULL;
CREATE INDEX tasks_with_attention ON tasks (scope, parent) WHERE has_attention;

CREATE TABLE throwaways (scope TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (scope, name)) STRICT;

CREATE TABLE unconfirmed (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    peer TEXT NOT NULL,
    scope TEXT NOT NULL, -- whose it claims to be
    task_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    envelope BLOB NOT NULL,
    UNIQUE (peer, scope, task_id)
) STRICT;
CREATE INDEX unconfirmed_in_order ON unconfirmed (peer, scope);

CREATE TABLE undelivered (
    seq INTEGER PRIMARY KEY,
    task INTEGER NOT NULL UNIQUE REFERENCES tasks ON DELETE CASCADE,
    scope TEXT NOT NULL
) STRICT;
CREATE INDEX undelivered_by_scope ON undelivered (scope);

CREATE TABLE waits (
    waiter INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    open INTEGER NOT NULL,
    UNIQUE (task, waiter)
) STRICT;
CREATE INDEX waits_by_waiter ON waits (waiter, open);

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

CREATE TABLE workspace_heads (
    workspace TEXT PRIMARY KEY,
    commit_id TEXT NOT NULL, -- empty if a turn made the repository
    checks TEXT NOT NULL,
    fault TEXT NOT NULL, -- why the file is refused
    left_at TEXT NOT NULL -- HEAD when the last turn there ended; empty during a turn, and after a crash in one
) STRICT;
