"""Group commit: all writes that arrive during one sync to disk share the next.

The statements run on the event loop's thread, so they need no locks and never fight it for the interpreter. So does
COMMIT while the disk is quick, since handing it to another thread and back takes as long as the sync itself.
"""

import asyncio
import contextlib
import contextvars
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

from covey.errors import CoveyError, ShuttingDown, StorageFailed, WrongState
from covey_node.clock import Clock
from covey_node.store.migrate import migrate
from covey_node.store.transaction import Reader, Tx

T = TypeVar("T")
log = logging.getLogger(__name__)

_SMALL_GROUP, _MAX_GROUP = 32, 256
_TURNS_OF_A_CALL = 4
_QUICK_SYNC_S = 0.005
_RETRY_S = 1.0
# How long the loop stands still for another program's lock, such as the one that Litestream takes for a moment.
_BUSY_S = 1.0
# `fullfsync` is for macOS, whose plain sync does not reach the disk.
_DURABLE = ("synchronous=FULL", "fullfsync=ON")
# An upgrade's savepoints and sorts grow with the file, so they do not belong in memory.
_AFTER_MIGRATING = ("foreign_keys=ON", "temp_store=MEMORY")
_DISK_FAULTS = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_CORRUPT,
}

_Write = tuple[Callable[[Tx], Any], asyncio.Future[Any] | None]

# sqlite3 searches for an adapter each time that it binds one of these, which takes longer than the binding.
for _type, _as_it_is in ((bytes, bytes), (bool, int), (NoneType, {None: None}.get)):
    sqlite3.register_adapter(_type, _as_it_is)  # type: ignore[arg-type]


def is_disk_fault(error: BaseException) -> bool:
    """Whether the same write could succeed later."""
    return isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_FAULTS


