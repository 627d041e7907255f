"""Orders and runs as this node stores them, and the ways to look them up."""

import json
import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from covey.errors import InvalidArgument, NotFound
from covey.v1.order_pb2 import ListOrdersRequest, ListRunsRequest, Order, Run, RunStep
from covey_node.store import aside, pages
from covey_node.store.transaction import Reader, Tx
from covey_node.users.callers import OWNER, acting_user

HISTORY_STEPS = 200
_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,119}")

_ORDERS = """
SELECT key, worker, added_at, record,
       (SELECT key FROM runs WHERE status = 'running' AND worker = orders.worker AND order_key = orders.key)
FROM orders"""
_RUNS = "SELECT seq, key, order_key, scope, task, workspace, record, worker, status, started_at FROM runs"
_IN_SIGHT = "(?2 IS NULL OR worker IN (SELECT value FROM json_each(?2)))"


class Status(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class StepStatus(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True)
class Sight:
    """Whose orders and runs a caller sees: those of the workers that they may use, and the runs that they started."""

    scope: str
    # None is all, for an admin.
    workers: frozenset[str] | None

    def covers(self, worker: str) -> bool:
        return self.workers is None or worker in self.workers

    def as_json(self) -> str | None:
        return None if self.workers is None else json.dumps(list(self.workers))


@dataclass(frozen=True, slots=True)
class StoredRun:
    seq: int
    key: str
    order_key: str
    scope: str
    # Its task's row, while it is running.
    task: int | None
    workspace: Path
    run: Run


def key_of(given_id: str) -> str:
    return given_id.partition("@")[0]


def check_key(key: str) -> None:
    if not _KEY.fullmatch(key):
        raise InvalidArgument(f"{key[:80]!r} cannot be a key", "Use up to 120 letters, digits, and - _ . :")


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def no_such_order(given_id: str) -> NotFound:
    return NotFound(f"there is no order {given_id[:200]!r}", "`covey order list` shows those of your workers.")


def no_such_run(given_id: str) -> NotFound:
    return NotFound(f"there is no run {given_id[:200]!r}", "`covey order runs` shows those of your workers.")


def place_of(listed: Order | Run) -> tuple[float, str]:
    """What lists are sorted by, on one node and over many."""
    return listed.added_at if isinstance(listed, Order) else listed.started_at, listed.id


def token_after(listed: Order | Run) -> str:
    return "{!r} {}".format(*place_of(listed))


def _page(wanted: ListOrdersRequest | ListRunsRequest) -> tuple[float, str, int]:
    """The place below which it lies, and one more than its size."""
    at, last_id = pages.parts_of(wanted.page_token, r"(\d{1,12}\.\d{1,20}) (.+)") if wanted.page_token else ("inf", "")
    return float(at), last_id, pages.size_of(wanted.page_size) + 1


class Records:
    """Ids are put together on reading, since a node that is still alone can be renamed."""

    def __init__(self, node: str) -> None:
        self.node = node

    def order(self, db: Reader, sight: Sight, given_id: str) -> Order:
        columns = db.one(f"{_ORDERS} WHERE key = ?", key_of(given_id))
        if columns and sight.covers((order := self._order(db, columns)).worker):
            return order
        raise no_such_order(given_id)

    def text(self, db: Reader, order_id: str) -> str:
        return str(db.one("SELECT text FROM orders WHERE key = ?", key_of(order_id))[0])

    def orders(self, db: Reader, sight: Sight, wanted: ListOrdersRequest) -> list[Order]:
        """One more than a page, if there are more."""
        sql = f"""{_ORDERS} WHERE {_IN_SIGHT} AND ?3 IN ('', worker) AND instr(lower(key || '@' || ?1), ?4)
                  AND instr(folded_title, ?5) AND instr(folded_file_name, ?6)
                  AND (added_at, key || '@' || ?1) < (?7, ?8) ORDER BY added_at DESC, key || '@' DESC LIMIT ?9"""
        texts = map(folded, (wanted.id, wanted.title, wanted.file_name))
        values = (key_of(wanted.worker), *texts, *_page(wanted))
        return [self._order(db, columns) for columns in db.all(sql, self.node, sight.as_json(), *values)]

    def find_run(self, db: Reader, key: str) -> StoredRun | None:
        return self._run(db, columns) if (columns := db.one(f"{_RUNS} WHERE key = ?", key)) else None

    def run(self, db: Reader, sight: Sight, given_id: str) -> StoredRun:
        stored = self.find_run(db, key_of(given_id))
        if stored and (sight.covers(stored.run.worker) or stored.scope == sight.scope):
            return stored
        raise no_such_run(given_id)

    def run_of_task(self, db: Reader, task: int) -> StoredRun | None:
        """None once the run has ended."""
        return self._run(db, columns) if (columns := db.one(f"{_RUNS} WHERE task = ?", task)) else None

    def running(self, db: Reader) -> list[StoredRun]:
        return [self._run(db, columns) for columns in db.all(f"{_RUNS} WHERE status = 'running'")]

    def runs(self, db: Reader, sight: Sight, wanted: ListRunsRequest) -> list[Run]:
        """One more than a page, if there are more."""
        if wanted.status and wanted.status not in set(Status):
            raise InvalidArgument(f"a run's status is one of {', '.join(Status)}")
        sql = f"""{_RUNS} WHERE ({_IN_SIGHT} OR scope = ?3) AND ?4 IN ('', worker) AND ?5 IN ('', status)
                  AND (?6 IN ('', scope) OR instr(scope, ?6 || '.') = 1)
                  AND instr(lower(key || '@' || ?1 || ' ' || order_key || '@' || ?1), ?7)
                  AND instr(folded_name, ?8) AND (started_at, key || '@' || ?1) < (?9, ?10)
                  ORDER BY started_at DESC, key || '@' DESC LIMIT ?11"""
        starter = OWNER if wanted.started_by == acting_user(OWNER, self.node) else wanted.started_by
        filters = (key_of(wanted.worker), wanted.status, starter, folded(wanted.id), folded(wanted.name))
        values = (sight.as_json(), sight.scope, *filters, *_page(wanted))
        return [self._run(db, columns).run for columns in db.all(sql, self.node, *values)]

    def _order(self, db: Reader, columns: Any) -> Order:
        key, worker, added_at, record, running = columns
        order = aside.parsed(db, Order, record, f"order {key}")
        order = order or Order(title=aside.LOST, worker=worker, added_at=added_at)
        order.id, order.node, order.running = f"{key}@{self.node}", self.node, f"{running}@{self.node}" * bool(running)
        return order

    def _run(self, db: Reader, columns: Any) -> StoredRun:
        seq, key, order_key, scope, task, workspace, record, worker, status, started_at = columns
        run = aside.parsed(db, Run, record, f"run {key}", scope)
        run = run or Run(name=aside.LOST, worker=worker, status=status, started_at=started_at)
        run.id, run.order_id, run.node = f"{key}@{self.node}", f"{order_key}@{self.node}", self.node
        return StoredRun(seq, key, order_key, scope, task, Path(workspace), run)


def latest_steps(db: Reader, stored: StoredRun, most: int = HISTORY_STEPS) -> list[RunStep]:
    sql = "SELECT number, record FROM run_steps WHERE run = ? ORDER BY number DESC LIMIT ?"
    return [
        aside.parsed(db, RunStep, record, f"step {number} of run {stored.key}", stored.scope) or RunStep(number=number)
        for number, record in reversed(db.all(sql, stored.seq, most))
    ]


def save_step(tx: Tx, stored: StoredRun, step: RunStep, log_offset: int = 0) -> None:
    """The offset counts only the first time."""
    sql = "INSERT INTO run_steps VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET record = ?4"
    tx.run(sql, stored.seq, step.number, log_offset, step.SerializeToString())


def log_span(db: Reader, stored: StoredRun, number: int) -> tuple[int, int | None]:
    """Where a step's part of the log begins and, unless it is the last, ends."""
    sql = "SELECT log_offset FROM run_steps WHERE run = ?1 AND number IN (?2, ?2 + 1) ORDER BY number"
    if not (offsets := db.column(sql, stored.seq, number)):
        raise NotFound(f"{stored.run.id} has no step with the number {number}", "`covey order show` lists them.")
    return offsets[0], offsets[1] if len(offsets) > 1 else None
