"""Runs a command so that none of its processes outlives the command, the caller's block or the node."""

import asyncio
import contextlib
import errno
import marshal
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from covey_node.workspaces.linux import SandboxedTree
from covey_node.workspaces.sandbox import Confinement, View, bubblewrap_program

_MARKER = "COVEY_SESSION_DIR"
_KEEPER = str(Path(__file__).with_name("keeper.py"))
_MAX_PIPE_BYTES = 1 << 20
_STRAY_CHECK_INTERVAL_S = 0.005


@dataclass(frozen=True)
class Process:
    """A running command's streams and its ending."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    _gone: asyncio.Future[int]

    async def wait(self) -> int:
        """The command's exit status, 128+n for signal n, once all that it left behind is gone too."""
        return await asyncio.shield(self._gone)


@contextlib.asynccontextmanager
async def process_tree(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    confinement: Confinement | None,
    term_grace_s: float = 2.0,
    line_limit_bytes: int = 65536,
) -> AsyncIterator[Process]:
    """Runs `argv` with exactly `env`. However the block is left, it returns when every process is gone.

    Raises OSError if the program, `cwd` or a writable path cannot be used, and ValueError for arguments
    or variables that no process can have.
    """
    tree = _launch(argv, cwd, env, confinement)
    pipes = tree.supervisor.stdin, tree.supervisor.stdout, tree.supervisor.stderr
    with contextlib.ExitStack() as streams:
        try:
            stdin, stdout, stderr = (streams.enter_context(pipe) for pipe in pipes if pipe)
            process = Process(
                await _writer(stdin, streams),
                await _reader(stdout, line_limit_bytes, streams),
                await _reader(stderr, line_limit_bytes, streams),
                tree.gone,
            )
            await tree.start()
            yield process
        finally:
            await _stop(tree, term_grace_s)


def kill_strays(marker_dir: Path) -> int:
    """Kills what an earlier node left running for sessions below `marker_dir`; returns how many."""
    root = os.path.realpath(marker_dir)
    myself = psutil.Process()
    spared = {myself.pid, *(parent.pid for parent in myself.parents())}
    strays: dict[int, psutil.Process] = {}
    # All are frozen before any is killed, or a child with no marker could slip away as an orphan.
    while found := [
        process
        for process in psutil.process_iter()
        if process.pid not in spared and process.pid not in strays and _freeze_stray(process, root, strays)
    ]:
        strays.update((process.pid, process) for process in found)
    for process in strays.values():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    for process in strays.values():
        # These are not the node's children, and an unreaped one must count as gone.
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_STRAY_CHECK_INTERVAL_S)
    return len(strays)


def _freeze_stray(process: psutil.Process, root: str, strays: Mapping[int, psutil.Process]) -> bool:
    try:
        if process.ppid() not in strays:
            marker = process.environ().get(_MARKER, "")
            if not (os.path.isabs(marker) and Path(os.path.realpath(marker)).is_relative_to(root)):
                return False
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        process.suspend()
    except (psutil.Error, OSError):
        return False
    return True


class _KeptTree:
    """A command and all that it starts, under `keeper.py`, which describes the exchange."""

    def __init__(
        self,
        program: Path,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        supervisor_env: Mapping[str, str],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[int] = self._loop.create_future()
        self._answered = asyncio.Event()
        self._answer = 0
        self._name = argv[0]
        raw_env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        self._order = marshal.dumps((bytes(program), [os.fsencode(word) for word in argv], raw_env))
        self._socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as ours:
            ours.enter_context(self._socket)
            self.supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(theirs.fileno())],
                cwd=cwd,
                env=supervisor_env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=(theirs.fileno(),),
                start_new_session=True,
            )
            ours.pop_all()
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._on_readable)

    async def start(self) -> None:
        await self._loop.sock_sendall(self._socket, len(self._order).to_bytes(8) + self._order)
        self._order = b""
        await self._answered.wait()
        if self._answer < 0:
            raise OSError(-self._answer, os.strerror(-self._answer), self._name)
        if self._answer == 0:
            raise OSError(errno.ECHILD, "The supervisor ended before it started the program", self._name)

    def terminate(self) -> None:
        if self._order:
            self.kill()
            return
        with contextlib.suppress(OSError):
            self._socket.send(b"T")

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _on_readable(self) -> None:
        self._answered.set()
        with contextlib.suppress(ConnectionError):
            if answer := self._socket.recv(32):
                self._answer = int(answer)
                return
        self._loop.remove_reader(self._socket)
        self._socket.close()
        status = self.supervisor.wait()  # The socket closes only as the keeper exits.
        if status < 0 and self._answer > 0:
            # Someone killed the keeper. The command's group is all that can still be found.
            with contextlib.suppress(OSError):
                os.killpg(self._answer, signal.SIGKILL)
        self.gone.set_result(status if status >= 0 else 128 - status)


def _launch(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], confinement: Confinement | None
) -> SandboxedTree | _KeptTree:
    if not argv or any("\0" in word for word in argv):
        raise ValueError("A command needs a program, and cannot hold a NUL character")
    for name, value in env.items():
        # In the sandbox's option file, a NUL would begin a new option.
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"The environment variable {name!r} has an illegal name or a NUL character")
    view = None if confinement is None else View(confinement)
    if not cwd.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The working folder does not exist", str(cwd))
    if view and not view.shows(cwd):
        raise PermissionError(errno.EACCES, "The sandbox hides the working folder", str(cwd))
    program = _find_program(argv[0], cwd.absolute(), env, view)
    # With the marker on the supervisor, `kill_strays` also finds a command that cleared its environment.
    supervisor_env = {_MARKER: env[_MARKER]} if _MARKER in env else {}
    if view:
        return SandboxedTree(argv, cwd, env, supervisor_env, bubblewrap_program(), view.options())
    return _KeptTree(program, argv, cwd, env, supervisor_env)


def _find_program(name: str, cwd: Path, env: Mapping[str, str], view: View | None) -> Path:
    refusal = OSError(
        errno.ENOENT, "No such program" if "/" in name else "Not installed, or not on the node's PATH", name
    )
    for folder in [""] if "/" in name else os.get_exec_path(env):
        path = cwd / folder / name
        if not os.path.exists(path):
            continue
        if not (path.is_file() and os.access(path, os.X_OK)):
            refusal = OSError(errno.EACCES, "This program is not executable", name)
        elif view and not (view.shows(path) and view.shows(path.parent)):
            refusal = OSError(errno.ENOENT, "The sandbox hides this program; add its folder to `readable`", name)
        else:
            return path
    raise refusal


async def _stop(tree: SandboxedTree | _KeptTree, grace_s: float) -> None:
    if tree.gone.done():
        return
    timer = asyncio.get_running_loop().call_later(grace_s, tree.kill)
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


async def _reader(pipe: IO[bytes], limit_bytes: int, streams: contextlib.ExitStack) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(limit_bytes)
    loop = asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)

    @streams.callback
    def close() -> None:
        if not transport.is_closing():
            # Last words that are still in the pipe stay readable after the block.
            reader.feed_data(pipe.read(_MAX_PIPE_BYTES) or b"")
            transport.close()

    return reader
