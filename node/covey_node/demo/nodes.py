"""A `covey serve` process on loopback, with its owner's client and commands."""

import asyncio
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import tomlkit

from covey import Client
from covey.errors import Unavailable
from covey_node.demo import programs

# -P: a module in the user's current folder must not stand in for one of the node's.
_COVEY = (sys.executable, "-P", "-m", "covey_node")
_ANY_PORT = "127.0.0.1:0"
_STOP_TIMEOUT_S = 20


class Node:
    def __init__(self, home: Path, workers: Mapping[str, Mapping[str, object]]) -> None:
        self.name, self.home = home.name, home
        self.client = Client(home=home)
        self._log_file = home / "serve.log"
        self._process: subprocess.Popen[bytes] | None = None
        settings = {
            "node": {"name": self.name, "shutdown_grace_s": 0},
            "listen": {"api": _ANY_PORT, "mesh": _ANY_PORT, "http": "off"},
            "workers": workers,
        }
        home.mkdir(mode=0o700)
        (home / "covey.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    async def start(self) -> None:
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [*_COVEY, "serve", "--home", self.home],
                env=programs.environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert self._process.stdout
        # A node prints its first line once it serves.
        if not await asyncio.to_thread(self._process.stdout.readline):
            raise Unavailable(f"node {self.name} did not start")

    async def covey(self, folder: Path, words: str, terminal: TextIO | None) -> str:
        """Runs a command as its owner would type it in that folder, and returns what it printed."""
        status, output = await programs.run([*_COVEY, *words.split()], folder, terminal, COVEY_HOME=str(self.home))
        if status:
            raise Unavailable(f"`covey {words}` failed: {output}")
        return output

    def kill(self) -> None:
        """SIGKILL, which leaves it no chance to tidy up."""
        assert self._process
        self._process.kill()
        self._process.communicate()

    async def stop(self) -> None:
        await self.client.close()
        if self._process and self._process.returncode is None:
            self._process.terminate()
            try:
                await asyncio.to_thread(self._process.communicate, timeout=_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                self.kill()

    def log(self) -> str:
        return self._log_file.read_text(encoding="utf-8", errors="replace") if self._process else ""
