"""Seeded runs of a landing queue through crashes, killed commands and a busy user. `COVEY_SEEDS` replays or adds."""

import asyncio
import contextlib
import math
import shutil
from collections import Counter

import pytest

from covey import errors, moving
from covey.v1.task_service_pb2 import AttemptRequest
from covey_node.cli.landing import landed
from covey_node.landing import batches, objections, records
from covey_node.landing.entering import Entering
from covey_node.landing.lander import Lander
from covey_node.landing.needs import Needs
from covey_node.landing.tips import Tips
from covey_node.worktrees.conflicts import Unresolved
from tests.simulation import landing_promises, toy_git
from tests.simulation.landing_work import NODE, SETTINGS, Job, LandingWork
from tests.simulation.sabotage import sabotage
from tests.simulation.timeless import MortalStore
from tests.simulation.world import World, seeds

SEEDS = seeds("0-7")
_JOBS, _FAULTY_S = 7, 30


@pytest.fixture
def landing(tmp_path_factory, tmp_path, monkeypatch, logged_errors):
    """Runs a story of landings, and holds the queue to its promises."""
    if not (template := tmp_path_factory.getbasetemp() / "landing-template").exists():
        founding = World(template, "template", lambda core: None)
        founding.run(founding.found(lambda name: SETTINGS))
    runs = []
    # Real time would otherwise decide when the store rests, and when a long wait ends.
    monkeypatch.setattr(MortalStore, "_took_s", property(lambda _: 0, lambda *_: None), raising=False)
    monkeypatch.setattr("covey_node.clock._FAR_S", math.inf)
    toy_git.stand_in(monkeypatch, lambda: runs[-1].git, lambda *given: runs[-1].run_check(*given))

    def simulate(seed, story, *, is_owner=True):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        shutil.copytree(template / NODE, tmp_path / "run" / NODE)
        runs[:] = [seen := LandingWork(is_owner)]
        seen.enter(world := World(tmp_path / "run", seed, seen.prepare))
        world.on_commit = seen.committed

        async def to_the_morning():
            await story(seen)
            world.faulty, seen.git.is_dirty, seen.after_a_move = False, False, lambda: None
            # Also for a move whose command was killed after all else had been taken out.
            await seen.land()
            await seen.wait()

        async def main():
            await world.start([NODE])
            # A user who waits in vain is told of by the promises.
            await asyncio.wait([told := asyncio.create_task(to_the_morning())], timeout=600)
            world.raise_failures()
            assert not logged_errors()
            landing_promises.at_the_end(seen)
            told.result()

        world.run(main())
        return seen

    return simulate


async def _see_through(seen, number):
    dice, name = seen.world.dice("job", number), f"t{number}"
    await asyncio.sleep(dice.uniform(0, 8))
    adds, is_branch = dice.choice(["", "", "", "x", "x", "y", "list", "list", "list"]), dice.random() < 0.25
    tasks = [] if is_branch else [other for other in seen.sent if not seen.jobs[other].is_branch]
    after = tuple(dice.sample(tasks, min(len(tasks), dice.choice([0, 0, 1, 2]))))
    adds = dice.choice([adds, "bad"]) if is_branch else adds
    job = Job(adds, dice.choice(["mend", "mend", "mend", "nothing", "fail"]), after, is_branch)
    await seen.send(name, job, land=(at_once := dice.random() < 0.7))
    seen.sent.append(name)
    # A task that has failed is refused.
    with contextlib.suppress(errors.WrongState):
        if not is_branch and (task := await seen.ended(name)).state == "interrupted":
            await seen.retry(task)
        if not at_once:
            await seen.land(name)
        await asyncio.sleep(dice.uniform(0, 5))
        if dice.random() < 0.25:
            await seen.cancel(name)
        if dice.random() < 0.3:
            await asyncio.sleep(dice.uniform(0, 5))
            await seen.land(name)


