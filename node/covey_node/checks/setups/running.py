"""Runs one check's `setup`, or puts in place what an earlier run of it has installed."""

import contextlib
import hashlib
import os
import time
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import Path

from covey.v1.coding_pb2 import Check
from covey_node.checks import commands, snapshots
from covey_node.checks.cases import Case
from covey_node.checks.commands import Bench
from covey_node.checks.decisions import Ending
from covey_node.checks.setups import downloads, footprints, installs
from covey_node.checks.setups.bundles import Bundle, TooLarge
from covey_node.checks.setups.installs import Parts
from covey_node.checks.setups.shelf import Kept, Shelf
from covey_node.checks.tallies import Objection
from covey_node.trees.threads import off_loop
from covey_node.workers.turn import Host
from covey_node.worktrees.stores import ObjectStore

_REUSED = b"Not run: what an earlier check installed from the same files was put in place.\n"


class Setup:
    """`objects` is the store of the candidate's commit, which is one user's. Without one, nothing is kept."""

    def __init__(self, host: Host, shelf: Shelf, case: Case, bench: Bench, objects: ObjectStore | None) -> None:
        self._folders, self._shelf, self._case, self._bench, self._objects = host.folders, shelf, case, bench, objects
        # Beside the copy: out of its sandbox's sight, and removed with it.
        self._draft, self._borrowed = bench.copy.with_name("draft"), bench.copy.with_name("borrowed")
        self._built: Kept | None = None

    async def run(self, check: Check, output_file: Path) -> Objection | None:
        bench, profile, began_at = self._bench, self._bench.profile, time.monotonic()
        if not (self._objects and (parts := installs.parts_of(profile.setup))):
            return await commands.run(bench, profile.setup, check, output_file, None)
        files = (await snapshots.take(bench.copy, lambda path, _: path.rpartition("/")[2] != ".git")).files
        key = await off_loop(partial(self._key, self._objects, parts, files))
        # A recheck is asked for because something outside the work has changed.
        check.kept = not self._case.decision.recheck and await self._reused(key, files)
        if check.kept:
            output_file.write_bytes(_REUSED)
            check.ending, check.receipt, objection = Ending.PASSED, hashlib.sha256(_REUSED).hexdigest(), None
        else:
            objection = await self._install(key, parts, files, check, output_file)
        if parts.rest and not objection:
            check.ending = Ending.RUNNING
            objection = await commands.run(bench, parts.rest, check, output_file, None)
        check.duration_s = time.monotonic() - began_at
        return objection

    def keep(self) -> None:
        """Only once the check has accepted, or fails as its base does: an install can run the candidate's code."""
        if self._built:
            self._shelf.put(self._built)

    def close(self) -> None:
        if self._built and self._shelf.get(self._built.key) is not self._built:
            self._shelf.drop(self._built)

    async def lacks_downloads(self) -> bool:
        """Whether what it has installed is of no use to a later check, with the caches as they are now."""
        with contextlib.suppress(OSError):
            return bool(self._built and not await off_loop(partial(self._has, self._built.bundle)))
        return False

    def _key(self, objects: ObjectStore, parts: Parts, files: Mapping[str, str]) -> Hashable:
        bench = self._bench
        manifests = frozenset(entry for entry in files.items() if installs.is_manifest(entry[0]))
        # A build may take its version from them.
        refs = (ref for part in objects.outline(self._case.base).parts for ref in part.refs)
        tags = frozenset((ref.name, ref.id) for ref in refs if ref.name.startswith(b"refs/tags/"))
        # A worker's `readable` and `network` do not change what an install that has succeeded installs.
        place = bench.start.relative_to(bench.copy), bool(bench.confinement)
        return objects.path, parts.installs, frozenset(bench.profile.env.items()), place, manifests, tags

    async def _reused(self, key: Hashable, files: Mapping[str, str]) -> bool:
        copy, kept = self._bench.copy, self._shelf.get(key)
        if kept is None:
            return False
        if not await off_loop(partial(kept.bundle.fits, files, copy)):
            return False
        if not (await self._shelf.lend(kept, self._borrowed) and await off_loop(partial(self._has, kept.bundle))):
            return False
        await off_loop(partial(kept.bundle.readdress, self._borrowed, copy))
        await off_loop(partial(kept.bundle.move, self._borrowed, copy))
        return True

    def _has(self, bundle: Bundle) -> bool:
        """Of the node's home a check sees only its caches, where `environment` links the node's toolchains."""
        home, caches = self._folders.home.path, self._bench.room.caches
        self._bench.environment()
        return bundle.downloads <= downloads.in_room(self._bench.room) and all(
            os.path.exists(path) and (path.is_relative_to(caches) or not path.is_relative_to(home))
            # The shelf may still be filling these in.
            for path in tuple(bundle.needs)
        )

    async def _install(
        self, key: Hashable, parts: Parts, files: Mapping[str, str], check: Check, output_file: Path
    ) -> Objection | None:
        """Its draft is taken before anything else runs in the copy."""
        copy = self._bench.copy
        before = await off_loop(partial(footprints.mark_unread, copy))
        with footprints.git_spared_the_reading(copy):
            if objection := await commands.run(self._bench, parts.installs, check, output_file, None):
                return objection
        with contextlib.suppress(OSError, TooLarge):
            if before and (footprint := await off_loop(partial(footprints.footprint_in, copy, before))):
                bundle = Bundle.of(footprint, files, copy)
                bundle.downloads = await off_loop(partial(downloads.in_room, self._bench.room))
                if parts.are_in(await off_loop(partial(bundle.take, self._draft))):
                    self._built = self._shelf.prepare(key, bundle, self._draft)
        if not self._built:
            await self._folders.trash.remove(self._draft)
        return None
