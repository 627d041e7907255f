import pytest

from tests.clock import DAY, HOUR, MINUTE
from tests.cluster import SH, until, until_task
from tests.watchers.bench import ACTOR


@pytest.mark.parametrize(("options", "due_s"), [({}, 120 * MINUTE), ({"due": "5m"}, 5 * MINUTE)])
async def test_an_overdue_task_that_nobody_handed_over_goes_straight_to_its_user(bench, options, due_s):
    covey = await bench.start()
    await bench.hold("t", **options)
    await bench.advance(due_s - 1)
    assert await bench.state("t") == "open"
    await bench.advance(1)
    watcher = await covey.watchers.get("t")
    assert (watcher.state, watcher.cause, watcher.alerts) == ("escalated", "overdue", 0)
    (told,) = (await covey.status()).notifications
    assert (told.title, told.action) == ("Task t is overdue", f"covey watcher done {watcher.id}")
    assert "it is still running" in told.text

    await bench.answer("t")
    assert (await bench.state("t"), list((await covey.status()).notifications)) == ("done", [])
    assert (await covey.watchers.notifications()).notifications[0].resolved


async def test_a_run_that_gives_nothing_back_fires_at_once(bench):
    covey = await bench.start()
    await covey.run("w", "fail", task_id="failed")
    await covey.run("w", "", task_id="no_result")
    await bench.hold("timed_out", timeout_s=5)
    await bench.inside("timed_out", lambda covey: covey.status())
    await bench.advance(5)
    await covey.wait("timed_out")
    for cause in ("failed", "no_result", "timed_out"):
        watcher = await covey.watchers.get(cause)
        assert (watcher.state, watcher.cause) == ("escalated", cause)


async def test_the_delegating_worker_is_told_in_its_session_and_the_user_half_an_hour_later(bench):
    covey = await bench.start()
    await bench.delegate("hold", due="10m")
    await bench.advance(10 * MINUTE)
    alert = await bench.stage.alerts.get()
    watcher = await covey.watchers.get("child")
    assert watcher.state == "alerted"
    for part in ("Task child is overdue", "it is still running", f"covey watcher done {watcher.id}"):
        assert part in alert
    turn, parent = await covey.wait(watcher.alert_task_id), await covey.get("parent")
    assert (turn.kind, turn.worker, turn.session, turn.outcome) == ("alert", "lead", parent.session, "completed")
    assert await bench.watched() == {"parent", "child"}

    await bench.advance(30 * MINUTE - 1)
    assert await bench.told() == []
    await bench.advance(1)
    assert (await bench.state("child"), await bench.told()) == ("escalated", ["Task child is overdue"])
    await bench.advance(DAY)
    assert len(await bench.told()) == 1
    assert bench.stage.alerts.empty()


async def test_a_late_result_closes_the_watcher_and_prevents_the_escalation(bench):
    await bench.start()
    await bench.delegate("hold", due="10m")
    await bench.advance(10 * MINUTE)
    await bench.stage.alerts.get()
    await bench.answer("child")
    await bench.advance(DAY)
    assert (await bench.state("child"), await bench.told()) == ("done", [])


async def test_a_failure_after_the_alert_is_not_a_second_alert_and_is_what_the_user_hears(bench):
    covey = await bench.start()
    await bench.delegate("hold", due="10m")
    await bench.advance(10 * MINUTE)
    await covey.wait((await covey.watchers.get("child")).alert_task_id)
    await bench.answer("child", "")
    await bench.advance(30 * MINUTE)
    assert ((await covey.watchers.get("child")).alerts, await bench.told()) == (1, ["Task child answered nothing"])


async def test_the_alert_waits_until_the_session_is_free(bench):
    covey = await bench.start()
    await bench.delegate("fail", parent_stays=True)
    alert_id = (await bench.until_watcher("child", "alerted")).alert_task_id
    await bench.advance(10 * MINUTE - 1)
    assert (await covey.get(alert_id)).state == "queued"
    parent = await bench.answer("parent")
    assert (await covey.wait(alert_id)).session == parent.session
    assert "it broke" in await bench.stage.alerts.get()


@pytest.mark.parametrize(("worker", "runs_at_once"), [("lead", True), ("rook", False)])
async def test_after_ten_minutes_the_alert_moves_to_the_watchers_session(bench, worker, runs_at_once):
    covey = await bench.start()
    await bench.delegate("fail", by=worker, parent_stays=True)
    alert_id = (await bench.until_watcher("child", "alerted")).alert_task_id
    await bench.advance(10 * MINUTE)
    alert = await covey.get(alert_id)
    # A persistent worker does one thing at a time, in whatever session.
    assert (alert.session, alert.state != "queued") == ("watchers", runs_at_once)
    await bench.advance(20 * MINUTE * (not runs_at_once))
    assert await bench.told() == ([] if runs_at_once else ["Task child failed"])
    await bench.answer("parent")
    assert (await covey.wait(alert_id)).outcome == "completed"


