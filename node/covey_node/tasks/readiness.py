"""When a queued task may go to its worker: its dependencies, and its parent's limit on running children."""

from collections.abc import Callable, Sequence
from enum import StrEnum

from covey.v1.task_pb2 import Handoff, Task
from covey.words import ENDINGS, Outcome, State
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.handoffs import handoff_of, missing
from covey_node.tasks.lifecycle import Event, Lifecycle
from covey_node.tasks.rows import OPEN_SQL, Hold, Row
from covey_node.tasks.settings import DelegationSettings

_MOST_FULL_HANDOFFS = 100


class Need(StrEnum):
    AFTER = "after"
    AFTER_ANY = "after_any"
    # A follow-up only must not overtake; its session keeps it from running alongside.
    FOLLOWS = "follows"


class Verdict(StrEnum):
    OPEN = "open"
    MET = "met"
    BROKEN = "broken"


def judge(need: str, upstream: Task, *, held: bool) -> Verdict:
    """How one dependency stands."""
    if need == Need.FOLLOWS:
        return Verdict.OPEN if held else Verdict.MET
    if upstream.state not in ENDINGS:
        return Verdict.OPEN
    return Verdict.MET if need == Need.AFTER_ANY or upstream.outcome == Outcome.COMPLETED else Verdict.BROKEN


class Readiness:
    def __init__(self, lifecycle: Lifecycle, settings: Callable[[], DelegationSettings]) -> None:
        self._lifecycle = lifecycle
        self._settings = settings

    def advance(self, tx: Tx, row: Row) -> None:
        """Every path that could start a task comes through here: sending, endings, retries and resumes."""
        if row.task.state != State.QUEUED:
            return
        if row.hold:
            if broken := self._first(tx, row, Verdict.BROKEN):
                self._fail(tx, row, *broken)
            elif awaited := self._first(tx, row, Verdict.OPEN):
                self._hold(tx, row, Hold.DEPENDENCIES, f"waiting for its dependency {awaited[1]}")
            elif row.parent is not None and not self._has_slot(tx, row.parent):
                self._hold(tx, row, Hold.SLOT, "waiting for one of its parent's running children to end")
            else:
                self._let_go(tx, row)
        else:
            self._lifecycle.release(tx, row)

    def depend(self, tx: Tx, row: Row, needs: Sequence[tuple[Need, Row]]) -> None:
        for _, upstream in needs:
            rows.tie(tx, upstream)
        tx.execute_many(
            "INSERT INTO dependencies VALUES (?, ?, ?, ?, ?)",
            [(row.seq, up.seq, up.task.task_id, need, judge(need, up.task, held=bool(up.hold))) for need, up in needs],
        )

    def is_needed(self, db: Reader, row: Row) -> bool:
        """By an open dependent, or by a follow-up, which shares its session."""
        sql = f"""SELECT 1 FROM dependencies JOIN tasks ON tasks.seq = task
                  WHERE needs = ? AND (kind = 'follows' OR {OPEN_SQL})"""
        return bool(db.one(sql, row.seq))

    def _first(self, tx: Tx, row: Row, verdict: Verdict) -> tuple[int | None, str] | None:
        sql = "SELECT needs, needs_id FROM dependencies WHERE task = ? AND verdict = ? LIMIT 1"
        found = tx.one(sql, row.seq, verdict)
        return (found[0], found[1]) if found else None

    def _has_slot(self, tx: Tx, parent: int) -> bool:
        (running,) = tx.one(f"SELECT count(*) FROM tasks WHERE parent = ? AND hold = '' AND {OPEN_SQL}", parent)
        return bool(running < self._settings().max_running_children)

    def _hold(self, tx: Tx, row: Row, hold: Hold, reason: str) -> None:
        if row.task.reason != reason:
            row.hold, row.task.reason = hold, reason
            self._lifecycle.save(tx, row)

    def _let_go(self, tx: Tx, row: Row) -> None:
        row.hold, row.task.reason, row.task.queued_at = Hold.NONE, "", tx.now
        if row.task.after or row.task.after_any:
            assignment = row.assignment(tx)
            del assignment.handoffs[:]
            assignment.handoffs.extend(self._handoffs(tx, row))
            row.store_assignment(tx, assignment)
        self._lifecycle.save(tx, row)
        self._lifecycle.release(tx, row)
        self._lifecycle.follow_through(tx, row, self._rejudge_dependents)

    def _handoffs(self, tx: Tx, row: Row) -> list[Handoff]:
        sql = "SELECT needs, needs_id FROM dependencies WHERE task = ? AND kind != 'follows' ORDER BY rowid"
        needs = tx.all(sql, row.seq)
        # They travel in one message, so very many lose their detail.
        trim = rows.listed if len(needs) > _MOST_FULL_HANDOFFS else lambda task: task
        return [handoff_of(trim(rows.get(tx, seq).task)) if seq else missing(task_id) for seq, task_id in needs]

    def _fail(self, tx: Tx, row: Row, needs: int | None, needs_id: str) -> None:
        upstream = rows.get(tx, needs).task if needs else Task(task_id=needs_id, outcome=Outcome.NO_RESULT)
        row.task.caused_by = upstream.caused_by or needs_id
        if upstream.caused_by:
            reason = f"it needs {needs_id}, which never ran because {upstream.caused_by} did not succeed"
        else:
            why = upstream.reason or upstream.summary
            reason = f"it needs {needs_id}, whose outcome is {upstream.outcome}" + (f": {why}" if why else "")
        self._lifecycle.apply(tx, row, Event.FAIL, "dependency_failed", reason)

    def _rejudge_dependents(self, tx: Tx, upstream: Row) -> None:
        sql = "SELECT rowid, task, kind, verdict FROM dependencies WHERE needs = ? ORDER BY rowid"
        changed = []
        for edge, dependent, need, old in tx.all(sql, upstream.seq):
            if (verdict := judge(need, upstream.task, held=bool(upstream.hold))) != old:
                tx.run("UPDATE dependencies SET verdict = ? WHERE rowid = ?", verdict, edge)
                changed.append(dependent)
        for dependent in changed:
            if (row := rows.get(tx, dependent)).hold:
                self.advance(tx, row)

    def ended(self, tx: Tx, row: Row) -> None:
        self._rejudge_dependents(tx, row)
        where = "WHERE parent = ? AND hold = 'slot' AND state = 'queued' ORDER BY seq LIMIT 1"
        while row.parent is not None and self._has_slot(tx, row.parent):
            if not (sibling := rows.select(tx, where, row.parent)):
                break
            self.advance(tx, sibling[0])

    def reopened(self, tx: Tx, row: Row) -> None:
        self._rejudge_dependents(tx, row)
