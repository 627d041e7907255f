"""Workers on one node: order, sessions, limits, and what a turn's process gets and leaves."""

import asyncio

import psutil
import pytest

from covey.ids import new_id
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.app.kit import Gate, Runs, until_held
from tests.cluster import SH, python_worker, turn_processes

needs_bubblewrap = pytest.mark.skipif(bubblewrap_fault() is not None, reason="needs bubblewrap")
COUNT = 'echo x >> "$COVEY_SESSION_DIR/turns"; wc -l < "$COVEY_SESSION_DIR/turns"'


@pytest.fixture(scope="module")
def node(shared_cluster):
    account = shared_cluster.folder / "account"
    for folder in (".ssh", "cache"):
        (account / folder).mkdir(parents=True)
    (account / ".ssh/key").write_text("secret")
    (account / "notes").write_text("open\n")
    workers = {
        "sh": SH,
        "kept": SH,
        "finite": SH | {"persistent": False, "concurrency": 20},
        "wordy": SH | {"empty_ok": False},
        "env": SH | {"command": ["env"], "env": {"GIVEN": "1"}, "pass_env": ["PASSED"]},
        "missing": SH | {"command": ["no-such-program"]},
        "boxed": SH | {"sandbox": "auto", "readable": [str(account)], "writable": [str(account / "cache")]},
        "script": python_worker("script"),
        "serial": python_worker("script", persistent=True),
    }
    return shared_cluster.node(workers=workers, env={"HOME": str(account), "PASSED": "2", "API_KEY": "secret"})


@pytest.fixture
async def owner(node):
    async with node.client() as owner:
        yield owner


def running(marker):
    return [process for process in psutil.process_iter(["cmdline"]) if marker in (process.info["cmdline"] or ())]


def stubborn(marker):
    """Starts a process that ignores SIGTERM, leaves its group and loses its parent. Returns once it is up."""
    return f"""(setsid sh -c 'trap "" TERM; echo up; exec >&- 2>&-; while :; do sleep 9; done' {marker} &) | head -1"""


async def test_a_persistent_worker_takes_one_task_at_a_time_in_arrival_order(node, owner, tmp_path):
    gate, runs = Gate(tmp_path), Runs(tmp_path)
    await owner.send("sh", f"{gate.wait}; {runs.note}", task_id="active")
    await until_held(owner, "active")
    async with node.client(await owner.add_user("alice")) as alice:
        senders = {f"queued-{n}": client for n, client in enumerate([owner, owner, alice, owner, alice, alice])}
        for task_id, client in senders.items():
            await client.send("sh", runs.note, task_id=task_id)
        assert ((await owner.get("active")).state, runs.order()) == ("running", [])
        gate.open()
        await alice.wait("queued-5")
    assert runs.order() == ["active", *senders]


async def test_a_sleeping_worker_has_no_process(node, owner):
    await owner.run("sh", "sleep 600 & echo left")
    assert turn_processes(node.process.pid) == []
    assert {worker.state for worker in await owner.workers()} == {"asleep"}


async def test_a_finite_worker_has_a_fresh_session_for_each_task_and_a_follow_up_continues_one(owner):
    first, second = await owner.run("finite", COUNT), await owner.run("finite", COUNT)
    follow_up = await owner.wait((await owner.follow_up(first.task_id, COUNT)).task_id)
    assert [int(task.report) for task in (first, second, follow_up)] == [1, 1, 2]


async def test_eight_process_backed_turns_run_at_once_and_others_pass_them(owner, tmp_path):
    gate = Gate(tmp_path)
    ids = [(await owner.send("finite", gate.wait)).task_id for _ in range(10)]
    await asyncio.gather(*(until_held(owner, task_id) for task_id in ids[:8]))
    assert (await owner.run("script", "return 'no process'")).state == "completed"
    assert [(await owner.get(task_id)).state for task_id in ids] == ["running"] * 8 + ["queued"] * 2
    gate.open(10)
    assert {(await owner.wait(task_id)).state for task_id in ids} == {"completed"}


