"""Seeded runs of work that `b` hands over to `a`, which has it run there and on `c`. `COVEY_SEEDS` replays or adds."""

import asyncio
import contextlib
import math
import shutil
from collections import Counter

import pytest

from covey import errors
from covey.v1.handover_pb2 import Recalled, RecalledTask, RecallQuery
from covey.v1.mesh_pb2 import SessionQuery
from covey.v1.task_pb2 import Task, TaskSpec
from covey.v1.task_service_pb2 import AttemptRequest, GetTaskRequest, PlannedTask, SendPlanRequest, SendTaskRequest
from covey.worktrees import Worktrees
from covey_node.delegation import grants
from covey_node.handover import following
from covey_node.handover.following import Following
from covey_node.tasks import handed, rows
from covey_node.users.callers import Caller
from tests.simulation import landing_promises, toy_git
from tests.simulation.landing_work import NODE, SETTINGS, Job, LandingWork
from tests.simulation.test_landings import under_faults
from tests.simulation.timeless import MortalStore
from tests.simulation.world import World, seeds

SEEDS = seeds("0-3")
HOME, ORIGIN, THIRD = NODE, "a", "c"
# All the times of seals are shortened to fit.
DAY_S = 200
_SETTINGS = SETTINGS + "watchers.enabled = false\n"


class HandedWork(LandingWork):
    origin = ORIGIN

    def __init__(self, *, as_owner):
        # Its branch is moved from afar, so a cancel can lose as a named user's can.
        super().__init__(is_owner=False)
        self.as_owner, self.runs, self.gate = as_owner, Counter(), asyncio.Event()
        self.gate.set()

    def prepare(self, core):
        super().prepare(core)
        (follower,) = [each.__self__ for each in core.on_started if isinstance(getattr(each, "__self__", 0), Following)]
        die = core.store.die
        core.store.die = lambda: (die(), self.world.spawn(follower.stop()))
        self.world.spawn(follower.start())

    async def call(self, method, request, response=None):
        caller = Caller("owner" if self.as_owner else self.world.ada, in_person=True)
        while True:
            with contextlib.suppress(errors.Unavailable):
                return await self.world.call(HOME, caller, method, request)
            await asyncio.sleep(0.5)
            if method == "SendTask" and request.origin and self.origins_of(request.task_id):
                self.met["sent again without its origin"] += 1
                request.origin = ""

    async def send(self, name, job, *, land=False):
        """Always a task, since a branch alone lands through the home's own queue."""
        self.jobs[name] = Job(job.adds.replace("bad", ""), job.repairs, job.after)
        if land:
            await self.landings.open(toy_git.PATH)
        node = self.world.dice("place", name).choice([ORIGIN, THIRD])
        spec = TaskSpec(worker=f"coder@{node}", prompt=name, worktree=True, after=job.after, land=land)
        await self.call(
            "SendTask", SendTaskRequest(task_id=name, spec=spec, base=self.git.offer("main"), origin=ORIGIN)
        )

    async def wait(self):
        with contextlib.suppress(errors.Unavailable):
            await super().wait()

    def kill_movers(self):
        if self.as_owner and HOME in self.world.cores:
            self.world.crash(HOME, 1)
        super().kill_movers()

    def origins_of(self, task_id):
        stores = self.world.stores.items()
        return [
            name for name, store in stores if rows.select(store.reader, "WHERE task_id = ? AND sender = ''", task_id)
        ]

    def standings(self):
        return {record.key: record.state for record in handed.select(self.world.stores[HOME].reader, "1")}

    def committed(self, name):
        super().committed(name)
        self._hold_to(_of_each_commit)

    async def _turn(self, core, turn):
        self.runs[turn.task_id, turn.attempt, turn.number] += 1
        await self.gate.wait()
        await super()._turn(core, turn)


def _of_each_commit(seen):
    for name in seen.jobs:
        assert seen.origins_of(name) in ([], [ORIGIN]), f"an id is at one origin, but {name} is not"


def _at_the_end(seen):
    landing_promises.at_the_end(seen)
    assert max(seen.runs.values()) == 1, f"no turn runs twice, but {seen.runs}"
    assert "open" not in seen.standings().values(), f"every grant ends, but {seen.standings()}"
    for row in rows.select(seen.world.stores[ORIGIN].reader, "WHERE sender = ''"):
        assert row.task.reason_code != "permission_denied", f"a grant holds while there is work, but {row.task.reason}"
        is_due = seen.as_owner and row.task.worktree.commit
        assert row.task.worktree.delivered or not is_due, f"every branch arrives, but not that of {row.task.task_id}"


