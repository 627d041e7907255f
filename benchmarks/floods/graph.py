"""Floods in the rules of tasks: large plans, long chains, long queues, and changes that reach them all."""

import asyncio
import contextlib
from collections.abc import Iterable
from functools import partial

import aiohttp

from benchmarks.floods.scene import Flood, Scene
from benchmarks.load import require
from benchmarks.nodes import join, python_workers
from covey import Client, State
from covey.errors import UnknownWorker
from covey.limits import MAX_LIST_PAGE, MAX_PLAN_TASKS
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest

_STAGE, _CHAIN, _QUEUED, _BATCH = 700, 20_000, 50_000, 15_000
_WORKERS = python_workers("echo", "count", "held", "fuse", "parent", "release")
_POLL_S = 0.1


def _plan(plan_id: str, tasks: Iterable[tuple[str, TaskSpec]]) -> SendPlanRequest:
    return SendPlanRequest(plan_id=plan_id, tasks=[PlannedTask(task_id=name, spec=spec) for name, spec in tasks])


async def _send_many(client: Client, count: int, spec: TaskSpec) -> None:
    for start in range(0, count, MAX_PLAN_TASKS):
        numbers = range(start, min(start + MAX_PLAN_TASKS, count))
        await client.send_plan(_plan(f"many{start}", ((f"t{number}", spec) for number in numbers)))


def _stages_plan(width: int, first_worker: str, second_worker: str) -> SendPlanRequest:
    first = [f"a{number}" for number in range(width)]
    tasks = [(name, TaskSpec(worker=first_worker, prompt=name)) for name in first]
    tasks += [(f"b{number}", TaskSpec(worker=second_worker, prompt="x", after=first)) for number in range(width)]
    return _plan("stages", tasks)


async def _two_stages(client: Client, width: int, at: str) -> None:
    await client.send_plan(_stages_plan(width, f"echo@{at}", f"count@{at}"))
    for number in range(width):
        require((await client.wait(f"b{number}")).report == str(width), f"b{number} lacks handoffs")


async def _prune_all(client: Client) -> None:
    await client.configure({"tasks.keep_days": 1 / 86_400})
    while (await client.list_tasks(page_size=1)).tasks:
        await asyncio.sleep(_POLL_S)


async def _stages_here(scene: Scene) -> None:
    async with scene.measured():
        await _two_stages(scene.client, scene.scaled(_STAGE), "a")


async def _stages_given_up(scene: Scene) -> None:
    client, width = scene.client, scene.scaled(_STAGE)
    plan = _stages_plan(width, "held", "count")
    browser = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True), raise_for_status=True)
    async with browser, scene.measured():
        await client.send_plan(plan)
        require(not (await client.send_plan(plan)).added, "sending the plan again added tasks")
        for name in ("stages", "b0"):
            require(len((await client.tree(name)).tasks) == 2 * width, "the tree lacks tasks")
        await client.list_tasks(page_size=MAX_LIST_PAGE)
        await browser.post(f"{scene.url}/ui/sign-in", data={"token": scene.node.home.token_file.read_text().strip()})
        async with browser.get(f"{scene.url}/ui/task", params={"id": "b0"}) as page:
            require("Dependencies" in await page.text(), "the dashboard does not draw the plan")
        await client.cancel("a0")
        require((await client.wait(f"b{width - 1}")).caused_by == "a0", "the second stage did not fail")
        await client.send_plan(_plan("stages", ()), revise=True)
        await _prune_all(client)


async def _stages_between(scene: Scene, *, from_peer: bool) -> None:
    async with scene.other_node("b", _WORKERS).client() as peer:
        await join([scene.client, peer])
        async with scene.measured():
            await _two_stages(peer if from_peer else scene.client, scene.scaled(_STAGE), "a" if from_peer else "b")


async def _chain(scene: Scene) -> None:
    client, length = scene.client, scene.scaled(_CHAIN)
    links = ((f"f{number + 1}", TaskSpec(follows=f"f{number}", prompt="more")) for number in range(length))
    async with scene.measured():
        await client.send("held", "head", task_id="f0")
        await client.send_plan(_plan("chain", links))
        await client.run("release", "now")
        require((await client.wait(f"f{length}")).report == "more", "the chain did not run to its end")
        await _prune_all(client)