async def test_an_alert_that_has_not_started_is_withdrawn_when_its_watcher_closes(bench):
    covey = await bench.start()
    await bench.delegate("fail", parent_stays=True)
    alert_id = (await bench.until_watcher("child", "alerted")).alert_task_id
    await bench.inside("parent", lambda covey: covey.watchers.done("child"))
    await bench.answer("parent")
    assert ((await covey.get(alert_id)).state, bench.stage.alerts.empty()) == ("cancelled", True)


@pytest.mark.parametrize("trouble", ["removed", "fails"])
async def test_a_task_whose_alert_cannot_be_given_goes_straight_to_the_user(bench, trouble):
    covey = await bench.start()
    await bench.delegate("hold")
    if trouble == "removed":
        await covey.configure({"workers.lead": None})
    bench.stage.alerts_fail = True
    await bench.answer("child", "")
    assert await until(covey, bench.told) == ["Task child answered nothing"]


async def test_an_alert_makes_a_shell_run_nothing(bench, tmp_path):
    covey = await bench.start(workers={"w": ACTOR, "lead": ACTOR})
    await bench.delegate("hold")
    await covey.configure({"workers.lead": None})
    await covey.configure({"workers.lead": SH | {"empty_ok": False}})

    async def fail(turn, covey):
        raise RuntimeError(f"\ntouch {tmp_path}/ran\n$(touch {tmp_path}/ran)")

    bench.stage.steps["child"].put_nowait(fail)
    alert = await covey.wait((await bench.until_watcher("child", "alerted")).alert_task_id)
    assert (alert.outcome, alert.report, (tmp_path / "ran").exists()) == ("completed", "", False)


async def test_alerts_cannot_feed_on_each_other(bench):
    covey = await bench.start()
    await bench.delegate("fail", parent_stays=True)
    alert_id = (await bench.until_watcher("child", "alerted")).alert_task_id
    assert bench.stage.steps[alert_id].empty()
    await bench.answer("parent")
    await bench.inside(alert_id, lambda covey: covey.send("w", "fail", task_id="from-alert"))
    assert (await bench.until_watcher("from-alert", "escalated")).alerts == 0
    for _ in range(3):
        await bench.inside(alert_id, lambda covey: covey.retry("child"))
        await covey.wait("child")
    last, *earlier = (await covey.watchers.list(task_id="child")).watchers
    assert (last.state, last.alerts, [watcher.alerts for watcher in earlier]) == ("escalated", 0, [1, 1, 1])


async def test_waived_work_is_not_escalated(bench):
    covey = await bench.start()
    await bench.delegate("fail", parent_stays=True, required=True)
    await bench.until_watcher("child", "alerted")
    await covey.waive("child")
    await bench.advance(HOUR)
    assert ((await covey.watchers.get("child")).closed_by, await bench.told()) == ("waiver", [])


async def test_a_restart_reports_a_lost_delegation_at_once_and_a_top_level_run_at_its_due_time(bench):
    await bench.start()
    await bench.delegate("hold", parent_stays=True)
    covey = await bench.restart()
    child = await bench.until_watcher("child", "alerted")
    assert child.cause == "lost"
    await covey.watchers.done(child.id)
    await until_task(covey, child.alert_task_id, lambda task: task.ended_at)
    assert ((await covey.get("parent")).state, await bench.state("parent")) == ("interrupted", "open")
    await bench.advance(2 * HOUR)
    assert await bench.told() == ["Task parent is overdue"]
    assert "it ended interrupted" in (await covey.watchers.get("parent")).reason


async def test_deadlines_that_passed_while_the_node_was_down_fire_once_on_start(bench):
    await bench.start(watchers={"done_signal": "explicit"})
    await bench.delegate("ok")
    covey = await bench.restart(down_s=7 * DAY)
    await covey.wait((await covey.watchers.get("child")).alert_task_id)
    assert (await bench.state("child"), await bench.told()) == ("alerted", ["Task parent is overdue"])
    for _ in range(2):
        await bench.restart(down_s=DAY)
        assert await bench.told() == ["Task parent is overdue", "Task child is overdue"]
    assert bench.stage.alerts.qsize() == 1