@pytest.fixture
def handover(tmp_path_factory, tmp_path, monkeypatch, logged_errors):
    if not (template := tmp_path_factory.getbasetemp() / "handover-template").exists():
        founding = World(template, "template", lambda core: None)
        founding.run(founding.found(lambda name: _SETTINGS))
    runs = []
    monkeypatch.setattr(MortalStore, "_took_s", property(lambda _: 0, lambda *_: None), raising=False)
    monkeypatch.setattr("covey_node.clock._FAR_S", math.inf)
    for name in ("SEAL_LIFE_S", "HANDOVER_SEAL_LIFE_S", "_RESEAL_AFTER_S"):
        monkeypatch.setattr(f"covey_node.delegation.grants.{name}", getattr(grants, name) * DAY_S / 86_400)
    monkeypatch.setattr("covey_node.handover.following._RENEW_S", following._RENEW_S * DAY_S / 86_400)
    toy_git.stand_in(monkeypatch, lambda: runs[-1].git, lambda *given: runs[-1].run_check(*given))

    async def fetch(worktrees, task_id, repository):
        return await worktrees._call("GetTask", GetTaskRequest(task_id=task_id), Task)

    monkeypatch.setattr(Worktrees, "fetch", fetch)

    def simulate(seed, story, *, as_owner=True):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        runs[:] = [seen := HandedWork(as_owner=as_owner)]
        seen.enter(world := World(shutil.copytree(template, tmp_path / "run"), seed, seen.prepare))
        world.on_commit = seen.committed

        async def to_the_morning():
            await story(seen)
            world.faulty, seen.git.is_dirty, seen.after_a_move = False, False, lambda: None
            await asyncio.sleep(20)
            if not as_owner:
                await seen.land()
                await seen.wait()
            await asyncio.sleep(120)

        async def main():
            await world.start()
            await asyncio.wait([told := asyncio.create_task(to_the_morning())], timeout=story.longest_s)
            world.raise_failures()
            assert not logged_errors()
            _at_the_end(seen)
            told.result()

        world.run(main())
        return seen

    return simulate


def lasting(longest_s):
    def mark(story):
        story.longest_s = longest_s
        return story

    return mark


@lasting(600)
async def through_faults(seen):
    await asyncio.gather(under_faults(seen), _send_a_plan(seen))


async def _send_a_plan(seen):
    await asyncio.sleep(seen.world.dice("plan").uniform(0, 8))
    await seen.landings.open(toy_git.PATH)
    planned = [_on_third(seen, "p0"), _on_third(seen, "p1", after=["p0"])]
    plan = SendPlanRequest(plan_id="p", base=planned[0].base, origin=ORIGIN)
    plan.tasks.extend(PlannedTask(task_id=each.task_id, spec=each.spec) for each in planned)
    await seen.call("SendPlan", plan)
    plan.origin = ""
    assert not (await seen.call("SendPlan", plan)).added


@pytest.mark.timeout(60 + 10 * len(SEEDS))
def test_handed_over_work_runs_once_and_lands_through_crashes_of_each_node_and_lost_answers(handover):
    met = Counter()
    for seed in SEEDS:
        seen = handover(seed, through_faults, as_owner=seed % 4 != 3)
        met += seen.met + Counter(kind for kind, _ in seen.world.faults)
    print(dict(met))
    if len(SEEDS) >= 4:
        assert {"crash", "cut", "tested again", "landed"} <= set(met)


def away_for(days, is_in_time):
    @lasting((days + 3) * DAY_S)
    async def story(seen):
        seen.gate.clear()
        await seen.send("first", Job(), land=True)
        await seen.call("SendTask", _on_third(seen, "second", after=["first"]))
        seen.world.crash(HOME, days * DAY_S + 100)
        await asyncio.sleep(days * DAY_S)
        seen.gate.set()
        await asyncio.sleep(60)
        (second,) = rows.select(seen.world.stores[ORIGIN].reader, "WHERE task_id = 'second'")
        assert (second.task.state, second.task.reason_code) == (
            ("completed", "") if is_in_time else ("queued", "grant_unconfirmed")
        )
        assert seen.git.tasks_in(seen.git.history(seen.git.refs[toy_git.MAIN])) == []
        await asyncio.sleep(60)

    return story


def _on_third(seen, name, land=True, **more):
    seen.jobs[name] = Job(after=tuple(more.get("after", ())))
    spec = TaskSpec(worker=f"coder@{THIRD}", prompt=name, worktree=True, land=land, **more)
    return SendTaskRequest(task_id=name, spec=spec, base=seen.git.offer("main"), origin=ORIGIN)


@pytest.mark.parametrize(("days", "is_in_time"), [(6, True), (8, False)])
def test_a_grant_holds_for_a_week_without_its_home_and_work_then_waits_for_it(handover, days, is_in_time):
    assert handover(0, away_for(days, is_in_time)).met["landed"] == 2


