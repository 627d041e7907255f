"""Putting an agent on a node: presets, logins and the doctor."""

import json
import sys
import tomllib
from pathlib import Path

import pytest

from covey_node.agents.acp import files
from covey_node.workers.presets import PRESETS
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.agents.acp.scripts import AGENT, HELLO, OPENED, agent, canned, do, ending, message, said
from tests.cli.shell import Shell
from tests.cluster import python_worker

OLD_CLAUDE = {"protocolVersion": 1, "agentInfo": {"name": PRESETS["claude"].reported_name, "version": "0.49.0"}}


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_keeps_the_login_inside_the_state_that_it_gives_the_agent(tmp_path, preset):
    shell = Shell(tmp_path / "node", HOME=str(tmp_path))
    options = ["--preset", preset, "--permissions", "deny", "--env", "MINE=1"]
    added = shell.json("worker", "add", "x", *options, "--", "not-installed")
    assert added["runner"] == "acp" and "npm install" in added["notices"][0]
    worker = tomllib.loads((tmp_path / "node/covey.toml").read_text())["workers"]["x"]
    assert (worker["permissions"], worker["env"]["MINE"]) == ("deny", "1")
    assert "writable" not in worker and "hidden" not in worker
    assert all(f"$COVEY_SESSION_DIR/{name.split('/')[0]}" in worker["env"].values() for name in worker["login"])


def test_settings_that_cannot_work_for_an_agent_are_refused(tmp_path):
    shell = Shell(tmp_path)
    shell("worker", "add", "x", "--preset", "claude", "--function", "a:b", status=2)
    shell("worker", "add", "x", "--permissions", "allow", "--", "sh", status=2)
    shell("worker", "add", "x", "--preset", "claude")
    for name in ("../out", "/etc/out", "a//b"):
        assert shell.refusal("config", "set", "workers.x.login", f'{{"{name}" = "~/x"}}') == "invalid_settings"


@pytest.mark.parametrize("link", ["agent", "agent/auth.json", "acp-session-8a5edab282632443"])
def test_a_link_that_the_agent_left_in_its_session_is_never_followed(tmp_path, link):
    outside, session = put(tmp_path / "outside/auth.json", "private"), tmp_path / "session"
    (session / link).parent.mkdir(parents=True)
    (session / link).symlink_to(outside.parent if link == "agent" else outside)
    conversation = files.Conversation(session, Path("/"))
    assert conversation.session_id() == ""
    conversation.keep_session_id("s1")
    assert (session / "acp-session-8a5edab282632443").read_text() == "s1"
    files.put(session, {"agent/auth.json": b"login"})
    assert (conversation.session_id(), (session / "agent/auth.json").read_text()) == ("s1", "login")
    assert outside.read_text() == "private"


def back_ends(shell, status):
    checks = shell.json("doctor", status=status)["checks"]
    return {c["check"].removeprefix("back end "): (c["result"], c["text"]) for c in checks if "back end" in c["check"]}


def test_the_doctor_starts_each_back_end_and_gives_it_no_task(cluster, tmp_path):
    acting = put(tmp_path / "acting", f"#!/bin/sh\ntouch {tmp_path}/acted")
    orphan = put(tmp_path / "orphan", "#!/usr/bin/env no-such-shell\n")
    for script in (acting, orphan):
        script.chmod(0o755)
    expected = {
        "agent": (agent("--needs-login", auth_method="key"), "ok", "scripted 1 starts and answers"),
        "mute": (canned(HELLO, OPENED, ending()), "fail", "gave no answer"),
        "old": (canned(message(id=0, result=OLD_CLAUDE), OPENED), "fail", "@latest`, on Node 22"),
        "anonymous": (canned(HELLO, message(id=1, error={"code": -32000})), "fail", "not logged in"),
        "quitter": (agent(command=["sh", "-c", "echo too old >&2"]), "fail", "too old"),
        "acting": ({"command": [str(acting)]}, "ok", "found"),
        "absent": ({"command": ["no-such-program"]}, "fail", "no-such-program is missing"),
        "orphan": ({"command": [str(orphan)]}, "fail", "no-such-shell"),
        "echo": (python_worker("echo"), "ok", "imported"),
        "typo": (python_worker("ecko"), "fail", "cannot be imported"),
    }
    node = cluster.node(node={"sandbox": "off"}, workers={name: row[0] for name, row in expected.items()})
    shell = Shell(node.home)
    found = back_ends(shell, status=1)
    for name, (_, result, words) in expected.items():
        assert found[name][0] == result and words in found[name][1], found[name]
    assert not (tmp_path / "acted").exists() and not list(node.home.glob("sessions/*/*/*"))
    assert shell.json("task", "list") == []
    guest = Shell(node.home, COVEY_CREDENTIAL=shell.json("user", "add", "guest")["credential"])
    assert back_ends(guest, status=0) == {"back ends": ("warn", "were not started")}


@pytest.mark.system
async def test_in_the_sandbox_each_user_gets_the_login_and_none_the_owners_files(cluster, tmp_path):
    if fault := bubblewrap_fault():
        pytest.skip(fault)
    home = tmp_path / "home"
    login = put(home / ".claude/.credentials.json", "the login")
    hidden = put(home / ".claude/tool", "#!/bin/sh\n")
    hidden.chmod(0o755)
    node = cluster.node(env={"HOME": str(home), "ANTHROPIC_BASE_URL": "passed", "OTHER_KEY": "x"})
    assert not node.covey("worker", "add", "claude", "--preset", "claude", "--user=*", "--", *AGENT).returncode
    script = """
        copy = Path(os.environ["CLAUDE_CONFIG_DIR"], ".credentials.json")
        keys = [os.environ.get(name) for name in ("ANTHROPIC_BASE_URL", "OTHER_KEY")]
        await say(json.dumps([copy.read_text(), *keys, os.listdir(Path.home() / ".claude")]))
        copy.write_text("spoiled")
    """
    async with node.client() as owner, node.client(await owner.add_user("guest")) as guest:
        # Otherwise the sandbox's own /tmp would hide the test's home folder in any case.
        await owner.configure({"workers.claude.readable": [str(home), sys.prefix]})
        for user in (guest, owner):
            assert json.loads(said(await user.run("claude", do(script)))) == ["the login", "passed", None, []]
        await owner.configure({"workers.hidden": {"command": [str(hidden)], "readable": [str(home)]}})
    assert login.read_text() == "the login"
    checks = {check["check"]: check["result"] for check in json.loads(node.covey("--json", "doctor").stdout)["checks"]}
    assert (checks["back end claude"], checks["back end hidden"]) == ("ok", "fail")
