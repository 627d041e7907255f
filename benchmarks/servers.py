"""The processes and the folder of one measurement, none of which outlives it."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
_LOG_CHARS = 3000
_LIMIT_S = 1200
_POLL_S = 0.02


class Server:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process, self.pid = process, process.pid

    def resident_mb(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 2**20

    def peak_mb(self) -> float:
        """The most that the process itself has had resident, as the kernel recorded it."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10

    def anonymous_mb(self) -> float:
        """Without mapped files, whose pages the kernel takes back when it likes, which would hide a leak."""
        return sum(info.rss - info.shared for info in (process.memory_info() for process in self._family())) / 2**20

    def cpu_s(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    async def until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            if (status := self._process.poll()) is not None:
                raise ChildProcessError(f"{self._process.args!r} ended with status {status}")
            await asyncio.sleep(_POLL_S)

    async def until_listening(self, port: int) -> None:
        def listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        await self.until(listening)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)
            self._process.wait()

    def _family(self) -> list[psutil.Process]:
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]


class Servers:
    def __init__(self, folder: Path) -> None:
        self.folder, self.log_file = folder, folder / "servers.log"
        self.log_file.touch()
        self.started: list[Server] = []

    def start(self, *argv: str | int | Path) -> Server:
        with self.log_file.open("ab") as log:
            process = subprocess.Popen(
                list(map(str, argv)), cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self.started.append(server := Server(process))
        return server


@contextlib.contextmanager
def fresh_servers(extra_s: float = 0) -> Iterator[Servers]:
    """A measurement that hangs is ended by SIGALRM."""
    with tempfile.TemporaryDirectory(prefix="covey-bench-") as folder:
        servers = Servers(Path(folder))
        signal.alarm(int(_LIMIT_S + extra_s))
        try:
            yield servers
        except Exception:
            print(servers.log_file.read_text(errors="replace")[-_LOG_CHARS:], file=sys.stderr)
            raise
        finally:
            signal.alarm(0)
            for server in reversed(servers.started):
                server.stop(signal.SIGKILL)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
