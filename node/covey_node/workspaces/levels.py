"""Finds the best sandbox that this machine allows."""

import asyncio
import contextlib
import functools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from pathlib import Path

from covey.shortage import Shortage, raise_if_shortage
from covey_node.workspaces import sandbox
from covey_node.workspaces.kept import KeptTree
from covey_node.workspaces.sandbox import Confinement, View, bubblewrap_fault


class Level(StrEnum):
    """The words are those of `Worker.sandbox`."""

    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "landlock"
    # The Landlock of a kernel in which a command can still kill the node, or have a service run commands for it.
    PARTIAL = "partial"
    NONE = "none"


# With these, whoever may use a worker can own the node.
UNSAFE = (Level.PARTIAL, Level.NONE)


def level() -> Level:
    """A shortage leaves it open. Until that is settled there is taken to be a sandbox, so that nothing runs without."""
    if not bubblewrap_fault():
        return Level.BUBBLEWRAP
    from covey_node.workspaces.landlock.ruleset import SCOPE_ABI

    with contextlib.suppress(Shortage):
        abi, _ = tried_landlock()
        return Level.LANDLOCK if abi >= SCOPE_ABI else Level.PARTIAL if abi else Level.NONE
    return Level.PARTIAL


def is_settled() -> bool:
    with contextlib.suppress(Shortage):
        if sandbox.tried_bubblewrap():
            tried_landlock()
        return True
    return False


def level_for(wanted: str) -> Level | None:
    """None if the machine has too little. `strict` takes only bubblewrap, and `walled` any level that is safe."""
    found = Level.NONE if wanted == "off" else level()
    is_too_little = found is not Level.BUBBLEWRAP if wanted == "strict" else wanted == "walled" and found in UNSAFE
    return None if is_too_little else found


def is_landlock() -> bool:
    return level() in (Level.LANDLOCK, Level.PARTIAL)


@functools.cache
def tried_landlock() -> tuple[int, str]:
    """The ABI under which a command has run, or 0 and a sentence on why none has."""
    from covey_node.workspaces.landlock import calls, ruleset

    if sys.platform != "linux" or os.uname().machine not in calls.MACHINES:
        return 0, "Landlock needs Linux on x86-64 or ARM64."
    try:
        found = ruleset.kernels_abi()
    except OSError as error:
        return 0, f"Landlock is not in this kernel, is switched off, or is forbidden here ({error.strerror})."
    reason = "it needs Linux 5.19"
    # Some of Red Hat's kernels claim the scopes, and lack one.
    for abi in dict.fromkeys((found, min(found, ruleset.SCOPE_ABI - 1))) if found >= ruleset.LEAST_ABI else ():
        try:
            # The caller may be on the event loop, or have none.
            with ThreadPoolExecutor(1) as thread:
                if not (status := thread.submit(asyncio.run, _trial(abi)).result()):
                    return abi, ""
            reason = f"its keeper cannot act for a command: exit status {status}"
        except (OSError, RuntimeError) as error:
            raise_if_shortage(error)
            reason = str(error)
    return 0, f"Landlock is here, but cannot make a sandbox ({reason})."


async def _trial(abi: int) -> int:
    from covey_node.workspaces.landlock.planning import plan

    walls, env = plan(View(Confinement(writable=())), {"PATH": os.defpath}, abi, set())
    tree = KeptTree(Path("/bin/sh"), ["sh", "-c", 'exec chmod 700 "$TMPDIR"'], Path("/"), env, "/", None, walls)
    try:
        await tree.start()
    finally:
        status = await tree.gone
        for pipe in tree.pipes:
            pipe.close()
    return status
