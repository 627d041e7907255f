"""Two real nodes, started and joined by the command itself, which all tests of this folder share."""

import contextlib
import subprocess

import pytest

from tests.cli.shell import Shell

# Runs its prompt as a script on the first turn, and only answers when it is resumed.
ONCE = 'cd "$COVEY_SESSION_DIR"; test -e said || sh > said; cat said'


@contextlib.contextmanager
def serving(home, name):
    shell = Shell(home)
    shell("worker", "add", "sh", "--user", "*", "--finite", "--concurrency", 4, "--", "sh")
    ports = [word for flag in ("--api", "--mesh", "--http") for word in (flag, "127.0.0.1:0")]
    with shell.start("serve", "--name", name, *ports, stderr=subprocess.STDOUT) as process:
        try:
            assert any(b"covey task send" in line for line in process.stdout)
            yield shell
        finally:
            process.kill()


@pytest.fixture(scope="package")
def b(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("b"), "b") as shell:
        yield shell


@pytest.fixture(scope="package")
def a(tmp_path_factory, b):
    with serving(tmp_path_factory.mktemp("a"), "a") as shell:
        shell("worker", "add", "cat", "--", "cat")
        shell("worker", "add", "once", "--finite", "--", "sh", "-c", ONCE)
        b("peer", "join", "-", stdin=shell("peer", "invite").stdout)
        yield shell
