-- The tasks that a node has started for another of its tasks: see reviews/side_tasks.py.
CREATE TABLE side_tasks (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    serves INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE
) STRICT;
CREATE INDEX side_tasks_by_served ON side_tasks (serves);

-- The checkouts of ended reviews and of candidates that lost, until they are removed.
CREATE TABLE throwaways (scope TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (scope, name)) STRICT;
