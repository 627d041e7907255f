"""The `python` runner: an async function of the owner's, called inside the node."""

import asyncio
import functools
import importlib
import inspect
import logging
import pkgutil
import sys
from collections.abc import Awaitable, Callable

from covey.errors import CoveyError
from covey.turn import Turn, current_turn
from covey_node.workers.folders import Folders
from covey_node.workers.turn import ActiveTurn, TurnFailed

log = logging.getLogger(__name__)


async def run(turn: ActiveTurn) -> None:
    name = turn.settings.function
    function = load(name, turn.settings.path, turn.host.folders)
    turn.acted = True
    current_turn.set(turn)
    try:
        answer = await function(turn)
    except (asyncio.CancelledError, CoveyError):
        raise
    except BaseException as error:  # sys.exit() in a worker must not end the node
        log.warning("%s raised in task %s", name, turn.task_id, exc_info=True)
        raise TurnFailed("worker_error", f"{name} raised {type(error).__name__}: {error}") from None
    finally:
        current_turn.set(None)
    if not isinstance(answer, str | None):
        raise TurnFailed("worker_error", f"{name} returned {type(answer).__name__}, not a string")
    await turn.output.write(answer or "", last=True)


@functools.cache
def load(name: str, path: str, folders: Folders) -> Callable[[Turn], Awaitable[object]]:
    if (folder := str(folders.path(path))) not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        function: Callable[[Turn], Awaitable[object]] = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        reason = f"{name} cannot be imported from {folder} or the node's Python: {error}"
        raise TurnFailed("cannot_start", reason) from None
    if not inspect.iscoroutinefunction(function):
        raise TurnFailed("cannot_start", f"{name} must be an `async def`; asyncio.to_thread runs blocking code")
    return function
