"""The settings that run each known agent, with its login and with all its state in the session's folder.

Only login files are passed on. An agent's other settings may hold the owner's token for Covey itself.
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Preset:
    package: str
    command: tuple[str, ...]
    env: Mapping[str, str]
    pass_env: tuple[str, ...]
    login: Mapping[str, str]
    auth_method: str = ""
    # Takes the place of `auth_method` if the first login file exists.
    auth_method_with_login: str = ""

    def applied_to(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A worker's table for covey.toml, in which what was given wins."""
        logged_in = os.path.isfile(os.path.expanduser(next(iter(self.login.values()))))
        auth_method = (logged_in and self.auth_method_with_login) or self.auth_method
        return {
            "runner": "acp",
            "command": self.command,
            **({"auth_method": auth_method} if auth_method else {}),
            **given,
            "pass_env": list(dict.fromkeys([*self.pass_env, *given.get("pass_env", ())])),
            "env": {**self.env, **given.get("env", {})},
            "login": dict(self.login),
        }

    def notices(self, program: str) -> list[str]:
        shared = "Whoever may use it spends this account's login, and can have the agent show it. --user limits that."
        missing = f"{program} is not on PATH here. Install it with `npm install -g {self.package}`."
        return [shared] if shutil.which(program) else [missing, shared]


PRESETS = {
    "claude": Preset(
        package="@agentclientprotocol/claude-agent-acp",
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
        command=("codex-acp",),
        # In its other modes Codex settles most requests itself, and the worker's policy would not see them.
        env={"CODEX_HOME": "$COVEY_SESSION_DIR/codex", "NO_BROWSER": "1", "INITIAL_AGENT_MODE": "read-only"},
        pass_env=("CODEX_API_KEY", "OPENAI_API_KEY"),
        login={"codex/auth.json": "~/.codex/auth.json"},
        auth_method="api-key",
    ),
    "gemini": Preset(
        package="@google/gemini-cli",
        command=("gemini", "--acp"),
        env={"GEMINI_CLI_HOME": "$COVEY_SESSION_DIR/gemini", "NO_BROWSER": "true"},
        pass_env=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
        login={
            "gemini/.gemini/oauth_creds.json": "~/.gemini/oauth_creds.json",
            "gemini/.gemini/.env": "~/.gemini/.env",
        },
        auth_method="gemini-api-key",
        auth_method_with_login="oauth-personal",
    ),
    "opencode": Preset(
        package="opencode-ai",
        command=("opencode", "acp"),
        env={
            **{
                f"XDG_{kind.upper()}_HOME": f"$COVEY_SESSION_DIR/{kind}"
                for kind in ("config", "data", "state", "cache")
            },
            # It opens a loopback port, which every other turn on the machine could drive.
            "OPENCODE_SERVER_PASSWORD": "$COVEY_RANDOM",
            # By default it never asks.
            "OPENCODE_PERMISSION": '{"edit": "ask", "bash": "ask", "webfetch": "ask"}',
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
        },
        pass_env=("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
        # Its providers are in its settings, which no sandbox hides in any case.
        login={
            "data/opencode/auth.json": "~/.local/share/opencode/auth.json",
            "config/opencode/opencode.json": "~/.config/opencode/opencode.json",
            "config/opencode/opencode.jsonc": "~/.config/opencode/opencode.jsonc",
        },
    ),
}