async def _work_beside(seen, dice):
    while seen.world.faulty:
        await asyncio.sleep(dice.uniform(0, 6))
        files, mine = seen.git.files(seen.git.refs[toy_git.MAIN]), f"mine{dice.randrange(1000)}"
        undone = dict.fromkeys([name for name in seen.jobs if name in files][-1:], "")
        seen.commit(dice.choice([{mine: "1"}, {"list": f"{files['list']} {mine}"}, {f"y.{mine}": "1"}, undone]))
        seen.git.is_dirty = dice.random() < 0.3


async def _wait_now_and_then(seen, dice):
    while seen.world.faulty:
        await asyncio.sleep(dice.uniform(0.5, 6))
        await seen.wait()


async def under_faults(seen):
    world, dice = seen.world, seen.world.dice("faults")
    world.faulty, world.crash_rate, seen.git.is_on_main = True, dice.choice([0, 0.005, 0.01]), dice.random() < 0.5
    asyncio.get_running_loop().call_later(_FAULTY_S, setattr, world, "faulty", False)

    def kill_before_the_report():
        if world.faulty and dice.random() < 0.4:
            seen.met["killed between a move and its report"] += 1
            seen.kill_movers()

    seen.after_a_move = kill_before_the_report
    for number in range(2):
        world.spawn(_wait_now_and_then(seen, world.dice("waits", number)))
    await asyncio.gather(_work_beside(seen, world.dice("user")), *(_see_through(seen, n) for n in range(_JOBS)))


@pytest.mark.timeout(60 + 5 * len(SEEDS))
def test_a_branch_only_moves_to_what_has_passed_through_crashes_cancels_and_the_users_commits(landing):
    met = Counter()
    for seed in SEEDS:
        seen = landing(seed, under_faults, is_owner=seed % 2 == 0)
        met += seen.met + Counter(kind for kind, _ in seen.world.faults)
    print(dict(met))
    if len(SEEDS) >= 8:
        assert {"crash", "killed between a move and its report", "tested again", "left out with another"} <= set(met)
        assert {"landed", "landed after a repair", "left_out", "left_out after a repair"} <= set(met)


def test_a_seed_of_landings_replays(landing):
    first, second = landing(2, under_faults), landing(2, under_faults)
    assert (first.world.faults, first.git.refs) == (second.world.faults, second.git.refs)


async def two_that_fail_together(seen):
    for name, adds in (("good", ""), ("ex", "x"), ("why", "y")):
        await seen.send(name, Job(adds, is_branch=True))
    await seen.land("good", "ex", "why")


async def a_commit_just_before_the_move(seen):
    await seen.send("one", Job(is_branch=True), land=True)
    await seen.until("one", "passed")
    while not seen.git.brought:
        await asyncio.sleep(0.001)
    seen.commit({"mine": "1"})


async def a_kill_after_the_move_and_a_revert(seen):
    seen.after_a_move = seen.kill_movers
    await seen.send("one", Job(), land=True)
    while NODE in seen.world.cores:
        await asyncio.sleep(0.01)
    seen.commit({"one": ""})


async def a_cancel_after_a_move_that_was_not_reported(seen):
    seen.after_a_move = seen.kill_movers
    await seen.send("one", Job(), land=True)
    await seen.wait()
    await seen.cancel("one")


async def a_cancel_while_the_branch_cannot_move(seen):
    seen.git.is_on_main = seen.git.is_dirty = True
    await seen.send("low", Job(), land=True)
    await seen.send("high", Job(after=("low",)), land=True)
    await seen.send("other", Job(), land=True)
    await seen.until("high", "passed")
    await seen.cancel("low")


async def a_conflict_that_its_repair_leaves(seen):
    await seen.send("one", Job("list", "nothing"), land=True)
    seen.commit({"list": "start mine"})


async def a_crash_in_the_tests(seen):
    await seen.send("one", Job(is_branch=True), land=True)
    await seen.until("one", "testing")
    seen.world.crash(NODE, 1)


