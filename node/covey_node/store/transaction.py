"""What code that reads or writes the store is handed."""

import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Reader:
    """Sees what is committed. For lookups by key: it runs on the event loop."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute

    def one(self, sql: str, *values: object) -> Any:
        """The first row, or None."""
        return self.execute(sql, values).fetchone()

    def all(self, sql: str, *values: object) -> list[Any]:
        return self.execute(sql, values).fetchall()

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, values)]


class Tx(Reader):
    """The open transaction of one group of writes. Code that holds it never awaits."""

    def __init__(self, connection: sqlite3.Connection, now: float) -> None:
        super().__init__(connection)
        self.execute_many = connection.executemany
        self.now = now
        # One object for each task row, so that nested changes to a task cannot overwrite each other.
        self.rows: dict[int, Any] = {}
        self.effects: list[Callable[[], object]] = []
        self._connection = connection
        self._undos: list[Callable[[], object]] = []

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.execute(sql, values)

    def after_commit(self, effect: Callable[[], object]) -> None:
        """Whatever tells the world goes here: on disk before it is said."""
        self.effects.append(effect)

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """For state in memory that is changed together with the store."""
        self._undos.append(undo)

    def attempt(self, work: Callable[["Tx"], T]) -> T:
        """Runs `work` all or nothing. Rows read before a failed attempt must be read again."""
        effects, undos = len(self.effects), len(self._undos)
        self.execute("SAVEPOINT work")
        try:
            result = work(self)
        except Exception:
            if self._connection.in_transaction:
                self.execute("ROLLBACK TO work")
                self.execute("RELEASE work")
            del self.effects[effects:]
            self.undo(undos)
            raise
        self.execute("RELEASE work")
        return result

    def undo(self, keep: int = 0) -> None:
        self.rows.clear()
        while len(self._undos) > keep:
            self._undos.pop()()

    def release(self) -> None:
        """Its callbacks refer back to it, so all that they hold would stay until the collector next ran."""
        self.effects.clear()
        self._undos.clear()
