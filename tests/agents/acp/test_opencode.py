"""The real opencode as a worker, with a scripted model, where it can reach nothing but loopback."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.agents.acp.scripts import until_asked
from tests.cluster import ROOT, python_worker
from tests.scripted_model import ScriptedModel, call

VERSION = "1.19.5"
PACKAGE = f"opencode-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "covey-tests" / f"opencode-{VERSION}"
PROGRAM = CACHE / "node_modules" / PACKAGE / "bin" / "opencode"
OFFLINE = ["npm_config_offline=true"] + [
    f"OPENCODE_DISABLE_{feature}=1" for feature in ("MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
]

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]


async def test_opencode_remembers_across_a_restart_asks_and_delegates(request, cluster, tmp_path):
    if fault := bubblewrap_fault() or next((f"needs {p}" for p in ("npm", "unshare", "ip") if not shutil.which(p)), ""):
        pytest.skip(fault)
    if "OPENCODE_TEST_IS_OFFLINE" not in os.environ:
        install()
        run_offline(request.node.nodeid, tmp_path)
        return
    with ScriptedModel(default="A title") as model:
        await story(cluster, tmp_path / "home", model)


def install():
    if not (done := CACHE / "installed").exists():
        npm = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", CACHE]
        subprocess.run([*npm, f"{PACKAGE}@{VERSION}"], check=True)
        done.touch()


def run_offline(test, tmp_path):
    """Runs the test again in a network namespace of its own."""
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    again = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'in'}", test]
    inner = subprocess.run(
        [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again],
        cwd=ROOT,
        env={name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        | {"OPENCODE_TEST_IS_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in inner.stdout, inner.stdout + inner.stderr


def working_on(words):
    """opencode also asks the model for a session's title, and offers no tools then."""
    return lambda request: request.tools and words in request.prompts[-1]


async def story(cluster, home, model):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.url}, "models": {"m": {}}}
    owners_files = {
        home / ".config/opencode/opencode.json": {"provider": {"scripted": provider}, "model": "scripted/m"},
        home / ".local/share/opencode/auth.json": {"scripted": {"type": "api", "key": "the-owners-login"}},
    }
    for file, content in owners_files.items():
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(content))
    path = f"{PROGRAM.parent}:{os.environ['PATH']}"
    a, b = cluster.mesh(a={"workers": {"echo": python_worker("echo")}}, b={"env": {"HOME": str(home), "PATH": path}})
    added = b.covey("worker", "add", "coder", "--preset", "opencode", *(f"--env={pair}" for pair in OFFLINE))
    assert "bubblewrap" in added.stdout, added.stderr
    b.covey("config", "set", "workers.coder.start_timeout_s", "300")
    assert "opens a session" in b.covey("doctor").stdout

    async with a.client() as covey:
        shell = call("bash", command="echo $((6 * 7)) | tee answer", description="Compute")
        shell.text = "Let me see."
        model.script(shell, "RESULT: completed\nSUMMARY: Noted.", when=working_on("heron"))
        await covey.send("coder@b", "The password is heron.", task_id="first")
        # opencode can take longer to start on a loaded machine than the usual wait for an event allows.
        await anext(covey.follow("first"))
        (asked,) = await until_asked(covey, "first")
        assert "tee answer" in asked.text and not list(b.home.glob("workspaces/coder/*/answer"))
        await covey.approve("first", asked.request_id)
        first = await covey.wait("first")
        assert (first.outcome, first.summary, first.usage.tool_calls) == ("completed", "Noted.", 1), first
        assert first.usage.input_tokens
        assert [file.read_text() for file in b.home.glob("workspaces/coder/*/answer")] == ["42\n"]
        assert model.requests[-1].headers["authorization"] == "Bearer the-owners-login"

        await b.restart()
        delegate = call("covey_delegate", worker="echo@a", prompt="an egret", task_id="child", required=True)
        model.script(delegate, call("covey_wait_for_tasks", task_ids=["child"]), "Sent.", when=working_on("Ask echo"))
        model.script("RESULT: completed\nSUMMARY: Echo answered.", when=working_on("is resumed"))
        second = await covey.run("coder@b", "Ask echo for a bird.")
        assert (second.outcome, second.summary, second.notices) == ("completed", "Echo answered.", []), second
        assert "Noted" not in second.report
        assert (await covey.get("child")).parent_id == second.task_id

    remembered = model.asked(working_on("Ask echo"))[0]
    assert "heron" in remembered.prompts[0] and "Noted." in remembered.text
    assert "an egret" in model.asked(working_on("is resumed"))[0].prompts[-1]
    assert {file: json.loads(file.read_text()) for file in home.rglob("*") if file.is_file()} == owners_files