_FORGET = "entry.id: list(entry.passed_as)", "entry.id: []"
_WHOLE_BATCH = "self._test(queue.scope, queue.record.tip, batch.steps[-1].commit)"
# By promise: a story, and the lines of the product to break.
_SABOTAGES = {
    "only what has passed as merged": (two_that_fail_together, (Lander, "_try", "not await fault_of(commit)", "True")),
    "the user's commits are kept": (a_commit_just_before_the_move, (moving, "_move", "ref, new, old)", "ref, new)")),
    "each lands once": (
        a_kill_after_the_move_and_a_revert,
        (Tips, "sighting", *_FORGET),
        (batches, "_since", "await _is_named_in(store, onto, entry)", "False"),
    ),
    "landed is said only of what has": (
        a_commit_just_before_the_move,
        (Tips, "sighting", "in each if commit in held", "in each"),
    ),
    "landed is said of all that has": (a_cancel_after_a_move_that_was_not_reported, (Tips, "sighting", *_FORGET)),
    "what was taken out stays out": (
        a_cancel_while_the_branch_cannot_move,
        (Entering, "cancel", "entry.state == State.PASSED", "False"),
    ),
    "nothing lands without what it builds on": (
        a_cancel_while_the_branch_cannot_move,
        (Needs, "_place", "entry.needs.append(need.id)", "pass"),
    ),
    "no marker lands": (
        a_conflict_that_its_repair_leaves,
        (Unresolved, "applies", "not row.executor", "False"),
        (batches, "_unless_marked", "if marked", "if False"),
        (objections, "require_none", "entry.handed and", "False and"),
    ),
    "no side is dropped": (
        a_conflict_that_its_repair_leaves,
        (batches, "_step", "await _since(store, onto, entry, before)", "onto"),
    ),
    "good work lands": (
        two_that_fail_together,
        (Lander, "_try", "self._test(queue.scope, queue.record.tip, commit)", _WHOLE_BATCH),
    ),
    "every entry ends": (a_crash_in_the_tests, (Lander, "start", "self.stir(number)", "pass")),
}


async def a_recheck_of_what_another_builds_on(seen):
    for name, after in (("low", ()), ("high", ("low",))):
        await seen.send(name, Job(after=after))
        await seen.ended(name)
    await seen.land("low")
    await seen.call("RecheckTask", AttemptRequest(task_id="low", attempt=1))
    await seen.land("high")
    assert [entry.state for entry in seen.entries()] == ["waiting", "queued"]


def test_work_that_is_being_checked_again_waits_and_so_does_what_builds_on_it(landing):
    assert landing(0, a_recheck_of_what_another_builds_on).met["landed"] == 2


def test_what_was_left_out_is_told_of_however_many_land_after_it(landing, monkeypatch):
    monkeypatch.setattr("covey_node.landing.records._ENDED_SHOWN", 1)

    async def story(seen):
        for name, adds in (("bad", "bad"), ("one", ""), ("two", "")):
            await seen.send(name, Job(adds, is_branch=True))
        listed = await landed(seen, [], (await seen.land("bad", "one", "two")).queues[0].id)
        assert [entry.state for entry in listed.landings] == ["left_out", "landed", "landed"]
        assert [each.name for each in records.held_up(seen.world.stores[NODE].reader, "owner")] == ["bad"]

    landing(0, story)


def test_a_fault_of_the_queues_own_leaves_the_entry_out_with_its_cause(landing, monkeypatch, caplog):
    monkeypatch.setattr(batches, "build", lambda *_: 1 / 0)

    async def story(seen):
        await seen.send("one", Job("x", is_branch=True), land=True)
        await seen.wait()
        assert "division by zero" in seen.entries()[0].reason
        caplog.clear()

    landing(0, story)


def _is_the_owners(story):
    return story is not a_cancel_after_a_move_that_was_not_reported


@pytest.mark.parametrize("story", dict.fromkeys(story for story, *_ in _SABOTAGES.values()))
def test_a_landing_comes_through(landing, story):
    landing(0, story, is_owner=_is_the_owners(story))


@pytest.mark.parametrize("promise", _SABOTAGES)
def test_each_promise_about_landings_can_fail(landing, monkeypatch, promise):
    story, *lines = _SABOTAGES[promise]
    for line in lines:
        sabotage(monkeypatch, *line)
    with pytest.raises(AssertionError, match=promise):
        landing(0, story, is_owner=_is_the_owners(story))
