"""Real agents on their owner's subscription, whose refresh token works only once."""

import json
import time

import pytest

from covey_node.agents.acp import files
from covey_node.workers.presets import PRESETS
from tests.presets.accounts import Accounts, access_token
from tests.presets.programs import AGENTS, done
from tests.presets.site import Site, put

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]


def owners_files(name, refresh, ends_at):
    access, ends_at_ms = access_token(0, ends_at), int(ends_at * 1000)
    claude = {"accessToken": access, "refreshToken": refresh, "expiresAt": ends_at_ms, "scopes": ["user:inference"]}
    codex = {"id_token": access, "access_token": access, "refresh_token": refresh, "account_id": "account"}
    opencode = {"type": "oauth", "access": access, "refresh": refresh, "expires": ends_at_ms}
    return {
        "claude": {".claude/.credentials.json": {"claudeAiOauth": claude, "mcpOAuth": {"kept": 1}}},
        "codex": {".codex/auth.json": {"tokens": codex, "last_refresh": time.strftime("%FT%TZ"), "kept": 1}},
        "opencode": {
            ".local/share/opencode/auth.json": {"openai": opencode, "kept": {"type": "api", "key": "k"}},
            ".config/opencode/opencode.json": {"model": "opencode/another-providers"},
        },
    }[name]


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_a_login_that_runs_out_is_renewed_once_in_the_owners_file_and_no_turn_can_renew_it(
    name, plain_install, tmp_path
):
    agent, site = AGENTS[name], Site(tmp_path, plain_install)
    accounts = site.inside(Accounts, tmp_path, site.model)
    login, *_ = owners = owners_files(name, accounts.refresh_token, time.time() + 600)
    own = {
        "claude": {"ANTHROPIC_BASE_URL": site.model.root_url},
        "codex": {"CODEX_CONFIG": json.dumps({"features": {"enable_request_compression": False}})},
        "opencode": {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"},
    }[name]
    model = ["--model=openai/gpt-5.4"] if name == "opencode" else []
    copies = []

    def look(_):
        lent = PRESETS[name].login
        sessions = (site.big.home / "sessions/coder").glob("*/*")
        copies.extend(files.read(session / file).decode() for session in sessions for file in lent)
        return done()

    try:
        put(site.home, owners)
        site.start({})
        site.add_worker("coder", agent, "--permissions=deny", *model, variables=own | accounts.variables)
        site.covey("config", "set", "workers.coder.readable", json.dumps([f"{tmp_path}/authority.pem"]), on=site.big)
        site.covey("config", "set", "workers.coder.network", "none", on=site.big)
        site.script("heron", look, look)
        sent = [site.covey("task", "send", "coder@big", "Feed the heron.")["task_id"] for _ in range(2)]
        tasks = [site.covey("task", "wait", task_id) for task_id in sent]
    finally:
        accounts.close()
        site.close()
    assert [task["outcome"] for task in tasks] == ["completed"] * 2, (tasks, site.big.log())
    assert (accounts.renewals, accounts.refused) == (1, 0)
    assert {request.headers["authorization"] for request in site.asked("heron")} == {f"Bearer {accounts.access_token}"}
    renewed = (site.home / login).read_text()
    assert accounts.refresh_token in renewed and "kept" in renewed
    assert any(copies) and "single-use" not in str(copies)
    assert (accounts.access_token in str(copies)) == (name != "claude")
