"""Circuits, relays and the search for one, on real links whose frames the test carries by hand."""

import asyncio
import itertools
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from covey.errors import Unavailable
from covey.limits import MIB
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame, Hello
from covey.v1.relay_pb2 import CircuitOpening, CircuitPart, RelayOffer
from covey_node.membership.relays import carrying, circuits
from covey_node.membership.relays.carrying import Relay
from covey_node.membership.relays.circuits import BULK_WINDOW_BYTES, MAX_PIECE_BYTES, Circuits
from covey_node.membership.relays.search import RelaySearch
from tests.simulation.timeless import TimelessLoop


class Reader:
    def __init__(self, circuit, reads=True):
        self.circuit, self.reads, self.data, self.endings = circuit, reads, bytearray(), []
        circuit.end = self

    def received(self, data):
        self.data += data
        self.circuit.passed_on(len(data) * self.reads)

    def sent(self, size_bytes):
        pass

    def ended(self, reason):
        self.endings.append(reason)


class Member:
    def __init__(self, name):
        self.name, self.links, self.on_frame, self.on_closed, self.taken = name, {}, [], [], []
        self.get, self.answer = self.links.get, lambda *_: None
        self.on_switched = []
        self.circuits = Circuits(name, self)
        self.relay = Relay(name, self, self.circuits, None)
        self.circuits.takers["source"] = self._take

    def _take(self, circuit, source):
        self.taken.append(reader := Reader(circuit))
        return reader

    def dial(self, target, *, bulk=True):
        return Reader(self.circuits.open("r", CircuitOpening(target=target, bulk=bulk)))


class Star:
    """`r` in the middle. `old` runs the release, and the link to `far` is itself relayed."""

    def __init__(self):
        self.a, self.b, self.r, *others = map(Member, ["a", "b", "r", "old", "far"])
        self.ways = {}
        for member in (self.a, self.b, *others):
            for near, far in ((member, self.r), (self.r, member)):
                near.links[far.name] = Link(
                    far.name,
                    Hello(protocol=1 if member.name == "old" else 2),
                    dialed_here=near is member,
                    answer=None,
                    on_frame=near.on_frame[0],
                    relay="b" if member.name == "far" else "",
                )
                self.ways[near.name, far.name] = (near, far)

    async def carry(self, but=()):
        """Until nothing is left to say."""
        while ways := [way for key, way in self.ways.items() if key not in but and _has_frames(*way)]:
            for near, far in ways:
                for frame in await near.links[far.name].next_frames():
                    far.links[near.name].receive(Frame.FromString(frame.SerializeToString()))

    def held_bytes(self):
        return sum(circuit.unsent_bytes for pair in self.r.relay.carried.items() for circuit in pair)


def _has_frames(near, far):
    return near.links[far.name]._outgoing._filled.is_set()


DATA = random.Random(0).randbytes(3 * MIB)


@pytest.fixture
def unpaced(monkeypatch):
    """Every sender uses all its credit at once."""
    monkeypatch.setattr(circuits, "LEAST_IN_FLIGHT_BYTES", BULK_WINDOW_BYTES)


@pytest.mark.parametrize("bulk", [False, True])
async def test_bytes_arrive_whole_in_both_directions_and_ahead_of_the_close(bulk):
    star = Star()
    near = star.a.dial("b", bulk=bulk)
    await star.carry()
    (far,) = star.b.taken
    far.circuit.write(DATA[::-1])
    await star.carry()
    near.circuit.write(DATA)
    near.circuit.close()
    await star.carry()
    assert far.data == DATA and near.data == DATA[::-1]
    assert near.endings == far.endings == [""] and not star.r.relay.carried


async def test_two_ends_that_close_at_once_do_not_wait_for_each_other():
    star = Star()
    near = star.a.dial("b")
    await star.carry()
    for end in (near, *star.b.taken):
        end.circuit.write(DATA)
        end.circuit.close()
    await star.carry()
    assert near.endings == star.b.taken[0].endings == [""] and not star.r.relay.carried


async def test_a_slow_reader_stalls_only_its_own_circuit_and_the_relay_holds_one_window(unpaced):
    star = Star()
    ends = [star.a.dial("b"), star.a.dial("b")]
    await star.carry()
    slow, quick = star.b.taken
    slow.reads = False
    for end in ends:
        end.circuit.write(DATA)
    await star.carry()
    assert quick.data == DATA
    assert len(slow.data) == star.held_bytes() == BULK_WINDOW_BYTES
    slow.reads = True
    slow.circuit.passed_on(len(slow.data))
    await star.carry()
    assert slow.data == DATA


async def test_a_link_that_takes_nothing_leaves_one_window_at_the_relay(unpaced):
    star = Star()
    star.a.dial("b").circuit.write(DATA)
    await star.carry(but=[("r", "b")])
    assert star.held_bytes() == BULK_WINDOW_BYTES


async def test_another_message_waits_for_one_piece_of_a_bundle(unpaced):
    star = Star()
    star.a.dial("b").circuit.write(DATA)
    star.a.links["r"].send(Frame(acknowledged=7))
    (frame,) = await star.a.links["r"].next_frames()
    assert frame.acknowledged == 7 and sum(len(part.data) for part in frame.circuits) == MAX_PIECE_BYTES


