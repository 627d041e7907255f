"""The settings that run each known agent, with its login and with all its state in the session's folder.

Only login files are passed on. An agent's other settings may hold the owner's token for Covey itself.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Preset:
    package: str
    # What it calls itself, and the version that Covey is known to work with.
    reported_name: str
    oldest_version: str
    oldest_node: int
    # Only this agent reads it, so a worker that sets it runs this agent, whatever its command is.
    own_variable: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    pass_env: tuple[str, ...]
    login: Mapping[str, str]
    auth_method: str = ""

    def applied_to(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A worker's table for covey.toml, in which what was given wins."""
        return {
            "runner": "acp",
            "command": self.command,
            **({"auth_method": self.auth_method} if self.auth_method else {}),
            **given,
            "pass_env": list(dict.fromkeys([*self.pass_env, *given.get("pass_env", ())])),
            "env": {**self.env, **given.get("env", {})},
            "login": dict(self.login),
        }

    def notices(self, program: str) -> list[str]:
        shared = "Whoever may use it spends this account's login. --user limits that."
        missing = [] if shutil.which(program) else [f"{program} is not on PATH here. {self.how_to_install}"]
        old = 0 < (node := _node_version()) < self.oldest_node
        return [
            *missing,
            *[f"Node is version {node} here, too old for this agent. {self.how_to_install}"] * old,
            shared,
        ]

    @property
    def how_to_install(self) -> str:
        # Without `@latest`, npm quietly takes the last version that an old Node allows.
        node = f", on Node {self.oldest_node} or later" if self.oldest_node else ""
        return f"Install it with `npm install -g {self.package}@latest`{node}."


def preset_of(command: Sequence[str], env: Mapping[str, str]) -> str:
    """The name of the known agent that a worker runs, or nothing."""
    words = {re.sub(r"(?<=.)@.*", "", word) for word in command} | set(map(os.path.basename, command[:2]))
    named = (name for name, preset in PRESETS.items() if words & {preset.package, preset.command[0]})
    marked = (name for name, preset in PRESETS.items() if preset.own_variable in env)
    return next(named, "") or next(marked, "")


def too_old(reported_name: str, version: str) -> str:
    """What to tell the user of an agent that is older than its preset knows, or nothing."""
    for preset in PRESETS.values():
        if preset.reported_name == reported_name and _numbers(version) < _numbers(preset.oldest_version):
            return f"{reported_name} is version {version}, older than {preset.oldest_version}. {preset.how_to_install}"
    return ""


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)[:3]]


def _node_version() -> int:
    """0 if there is none."""
    if not shutil.which("node"):
        return 0
    printed = subprocess.run(["node", "--version"], capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout
    return next(iter(_numbers(printed)), 0)


PRESETS = {
    "claude": Preset(
        package="@agentclientprotocol/claude-agent-acp",
        reported_name="@agentclientprotocol/claude-agent-acp",
        oldest_version="0.117",
        oldest_node=22,
        own_variable="CLAUDE_CONFIG_DIR",
        command=("claude-agent-acp",),
        env={
            "CLAUDE_CONFIG_DIR": "$COVEY_SESSION_DIR/claude",
            # By default it calls the model before the mesh's tools are there.
            "MCP_CONNECTION_NONBLOCKING": "false",
            "MCP_CONNECT_TIMEOUT_MS": "30000",
        },
        pass_env=("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
        login={"claude/.credentials.json": "~/.claude/.credentials.json"},
    ),
    "codex": Preset(
        package="@agentclientprotocol/codex-acp",
        reported_name="@agentclientprotocol/codex-acp",
        oldest_version="2.13",
        oldest_node=20,
        own_variable="CODEX_HOME",
        command=("codex-acp",),
        env={"CODEX_HOME": "$COVEY_SESSION_DIR/codex", "NO_BROWSER": "1"},
        pass_env=("CODEX_API_KEY", "OPENAI_API_KEY"),
        login={"codex/auth.json": "~/.codex/auth.json"},
        auth_method="api-key",
    ),
    "gemini": Preset(
        package="@google/gemini-cli",
        reported_name="gemini-cli",
        oldest_version="0.72",
        oldest_node=20,
        own_variable="GEMINI_CLI_HOME",
        command=("gemini", "--acp"),
        env={"GEMINI_CLI_HOME": "$COVEY_SESSION_DIR/gemini", "NO_BROWSER": "true"},
        pass_env=(
            *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
            *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
        ),
        login={
            "gemini/.gemini/oauth_creds.json": "~/.gemini/oauth_creds.json",
            "gemini/.gemini/.env": "~/.gemini/.env",
        },
        auth_method="gemini-api-key",
    ),
    "opencode": Preset(
        package="opencode-ai",
        reported_name="OpenCode",
        oldest_version="1.19",
        oldest_node=0,
        own_variable="OPENCODE_SERVER_PASSWORD",
        command=("opencode", "acp"),
        env={
            **{
                f"XDG_{kind.upper()}_HOME": f"$COVEY_SESSION_DIR/{kind}"
                for kind in ("config", "data", "state", "cache")
            },
            # It opens a loopback port, which every other turn on the machine could drive.
            "OPENCODE_SERVER_PASSWORD": "$COVEY_RANDOM",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
        },
        pass_env=("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
        # Its providers are in its settings.
        login={
            "data/opencode/auth.json": "~/.local/share/opencode/auth.json",
            "config/opencode/opencode.json": "~/.config/opencode/opencode.json",
            "config/opencode/opencode.jsonc": "~/.config/opencode/opencode.jsonc",
        },
    ),
}
