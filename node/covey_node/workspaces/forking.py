"""Talks to a small script that forks for each request, which a node with its threads and its size cannot do."""

import contextlib
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


class ForkServer:
    """It starts with the first request, and ends with the node."""

    def __init__(self, script: Path) -> None:
        self._script = script
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket

    def fork(self, fds: Sequence[int]) -> None:
        if self._process:
            with contextlib.suppress(ConnectionError):
                socket.send_fds(self._socket, [b"F"], fds)
                return
            self._process.wait()  # Someone killed it. Its forks go on without it.
            self._socket.close()
            self._process = None
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(self._script)],
                cwd="/",
                env={},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        socket.send_fds(self._socket, [b"F"], fds)
