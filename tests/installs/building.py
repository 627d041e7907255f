"""Installs the wheel as users do: outside the checkout, without constraints.txt and without the development tools."""

import fcntl
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cluster import ROOT, clean_environment

_NEWEST_PYTHON = "python3.14"
_UV = [sys.executable, "-m", "uv", "--quiet"]
_NOT_A_USERS = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PIP_CONSTRAINT")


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
    env = {name: value for name, value in clean_environment().items() if name not in _NOT_A_USERS}
    done = subprocess.run(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def build_plain(tmp_path_factory):
    def make(folder):
        run(sys.executable, "-m", "venv", "--clear", folder, cwd=folder)
        run(Install(folder).python, "-m", "pip", "install", "--no-compile", build_wheel(tmp_path_factory), cwd=folder)

    return Install(once(tmp_path_factory, "plain", make))


def build_lowest(tmp_path_factory):
    """Each library that Covey names is the oldest that it allows, and for which this Python has a wheel."""
    # To uv, only what the command names is direct, so the wheel's own list would not be lowered.
    named = ["--requirement", ROOT / "pyproject.toml", "--extra", "tracing"]
    return _with_uv(tmp_path_factory, "lowest", sys.executable, "--resolution", "lowest-direct", *named)


def build_on_newest_python(tmp_path_factory):
    if not (python := shutil.which(_NEWEST_PYTHON, path=f"{ROOT}/.tools/python/bin{os.pathsep}{os.environ['PATH']}")):
        pytest.skip(f"needs {_NEWEST_PYTHON}")
    return _with_uv(tmp_path_factory, "newest-python", python)


def _with_uv(tmp_path_factory, name, python, *options):
    def make(folder):
        run(*_UV, "venv", "--clear", "--python", python, folder, cwd=folder.parent)
        wheels = ["--only-binary", ":all:", build_wheel(tmp_path_factory)]
        run(*_UV, "pip", "install", "--python", folder, *options, *wheels, cwd=folder)

    return Install(once(tmp_path_factory, name, make))


def build_wheel(tmp_path_factory):
    def make(folder):
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cwd=folder)

    return next(once(tmp_path_factory, "wheel", make).glob("covey-*.whl"))


def once(tmp_path_factory, name, make):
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
