"""The stored queues and their entries."""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from covey.errors import NotFound
from covey.landings import moves_by_command
from covey.v1.coding_pb2 import Base
from covey.v1.landing_pb2 import Landing, LandingList, LandingQueue, ListLandingsRequest
from covey.words import LandingState as State
from covey_node.store import aside
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.changes import Changes
from covey_node.tasks.rows import Row

_MAX_REASON_CHARS = 2000
_ENDED_SHOWN = 100
_ENDINGS = (State.LANDED, State.LEFT_OUT)
_OPEN = tuple(state for state in State if state not in _ENDINGS)


@dataclass(frozen=True, slots=True)
class Queue:
    scope: str
    record: LandingQueue

    @property
    def branch(self) -> str:
        return self.record.tip.branch


def queue(db: Reader, queue_id: int, scope: str | None = None) -> Queue:
    found = db.one("SELECT scope, repository, branch, record FROM landing_queues WHERE seq = ?", queue_id % 2**63)
    if not found or scope not in (None, found[0]):
        raise NotFound(f"there is no landing queue {queue_id}", "`covey land list` shows yours.")
    owner, repository, branch, stored = found
    # Whoever moves the branch tells it its tip again.
    record = aside.parsed(db, LandingQueue, stored, f"landing queue {queue_id}", owner) or LandingQueue()
    record.id, record.tip.path, record.tip.branch = queue_id, repository, branch
    return Queue(owner, record)


def queue_for(db: Reader, scope: str, base: Base) -> Queue | None:
    sql = "SELECT seq FROM landing_queues WHERE scope = ? AND repository = ? AND branch = ?"
    return queue(db, found[0]) if (found := db.one(sql, scope, base.path, base.branch)) else None


def select(db: Reader, where: str, *values: object) -> list[Landing]:
    sql = f"SELECT seq, queue, scope, name, state, ended_at, record FROM landings WHERE {where}"
    entries = []
    for seq, queue_id, scope, name, state, ended_at, stored in db.all(sql, *values):
        entry = aside.parsed(db, Landing, stored, f"landing {seq}", scope) or Landing(reason=aside.LOST)
        entry.id, entry.queue_id, entry.name, entry.state, entry.ended_at = seq, queue_id, name, state, ended_at or 0
        entries.append(entry)
    return entries


def in_states(db: Reader, queue_id: int, *states: str) -> list[Landing]:
    return select(db, f"queue = ? AND state IN ({', '.join('?' * len(states))}) ORDER BY seq", queue_id, *states)


def has_any(db: Reader, queue_id: int, *states: str) -> bool:
    sql = f"SELECT 1 FROM landings WHERE queue = ? AND state IN ({', '.join('?' * len(states))})"
    return bool(db.one(sql, queue_id, *states))


def unlanded(db: Reader, queue_id: int) -> set[int]:
    """The entries that no other may build on."""
    states = "'waiting', 'queued', 'testing', 'sent_back', 'left_out'"
    return set(db.column(f"SELECT seq FROM landings WHERE queue = ? AND state IN ({states})", queue_id))


def open_in(db: Reader, queue_id: int) -> list[Landing]:
    return in_states(db, queue_id, *_OPEN)


def needed_by(db: Reader, entry: Landing, *states: str) -> list[Landing]:
    """Those in the given states, among the entries that it builds on."""
    where = f"seq IN (SELECT value FROM json_each(?)) AND +state IN ({', '.join('?' * len(states))}) ORDER BY seq"
    return select(db, where, str(list(entry.needs)), *states) if entry.needs else []


def is_due(db: Reader, entry: Landing) -> bool:
    return bool(db.one("SELECT 1 FROM landings WHERE seq = ? AND state IN ('queued', 'testing')", entry.id))


def landed_in(db: Reader, queue_id: int, checkout: str) -> list[Landing]:
    """The entries with work from that checkout which the branch has, or is about to."""
    where = "queue = ? AND checkout = ? AND checkout != '' AND state IN ('passed', 'landed') ORDER BY seq"
    return select(db, where, queue_id, checkout)


def latest(db: Reader, scope: str, name: str) -> list[Landing]:
    """One for each queue."""
    newest = "SELECT max(seq) FROM landings WHERE scope = ? AND name = ? GROUP BY queue"
    return select(db, f"seq IN ({newest})", scope, name)


def latest_in(db: Reader, of: Queue, name: str) -> Landing | None:
    return next((entry for entry in latest(db, of.scope, name) if entry.queue_id == of.record.id), None)


def landed_as(db: Reader, row: Row) -> list[str]:
    landed = (entry for entry in latest(db, row.scope, row.task.task_id) if entry.state == State.LANDED)
    return [entry.landed_as for entry in landed if entry.landed_as and entry.first_commit == row.task.worktree.commit]


def held_up(db: Reader, scope: str) -> list[Landing]:
    """Of each queue, one that has passed. And those that were left out last, and have not joined again."""
    queues = "queue IN (SELECT seq FROM landing_queues WHERE scope = ?)"
    passed = select(
        db, f"seq IN (SELECT min(seq) FROM landings WHERE {queues} AND state = 'passed' GROUP BY queue)", scope
    )
    again = """SELECT 1 FROM landings AS later INDEXED BY landings_by_name WHERE later.scope = landings.scope
               AND later.name = landings.name AND later.queue = landings.queue AND later.seq > landings.seq"""
    where = f"{queues} AND state = 'left_out' AND NOT EXISTS ({again}) ORDER BY ended_at DESC LIMIT ?"
    return passed + select(db, where, scope, _ENDED_SHOWN)


