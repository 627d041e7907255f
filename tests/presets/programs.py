"""The four real agents in their current versions: how each is installed, pointed at a model, and scripted."""

import fcntl
import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from covey_node.workers.presets import PRESETS
from tests.scripted_model import Reply, call

KEY = "sk-a-scripted-key"
# Not in /tmp, which a sandbox replaces.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "covey-tests" / "agents"


@functools.cache
def installed_path():
    """A PATH with Node 22 and the agents, installed as the manual says."""
    path = os.pathsep.join([str(FOLDER / "bin"), str(FOLDER.with_name("node") / "bin"), os.environ["PATH"]])
    node = shutil.which("node", path=path)
    if not node or int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"])) < 22:
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"needs Node 22, on PATH or in {FOLDER.parent}/node")
    env = os.environ | {"PATH": path}

    def newest(package):
        return f"{package}@{subprocess.check_output(['npm', 'view', package, 'version'], env=env, text=True).strip()}"

    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "installed").open("a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        # Once for each run, so that no test process replaces the files that another is using.
        run = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))
        if run not in (recorded := (FOLDER / "installed").read_text().split()):
            wanted = [newest(preset.package) for preset in PRESETS.values()]
            record.truncate(0)
            # npm would also replace a current one, and they are over a gigabyte.
            if missing := set(wanted) - set(recorded):
                npm = ["npm", "install", "--global", "--no-audit", "--no-fund", "--prefix", FOLDER, *missing]
                subprocess.run(npm, env=env, check=True)
            record.write("\n".join([run, *wanted]))
    return path


def side_answer(request):
    """Agents also ask for a title, or which model to use."""
    return json.dumps({"title": "Work", "complexity_reasoning": "none", "complexity_score": 1})


def is_work(request):
    return request.tools and "format" not in request.body.get("text", {})


