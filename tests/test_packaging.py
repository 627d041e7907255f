"""What Covey says that it needs is what it uses, and what is tested."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.cluster import ROOT
from tests.installs.building import Install, build_lowest, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NEEDED = {
    canonicalize_name(needed.name): needed.specifier
    for needed in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["tracing"])
}
PINS = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]


def bound(name, operator):
    return next((Version(part.version) for part in NEEDED[name] if part.operator == operator), None)


def test_constraints_are_plain_pins_within_the_ranges():
    assert [line for line in PINS if not re.fullmatch(r"[a-z0-9-]+==[\w.!]+", line)] == []
    pinned = dict(line.split("==") for line in PINS)
    assert [name for name, allowed in NEEDED.items() if pinned[name] not in allowed] == []


def test_each_range_has_a_start_and_an_end_before_its_library_may_break():
    assert [name for name in NEEDED if not bound(name, ">=")] == []
    assert [name for name in NEEDED if not (bound(name, "<") or name in ("cryptography", "packaging"))] == []
    assert [name for name in NEEDED if bound(name, ">=").major == 0 and bound(name, "<").major] == []


def test_each_library_that_the_source_imports_is_declared():
    imported = set()
    for file in [*ROOT.glob("peer/**/*.py"), *ROOT.glob("node/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {name.name for name in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported |= {f"{node.module}.{name.name}" for name in node.names}
    # Several libraries share a top-level name such as `google`, so a name counts by the files that it leads to.
    modules = {
        re.sub(r"(/__init__)?\.py$", "", str(file)).replace("/", ".")
        for name in NEEDED
        for file in importlib.metadata.files(name)
    }
    foreign = {
        name for name in imported if name.partition(".")[0] not in {*sys.stdlib_module_names, "covey", "covey_node"}
    }
    assert "google.protobuf.message.Message" in foreign
    assert {name for name in foreign if not {name, name.rpartition(".")[0]} & modules} == set()


@pytest.mark.system
@pytest.mark.timeout(600)
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the oldest libraries have no wheels for a newer Python")
def test_the_lowest_install_has_the_start_of_each_range(tmp_path_factory, tmp_path):
    asking = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    found = run(build_lowest(tmp_path_factory).python, "-c", asking, *NEEDED, cwd=tmp_path).split()
    assert dict(zip(NEEDED, map(Version, found), strict=True)) == {name: bound(name, ">=") for name in NEEDED}


@pytest.fixture
def git_install(tmp_path):
    """From a clone, since pip would take a linked worktree for its main one. It holds what is committed."""
    run("git", "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    install, url = Install(tmp_path / "venv"), f"git+{(tmp_path / 'clone').as_uri()}"
    run(install.python, "-m", "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", url, cwd=tmp_path)
    return install


@pytest.mark.system
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["plain_install", "git_install"])
def test_an_installed_covey_runs_the_demo_outside_the_checkout(source, request, tmp_path):
    install = request.getfixturevalue(source)
    imported = run(install.python, "-c", "import covey_node; print(covey_node.__file__)", cwd=tmp_path)
    assert Path(imported.strip()).is_relative_to(install.folder)
    assert "checks held" in run(install.covey, "demo", cwd=tmp_path)
