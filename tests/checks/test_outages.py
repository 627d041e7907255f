"""Checks and branches when a node is killed or away."""

import asyncio
import os
import signal

from tests.checks.parts import acceptance, await_start, coder, gated_profile, let_pass, statuses, until_label
from tests.cluster import until_task


async def test_a_peer_holds_a_task_for_an_absent_origin_and_a_cut_off_check_waits_for_a_retry(cluster, repo, tmp_path):
    os.mkfifo(hold := tmp_path / "hold")
    worker = coder(persistent=True, readable=[str(hold)])
    profiles = acceptance({"name": "unit", "command": ["sh check.sh"]}, gated_profile("gated", tmp_path / "cache"))
    a, b = cluster.mesh(a={"task_acceptance": profiles}, b={"workers": {"coder": worker, "gated": coder("gated")}})
    async with a.client() as owner, b.client() as on_peer:
        cut_off = await owner.send("gated@b", "echo ran >> runs", **repo.worktree)
        await asyncio.to_thread(await_start, tmp_path / "cache")
        task = await owner.send(
            "coder@b", f"echo started; read _ < {hold}\necho good > answer", timeout_s=600, **repo.worktree
        )
        await until_task(owner, task.task_id, lambda task: task.report)
        a.kill()
        await asyncio.to_thread(hold.write_text, "\n")
        # The worker takes one task at a time, so it has let go of the other.
        assert (await on_peer.run("coder", "true")).outcome == "completed"
        await b.restart()
        await a.restart()

        task, cut_off = await owner.wait(task.task_id), await owner.wait(cut_off.task_id)
        assert await statuses(owner, task) == [("rejected", "exit_status"), ("accepted", "")]
        assert (task.verification.label, repo.read(task, "answer")) == ("verified", "good")
        assert (cut_off.state, cut_off.verification.label) == ("interrupted", "evidence_unavailable")
        assert await statuses(owner, cut_off) == [("interrupted", "restart")]
        assert not list((a.home / "checks/copies").iterdir())

        await owner.retry(cut_off.task_id)
        await asyncio.to_thread(await_start, tmp_path / "cache")
        await asyncio.to_thread(let_pass, tmp_path / "cache")
        retried = await owner.wait(cut_off.task_id)
        assert (retried.attempt, retried.verification.label, repo.read(retried, "runs")) == (2, "verified", "ran")


async def test_a_stop_lets_a_check_finish_or_puts_it_back_and_a_retry_repeats_the_check_alone(cluster, repo, tmp_path):
    profiles = acceptance(gated_profile("gated", cache := tmp_path / "cache"))
    node = cluster.node(workers={"gated": coder("gated")}, task_acceptance=profiles)
    async with node.client() as owner:
        first = await owner.send("gated", "echo first >> runs", **repo.worktree)
        await asyncio.to_thread(await_start, cache)
        second = await until_label(owner, await owner.send("gated", "echo second >> runs", **repo.worktree), "pending")
        stopping = asyncio.create_task(asyncio.to_thread(node.kill, signal.SIGTERM))
        while "running checks" not in node.log():
            await asyncio.sleep(0.01)
        await asyncio.to_thread(let_pass, cache)
        await stopping

        await node.restart()
        await asyncio.to_thread(await_start, cache)
        assert await statuses(owner, first) == [("accepted", "")]
        await owner.configure({"node.shutdown_grace_s": 0})
        await asyncio.to_thread(node.kill, signal.SIGTERM)
        await node.restart()
        await asyncio.to_thread(await_start, cache)
        await node.restart()
        assert (await owner.wait(second.task_id)).state == "interrupted"

        await owner.retry(second.task_id)
        await asyncio.to_thread(await_start, cache)
        await asyncio.to_thread(let_pass, cache)
        second = await owner.wait(second.task_id)
        assert await statuses(owner, second) == [
            ("interrupted", "shutdown"),
            ("interrupted", "restart"),
            ("accepted", ""),
        ]
        assert (second.verification.label, repo.read(second, "runs")) == ("verified", "second")


async def test_an_answer_on_a_peer_stays_with_its_profile_when_that_covers_other_roles(cluster, repo, tmp_path):
    gated = gated_profile("gated", cache := tmp_path / "cache")
    a, _ = cluster.mesh(a={"task_acceptance": acceptance(gated)}, b={"workers": {"gated": coder("gated")}})
    async with a.client() as owner:
        task = await owner.send("gated@b", "echo ran >> runs", **repo.worktree)
        await asyncio.to_thread(await_start, cache)
        await owner.cancel(task.task_id)
        await owner.wait(task.task_id)
        await owner.configure({"task_acceptance.profiles": [gated | {"roles": ["other"], "command": ["true"]}]})

        for again in (owner.retry, owner.checks.recheck):
            await again(task.task_id)
            task = await owner.wait(task.task_id)
            assert (task.outcome, task.verification.label, repo.read(task, "runs")) == ("completed", "verified", "ran")


async def test_a_check_does_not_time_out_while_its_node_is_paused(cluster, repo, tmp_path):
    profiles = acceptance(gated_profile("gated", cache := tmp_path / "cache", timeout_secs=3, attempts=1))
    node = cluster.node(workers={"gated": coder("gated")}, task_acceptance=profiles)
    async with node.client() as owner:
        task = await owner.send("gated", "touch new", **repo.worktree)
        await asyncio.to_thread(await_start, cache)
        os.kill(node.process.pid, signal.SIGSTOP)
        await asyncio.to_thread(let_pass, cache)
        await asyncio.sleep(3.1)
        os.kill(node.process.pid, signal.SIGCONT)
        assert (await owner.wait(task.task_id)).verification.label == "verified"


async def test_after_a_restore_a_verdict_is_sent_again_and_no_check_runs_for_an_ended_task(cluster, repo, tmp_path):
    profiles = acceptance(gated_profile("gated", cache := tmp_path / "cache"))
    workers = {"gated": coder("gated")}
    a, b = cluster.mesh(a={"workers": workers, "task_acceptance": profiles}, b={"workers": workers})
    async with a.client() as owner:
        remote = await owner.send("gated@b", "touch remote", **repo.worktree)
        await asyncio.to_thread(await_start, cache)
        b.kill()
        await asyncio.to_thread(let_pass, cache)
        await until_label(owner, remote, "verified")
        running = await owner.send("gated@a", "touch running", **repo.worktree)
        await asyncio.to_thread(await_start, cache)
        waiting = await until_label(owner, await owner.send("gated@a", "touch waiting", **repo.worktree), "pending")
        assert a.covey("backup", str(tmp_path / "copy")).returncode == 0
        a.kill()
        restoring = a.covey("restore", str(tmp_path / "copy"), "--replace")
        assert restoring.returncode == 0, restoring.stderr
        await a.restart()
        await b.restart()

        remote = await owner.wait(remote.task_id)
        assert (remote.outcome, remote.verification.label) == ("completed", "verified")
        for task in (running, waiting):
            task = await owner.get(task.task_id)
            assert (task.state, task.verification.label) == ("interrupted", "evidence_unavailable")
            assert await statuses(owner, task) == [("interrupted", "interrupted")]
