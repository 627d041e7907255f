import pytest

from covey import errors
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest
from covey_node.watchers import records, wording
from tests.clock import DAY, HOUR, MINUTE, START
from tests.cluster import until, until_task


def chain(first_prompt, length):
    specs = [TaskSpec(worker="w", prompt=first_prompt)]
    specs += [TaskSpec(worker="w", prompt="ok", after=[f"t{n}"]) for n in range(length - 1)]
    return SendPlanRequest(plan_id="p", tasks=[PlannedTask(task_id=f"t{n}", spec=s) for n, s in enumerate(specs)])


async def test_a_task_gets_one_watcher_however_often_it_is_sent_and_its_reply_closes_it(bench):
    covey = await bench.start()
    await bench.hold("t")
    await covey.send("w", "hold", task_id="t")
    (watcher,) = (await covey.watchers.list()).watchers
    assert (watcher.task_id, watcher.state, watcher.due_at) == ("t", "open", START + 120 * MINUTE)
    assert (await covey.status()).open_watchers == 1

    await bench.answer("t")
    watcher = await covey.watchers.get(watcher.id)
    assert (watcher.state, watcher.closed_by, (await covey.status()).open_watchers) == ("done", "result", 0)
    await bench.advance(DAY)
    assert await bench.told() == []


async def test_messages_skipped_channels_and_a_node_with_watchers_off_are_not_watched(bench):
    covey = await bench.start(watchers={"skip_channels": ["slack"]})
    await covey.message("w", "fail", task_id="message")
    await covey.run("w", "fail", task_id="slack", channel="slack")
    await covey.run("w", "ok", task_id="mail", channel="mail")
    await covey.configure({"watchers.enabled": False})
    await covey.run("w", "fail", task_id="off")
    assert (await bench.watched(), await bench.told()) == ({"mail"}, [])


async def test_a_retry_has_a_watcher_of_its_own_and_a_new_deadline(bench):
    covey = await bench.start()
    await bench.hold("t", due="1m")
    await bench.advance(HOUR)
    await bench.answer("t", "")
    await covey.retry("t")
    second, first = (await covey.watchers.list(task_id="t")).watchers
    assert (first.attempt, first.state, first.closed_by) == (1, "done", "retry")
    assert (second.attempt, second.state, second.due_at) == (2, "open", START + 3 * HOUR)
    assert not (await covey.status()).notifications


async def test_cancelling_closes_the_watcher_of_an_open_task_and_of_one_that_failed(bench):
    covey = await bench.start()
    await bench.hold("open")
    await covey.run("w", "fail", task_id="failed")
    for task_id in ("open", "failed"):
        await covey.cancel(task_id)
        assert (await bench.until_watcher(task_id, "done")).closed_by == "cancel"


async def test_a_task_dropped_from_its_plan_is_not_reported(bench):
    covey = await bench.start()
    await covey.send_plan(chain("hold", 3))
    other = PlannedTask(task_id="other", spec=TaskSpec(worker="w", prompt="ok"))
    await covey.send_plan(SendPlanRequest(plan_id="p", tasks=[other]), revise=True)
    await bench.until_watcher("t0", "done")
    await covey.wait("other")
    await bench.advance(DAY)
    assert await bench.told() == []


async def test_a_task_behind_a_watched_one_gets_its_watcher_and_its_time_when_it_starts(bench):
    covey = await bench.start()
    await covey.send_plan(chain("hold", 50))
    await covey.send("w", "hold", task_id="last", after=["t49"])
    await bench.advance(3 * HOUR)
    assert (await bench.watched(), await bench.told()) == ({"t0"}, ["Task t0 is overdue"])

    await bench.answer("t0")
    await until_task(covey, "last", "running")
    assert len(await bench.watched()) == 51
    assert (await covey.watchers.get("last")).due_at == START + 5 * HOUR


async def test_a_held_task_is_watched_at_once_with_its_own_due_time_or_behind_an_unwatched_task(bench):
    covey = await bench.start(watchers={"skip_channels": ["slack"]})
    await bench.hold("watched")
    await bench.hold("unwatched", channel="slack")
    await covey.send("w", "ok", task_id="due", after=["watched"], due="5m")
    await covey.send("w", "ok", task_id="behind", after=["watched", "unwatched"])
    assert await bench.watched() == {"watched", "due", "behind"}


@pytest.mark.parametrize(
    ("first", "told"), [("fail", "Task t0 failed"), ("RESULT: blocked\nno access", "Task t1 failed")]
)
async def test_one_failure_is_told_once_however_many_tasks_it_takes_down(bench, first, told):
    covey = await bench.start()
    plan = chain(first, 300)
    plan.tasks.add(task_id="beside", spec=TaskSpec(worker="w", prompt="ok", after=["t1"], due="1h"))
    await covey.send_plan(plan)
    assert (await covey.wait("t299")).reason_code == "dependency_failed"
    await bench.advance(DAY)
    assert await bench.told() == [told]
    assert "tasks that depend on it never ran" in (await covey.status()).notifications[0].text
    assert (await covey.watchers.get("beside")).closed_by == "upstream"


