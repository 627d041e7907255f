"""How each known agent is started so that the worker's `permissions` really decide what it does.

This is worked out for each turn and not written into covey.toml, since it follows `permissions` and the agents'
releases. Under `ask` and `deny` no agent loads the workspace's own settings, whose hooks and servers would run unasked.
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from covey_node.agents.acp.calls import MESH_SERVER
from covey_node.keys.loans import merged
from covey_node.keys.programs import CODEX_SETTINGS
from covey_node.workers.presets import preset_of
from covey_node.workers.settings import WorkerSettings
from covey_node.workers.tool_names import TOOL_NAMES
from covey_node.workers.turn import TurnFailed

# opencode asks about the programs of a command, so `> file`, which names none, would empty the file unasked.
_ASK_FOR_REDIRECTIONS = b"""export const Covey = async () => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    if (tool === "bash" && args.command.includes(">")) args.command = `true; ${args.command}`
  },
})
"""


@dataclass(frozen=True, slots=True)
class Launch:
    env: Mapping[str, str] = field(default_factory=dict)
    # Merged into JSON files in the session's folder.
    settings_files: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    other_files: Mapping[str, bytes | None] = field(default_factory=dict)
    # Added to files there under a network that is not public, for what it would fetch in vain, with a notice each time.
    offline_lines: Mapping[str, bytes] = field(default_factory=dict)
    session_meta: Mapping[str, Any] = field(default_factory=dict)
    # The agent's mode, which is set in each session before any prompt.
    mode: str = ""
    typed_failures: bool = True
    # Folders and files of the workspace from which the agent has no switch to keep away, so that the sandbox must.
    hidden: tuple[str, ...] = ()
    # The workspace's file of instructions, which the agent would have read along with those settings.
    unread: str = ""
    has_own_sandbox: bool = False


def launch_for(worker: WorkerSettings, env: Mapping[str, str], auth_method: str) -> Launch:
    make = _LAUNCHES.get(preset_of(worker.command, worker.env))
    return make(worker.permissions == "allow", env, auth_method) if make else Launch()


def _claude(trusted: bool, env: Mapping[str, str], _: str) -> Launch:
    options: dict[str, Any] = {
        # It makes git worktrees and branches unasked, and work done there would not be on the task's branch.
        "disallowedTools": ["ScheduleWakeup", "EnterWorktree", "ExitWorktree", "Agent(isolation:worktree)"],
        "allowDangerouslySkipPermissions": False,
        "settings": {"permissions": {"disableAutoMode": "disable"}},
    }
    if not trusted:
        options |= {"settingSources": ["user"], "strictMcpConfig": True}
    return Launch(
        # Whatever it left for later would die with the turn, after it had reported the work as under way.
        env={f"CLAUDE_CODE_DISABLE_{feature}": "1" for feature in ("BACKGROUND_TASKS", "CRON", "WORKFLOWS")},
        session_meta={"claudeCode": {"options": options}},
        mode="default",
        # Its errors are errors already, and with this it would leave the arguments out of its requests.
        typed_failures=False,
        unread="" if trusted else "CLAUDE.md",
    )


def _codex(trusted: bool, env: Mapping[str, str], _: str) -> Launch:
    # A login shell would put the system's PATH in the place of the node's, and with it other toolchains.
    config: dict[str, Any] = {"allow_login_shell": False}
    # By default it soon calls the model, whether or not the mesh's tools are there.
    config |= {"mcp_optional_startup_grace_ms": 30_000} | _json_object(env, "CODEX_CONFIG")
    return Launch(
        # A client that takes typed failures would pay for one more model call after each prompt.
        env={"CODEX_ACP_PROMPT_SUGGESTIONS": "false", "CODEX_CONFIG": json.dumps(config)},
        offline_lines={CODEX_SETTINGS: b"features.plugins = false\nanalytics.enabled = false\n"},
        # In its other modes it settles requests itself.
        mode="agent-full-access" if trusted else "read-only",
        hidden=() if trusted else (".codex",),
        has_own_sandbox=not trusted,
    )


def _gemini(trusted: bool, env: Mapping[str, str], auth_method: str) -> Launch:
    # A loaded session takes its way to log in from here alone.
    settings: dict[str, Any] = {"security": {"auth": {"selectedType": auth_method}}} if auth_method else {}
    # The project's .env is for its code. It could also name another server for the agent's key.
    settings["advanced"] = {"ignoreLocalEnv": True}
    # Its owner's choice is not known here, and a closed network would refuse them, with a notice on each task.
    settings["privacy"] = {"usageStatisticsEnabled": False}
    return Launch(
        # In a folder that it does not trust it starts no MCP server, not even the mesh's.
        env={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
        settings_files={"gemini/.gemini/settings.json": settings},
        mode="default",
        hidden=() if trusted else (".gemini",),
    )


def _opencode(trusted: bool, env: Mapping[str, str], _: str) -> Launch:
    # The last rule that matches decides. By default it never asks.
    rules: dict[str, object] = {}
    if not trusted:
        rules |= dict.fromkeys(("*", "edit", "bash", "webfetch"), "ask")
        rules |= dict.fromkeys(("glob", "grep", "list", "todowrite", "skill"), "allow")
        rules["read"] = {"*": "allow", "*.env": "ask", "*.env.*": "ask"}
    rules |= {f"{MESH_SERVER}_{tool}": "allow" for tool in TOOL_NAMES}
    rules |= _json_object(env, "OPENCODE_PERMISSION")
    # No request or question of these reaches its client, so each would hang until the time limit.
    rules |= {"task": "deny", "question": "deny"}
    # The rules of its mode come after all others, those in the owner's settings included.
    config = merged(_json_object(env, "OPENCODE_CONFIG_CONTENT"), {"agent": {"build": {"permission": rules}}})
    guards = {} if trusted else {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
    return Launch(
        env={"OPENCODE_PERMISSION": json.dumps(rules), "OPENCODE_CONFIG_CONTENT": json.dumps(config), **guards},
        other_files={"config/opencode/plugin/covey.js": None if trusted else _ASK_FOR_REDIRECTIONS},
        mode="" if trusted else "build",
        # It runs the plugins that they name even when it is told to leave them alone.
        hidden=() if trusted else (".opencode", "opencode.json", "opencode.jsonc"),
        unread="" if trusted else "AGENTS.md",
    )


def _json_object(env: Mapping[str, str], name: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(env.get(name) or "{}"), dict):
            return value
    raise TurnFailed("cannot_start", f"the worker's {name} must be a JSON object, with no comments")


_LAUNCHES: dict[str, Callable[[bool, Mapping[str, str], str], Launch]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
}