@pytest.mark.parametrize("bytes_per_s", [30_000, 300_000])
def test_a_bundle_fills_a_slow_line_but_only_for_about_a_second(bytes_per_s):
    async def main():
        star, arrived, waits_s = Star(), 0, []
        near = star.a.dial("b")
        await star.carry()
        (far,) = star.b.taken
        far.reads = False
        near.circuit.write(DATA)
        await star.carry()
        for _ in range(100):
            await asyncio.sleep(0.1)
            far.circuit.passed_on(size := min(len(far.data) - arrived, bytes_per_s // 10))
            arrived += size
            await star.carry()
            waits_s.append((len(far.data) - arrived) / bytes_per_s)
        assert arrived > 9 * bytes_per_s and max(waits_s) < 1.5

    with asyncio.Runner(loop_factory=TimelessLoop) as runner:
        runner.run(main())


@pytest.mark.parametrize("fault", [{"data": bytes(BULK_WINDOW_BYTES + 1)}, {"credit": 1}], ids=["data", "credit"])
async def test_a_circuit_that_overruns_its_window_is_closed(fault):
    star = Star()
    near = star.a.dial("b")
    star.a.links["r"].send(Frame(circuits=[CircuitPart(id=3, **fault)]))
    await star.carry()
    assert near.endings == star.b.taken[0].endings == ["a circuit has overrun its window"]
    assert not (star.b.taken[0].data or star.r.relay.carried)


@pytest.mark.parametrize("target", ["old", "far", "stranger", ""])
async def test_nothing_is_relayed_to_a_released_node_a_relayed_peer_or_a_stranger(target):
    star = Star()
    near = star.a.dial(target)
    await star.carry()
    assert near.endings == [f"r has no direct link to {target}"] and not star.r.relay.carried


async def test_a_relay_declines_past_its_bounds_or_short_of_memory_and_then_has_room_again(monkeypatch):
    monkeypatch.setitem(carrying.MAX_CARRIED, True, (3, 2))
    star = Star()
    ends = [star.a.dial("b") for _ in range(3)] + [star.b.dial("a"), star.b.dial("a"), star.b.dial("a", bulk=False)]
    await star.carry()
    full = "r declines to relay: it carries {} already".format
    assert [end.endings for end in ends] == [
        [],
        [],
        [full("2 bundles for a")],
        [],
        [full("3 bundles for the mesh")],
        [],
    ]
    ends[0].circuit.close()
    await star.carry()
    again = star.a.dial("b")
    await star.carry()
    star.r.relay.is_short_of_memory = lambda: True
    short = star.a.dial("b", bulk=False)
    await star.carry()
    assert (again.endings, short.endings) == ([], ["r declines to relay: it is short of memory"])


async def test_a_broken_link_ends_its_circuits_at_the_other_end():
    star = Star()
    near = star.a.dial("b")
    await star.carry()
    star.r.on_closed[0](star.r.links.pop("b"))
    await star.carry(but=[("r", "b")])
    assert near.endings == ["the link between r and b broke"] and not star.r.relay.carried


def searched(count, is_linked, pairs, declines=lambda name: False, stalled_s=0):
    """Each of the pairs seeks for an hour. Returns the relays that were found, and who has asked how often."""
    names, asked, found = [f"n{number}" for number in range(count)], Counter(), []

    async def seek(node, peer):
        def link_to(other):
            return SimpleNamespace(relay="") if is_linked(node, other) else None

        async def call(neighbour, method, query, _, timeout_s):
            asked[node] += 1
            await asyncio.sleep(min(stalled_s, timeout_s))
            if stalled_s > timeout_s:
                raise Unavailable("it did not answer")
            return RelayOffer(peers=[p for p in query.peers if is_linked(neighbour, p)], declines=declines(neighbour))

        links = SimpleNamespace(
            on_switched=[], on_frame=[], get=link_to, call=call, peers=lambda: [n for n in names if n != node]
        )
        search = RelaySearch(node, links, SimpleNamespace(link_to=link_to))
        while declines(relay := await search.next_relay(peer, 0 if node not in asked else 7200)):
            pass
        found.append(relay)

    async def main():
        await asyncio.wait([asyncio.create_task(seek(*pair)) for pair in pairs], timeout=3600)

    with asyncio.Runner(loop_factory=TimelessLoop) as runner:
        runner.run(main())
    return found, asked


def test_a_member_that_is_down_costs_each_of_500_five_questions_once():
    found, asked = searched(500, lambda *ends: "n0" not in ends, [(f"n{number}", "n0") for number in range(1, 500)])
    assert not found and len(asked) == 499 and set(asked.values()) == {5}


@pytest.mark.parametrize("near", [1, 2, 50, 99, 150, 198])
def test_the_one_member_that_joins_two_sites_is_found(near):
    def is_linked(*ends):
        return "n0" in ends or len({int(name[1:]) <= near for name in ends}) == 1

    assert set(searched(200, is_linked, itertools.permutations(["n1", "n199"]))[0]) == {"n0"}


def test_a_relay_that_was_stalled_when_it_was_asked_is_found():
    assert searched(3, lambda *ends: "n0" in ends, [("n1", "n2")], stalled_s=25)[0] == ["n0"]


def test_the_one_member_that_does_not_decline_is_found():
    found, _ = searched(200, lambda *ends: set(ends) != {"n1", "n2"}, [("n1", "n2")], lambda name: name != "n77")
    assert found == ["n77"]
