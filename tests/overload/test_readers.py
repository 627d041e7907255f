"""Many readers of one user's changes. These tests count work, never time."""

import asyncio
import contextlib

import pytest

from covey_node import pacing
from covey_node.api.http import events
from covey_node.clock import Clock
from covey_node.operations.reading import Reading
from covey_node.tasks import reports
from tests.app.in_process import serving
from tests.cluster import Node, python_worker, until_task
from tests.http.web import Web, first, with_http

READERS = 40
WORKERS = {"echo": python_worker("echo"), "script": python_worker("script")}


@pytest.fixture
async def here(tmp_path):
    node = Node(tmp_path / "a", "a", **with_http(workers=WORKERS))
    async with serving(node, Clock()) as (core, client):
        yield node, core, client


def count_calls(monkeypatch, holder, name):
    calls, real = [], getattr(holder, name)
    monkeypatch.setattr(holder, name, lambda *given: calls.append(given) or real(*given))
    return calls


async def hear_of_a_task(web, client, worker):
    async with contextlib.AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(web.events("/v1/events")) for _ in range(READERS)]
        task = await client.run(worker, "hello")
        for stream in streams:
            await first(stream, "task", task_id=task.task_id, state="completed")


async def test_an_event_is_made_once_for_all_streams(here, monkeypatch):
    node, _, client = here
    made = count_calls(monkeypatch, events, "_event")
    await hear_of_a_task(Web(node), client, "echo")
    assert 1 <= sum(given[0] == "task" for given in made) <= 3


async def test_streams_on_another_node_ask_the_home_once_for_all(here, cluster, monkeypatch):
    _, _, client = here
    other = await asyncio.to_thread(cluster.node, "b", **with_http())
    async with other.client() as joining:
        await joining.join((await client.invite()).invite)
    user = await client.add_user("ann")
    listed = count_calls(monkeypatch, Reading, "_list_here")
    async with other.client(user) as ann:
        await hear_of_a_task(Web(other, user.token), ann, "echo@a")
    assert 2 <= len(listed) < READERS


async def test_the_followers_of_one_task_are_served_a_few_at_a_time_and_miss_nothing(here, monkeypatch):
    _, _, client = here
    read, most = count_calls(monkeypatch, reports, "read_page"), 0

    async def watch():
        nonlocal most
        while True:
            most = max(most, len(read))
            read.clear()
            await asyncio.sleep(0)

    await client.send("script", "await turn.write('begun'); await asyncio.Event().wait()", task_id="t")
    await until_task(client, "t", lambda task: task.report)
    watching = asyncio.create_task(watch())
    followers = [client.follow("t") for _ in range(500)]
    assert set(await asyncio.gather(*map(anext, followers))) == {"begun"}
    endings = asyncio.gather(*(anext(follower, "ended") for follower in followers))
    await client.cancel("t")
    assert set(await endings) == {"ended"}
    watching.cancel()
    assert most <= 4 * pacing.AT_ONCE


async def test_the_turnstile_keeps_each_users_order_and_no_user_behind_another():
    turnstile, passed = pacing.Turnstile(), []
    for number in range(100):
        turnstile.let("many", lambda number=number: passed.append(number))
    turnstile.let("one", lambda: passed.append("one"))
    await turnstile.wait("many")
    assert passed == [*range(pacing.AT_ONCE), "one", *range(pacing.AT_ONCE, 100)]
