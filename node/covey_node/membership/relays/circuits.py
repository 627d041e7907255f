"""Circuits: streams of bytes on a direct link, each with a window of credit. It does no I/O.

A side sends only what the other has given credit for, so a slow reader stalls its own circuit and nothing else. A
circuit has at most one piece in the link's queue, and on the line only about what that has carried in the last second.
So the link's other messages, and its pings, wait about a second behind a bundle on a slow line.
"""

import asyncio
import itertools
import math
from collections.abc import Callable
from typing import Protocol

from covey.errors import CoveyError, Unavailable
from covey.limits import KIB
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Frame
from covey.v1.relay_pb2 import CircuitOpening, CircuitPart
from covey_node.membership.links import Links

SINCE_PROTOCOL = 2
LINK_WINDOW_BYTES, BULK_WINDOW_BYTES = 64 * KIB, 512 * KIB
MAX_PIECE_BYTES = 64 * KIB
# Credit goes back this much at a time, so that small messages cause none. Twice as much may always be on its way.
_CREDIT_STEP_BYTES, LEAST_IN_FLIGHT_BYTES = 8 * KIB, 16 * KIB
_PACE_S = 1.0
_MAX_REASON_CHARACTERS = 300


class End(Protocol):
    """What is behind a circuit on this node: a socket, or at a relay the other circuit."""

    def received(self, data: bytes) -> None:
        """It calls `Circuit.passed_on` once it no longer holds these."""

    def sent(self, size_bytes: int) -> None:
        """The link has taken that much of what it wrote."""

    def ended(self, reason: str) -> None:
        """Told once, whichever side has closed it."""


