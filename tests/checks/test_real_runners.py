"""A worker that falsely claims success, judged by real pytest, cargo and vitest."""

import shlex
import site
import subprocess
import tempfile
import venv
from pathlib import Path

import pytest

from tests.checks.parts import statuses
from tests.worktrees.repos import Repo

pytestmark = pytest.mark.system


async def add_profile(client, repo, profile):
    profiles = (await client.settings())["task_acceptance"]["profiles"]
    own = profile | {"name": f"real-{len(profiles)}", "repository": str(repo.path)}
    others = [{key: value for key, value in other.items() if value is not None} for other in profiles]
    await client.configure({"task_acceptance.profiles": [*others, own]})


async def sent_back_then_verified(nodes, node, repo, profile, turns):
    """Returns the reason of the rejection."""
    async with nodes[0].client() as client:
        await add_profile(client, repo, profile)
        task = await client.run(f"coder@{node}", "\n".join(turns), **repo.worktree)
        assert await statuses(client, task) == [("rejected", "tests_failed"), ("accepted", "")], task
        (check,) = task.verification.checks
        assert (task.verification.label, check.tests_run, check.tests_skipped) == ("verified", 2, 1)
        return task.report


@pytest.mark.parametrize("node", ["a", "b"])
async def test_pytest_judges_the_candidate_and_not_the_editable_original(nodes, tmp_path, node):
    tests = """import pytest, calc
def test_add(): assert calc.add(2, 3) == 5
def test_zero(): assert calc.add(0, 0) == 0
@pytest.mark.skip
def test_later(): ...
"""
    files = {"src/calc/__init__.py": "def add(a, b): return a + b\n", "tests/test_calc.py": tests}
    repo = Repo(tmp_path / "calc", files | {"pyproject.toml": "", ".gitignore": ".venv\n"})
    venv.create(repo.path / ".venv", symlinks=True)
    # The first line is all that `pip install -e` does for this layout, and the second lends it pytest.
    (packages,) = (repo.path / ".venv").glob("lib/*/site-packages")
    (packages / "__editable__.calc.pth").write_text(f"{repo.path / 'src'}\n{site.getsitepackages()[0]}\n")
    python = str(repo.path / ".venv/bin/python")
    assert str(repo.path) in subprocess.check_output([python, "-Bc", "import calc; print(calc.__file__)"], text=True)

    command = f'{shlex.quote(python)} -m pytest --junitxml "$COVEY_TEST_REPORT"'
    profile = {
        "command": command,
        "report": "pytest-junit",
        "min_tests": 2,
        "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    }
    # The original passes, so only the candidate can be what fails.
    turns = ["sed -i 's/a + b/a - b/' src/calc/__init__.py", "sed -i 's/a - b/b + a/' src/calc/__init__.py"]
    assert "1 of 2 tests failed: test_add (assert -1 == 5" in await sent_back_then_verified(
        nodes, node, repo, profile, turns
    )


async def test_an_editable_install_of_any_layout_in_a_virtualenv_elsewhere_leads_to_the_candidate(nodes, tmp_path):
    repo = Repo(tmp_path / "my calc", {"lib/calc.py": "SUM = 5\n"})
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "calc.pth").write_text(f"{repo.path / 'lib'}\n")
    command = [f"{tmp_path}/env/bin/python -c 'import calc; assert calc.SUM == 5'"]
    turns = ["echo SUM = 4 > lib/calc.py", "rm lib/calc.py", "echo SUM = 2 + 3 > lib/calc.py"]
    async with nodes[0].client() as client:
        await add_profile(client, repo, {"command": command})
        task = await client.run("coder@a", "\n".join(turns), **repo.worktree)
        assert await statuses(client, task) == [*[("rejected", "exit_status")] * 2, ("accepted", "")]


@pytest.mark.parametrize("node", ["a", "b"])
async def test_cargo_test_is_added_up(nodes, tmp_path, node):
    files = {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n#[test] fn zero() { assert_eq!(add(0, 0), 0) }\n",
        "tests/sum.rs": "#[test] fn sum() { assert_eq!(calc::add(2, 3), 5) }\n#[test] #[ignore] fn later() {}\n",
    }
    env = {"CARGO_TARGET_DIR": "$COVEY_CHECK_CACHE/target"}
    profile = {"command": "cargo test --offline", "report": "libtest", "min_tests": 2, "env": env}
    turns = ["true", "sed -i 's/a - b/a + b/' src/lib.rs"]
    told = await sent_back_then_verified(nodes, node, Repo(tmp_path / "calc", files), profile, turns)
    assert "1 of 2 tests failed: sum" in told


@pytest.fixture(scope="module")
def node_modules():
    folder = Path(tempfile.gettempdir(), "covey-vitest")
    if not (folder / "node_modules/.bin/vitest").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "vitest"], check=True)
    return folder / "node_modules"


@pytest.mark.parametrize("node", ["a", "b"])
async def test_vitest_json_is_read(nodes, tmp_path, node_modules, node):
    tests = """import { add } from './calc.mjs'
test('sum', () => expect(add(2, 3)).toBe(5))
test('zero', () => expect(add(0, 0)).toBe(0))
test.skip('later', () => {})
"""
    repo = Repo(tmp_path / "calc", {"calc.mjs": "export const add = (a, b) => a - b\n", "calc.test.mjs": tests})
    profile = {
        "command": 'vitest run --globals --reporter=json --outputFile="$COVEY_TEST_REPORT"',
        "report": "vitest-json",
        "env": {"PATH": f"{node_modules}/.bin:$PATH"},
        "readable": [str(node_modules)],
    }
    told = await sent_back_then_verified(nodes, node, repo, profile, ["true", "sed -i 's/a - b/a + b/' calc.mjs"])
    assert "1 of 2 tests failed: sum (AssertionError: expected -1 to be 5" in told
