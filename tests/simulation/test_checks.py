"""Seeded runs of checked tasks through crashes, stops and restores. `COVEY_SEEDS` replays one, or runs more."""

import asyncio
from collections import Counter

import pytest

from tests.simulation.world import seeds

SEEDS = seeds("0-24")
_FAULTY_S = 20


async def under_faults(seen):
    """Stops and copies come at a commit, since that is when there is something to cut off or to forget."""
    world, loop, dice = seen.world, asyncio.get_running_loop(), seen.world.dice("faults")
    # Without one kind of fault, more is promised about the others.
    world.crash_rate, stop_rate, copy_rate = (dice.choice([0, rate, rate]) for rate in (0.01, 0.02, 0.04))
    dice_of, copied = {name: world.dice("faults", name) for name in world.cores}, set()

    def restore(name):
        copied.remove(name)
        seen.forget(name)
        world.restore(name, dice_of[name].uniform(0.1, 3), database_alone=dice_of[name].random() < 0.5)

    async def stop(core, dice):
        if world.cores.get(core.name) is core and not core.sending.stopping:
            await world.stop(core.name, dice.uniform(0.1, 3), grace_s=dice.choice([0.1, 10]))

    def committed(name):
        seen.committed(name)
        if not (world.faulty and (core := world.cores.get(name))):
            return
        dice = dice_of[name]
        if dice.random() < stop_rate:
            world.spawn(stop(core, dice))
        if dice.random() < copy_rate and name not in copied:
            copied.add(name)
            world.copy(name)
            loop.call_later(dice.choice([0, 0.3, 3, 10]) * dice.random(), restore, name)

    world.on_commit, world.faulty = committed, True
    loop.call_later(_FAULTY_S, setattr, world, "faulty", False)
    await seen.run()


@pytest.mark.timeout(60 + 5 * len(SEEDS))
def test_checks_tell_the_truth_through_crashes_stops_and_restores(checked):
    faults, endings, met = Counter(), Counter(), Counter()
    for seed in SEEDS:
        seen = checked(seed, under_faults)
        faults.update(kind for kind, _ in seen.world.faults)
        endings.update((ending.state, ending.label) for ending in seen.endings.values())
        met += seen.met
    print(dict(faults), dict(endings), dict(met))
    if len(SEEDS) >= 25:
        assert {"crash", "stop", "restore", "cut"} <= set(faults)
        assert {("completed", "verified"), ("failed", "failed"), ("cancelled", "cancelled")} <= set(endings)
        assert set(met) == {"a recheck", "a borrowed check", "a check repeated alone"}


def test_a_seed_of_checks_replays(checked):
    first, second = checked(1, under_faults), checked(1, under_faults)
    assert (first.world.faults, first.endings) == (second.world.faults, second.endings)
