"""Carries what a worker writes into its task's report while the turn goes on."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from functools import partial

from covey.errors import StorageFailed
from covey.limits import MAX_REPORT_BYTES
from covey.v1.task_pb2 import Task
from covey.words import State
from covey_node.clock import Clock, Timer
from covey_node.pacing import one_slice
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.tasks import rows
from covey_node.tasks.digest import BLOCK_CHARS, ReportReader
from covey_node.tasks.lifecycle import Lifecycle
from covey_node.tasks.reports import Reports
from covey_node.tasks.rows import Row

_FLUSH_CHARS = 256 * 1024
_FLUSH_AFTER_S = 0.2
_WRITES_AT_ONCE = 64
_CUT = "the report was cut at the limit of 64 MiB (max_report_bytes)"
_MOST_OF_A_KIND = 5


class Output:
    """Followers read the stored report, so a slow one costs no memory and a late one misses nothing."""

    def __init__(self, store: Store, clock: Clock, lifecycle: Lifecycle, reports: Reports, row: Row) -> None:
        self.reader = ReportReader()
        self._store, self._clock, self._lifecycle, self._reports = store, clock, lifecycle, reports
        task = row.task
        self._seq, self._turn, stored_chars = row.seq, (task.attempt, task.turns), task.report_chars
        self._room_bytes = MAX_REPORT_BYTES - stored_chars
        self._needs_break = stored_chars > 0
        self._unstored: list[str] = []
        self._unstored_chars = 0
        self._timer: Timer | None = None
        self._cut = False
        self._scope, self._writes, self._slow_writers = row.scope, 0, 0
        self._writing: asyncio.Lock | None = None
        # Is entered while the store takes nothing, which holds the worker up.
        self.stalled: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    async def write(self, text: str, *, last: bool = False) -> None:
        fits = len(text) <= BLOCK_CHARS and self._unstored_chars + len(text) < _FLUSH_CHARS
        if self._slow_writers or not fits or self.reader.would_scan(text):
            await self._write_in_slices(text)
        elif text:
            self._add(text)
        self._writes += 1
        if self._writes % _WRITES_AT_ONCE == 0:
            await asyncio.sleep(0)
        if self._unstored and not (last or self._timer):
            self._timer = self._clock.call_later(_FLUSH_AFTER_S, lambda: self._store.post(self._flush))

    async def _write_in_slices(self, text: str) -> None:
        self._slow_writers += 1
        self._writing = self._writing or asyncio.Lock()
        try:
            async with self._writing:
                for at in range(0, len(text), BLOCK_CHARS):
                    if self.reader.would_scan(block := text[at : at + BLOCK_CHARS]):
                        async with one_slice(self._scope):
                            self._add(block)
                    else:
                        self._add(block)
                    if self._unstored_chars >= _FLUSH_CHARS:
                        await self.store(self._flush)
        finally:
            self._slow_writers -= 1

    def move_into(self, tx: Tx, row: Row) -> None:
        """The caller saves the row."""
        if self._timer:
            self._timer.cancel()
        taken, self._unstored, self._unstored_chars, self._timer = "".join(self._unstored), [], 0, None
        tx.on_rollback(lambda: self._unstored.insert(0, taken))
        self._reports.append(tx, row, taken)
        if self._cut and _CUT not in row.task.notices:
            row.task.notices.append(_CUT)

    def _add(self, text: str) -> None:
        data = text.encode(errors="replace")
        # The reader sees what is cut too, since a report ends with its RESULT: line.
        self.reader.feed(text if text.isascii() else data.decode())
        if self._needs_break:
            data, self._needs_break = b"\n" + data, False
        self._cut |= len(data) > self._room_bytes
        if kept := data[: max(self._room_bytes, 0)].decode(errors="ignore"):
            self._unstored.append(kept)
            self._unstored_chars += len(kept)
        self._room_bytes -= len(data)

    async def update(self, change: Callable[[Task], None]) -> None:
        """Changes the running task's record, such as its usage. The origin sees it as it does output."""
        await self.store(lambda tx: self._flush(tx, change))

    async def note(self, notice: str, *, most: int = _MOST_OF_A_KIND) -> None:
        """Adds a notice. If `most` of its kind are there, it replaces the last. The kind is what precedes : or (."""
        await self.update(partial(_add_notice, notice, most))

    def post_note(self, notice: str) -> None:
        """`note` for a caller that does not wait."""
        self._store.post(partial(self._flush, change=partial(_add_notice, notice, _MOST_OF_A_KIND)))

    async def store(self, work: Callable[[Tx], None]) -> None:
        """For whatever a turn must have on disk before it goes on."""
        try:
            await self._store.write(partial(culprits.insist, work=work))
        except StorageFailed:
            with self.stalled():
                await self._store.write_until_stored(work)

    def _flush(self, tx: Tx, change: Callable[[Task], None] | None = None) -> None:
        row = rows.get(tx, self._seq)
        if row.task.state == State.RUNNING and (row.task.attempt, row.task.turns) == self._turn:
            if change:
                change(row.task)
            self.move_into(tx, row)
            self._lifecycle.save(tx, row)


def _add_notice(notice: str, most: int, task: Task) -> None:
    kind = re.split("[:(]", notice, maxsplit=1)[0]
    if notice not in task.notices:
        for at in reversed([at for at, old in enumerate(task.notices) if old.startswith(kind)][most - 1 :]):
            del task.notices[at]
        task.notices.append(notice)
