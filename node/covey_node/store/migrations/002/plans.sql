-- A plan that has been accepted. It goes with the last of its tasks.
CREATE TABLE plans (
    seq INTEGER PRIMARY KEY,
    scope TEXT NOT NULL,
    plan_id TEXT NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 1,
    UNIQUE (scope, plan_id)
) STRICT;
CREATE INDEX plans_by_age ON plans (scope);
INSERT INTO plans (scope, plan_id)
SELECT scope, plan_id FROM tasks WHERE plan_id IS NOT NULL GROUP BY scope, plan_id ORDER BY min(seq);
UPDATE tasks SET plain = 0 WHERE plan_id IS NOT NULL;
