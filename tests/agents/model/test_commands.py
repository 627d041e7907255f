import pytest

from covey.errors import InvalidArgument
from covey.plans import parse_plan
from covey.v1.probe_pb2 import Probe, ProbeWorkerRequest
from tests.agents.model.rig import agent
from tests.cli.shell import Shell
from tests.scripted_model import Error, ScriptedModel


def test_a_model_and_its_worker_are_added_used_and_removed(node, server, tmp_path):
    covey, mark = Shell(node.home), str(tmp_path)
    (tmp_path / "own.md").write_text("Be terse.")
    covey("model", "add", "local", "--base-url", f"{server.url}/", "--model", "qwen3:8b", "--context-tokens", 8000)
    covey("worker", "add", "terse", "--model", "local", "--prompt-file", tmp_path / "own.md", "--tool", "read_file")
    assert covey.refusal("model", "add", "local") == "already_exists"
    assert "qwen3:8b" in covey("model", "list").stdout

    server.script("RESULT: completed", when=mark)
    task = covey.json("task", "send", "terse", mark, "--effort", "low", "--max-tokens", 9, "--max-calls", 1, "--wait")
    (request,) = server.asked(mark)
    assert (request.model, request.tools, request.body["reasoning_effort"]) == ("qwen3:8b", ["read_file"], "low")
    assert request.instructions.startswith("Be terse.")
    shown = covey("task", "show", task["task_id"]).stdout
    for fact in ("local, 1 model call, 0 tool calls, awake", "100 tokens in, 10 out", "context 110 of 8,000"):
        assert fact in shown
    assert (
        covey.json("task", "send", "terse", "x", "--model", "z", "--wait", status=1)["reason_code"] == "unknown_model"
    )

    assert "workers.terse.model" in covey("model", "remove", "local", status=1).stderr
    covey("worker", "remove", "terse")
    covey("model", "remove", "local")


def test_doctor_really_calls_each_workers_models(node):
    covey = Shell(node.home)

    def findings():
        checks = covey.json("doctor", status=1)["checks"]
        return [(c["result"], c["text"]) for c in checks if c["check"] == "back end seen"]

    with ScriptedModel(lambda request: "ready" if request.model == "up" else Error(401, "bad key")) as own:
        covey("model", "add", "down", "--base-url", own.url)
        covey("model", "add", "up", "--base-url", own.url, "--fallback", "down")
        covey("worker", "add", "seen", "--runner", "model", "--model", "up", "--orchestrator")
        fault = "the model down failed: HTTP 401: bad key"
        assert findings() == [("fail", f"the model up answers; {fault}")]
        covey("config", "unset", "models.up.fallbacks")
        assert findings() == [("ok", "the model up answers")]
    for words in (("worker", "remove", "seen"), ("model", "remove", "up"), ("model", "remove", "down")):
        covey(*words)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('api_key = "sk-secret"', "api_key"),
        ('api_key_env = "sk-secret"', "name of a variable"),
        ('base_url = "https://me:sk-secret@example.com/v1"', "cannot hold a password"),
        ('api_key_file = "~keys/a"', "no user's home"),
        ('base_url = "localhost:11434"', "must be a URL"),
        ('fallbacks = ["gone"]', "models.m.fallbacks names 'gone'"),
    ],
)
def test_bad_settings_are_named_and_a_key_in_them_is_not_repeated(tmp_path, line, cause):
    (tmp_path / "covey.toml").write_text(f"[models.m]\n{line}\n")
    said = Shell(tmp_path)("model", "list", status=1).stderr
    assert cause in said and "sk-secret" not in said


def test_a_plan_names_models_and_budgets():
    text = "defaults: {worker: w, prompt: p, max-tokens: 50_000}\ntasks:\n  a: {model: big, effort: High, max_calls: 3}"
    spec = parse_plan(text, default_id="plan").tasks[0].spec
    assert (spec.model, spec.reasoning_effort, spec.max_tokens, spec.max_calls) == ("big", "high", 50_000, 3)
    with pytest.raises(InvalidArgument, match=r"(?s)2 faults.*low, medium or high.*whole number"):
        parse_plan(text.replace("High", "huge").replace("3", "-3"), default_id="plan")


@pytest.mark.parametrize(
    ("settings", "refused"),
    [
        ({}, lambda request: request.tools),
        ({"reasoning_effort": "high"}, lambda request: "reasoning_effort" in request.body),
        ({"max_output_tokens": 900_000}, lambda request: request.body["max_tokens"] > 8000),
        ({}, lambda request: "RESULT:" in request.instructions),
        ({"api": "responses"}, lambda request: "assistant" in request.text),
    ],
    ids=["tools", "effort", "output-limit", "instructions", "history"],
)
async def test_doctor_asks_a_model_as_a_turn_would(rig, settings, refused):
    with ScriptedModel(lambda request: Error(400, "not so") if refused(request) else "ready") as own:
        added = {"models.picky": {"base_url": own.url} | settings, "workers.asker": agent(model="picky")}
        async with rig.settings(added):
            probe = await rig.client.call("ProbeWorker", ProbeWorkerRequest(worker="asker"), Probe)
    assert (probe.result, probe.text) == ("fail", "the model picky failed: HTTP 400: not so")
