"""One node on a fake clock, and the words in which the tests of watchers and schedules tell their stories."""

import asyncio
import contextlib

from tests.clock import DAY, FakeClock, in_process, settled
from tests.cluster import Node, python_worker, until, until_task
from tests.watchers import workers

ACTOR = python_worker("watchers.workers:act", concurrency=64)


class Bench:
    """A prompt of `fail` fails, `hold` waits for `inside` and `answer`, and any other is the answer."""

    def __init__(self, home):
        self._home, self._stack = home, contextlib.AsyncExitStack()
        self.clock = FakeClock()
        self.stage = workers.stage = workers.Stage()

    async def start(self, **settings):
        crew = {"w": ACTOR, "lead": ACTOR, "rook": python_worker("watchers.workers:act", persistent=True)}
        defaults = {"workers": crew, "tasks": {"timeout_s": 30 * DAY}, "listen": {"mesh": "off"}}
        self.node = Node(self._home, "a", **defaults | settings)
        return await self.resume()

    async def resume(self):
        self.core = await self._stack.enter_async_context(in_process(self.node, self.clock))
        self.covey = await self._stack.enter_async_context(self.node.client())
        await settled(self.core)
        return self.covey

    async def stop(self):
        await self._stack.aclose()

    async def restart(self, down_s=0):
        await self.stop()
        self.clock.advance(down_s)
        return await self.resume()

    async def advance(self, seconds):
        self.clock.advance(seconds)
        await settled(self.core)

    async def hold(self, task_id, worker="w", **options):
        await self.covey.send(worker, "hold", task_id=task_id, **options)
        return await until_task(self.covey, task_id, "running")

    async def inside(self, task_id, call):
        """Runs `call(client)` in a held task's turn, and gives back its result or its refusal."""
        result = asyncio.get_running_loop().create_future()

        async def step(turn, covey):
            try:
                result.set_result(await call(covey))
            except Exception as error:
                result.set_exception(error)

        self.stage.steps[task_id].put_nowait(step)
        return await result

    def will_answer(self, task_id, text="done"):
        async def step(turn, covey):
            return text

        self.stage.steps[task_id].put_nowait(step)

    async def answer(self, task_id, text="done"):
        self.will_answer(task_id, text)
        return await self.covey.wait(task_id)

    async def delegate(self, prompt, *, by="lead", parent_stays=False, **options):
        """Task `parent` sends task `child`."""
        await self.hold("parent", by)
        await self.inside("parent", lambda covey: covey.send("w", prompt, task_id="child", **options))
        if prompt == "hold":
            await until_task(self.covey, "child", "running")
        if not parent_stays:
            await self.answer("parent")

    async def state(self, task_id):
        return (await self.covey.watchers.get(task_id)).state

    async def until_watcher(self, task_id, state):
        return await until_watcher(self.covey, task_id, state)

    async def watched(self):
        return {watcher.task_id for watcher in (await self.covey.watchers.list(page_size=1000)).watchers}

    async def told(self):
        """The titles of the owner's notifications, oldest first, without those of a plan's ending."""
        found = (await self.covey.watchers.notifications()).notifications
        return [each.title for each in reversed(found) if not each.plan_id]


async def until_watcher(client, task_id, state):
    async def holds():
        watcher = await client.watchers.get(task_id)
        return watcher if watcher.state == state else None

    return await until(client, holds)


@contextlib.asynccontextmanager
async def a_bench(folder, caplog):
    """The node may log no error that the test has not taken out of `caplog`."""
    bench = Bench(folder / "a")
    yield bench
    await bench.stop()
    assert not [record.getMessage() for record in caplog.get_records("call") if record.levelname == "ERROR"]
