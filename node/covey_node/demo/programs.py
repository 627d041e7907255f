"""How the demo starts programs: with this Python, and with none of the user's settings for Covey or git."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from covey_node.worktrees.stores import NO_SETTINGS


def environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("COVEY_", "GIT_"))}
    return inherited | NO_SETTINGS | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])}


async def run(argv: Sequence[str], folder: Path, terminal: TextIO | None = None, **variables: str) -> tuple[int, str]:
    """Returns its exit status, and all that it printed, unless that goes to a terminal."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        cwd=folder,
        env=environment() | variables,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=terminal or asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
        raise
    return await process.wait(), (output or b"").decode(errors="replace")
