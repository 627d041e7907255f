"""Which keys stay outside, for each way in which an owner can give one. tests/presets has the real agents use them."""

import json

import pytest

from covey_node.home import Home
from covey_node.workers.folders import Folders
from covey_node.workers.lending import foreseen
from covey_node.workers.presets import PRESETS
from covey_node.workers.settings import WorkerSettings
from tests.presets.site import put

KEY, OWN = "sk-the-real-key", "https://gateway.example/v1"
CLAUDE, CODEX, GEMINI = ".claude/.credentials.json", ".codex/auth.json", ".gemini/.env"
AUTH, CONFIG = ".local/share/opencode/auth.json", ".config/opencode/opencode.json"
ANTHROPIC, OPENAI = "https://api.anthropic.com", "https://api.openai.com/v1"
GOOGLE = "https://generativelanguage.googleapis.com"


def own(npm="@ai-sdk/openai-compatible", **options):
    return {"provider": {"own": {"npm": npm, "options": {"baseURL": OWN, **options}}}}


def codex(**provider):
    return json.dumps({"model_provider": "own", "model_providers": {"own": {"base_url": OWN, **provider}}})


@pytest.fixture
def loan(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in {name for preset in PRESETS.values() for name in preset.pass_env}:
        monkeypatch.delenv(name, raising=False)

    def make(program, env, files, **more):
        put(tmp_path, files)
        given = {"env": env} | more
        table = PRESETS[program].applied_to(given) if program in PRESETS else given | {"command": program.split()}
        return foreseen(WorkerSettings(**table), Folders(Home(tmp_path / "node")), sandboxed=True)

    return make


@pytest.mark.parametrize(
    ("program", "env", "files", "url"),
    [
        ("claude", {"ANTHROPIC_API_KEY": KEY}, {}, ANTHROPIC),
        ("claude", {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": f"{OWN}/"}, {}, OWN),
        ("claude", {"CLAUDE_CODE_OAUTH_TOKEN": KEY}, {}, ANTHROPIC),
        ("claude", {}, {CLAUDE: {"claudeAiOauth": {"accessToken": KEY, "refreshToken": KEY}, "more": KEY}}, ANTHROPIC),
        ("codex", {"CODEX_API_KEY": KEY}, {}, OPENAI),
        ("codex", {"CODEX_CONFIG": json.dumps({"openai_base_url": OWN})}, {CODEX: {"OPENAI_API_KEY": KEY}}, OWN),
        ("codex", {"CODEX_CONFIG": codex(env_key="OWN_LOGIN_KEY"), "OWN_LOGIN_KEY": KEY}, {}, OWN),
        ("codex", {"CODEX_CONFIG": codex(experimental_bearer_token=KEY)}, {}, OWN),
        ("gemini", {"GEMINI_API_KEY": KEY}, {}, GOOGLE),
        ("gemini", {}, {GEMINI: f"# {KEY}\nexport GEMINI_API_KEY='{KEY}'\r\nGOOGLE_GEMINI_BASE_URL={OWN} # ours"}, OWN),
        ("opencode", {"ANTHROPIC_API_KEY": KEY}, {}, f"{ANTHROPIC}/v1"),
        ("opencode", {}, {AUTH: {"google": {"type": "api", "key": KEY}}}, f"{GOOGLE}/v1beta"),
        ("opencode", {}, {AUTH: {"own": {"type": "api", "key": KEY}}, CONFIG: own()}, OWN),
        ("opencode", {}, {f"{CONFIG}c": f"// {KEY}\n{json.dumps(own(apiKey=KEY))[:-1]}, /* end */ }}"}, OWN),
        ("opencode", {"OWN": KEY}, {CONFIG: own(apiKey="{env:OWN}")}, OWN),
        ("opencode", {}, {CONFIG: own(apiKey="{file:~/key}"), "key": f"{KEY}\n"}, OWN),
        ("opencode", {"OPENCODE_CONFIG_CONTENT": json.dumps(own(apiKey=KEY))}, {}, OWN),
        ("/opt/bin/claude -p", {"ANTHROPIC_API_KEY": KEY}, {}, ANTHROPIC),
        ("python agent.py", {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": OWN}, {}, OWN),
    ],
)
def test_a_key_stays_outside_and_is_bound_to_the_server_that_its_owner_meant(loan, program, env, files, url):
    lent = loan(program, env, files)
    ((stand_in, route),) = lent.routes.items()
    held = str([lent.env, lent.files])
    assert (route.key, {*route.bases.values()}, lent.inside) == (KEY, {url}, [])
    assert KEY not in held and stand_in in held and lent.forwarder in held and url not in lent.endpoints
    assert {name for name, value in env.items() if KEY in value} <= lent.withheld


@pytest.mark.parametrize(
    ("program", "env", "files", "inside", "endpoint"),
    [
        ("claude", {}, {CLAUDE: f"not JSON {KEY}"}, "claude/.credentials.json", ANTHROPIC),
        ("claude", {"AWS_SECRET_ACCESS_KEY": KEY}, {}, "AWS_SECRET_ACCESS_KEY", ANTHROPIC),
        ("claude", {"ANTHROPIC_API_KEY": KEY, "COPY": KEY}, {}, "COPY", ANTHROPIC),
        ("claude", {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CONFIG_DIR": "/srv"}, {}, "ANTHROPIC_API_KEY", ANTHROPIC),
        ("codex", {}, {CODEX: {"tokens": {"access_token": KEY}}}, "codex/auth.json", "https://chatgpt.com"),
        ("codex", {"CODEX_CONFIG": codex(http_headers={"x-own": KEY})}, {}, "CODEX_CONFIG", OWN),
        (
            *("gemini", {}, {".gemini/oauth_creds.json": {"access_token": KEY}}),
            *("gemini/.gemini/oauth_creds.json", "https://oauth2.googleapis.com"),
        ),
        ("gemini", {}, {GEMINI: f"GITHUB_TOKEN={KEY}"}, "gemini/.gemini/.env", GOOGLE),
        (
            *("opencode", {}, {AUTH: {"openai": {"type": "oauth", "access": KEY}}}),
            *("data/opencode/auth.json", "https://chatgpt.com"),
        ),
        ("opencode", {}, {CONFIG: own("odd-library", apiKey=KEY)}, "config/opencode/opencode.json", OWN),
        (
            *("opencode", {}, {CONFIG: {"mcp": {"own": {"url": OWN, "headers": {"x-own": KEY}}}}}),
            *("config/opencode/opencode.json", OWN),
        ),
        ("python agent.py", {"OPENAI_API_KEY": KEY}, {}, "OPENAI_API_KEY", OPENAI),
    ],
)
def test_a_login_that_cannot_stay_outside_is_left_whole_and_named(loan, program, env, files, inside, endpoint):
    lent = loan(program, env, files)
    assert lent.inside == [inside] and KEY in str([lent.env, lent.files]) and endpoint in lent.endpoints


@pytest.mark.parametrize("program", [*PRESETS, "sh"])
def test_a_worker_with_no_key_has_no_login_inside_and_needs_no_forwarder(loan, program):
    files = {CONFIG: own() | {"permission": {"*.secret": "deny"}}, AUTH: {}, GEMINI: "GOOGLE_CLOUD_PROJECT=a-project"}
    lent = loan(program, {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": "64000"}, files)
    assert (lent.inside, lent.routes, lent.withheld) == ([], {}, set())


def test_an_owner_can_have_the_real_key_inside(loan):
    lent = loan("claude", {"ANTHROPIC_API_KEY": KEY}, {}, keys="inside")
    assert (lent.env["ANTHROPIC_API_KEY"], lent.inside, lent.withheld) == (KEY, ["ANTHROPIC_API_KEY"], set())


def test_a_login_is_inside_if_a_setting_shows_its_folder(loan):
    assert loan("codex-cli exec", {}, {}, writable=["~/.codex/", "~/src"]).inside == ["~/.codex/"]
    assert loan("claude -p", {}, {}, readable=["~/.claude.json"]).inside == ["~/.claude.json"]
    assert loan("opencode", {}, {}, readable=["~/.config/opencode"]).inside == []


def test_a_key_in_an_agents_command_is_inside(loan):
    assert loan(f"own-agent --api-key {KEY}", {}, {}, runner="acp").inside == ["its command"]


@pytest.mark.parametrize("odd", [None, 7, "text", [7], {"a": [None]}])
def test_settings_of_any_shape_are_no_error_and_a_key_in_them_does_not_go_unnoticed(loan, odd):
    provider = dict.fromkeys(("npm", "api", "env", "models"), odd) | {"options": {"baseURL": odd, "apiKey": KEY}}
    files = {CONFIG: {"provider": {"openai": provider, "own": odd}}, AUTH: {"own": odd}, CODEX: {"tokens": odd}}
    assert "config/opencode/opencode.json" in loan("opencode", {}, files).inside
    assert "CODEX_CONFIG" in loan("codex", {"CODEX_CONFIG": codex(env_key=odd, base_url=odd, token=KEY)}, {}).inside
