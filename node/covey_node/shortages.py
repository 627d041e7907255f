"""What the node is short of just now, and how work waits until that has passed."""

import asyncio
import contextlib
import contextvars
import logging
import mmap
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from covey.backoff import Backoff
from covey.errors import ShuttingDown, WrongState
from covey.limits import MIB
from covey.shortage import Resource, Shortage, lack_of_room, shortage_in
from covey_node.clock import Clock

T = TypeVar("T")
log = logging.getLogger(__name__)

# Is told why a task waits, and "" when it no longer does.
Say = Callable[[str], object]
Repeatable = Callable[[Exception], bool]

MAX_HEARSAY_S = 600
_BACKOFF = Backoff.doubling(0.05, 10)
# Nothing announces that there is room again, so it is looked for while it lacks.
_LOOK_AGAIN_S = 0.25
_SURVEY_S = 1
# A step that has run again for this long no longer counts as waiting.
_GOING_ON_S = 1
# About what one turn needs of each.
_DESCRIPTORS, _MEMORY_BYTES, _PROCESSES = 24, 32 * MIB, 4


def waiting_for(resource: str) -> str:
    return f"waiting, since the machine is short of {resource}"


class Patience:
    """Of one step. It has no end, unless nothing bears out what a program has said."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self.pauses = clock, _BACKOFF.pauses()
        self._doubted_since: float | None = None

    def covers(self, shortage: Shortage) -> bool:
        now = self._clock.now()
        if shortage.certain or self._doubted_since is None:
            self._doubted_since = now
        return now - self._doubted_since < MAX_HEARSAY_S


class Shortages:
    """Only what the node has measured itself counts here, so no task can stop the others by its words."""

    def __init__(self, home: Path, clock: Clock, changed: Callable[[], object] = lambda: None) -> None:
        self._home, self._clock, self._changed = home, clock, changed
        self.lacking: tuple[Resource, ...] = ()
        # When something was last seen to lack, and what.
        self._last: tuple[float, Resource] | None = None
        self._surveyed_at = 0.0
        self._passed = asyncio.Event()
        self._passed.set()
        self._timer: asyncio.TimerHandle | None = None

    def look(self, *suspects: Resource) -> tuple[Resource, ...]:
        """Measures the disk, which is cheap, and the suspects."""
        suspects += self.lacking
        room = lack_of_room(self._home, try_it=Resource.DISK in suspects)
        if not (room or suspects):
            return ()
        found = {room}
        if Resource.DESCRIPTORS in suspects and _fails(_open_files):
            found.add(Resource.DESCRIPTORS)
        # Without memory no thread starts either, and trying one is not safe.
        if (Resource.MEMORY in suspects or Resource.PROCESSES in suspects) and _fails(_take_memory):
            found.add(Resource.MEMORY)
        elif Resource.PROCESSES in suspects and _fails(_start_threads):
            found.add(Resource.PROCESSES)
        self._set(tuple(resource for resource in Resource if resource in found))
        return self.lacking

    def survey(self) -> tuple[Resource, ...]:
        """Measures everything. Anyone may ask, so all but the disk is measured only once a second."""
        if 0 <= (now := self._clock.now()) - self._surveyed_at < _SURVEY_S:
            return self.look()
        self._surveyed_at = now
        return self.look(Resource.DESCRIPTORS, Resource.MEMORY, Resource.PROCESSES)

    def since(self, moment: float) -> Resource | None:
        """What has lacked at any time from then until now."""
        return self._last[1] if self._last and (self.lacking or self._last[0] >= moment) else None

    def confirm(self, shortage: Shortage) -> Shortage:
        """Takes note of one that a step has met. It may be of another disk, or of more than a turn usually needs."""
        lacking = self.look(shortage.resource)
        if not lacking:
            return shortage
        return shortage if shortage.certain and shortage.resource in lacking else Shortage(lacking[0])

    def require_none(self) -> None:
        if lacking := self.look():
            raise Shortage(lacking[0])

    async def passed(self) -> None:
        await self._passed.wait()

    async def outlasted(
        self, step: Callable[[], Awaitable[T]], say: Say = lambda _: None, *, when: Repeatable = lambda _: True
    ) -> T:
        """Repeats a step until it has met no shortage. `when` is for one that is not always safe to repeat."""
        patience, handled, said = Patience(self._clock), sys.exception(), ""

        def tell(reason: str) -> None:
            nonlocal said
            if said != reason:
                say(said := reason)

        try:
            while True:
                going_on = asyncio.get_running_loop().call_later(_GOING_ON_S, tell, "") if said else None
                try:
                    return await step()
                except Exception as error:
                    met = shortage_in(error, after=handled)
                    if isinstance(error, ShuttingDown) or not when(error) or not (met or self.look()):
                        raise
                finally:
                    if going_on:
                        going_on.cancel()
                # A failure that names no cause is not believed either, while the machine is short.
                met = met or Shortage(self.lacking[0])
                if not patience.covers(shortage := self.confirm(met)):
                    raise WrongState(f"for {MAX_HEARSAY_S} s it was said, and not found, that {met.message}")
                if said != (reason := waiting_for(shortage.resource)):
                    log.info("A step will be repeated, since %s", met.message)
                    tell(reason)
                await patience.pauses.wait()
                await self.passed()
        finally:
            tell("")

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _set(self, lacking: tuple[Resource, ...]) -> None:
        before, self.lacking = self.lacking, lacking
        if seen := lacking or before:
            self._last = self._clock.now(), seen[0]
        if lacking and not self._timer:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_LOOK_AGAIN_S, self._look_again, context=contextvars.Context())
        if lacking == before:
            return
        if lacking:
            log.warning("The machine is short of %s. No work starts until that has passed", " and ".join(lacking))
            self._passed.clear()
        else:
            log.info("The machine is no longer short of %s", " and ".join(before))
            self._passed.set()
        self._changed()

    def _look_again(self) -> None:
        self._timer = None
        self.look()


def _fails(trial: Callable[[], None]) -> bool:
    try:
        trial()
    except (OSError, MemoryError, RuntimeError):
        return True
    return False


def _open_files() -> None:
    with contextlib.ExitStack() as files:
        for _ in range(_DESCRIPTORS):
            files.callback(os.close, os.open(os.devnull, os.O_RDONLY))


def _take_memory() -> None:
    mmap.mmap(-1, _MEMORY_BYTES, flags=mmap.MAP_PRIVATE).close()


def _start_threads() -> None:
    """The limits on processes count threads too, and a thread is the cheaper to start."""
    enough = threading.Event()
    with contextlib.ExitStack() as threads:
        try:
            for _ in range(_PROCESSES):
                (thread := threading.Thread(target=enough.wait)).start()
                threads.callback(thread.join)
        finally:
            enough.set()
