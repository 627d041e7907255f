-- One for each branch that a user has landed on. The record is a LandingQueue.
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

-- The record is a Landing.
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
CREATE INDEX landings_by_state ON landings (queue, state);
CREATE INDEX landings_by_name ON landings (scope, name);
CREATE INDEX landings_by_task ON landings (scope, task_id);
CREATE INDEX landings_by_plan ON landings (scope, plan_id, ended_at);
CREATE INDEX landings_by_checkout ON landings (queue, checkout);
CREATE INDEX landings_of_user ON landings (scope, ended_at);
CREATE INDEX landings_ended ON landings (ended_at) WHERE ended_at NOT NULL;
CREATE INDEX landings_untidy ON landings (seq) WHERE is_untidy;
