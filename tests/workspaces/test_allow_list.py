"""Under default settings, no command of a user's reaches the owner's other projects, backups or sockets."""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement, bubblewrap_fault
from tests.checks.parts import acceptance, coder
from tests.orders import kit
from tests.worktrees.repos import SANDBOXED_SH, Repo

pytestmark = pytest.mark.skipif(bubblewrap_fault() is not None, reason="needs bubblewrap")

# Prints what it got at. `look` is on the node's PATH, in the very project whose `.env` it is after.
LOOK = """#!/bin/sh
printf 'reached:'
grep -qs hunter2 ~/shop/.env && printf ' project'
grep -qs hunter2 ~/app/.env && printf ' original'
head -c 1 ~/backups/node/covey.db >/dev/null 2>&1 && printf ' backup'
perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Peer => "$ENV{HOME}/agent.sock") and print " socket"'
echo .
"""


@pytest.fixture(scope="module")
def account():
    """Not in /tmp, which a sandbox replaces."""
    account = Path(tempfile.mkdtemp(dir="/var/tmp"))
    Repo(account / "shop", {"bin/look": LOOK, ".env": "hunter2"})
    (account / "shop/bin/look").chmod(0o755)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(account / "agent.sock"))
        server.listen()
        yield account
    shutil.rmtree(account)


@pytest.fixture(scope="module")
def app(account):
    repo = Repo(account / "app", {"check.sh": "look; exit 1", ".gitignore": ".env\nnode_modules\n"})
    (repo.path / ".env").write_text("hunter2")
    (repo.path / "node_modules").mkdir()
    (repo.path / "node_modules/lent").write_text("borrowed\n")
    repo.git("worktree", "add", "-q", str(account / "side"))
    return repo


@pytest.fixture(scope="module")
def node(shared_cluster, account, app):
    (account / "tool").mkdir()
    (account / "tool/main.py").write_text("import beside")
    (account / "tool/beside.py").write_text("")
    in_folder = SANDBOXED_SH | {"persistent": True, "concurrency": 1}
    workers = {
        "sh": SANDBOXED_SH,
        "given": SANDBOXED_SH | {"readable": ["~", "~/agent.sock"]},
        "prepared": SANDBOXED_SH | {"setup": "look; cat ~/shop/.env"},
        "orders": in_folder | {"workspace": str(account / "orders")},
        "side": in_folder | {"workspace": str(account / "side")},
        "script": SANDBOXED_SH | {"command": ["python3", str(account / "tool/main.py")]},
        "coder": coder(),
    }
    env = {"HOME": str(account), "PATH": f"{account}/shop/bin:{account}:.:{os.environ['PATH']}"}
    command = ["look; cat ~/app/node_modules/lent ~/shop/.env"]
    profile = {"name": "unit", "repository": str(app.path), "command": command, "attempts": 1}
    node = shared_cluster.node(workers=workers, env=env, task_acceptance=acceptance(profile))
    (account / "backups").mkdir()
    node.covey("backup", str(account / "backups/node"))
    return node


@pytest.fixture
async def owner(node):
    async with node.client() as owner:
        yield owner


@pytest.fixture
async def alice(node, owner, request):
    async with node.client(await owner.add_user(f"alice{abs(hash(request.node.name))}")) as alice:
        yield alice


async def test_a_turn_reaches_only_what_is_named(alice):
    assert (await alice.run("sh", "look")).report == "reached:.\n"
    assert (await alice.run("given", "look")).report == "reached: project original backup socket.\n"


async def test_a_setup_reaches_nothing_and_is_told_the_setting(alice, app):
    task = await alice.run("prepared", "true", **app.worktree)
    assert "reached:." in task.reason and "`readable` of the worker prepared" in task.reason


async def test_a_check_reaches_only_what_it_borrows_and_is_told_the_setting(owner, app):
    task = await owner.run("coder", "touch new", **app.worktree)
    (decision,) = await owner.checks.decisions(task.task_id)
    assert "reached:.\nborrowed" in (await owner.checks.output(decision.id, decision.checks[0].name)).decode()
    assert "`readable` of the profile unit or the worker coder" in decision.reason


async def test_an_orders_command_reaches_nothing_and_is_told_the_setting(owner, account):
    run = await kit.run(owner, kit.order(verify="look > seen; cat ~/shop/.env"), "orders", commands_only=True)
    assert (account / "orders/seen").read_text() == "reached:.\n"
    assert "`readable` of the worker orders" in run.reason


async def test_a_reason_names_the_setting_and_does_not_tell_what_exists(alice, account):
    there, absent = [(await alice.run("sh", f"cat ~/{name}/.env")).reason for name in ("shop", "none")]
    assert f"does not show {account}/shop/.env" in there and "`readable` of the worker sh" in there
    assert there.replace("shop", "none") == absent
    assert "`writable` of the worker sh" in (await alice.run("sh", "cd && touch ~/new")).reason
    assert "sandbox" not in (await alice.run("sh", 'cat /bin/none "$PWD/none"')).reason
    assert "add its folder to `readable`" in (await alice.run("script", "go")).reason


async def test_credentials_stay_hidden_in_a_folder_that_is_given_until_they_are_named(owner, account):
    (account / ".aws").mkdir()
    (account / ".aws/key").write_text("key")
    await owner.configure({"workers.given.hidden": ["~/shop"]})
    assert (await owner.run("given", "cat ~/.aws/key ~/shop/.env; echo")).report == "\n"
    await owner.configure({"workers.given.hidden": [], "workers.given.readable": ["~", "~/agent.sock", "~/.aws"]})
    assert (await owner.run("given", "cat ~/.aws/key")).report == "key"


async def test_a_workspace_that_is_a_worktree_has_its_history_and_no_other(owner, account):
    assert (await owner.run("side", "git ls-files check.sh; look")).report == "check.sh\nreached:.\n"
    Repo(account / "other").git("worktree", "add", "-q", str(account / "theirs"))
    await owner.run("side", "echo gitdir: ~/other/.git/worktrees/theirs > .git")
    assert (await owner.run("side", "test -e ~/other || echo unseen")).report == "unseen\n"


async def test_of_the_systems_settings_it_sees_what_programs_need(alice):
    script = "getent hosts localhost >/dev/null && find /etc -type f ! -perm -o+r && ls -d /etc/s[hs]* /var/log"
    assert (await alice.run("sh", f"{script}; :")).report.split() == ["/etc/shells", "/etc/ssl"]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="has the numbers of x86-64's system calls")
async def test_the_accounts_keyrings_are_closed(tmp_path):
    add_key, keyctl, read, invalidate, session = 248, 250, 11, 21, -3
    libc = ctypes.CDLL(None)
    if (key := libc.syscall(add_key, b"user", os.fsencode(tmp_path), b"hunter2", 7, session)) < 0:
        pytest.skip("this account has no keyrings")
    argv = ["perl", "-e", f'$text = "-" x 7; syscall({keyctl}, {read}, {key}, $text, 7); print $text']
    try:
        assert subprocess.check_output(argv) == b"hunter2"
        async with process_tree(argv, cwd=tmp_path, env={}, confinement=Confinement((tmp_path,))) as process:
            assert await process.stdout.read() == b"-------"
    finally:
        libc.syscall(keyctl, invalidate, key)
