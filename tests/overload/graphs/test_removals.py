"""The tasks of a removed user or peer are ended in bounded steps."""

import itertools

from tests.app.in_process import serving
from tests.cluster import until_linked
from tests.overload.graphs.parts import (
    WORKERS,
    BusyClock,
    Meter,
    all_ended,
    committed,
    gate,
    has,
    many,
    plan,
    started,
    states,
)
from tests.tasks.scripts import FAIL, HANG


async def test_nothing_of_a_removed_user_starts_while_their_tasks_are_being_stopped(here, node):
    core, owner = here
    async with node.client(await owner.add_user("ada")) as ada:
        await ada.send_plan(plan(many(300, prompt="held")))
    await committed(core, lambda: states(core).get("running") == 16)
    meter = Meter(core)
    await owner.remove_user("ada")
    gate["open"].set()
    assert (await owner.run("w", "x")).state == "completed"
    await all_ended(core)
    assert len(started) == 17 and states(core)["cancelled"] >= 284 and max(meter.commits) < 100


async def test_a_removed_peers_tasks_end_in_small_commits_as_sent_or_not(cluster):
    a, b = cluster.mesh(a={}, b={"workers": {"py": WORKERS["py"]}})
    a.kill()
    async with serving(a, BusyClock()) as (core, covey):
        await covey.send_plan(plan(many(110, "sent", worker="py@b", prompt=HANG), "sent"))
        await committed(core, lambda: not has(core, "outbox"))
        b.kill()
        await until_linked(covey, "b", connected=False)
        await covey.send_plan(plan(many(300, worker="py@b", prompt=FAIL)))
        meter = Meter(core)
        await covey.remove_peer("b")
        await all_ended(core)
        assert states(core) == {"interrupted": 110, "not_run": 300}
        assert not has(core, "outbox") and max(meter.commits) < 200


async def test_a_peer_with_a_new_epoch_is_asked_about_each_task_in_small_commits(cluster):
    a, b = cluster.mesh(a={}, b={"workers": {"py": WORKERS["py"]}})
    a.kill()
    async with serving(a, BusyClock()) as (core, covey):
        await covey.send_plan(plan(many(300, worker="py@b", prompt=HANG)))
        await committed(core, lambda: not has(core, "outbox"))
        await core.store.write(lambda tx: tx.run("UPDATE sent SET epoch = 'an earlier one'"))
        asked = []
        core.store.before_commit.append(
            lambda tx: asked.append(set(tx.column("SELECT task FROM outbox WHERE kind = 'inquiry'")))
        )
        await b.restart()
        await committed(core, lambda: len(set().union(*asked)) >= 296)
        assert max(len(now - before) for before, now in itertools.pairwise(asked)) <= 5