async def _broken_chain(scene: Scene) -> None:
    client, length = scene.client, scene.scaled(_CHAIN)
    links = ((f"f{number + 1}", TaskSpec(worker="echo@a", after=[f"f{number}"])) for number in range(length))
    async with scene.other_node("b", _WORKERS).client() as peer:
        await join([client, peer])
        async with scene.measured():
            await client.send("fuse@b", "head", task_id="f0")
            await client.send_plan(_plan("chain", links))
            await client.run("release@b", "now")
            require((await client.wait(f"f{length}")).caused_by == "f0", "the failure did not reach the end")


async def _family(scene: Scene) -> None:
    client, count = scene.client, scene.scaled(_CHAIN)
    await client.send("fuse", "root", task_id="root")
    async with scene.measured():
        await client.send("parent", str(count), task_id="parent")
        while (await client.get("parent")).state != State.WAITING:
            await asyncio.sleep(_POLL_S)
        await client.tree("parent")
        await client.run("release", "now")
        await client.wait(f"c{count - 1}")
        await client.waive(f"c{count - 1}")
        require((await client.wait("parent")).state == State.COMPLETED, "the parent did not complete")


async def _refusals_and_removal(scene: Scene) -> None:
    refused = _plan("refused", [("fine", TaskSpec(worker="echo", prompt="x")), ("not", TaskSpec(worker="nobody"))])
    user = await scene.client.add_user("flooder")
    async with Client(credential=user.credential) as client, scene.measured():
        await _send_many(client, scene.scaled(_QUEUED), TaskSpec(worker="held", prompt="x"))
        for _ in range(20):
            with contextlib.suppress(UnknownWorker):
                await client.send_plan(refused)
            await client.status()
        await scene.client.remove_user("flooder")
        while any(worker.queued for worker in await scene.client.workers() if worker.name == "held"):
            await asyncio.sleep(_POLL_S)


async def _cascade(scene: Scene) -> None:
    client, count = scene.client, scene.scaled(_QUEUED)
    await client.send("fuse", "root", task_id="root")
    async with scene.measured():
        await _send_many(client, count, TaskSpec(worker="echo", prompt="x", after=["root"]))
        await client.run("release", "now")
        last = await client.wait(f"t{count - 1}")
    require((last.state, last.caused_by) == (State.FAILED, "root"), f"the last dependent is {last.state}")


async def _overdue(scene: Scene) -> None:
    async with scene.measured():
        await _send_many(scene.client, scene.scaled(_CHAIN), TaskSpec(worker="held", prompt="x", due="1s"))
        while (await scene.client.watchers.list(states=["open"], page_size=1)).watchers:
            await asyncio.sleep(_POLL_S)


async def _batch(scene: Scene) -> None:
    async with scene.measured():
        ran = await asyncio.gather(*(scene.client.run("echo", "x") for _ in range(scene.scaled(_BATCH))))
    require(all(task.report == "x" for task in ran), "a task of the batch did not run")


FLOODS = (
    Flood("stages", "A plan of 700 tasks after each of 700", _stages_here, _WORKERS),
    Flood("stages-out", "The same, with the workers on a peer", partial(_stages_between, from_peer=False), _WORKERS),
    Flood("stages-in", "The same, sent from a peer", partial(_stages_between, from_peer=True), _WORKERS),
    Flood("stages-given-up", "The same, shown, cancelled and pruned", _stages_given_up, _WORKERS),
    Flood("chain", "20,000 follow-ups behind one task, run and pruned", _chain, _WORKERS),
    Flood("broken-chain", "A failure on a peer runs down a chain of 20,000", _broken_chain, _WORKERS),
    Flood("family", "20,000 required children fail and are waived", _family, _WORKERS),
    Flood("overdue", "20,000 watchers fire at once", _overdue, _WORKERS),
    Flood("queued", "50,000 queued, plans refused, the user removed", _refusals_and_removal, _WORKERS),
    Flood("cascade", "A failure reaches 50,000 dependents", _cascade, _WORKERS),
    Flood("batch", "15,000 tasks sent at once on one stream", _batch, _WORKERS),
)
