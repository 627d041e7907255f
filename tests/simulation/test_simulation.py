"""Seeded runs of a mesh under faults. Replay one with `COVEY_SEEDS=17`, or run more with `COVEY_SEEDS=0-5000`."""

import asyncio
import shutil
from collections import Counter

import pytest

from covey_node.delegation.executor import Executor
from covey_node.delegation.receiving import Receiver
from covey_node.operations import steering
from tests.simulation import promises
from tests.simulation.sabotage import sabotage
from tests.simulation.workload import Workload
from tests.simulation.world import World, seeds

SEEDS = seeds("0-199")


@pytest.fixture
def simulate(tmp_path, logged_errors):
    template = World(tmp_path / "template", "template", lambda core: None)
    template.run(template.found())

    def simulate(seed):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        seen = Workload()
        seen.world = world = World(shutil.copytree(template.folder, tmp_path / "run"), seed, seen.prepare)

        async def main():
            await world.start()
            world.faulty = True
            asyncio.get_running_loop().call_later(15, setattr, world, "faulty", False)
            await asyncio.wait_for(seen.run(), 600)
            world.faulty = False
            await asyncio.sleep(60)
            await seen.finish_orphans()
            world.raise_failures()
            assert not logged_errors()
            promises.check(world.cores, seen)

        world.run(main())
        return seen

    return simulate


@pytest.mark.timeout(30 + len(SEEDS))
def test_every_promise_holds_through_crashes_and_a_bad_network(simulate):
    faults, states = Counter(), Counter()
    for seed in SEEDS:
        seen = simulate(seed)
        faults.update(kind for kind, _ in seen.world.faults)
        states.update(endings[0][1] for endings in seen.endings.values())
    print(dict(faults), dict(states))
    if len(SEEDS) >= 100:
        assert set(faults) == {"crash", "drop", "repeat", "delay", "cut"}
        assert {"completed", "failed", "cancelled", "interrupted"} <= set(states)


def test_a_seed_replays(simulate):
    for seed in range(3):
        first, second = simulate(seed), simulate(seed)
        assert (first.world.faults, list(first.starts)) == (second.world.faults, list(second.starts))


def test_it_fails_without_deduplication(simulate, monkeypatch):
    sabotage(monkeypatch, Receiver, "_apply", "envelope.seq > applied", "True")
    sabotage(monkeypatch, Executor, "_is_repeat", "assignment.attempt > row.task.attempt:", "row.ended:")
    with pytest.raises(AssertionError, match="nothing starts twice"):
        for seed in range(50):
            simulate(seed)


def test_it_fails_without_the_attempt_fence(simulate, monkeypatch):
    fence = "if request.attempt == row.task.attempt:"
    unfenced = "request.attempt = row.task.attempt\n        if row.ended and row.task.outcome != 'completed':"
    sabotage(monkeypatch, steering.Steering, "retry", fence, unfenced)
    with pytest.raises(AssertionError, match="an attempt unasked"):
        for seed in range(50):
            simulate(seed)
