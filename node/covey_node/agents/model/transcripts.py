"""The sessions' messages in the store, where no tool of a worker can reach them."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.users.roster import Removals
from covey_node.workers.folders import owns_its_session
from covey_node.workers.turn import ActiveTurn

Write = Callable[[Callable[[Tx], None]], Awaitable[None]]

_OF_SESSION = "scope = ? AND worker = ? AND session = ?"


class Session(NamedTuple):
    scope: str
    worker: str
    name: str


def session_of(row: Row) -> Session:
    return Session(row.scope, row.task.worker, row.task.session)


class Transcripts:
    def __init__(self, store: Store, write: Write | None = None) -> None:
        self._store, self._write = store, write or store.write_until_stored

    def of(self, turn: ActiveTurn) -> "Transcripts":
        """The turn's time limit stands still while a full disk keeps these from being stored."""
        return Transcripts(self._store, turn.output.store)

    async def read(self, session: Session) -> list[bytes]:
        query = f"SELECT message FROM model_messages WHERE {_OF_SESSION} ORDER BY position"
        return await self._store.scan(lambda db: db.column(query, *session))

    async def write(self, session: Session, start: int, messages: Sequence[bytes], length: int) -> None:
        """Puts messages at the positions from `start`, and leaves `length` in all. All of it or nothing."""

        def put(tx: Tx) -> None:
            tx.run(f"DELETE FROM model_messages WHERE {_OF_SESSION} AND position >= ?", *session, length)
            rows = [(*session, position, message) for position, message in enumerate(messages, start)]
            tx.execute_many("INSERT OR REPLACE INTO model_messages VALUES (?, ?, ?, ?, ?)", rows)

        await self._write(put)


def forget_removed(tx: Tx, removals: Removals) -> None:
    for scope in (*removals.users, *removals.owners):
        tx.run("DELETE FROM model_messages WHERE scope = ?", scope)


def forget_pruned(tx: Tx, row: Row) -> None:
    if owns_its_session(row):
        tx.run(f"DELETE FROM model_messages WHERE {_OF_SESSION}", *session_of(row))