def matching(db: Reader, scope: str, wanted: ListLandingsRequest) -> LandingList:
    if wanted.names:
        found = [entry for name in dict.fromkeys(wanted.names) for entry in latest(db, scope, name)]
    elif wanted.plan_id:
        newest = "SELECT max(seq) FROM landings WHERE scope = ? AND plan_id = ? GROUP BY queue, name"
        found = select(db, f"seq IN ({newest})", scope, wanted.plan_id)
    else:
        found = select(db, "scope = ? AND ended_at IS NULL", scope)
        found += select(db, "scope = ? AND ended_at NOT NULL ORDER BY ended_at DESC LIMIT ?", scope, _ENDED_SHOWN)
    found = [each for each in found if wanted.plan_id in ("", each.plan_id) and wanted.queue_id in (0, each.queue_id)]
    return listed(db, scope, found, wanted.queue_id)


def listed(db: Reader, scope: str, entries: Iterable[Landing], also_queue: int = 0) -> LandingList:
    answer = LandingList(landings=sorted(entries, key=lambda entry: entry.id))
    numbers = {also_queue, *(entry.queue_id for entry in answer.landings)} - {0}
    queues = {number: queue(db, number, scope).record for number in sorted(numbers)}
    answer.queues.extend(queues.values())
    for entry in answer.landings:
        record = queues[entry.queue_id]
        if record.obstacle and entry.state in (State.QUEUED, State.PASSED):
            entry.reason = record.obstacle
        elif entry.state == State.PASSED and record.mover:
            entry.reason = f"it waits for {record.mover}, which moves {record.tip.branch} by itself while it is linked"
        elif entry.state == State.PASSED and moves_by_command(record):
            entry.reason = f"run `{move_command(record)}` in {record.tip.path} to move the branch"
    return answer


def move_command(record: LandingQueue) -> str:
    return shlex.join(["covey", "land", "--into", record.tip.branch])


def land_again(of: Queue, *entries: Landing) -> str:
    return shlex.join(["covey", "land", *(entry.name for entry in entries), "--into", of.branch])


def forget(number: int, tx: Tx) -> None:
    tx.run("DELETE FROM landings WHERE seq = ?", number)


class Records:
    """Writes them, and wakes whoever that concerns."""

    def __init__(self, changes: Changes, plan_may_have_ended: Callable[[str, str], None]) -> None:
        self._changes, self._plan_may_have_ended = changes, plan_may_have_ended
        # Given a queue's id, after a commit that may have given it something to do.
        self.stir: Callable[[int], None] = lambda _: None
        # These run for an entry that has landed or been left out, in that transaction.
        self.on_ended: list[Callable[[Tx], None]] = []

    def put_queue(self, tx: Tx, scope: str, record: LandingQueue) -> None:
        sql = """INSERT INTO landing_queues VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT (seq) DO UPDATE SET is_moving = ?5, record = ?6 RETURNING seq"""
        tip, stored = record.tip, record.SerializeToString()
        is_moving = not (moves_by_command(record) or record.obstacle)
        (record.id,) = tx.column(sql, record.id or None, scope, tip.path, tip.branch, is_moving, stored)
        self._changes.touch(tx, scope)
        for plan_id in tx.column(
            "SELECT DISTINCT plan_id FROM landings WHERE queue = ? AND state = 'passed'", record.id
        ):
            self._plan_may_have_ended(scope, plan_id)

    def put(self, tx: Tx, scope: str, entry: Landing, state: State, reason: str = "", action: str = "") -> None:
        entry.state, entry.action = state, action
        entry.reason = reason[:_MAX_REASON_CHARS].encode(errors="replace").decode()
        entry.created_at, entry.ended_at = entry.created_at or tx.now, tx.now if state in _ENDINGS else 0
        (entry.id,) = tx.column(
            "REPLACE INTO landings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING seq",
            *(entry.id or None, entry.queue_id, scope, entry.name, entry.task_id, entry.plan_id, entry.checkout, state),
            *(state == State.LANDED and bool(entry.checkout), entry.ended_at or None, entry.SerializeToString()),
        )
        self._changes.touch(tx, scope)
        self._plan_may_have_ended(scope, entry.plan_id)
        tx.after_commit(partial(self.stir, entry.queue_id))
        for listener in self.on_ended if entry.ended_at else ():
            listener(tx)

    def start_over(self, tx: Tx, of: Queue) -> None:
        """What has passed did so on a branch that is no longer the one to come."""
        of.record.passed = of.record.tip.commit
        of.record.version += 1
        self.put_queue(tx, of.scope, of.record)
        for entry in in_states(tx, of.record.id, State.PASSED):
            entry.landed_as = ""
            self.put(tx, of.scope, entry, State.QUEUED)

    def wait(self, tx: Tx, scope: str, entry: Landing, reason: str) -> None:
        if (entry.state, entry.reason) != (State.QUEUED, reason):
            self.put(tx, scope, entry, State.QUEUED, reason)
