import pytest

from covey_node.home import Home
from covey_node.store.copying import copy_database
from tests.clock import DAY, HOUR, MINUTE, START
from tests.cluster import until, until_task


def hourly(**more):
    return {"s": {"cron": "0 * * * *", "worker": "w", "prompt": "ok"} | more}


async def tick(bench, seconds, at):
    """Moves the clock, and returns the schedule once it has handled the tick `at` seconds after the start."""
    await bench.advance(seconds)

    async def handled():
        return [each for each in await bench.covey.schedules.list() if each.last_tick_at == START + at]

    (schedule,) = await until(bench.covey, handled)
    return schedule


async def sent(covey):
    """The day and time of each task."""
    return sorted(task.task_id.removeprefix("cron-s-203001") for task in (await covey.list_tasks()).tasks)


async def test_a_tick_sends_a_watched_task_whose_id_follows_from_the_name_and_the_time(bench):
    covey = await bench.start(
        schedules=hourly(cron="30 14 * * *", timezone="Europe/Berlin", type="audit", due_minutes=5)
    )
    assert (await covey.schedules.list())[0].next_tick_at == START + 90 * MINUTE
    await bench.advance(90 * MINUTE - 1)
    assert await sent(covey) == []
    schedule = await tick(bench, 1, at=90 * MINUTE)
    task = await covey.wait("cron-s-20300107T133000Z")
    assert (task.kind, task.type, task.user, task.report) == ("cron", "audit", "owner@a", "ok")
    assert (schedule.last_task_id, schedule.next_tick_at) == (task.task_id, START + 90 * MINUTE + DAY)
    assert (await covey.watchers.get(task.task_id)).due_at == START + 95 * MINUTE


async def test_a_restart_never_runs_a_tick_twice(bench):
    await bench.start(schedules=hourly())
    await bench.covey.wait((await tick(bench, HOUR, at=HOUR)).last_task_id)
    covey = await bench.restart()
    await covey.wait((await tick(bench, HOUR, at=2 * HOUR)).last_task_id)
    assert await sent(covey) == ["07T130000Z", "07T140000Z"]
    assert [len(prompts) for prompts in bench.stage.prompts.values()] == [1, 1]


@pytest.mark.parametrize(("missed", "expected"), [("run_last", ["10T120000Z"]), ("skip", [])])
async def test_of_the_ticks_missed_while_down_the_last_is_run_or_none(bench, missed, expected):
    await bench.start(schedules=hourly(missed=missed))
    covey = await bench.restart(down_s=3 * DAY + 20 * MINUTE)
    assert (await tick(bench, 0, at=3 * DAY)).last_tick == ("sent" if expected else "missed")
    assert await sent(covey) == expected


@pytest.mark.parametrize(("overlap", "second"), [("skip", "overlapped"), ("send", "sent")])
async def test_a_tick_that_meets_the_last_one_still_open_is_skipped_or_sent(bench, overlap, second):
    covey = await bench.start(schedules=hourly(prompt="hold", overlap=overlap))
    first = (await tick(bench, HOUR, at=HOUR)).last_task_id
    await until_task(covey, first, "running")
    assert (await tick(bench, HOUR, at=2 * HOUR)).last_tick == second
    await bench.answer(first)
    assert (await tick(bench, HOUR, at=3 * HOUR)).last_tick == "sent"
    assert len(await sent(covey)) == 2 + (overlap == "send")


async def test_a_clock_set_back_a_little_repeats_no_tick(bench):
    covey = await bench.start(schedules=hourly())
    await covey.wait((await tick(bench, HOUR, at=HOUR)).last_task_id)
    bench.clock.set(START - HOUR)
    for _ in range(2):
        await bench.advance(HOUR)
    await tick(bench, HOUR, at=2 * HOUR)
    assert await sent(covey) == ["07T130000Z", "07T140000Z"]


async def test_a_clock_that_leaps_ahead_runs_one_tick_and_its_correction_does_not_silence_the_schedule(bench):
    covey = await bench.start(schedules=hourly())
    await covey.wait((await tick(bench, HOUR, at=HOUR)).last_task_id)
    bench.clock.set(START + 20 * DAY)
    await covey.wait((await tick(bench, 10 * MINUTE, at=20 * DAY)).last_task_id)
    bench.clock.set(START)
    await bench.advance(10 * MINUTE)
    # It meets 13:00 again, whose task is remembered.
    await tick(bench, 50 * MINUTE, at=HOUR)
    await covey.wait((await tick(bench, HOUR, at=2 * HOUR)).last_task_id)
    assert await sent(covey) == ["07T130000Z", "07T140000Z", "27T120000Z"]
    assert [len(prompts) for prompts in bench.stage.prompts.values()] == [1, 1, 1]


async def test_a_schedule_that_is_added_or_switched_on_begins_with_its_next_tick(bench):
    covey = await bench.start()
    await bench.advance(DAY + MINUTE)
    await covey.configure({"schedules": hourly()})
    await covey.wait((await tick(bench, HOUR, at=DAY + HOUR)).last_task_id)
    await covey.configure({"schedules.s.enabled": False})
    await bench.advance(DAY)
    await covey.configure({"schedules.s.enabled": True})
    await tick(bench, HOUR, at=2 * DAY + 2 * HOUR)
    assert await sent(covey) == ["08T130000Z", "09T140000Z"]


async def test_a_schedule_runs_as_its_user_who_sees_no_other(bench):
    covey = await bench.start(schedules=hourly(user="alice") | {"other": hourly(cron="@yearly")["s"]})
    async with bench.node.client(await covey.add_user("alice")) as alice:
        task = await alice.wait((await tick(bench, HOUR, at=HOUR)).last_task_id)
        assert (task.user, [each.name for each in await alice.schedules.list()]) == ("alice", ["s"])
    assert await sent(covey) == []


@pytest.mark.parametrize(("wrong", "said"), [({"worker": "gone"}, "unknown_worker"), ({"user": "bob"}, "no user")])
async def test_a_refused_tick_is_told_to_the_owner_once_until_it_is_mended(bench, wrong, said):
    covey = await bench.start(schedules=hourly(**wrong))
    for hour in (1, 2):
        assert (await tick(bench, HOUR, at=hour * HOUR)).last_tick == "refused"
    (told,) = (await covey.status()).notifications
    assert (told.title, said in told.text, await sent(covey)) == ("Schedule s cannot send its task", True, [])
    await covey.configure({"schedules.s.worker": "w", "schedules.s.user": "owner"})
    assert (await tick(bench, HOUR, at=3 * HOUR)).last_tick == "sent"
    assert not (await covey.status()).notifications


async def test_a_restored_node_runs_no_tick_that_its_original_may_have_run(bench, tmp_path):
    await bench.start(schedules=hourly())
    await bench.stop()
    bench.clock.advance(DAY + MINUTE)
    database = Home(bench.node.home).database_file
    copy_database(database, tmp_path / "copy")
    for file in database.parent.glob(f"{database.name}*"):
        file.unlink()
    (tmp_path / "copy").rename(database)
    covey = await bench.resume()
    assert (await covey.schedules.list())[0].next_tick_at == START + DAY + HOUR
    assert await sent(covey) == []