class Circuit:
    def __init__(self, link: Link, circuit_id: int, *, bulk: bool, forget: Callable[[int], object]) -> None:
        self.link, self.bulk = link, bulk
        # Whoever opens or takes a circuit sets it at once.
        self.end: End
        self.is_over = False
        # Why it was declined or has broken, if it was.
        self.reason = ""
        self._id, self._forget = circuit_id, forget
        self.window_bytes = BULK_WINDOW_BYTES if bulk else LINK_WINDOW_BYTES
        self._piece_bytes = min(self.window_bytes // 4, MAX_PIECE_BYTES)
        # What this side may still send, what the other may, and the credit that is due to the other.
        self._credit = self._granted = self.window_bytes
        self._owed = 0
        # The credit that has come, each bit counting less as it ages, and when the last came.
        self._pace_bytes, self._paced_at = 0.0, 0.0
        self._unsent = bytearray()
        self._is_closing = self._is_queued = False

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    def write(self, data: bytes) -> None:
        if not self._is_closing:
            self._unsent += data
            self._queue()

    def passed_on(self, size_bytes: int) -> None:
        self._owed += size_bytes
        self._queue()

    def close(self, reason: str = "") -> None:
        """What was written goes first."""
        if not self._is_closing:
            self._is_closing, self.reason = True, reason
            self._queue()

    def abort(self, reason: str) -> None:
        if not self.is_over:
            self.link.send(Frame(circuits=[CircuitPart(id=self._id, closed=reason)]))
            self.finish(reason)

    def receive(self, part: CircuitPart) -> None:
        data = part.data
        self._granted -= len(data)
        if part.credit:
            self._credit += part.credit
            now = asyncio.get_running_loop().time()
            self._pace_bytes = self._pace_bytes * math.exp((self._paced_at - now) / _PACE_S) + part.credit
            self._paced_at = now
        if self._granted < 0 or self._credit > self.window_bytes:
            self.abort("a circuit has overrun its window")
            return
        if data and self._is_closing:
            # Or two sides that close at once would wait for each other's credit.
            self._owed += len(data)
        elif data:
            self.end.received(data)
        if part.HasField("closed"):
            self.finish(part.closed[:_MAX_REASON_CHARACTERS])
        self._queue()

    def finish(self, reason: str) -> None:
        if not self.is_over:
            self.is_over = self._is_closing = True
            self.reason = reason
            self._unsent.clear()
            self._forget(self._id)
            self.end.ended(reason)

    @property
    def _room_bytes(self) -> int:
        most_in_flight = min(max(int(self._pace_bytes), LEAST_IN_FLIGHT_BYTES), self.window_bytes)
        return max(most_in_flight - (self.window_bytes - self._credit), 0)

    def _queue(self) -> None:
        is_due = (self._room_bytes if self._unsent else self._is_closing) or self._owed >= _CREDIT_STEP_BYTES
        if is_due and not (self._is_queued or self.is_over):
            self._is_queued = True
            self.link.send_later(self._next_frame, self._piece_bytes)

    def _next_frame(self) -> Frame:
        self._is_queued, frame = False, Frame()
        if self.is_over:
            return frame
        size_bytes = min(len(self._unsent), self._room_bytes, self._piece_bytes)
        part = frame.circuits.add(id=self._id, data=bytes(self._unsent[:size_bytes]), credit=self._owed)
        del self._unsent[:size_bytes]
        self._credit, self._granted, self._owed = self._credit - size_bytes, self._granted + self._owed, 0
        if self._is_closing and not self._unsent:
            part.closed = self.reason
            self.finish(self.reason)
        elif size_bytes:
            self.end.sent(size_bytes)
        self._queue()
        return frame


class Circuits:
    """Those of all links. A circuit ends with its link."""

    def __init__(self, node: str, links: Links) -> None:
        self._node, self._links = node, links
        self._open: dict[Link, dict[int, Circuit]] = {}
        self._numbers = itertools.count(1)
        # By what the opening names, `target` or `source`. Each is given that name, and returns an end or refuses.
        self.takers: dict[str | None, Callable[[Circuit, str], End]] = {}
        links.on_frame.append(self._received)
        links.on_closed.append(self._link_closed)

    def link_to(self, peer: str) -> Link | None:
        """The link on which a circuit to a peer can begin. It is direct, so there are no chains."""
        return link if (link := self._links.get(peer)) and _carries_circuits(link) else None

    def open(self, peer: str, opening: CircuitOpening) -> Circuit:
        if not (link := self.link_to(peer)):
            raise Unavailable(f"{self._node} has no direct link to {peer}")
        circuit_id = next(self._numbers) * 2 + link.dialed_here
        link.send(Frame(circuits=[CircuitPart(id=circuit_id, opening=opening)]))
        return self._add(link, circuit_id, opening)

    def _add(self, link: Link, circuit_id: int, opening: CircuitOpening) -> Circuit:
        circuits = self._open.setdefault(link, {})
        circuits[circuit_id] = Circuit(link, circuit_id, bulk=opening.bulk, forget=circuits.pop)
        return circuits[circuit_id]

    def _received(self, link: Link, frame: Frame) -> None:
        for part in frame.circuits:
            if part.HasField("opening") and part.id not in self._open.get(link, ()) and not link.closed.is_set():
                self._take(link, part)
            # One that is unknown was closed here while this was on its way.
            if circuit := self._open.get(link, {}).get(part.id):
                circuit.receive(part)

    def _take(self, link: Link, part: CircuitPart) -> None:
        far_end, circuit = part.opening.WhichOneof("far_end"), self._add(link, part.id, part.opening)
        try:
            if not (far_end in self.takers and _carries_circuits(link)) or part.id % 2 == link.dialed_here:
                raise Unavailable(f"{self._node} takes no such circuit")
            circuit.end = self.takers[far_end](circuit, getattr(part.opening, far_end or ""))
        except CoveyError as error:
            del self._open[link][part.id]
            link.send(Frame(circuits=[CircuitPart(id=part.id, closed=error.message)]))

    def _link_closed(self, link: Link) -> None:
        for circuit in list(self._open.pop(link, {}).values()):
            circuit.finish(f"the link between {self._node} and {link.peer} broke")


def _carries_circuits(link: Link) -> bool:
    return not link.relay and link.protocol >= SINCE_PROTOCOL
