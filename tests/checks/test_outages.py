"""Checks and branches when a node is killed or away."""

import asyncio
import os

from tests.checks.parts import acceptance, await_start, coder, gated_profile, statuses
from tests.cluster import until_task


async def test_a_peer_holds_a_task_for_an_absent_origin_and_a_cut_off_check_is_not_run_again(cluster, repo, tmp_path):
    os.mkfifo(hold := tmp_path / "hold")
    worker = coder(persistent=True, readable=[str(hold)])
    profiles = acceptance({"name": "unit", "command": ["sh check.sh"]}, gated_profile("gated", tmp_path / "cache"))
    a, b = cluster.mesh(a={"task_acceptance": profiles}, b={"workers": {"coder": worker, "gated": coder("gated")}})
    async with a.client() as owner, b.client() as on_peer:
        cut_off = await owner.send("gated@b", "true", **repo.worktree)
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
