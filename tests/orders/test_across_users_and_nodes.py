import asyncio
import io

import pytest

from covey.errors import NotFound, PermissionDenied, UnknownWorker
from tests.agents.acp.test_approvals import asking
from tests.cluster import until
from tests.orders.kit import HOLD, archive, held, new_worker, order, run


async def test_only_an_admin_adds_and_deletes(covey, mesh, users, tmp_path):
    added = await covey.orders.add(order(), "sh")
    async with mesh[0].client(users["ann"]) as ann, mesh[0].client(users["root"]) as root:
        for worker in ("sh", "sh@b"):
            with pytest.raises(PermissionDenied, match="only an admin"):
                await ann.orders.add(order(), worker)
        with pytest.raises(PermissionDenied):
            await ann.orders.delete(added.id)
        await root.orders.delete(added.id)
    (file := tmp_path / "Task.md").write_text(order())
    in_a_turn = await covey.run("sh@a", f"covey order add {file} --worker sh")
    assert "permission_denied" in in_a_turn.reason


async def test_a_peers_admins_manage_orders_only_where_that_peer_is_named(covey, mesh, users):
    here = await covey.orders.add(order(), "sh")
    async with mesh[1].client() as owner_of_b, mesh[0].client(users["root"]) as root:
        with pytest.raises(PermissionDenied, match="the admins of b may not add orders on a"):
            await owner_of_b.orders.add(order(), "sh@a")
        with pytest.raises(PermissionDenied, match="the admins of b may not delete orders on a"):
            await owner_of_b.orders.delete(here.id)
        there = await root.orders.add(order(), "sh@b")
        await covey.orders.delete(there.id)
        entries = (await owner_of_b.audit.list(subject=there.id)).entries
    assert [(each.action, each.actor, each.details["via"]) for each in entries] == [
        *(("order.deleted", "owner@a", "a"), ("order.added", "root", "a")),
    ]


async def test_a_user_of_the_worker_sees_and_stops_anothers_run_but_not_its_session(covey, mesh, users, workspace):
    worker = await new_worker(covey, workspace, command=["echo", "private words"])
    added = await covey.orders.add(order(HOLD), worker)
    async with mesh[0].client(users["ann"]) as ann, mesh[1].client(users["bob"]) as bob:
        running = await held(ann, added.id)
        assert [each.started_by for each in (await bob.orders.runs(worker=worker, status="running")).runs] == ["ann"]
        await bob.orders.stop(running.id)
        ended = await bob.orders.wait(running.id)
        await bob.orders.download(ended.id, log := io.BytesIO())
        assert b"private words" not in log.getvalue() and "private words" in await ann.output(ended.task_id)
        for call in (bob.get, bob.output, bob.cancel):
            with pytest.raises(NotFound):
                await call(ended.task_id)
    stopped, started = (await covey.audit.list(subject=ended.id)).entries
    assert (started.action, started.actor, stopped.action, stopped.actor) == (
        "run.started",
        "ann",
        "run.stopped",
        "bob",
    )
    assert (stopped.details["started_by"], stopped.details["stopped_by"], ended.stopped_by) == ("ann", "bob", "bob")


async def test_the_orders_of_a_worker_that_one_may_not_use_do_not_exist(covey, mesh, users):
    added = await covey.orders.add(order(), "ann-only@b", commands_only=True)
    async with mesh[0].client(users["ann"]) as ann, mesh[0].client(users["bob"]) as bob:
        ended = await ann.orders.wait((await ann.orders.start(added.id)).id)
        assert (await ann.wait(ended.task_id)).user == "ann" and "The run is done" in await ann.output(ended.task_id)
        assert not (await bob.orders.list(worker="ann-only")).orders and not (await bob.orders.runs(id=added.id)).runs
        for call in (
            lambda: bob.get(ended.task_id),
            lambda: bob.orders.get(added.id),
            lambda: bob.orders.start(added.id),
            lambda: bob.orders.get_run(ended.id),
            lambda: bob.orders.stop(ended.id),
            lambda: bob.orders.download(ended.id, io.BytesIO()),
        ):
            with pytest.raises(NotFound):
                await call()
    with pytest.raises(PermissionDenied, match="may not use"):
        await covey.orders.start(added.id)


async def test_a_worker_has_one_workspace_whoever_starts(covey, mesh, users):
    await run(covey, order("echo left > by-the-owner"), "sh", commands_only=True)
    added = await covey.orders.add(order(verify="grep left by-the-owner", cycle=0), "sh")
    async with mesh[1].client(users["ann"]) as ann:
        assert (await ann.orders.wait((await ann.orders.start(added.id)).id)).status == "done"


