"""Runs a command with no sandbox, or with that of Landlock, under `keeper.py`, which describes the exchange."""

import asyncio
import contextlib
import errno
import marshal
import os
import signal
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from covey_node.open_files import USUAL_LIMITS
from covey_node.workspaces.forking import ForkServer
from covey_node.workspaces.limits import Hold

if TYPE_CHECKING:
    from covey_node.workspaces.landlock.warden import Walls

_keepers = ForkServer(Path(__file__).with_name("keeper.py"))


class KeptTree:
    """A command and all that it starts."""

    def __init__(
        self,
        program: Path,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        session: str,
        hold: Hold | None,
        walls: "Walls | None" = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[int] = self._loop.create_future()
        self._answered = asyncio.Event()
        self._answers = b""
        self._name = argv[0]
        # Once it is gone: the connections that it was refused, as `reach` would name them, or "" for a name.
        self.refused: list[str] = []
        raw_argv = [os.fsencode(word) for word in argv]
        raw_env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        command = bytes(program), raw_argv, raw_env, bytes(cwd.absolute())
        limits = USUAL_LIMITS[0], hold.writes if hold else [], hold.rlimits if hold else []
        self._order = marshal.dumps((command, os.fsencode(session), limits, walls))
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._socket, far_end = socket.socketpair()
            ours.enter_context(self._socket)
            fds, self.pipes = [theirs.enter_context(far_end).fileno()], []
            for mode in ("wb", "rb", "rb"):
                near, far = os.pipe() if mode == "rb" else reversed(os.pipe())
                theirs.callback(os.close, far)
                fds.append(far)
                self.pipes.append(ours.enter_context(open(near, mode, buffering=0)))
            _keepers.fork(fds)
            ours.pop_all()
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._on_readable)

    async def start(self) -> None:
        await self._loop.sock_sendall(self._socket, len(self._order).to_bytes(8) + self._order)
        self._order = b""
        await self._answered.wait()
        if not self._answers:
            raise OSError(errno.ECHILD, "The supervisor ended before it started the program", self._name)
        if (pid := int(self._answers.split()[0])) < 0:
            raise OSError(-pid, os.strerror(-pid), self._name)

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
            if answer := self._socket.recv(512):
                self._answers += answer
                return
        # The socket closes only as the keeper exits.
        self._loop.remove_reader(self._socket)
        self._socket.close()
        status = 128 + signal.SIGKILL
        words = self._answers.decode().split()
        self.refused = [word.strip("-") for word in words[2:]]
        match [int(word) for word in words[:2]]:
            case [_, reported] if reported >= 0:
                status = reported
            case [pid] if pid > 0:
                # Someone killed the keeper. The command's group is all that can still be found.
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
        self.gone.set_result(status)
