"""A kill of the origin while work that is to land is still in its own check."""

import asyncio

from tests.checks.parts import acceptance, await_start, coder, gated_profile, let_pass, statuses
from tests.landing.kit import App, states


async def test_a_check_that_kills_cut_off_runs_again_but_not_for_ever(cluster, tmp_path):
    app, cache = App(tmp_path / "app"), tmp_path / "cache"
    profiles = acceptance(gated_profile("gated", cache))
    a, _ = cluster.mesh(a={"task_acceptance": profiles}, b={"workers": {"gated": coder("gated")}})
    async with a.client() as owner:

        async def killed(name, times, **options):
            prompt = f"case $COVEY_TASK_ID in *.2) exit 1;; esac; echo ran >> {name}"
            task = await owner.send("gated@b", prompt, task_id=name, land=True, **options, **app.worktree)
            for _ in range(times):
                await asyncio.to_thread(await_start, cache)
                await a.restart()
            return task

        await killed("twice", 2, best_of=2)
        await asyncio.to_thread(await_start, cache)
        await asyncio.to_thread(let_pass, cache)
        assert states(await owner.landings.wait(["twice"])) == {"twice": "landed"}

        always = await killed("always", 5)
        assert states(await owner.landings.wait(["always"])) == {"always": "left_out"}
        assert (await statuses(owner, always))[-1] == ("interrupted", "restart")
    assert app.files() == {"twice"} and app.git("show", "main:twice") == "ran"