@lasting(11 * DAY_S)
async def a_long_task_and_then_a_closed_home(seen):
    seen.gate.clear()
    await seen.send("first", Job(), land=True)
    await seen.call("SendTask", _on_third(seen, "second", after=["first"]))
    await asyncio.sleep(8 * DAY_S)
    seen.world.crash(HOME, 100)
    seen.gate.set()
    await asyncio.sleep(60)
    assert [entry.state for entry in seen.entries()] == ["passed", "passed"], "a seal is renewed"
    await asyncio.sleep(60)


def test_the_week_counts_from_the_last_link(handover):
    handover(0, a_long_task_and_then_a_closed_home)


@lasting(600)
async def a_cancel_and_an_origin_that_goes_on(seen):
    seen.gate.clear()
    await seen.send("one", Job())
    origin = seen.world.cores[ORIGIN]
    (row,) = rows.select(origin.store.reader, "WHERE task_id = 'one'")
    claim = SessionQuery(acting_user=f"owner@{HOME}", grant=row.assignment(origin.store.reader).grant)
    await asyncio.sleep(5)

    async def is_believed():
        return not (await seen.world.cores[THIRD].vouching.settle(ORIGIN, claim)).objection

    assert await is_believed()
    await seen.call("CancelTask", AttemptRequest(task_id="one"))
    assert not await is_believed(), "a cancel ends the grant"


def test_a_cancel_ends_the_grant_at_once(handover):
    handover(0, a_cancel_and_an_origin_that_goes_on)


@lasting(600)
async def a_kill_between_the_move_and_its_report(seen):
    seen.after_a_move = seen.kill_movers
    await seen.send("one", Job(), land=True)
    while HOME in seen.world.cores:
        await asyncio.sleep(0.01)
    await seen.cancel("one")


def test_work_that_a_killed_home_has_landed_is_landed_once_whatever_is_asked_next(handover):
    assert handover(0, a_kill_between_the_move_and_its_report).met["landed"] == 1


@lasting(600)
async def an_answer_that_is_lost(seen):
    def lose_the_answer(name):
        seen.committed(name)
        if name == ORIGIN and seen.origins_of("one"):
            seen.world.on_commit = seen.committed
            seen.world.crash(ORIGIN, 1)

    seen.world.on_commit = lose_the_answer
    await seen.send("one", Job(), land=True)
    assert seen.met["sent again without its origin"]
    if (task := await seen.ended("one")).state == "interrupted":
        await seen.retry(task)


def test_a_send_whose_answer_was_lost_finds_its_work_without_naming_the_origin(handover):
    handover(0, an_answer_that_is_lost)


def test_the_simulation_notices_a_home_that_forgets_an_unanswered_send(handover, monkeypatch):
    monkeypatch.setattr("covey_node.handover.handing._may_have_acted", lambda error: False)
    with pytest.raises(AssertionError, match="an id is at one origin"):
        handover(0, an_answer_that_is_lost)


@lasting(600)
async def a_restore_while_the_origin_is_away(seen):
    world, owner = seen.world, Caller("owner", in_person=True)
    await seen.send("one", Job())
    world.copy(HOME)
    await seen.call("SendTask", again := _on_third(seen, "two", land=False))
    await seen.ended("two")
    (row,) = rows.select(world.stores[ORIGIN].reader, "WHERE task_id = 'two'")
    claim = SessionQuery(acting_user=f"owner@{HOME}", grant=row.assignment(world.stores[ORIGIN].reader).grant)

    # An executor has the home's seal too, but not that of a hand-over.
    (hop,) = grants.hops_of(world.cores[HOME].vouching.seals.pass_on("", "owner", THIRD, "task:three", 1))
    boast = RecalledTask(acting_user=f"owner@{HOME}", grant=str(hop._replace(attempt=0)), task_id="three")
    world.cores[THIRD].mesh.links.answer(
        "RecallHandovers", RecallQuery, lambda *_: asyncio.sleep(0, Recalled(tasks=[boast]))
    )

    world.crash(ORIGIN, 40)
    world.restore(HOME, 1, database_alone=True)
    await asyncio.sleep(15)
    again.origin = ""
    with pytest.raises(errors.Unavailable, match="was restored"):
        await world.call(HOME, owner, "SendTask", again)
    assert not (await world.cores[THIRD].vouching.settle(ORIGIN, claim)).objection
    assert (await seen.call("SendTask", again)).task.ended_at == row.task.ended_at
    assert seen.standings().keys() == {"task:one", "task:two"}


def test_a_restored_home_waits_for_its_origin_and_believes_no_other_member(handover):
    handover(0, a_restore_while_the_origin_is_away)
