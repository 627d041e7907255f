"""The processes and the folder of one measurement, none of which outlives it."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
_LOG_CHARS = 3000


class Servers:
    def __init__(self, folder: Path) -> None:
        self.folder, self.log_file = folder, folder / "servers.log"
        self.log_file.touch()
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, *argv: str | Path) -> None:
        with self.log_file.open("ab") as log:
            process = subprocess.Popen(
                argv,
                cwd=ROOT,
                env={name: value for name, value in os.environ.items() if not name.startswith("COVEY_")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes.append(process)

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self._family())

    def cpu_s(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def kill(self) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _family(self) -> Iterator[psutil.Process]:
        for process in self._processes:
            yield (root := psutil.Process(process.pid))
            yield from root.children(recursive=True)


@contextlib.contextmanager
def fresh_servers() -> Iterator[Servers]:
    with tempfile.TemporaryDirectory(prefix="covey-bench-") as folder:
        servers = Servers(Path(folder))
        try:
            yield servers
        except Exception:
            print(servers.log_file.read_text(errors="replace")[-_LOG_CHARS:], file=sys.stderr)
            raise
        finally:
            servers.kill()