async def test_a_turn_past_its_limit_keeps_its_output_and_queue_time_does_not_count(owner):
    slow = await owner.send("serial", "await turn.write('held\\n')\nawait asyncio.Event().wait()", timeout_s=0.4)
    behind = await owner.run("serial", "return 'done'", timeout_s=0.2)
    slow = await owner.get(slow.task_id)
    assert (slow.state, slow.cancel_cause, slow.report) == ("timed_out", "deadline", "held\n")
    assert behind.state == "completed"
    assert (await owner.settings())["tasks"]["timeout_s"] == 30 * 60


@pytest.mark.parametrize(
    ("worker", "prompt", "state", "outcome", "code", "said"),
    [
        ("sh", "echo half; echo why >&2; exit 3", "failed", "failed", "exit_status", "status 3: why"),
        ("sh", "true", "completed", "completed", "", ""),
        ("sh", r"printf '\377'", "completed", "completed", "", ""),
        ("wordy", "true", "completed", "no_result", "no_result", "answered nothing"),
        ("missing", "x", "failed", "failed", "cannot_start", "no-such-program"),
        ("script", "raise ValueError('bad')", "failed", "failed", "worker_error", "ValueError: bad"),
        ("script", "raise SystemExit(1)", "failed", "failed", "worker_error", "SystemExit"),
        ("script", "return 7", "failed", "failed", "worker_error", "not a string"),
    ],
)
async def test_how_a_turn_ends_decides_state_outcome_and_reason(owner, worker, prompt, state, outcome, code, said):
    task = await owner.run(worker, prompt)
    assert (task.state, task.outcome, task.reason_code) == (state, outcome, code)
    assert said in task.reason


async def test_a_workers_environment_holds_only_what_toolchains_need_and_its_settings_pass(owner):
    task = await owner.run("env", "x")
    env = dict(line.split("=", 1) for line in task.report.splitlines())
    assert {"PATH", "HOME", "GIVEN", "PASSED"} <= env.keys()
    assert not {"API_KEY", "PYTEST_CURRENT_TEST", "PYTEST_VERSION", "GRPC_VERBOSITY"} & env.keys()
    assert (env["COVEY_TASK_ID"], env["COVEY_USER"], env["PASSED"]) == (task.task_id, "owner@a", "2")


@needs_bubblewrap
async def test_a_sandboxed_turn_writes_only_its_own_places_and_cannot_read_credentials(node, owner):
    script = f"""
    for at in . "$COVEY_SESSION_DIR" /tmp ~/cache ~ {node.home} /var/tmp; do touch "$at/x" && echo y || echo n; done
    cat ~/notes ~/.ssh/key {node.home}/owner.token; true"""
    assert (await owner.run("boxed", script)).report.split() == [*"yyyynnn", "open"]


@pytest.mark.parametrize("worker", ["sh", pytest.param("boxed", marks=needs_bubblewrap)])
async def test_no_process_outlives_a_turn_that_ends_by_itself(owner, worker):
    marker = new_id()
    assert (await owner.run(worker, stubborn(marker))).report == "up\n"
    assert running(marker) == []


async def test_after_kill_9_no_process_lives_on_beside_the_next_turn_and_the_session_is_kept(node, owner):
    marker = new_id()
    assert int((await owner.run("kept", COUNT)).report) == 1
    for worker in ("kept", "boxed"):
        await until_held(owner, (await owner.send(worker, f"{stubborn(marker)}; echo held; sleep 600")).task_id)
    assert len(running(marker)) >= 2
    await node.restart()
    assert int((await owner.run("kept", COUNT)).report) == 2
    assert running(marker) == []


async def test_without_bubblewrap_strict_refuses_and_auto_runs_and_the_log_says_so(cluster, tmp_path):
    workers = {mode: {"command": ["/bin/sh"], "sandbox": mode} for mode in ("strict", "auto", "off")}
    node = cluster.node(workers=workers, env={"PATH": str(tmp_path)})
    async with node.client() as owner:
        assert (await owner.run("strict", "echo ran")).reason_code == "no_sandbox"
        assert (await owner.run("auto", "echo ran")).report == "ran\n"
    assert "Worker strict runs not at all" in node.log()
    assert (
        "Worker off runs with NO sandbox: it can do all that this account can. It may be used by owner@a" in node.log()
    )
