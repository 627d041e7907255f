"""Tells of a worker that cannot work: its owner, and the users whose tasks wait for it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from covey import lapses
from covey.limits import MAX_ATTENTION
from covey.v1.node_pb2 import Worker
from covey.v1.task_pb2 import Attention
from covey.v1.watcher_pb2 import Notification
from covey_node.clock import Alarm, Clock
from covey_node.store.database import Store
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.digest import clip
from covey_node.tasks.rows import Row
from covey_node.users.callers import OWNER, Caller, acting_user, is_nobody
from covey_node.watchers.notifications import Notifications

# Work that can go to another worker has gone by then, and its user is not troubled.
GRACE_S = 10
_SAID_CHARS = 400
_QUEUED_FOR_IT = "FROM tasks INDEXED BY tasks_by_state WHERE state = 'queued' AND worker = ? AND executor = ?"


class LapseNews:
    # The users whose tasks wait to be placed, and the workers for which a user's wait in vain.
    in_line: Iterable[str]
    awaited: Callable[[Reader, str], set[str]]

    def __init__(
        self, node: str, store: Store, clock: Clock, notifications: Notifications, lapsed: Callable[[], list[Worker]]
    ) -> None:
        self._node, self._store, self._clock, self._notifications = node, store, clock, notifications
        self._read_lapsed = lapsed
        self._lapsed: list[Worker] = []
        self._alarm = Alarm(clock, partial(store.post, self._tell_users))

    async def start(self) -> None:
        self.catalog_changed()

    async def stop(self) -> None:
        self._alarm.cancel()

    def catalog_changed(self) -> None:
        if (lapsed := self._read_lapsed()) != self._lapsed:
            self._lapsed = lapsed
            self._store.post(self._tell_owner)
            self._alarm.set(self._clock.now() + GRACE_S)

    def released(self, tx: Tx, row: Row) -> None:
        if self._lapsed:
            self._alarm.set(tx.now + GRACE_S)

    async def needs(self, caller: Caller) -> list[Attention]:
        if not (lapsed := self._lapsed):
            return []
        awaited = self.awaited(self._store.reader, caller.scope)

        def read(db: Reader) -> Iterator[Attention]:
            for worker in lapsed:
                if caller.is_owner and worker.node == self._node:
                    yield self._for_owner(db, worker)
                elif worker.handle in awaited or self._is_queued_for(db, caller.scope, worker):
                    yield _for_user(worker)

        return await self._store.scan(lambda db: list(islice(read(db), MAX_ATTENTION)))

    def _tell_owner(self, tx: Tx) -> None:
        for worker in self._lapsed:
            if worker.node == self._node:
                self._tell_once(tx, OWNER, worker, self._for_owner(tx, worker))

    def _tell_users(self, tx: Tx) -> None:
        current = set(map(_key, self._lapsed))
        for handle, since in tx.all("SELECT DISTINCT handle, since FROM lapses_told"):
            if (handle, since) not in current:
                tx.run("DELETE FROM lapses_told WHERE handle = ? AND since = ?", handle, since)
        awaited = {scope: self.awaited(tx, scope) for scope in self.in_line}
        for worker in self._lapsed:
            told = tx.column("SELECT scope FROM lapses_told WHERE handle = ? AND since = ?", *_key(worker))
            queued = tx.column(f"SELECT DISTINCT scope {_QUEUED_FOR_IT}", *self._place(worker))
            for scope in sorted({*queued, *awaited}.difference(told)):
                waits = worker.handle in awaited.get(scope, ()) or self._is_queued_for(tx, scope, worker)
                if waits and not is_nobody(scope):
                    self._tell_once(tx, scope, worker, _for_user(worker))

    def _tell_once(self, tx: Tx, scope: str, worker: Worker, need: Attention) -> None:
        if tx.run("INSERT OR IGNORE INTO lapses_told VALUES (?, ?, ?)", *_key(worker), scope).rowcount:
            title = f"{worker.name} on {worker.node} {lapses.cause_of(worker.lapse)}"
            # The status shows it for as long as it lasts, so this has nothing to resolve.
            self._notifications.add(tx, scope, None, Notification(title=title, text=need.text, action=need.action))

    def _is_queued_for(self, db: Reader, scope: str, worker: Worker) -> bool:
        """A task that came from a peer is told of there."""
        sql = f"SELECT 1 {_QUEUED_FOR_IT} AND scope = ? AND hold = '' AND sender = ''"
        return bool(db.one(sql, *self._place(worker), scope))

    def _place(self, worker: Worker) -> tuple[str, str]:
        return worker.name, "" if worker.node == self._node else worker.node

    def _for_owner(self, db: Reader, worker: Worker) -> Attention:
        said = db.column("SELECT said FROM lapses WHERE worker = ?", worker.name)
        lines = [f"{worker.handle} {lapses.in_short(worker.lapse)}", *(clip(text, _SAID_CHARS) for text in said)]
        return Attention(kind=lapses.LAPSE, text="\n".join(lines), action=lapses.remedy(worker))


def _for_user(worker: Worker) -> Attention:
    text = f"Your tasks wait for {worker.handle}, which {lapses.in_short(worker.lapse)}"
    if not worker.lapse.until:
        text += f". {acting_user(OWNER, worker.node)} can mend that"
    action = "covey task list --state queued  # to move one: task cancel ID, then task retry ID --on WORKER"
    return Attention(kind=lapses.LAPSE, text=text, action=action)


def _key(worker: Worker) -> tuple[str, float]:
    """SQLite would store a peer's NaN as NULL."""
    return worker.handle, worker.lapse.since if worker.lapse.since > 0 else 0
