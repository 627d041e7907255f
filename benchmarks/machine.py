"""What this machine lacks for a run, and the conditions that are recorded with one."""

import os
import platform
import re
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from benchmarks.systems.catalog import System
from covey_node.workspaces.sandbox import bubblewrap_fault

# Variables that would change a system's settings, or send its traffic off this machine.
_FOREIGN_VARIABLE = re.compile(r"(COVEY|CELERY|DBOS|TEMPORAL|OTEL)_.*|.*_proxy", re.IGNORECASE)


def clean_environment() -> None:
    for name in filter(_FOREIGN_VARIABLE.fullmatch, list(os.environ)):
        del os.environ[name]


def lacks(sections: Sequence[str], systems: Sequence[System]) -> Iterator[str]:
    """A line for each thing that is missing, with the way to get it."""
    for system in systems:
        try:
            list(map(version, system.packages))
        except PackageNotFoundError as error:
            yield f"{system.name} needs the package {error.name}: `make bench` installs it."
        for program in system.programs:
            if not shutil.which(program):
                yield f"{system.name} needs `{program}` on PATH: `make bench` installs it if `micromamba` is on PATH."
    if "wake" in sections and (fault := bubblewrap_fault()):
        yield f"`wake` needs the sandbox (Debian's package `bubblewrap`). {fault}"
    if (counting := [name for name in ("mesh", "members") if name in sections]) and not shutil.which("ss"):
        yield f"`{counting[0]}` needs Linux's `ss` (Debian's package `iproute2`)."


def conditions(systems: Sequence[System]) -> str:
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
    file_system = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    packages = ["grpcio", *(package for system in systems for package in system.packages[:1])]
    versions = [
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
        *(f"{package} {version(package)}" for package in packages),
        *(f"{program} {_version_of(program)}" for system in systems for program in system.programs),
    ]
    hardware = f"{os.cpu_count()} cores of {_processor()}, data on {file_system}"
    return f"{platform.system()}, {hardware}; {', '.join(versions)}."


def others_cpu_s() -> float:
    """The CPU time of all but this process and the children that it has waited for."""
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])


def _version_of(program: str) -> str:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    return found[1] if (found := re.search(r"server (?:v=)?([\d.]+)", said, re.IGNORECASE)) else said.strip()


def _processor() -> str:
    file = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", file.read_text()) if file.exists() else None
    return found[1] if found else platform.machine()