async def test_a_follow_up_that_completes_closes_the_watcher_of_the_task_that_failed(bench):
    covey = await bench.start()
    await covey.run("w", "fail", task_id="t")
    await covey.wait((await covey.follow_up("t", "RESULT: partial\nnot yet")).task_id)
    assert await bench.state("t") == "escalated"
    await covey.wait((await covey.follow_up("t", "mended")).task_id)
    assert (await covey.watchers.get("t")).closed_by == "follow_up"


async def test_another_users_watchers_and_notifications_do_not_exist(bench):
    covey = await bench.start()
    await covey.run("w", "fail", task_id="t")
    watcher = await bench.until_watcher("t", "escalated")
    async with bench.node.client(await covey.add_user("alice")) as alice:
        for given in (watcher.id, "t", "w1.1-0000@nowhere", ""):
            for call in (alice.watchers.get, alice.watchers.done):
                with pytest.raises(errors.NotFound, match="there is no watcher"):
                    await call(given)
        status = await alice.status()
        assert not (status.open_watchers or status.notifications or (await alice.watchers.list()).watchers)
        assert not (await alice.watchers.notifications()).notifications


async def test_lists_are_paged_and_filtered_and_refuse_what_they_cannot_read(bench):
    covey = await bench.start()
    for number in range(5):
        await covey.run("w", "fail" if number % 2 == 0 else "ok", task_id=f"t{number}")
    first = await covey.watchers.list(states=["escalated", "open"], page_size=2)
    rest = await covey.watchers.list(states=["escalated", "open"], page_size=2, page_token=first.next_page_token)
    assert ([w.task_id for w in (*first.watchers, *rest.watchers)], rest.next_page_token) == (["t4", "t2", "t0"], "")
    assert [w.task_id for w in (await covey.watchers.list(states=["done"])).watchers] == ["t3", "t1"]
    first = await covey.watchers.notifications(page_size=2)
    rest = await covey.watchers.notifications(page_token=first.next_page_token)
    assert [each.task_id for each in (*first.notifications, *rest.notifications)] == ["t4", "t2", "t0"]

    for wrong in ({"states": ["late"]}, {"page_token": "x"}, {"page_size": 1001}):
        with pytest.raises((errors.InvalidArgument, errors.LimitExceeded), match=next(iter(wrong)).rstrip("s")):
            await covey.watchers.list(**wrong)


async def test_a_task_is_not_pruned_before_its_watcher_has_told_someone(bench):
    covey = await bench.start(watchers={"done_signal": "explicit"}, tasks={"keep_days": 1})
    await covey.run("w", "ok", task_id="t", due="5d")
    await bench.advance(2 * DAY)
    assert await bench.state("t") == "open"
    for _ in range(2):
        await bench.advance(4 * DAY)
    assert (await bench.watched(), await bench.told()) == (set(), ["Task t is overdue"])


def broken(*_):
    raise RuntimeError("a fault in watching")


@pytest.mark.parametrize("part", ["insert", "close_if_open"])
async def test_a_fault_in_watching_never_fails_a_task(bench, monkeypatch, caplog, part):
    covey = await bench.start()
    monkeypatch.setattr(records, part, broken)
    assert (await covey.run("w", "ok", task_id="t")).outcome == "completed"
    assert "a fault in watching" in caplog.text and (await covey.status()).set_aside
    caplog.clear()


async def test_a_watcher_that_could_not_fire_harms_no_task_and_fires_later(bench, monkeypatch, caplog):
    covey = await bench.start()
    with monkeypatch.context() as patch:
        patch.setattr(wording, "notification", broken)
        assert (await covey.run("w", "fail", task_id="t")).reason_code == "worker_error"
        assert await bench.state("t") == "open"
    assert [entry.name for entry in (await covey.status()).set_aside] == ["Firing._step"]
    caplog.clear()
    await bench.advance(MINUTE)
    assert await until(covey, bench.told) == ["Task t failed"]


async def test_any_number_of_open_watchers_share_one_timer(bench):
    covey = await bench.start()
    await bench.hold("first", "rook")
    before = bench.clock.timers
    tasks = [PlannedTask(task_id=f"t{n}", spec=TaskSpec(worker="rook", due=f"{500 - n}m")) for n in range(450)]
    await covey.send_plan(SendPlanRequest(plan_id="p", tasks=tasks))
    assert ((await covey.status()).open_watchers, bench.clock.timers) == (451, before)
    await bench.advance(DAY)
    await bench.until_watcher("t0", "escalated")
    assert not (await covey.watchers.list(states=["open"])).watchers
