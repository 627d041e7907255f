"""Runs a command so that none of its processes outlives the command, the caller's block or the node."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from covey_node.workspaces import levels
from covey_node.workspaces.kept import KeptTree
from covey_node.workspaces.limits import Hold, Limits
from covey_node.workspaces.linux import SandboxedTree
from covey_node.workspaces.network.gateway import Gateway
from covey_node.workspaces.sandbox import Confinement, View, bubblewrap_program

MARKER = "COVEY_SESSION_DIR"
_MAX_PIPE_BYTES = 1 << 20


@dataclass(frozen=True)
class Process:
    """A running command's streams and its ending."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _gone: asyncio.Future[int]
    _hold: Hold

    async def wait(self) -> int:
        """The command's exit status, 128+n for signal n, once all that it left behind is gone too."""
        status = await asyncio.shield(self._gone)
        self._hold.release()
        return status


@contextlib.asynccontextmanager
async def process_tree(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    confinement: Confinement | None,
    limits: Limits | None = None,
    term_grace_s: float = 2.0,
) -> AsyncIterator[Process]:
    """Runs `argv` with exactly `env`. However the block is left, it returns when every process is gone.

    Raises OSError if the program, `cwd` or a writable path cannot be used, and ValueError for arguments
    or variables that no process can have.
    """
    network = confinement.network if confinement else None
    gateway = Gateway(network) if network and network.on_refused else None
    with contextlib.ExitStack() as streams:
        streams.enter_context(gateway or contextlib.nullcontext())
        hold = Hold(limits or Limits(), in_bubblewrap=bool(confinement) and not levels.is_landlock())
        streams.callback(hold.release)
        tree = _launch(argv, cwd, env, confinement, hold, gateway)
        try:
            stdin, stdout, stderr = (streams.enter_context(pipe) for pipe in tree.pipes if pipe)
            process = Process(
                await _writer(stdin, streams),
                await _reader(stdout, streams),
                await _reader(stderr, streams),
                tree.gone,
                hold,
            )
            await tree.start()
            yield process
            if gateway and tree.gone.done():
                await gateway.finish_uploads()
        finally:
            if gateway:
                gateway.has_failed = tree.gone.done() and bool(tree.gone.result())
            await _stop(tree, term_grace_s)
            if gateway and isinstance(tree, KeptTree):
                gateway.note(tree.refused)


def _launch(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    confinement: Confinement | None,
    hold: Hold,
    gateway: Gateway | None,
) -> SandboxedTree | KeptTree:
    if not argv or any("\0" in word for word in argv):
        raise ValueError("A command needs a program, and cannot hold a NUL character")
    for name, value in env.items():
        # In the sandbox's option file, a NUL would begin a new option.
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"The environment variable {name!r} has an illegal name or a NUL character")
    view = None if confinement is None else View(confinement)
    if not cwd.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The working folder does not exist", str(cwd))
    if view and cwd != cwd.parent and not view.shows(cwd):
        raise PermissionError(errno.EACCES, "The sandbox hides the working folder", str(cwd))
    program = _find_program(argv[0], cwd.absolute(), env, view)
    # With the marker on the supervisor, `kill_strays` also finds a command that cleared its environment.
    if view and hold.in_bubblewrap:
        supervisor_env = {MARKER: env[MARKER]} if MARKER in env else {}
        env = gateway.environment(env) if gateway else env
        return view.start(
            partial(SandboxedTree, argv, cwd, env, supervisor_env, bubblewrap_program(), hold=hold, gateway=gateway)
        )
    walls = None
    if view and confinement:
        from covey_node.workspaces.landlock.planning import plan

        places = gateway.open_on_the_machine() if gateway else set() if confinement.network else None
        walls, env = plan(view, gateway.environment(env) if gateway else env, levels.tried_landlock()[0], places)
    return KeptTree(program, argv, cwd, env, env.get(MARKER, "/"), hold, walls)


def _find_program(name: str, cwd: Path, env: Mapping[str, str], view: View | None) -> Path:
    refusal = OSError(
        errno.ENOENT, "No such program" if "/" in name else "Not installed, or not on the node's PATH", name
    )
    for folder in [""] if "/" in name else os.get_exec_path(env):
        if not os.path.exists(found := os.path.join(cwd, folder, name)):
            continue
        path = Path(found)
        if not (path.is_file() and os.access(path, os.X_OK)):
            refusal = OSError(errno.EACCES, "This program is not executable", name)
        elif view and not view.reaches(path):
            refusal = OSError(errno.ENOENT, "The sandbox hides this program; add its folder to `readable`", name)
        else:
            return path
    raise refusal


async def _stop(tree: SandboxedTree | KeptTree, grace_s: float) -> None:
    if tree.gone.done():
        return
    timer = asyncio.get_running_loop().call_later(grace_s, tree.kill)
    # Finding the processes takes descriptors and memory. The kill takes neither.
    with contextlib.suppress(OSError, MemoryError, ImportError):
        tree.terminate()
    # The trees run on callbacks, not tasks, so not even cancelling every task can cut this short.
    cancellation = None
    while not tree.gone.done():
        try:
            await asyncio.shield(tree.gone)
        except asyncio.CancelledError as error:
            cancellation = error
    timer.cancel()
    if cancellation:
        raise cancellation


async def _writer(pipe: IO[bytes], streams: contextlib.ExitStack) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(None), pipe)  # type: ignore[arg-type]
    writer = asyncio.StreamWriter(transport, protocol, None, loop)

    @streams.callback
    def close() -> None:
        if not writer.is_closing() or transport.get_write_buffer_size():
            transport.abort()

    return writer


async def _reader(pipe: IO[bytes], streams: contextlib.ExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)

    @streams.callback
    def close() -> None:
        if not transport.is_closing():
            # Last words that are still in the pipe stay readable after the block.
            reader.feed_data(pipe.read(_MAX_PIPE_BYTES) or b"")
            transport.close()

    return reader
