-- The attempts that a later one has replaced. The current one is in its task's row.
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

ALTER TABLE report_pieces RENAME TO pieces_of_format_1;
-- Report text past the first page, which is in the record. An attempt that goes on with a report shares its pieces.
CREATE TABLE report_pieces (
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    report_of INTEGER NOT NULL, -- the attempt that began the report
    start INTEGER NOT NULL, -- in characters
    text TEXT NOT NULL,
    UNIQUE (task, report_of, start)
) STRICT;
INSERT INTO report_pieces SELECT task, attempt, start, text FROM pieces_of_format_1 JOIN tasks ON seq = task;
DROP TABLE pieces_of_format_1;
