"""Wrong usage, and the commands that work while no node runs."""

import tomllib
import zipfile
from importlib.metadata import version

import pytest

from tests.cli.shell import Shell
from tests.cluster import ROOT


@pytest.fixture
def alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(tmp_path / "home")


def saved_workers(shell):
    return tomllib.loads((shell.home / "covey.toml").read_text())["workers"]


def test_the_version_is_that_of_the_package(alone):
    assert alone("--version").stdout == f"covey {version('covey')}\n"


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("tsak list", "Did you mean 'task'"),
        ("task send w caf\udce9", "not UTF-8"),
        ("task send w p --timeout nan", "seconds"),
        ("task send w p --label gpu", "KEY=VALUE"),
        ("task list --limit -1", "range"),
        ("task list --state done", "completed"),
        ("task retry t --attempt 99999999999", "range"),
        ("status --home=", "empty"),
        ("worker add w", "what it runs"),
        ("worker add w --command 'sh", "quotation"),
        ("worker add w --function m:f -- sh", "not both"),
    ],
)
def test_wrong_usage_exits_2_and_says_what_is_wrong(alone, typed, complaint):
    assert complaint in alone(*typed.split(), status=2).stderr
    assert not alone.home.exists()


def test_settings_are_edited_in_the_file_and_a_bad_edit_changes_nothing(alone):
    alone("config", "set", "node.name", "attic")
    before = (alone.home / "covey.toml").read_text()
    assert "node.name" in alone("config", "set", "node.nmae", "x", status=1).stderr
    assert alone.refusal("config", "set", "workers.shell.concurrency", "-1") == "invalid_settings"
    assert (alone.home / "covey.toml").read_text() == before
    assert alone("config", "get", "node.name").stdout == "attic\n"
    assert 'node.name = "attic"' in alone("config", "get").stdout.splitlines()
    assert alone.json("config", "unset", "node.name")["value"] != "attic"


def test_a_worker_is_saved_with_its_paths_made_absolute(alone, tmp_path):
    for name in ("agent.py", "test", "repo/run.sh", "run.sh"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    options = "--workspace repo --writable . --finite --concurrency 2 --timeout 5m --env A=b=c --sandbox off"
    said = alone("worker", "add", "w", *options.split(), "--", "python", "agent.py", "test", "run.sh", "--json")
    assert saved_workers(alone)["w"] == {
        "runner": "command",
        "command": ["python", str(tmp_path / "agent.py"), "test", "run.sh", "--json"],
        "workspace": str(tmp_path / "repo"),
        "writable": [str(tmp_path)],
        "persistent": False,
        "concurrency": 2,
        "timeout_s": 300,
        "env": {"A": "b=c"},
        "sandbox": "off",
    }
    assert "sandbox    none" in said.stdout
    assert "only owner@" in said.stdout


def test_a_worker_is_replaced_only_when_asked(alone, tmp_path):
    (tmp_path / "agents.py").touch()
    alone("worker", "add", "w", "--command", "sh -c 'echo hi'")
    assert alone.refusal("worker", "add", "w", "--function", "agents:run") == "already_exists"
    assert saved_workers(alone)["w"]["command"] == ["sh", "-c", "echo hi"]
    alone("worker", "add", "w", "--function", "agents:run", "--replace")
    assert saved_workers(alone)["w"] == {"runner": "python", "function": "agents:run", "path": str(tmp_path)}
    alone("worker", "remove", "w")
    assert alone.refusal("worker", "remove", "w") == "unknown_worker"


def test_the_doctor_finds_a_bad_file_and_a_missing_node(alone):
    alone.home.mkdir()
    (alone.home / "covey.toml").write_text("[lisen]\napi = 'off'\n")
    checks = {check["check"]: check for check in alone.json("doctor", status=1)["checks"]}
    assert (checks["settings"]["result"], "listen" in checks["settings"]["text"]) == ("fail", True)
    assert (checks["node"]["result"], "covey serve" in checks["node"]["remedy"]) == ("fail", True)


def test_a_plan_check_names_cycles_and_dependencies_outside_the_file(alone, tmp_path):
    file = tmp_path / "plan.yaml"
    file.write_text("tasks:\n  x: {worker: w, prompt: p, after: y}\n")
    assert alone.json("plan", "check", file)["outside"] == ["y"]
    file.write_text("defaults: {worker: w, prompt: p}\ntasks:\n  x: {after: y}\n  y: {after_any: x}\n")
    assert alone.refusal("plan", "check", file) == "dependency_cycle"


@pytest.mark.parametrize("names", [["../out"], ["a", "a/b"], []])
def test_an_order_check_refuses_the_materials_that_adding_would(alone, tmp_path, names):
    order, archive = ROOT / "examples/Task.md", tmp_path / "materials.zip"
    with zipfile.ZipFile(archive, "w") as made:
        made.writestr("fine", "intact")
    alone("order", "check", order, "--materials", archive)
    with zipfile.ZipFile(archive, "a") as made:
        for name in names:
            made.writestr(name, "")
    if not names:
        archive.write_bytes(archive.read_bytes().replace(b"intact", b"broken"))
    assert "ZIP" in alone("order", "check", order, "--materials", archive, status=1).stderr


@pytest.mark.parametrize(
    ("listen", "said"),
    [('http_certificate = "gone.pem"', "there is no file"), ('http = "127.0.0.1:7400"', "cannot both listen")],
)
def test_settings_with_which_no_node_would_start_are_not_called_good(alone, listen, said):
    assert "The file is good" in alone("config", "reload").stdout
    (alone.home / "covey.toml").write_text(f"[listen]\n{listen}\n")
    assert said in alone("config", "reload", status=1).stderr
