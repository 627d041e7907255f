"""What only a real process shows: imports, pipes, signals and terminals."""

import json
import os
import pty
import signal
import subprocess
import sys

from covey_node.cli.main import COMMANDS
from tests.cli.shell import Shell


def read_until(descriptor, wanted):
    seen = b""
    while wanted not in seen:
        piece = os.read(descriptor, 65536)
        assert piece, seen
        seen += piece
    return seen


def test_listing_tasks_imports_nothing_heavy(a):
    # Only this task, since wide characters in another test's would need rich.
    a("task", "send", "sh", "echo hi # this · that…", "--wait")
    process = Shell(a.home, PYTHONPROFILEIMPORTTIME="1").start("task", "list", "--limit", "1", text=True)
    _, log = process.communicate()
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    imported = {module.partition(".")[0] for module in modules}
    assert (process.returncode, "grpc" in imported) == (0, True)
    assert not imported & {"pydantic", "cryptography", "rich", "yaml", "sqlite3", "tomlkit", "psutil", "aiohttp"}
    assert {module.split(".")[1] for module in modules if module.startswith("covey_node.")} == {"cli"}


def test_the_help_lists_every_command_without_importing_grpc():
    words = [sys.executable, "-X", "importtime", "-m", "covey_node", "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True)
    assert all(help_line in result.stdout for _, help_line in COMMANDS.values())
    assert "grpc" not in result.stderr


def test_a_closed_pipe_ends_the_command_quietly(a):
    task_id = a.json("task", "send", "cat", "x" * 100_000, "--wait")["task_id"]
    with a.start("task", "output", task_id) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_follow_is_live_and_harmless_on_a_terminal_and_ctrl_c_leaves_the_task_running(a):
    screen, terminal = pty.openpty()
    script = r"printf '\033]0;title\007\033[32mready\n'; sleep 600"
    with a.start("task", "send", "sh@b", script, "--id", "live", "--follow", stdout=terminal) as process:
        os.close(terminal)
        assert read_until(screen, b"ready").startswith(rb"\x1b]0;title\x07ready")
        process.send_signal(signal.SIGINT)
        assert b"The task goes on" in process.communicate()[1]
    os.close(screen)
    assert process.returncode == 130
    assert a.json("task", "cancel", "live")["cancel_requested"]


def test_a_wait_on_a_terminal_shows_each_state(a):
    first = a.send("sh@a", "sleep 600")
    second = a.send("sh@a", "sleep 600", "--after-any", first)
    screen, terminal = pty.openpty()
    with a.start("task", "wait", second, stderr=terminal) as process:
        os.close(terminal)
        read_until(screen, b"queued")
        a("task", "cancel", first)
        read_until(screen, b"running")
        a("task", "cancel", second)
        read_until(screen, b"cancelled")
    os.close(screen)
    assert process.returncode == 1


def test_watching_prints_each_change_until_ctrl_c(a):
    with a.start("status", "--watch", "--json", text=True) as process:
        assert json.loads(process.stdout.readline())["node"] == "a"
        task_id = a.send("cat", "news")
        assert any(task_id in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == ""
    assert process.returncode == 0
