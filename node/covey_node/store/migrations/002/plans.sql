-- A plan that has been accepted. It goes with the last of its tasks.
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
INSERT INTO plans (scope, plan_id, told)
SELECT scope, plan_id, iif(count(parent), NULL, count(settled_at) = count(*)) FROM tasks
WHERE plan_id IS NOT NULL GROUP BY scope, plan_id ORDER BY min(seq);
