"""The whole demo runs here without bubblewrap. With it, tests/test_packaging.py runs it from an install."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest

from covey_node.workspaces import levels
from covey_node.workspaces.landlock.ruleset import SCOPE_ABI
from tests.cluster import ROOT, clean_environment
from tests.test_docs import blocks

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

COVEY = [sys.executable, "-m", "covey_node"]
_NO_LANDLOCK = "import os; real = os.uname(); os.uname = lambda: os.uname_result((*real[:4], 'riscv64'))"
_ROW = re.compile(r"^ *([a-z-]+) +(landed|failed) +(verified|failed) +[0-9a-f]{12} +(\d turns?(?:, \d \w+)?)", re.M)
# Of a pair, either may be the one that goes back.
_PAIRS = {"may-day": "conflicting", "christmas": "conflicting", "rename": "breaking", "deadline": "breaking"}


@pytest.fixture
def launch(tmp_path):
    """Starts a demo, and afterwards checks that it left neither a process nor a file."""
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    started = []

    def launch(*argv, **env):
        env = clean_environment() | {"TMPDIR": str(scratch)} | env
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(argv, env=env, cwd=tmp_path, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield launch
    for demo in started:
        demo.terminate()
        demo.communicate()
    lines = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    assert [line for line in lines if str(scratch) in line] == []
    assert list(scratch.iterdir()) == []


@pytest.fixture
def no_bubblewrap(tmp_path):
    """A PATH."""
    (folder := tmp_path / "bin").mkdir()
    for program in ("git", "sh"):
        (folder / program).symlink_to(shutil.which(program))
    return str(folder)


def rows_in(text):
    return sorted((_PAIRS.get(name, name), *rest) for name, *rest in _ROW.findall(text))


def test_the_demo_ends_with_the_readmes_table_and_if_kept_serves_its_dashboard(launch, tmp_path, no_bubblewrap):
    # The settings of the user's own node and git must not reach those of the demo.
    (tmp_path / "gitconfig").write_text("[core]\nlogAllRefUpdates = false\n[commit]\ngpgSign = true\n")
    mine = {"COVEY_NODE__NAME": "mine", "COVEY_HOME": str(tmp_path / "mine"), "GIT_DIR": str(tmp_path / "mine")}
    demo = launch(*COVEY, "demo", "--keep", PATH=no_bubblewrap, GIT_CONFIG_GLOBAL=str(tmp_path / "gitconfig"), **mine)
    story = ""
    while (line := demo.stdout.readline()) and not line.startswith("Dashboard: "):
        story += line

    assert line, story
    sandbox = "landlock" if levels.tried_landlock()[0] >= SCOPE_ABI else "none"
    assert len(re.findall(rf"\(\w+\) +{sandbox}", story)) == 2
    assert story.count("$ kill -9") == 2
    assert sorted(re.findall(r"^ +> (\w+)", story, re.M)) == [*["AssertionError"] * 2, "ImportError", "The"]
    assert rows_in(story) == [
        ("ages", "landed", "verified", "1 turn"),
        ("breaking", "landed", "verified", "1 turn"),
        ("breaking", "landed", "verified", "2 turns, 1 repair"),
        ("conflicting", "landed", "verified", "1 turn"),
        ("conflicting", "landed", "verified", "2 turns, 1 repair"),
        ("leap", "landed", "verified", "2 turns"),
        ("months", "landed", "verified", "1 turn"),
        ("ordinals", "failed", "failed", "2 turns"),
        ("quarters", "landed", "verified", "2 turns, 2 reviews"),
        ("renewals", "landed", "verified", "1 turn"),
    ]
    (shown,) = map(rows_in, blocks(ROOT / "README.md", "console"))
    assert shown and set(shown) <= set(rows_in(story))
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with browser.open(line.split()[1]) as overview:
        page = overview.read().decode()
    assert 'aria-label="desk, linked"' in page and 'aria-label="rack, linked"' in page
    os.killpg(demo.pid, signal.SIGINT)
    out, err = demo.communicate()

    assert (demo.returncode, err) == (0, ""), out
    assert not (tmp_path / "mine").exists()


def test_the_demo_holds_with_no_sandbox_and_answers_in_json(launch, tmp_path, no_bubblewrap):
    (tmp_path / "sitecustomize.py").write_text(_NO_LANDLOCK)
    demo = launch(*COVEY, "demo", "--json", PATH=no_bubblewrap, PYTHONPATH=str(tmp_path))
    out, story = demo.communicate()

    assert demo.returncode == 0, story
    assert len(re.findall(r"\(\w+\) +none", story)) == 2
    answer = json.loads(out)
    assert answer["ok"] and {check["held"] for check in answer["checks"]} == {True}


@pytest.mark.parametrize(("send", "number", "act"), [(os.killpg, signal.SIGINT, 3), (os.kill, signal.SIGTERM, 2)])
def test_a_demo_that_is_stopped_on_the_way_leaves_nothing(launch, send, number, act):
    demo = launch(*COVEY, "demo")
    assert any(line.startswith(f"{act}. ") for line in demo.stdout)
    send(demo.pid, number)
    out, err = demo.communicate()

    assert (demo.returncode, err) == (128 + number, "")
    assert "Stopped." in out
