import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import ROOT, clean_environment


def run(*argv, cwd):
    env = {name: value for name, value in clean_environment().items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def wheel(folder):
    run(folder / "venv/bin/pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT, cwd=folder)
    return next(folder.glob("covey-*.whl"))


def git_url(folder):
    """Of a clone, since pip would take a linked worktree for its main one. It holds what is committed."""
    run("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
    return f"git+{(folder / 'clone').as_uri()}"


def test_constraints_are_plain_pins():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert lines
    assert [line for line in lines if not re.fullmatch(r"[a-z0-9-]+==[\w.!]+", line)] == []


@pytest.mark.system
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_covey_runs_the_demo_outside_the_checkout(source, tmp_path):
    # A venv of its own, so that a dependency that only the development tools bring in is missed.
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", source(tmp_path), cwd=tmp_path)

    imported = run(programs / "python", "-c", "import covey_node; print(covey_node.__file__)", cwd=tmp_path)
    assert Path(imported.strip()).is_relative_to(tmp_path / "venv")
    assert "checks held" in run(programs / "covey", "demo", cwd=tmp_path)
