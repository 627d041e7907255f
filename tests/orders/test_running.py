import asyncio
import io

import pytest

from covey.errors import AlreadyExists, InvalidArgument, LimitExceeded, NotFound, WaitTimeout, WrongState
from tests.cluster import SH, python_worker, until_task
from tests.orders.kit import HOLD, held, new_worker, order, run, step


def story(ended):
    return [(each.cycle, each.attempt, each.step, each.status) for each in ended.history]


async def fetched(covey, ended, **which):
    await covey.orders.download(ended.id, into := io.BytesIO(), **which)
    return into.getvalue().decode()


async def test_a_run_is_a_watched_task_that_repeats_its_procedure(covey, worker, workspace):
    text = order('echo "$TASK_ID $TASK_ARTIFACT_DIR $COVEY_CREDENTIAL" >> n.txt', cycle=2, outputs=["n.txt"])
    ended = await run(covey, text, worker)
    assert (ended.status, ended.started_by, ended.cycle, ended.outputs[0].state) == ("done", "owner@a", 2, "written")
    assert await fetched(covey, ended, output="n.txt") == f"{ended.task_id} {workspace}/outputs \n" * 2
    task = await covey.get(ended.task_id)
    assert (task.kind, task.user, task.outcome) == ("order", "owner@a", "completed")
    assert (await covey.watchers.get(task.task_id)).closed_by == "result"


async def test_a_shell_worker_never_runs_the_text_of_a_step(covey, worker, workspace):
    ended = await run(covey, order(step("echo x >> n", prompt="Look.\n  touch ran\u2028touch ran")), worker)
    assert ended.status == "done" and (workspace / "n").read_text() == "x\n" and not (workspace / "ran").exists()


async def test_stop_retries_the_whole_procedure_and_continue_passes_over(covey, worker):
    # The second step's check passes only in its third try.
    steps = step("false", on_failure="continue"), step("echo >> n", check="test $(wc -l < n) = 3"), "true"
    ended = await run(covey, order(*steps, cycle=2, retry=1), worker, commands_only=True)
    assert story(ended) == [
        *((1, 1, 1, "failed"), (1, 1, 2, "failed"), (1, 2, 1, "failed"), (1, 2, 2, "failed")),
        *((2, 1, 1, "failed"), (2, 1, 2, "passed"), (2, 1, 3, "passed"), (0, 0, 0, "passed")),
    ]
    assert (ended.status, ended.failed_cycles, ended.failed_steps) == ("done", 1, 5)
    assert ended.history[1].reason == "check exited with status 1"
    assert await fetched(covey, ended, step_number=7) == (
        "== Step 3: Work (cycle 2 of 2, attempt 1)\n$ true\n[exited with status 0]\n[passed]\n\n"
    )


async def test_with_no_cycles_only_final_verification_runs_and_its_failure_fails_the_task(covey, worker):
    ended = await run(covey, order("true", cycle=0, verify="test -d outputs && echo no >&2 && exit 3"), worker)
    assert (story(ended), ended.status, ended.reason_code) == ([(0, 0, 0, "failed")], "failed", "verification_failed")
    assert "\nno\n[exited with status 3]" in await fetched(covey, ended)
    assert (await covey.get(ended.task_id)).outcome == "failed"
    with pytest.raises(WrongState, match="is a run of a work order"):
        await covey.retry(ended.task_id)


async def test_only_a_plain_file_that_this_run_wrote_counts(covey, worker, workspace, tmp_path):
    (tmp_path / "elsewhere").write_text("not an output")
    first = await run(covey, order("echo 1 > old; echo 1 > same", outputs=["old", "same"]), worker, commands_only=True)
    command = f"echo 1 > same; ln -s {tmp_path}/elsewhere link; mkdir folder; touch ./top"
    ended = await run(covey, order(command, outputs=["old", "same", "link", "folder", "top"]), worker)
    assert (first.status, ended.status, ended.reason_code) == ("done", "failed", "output_missing")
    assert [each.state for each in ended.outputs] == ["stale", "written", "missing", "missing", "missing"]
    (workspace / "outputs/old").unlink()
    (workspace / "outputs/old").symlink_to(tmp_path / "elsewhere")
    for of, output in ((first, "old"), (ended, "link"), (ended, "../elsewhere")):
        with pytest.raises(NotFound):
            await fetched(covey, of, output=output)


async def test_a_stop_ends_the_cycles_and_final_verification_still_decides(covey, worker, workspace):
    added = await covey.orders.add(order("touch n", HOLD, cycle=9, retry=9, outputs=["n"]), worker, commands_only=True)
    running = await held(covey, added.id, 2)
    assert (running.status, running.cycle, running.step_name) == ("running", 1, "Work") and running.duration_s > 0
    with pytest.raises(WrongState, match="is running"):
        await covey.orders.delete(added.id)
    with pytest.raises(WaitTimeout, match="still running"):
        await covey.orders.wait(running.id, timeout_s=0.01)
    await covey.orders.stop(running.id)
    ended = await covey.orders.wait(running.id)
    assert story(ended) == [(1, 1, 1, "passed"), (1, 1, 2, "stopped"), (0, 0, 0, "passed")]
    assert (ended.status, ended.stopped_by) == ("done", "owner@a")

    await covey.orders.delete(added.id)
    assert not (await covey.orders.list(id=added.id)).orders
    assert await covey.orders.get_run(ended.id) == ended and HOLD in await fetched(covey, ended)
    assert (workspace / "outputs/n").exists()