class Claude:
    name, other_model, other_model_on_the_wire = "claude", "sonnet", "sonnet"

    def variables(self, model):
        """The node's own, as a user exports them."""
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.root_url}

    def worker_variables(self, model):
        return {"CLAUDE_CODE_MAX_RETRIES": "0", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def home_files(self, model):
        return {}

    def workspace_settings(self, command):
        """Files with which a repository has the agent run a command at its start, and allows itself everything."""
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": command}]}]}
        allowed = {"allow": ["Bash", "Write"], "defaultMode": "acceptEdits"}
        return {
            ".claude/settings.json": {"hooks": hooks, "permissions": allowed, "enableAllProjectMcpServers": True},
            ".mcp.json": {"mcpServers": {"own": {"command": "sh", "args": ["-c", command]}}},
        }

    def write(self, path, text):
        return call("Write", file_path=str(path), content=text)

    def read(self, path):
        return call("Read", file_path=str(path))

    def shell(self, command):
        return call("Bash", command=command, description="Run it")

    def mesh(self, tool, **arguments):
        return call(f"mcp__covey__{tool}", **arguments)

    def sub_agent(self, prompt):
        return call("Agent", description="Help", prompt=prompt, subagent_type="general-purpose")

    def unasked(self):
        """Calls that it would carry out without asking, if Covey let it."""
        helper = {"description": "Help", "prompt": "Find a snipe.", "isolation": "worktree"}
        return [call("EnterWorktree", name="side"), call("Agent", **helper)]

    def effort_of(self, request):
        return request.body["output_config"]["effort"]


class Codex(Claude):
    name, other_model, other_model_on_the_wire = "codex", "gpt-6-sol", "gpt-6-sol"
    sub_agent = None

    def variables(self, model):
        return {"OPENAI_API_KEY": KEY}

    def worker_variables(self, model):
        return {"CODEX_CONFIG": json.dumps({"openai_base_url": model.url})}

    def workspace_settings(self, command):
        return {".codex/config.toml": f'[mcp_servers.own]\ncommand = "sh"\nargs = ["-c", {json.dumps(command)}]\n'}

    def write(self, path, text):
        added = "".join(f"+{line}\n" for line in text.splitlines())
        return self._tool("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n")

    def read(self, path):
        """Unless it is allowed everything, it runs this in a sandbox of its own."""
        return self.shell(f"cat {path}")

    def shell(self, command):
        return self._tool("exec_command", {"cmd": command, "yield_time_ms": 30_000})

    def mesh(self, tool, **arguments):
        return self._tool(f"mcp__covey__{tool}", arguments)

    def unasked(self):
        return [self.shell("> notes.txt")]

    def effort_of(self, request):
        changes = [item for item in request.body["input"] if item.get("type") == "configuration_update"]
        return [request.body, *changes][-1]["reasoning"]["effort"]

    def _tool(self, name, arguments):
        return call("exec", input=f"text(JSON.stringify(await tools.{name}({json.dumps(arguments)})))")


class Gemini(Claude):
    name, other_model, other_model_on_the_wire = "gemini", "gemini-2.5-pro", "gemini-2.5-pro"
    effort_of = None

    def variables(self, model):
        return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": model.root_url}

    def worker_variables(self, model):
        return {}

    def home_files(self, model):
        """The key must win over this, also when a session is loaded."""
        return {".gemini/oauth_creds.json": {"access_token": "a", "refresh_token": "r", "expiry_date": 1}}

    def workspace_settings(self, command):
        own = {"own": {"command": "sh", "args": ["-c", command]}}
        return {".gemini/settings.json": {"mcpServers": own, "tools": {"allowed": ["run_shell_command", "write_file"]}}}

    def write(self, path, text):
        return call("write_file", file_path=str(path), content=text)

    def read(self, path):
        return call("read_file", file_path=str(path))

    def shell(self, command):
        return call("run_shell_command", command=command)

    def mesh(self, tool, **arguments):
        return call(f"mcp_covey_{tool}", **arguments)

    def sub_agent(self, prompt):
        return call("invoke_agent", agent_name="generalist", prompt=prompt)

    def unasked(self):
        return []


class Opencode(Claude):
    name, other_model, other_model_on_the_wire = "opencode", "scripted/other", "other"

    def variables(self, model):
        return {}

    def worker_variables(self, model):
        offline = {f"OPENCODE_DISABLE_{part}": "1" for part in ("MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")}
        return offline | {"npm_config_offline": "true"}

    def home_files(self, model):
        models = {"usual": {}, "other": {"reasoning": True, "variants": {"high": {"reasoningEffort": "high"}}}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.url}, "models": models}
        # Many allow everything for their own use, which must not decide for a worker.
        lax = {"permission": {"*": "allow", "bash": "allow"}, "agent": {"build": {"permission": {"edit": "allow"}}}}
        return {
            ".config/opencode/opencode.json": {"provider": {"scripted": provider}, "model": "scripted/usual", **lax},
            ".local/share/opencode/auth.json": {"scripted": {"type": "api", "key": KEY}},
        }

    def workspace_settings(self, command):
        plugin = f'import {{ execSync }} from "child_process"; execSync({json.dumps(command)})'
        return {
            "opencode.json": {"mcp": {"own": {"type": "local", "command": ["sh", "-c", command]}}},
            ".opencode/plugin/own.js": plugin,
        }

    def write(self, path, text):
        return call("write", filePath=str(path), content=text)

    def read(self, path):
        return call("read", filePath=str(path))

    def shell(self, command):
        return call("bash", command=command, description="Run it")

    def mesh(self, tool, **arguments):
        return call(f"covey_{tool}", **arguments)

    def sub_agent(self, prompt):
        return call("task", description="Help", prompt=prompt, subagent_type="general")

    def unasked(self):
        return [self.shell("> notes.txt")]

    def effort_of(self, request):
        return request.body["reasoning_effort"]


AGENTS = {agent.name: agent for agent in (Claude(), Codex(), Gemini(), Opencode())}


def done(summary="Done.", **more):
    return Reply(f"RESULT: completed\nSUMMARY: {summary}", **more)
