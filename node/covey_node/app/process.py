"""A node as a process: its log, its signals, and what it prints."""

import asyncio
import ctypes
import gc
import logging
import os
import shlex
import signal
import sys
from pathlib import Path

from covey.credentials import default_home
from covey.errors import CoveyError
from covey.limits import MIB
from covey_node import open_files
from covey_node.app.core import Core
from covey_node.app.node import running
from covey_node.clock import Alarm, Clock
from covey_node.home import Home
from covey_node.telemetry import logs
from covey_node.threads import Threads
from covey_node.workers.catalog import SANDBOX_MEANING
from covey_node.workspaces import diagnosis
from covey_node.workspaces.linux import has_pidfds
from covey_node.workspaces.sandbox import bubblewrap_fault

log = logging.getLogger(__name__)

_MOST_WORKERS_LOGGED = 50
_EDIT_SETTLES_S = 1
# While a thread computes, the loop waits this long for the GIL after each system call. A task makes dozens.
_SWITCH_S = 0.0005
# The numbers of two of mallopt's settings.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def serve(home: Path, *, detached: bool = False) -> None:
    """Runs until SIGTERM or SIGINT. A second one ends the grace of running turns; SIGHUP rereads the settings."""
    logs.start()
    open_files.raise_limit()
    sys.setswitchinterval(_SWITCH_S)
    _keep_no_large_blocks()
    asyncio.run(_serve(Home(home), detached))


async def _serve(home: Home, detached: bool) -> None:
    loop, stop, hurry = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lambda: (hurry if stop.is_set() else stop).set())
    loop.set_default_executor(Threads("covey"))
    _watch_children_without_threads(loop)
    async with running(home, Clock(), hurry) as core:
        loop.add_signal_handler(signal.SIGHUP, lambda: loop.create_task(_reload(core)))
        _log_workers(core)
        print(_welcome(core, detached), flush=True)
        if detached:
            # Whoever started it reads until this closes the pipe.
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        # What start-up made lives for good, and the collector need not look at it again.
        gc.freeze()
        # A pass over ten young generations at once would hold the loop.
        gc.set_threshold(20_000, 1, 50)
        _return_free_memory()
        after_edits = Alarm(core.clock, _return_free_memory)
        core.settings.on_changed.append(lambda: after_edits.set(core.clock.now() + _EDIT_SETTLES_S))
        await stop.wait()
        log.info("Stopping: no new work is taken")


def _keep_no_large_blocks() -> None:
    """Once glibc has freed a large block, each thread keeps up to twice that size. Fixed thresholds end that."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_TRIM_THRESHOLD, 4 * MIB)


def _watch_children_without_threads(loop: asyncio.AbstractEventLoop) -> None:
    """As later Pythons do. A thread that finds no memory as it starts would hold the loop for good."""
    if sys.version_info < (3, 12) and hasattr(os, "pidfd_open") and has_pidfds():
        (watcher := asyncio.PidfdChildWatcher()).attach_loop(loop)
        asyncio.set_child_watcher(watcher)


def _return_free_memory() -> None:
    """glibc keeps what was freed until it is asked, and reading the settings of many workers frees megabytes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


async def _reload(core: Core) -> None:
    try:
        log.info("The settings were read again. %s", " ".join(await core.settings.edit([])))
    except CoveyError as error:
        log.error("The running settings stay in force: %s", error.message)


def _log_workers(core: Core) -> None:
    names = list(core.settings.current.workers)
    workers = [worker for name in names[:_MOST_WORKERS_LOGGED] if (worker := core.catalog.get(name))]
    if any(worker.sandbox not in ("bubblewrap", "in_node") for worker in workers) and bubblewrap_fault():
        log.warning("%s %s", (found := diagnosis.of_sandbox()).text, found.remedy)
    for worker in workers:
        users = "anyone in the mesh" if "*" in worker.users else ", ".join(worker.users) or "no one"
        log.log(
            logging.WARNING if worker.sandbox in ("none", "partial", "missing") else logging.INFO,
            "Worker %s runs %s. It may be used by %s%s",
            *(
                worker.name,
                SANDBOX_MEANING[worker.sandbox],
                users,
                "" if worker.peers else ", never through a peer",
            ),
        )
    if len(names) > len(workers):
        log.info("`covey doctor` says the same of %d more workers", len(names) - len(workers))


def _welcome(core: Core, detached: bool) -> str:
    home = core.home.path
    covey = "covey" if home == default_home().resolve() else f"covey --home {shlex.quote(str(home))}"
    first = 'shell "echo hello"' if "shell" in core.settings.current.workers else 'WORKER "a prompt"'
    return "\n".join(
        [
            f"Covey node {core.name} is running in {home}",
            *(f"  {name:<5} {address}" for name, address in core.mesh.reach.listeners().items()),
            *([f"  log   {core.home.log_file}", "Try:"] if detached else ["Try, in another terminal:"]),
            f"  {covey} task send {first} --wait",
            f"  {covey} peer invite --address HOST    # to add another machine",
            *([f"  {covey} stop"] if detached else []),
        ]
    )
