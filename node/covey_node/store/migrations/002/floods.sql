-- What a change still owes to other tasks: see tasks/arrears.py.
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

-- A large plan of which only a part is stored yet: its tasks past `after_seq`.
CREATE TABLE arriving_plans (scope TEXT PRIMARY KEY, plan_id TEXT NOT NULL, after_seq INTEGER NOT NULL) STRICT;

-- The one open dependency whose end makes a held task look at the others again.
-- So `dependencies.verdict` is not kept current: it counts only once `needs` has been pruned.
CREATE TABLE awaiting (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    needs INTEGER NOT NULL
) STRICT;
CREATE INDEX awaiting_by_need ON awaiting (needs);
INSERT INTO awaiting
SELECT task, max(needs) FROM dependencies JOIN tasks ON tasks.seq = task
WHERE hold = 'dependencies' AND verdict = 'open' AND needs IS NOT NULL GROUP BY task;

DROP INDEX dependencies_by_task;
CREATE INDEX dependencies_by_task ON dependencies (task);
CREATE INDEX follow_ups_by_need ON dependencies (needs) WHERE kind = 'follows';

CREATE INDEX tasks_by_age_in_family ON tasks (parent) WHERE parent IS NOT NULL;
CREATE INDEX tasks_open_in_plan ON tasks (scope, plan_id) WHERE plan_id IS NOT NULL AND settled_at IS NULL;
