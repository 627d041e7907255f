"""Whether this process has the git and the libraries that Covey needs. The node and `covey doctor` each ask."""

import importlib.metadata
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from covey.git import OLDEST_GIT
from covey.v1.probe_pb2 import Probe


def git(*, needed: bool) -> Probe:
    bad, remedy = "fail" if needed else "warn", "Install git {}.{} or later.".format(*OLDEST_GIT)
    try:
        ran = subprocess.run(["git", "--version"], capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return Probe(check="git", result=bad, text="cannot be run, so tasks with --worktree fail", remedy=remedy)
    said = ran.stdout.strip()
    if tuple(map(int, re.findall(r"\d+", said))) < OLDEST_GIT:
        return Probe(check="git", result=bad, text=f"{said} is too old for tasks with --worktree", remedy=remedy)
    return Probe(check="git", result="ok", text=said)


def libraries(loaded_at: float | None = None) -> Probe:
    """A node imports some only at their first use, so what was installed after `loaded_at` would meet older code."""
    faults, newer = [], []
    for needed in _requirements():
        try:
            found = importlib.metadata.distribution(needed.name)
        except importlib.metadata.PackageNotFoundError:
            faults.append(f"{needed.name} is not installed")
            continue
        if not needed.specifier.contains(found.version, prereleases=True):
            faults.append(f"{needed.name} is {found.version}, and must be {needed.specifier}")
        elif loaded_at and _installed_at(found) > loaded_at:
            newer.append(needed.name)
    if faults:
        remedy = "Install Covey again with pip, in a virtual environment of its own, and restart the node."
        return Probe(check="libraries", result="fail", text="; ".join(faults), remedy=remedy)
    if newer:
        text = f"installed since the node started: {', '.join(newer)}"
        return Probe(check="libraries", result="warn", text=text, remedy="Restart the node.")
    return Probe(check="libraries", result="ok", text="are of versions that Covey is tested with")


def _requirements() -> Iterator[Requirement]:
    yield Requirement("covey")
    for needed in map(Requirement, importlib.metadata.requires("covey") or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            yield needed


def _installed_at(library: importlib.metadata.Distribution) -> float:
    """An installer writes this file itself, where it may link the others to a cache."""
    return max(
        (Path(file.locate()).stat().st_mtime for file in library.files or () if file.name == "INSTALLER"), default=0
    )
