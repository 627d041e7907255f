import asyncio

from covey.v1.task_pb2 import TaskSpec
from covey_node.api.http.feeds import Feeds
from covey_node.clock import Clock
from covey_node.tasks import rows
from covey_node.users.callers import OWNER, Caller
from tests.app.in_process import serving
from tests.cluster import Node, python_worker


async def test_a_commit_that_is_under_way_is_visible_before_a_feed_begins(tmp_path):
    async with serving(Node(tmp_path / "a", "a", workers={"w": python_worker("echo")}), Clock()) as (core, _):
        feeds, syncing, sync = Feeds(core.store), asyncio.Event(), core.store._sync

        async def slow_disk():
            syncing.set()
            await asyncio.sleep(0.01)
            await sync()

        await core.store.settled()
        core.store._sync = slow_disk
        core.store.post(lambda tx: core.intake.accept(tx, Caller(OWNER), "t", TaskSpec(worker="w")))
        await syncing.wait()
        async with feeds.following(OWNER, "reader"):
            assert rows.find(core.store.reader, OWNER, "t")
