"""Runs a check or a setup again when a shortage may be why it failed, and never for ever."""

import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from covey.limits import MIB
from covey.shortage import LEAST_BYTES, LEAST_INODES, Resource, Shortage, counts_inodes
from covey_node.shortages import Say
from covey_node.workers.turn import Host

T = TypeVar("T")

MAX_FAIR_RUNS = 3
# A run that began with this much, or with a quarter of the disk, has had room enough.
_AMPLE_BYTES, _AMPLE_INODES = 1024 * MIB, 100_000


class Reruns:
    """Of one step. Commands can fill a disk themselves, or only say that it is full, so the third fair run stands.

    A run was not fair if the machine is still short once its files are gone, or if it began on a disk that was nearly
    full. The next then waits for more room.
    """

    def __init__(self, host: Host) -> None:
        self._shortages, self._clock, self._home = host.shortages, host.clock, host.folders.home.path
        self._fair_runs, self._began_at = 0, 0.0
        self._room = os.statvfs(self._home)
        self._doubted: Resource | None = None
        self._cramped: Resource | None = None

    async def outlasted(self, step: Callable[[], Awaitable[T]], say: Say, *, only_doubts: bool = False) -> T:
        """The step calls `doubt` when a command has failed, and removes its files as it is left.

        With `only_doubts`, a shortage that the node's own part of the step meets is raised.
        """

        async def once() -> T:
            room = os.statvfs(self._home)
            if self._cramped and not _has_grown(self._room, room):
                raise Shortage(self._cramped)
            self._room, self._began_at, self._doubted, self._cramped = room, self._clock.now(), None, None
            try:
                return await step()
            finally:
                if self._doubted and not (self._cramped or self._shortages.look()):
                    self._fair_runs += 1

        return await self._shortages.outlasted(once, say, when=lambda _: bool(self._doubted) or not only_doubts)

    def doubt(self, named: Resource | None = None) -> None:
        """Raises `Shortage` unless the failure stands. `named` is a lack that the command's output speaks of."""
        self._shortages.look(*filter(None, [named]))
        measured = self._shortages.since(self._began_at)
        if measured in (Resource.DISK, Resource.INODES) and not _is_ample(self._room):
            self._cramped = measured
        if (resource := measured or named) and (self._cramped or self._fair_runs < MAX_FAIR_RUNS - 1):
            self._doubted = resource
            raise Shortage(resource, "a command may have failed for that")


def _is_ample(room: os.statvfs_result) -> bool:
    has_bytes = room.f_bavail * room.f_frsize >= min(_AMPLE_BYTES, room.f_blocks * room.f_frsize // 4)
    return has_bytes and (not counts_inodes(room) or room.f_favail >= min(_AMPLE_INODES, room.f_files // 4))


def _has_grown(before: os.statvfs_result, now: os.statvfs_result) -> bool:
    more_bytes, more_inodes = (now.f_bfree - before.f_bfree) * now.f_frsize, now.f_ffree - before.f_ffree
    return _is_ample(now) or more_bytes >= LEAST_BYTES or more_inodes >= LEAST_INODES
