"""A kill of the origin while work that is to land is still in its own check."""

import asyncio

from tests.checks.parts import acceptance, await_start, coder, gated_profile, let_pass, statuses
from tests.landing.kit import App, states


async def test_a_check_that_a_kill_cuts_off_runs_once_more_but_not_for_ever(cluster, tmp_path):
    app, cache = App(tmp_path / "app"), tmp_path / "cache"
    profiles = acceptance(gated_profile("gated", cache))
    a, _ = cluster.mesh(a={"task_acceptance": profiles}, b={"workers": {"gated": coder("gated")}})
    async with a.client() as owner:

        async def checked_again_after_a_kill(name):
            task = await owner.send("gated@b", f"echo ran >> {name}", task_id=name, land=True, **app.worktree)
            await asyncio.to_thread(await_start, cache)
            await a.restart()
            await asyncio.to_thread(await_start, cache)
            return task

        await checked_again_after_a_kill("once")
        await asyncio.to_thread(let_pass, cache)
        assert states(await owner.landings.wait(["once"])) == {"once": "landed"}

        twice = await checked_again_after_a_kill("twice")
        await a.restart()
        assert states(await owner.landings.wait(["twice"])) == {"twice": "left_out"}
        assert (await statuses(owner, twice))[-1] == ("interrupted", "restart")
    assert app.files() == {"once"} and app.git("show", "main:once") == "ran"
