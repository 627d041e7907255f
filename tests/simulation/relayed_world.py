"""A world in which two of the nodes mostly cannot dial each other. All of relaying is real but its sockets and TLS."""

import asyncio
import contextlib
import itertools
import struct
import zlib
from collections import Counter
from functools import partial

from covey.errors import Unavailable
from covey.v1.mesh_pb2 import Frame
from covey.v1.relay_pb2 import CircuitOpening
from covey_node.membership.dialing import GREETING_TIMEOUT_S, carry
from tests.simulation.world import NAMES, World

_HEADER = struct.Struct("III")


class Sealed:
    """Stands in for TLS: bytes that were lost, repeated or put out of order end the connection."""

    def __init__(self, circuit):
        self.circuit, self._data, self._records = circuit, bytearray(), asyncio.Queue()
        self._written, self._read = itertools.count(), 0
        circuit.end = self

    async def write(self, frame):
        data = frame.SerializeToString()
        self.circuit.write(_HEADER.pack(next(self._written), len(data), zlib.crc32(data)) + data)

    async def read(self):
        return await self._records.get()

    async def greeting(self):
        with contextlib.suppress(TimeoutError):
            if frame := await asyncio.wait_for(self.read(), GREETING_TIMEOUT_S):
                return frame
        raise Unavailable(self.circuit.reason or "it does not answer")

    def received(self, data):
        self._data += data
        self.circuit.passed_on(len(data))
        while len(self._data) >= _HEADER.size:
            number, size, checksum = _HEADER.unpack_from(self._data)
            record = bytes(self._data[_HEADER.size : _HEADER.size + size])
            if number != self._read or (len(record) == size and zlib.crc32(record) != checksum):
                self.circuit.abort("")
            if self.circuit.is_over or len(record) < size:
                return
            del self._data[: _HEADER.size + size]
            self._read += 1
            self._records.put_nowait(Frame.FromString(record))

    def sent(self, size_bytes):
        pass

    def ended(self, reason):
        self._records.put_nowait(None)


class RelayedWorld(World):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.apart, self.seen = set(self.dice("apart").sample(NAMES, 2)), Counter()
        (self.relay,) = set(NAMES) - self.apart
        # A handshake cannot be replayed, and tells who has dialed.
        self._handshakes, self._numbers = {}, itertools.count(1)

    async def start(self):
        await super().start()
        self.spawn(self._kill_relay(self.dice("kill")))

    async def _kill_relay(self, dice):
        await asyncio.sleep(dice.uniform(0.5, 5))
        if self.faulty and self.relay in self.cores:
            self.crash(self.relay, dice.uniform(0.1, 3))

    async def _boot(self, name):
        await super()._boot(name)
        mesh = (core := self.cores[name]).mesh
        mesh.circuits.takers["source"] = partial(self._take, core)
        mesh.links.on_overtaken.append(lambda _: self.seen.update(["taken over"]))
        mesh.links.on_frame.append(partial(self._note, core))
        mesh.relayed.start(partial(self._dial, core))
        for peer in sorted(self.apart):
            mesh.relayed.direct_failed(peer)

    def _note(self, core, link, frame):
        self.seen["relayed messages"] += len(frame.delivery.envelopes) * bool(link.relay)
        for circuit in itertools.chain(*core.mesh.relay.carried.items()):
            if circuit.unsent_bytes > circuit.window_bytes:
                self.seen["overruns"] += 1

    def crash(self, name, down_s):
        self.seen["relay died"] += bool(name in self.cores and self.cores[name].mesh.relay.carried)
        super().crash(name, down_s)

    async def _link(self, dialer, acceptor, dice):
        """Between the two, a direct link is rare, and comes only while there are faults, which are soon to cut it."""
        if {dialer.name, acceptor.name} != self.apart:
            await super()._link(dialer, acceptor, dice)
        elif self.faulty and dice.random() < 0.2:
            near = dialer.mesh.links
            cut = asyncio.get_running_loop().call_later(dice.uniform(0.1, 3), self._cut, near, acceptor.name)
            await super()._link(dialer, acceptor, dice)
            cut.cancel()

    def _cut(self, links, peer):
        if link := links.get(peer):
            links.close(link)

    async def _dial(self, core, peer, relay):
        links, end = core.mesh.links, Sealed(core.mesh.circuits.open(relay, CircuitOpening(target=peer)))
        try:
            greeting = links.greeting()
            greeting.acknowledged = number = next(self._numbers)
            self._handshakes[number] = core
            await end.write(greeting)
            greeting = await end.greeting()
            if not core.store.dead:
                link = links.open(core.mesh.directory.members[peer].key_id, greeting, dialed_here=True, relay=relay)
                await carry(links, link, end.read, end.write)
        finally:
            end.circuit.abort("")

    def _take(self, core, circuit, source):
        self.spawn(self._accept(core, end := Sealed(circuit)))
        return end

    async def _accept(self, core, end):
        with contextlib.suppress(Unavailable):
            greeting, links = await end.greeting(), core.mesh.links
            if (dialer := self._handshakes.pop(greeting.acknowledged, None)) and not core.store.dead:
                link = links.open(dialer.mesh.identity.key_id, greeting, dialed_here=False, relay=end.circuit.link.peer)
                await carry(links, link, end.read, end.write)
        end.circuit.close()

    def raise_failures(self):
        super().raise_failures()
        relay, (one, other) = self.relay, sorted(self.apart)
        assert not self.seen["overruns"], "a relay holds one window at most"
        for near, far in ((one, other), (other, one)):
            link = self.cores[near].mesh.links.get(far)
            assert link and link.relay == relay, f"two that a third reaches are linked, but not {near} and {far}"
        carried = {name: len(core.mesh.relay.carried) for name, core in self.cores.items()}
        in_use = len(self.cores[one].mesh.links._open[other])
        assert carried == {relay: in_use, one: 0, other: 0}, f"a relay carries only what is in use, but {carried}"