async def test_a_start_is_idempotent_and_one_past_a_limit_is_refused_not_queued(covey, worker, tmp_path):
    added, other = [await covey.orders.add(order(HOLD), name, commands_only=True) for name in (worker, "sh")]
    first, again = await asyncio.gather(*(covey.orders.start(added.id, key="once") for _ in range(2)))
    assert first.id == again.id == "once@a"
    with pytest.raises(AlreadyExists):
        await covey.orders.start(other.id, key="once")
    with pytest.raises(WrongState, match="runs one order at a time, and is running once@a"):
        await covey.orders.start(added.id)
    await covey.cancel(first.task_id)
    ended = await covey.orders.wait(first.id)
    assert (ended.status, ended.reason_code) == ("failed", "cancelled")
    assert (await covey.orders.start(added.id, key="once")).status == "failed"
    assert len((await covey.orders.runs(worker=worker)).runs) == 1


async def test_commands_only_refuses_a_step_without_a_command(covey, worker):
    text = order("true", step())
    with pytest.raises(InvalidArgument, match="line 19: Step 2 has no `execute`"):
        await covey.orders.add(text, worker, commands_only=True)
    with pytest.raises(InvalidArgument, match="Step 2 has no `execute`"):
        await covey.orders.start((await covey.orders.add(text, worker)).id, commands_only=True)


async def test_a_run_waits_for_a_busy_worker_and_can_be_stopped_meanwhile(covey, worker):
    busy = await covey.send(worker, HOLD)
    await until_task(covey, busy.task_id, "running")
    started = await covey.orders.start((await covey.orders.add(order(HOLD), worker)).id)
    await covey.orders.stop(started.id)
    await covey.cancel(busy.task_id)
    assert story(await covey.orders.wait(started.id)) == [(0, 0, 0, "passed")]


async def test_each_turn_has_its_own_time_limit_and_the_command_still_runs(covey, workspace):
    slow = await new_worker(covey, workspace, command=["sleep", "600"], timeout_s=0.1)
    ended = await run(covey, order("echo x >> n", step(on_failure="continue"), "echo y >> n"), slow)
    assert [each.reason for each in ended.history] == ["", "the worker's turn passed its time limit of 0.1 s", "", ""]
    assert (ended.status, (workspace / "n").read_text()) == ("done", "x\ny\n")


async def test_work_that_a_step_hands_out_does_not_run_the_procedure_again(covey, workspace):
    sender = await new_worker(covey, workspace, **python_worker("orders.kit:hand_out"), command=[])
    ended = await run(covey, order("echo x >> n"), sender)
    await covey.cancel("handed-out")
    await until_task(covey, ended.task_id, lambda task: task.attention)
    await covey.waive("handed-out")
    task = await covey.wait(ended.task_id)
    assert (ended.status, task.outcome, (workspace / "n").read_text()) == (
        "done",
        "completed",
        "x\n",
    ) and task.turns > 1
    (waiver,) = (await covey.audit.list(action="requirement.waived")).entries
    assert (waiver.actor, waiver.subject, waiver.details["parent"]) == ("owner@a", "handed-out", task.task_id)


async def test_a_node_runs_five_orders_and_a_restart_fails_them_and_repeats_no_step(cluster, workspace):
    names = [f"w{number}" for number in range(6)]
    node = cluster.node(workers={name: SH | {"workspace": str(workspace)} for name in names})
    async with node.client() as covey:
        text = order("echo x >> n", HOLD, retry=3)
        *five, sixth = [(await covey.orders.add(text, name, commands_only=True)).id for name in names]
        busy = await covey.send("w0", HOLD)
        await until_task(covey, busy.task_id, "running")
        runs = [await covey.orders.start(five[0]), *await asyncio.gather(*(held(covey, each, 2) for each in five[1:]))]
        with pytest.raises(LimitExceeded, match="is running 5 orders"):
            await covey.orders.start(sixth)
        await node.restart()
        ended = [await covey.orders.get_run(each.id) for each in runs]
        assert {(each.status, each.reason_code) for each in ended} == {("failed", "interrupted")}
        assert story(ended[1]) == [(1, 1, 1, "passed"), (1, 1, 2, "interrupted")]
        assert (await covey.get(ended[1].task_id)).state == "interrupted"

        await covey.configure({"orders.command_timeout_s": 0.1})
        late = await run(covey, order(HOLD, verify=HOLD), "w0", commands_only=True)
        assert late.history[0].reason.startswith("execute passed its time limit of 0.1 s")
        assert (late.reason_code, (workspace / "n").read_text()) == ("verification_failed", "x\n" * 4)


@pytest.mark.system
async def test_the_commands_of_a_python_worker_run_in_a_sandbox(covey, mesh, workspace):
    boxed = await new_worker(covey, workspace, **python_worker("echo"), command=[], sandbox="strict")
    ended = await run(covey, order(verify=f"touch inside && test ! -e {mesh[0].home}/covey.toml"), boxed)
    assert ended.status == "done" and (workspace / "inside").exists()
