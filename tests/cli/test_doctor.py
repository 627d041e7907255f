"""What the doctor finds on the machine, and that each finding has its remedy."""

import json
import os
import socket
import time
import venv
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from covey.mesh import certificates
from covey_node import installation
from covey_node.workers.programs import commands_in
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.cluster import SH, Node, free_address
from tests.scripted_model import ScriptedModel


def findings(node, **env):
    checks = json.loads(node.covey("doctor", "--json", env=env).stdout)["checks"]
    assert all(check["remedy"] for check in checks if check["result"] != "ok")
    return {check["check"]: check for check in checks}


def results(found, *names):
    return [found[name]["result"] for name in names]


def write_certificate(file, days_left):
    key, name, now = certificates.new_key(), x509.Name.from_rfc4514_string("CN=web"), datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(9), now + timedelta(days_left))
    certificate = draft.sign(key, hashes.SHA256())
    file.write_bytes(certificate.public_bytes(Encoding.PEM) + certificates.key_bytes(key, Encoding.PEM))


def test_a_sound_node_passes_and_a_peers_wrong_clock_is_named(cluster, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time\nreal = time.time\ntime.time = lambda: real() + 600\n")
    write_certificate(tmp_path / "web.pem", days_left=3)
    listen = {"http": free_address(), "http_certificate": str(tmp_path / "web.pem")}
    a, _ = cluster.mesh(a={"listen": listen}, b={"env": {"PYTHONPATH": str(tmp_path)}})
    a.home.chmod(0o700)
    found = findings(a)
    sound = ("database", "port api", "port mesh", "port http", "certificate node", "certificate mesh", "git")
    assert set(results(found, *sound)) == {"ok"}
    assert listen["http"] in found["port http"]["text"]
    assert "MiB free" in found["storage"]["text"]
    assert results(found, "certificate http", "peer b") == ["warn", "warn"]
    assert "s ahead" in found["peer b"]["text"]


def test_a_broken_database_a_taken_port_an_ended_certificate_and_no_git_are_found(tmp_path):
    write_certificate(tmp_path / "web.pem", days_left=-1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = {"http": f"127.0.0.1:{taken.getsockname()[1]}", "http_certificate": str(tmp_path / "web.pem")}
        node = Node(tmp_path / "a", "a", listen=listen)
        node.home.chmod(0o755)
        (node.home / "covey.db").write_text("not a database, but long enough to be taken for one" * 10)
        found = findings(node, PATH=str(tmp_path))
    assert results(found, "database", "port http", "certificate http") == ["fail", "fail", "fail"]
    assert results(found, "port api", "git") == ["ok", "warn"]
    assert found["storage"]["result"] == "warn"


def program(file, text):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return str(file.parent)


def test_what_the_node_has_counts_and_not_what_the_shell_has(cluster, tmp_path):
    old_git = program(tmp_path / "old/git", "echo git version 2.30.2")
    only_the_shells = program(tmp_path / "new/agent", "")
    (info := tmp_path / "site/cronsim-3.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: cronsim\nVersion: 3.1\n")
    env = {"PATH": f"{old_git}:{os.environ['PATH']}", "PYTHONPATH": str(info.parent)}
    node = cluster.node(env=env, workers={"w": SH | {"role": "coder", "command": ["agent"], "pass_env": ["W_KEY"]}})
    found = findings(node, PATH=f"{only_the_shells}:{os.environ['PATH']}", W_KEY="secret", PIP_RETRIES="3")

    assert results(found, "git", "libraries") == ["ok", "ok"]
    assert results(found, "node git", "node libraries", "back end w") == ["fail"] * 3
    assert found["node git"]["remedy"] == "Install git 2.32 or later."
    assert found["node libraries"]["text"].startswith("cronsim is 3.1, and must be <3")
    assert "lacks PIP_RETRIES, W_KEY" in found["node environment"]["text"]


def test_a_library_that_was_installed_under_a_running_node_is_named():
    assert installation.libraries(time.time()).result == "ok"
    since = installation.libraries(1)
    assert since.result == "warn" and "covey, " in since.text and "pydantic" in since.text


def test_a_worker_whose_first_task_would_fail_does_not_pass(cluster, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "idle.py").write_text("async def work(): pass")
    acts = f"touch {tmp_path}/acted"
    expected = {
        "sound": (SH | {"setup": f"{acts} && git status | cat; ./prepare", "workspace": "new"}, "ok", "found"),
        "mistyped": (SH | {"workspace": str(tmp_path / "ap")}, "fail", "does not exist"),
        "filed": (SH | {"workspace": str(tmp_path / "file")}, "fail", "is not a folder"),
        "unprepared": (SH | {"setup": "cd web && CI=1 no-such-npm ci"}, "fail", "setup needs no-such-npm"),
        "hopeful": (SH | {"setup": "git pull && no-such-npm ci"}, "warn", "unless it is installed first"),
        "gitless": (SH | {"role": "coder", "command": ["/bin/sh"], "env": {"PATH": "/none"}}, "fail", "git, which"),
        "scriptless": (SH | {"command": ["sh", str(tmp_path / "agent.sh")]}, "fail", "agent.sh is missing"),
        "wrapped": (SH | {"command": ["sh", "-c", "exec no-such-agent -p"]}, "fail", "no-such-agent is missing"),
        "deaf": (
            {"runner": "python", "function": "idle:work", "path": str(tmp_path)},
            "fail",
            "must take one argument",
        ),
    }
    node = cluster.node(workers={name: row[0] for name, row in expected.items()})
    found = findings(node)
    for name, (_, result, words) in expected.items():
        assert found[f"back end {name}"]["result"] == result and words in found[f"back end {name}"]["text"], name
    assert not (tmp_path / "acted").exists() and not (tmp_path / "ap").exists()
    assert not {"drain", "node git", "node libraries", "node environment"} & found.keys()
    assert not node.covey("drain").returncode
    assert findings(node)["drain"]["result"] == "fail"


def test_a_profile_whose_first_check_could_not_run_does_not_pass(cluster, tmp_path):
    venv.create(tmp_path / "bare")
    expected = {
        "sound": ({"command": [f"touch {tmp_path}/acted", "./test.sh"]}, "ok", "lacks no program"),
        "absent": ({"command": ["true", "cd web && no-such-npm test"]}, "fail", "it needs no-such-npm"),
        "bare": ({"command": [f"{tmp_path}/bare/bin/python -m pytest"]}, "fail", "module pytest"),
        "unprepared": ({"setup": "no-such-uv sync", "command": ["true"]}, "fail", "its setup needs no-such-uv"),
        "hopeful": ({"setup": "./install", "command": ["no-such-tool"]}, "warn", "unless it is installed first"),
        "own": ({"env": {"PATH": "$COVEY_CHECK_DIR/bin:$PATH"}, "command": ["no-such-tool"]}, "warn", "unless"),
        "moved": ({"repository": str(tmp_path / "gone"), "command": ["true"]}, "warn", "is not a folder"),
    }
    for name in expected:
        (tmp_path / name).mkdir(exist_ok=True)
    profiles = [{"name": name, "repository": str(tmp_path / name)} | row[0] for name, row in expected.items()]
    node = cluster.node(task_acceptance={"enabled": True, "profiles": profiles})
    found = findings(node)
    for name, (_, result, words) in expected.items():
        assert found[f"profile {name}"]["result"] == result and words in found[f"profile {name}"]["text"], name
    assert not (tmp_path / "acted").exists() and not list(node.home.glob("checks/copies/*"))
    assert not node.covey("config", "set", "task_acceptance.enabled", "false").returncode
    assert "checks are off" in findings(node)["profile sound"]["text"]


@pytest.mark.system
@pytest.mark.skipif(bool(bubblewrap_fault()), reason="needs bubblewrap")
def test_a_workspace_and_a_sandbox_are_tried_from_inside(cluster, tmp_path):
    (locked := tmp_path / "locked").mkdir(mode=0o555)
    boxed = {"command": ["sh"], "workspace": str(locked)}
    with ScriptedModel("ready") as model:
        agent = {"runner": "model", "writable": [str(tmp_path / "gone")]}
        workers = {"writer": boxed, "reader": boxed | {"role": "reviewer"}, "agent": agent}
        found = findings(cluster.node(workers=workers, models={"m": {"base_url": model.url}}))
    assert results(found, "back end writer", "back end reader", "back end agent") == ["fail", "ok", "fail"]
    assert "cannot write" in found["back end writer"]["text"] and "gone" in found["back end agent"]["text"]


def test_a_path_that_shows_or_hides_nothing_is_named(cluster, tmp_path):
    workers = {
        "sound": SH | {"readable": [str(tmp_path)], "hidden": [f"{tmp_path}/later"]},
        "mistyped": SH | {"readable": [f"{tmp_path} "], "hidden": []},
        "patterned": SH,
    }
    found = findings(cluster.node(workers=workers, node={"hidden": [f"{tmp_path}/*.env"]}))
    assert results(found, *(f"back end {name}" for name in workers)) == ["ok", "warn", "warn"]
    assert f"`readable` names '{tmp_path} '" in found["back end mistyped"]["text"]
    assert "*.env', which does not exist: a path" in found["back end patterned"]["text"]


@pytest.mark.parametrize(
    ("script", "programs"),
    [
        ("A='b c' npm ci && npm test 2>&1 | tee log; make &&\n  ~/bin/x", ["npm", "npm", "tee", "make", "/h/bin/x"]),
        ("# it's first\nuv sync \\\n  --frozen\n\npytest -k 'a; b'", ["uv", "pytest"]),
        ("ruff check; . .venv/bin/activate && pytest", ["ruff"]),
        ("PATH=./bin:$PATH tool", []),
        ("yarn || npm ci", []),
        ("if [ -f x ]; then tool; fi", []),
        ("$RUNNER test", []),
        ("f() { :; }; f", []),
        ("cat <<E\nwords\nE", []),
        ("echo $(a; b) && c", []),
    ],
)
def test_only_programs_that_a_script_is_sure_to_need_are_looked_for(script, programs):
    assert [words[0] for words in commands_in(script, {"HOME": "/h"})] == programs