async def test_labels_add_and_start_an_order_on_many_nodes(covey, mesh, tmp_path):
    text, materials = order(verify="test -f materials/kit", cycle=0), archive(tmp_path / "m.zip", {"kit": ""})
    added = await covey.orders.add_to_fleet(text, "sh", {"fleet": "all"}, materials=materials, key="fleet")
    assert [each.order.id for each in added.answers] == ["fleet@a", "fleet@b"]
    for labels, nodes in (({"fleet": "all"}, "ab"), ({"zone": "b"}, "b")):
        started = await covey.orders.start_on_fleet("fleet", labels)
        ended = [await covey.orders.wait(each.run.id) for each in started.answers]
        assert [(each.node, each.status) for each in ended] == [(node, "done") for node in nodes]
    with pytest.raises(UnknownWorker):
        await covey.orders.start_on_fleet("fleet", {"zone": "c"})
    async with mesh[1].client() as owner_of_b:
        partly = await owner_of_b.orders.add_to_fleet(text, "sh", {"fleet": "all"})
    assert [each.refusal.code for each in partly.answers] == ["permission_denied", ""]


async def test_orders_and_runs_are_filtered_and_paged_over_all_nodes(covey):
    orders, runs = [], []
    for number, worker in enumerate(("sh@a", "sh@b", "sh@a")):
        text = order(title=f"Größe {number}%", cycle=0, verify=f"exit {number}")
        orders.insert(0, (await covey.orders.add(text, worker, file_name=f"Size_{number}.md")).id)
        runs.insert(0, (await covey.orders.wait((await covey.orders.start(orders[0])).id)).id)

    async def paged(listing, field, **filters):
        found, token = [], ""
        while (page := await listing(page_size=1, page_token=token, **filters)).next_page_token:
            found, token = [*found, *getattr(page, field)], page.next_page_token
        return [each.id for each in (*found, *getattr(page, field))]

    for filters, wanted in (
        ({"title": "GRÖSSE"}, orders),
        ({"title": "größe", "worker": "sh@b"}, orders[1:2]),
        ({"file_name": "size_2"}, orders[:1]),
        ({"file_name": "size%"}, []),
        ({"id": orders[2]}, orders[2:]),
    ):
        assert await paged(covey.orders.list, "orders", **filters) == wanted
    for filters, wanted in (
        ({"started_by": "owner@a"}, runs),
        ({"started_by": "ann"}, []),
        ({"status": "failed"}, runs[:2]),
        ({"worker": "sh@a"}, runs[::2]),
        ({"id": runs[1]}, runs[1:2]),
        ({"id": orders[0]}, runs[:1]),
    ):
        assert await paged(covey.orders.runs, "runs", name="größe", **filters) == wanted


async def test_a_list_that_names_an_unknown_node_is_refused(covey):
    for listing in (covey.orders.list, covey.orders.runs):
        with pytest.raises(NotFound, match="no node 'c'"):
            await listing(worker="sh@c")


async def test_a_user_hears_of_a_failed_run_at_home_wherever_they_started_it(covey, mesh, users):
    added = await covey.orders.add(order(cycle=0, verify="false"), "sh@b")
    async with mesh[1].client(users["bob"]) as bob:
        ended = await bob.orders.wait((await bob.orders.start(added.id)).id)
        assert (await bob.get(ended.task_id)).root_node == "a"

        async def told():
            return ended.task_id in [each.task_id for each in (await bob.status()).notifications]

        await until(bob, told)


async def test_an_acp_workers_request_in_a_step_is_answered_by_the_starter(covey, mesh, users, workspace):
    async with mesh[1].client() as owner_of_b:
        await owner_of_b.configure({"workers.asks": asking() | {"users": ["*"], "workspace": str(workspace)}})
    added = await covey.orders.add(order("echo once >> ran"), "asks@b")
    async with mesh[1].client(users["ann"]) as ann:
        started = await ann.orders.start(added.id)
        while not (task := await ann.get(started.task_id)).attention:
            assert not task.ended_at, task
            await asyncio.sleep(0.02)
        await ann.approve(task.task_id, task.attention[0].request_id)
        assert (await ann.orders.wait(started.id)).status == "done" and "allow_once" in await ann.output(task.task_id)
    assert (workspace / "ran").read_text() == "once\n"
