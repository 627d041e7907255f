"""`covey init`, and what a worker gets from the file that it writes."""

import json
import shutil
import subprocess
import sys
import time

import pytest
import tomlkit

from tests.cluster import clean_environment
from tests.worktrees.repos import Repo

TEST = "require('node:test')('adds', () => require('node:assert').equal(1 + 1, %d))"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


def declared(**keys):
    return {".covey.toml": tomlkit.dumps({"checks": [{"name": "unit", "command": ["true"]} | keys]})}


@needs_node
def test_it_writes_the_file_and_says_how_head_does(nodes, tmp_path):
    repo = Repo(tmp_path / "calc", {"package.json": "\ufeff{}\r\n", "test/a.js": TEST % 2, ".covey.toml": "broken"})
    done = nodes[0].covey("init", "--replace", cwd=repo.path / "test")
    assert (done.returncode, "1 test run" in done.stdout, "commit .covey.toml" in done.stdout) == (0, True, True), done
    assert str(tmp_path) not in (repo.path / ".covey.toml").read_text()
    repo.commit({"test/b.js": TEST % 3})
    done = nodes[0].covey("init", cwd=repo.path)
    assert done.returncode == 1 and "1 of 2 tests failed: adds" in done.stdout


def test_with_no_node_it_tries_a_file_that_is_there_and_leaves_nothing(repo, tmp_path):
    repo.write(mine := declared(command=["grep bad answer"]))
    (scratch := tmp_path / "tmp").mkdir()
    argv = [sys.executable, "-m", "covey_node", "--home", tmp_path / "home", "init", "--json"]
    done = subprocess.run(argv, cwd=repo.path, env=clean_environment() | {"TMPDIR": scratch}, capture_output=True)
    assert [each["decision"]["status"] for each in json.loads(done.stdout)["checks"]] == ["accepted"], done
    assert (repo.path / ".covey.toml").read_text() == mine[".covey.toml"]
    assert not (list(scratch.iterdir()) or (tmp_path / "home").exists())


def test_it_leaves_nothing_when_it_is_told_to_stop(repo, tmp_path):
    repo.write(declared(command=["touch started; sleep 600"]))
    (scratch := tmp_path / "tmp").mkdir()
    argv = [sys.executable, "-m", "covey_node", "--home", tmp_path / "home", "init"]
    with subprocess.Popen(argv, cwd=repo.path, env=clean_environment() | {"TMPDIR": scratch}) as init:
        # The check can tell nobody.
        while init.poll() is None and not list(scratch.glob("*/checks/copies/*/work/started")):
            time.sleep(0.05)
        init.terminate()
    assert (init.returncode, list(scratch.iterdir())) == (143, [])


def test_it_says_when_it_finds_nothing(nodes, repo):
    repo.commit({"web/package.json": "{}"})
    done = nodes[0].covey("init", cwd=repo.path)
    assert done.returncode == 1 and "no Python, Node, Rust or Go project" in done.stderr
    assert "web/package.json" in done.stderr and not (repo.path / ".covey.toml").exists()


def test_it_takes_a_file_as_windows_saves_it_and_names_the_fault_of_a_bad_one(nodes, repo):
    repo.commit({".covey.toml": "\ufeff" + declared()[".covey.toml"].replace("\n", "\r\n")})
    assert "Next: send work" in nodes[0].covey("init", cwd=repo.path).stdout
    repo.write(declared(comand="x"))
    done = nodes[0].covey("init", cwd=repo.path)
    assert done.returncode == 1 and "comand" in done.stderr and "--replace" in done.stderr


async def test_a_worker_may_not_try_checks(client, repo):
    repo.commit(declared())
    task = await client.run("reviewer@a", "covey init", **repo.worktree)
    assert "only the user may try checks" in task.reason


async def test_the_first_turn_is_told_what_judges_it(client, repo):
    repo.commit(declared(command=["make lint", "true"], protected=["check.sh"], base_tests=["tests"], attempts=1))
    task = await client.run("cat@a", "the request", **repo.worktree)
    *told, request = task.report.splitlines()
    assert request == "the request" and all(line.startswith("#") for line in told)
    assert {"#   runs: make lint && true", "#   protected: check.sh"} <= set(told)


@pytest.mark.parametrize("node", ["a", "b"])
async def test_the_checkout_is_set_up_and_what_that_builds_stays_off_the_branch(client, repo, node):
    repo.commit(declared(setup='echo "$A$COVEY_CREDENTIAL" > built', env={"A": "b"}))
    task = await client.run(f"reviewer@{node}", "cat built; echo good > answer", **repo.worktree)
    assert (task.report.strip(), task.verification.label) == ("b", "verified")
    assert repo.git("diff", "--name-only", "HEAD", task.worktree.branch) == "answer"


async def test_a_setup_that_fails_is_a_note_to_the_worker(client, repo):
    repo.commit(declared(setup="echo it is not good; sh check.sh"))
    task = await client.run("reviewer@a", 'cat "$COVEY_CONTEXT_FILE"; echo good > answer', **repo.worktree)
    assert "exited with status 1.\n> it is not good" in json.loads(task.report)["text"]
    assert task.verification.label == "verified"
