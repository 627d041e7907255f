"""Process trees pass on streams and status, and leave no process behind."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from covey_node.workspaces.linux import pidfd_open
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.strays import kill_strays
from tests.cluster import turn_processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can follow a daemon")

ENV = {"PATH": os.defpath}
# Leaves its group, parent and environment, ignores SIGTERM and holds stdout. It is running when this ends.
DAEMON = """mkfifo up; (setsid env -i /bin/sh -c 'trap "" TERM; echo >up; exec sleep 600' &); read _ <up"""
STUBBORN = "trap 'echo term' TERM; echo ready; while :; do sleep 600 & wait; done"
NODE = """
import asyncio, os, sys
from pathlib import Path
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement

async def main(folder, mode, script):
    confinement = Confinement((folder,)) if mode == "sandbox" else None
    async with process_tree(["sh", "-c", script], cwd=folder, env={}, confinement=confinement) as process:
        await process.stdout.readline()
        print("ready", flush=True)
        await process.wait()

asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
"""


def living_in(folder):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd() == str(folder):
                found.append(process)
    return found


@pytest.fixture
def tree(tmp_path, confinement):
    def start(command, env=ENV, cwd=tmp_path, **options):
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        return process_tree(argv, cwd=cwd, env=env, confinement=confinement, **options)

    return start


async def test_streams_and_status_are_the_commands(tree, tmp_path):
    data = os.urandom(1 << 20)
    async with tree("cat; pwd >&2; exit 7") as process:
        process.stdin.write(data)
        process.stdin.close()
        assert await process.stdout.read() == data
        assert await process.stderr.read() == bytes(tmp_path) + b"\n"
        assert await process.wait() == 7


@pytest.mark.parametrize(("script", "status"), [("kill -9 $$", 137), ("kill 0", 143), ("kill -PIPE $$", 141)])
async def test_a_signal_is_128_plus_its_number(tree, script, status):
    async with tree(script) as process:
        assert await process.wait() == status


@pytest.mark.parametrize("env", [{}, {"PWD": "/else", "EMPTY": "", "odd.name": "--é\n=", "LC_CTYPE": "C"}])
async def test_the_environment_is_exactly_what_was_given(tree, env):
    async with tree(["/usr/bin/env", "-0"], env=env) as process:
        entries = (await process.stdout.read()).decode().split("\0")[:-1]
    assert dict(entry.split("=", 1) for entry in entries) == env


async def test_the_environment_is_on_no_command_line(tree):
    async with tree("echo; cat", env={**ENV, "TOKEN": "s3cret"}) as process:
        await process.stdout.readline()
        lines = [" ".join(child.cmdline()) for child in turn_processes()]
    assert any("bwrap" in line or "keeper.py" in line for line in lines)
    assert not any("s3cret" in line for line in lines)


async def test_the_command_inherits_only_its_three_streams(tree):
    async with tree("ls /proc/$$/fd; :") as process:
        assert (await process.stdout.read()).split() == [b"0", b"1", b"2"]


@pytest.mark.parametrize("env", [{"A": "x\0y"}, {"A=B": "x"}, {"": "x"}])
async def test_an_impossible_variable_is_refused(tree, env):
    with pytest.raises(ValueError, match="environment variable"):
        async with tree(["/bin/true"], env=env):
            pass


@pytest.mark.parametrize(
    ("program", "error"),
    [("no-such", FileNotFoundError), ("./no-such", FileNotFoundError), ("./plain", PermissionError)],
)
async def test_a_program_that_cannot_run_is_named(tree, tmp_path, program, error):
    (tmp_path / "plain").touch()
    with pytest.raises(error, match=program):
        async with tree([program]):
            pass


async def test_a_missing_working_folder_is_named(tree, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        async with tree("true", cwd=tmp_path / "nowhere"):
            pass


@pytest.mark.parametrize("name", ["tool", "a=b c", "-x"])
@pytest.mark.parametrize("first_line", ["#!/bin/sh\n", ""])
async def test_a_script_is_found_on_the_childs_path(tree, tmp_path, name, first_line):
    (tmp_path / name).write_text(first_line + 'echo "$1"')
    (tmp_path / name).chmod(0o755)
    async with tree([name, "$HOME *"], env={"PATH": str(tmp_path)}) as process:
        assert await process.stdout.read() == b"$HOME *\n"


async def test_what_the_command_leaves_behind_is_killed_and_its_output_kept(tree, tmp_path):
    async with tree(f"{DAEMON}; echo done; exit 3", term_grace_s=600) as process:
        assert await process.wait() == 3
        assert living_in(tmp_path) == []
        assert await process.stdout.read() == b"done\n"


async def test_leaving_kills_those_that_ignore_sigterm(tree, tmp_path):
    async with tree(f"trap '' TERM; {DAEMON}; echo; sleep 600", term_grace_s=0.05) as process:
        await process.stdout.readline()
        process.stdin.write(bytes(1 << 20))
        assert len(living_in(tmp_path)) >= 2
    assert living_in(tmp_path) == []
    assert await process.wait() == 137


async def test_a_child_keeps_its_grace_when_the_command_dies_at_once(tree):
    child = "trap 'kill -9 $!; sleep 0.1; echo saved; exit' TERM; sleep 600 & echo ready; wait"
    async with tree(["sh", "-c", 'sh -c "$0"; :', child], term_grace_s=600) as process:
        await process.stdout.readline()
    assert await process.stdout.read() == b"saved\n"
    assert await process.wait() == 143


async def test_a_second_cancellation_does_not_cut_the_clean_up_short(tree, tmp_path):
    started = asyncio.get_running_loop().create_future()

    async def turn():
        async with tree(STUBBORN, term_grace_s=0.2) as process:
            await process.stdout.readline()
            started.set_result(None)
            await process.wait()

    task = asyncio.create_task(turn())
    await started
    while task.cancel():
        await asyncio.wait([task], timeout=0.01)
    assert task.cancelled()
    assert living_in(tmp_path) == []


async def test_cancellation_at_any_step_of_the_spawn_leaks_nothing(tree):
    async def turn():
        async with tree(["sleep", "600"], term_grace_s=0.05) as process:
            await process.wait()

    async with tree(["true"]):
        me = psutil.Process()
    fds, children = me.num_fds(), set(turn_processes())
    for steps in range(1, 12):
        task = asyncio.create_task(turn())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert set(turn_processes()) <= children
    await asyncio.sleep(0)
    assert me.num_fds() <= fds


async def test_trees_need_no_threads_and_end_apart(tree):
    threads = set(threading.enumerate())
    async with tree(["cat"]) as lasting:
        async with tree(["cat"]):
            assert set(threading.enumerate()) <= threads
        lasting.stdin.write(b"alive\n")
        assert await lasting.stdout.readline() == b"alive\n"


def test_everything_dies_with_a_killed_node(tmp_path, confinement):
    mode = "sandbox" if confinement else "keeper"
    argv = [sys.executable, "-c", NODE, tmp_path, mode, f"{DAEMON}; {STUBBORN}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as node:
        try:
            assert node.stdout.readline() == b"ready\n"
            pidfds = [pidfd_open(child.pid) for child in psutil.Process(node.pid).children(recursive=True)]
        finally:
            node.kill()
    assert len(pidfds) >= 3
    for pidfd in pidfds:
        assert select.select([pidfd], [], [], 60)[0]
        os.close(pidfd)


async def test_a_killed_supervisor_ends_the_command(tree):
    others = set(turn_processes())
    async with tree("echo; sleep 600") as process:
        await process.stdout.readline()
        ours = set(turn_processes()) - others
        (supervisor,) = (each for each in ours if each.parent() not in ours)
        supervisor.kill()
        assert await process.wait() == 137
        assert await process.stdout.read() == b""


async def test_killing_the_process_that_forks_keepers_harms_no_command(tmp_path):
    async with process_tree(["cat"], cwd=tmp_path, env=ENV, confinement=None) as earlier:
        idle = (each for each in psutil.Process().children() if each.status() != "zombie")
        (forker,) = (
            each for each in idle if not each.cmdline()[-1].endswith("porter.py") and each not in turn_processes()
        )
        forker.kill()
        os.waitid(os.P_PID, forker.pid, os.WEXITED | os.WNOWAIT)
        async with process_tree(["sh", "-c", "exit 5"], cwd=tmp_path, env=ENV, confinement=None) as later:
            assert await later.wait() == 5
        earlier.stdin.close()
        assert await earlier.wait() == 0


async def test_strays_are_killed_with_their_unmarked_descendants(tree, tmp_path):
    def marked(folder):
        (tmp_path / folder).mkdir(parents=True)
        return {**ENV, "COVEY_SESSION_DIR": str(tmp_path / folder)}

    async with (
        tree(f"{DAEMON}; echo; exec env -i sleep 600", env=marked("home/a")) as stray,
        tree(["cat"], env=marked("home2/a"), cwd=Path("/")) as neighbour,
    ):
        await stray.stdout.readline()
        assert kill_strays(tmp_path / "home") >= 3
        assert living_in(tmp_path) == []
        assert kill_strays(tmp_path / "home") == 0
        neighbour.stdin.write(b"alive\n")
        assert await neighbour.stdout.readline() == b"alive\n"


def test_killing_strays_spares_the_caller_and_its_ancestors(tmp_path):
    code = f"from covey_node.workspaces.strays import *; print(kill_strays(Path({str(tmp_path)!r})))"
    env = {**ENV, "COVEY_SESSION_DIR": str(tmp_path / "a")}
    with subprocess.Popen(["sleep", "600"], env=env) as stray:
        argv = ["sh", "-c", '"$@"; echo survived', "sh", sys.executable, "-c", code]
        try:
            assert subprocess.check_output(argv, env=env) == b"1\nsurvived\n"
            assert stray.poll() == -signal.SIGKILL
        finally:
            stray.kill()
