"""The seeded runs again, with two of the nodes linked through the third. They take `COVEY_SEEDS` too."""

from collections import Counter

import pytest

from covey_node.membership.relays.carrying import _Passage
from covey_node.membership.relays.search import RelaySearch
from tests.simulation import test_simulation
from tests.simulation.relayed_world import RelayedWorld
from tests.simulation.sabotage import sabotage
from tests.simulation.test_simulation import simulate  # noqa: F401
from tests.simulation.world import seeds

SEEDS = seeds("0-19")


@pytest.fixture
def relayed(simulate, monkeypatch):  # noqa: F811
    monkeypatch.setattr(test_simulation, "World", RelayedWorld)
    return simulate


@pytest.mark.timeout(30 + len(SEEDS))
def test_every_promise_holds_through_a_relay_that_dies_and_a_direct_link_that_comes_and_goes(relayed):
    seen = sum((relayed(seed).world.seen for seed in SEEDS), Counter())
    print(dict(seen))
    if len(SEEDS) >= 20:
        assert set(seen) == {"relayed messages", "relay died", "taken over"}


def test_a_seed_with_a_relay_replays(relayed):
    first, second = relayed(1), relayed(1)
    assert (first.world.faults, first.world.seen) == (second.world.faults, second.world.seen)


def test_it_fails_if_a_new_neighbour_is_not_asked(relayed, monkeypatch):
    sabotage(monkeypatch, RelaySearch, "_switched", "if self._sought and", "if False and")
    # Either a user waits for ever, or the two are found unlinked at the end.
    with pytest.raises((TimeoutError, AssertionError)):
        for seed in range(20):
            relayed(seed)


def test_it_fails_if_a_relay_forgets_no_circuit(relayed, monkeypatch):
    sabotage(monkeypatch, _Passage, "ended", "self._over()", "pass")
    with pytest.raises(AssertionError, match="carries only what is in use"):
        for seed in range(20):
            relayed(seed)
