"""Installs the wheel as users do: outside the checkout, without constraints.txt and without the development tools."""

import fcntl
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.cluster import ROOT, clean_environment

_UV = [sys.executable, "-m", "uv", "--quiet"]


@dataclass(frozen=True)
class Install:
    folder: Path

    @property
    def programs(self):
        """The folder to put on PATH."""
        return self.folder / "bin"

    @property
    def python(self):
        return str(self.programs / "python")

    @property
    def covey(self):
        return str(self.programs / "covey")


def run(*argv, cwd):
    env = {name: value for name, value in clean_environment().items() if name not in ("PYTHONPATH", "PIP_CONSTRAINT")}
    done = subprocess.run(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def build_plain(tmp_path_factory):
    def make(folder):
        run(sys.executable, "-m", "venv", "--clear", folder, cwd=folder)
        run(Install(folder).python, "-m", "pip", "install", build_wheel(tmp_path_factory), cwd=folder)

    return Install(_once(tmp_path_factory, "plain", make))


def build_lowest(tmp_path_factory):
    """Each library that Covey names is the oldest that it allows, and for which this Python has a wheel."""

    def make(folder):
        run(*_UV, "venv", "--clear", "--python", sys.executable, folder, cwd=folder.parent)
        # To uv, only what the command names is direct, so the wheel's own list would not be lowered.
        named = ["--requirement", ROOT / "pyproject.toml", "--extra", "tracing", build_wheel(tmp_path_factory)]
        lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:"]
        run(*_UV, "pip", "install", "--python", folder, *lowest, *named, cwd=folder)

    return Install(_once(tmp_path_factory, "lowest", make))


def build_wheel(tmp_path_factory):
    def make(folder):
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cwd=folder)

    return next(_once(tmp_path_factory, "wheel", make).glob("covey-*.whl"))


def _once(tmp_path_factory, name, make):
    """The processes of one run share a folder. The first that asks fills it, and the others wait."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / f"install-{name}"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (made := folder.with_suffix(".made")).exists():
            folder.mkdir(exist_ok=True)
            make(folder)
            made.touch()
    return folder
