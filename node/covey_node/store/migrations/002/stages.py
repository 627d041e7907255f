"""Stages are stored, and one answer may be judged several times."""

from sqlite_utils import Database

from covey.v1.check_pb2 import Decision
from covey.v1.mesh_pb2 import Envelope
from covey.v1.task_pb2 import Task
from covey_node.store.upgrading import records_of

_TABLES = """
-- See tasks/stages.py.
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

-- What a task's last turn left for this node to judge.
CREATE TABLE seals (
    task INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,
    start TEXT NOT NULL, -- the digest before its first turn
    turn INTEGER NOT NULL, -- 0 if there is nothing to judge
    profile TEXT NOT NULL,
    digest TEXT NOT NULL, -- empty for a worktree, whose commit is judged
    fault TEXT NOT NULL -- why the workspace cannot be copied
) STRICT;

ALTER TABLE decisions RENAME TO one_for_each_turn;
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
INSERT INTO decisions SELECT rowid, * FROM one_for_each_turn;
DROP TABLE one_for_each_turn;
CREATE INDEX decisions_by_task ON decisions (task, attempt);
CREATE INDEX decisions_by_files ON decisions (scope, digest) WHERE status IN ('accepted', 'rejected');
"""
_STATUSES = {"accepted": "passed", "rejected": "failed", "out_of_date": "blocked", "cancelled": "closed"}
_LAST_OF_EACH_TASK = "seq = (SELECT max(seq) FROM decisions AS others WHERE others.task = decisions.task)"
_FIRST_RUN_FIELD = 30


def step(db: Database) -> None:
    db.executescript(_TABLES)
    notes = {}
    for seq, envelope in records_of(db, "outbox", "envelope", Envelope, "kind = 'verdict'"):
        if (verdict := envelope.verdict).state == "queued":
            (task,) = db.execute("SELECT task FROM outbox WHERE rowid = ?", [seq]).fetchone()
            notes[task, verdict.attempt, verdict.turn] = verdict.note
    for seq, decision in records_of(db, "decisions", "record", Decision, _LAST_OF_EACH_TASK):
        (task,) = db.execute("SELECT task FROM decisions WHERE seq = ?", [seq]).fetchone()
        _add_check(db, task, decision, notes.get((task, decision.attempt, decision.turn)))
    for task, run in records_of(db, "arrivals", "run", Task):
        _show_as_checking(db, task, run)


def _add_check(db: Database, task: int, decision: Decision, unsent_note: str | None) -> None:
    status, text = _STATUSES.get(decision.status, decision.status), decision.reason
    if unsent_note is not None:
        status, text = "sent_back", unsent_note
    answer = (task, decision.attempt, decision.turn)
    insert = "INSERT INTO stages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
    if db.execute("SELECT executor FROM tasks WHERE seq = ?", [task]).fetchone()[0]:
        db.execute(insert, [*answer, "fetch", decision.commit, "passed", "", ""])
    else:
        digest = "" if decision.commit else decision.workspace_digest
        db.execute("INSERT INTO seals VALUES (?, '', ?, ?, ?, '')", [task, decision.turn, decision.profile, digest])
    db.execute(insert, [*answer, "check", decision.commit, status, decision.reason_code, text])


def _show_as_checking(db: Database, seq: int, run: Task) -> None:
    """While its branch came home, a task had only the executor's last word but one in its record."""
    for _, task in records_of(db, "tasks", "record", Task, f"seq = {seq}"):
        for field in Task.DESCRIPTOR.fields:
            (run if field.number < _FIRST_RUN_FIELD else task).ClearField(field.name)  # type: ignore[arg-type]
        task.MergeFrom(run)
        task.state, task.outcome, task.reason_code, task.reason, task.ended_at = "checking", "", "", "", 0
        db.execute("UPDATE tasks SET state = 'checking', record = ? WHERE seq = ?", [task.SerializeToString(), seq])
