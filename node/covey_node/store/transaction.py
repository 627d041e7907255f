"""What code that reads or writes the store is handed."""

import logging
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Values = tuple[object, ...]
Post = Callable[[Callable[["Tx"], object]], object]
EndCulprit = Callable[["Tx", int, Exception], None]
log = logging.getLogger(__name__)


def _nothing(*_: object) -> None:
    pass


class Reader:
    """Sees what is committed. For lookups by key: it runs on the event loop."""

    def __init__(self, connection: sqlite3.Connection, post: Post = _nothing) -> None:
        self._connection = connection
        # For a read that finds a damaged record: has a write made soon.
        self.post = post
        # In a transaction it leaves deferred writes waiting, so it is only for what they cannot change.
        self.peek = connection.execute
        # A transaction keeps one object for each task row, so that nested changes cannot overwrite each other.
        self.rows: dict[object, Any] = {}

    def execute(self, sql: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def one(self, sql: str, *values: object) -> Any:
        """The first row, or None."""
        return self.execute(sql, values).fetchone()

    def all(self, sql: str, *values: object) -> list[Any]:
        return self.execute(sql, values).fetchall()

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, values)]


class Tx(Reader):
    """The open transaction of one group of writes. Code that holds it never awaits.

    A write that cannot be refused may be deferred. Those run, in order, ahead of the next statement that is not
    deferred, so no read can tell. Back to back they take a third of the time, and they need no savepoint.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        now: float,
        post: Post = _nothing,
        end_culprit: EndCulprit = _nothing,
        untouched: set[int] | None = None,
    ) -> None:
        super().__init__(connection, post)
        self.now = now
        # The running tasks that no transaction has read since their turn began. It outlives this one.
        self.untouched = set() if untouched is None else untouched
        # These two serve culprits.py. For each task that is set aside here, the listeners that are not told of it.
        self.end_culprit = end_culprit
        self.skipped: dict[int, list[object]] = {}
        self.effects: list[Callable[[], object]] = []
        self._undos: list[Callable[[], object]] = []
        # Whatever tells the world goes here: on disk before it is said.
        self.after_commit = self.effects.append
        # For state in memory that is changed together with the store.
        self.on_rollback = self._undos.append
        self._deferred: list[tuple[str, Values, int, Values]] = []
        # For each open attempt that has no savepoint yet, how many writes were deferred before it.
        self._marks: list[int] = []
        # Once it is set, nothing of this transaction can be kept.
        self.fault: Exception | None = None

    def execute(self, sql: str, values: Sequence[object] = ()) -> sqlite3.Cursor:
        if self._deferred or self._marks or self.fault:
            self.catch_up()
        return self._connection.execute(sql, values)

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.catch_up()
        self._connection.executemany(sql, rows)

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.execute(sql, values)

    def defer(self, sql: str, *values: object) -> None:
        self._deferred.append((sql, values, 0, ()))

    def defer_row(self, key: int, sql: str, changing: Values, fixed: Values) -> None:
        """It must change exactly one row. Of several with one key, the first runs with the last's `changing`."""
        self._deferred.append((sql, changing, key, fixed))

    def catch_up(self) -> None:
        """A fault here may be that of an earlier write, so it spoils the whole group, even if someone catches it."""
        if self.fault:
            raise self.fault
        deferred, marks, self._deferred, self._marks = self._deferred, self._marks, [], []
        try:
            for start, end in zip([0, *marks], marks, strict=False):
                self._run_deferred(deferred[start:end])
                self._connection.execute("SAVEPOINT work")
            self._run_deferred(deferred[marks[-1] :] if marks else deferred)
        except Exception as error:
            self.fault = error
            raise

    def attempt(self, work: Callable[["Tx"], T]) -> T:
        """Runs `work` all or nothing. Rows read before a failed attempt must be read again."""
        effects, undos = len(self.effects), len(self._undos)
        self._marks.append(len(self._deferred))
        try:
            result = work(self)
        except Exception as error:
            # SQLite has rolled back the whole group, or the stack may have run out in the middle of our own counting.
            if not self._connection.in_transaction or error.__class__ is RecursionError:
                self.fault = self.fault or error
            del self.effects[effects:]
            self.undo(undos)
            self._take_back()
            raise
        if self._marks:
            self._marks.pop()
        elif not self.fault:
            self._connection.execute("RELEASE work")
        return result

    def undo(self, keep: int = 0) -> None:
        self.rows.clear()
        while len(self._undos) > keep:
            try:
                self._undos.pop()()
            except Exception:
                log.exception("A change in memory could not be taken back")

    def release(self) -> None:
        """Its callbacks refer back to it, so all that they hold would stay until the collector next ran."""
        self.effects.clear()
        self._undos.clear()

    def _take_back(self) -> None:
        if self._marks:
            del self._deferred[self._marks.pop() :]
        else:
            self._deferred.clear()
            if not self.fault:
                self._connection.execute("ROLLBACK TO work")
                self._connection.execute("RELEASE work")
        # `rows` no longer stands in for the earlier writes.
        self.catch_up()

    def _run_deferred(self, writes: list[tuple[str, Values, int, Values]]) -> None:
        execute = self._connection.cursor().execute
        newest = {key: changing for _, changing, key, _ in writes if key}
        for sql, values, key, fixed in writes:
            if not key:
                execute(sql, values)
            elif key in newest and execute(sql, newest.pop(key) + fixed).rowcount != 1:
                raise AssertionError(f"row {key} changed behind its writer's back")


class CarefulTx(Tx):
    """Defers nothing, so that each fault is raised in the write that causes it. For a group that has been spoilt."""

    _depth = 0

    def defer(self, sql: str, *values: object) -> None:
        self.execute(sql, values)

    def defer_row(self, key: int, sql: str, changing: Values, fixed: Values) -> None:
        self._run_deferred([(sql, changing, key, fixed)])

    def attempt(self, work: Callable[[Tx], T]) -> T:
        """Each depth has a savepoint of its own, so an outer attempt also takes back what an inner one failed to."""
        effects, undos, depth = len(self.effects), len(self._undos), self._depth
        self.execute(f"SAVEPOINT work{depth}")
        self._depth += 1
        try:
            result = work(self)
        except Exception as error:
            del self.effects[effects:]
            self.undo(undos)
            if self._connection.in_transaction:
                self._connection.execute(f"ROLLBACK TO work{depth}")
                self._connection.execute(f"RELEASE work{depth}")
            else:
                self.fault = self.fault or error
            raise
        finally:
            self._depth = depth
        self.execute(f"RELEASE work{depth}")
        return result