def _connect(path: Path, *pragmas: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=_BUSY_S, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _close_untouched(connection: sqlite3.Connection, path: Path) -> None:
    """The last connection to close folds the write-ahead log into the file, unless it may only read."""
    with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as last:
        last.execute("PRAGMA user_version").fetchone()
        connection.close()


def _attempt_each(tx: Tx, group: list[_Write]) -> list[Any]:
    """The result or the refusal of each write."""
    results = []
    for work, _ in group:
        try:
            results.append(tx.attempt(work))
        except Exception as error:
            if is_disk_fault(error):
                raise
            results.append(error)
    return results


class Store:
    def __init__(self, path: Path, clock: Clock) -> None:
        if not path.exists():
            path.touch(mode=0o600)
        try:
            self._writer = _connect(path, *_DURABLE)
            migrate(self._writer, path)
            for pragma in _AFTER_MIGRATING:
                self._writer.execute(f"PRAGMA {pragma}")
        except WrongState:
            _close_untouched(self._writer, path)
            raise
        except sqlite3.DatabaseError as error:
            raise StorageFailed(f"{path} cannot be opened: {error}", "Check the disk and the file.") from None
        self._reading = _connect(path, "query_only=ON")
        self._scanning = _connect(path, "query_only=ON", "cache_size=-512")
        self.reader = Reader(self._reading)
        # These run at the end of every group, in order, inside its transaction.
        self.before_commit: list[Callable[[Tx], None]] = []
        # These run after a group's own effects.
        self.after_commit: list[Callable[[Tx], None]] = []
        # Each is told how many seconds a commit took to reach the disk.
        self.on_synced: list[Callable[[float], None]] = []
        # When a commit last failed, if none has reached the disk since.
        self.failed_at: float | None = None
        self._clock = clock
        self._sync_s = 0.0
        self._commit_thread = ThreadPoolExecutor(1, "covey-commit")
        self._scan_thread = ThreadPoolExecutor(1, "covey-scan")
        self._waiting: deque[_Write] = deque()
        self._committer: asyncio.Task[None] | None = None
        self._stirred = self._closed = self._retry_set = False

    def write(self, work: Callable[[Tx], T]) -> asyncio.Future[T]:
        """Runs `work` all or nothing, in order of arrival. Its result or refusal comes after the commit."""
        done: asyncio.Future[T] = asyncio.Future()
        if self._closed:
            done.set_exception(ShuttingDown("the node is stopping"))
        else:
            self._waiting.append((work, done))
            if not self._committer:
                self.stir()
        return done

    async def write_until_stored(self, work: Callable[[Tx], T]) -> T:
        """For a fact that nobody would send again, such as the end of a turn."""
        while True:
            try:
                return await self.write(work)
            except StorageFailed:
                await asyncio.sleep(_RETRY_S)

    def post(self, work: Callable[[Tx], object]) -> None:
        """`write_until_stored` for a caller that does not wait."""
        if not self._closed:
            self._waiting.append((work, None))
            if not self._committer:
                self.stir()

    async def settled(self) -> None:
        """Returns when every write so far has been stored or has failed."""
        with contextlib.suppress(CoveyError):
            await self.write(lambda _: None)

    def stir(self) -> None:
        """Has the `before_commit` steps run soon, even if nothing is written."""
        self._stirred = True
        if self._committer is None and not self._closed:
            # It works for every writer, so it takes nothing from the context of the one that happened to start it.
            self._committer = asyncio.create_task(self._commit_groups(), context=contextvars.Context())

    async def scan(self, read: Callable[[Reader], T]) -> T:
        """Runs a read that may visit many rows off the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._scan_thread, read, Reader(self._scanning))

    async def close(self) -> None:
        self._closed = True
        if self._committer:
            await self._committer
        self._commit_thread.shutdown()
        self._scan_thread.shutdown()
        for connection in (self._scanning, self._reading, self._writer):
            connection.close()

    async def _commit_groups(self) -> None:
        try:
            while self._waiting or self._stirred:
                self._stirred = False
                await self._commit(group := self._next_group())
                # What the commit set off gets to add its writes to the next group. Under load, so do calls that
                # arrived meanwhile, which take a few turns of the loop to get here.
                for _ in range(_TURNS_OF_A_CALL if len(group) >= _SMALL_GROUP else 1):
                    await asyncio.sleep(0)
        finally:
            self._committer = None

    def _next_group(self) -> list[_Write]:
        """A burst of calls is cut in two, so that a caller or a peer can work on one half meanwhile."""
        calls = sum(done is not None for _, done in islice(self._waiting, 2 * _MAX_GROUP))
        size = min(len(self._waiting) - calls + max(calls // 2, _SMALL_GROUP), len(self._waiting), _MAX_GROUP)
        return [self._waiting.popleft() for _ in range(size)]

    async def _commit(self, group: list[_Write]) -> None:
        tx = Tx(self._writer, self._clock.now())
        results: list[Any]
        try:
            changes = self._writer.total_changes
            self._writer.execute("BEGIN IMMEDIATE")
            results = _attempt_each(tx, group)
            for step in self.before_commit:
                step(tx)
            tx.catch_up()
            if self._writer.total_changes == changes:
                self._writer.commit()
            else:
                await self._sync()
        except Exception as error:
            results = [self._abort(tx, error)] * len(group)
        else:
            tx.effects += [partial(step, tx) for step in self.after_commit]
            for effect in tx.effects:
                try:
                    effect()
                except Exception:
                    log.exception("The effect of a commit failed")
        tx.release()
        for (work, done), result in zip(group, results, strict=True):
            if not isinstance(result, Exception):
                if done and not done.cancelled():
                    done.set_result(result)
            elif not done:
                self._post_failed(work, result)
            elif not done.cancelled():
                done.set_exception(result)

    def _post_failed(self, work: Callable[[Tx], object], error: Exception) -> None:
        if isinstance(error, StorageFailed):
            self._clock.call_later(_RETRY_S, lambda: self.post(work))
        else:
            log.error("A write failed", exc_info=error)

    async def _sync(self) -> None:
        # On a slow disk, or with a backlog, the loop must get to serve others meanwhile.
        if self._sync_s < _QUICK_SYNC_S and len(self._waiting) <= _SMALL_GROUP:
            self._timed_commit()
        else:
            await asyncio.get_running_loop().run_in_executor(self._commit_thread, self._timed_commit)
        self.failed_at = None
        for listener in self.on_synced:
            listener(self._sync_s)

    def _timed_commit(self) -> None:
        began = time.monotonic()
        try:
            self._writer.commit()
        finally:
            self._sync_s = time.monotonic() - began

    def _abort(self, tx: Tx, error: Exception) -> CoveyError:
        self._writer.rollback()
        tx.undo()
        self.failed_at = self._clock.now()
        if not self._retry_set:
            self._retry_set = True
            self._clock.call_later(_RETRY_S, self._retry)
            log.error("Nothing can be stored: %s", error, exc_info=not is_disk_fault(error))
        return StorageFailed(f"the node could not store this: {error}")

    def _retry(self) -> None:
        self._retry_set = False
        self.stir()
