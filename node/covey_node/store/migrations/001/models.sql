-- The history of each session of a `model` worker.
CREATE TABLE model_messages (
    scope TEXT NOT NULL,
    worker TEXT NOT NULL,
    session TEXT NOT NULL,
    position INTEGER NOT NULL,
    -- A pydantic-ai message, as JSON.
    message BLOB NOT NULL,
    PRIMARY KEY (scope, worker, session, position)
);
