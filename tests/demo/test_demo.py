import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import urllib.request

import psutil
import pytest

from covey_node.workspaces import levels
from covey_node.workspaces.landlock.ruleset import SCOPE_ABI
from tests.cluster import clean_environment

pytestmark = pytest.mark.system

COVEY = [sys.executable, "-m", "covey_node"]
_NO_LANDLOCK = "import os; real = os.uname(); os.uname = lambda: os.uname_result((*real[:4], 'riscv64'))"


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


def test_the_demo_tells_what_became_of_each_task(launch, tmp_path):
    # The settings of the user's own node must not reach those of the demo.
    demo = launch(*COVEY, "demo", COVEY_NODE__NAME="mine", COVEY_HOME=str(tmp_path / "mine"))
    out, err = demo.communicate()

    assert (demo.returncode, err) == (0, ""), out
    rows = re.findall(r"test_\w+ +\w+@(\w+) +completed +\d tests passed +(\d) *(.*)", out)
    assert sorted(rows) == [
        *[("desk", "1", "")] * 3,
        *[("laptop", "1", "")] * 3,
        *[("rack", "1", "outlived the kill")] * 2,
        ("rack", "2", "interrupted, retried"),
    ]
    assert re.findall(r"laptop +(FAILED|OK).* (rejected|accepted)", out) == [("FAILED", "rejected"), ("OK", "accepted")]
    assert not (tmp_path / "mine").exists()


@pytest.mark.parametrize("sandbox", ["landlock", "none"])
def test_the_demo_holds_without_bubblewrap_and_answers_in_json(launch, tmp_path, sandbox):
    if sandbox == "none":
        (tmp_path / "sitecustomize.py").write_text(_NO_LANDLOCK)
    elif levels.tried_landlock()[0] < SCOPE_ABI:
        pytest.skip("needs the Landlock of Linux 6.12")
    demo = launch(*COVEY, "demo", "--json", PATH=str(tmp_path), PYTHONPATH=str(tmp_path))
    out, story = demo.communicate()

    assert demo.returncode == 0, story
    assert len(re.findall(f"tester +{sandbox}", story)) == 3
    answer = json.loads(out)
    assert answer["ok"] and {check["held"] for check in answer["checks"]} == {True}


def test_a_second_run_that_the_nodes_know_nothing_of_fails_the_demo(launch):
    script = """
        import asyncio, subprocess, sys, types
        from covey_node.demo import tester
        from covey_node.demo.acts import audit
        from covey_node.demo.narrator import Narrator
        from covey_node.demo.run import ACTS, perform

        async def play(stage):
            files = [stage.work.logs / name for name in ("desk.log", "desk.gate")]
            again = f"{stage.queued[0]}.py".encode()
            subprocess.run([sys.executable, "-I", tester.__file__, *files], input=again, cwd=stage.work.project)

        acts = [*ACTS[: ACTS.index(audit)], types.SimpleNamespace(TITLE="Behind their backs", play=play), audit]
        sys.exit(asyncio.run(perform(Narrator(), acts)))
    """
    demo = launch(sys.executable, "-c", textwrap.dedent(script))
    out, err = demo.communicate()

    assert demo.returncode == 1
    assert re.findall("FAILED  (.*)", out) == ["Every other task ran exactly once"], out + err


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_demo_that_is_stopped_while_turns_run_leaves_nothing(launch, send, number):
    demo = launch(*COVEY, "demo")
    assert any(line.startswith("3. ") for line in demo.stdout)
    send(demo.pid, number)
    out, err = demo.communicate()

    assert (demo.returncode, err) == (128 + number, "")
    assert "Stopped." in out


def test_a_kept_demo_serves_its_dashboard_until_it_is_stopped(launch):
    demo = launch(*COVEY, "demo", "--keep")
    link = next(line.split()[1] for line in demo.stdout if line.startswith("Dashboard: "))
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with browser.open(link) as overview:
        page = overview.read().decode()
    assert 'aria-label="desk, linked"' in page and 'aria-label="rack, linked"' in page
    os.killpg(demo.pid, signal.SIGINT)
    out, err = demo.communicate()

    assert (demo.returncode, err) == (0, ""), out
