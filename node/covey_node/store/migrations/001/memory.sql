CREATE TABLE memory_users (
    number INTEGER PRIMARY KEY, -- starts each of this user's words in the index
    scope TEXT NOT NULL UNIQUE,
    entries INTEGER NOT NULL
) STRICT;

-- An entry outlives its task.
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
CREATE INDEX memories_by_user ON memories (user);
CREATE INDEX memories_by_task ON memories (task) WHERE task IS NOT NULL;

-- The rowid is memories.seq. memory/words.py splits the text, and the tokenizer only stems.
CREATE VIRTUAL TABLE memory_words USING fts5 (words, tokenize = 'porter ascii', detail = none, columnsize = 0);
CREATE TRIGGER memory_forgotten AFTER DELETE ON memories BEGIN
    DELETE FROM memory_words WHERE rowid = old.seq;
END;

CREATE TABLE standing_notes (
    scope TEXT NOT NULL,
    worker TEXT NOT NULL,
    text TEXT NOT NULL,
    updated_at REAL NOT NULL,
    PRIMARY KEY (scope, worker)
) STRICT;

-- Sessions that get a closing turn once their worker has nothing else to do.
CREATE TABLE closings_owed (
    worker TEXT NOT NULL,
    scope TEXT NOT NULL,
    session TEXT NOT NULL,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE, -- the session's last
    PRIMARY KEY (worker, scope, session)
) STRICT;
CREATE INDEX closings_by_task ON closings_owed (task);

-- The last day's, so that a restart does not renew the budget.
CREATE TABLE free_time_turns (
    worker TEXT NOT NULL,
    began_at REAL NOT NULL
) STRICT;
