"""What a task depends on, and how that stands.

An ending changes none of these records, since it may have as many as the square of a plan's size. A held task awaits
one open dependency, and looks at all of them again when that one has ended or any has failed.
"""

import json
from collections import OrderedDict
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from covey.limits import MAX_DEPENDENCIES
from covey.v1.mesh_pb2 import Assignment
from covey.words import ENDINGS, Outcome
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import rows
from covey_node.tasks.arrears import PAGE
from covey_node.tasks.handoffs import handoff_of, missing
from covey_node.tasks.rows import OPEN_SQL, Row

# As many ties as one step of pruning may cut.
MOST_TIES = 1000

_NEXT_DEPENDENTS = f"FROM dependencies WHERE needs = ?1 ORDER BY rowid LIMIT {MOST_TIES}"
_MOST_FULL_HANDOFFS = 100
_MOST_BRIEFS = 2 * MAX_DEPENDENCIES


class Need(StrEnum):
    AFTER = "after"
    AFTER_ANY = "after_any"
    # A follow-up only must not overtake; its session keeps it from running alongside.
    FOLLOWS = "follows"


class Verdict(StrEnum):
    OPEN = "open"
    MET = "met"
    BROKEN = "broken"


def judge(need: str, state: str, *, held: bool, succeeded: bool) -> Verdict:
    """How one dependency stands, given the task that is needed."""
    if need == "follows":
        return Verdict.OPEN if held else Verdict.MET
    if state not in ENDINGS:
        return Verdict.OPEN
    return Verdict.MET if succeeded or need == "after_any" else Verdict.BROKEN


class Upstream(NamedTuple):
    """As much of a task as it takes to depend on it."""

    task_id: str
    seq: int
    plain: bool
    hold: str
    plan_id: str | None

    @classmethod
    def of(cls, row: Row) -> "Upstream":
        return cls(row.task.task_id, row.seq, row.plain, row.hold, row.task.plan_id)


# The seq of a task, or None if it was pruned, and its id.
Needed = tuple[int | None, str]


class Standing(NamedTuple):
    broken: Needed | None
    open: list[Needed]
    # What it gets a handoff of, once nothing is broken or open.
    ended: list[Needed]


class _Brief(NamedTuple):
    succeeded: bool
    # An encoded Assignment with nothing but its short handoff.
    handoff: bytes


def look_up(db: Reader, scope: str, given: Sequence[str]) -> list[Upstream]:
    sql = """SELECT task_id, seq, plain, hold, plan_id FROM json_each(?) CROSS JOIN tasks
             WHERE scope = ? AND task_id = value"""
    found = {columns[0]: columns for columns in db.all(sql, json.dumps(given), scope)} if given else {}
    return [
        Upstream._make(found[task_id]) if task_id in found else Upstream.of(rows.require(db, scope, task_id))
        for task_id in given
    ]


def add(tx: Tx, row: Row, needs: Sequence[tuple[Need, Upstream]]) -> None:
    for _, upstream in needs:
        if upstream.plain:
            rows.tie(tx, rows.get(tx, upstream.seq))
    sql = "INSERT INTO dependencies VALUES (?, ?, ?, ?, 'open')"
    tx.execute_many(sql, [(row.seq, upstream.seq, upstream.task_id, str(need)) for need, upstream in needs])


