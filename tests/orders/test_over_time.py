"""On a clock that the test moves."""

import asyncio
import io
import os

import pytest

from covey.errors import NotFound
from tests.clock import DAY, HOUR, MINUTE, START
from tests.cluster import SH, until
from tests.orders.kit import held, order, run, until_run
from tests.watchers.bench import a_bench


@pytest.fixture
async def bench(tmp_path, caplog):
    async with a_bench(tmp_path, caplog) as bench:
        yield bench


async def test_a_schedule_starts_an_order_and_says_when_it_cannot(bench):
    covey = await bench.start(schedules={"s": {"cron": "0 * * * *", "order": "hourly@a"}})
    await covey.configure({"workers.sh": SH})

    async def tick(number):
        async def handled():
            return [each for each in await covey.schedules.list() if each.last_tick_at == START + number * HOUR]

        await bench.advance(HOUR)
        return (await until(covey, handled))[0]

    assert "there is no order 'hourly@a'" in (await tick(1)).reason
    await covey.orders.add(order(), "sh", key="hourly", commands_only=True)
    task = await covey.wait((await tick(2)).last_task_id)
    (ended,) = (await covey.orders.runs()).runs
    assert (ended.status, ended.order_id, ended.task_id) == ("done", "hourly@a", task.task_id)


async def test_progress_renews_the_watcher_and_the_run_has_no_time_limit_of_its_own(bench, tmp_path):
    covey = await bench.start(orders={"command_timeout_s": DAY})
    await covey.configure({"workers.sh": SH | {"workspace": str(tmp_path), "timeout_s": 60}})
    os.mkfifo(gate := tmp_path / "gate")
    added = await covey.orders.add(order("cat gate", "sleep 600"), "sh", commands_only=True)
    running = await held(covey, added.id)
    await bench.advance(100 * MINUTE)
    await asyncio.to_thread(gate.write_text, "go")
    await until_run(covey, running.id, lambda now: now.step == 2)
    await bench.advance(100 * MINUTE)
    watcher = await covey.watchers.get(running.task_id)
    assert (watcher.state, watcher.due_at) == ("open", START + 220 * MINUTE)
    await covey.orders.stop(running.id)
    assert (await covey.orders.wait(running.id)).status == "done"


async def test_a_run_outlives_its_task_until_its_own_retention_ends(bench, tmp_path):
    covey = await bench.start(tasks={"keep_days": 1}, orders={"keep_days": 3})
    await covey.configure({"workers.sh": SH})
    ended = await run(covey, order(cycle=0), "sh")
    await bench.advance(2 * DAY)
    with pytest.raises(NotFound):
        await covey.get(ended.task_id)
    assert await covey.orders.download(ended.id, io.BytesIO()) > 0
    await bench.advance(2 * DAY)
    assert not (await covey.orders.runs()).runs and not list(tmp_path.rglob("orders/logs/*"))
