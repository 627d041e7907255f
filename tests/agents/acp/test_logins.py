"""What a turn gets of its owner's login. tests/presets has the real agents renew one."""

import asyncio
import base64
import json
import os

import pytest

from covey_node.agents.acp.prompting import GO_ON
from covey_node.home import Home
from covey_node.workers import logins
from covey_node.workers.folders import Folders
from covey_node.workers.presets import PRESETS, preset_of
from covey_node.workers.settings import WorkerSettings
from tests.agents.acp.scripts import HELLO, OPENED, RESULT, agent, canned, chunk, do, ending, prints
from tests.presets.site import put

JWT = f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': 9}).encode()).decode()}.x"
OWNERS = {
    ".claude/.credentials.json": {
        "claudeAiOauth": {"accessToken": "short", "refreshToken": "single-use", "expiresAt": 9},
        "mcpOAuth": {"tracker": {"refreshToken": "single-use"}},
    },
    ".codex/auth.json": {"tokens": {"id_token": "short", "access_token": JWT, "refresh_token": "single-use"}},
    ".gemini/oauth_creds.json": {"access_token": "short", "refresh_token": "reusable"},
    ".local/share/opencode/auth.json": {
        "openai": {"type": "oauth", "access": "short", "refresh": "single-use", "expires": 9},
        "github-copilot": {"type": "oauth", "access": "", "refresh": "reusable", "expires": 0},
    },
}
KEYS = {
    "claude": "ANTHROPIC_API_KEY",
    "codex": "CODEX_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "opencode": "OPENAI_API_KEY",
}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(put(tmp_path, OWNERS)))
    for name in {name for preset in PRESETS.values() for name in preset.pass_env}:
        monkeypatch.delenv(name, raising=False)
    return Folders(Home(tmp_path / "node"))


def worker(preset):
    return WorkerSettings(**PRESETS[preset].applied_to({}))


def lent(preset, folders):
    return b"".join(filter(None, logins.lent(worker(preset), folders).values())).decode()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_turn_gets_no_token_whose_use_would_log_the_owner_out(folders, preset):
    copy = lent(preset, folders)
    assert "short" in copy and "single-use" not in copy
    assert ("reusable" in copy) == (preset in ("gemini", "opencode"))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_key_takes_the_place_of_the_login(folders, monkeypatch, preset):
    monkeypatch.setenv(KEYS[preset], "a key")
    assert "short" not in lent(preset, folders)


def test_gemini_logs_in_with_what_there_is_now(folders, monkeypatch):
    assert logins.auth_method(worker("gemini"), folders) == "oauth-personal"
    monkeypatch.setenv("GEMINI_API_KEY", "a key")
    assert logins.auth_method(worker("gemini"), folders) == "gemini-api-key"


@pytest.mark.parametrize(
    ("command", "env", "preset"),
    [
        (["/opt/bin/claude-agent-acp"], {}, "claude"),
        (["npx", "-y", "@agentclientprotocol/codex-acp@2.13.0"], {}, "codex"),
        (["wrapper.sh"], {"GEMINI_CLI_HOME": "$COVEY_SESSION_DIR/gemini"}, "gemini"),
        (["my-agent", "--acp"], {}, ""),
    ],
)
def test_a_known_agent_is_recognised_however_it_is_started(command, env, preset):
    assert preset_of(command, env) == preset


async def test_a_turn_whose_token_runs_out_goes_on_with_the_owners_newer_one(cluster, tmp_path):
    original = put(tmp_path, {"login": "old"}) / "login"
    script = f"""
        if (FOLDER / "login").read_text() == "old":
            await send(tool_call("1", "Run"))
            Path({str(original)!r}).write_text("new")
            raise acp.RequestError.auth_required()
        await say(session["prompts"][-1].partition("You were asked")[0].rpartition("none.")[2])
    """
    node = cluster.node(workers={"agent": agent(login={"login": str(original)})})
    async with node.client() as covey:
        task = await covey.run("agent", do(script))
    assert task.outcome == "completed" and GO_ON in task.report


async def test_tokens_that_a_killed_node_left_in_a_renewal_reach_the_owners_file(cluster, tmp_path):
    name, grant = "claude/.credentials.json", {"accessToken": "new", "refreshToken": "second", "expiresAt": 10**15}
    original = put(tmp_path, OWNERS) / f".{name}"
    os.mkfifo(renewed := tmp_path / "renewed")
    renewal = f"""
        if grep -q single-use "$COVEY_SESSION_DIR/{name}"; then
            {prints(json.dumps({"claudeAiOauth": grant}))} >"$COVEY_SESSION_DIR/{name}"; echo >{renewed}; exec sleep 600
        fi
        {canned(HELLO, OPENED, f"{chunk(RESULT)}{chr(10)}{ending()}")["command"][2]}
    """
    node = cluster.node(workers={"agent": agent(command=["sh", "-c", renewal], login={name: str(original)})})
    async with node.client() as covey:
        await covey.send("agent", "Begin.")
    await asyncio.to_thread(renewed.read_text)
    await node.restart()
    async with node.client() as covey:
        assert (await covey.run("agent", "Go on.")).outcome == "completed"
    assert json.loads(original.read_text()) == OWNERS[f".{name}"] | {"claudeAiOauth": grant}