def await_one(tx: Tx, row: Row, still_open: Sequence[Needed]) -> str:
    """Returns the id of the one chosen. Tasks mostly end in order, and in no simple order is this asked often."""
    awaited = tx.one("SELECT needs FROM awaiting WHERE task = ?", row.seq)
    seq, task_id = still_open[len(still_open) // 2 if awaited else -1]
    tx.defer("REPLACE INTO awaiting VALUES (?, ?)", row.seq, seq)
    return task_id


def await_none(tx: Tx, row: Row) -> None:
    if _has_any(row):
        tx.defer("DELETE FROM awaiting WHERE task = ?", row.seq)


def has_failed(row: Row) -> bool:
    return row.ended and row.task.outcome != Outcome.COMPLETED


def concerns_any(db: Reader, upstream: Row) -> bool:
    table = "dependencies" if has_failed(upstream) else "awaiting"
    return bool(db.one(f"SELECT 1 FROM {table} WHERE needs = ?", upstream.seq))


def concerned(db: Reader, upstream: int, place: int) -> list[tuple[int, int | None]]:
    """A page of the held tasks to which it matters how `upstream` stands now."""
    if not any(map(has_failed, rows.select(db, "WHERE seq = ?", upstream))):
        sql = f"SELECT task, task FROM awaiting WHERE needs = ? AND task > ? ORDER BY task LIMIT {PAGE}"
    else:
        sql = f"""SELECT edge.rowid, iif(kind = 'after' OR awaiting.needs = ?1, awaiting.task, NULL)
                  FROM dependencies AS edge LEFT JOIN awaiting USING (task)
                  WHERE edge.needs = ?1 AND edge.rowid > ?2 ORDER BY edge.rowid LIMIT {PAGE}"""
    return db.all(sql, upstream, place)


def failed_after(db: Reader, upstream: int, place: int) -> list[tuple[int, int | None]]:
    """A page of the failed tasks that need `upstream` to succeed."""
    sql = f"""SELECT edge.rowid, iif(kind = 'after' AND state = 'failed', seq, NULL)
              FROM dependencies AS edge CROSS JOIN tasks ON seq = task
              WHERE needs = ? AND edge.rowid > ? ORDER BY edge.rowid LIMIT {PAGE}"""
    return db.all(sql, upstream, place)


def has_dependents(db: Reader, row: Row) -> bool:
    return bool(db.one("SELECT 1 FROM dependencies WHERE needs = ? AND kind = 'after'", row.seq))


def holds_others_up(db: Reader, row: Row) -> bool:
    sql = "SELECT 1 FROM dependencies WHERE needs = ? AND (kind != 'follows' OR ?)"
    return not row.ended and bool(db.one(sql, row.seq, bool(row.hold)))


def took_others_down(db: Reader, row: Row) -> bool:
    return has_failed(row) and has_dependents(db, row)


def is_needed(db: Reader, row: Row) -> bool:
    """By a follow-up, which shares its session, or by an open one of the dependents that `outlive` comes to next."""
    sql = f"""SELECT 1 FROM dependencies INDEXED BY follow_ups_by_need WHERE needs = ?1 AND kind = 'follows' UNION ALL
              SELECT 1 FROM (SELECT task {_NEXT_DEPENDENTS}) CROSS JOIN tasks WHERE seq = task AND {OPEN_SQL}"""
    return bool(db.one(sql, row.seq))


def outlive(tx: Tx, upstream: Row) -> int:
    """Leaves its verdict with the next of its dependents, for a retry after it is pruned. Returns with how many."""
    sql = f"""UPDATE dependencies SET needs = NULL, verdict = iif(?2 AND kind = 'after', 'broken', 'met')
              WHERE rowid IN (SELECT rowid {_NEXT_DEPENDENTS})"""
    return tx.run(sql, upstream.seq, has_failed(upstream)).rowcount


def _has_any(row: Row) -> bool:
    return bool(row.task.after or row.task.after_any or row.task.follows)


class Upstreams:
    """Reads the tasks that others depend on. A stage of a plan asks about the same ones, task after task."""

    def __init__(self) -> None:
        self._briefs = OrderedDict[int, _Brief]()

    def saved(self, tx: Tx, row: Row) -> None:
        self._briefs.pop(row.seq, None)

    def standing(self, tx: Tx, row: Row) -> Standing:
        if not _has_any(row):
            return Standing(None, [], [])
        sql = """SELECT needs, needs_id, kind, verdict, state, hold != '' OR provisional.task
                 FROM dependencies LEFT JOIN tasks ON seq = needs LEFT JOIN provisional ON provisional.task = needs
                 WHERE dependencies.task = ? ORDER BY dependencies.rowid"""
        edges, still_open, ended = tx.all(sql, row.seq), list[Needed](), list[Needed]()
        for seq, task_id, need, verdict, state, hold in edges:
            if seq:
                succeeded = state == "completed" and need == "after" and self._succeeded(tx, seq, len(edges))
                verdict = judge(need, state, held=bool(hold), succeeded=succeeded)
            if verdict == "broken":
                return Standing((seq, task_id), [], [])
            if verdict == "open":
                still_open.append((seq, task_id))
            elif need != "follows":
                ended.append((seq, task_id))
        return Standing(None, still_open, ended)

    def hand_off(self, tx: Tx, ended: Sequence[Needed], assignment: Assignment) -> None:
        del assignment.handoffs[:]
        for seq, task_id in ended:
            if not seq:
                assignment.handoffs.append(missing(task_id))
            elif len(ended) > _MOST_FULL_HANDOFFS:
                # They travel in one message, so very many lose their detail.
                assignment.MergeFromString(self._brief(tx, seq).handoff)
            else:
                assignment.handoffs.append(handoff_of(rows.get(tx, seq).task))

    def _succeeded(self, tx: Tx, seq: int, among: int) -> bool:
        return self._brief(tx, seq).succeeded if among > _MOST_FULL_HANDOFFS else not has_failed(rows.get(tx, seq))

    def _brief(self, tx: Tx, seq: int) -> _Brief:
        if not (brief := self._briefs.get(seq)):
            row = rows.get(tx, seq)
            handoff = Assignment(handoffs=[handoff_of(rows.listed(row.task))]).SerializeToString()
            brief = self._briefs[seq] = _Brief(not has_failed(row), handoff)
            tx.on_rollback(partial(self._briefs.pop, seq, None))
            if len(self._briefs) > _MOST_BRIEFS:
                self._briefs.popitem(last=False)
        return brief
