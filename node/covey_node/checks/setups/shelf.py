"""Holds the bundles of accepted checks, each with a spare copy that the next check can take at once.

Only the running node knows of them, so a crash leaves none that is half written, nor a restart one of another PATH.
"""

import asyncio
import contextvars
import logging
import shutil
from collections.abc import Coroutine, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from covey.ids import new_id
from covey.limits import MIB
from covey_node.checks.setups.bundles import Bundle
from covey_node.clock import Timer
from covey_node.trees import copying
from covey_node.trees.threads import off_loop
from covey_node.workers.turn import Host

log = logging.getLogger(__name__)

MOST_KEPT = 8
# What no lock file pins may have a newer release by then.
KEPT_S = 24 * 3600
_LEFT_FREE_BYTES = 1024 * MIB


@dataclass(eq=False, slots=True)
class Kept:
    key: Hashable
    bundle: Bundle
    folder: Path
    expiry: Timer | None = None
    # Held by whoever touches the folder.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_dropped: bool = False
    is_studied: bool = False
    has_spare: bool = False


class Shelf:
    def __init__(self, host: Host) -> None:
        self._clock, self._trash = host.clock, host.folders.trash
        self._folder = host.folders.home.path / "checks" / "setups"
        self._leftovers = list(self._folder.glob("*"))
        # The one that was used last is the last.
        self._kept: dict[Hashable, Kept] = {}
        self._jobs: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        for folder in self._leftovers:
            self._trash.put(folder)

    async def stop(self) -> None:
        for kept in self._kept.values():
            assert kept.expiry
            kept.expiry.cancel()
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)

    def get(self, key: Hashable) -> Kept | None:
        return self._kept.get(key)

    def prepare(self, key: Hashable, bundle: Bundle, draft: Path) -> Kept | None:
        """Makes its spare while the tests run. No check gets it until it is `put` here, and else it must be dropped."""
        if shutil.disk_usage(draft).free < bundle.size_bytes + _LEFT_FREE_BYTES:
            return None
        kept = Kept(key, bundle, self._folder / new_id())
        kept.folder.mkdir(parents=True)
        try:
            draft.rename(kept.folder / "whole")
        except OSError:
            self._trash.put(kept.folder)
            raise
        self._begin(self._make_spare(kept))
        return kept

    def put(self, kept: Kept) -> None:
        if kept.is_dropped:
            return
        if replaced := self._kept.get(kept.key):
            self.drop(replaced)
        if len(self._kept) >= MOST_KEPT:
            self.drop(next(iter(self._kept.values())))
        self._kept[kept.key], kept.expiry = kept, self._clock.call_later(KEPT_S, partial(self.drop, kept))

    async def lend(self, kept: Kept, to: Path) -> bool:
        """Makes `to` a copy that is the borrower's own. No check ever gets the files that stay here."""
        async with kept.lock:
            if not await self._has_spare(kept):
                return False
            kept.has_spare = False
            try:
                (kept.folder / "spare").rename(to)
            except OSError as error:
                self._give_up(kept, error)
                return False
            self._kept[kept.key] = self._kept.pop(kept.key)
        self._begin(self._make_spare(kept))
        return True

    async def _make_spare(self, kept: Kept) -> None:
        async with kept.lock:
            await self._has_spare(kept)

    async def _has_spare(self, kept: Kept) -> bool:
        whole, spare = kept.folder / "whole", kept.folder / "spare"
        if not (kept.is_dropped or kept.has_spare):
            try:
                if not kept.is_studied:
                    await off_loop(partial(kept.bundle.study, whole))
                    kept.is_studied = True
                # A check that was cancelled may have left half of one.
                self._trash.put(spare)
                spare.mkdir()
                await off_loop(partial(copying.copy, whole, spare))
                kept.has_spare = True
            except OSError as error:
                self._give_up(kept, error)
        return not kept.is_dropped

    def _give_up(self, kept: Kept, error: OSError) -> None:
        log.warning("What a check's setup installed is not kept: %s", error)
        self.drop(kept)

    def drop(self, kept: Kept) -> None:
        async def remove() -> None:
            async with kept.lock:
                self._trash.put(kept.folder)

        if self._kept.get(kept.key) is kept and kept.expiry:
            del self._kept[kept.key]
            kept.expiry.cancel()
        if not kept.is_dropped:
            kept.is_dropped = True
            self._begin(remove())

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        self._jobs.add(job := asyncio.create_task(work, context=contextvars.Context()))
        job.add_done_callback(self._jobs.discard)
