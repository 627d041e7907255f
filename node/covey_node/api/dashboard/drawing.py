"""Where the boxes and lines go in the map of the mesh and in the graph of tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from covey.v1.node_pb2 import Peer, Status, Worker
from covey.v1.task_pb2 import Task
from covey_node.clock import Clock, in_stints

T = TypeVar("T")

MAX_MAP_PEERS = 12
MAX_GRAPH_TASKS = 60
_MARGIN = 8
# Between the columns of the graph, and between its rows.
_GUTTER, _GAP = 44, 14


@dataclass(frozen=True, slots=True)
class Box(Generic[T]):
    of: T
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class Line:
    path: str
    kind: str


@dataclass(frozen=True, slots=True)
class Drawing(Generic[T]):
    boxes: list[Box[T]]
    lines: list[Line]
    left_out: int

    @property
    def width(self) -> int:
        return max(box.x + box.width for box in self.boxes) + _MARGIN

    @property
    def height(self) -> int:
        return max(box.y + box.height for box in self.boxes) + _MARGIN


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    # None for the node from which the map is seen.
    peer: Peer | None
    workers: list[Worker]


def mesh_map(status: Status, workers: Sequence[Worker]) -> Drawing[Member]:
    """The node, and its link to each peer. Of too many peers, those that are down are drawn first."""
    peers = sorted(status.peers, key=lambda peer: peer.connected or peer.external)[:MAX_MAP_PEERS]
    width, height, step = 172, 74, 88

    def box(name: str, peer: Peer | None, x: int, y: int) -> Box[Member]:
        own = sorted((worker for worker in workers if worker.node == name), key=lambda worker: worker.state != "busy")
        return Box(Member(name, peer, own), _MARGIN + x, _MARGIN + y, width, height)

    hub = box(status.node, None, 0, max(len(peers) - 1, 0) * step // 2)
    spokes = [box(p.name, p, width + 76, row * step) for row, p in enumerate(sorted(peers, key=lambda p: p.name))]
    lines = [_line(hub, spoke, _way(peer)) for spoke in spokes if (peer := spoke.of.peer)]
    return Drawing([hub, *spokes], lines, len(status.peers) - len(peers))


def _way(peer: Peer) -> str:
    if peer.connected:
        return "linked relayed" if peer.relay else "linked"
    return "external" if peer.external else "down"


async def task_graph(tasks: Sequence[Task], focus: Task) -> Drawing[Task]:
    """Each task stands to the right of those that it comes after. Of too many, the nearest to `focus` are drawn."""
    by_id = {task.task_id: task for task in (*tasks, focus)}
    neighbours = defaultdict[str, dict[str, None]](dict)
    await in_stints(Clock(), map(partial(_introduce, by_id, neighbours), by_id.values()))
    near = _nearest(focus.task_id, neighbours)
    ties = {
        (before, name): kind
        for name, task in by_id.items()
        if name in near
        for kind, earlier in _earlier(task)
        for before in earlier
        if before in near
    }
    befores = {name: [before for before, after in ties if after == name] for name in by_id if name in near}
    boxes: dict[str, Box[Task]] = {}
    column = 0
    while waiting := [name for name in befores if name not in boxes]:
        # Tasks of two origins may share an id, and so seem to wait for each other.
        ready = [name for name in waiting if all(before in boxes for before in befores[name])] or waiting
        ready.sort(key=lambda name: min((boxes[b].y for b in befores[name] if b in boxes), default=0))
        for row, name in enumerate(ready):
            boxes[name] = Box(by_id[name], _MARGIN + column * (176 + _GUTTER), _MARGIN + row * (46 + _GAP), 176, 46)
        column += 1
    lines = [_line(boxes[before], boxes[after], kind) for (before, after), kind in ties.items()]
    return Drawing(list(boxes.values()), lines, len(by_id) - len(boxes))


def _earlier(task: Task) -> Iterator[tuple[str, Iterable[str]]]:
    yield from (("child", [task.parent_id]), ("after", [*task.after, task.follows]), ("after-any", task.after_any))


def _introduce(known: dict[str, Task], neighbours: defaultdict[str, dict[str, None]], task: Task) -> None:
    """A task needs no more neighbours than can be drawn."""
    name = task.task_id
    for before in (before for _, earlier in _earlier(task) for before in earlier if before in known):
        for one, other in ((before, name), (name, before)):
            if len(neighbours[one]) < MAX_GRAPH_TASKS:
                neighbours[one][other] = None


def _nearest(start: str, neighbours: defaultdict[str, dict[str, None]]) -> set[str]:
    found = [start]
    for name in found:
        found += [other for other in neighbours[name] if other not in found]
        del found[MAX_GRAPH_TASKS:]
    return set(found)


def _line(start: Box[T], end: Box[T], kind: str) -> Line:
    x1, y1, x2, y2 = start.x + start.width, start.y + start.height // 2, end.x, end.y + end.height // 2
    if x2 - x1 < start.width:
        return Line(f"M{x1} {y1}{_bend(x1, y1, x2, y2)}", kind)
    # A line that passes columns runs between two rows, where it is behind no box.
    lane = start.y + start.height + _GAP // 2 if y2 >= y1 else start.y - _GAP // 2
    out, back = _bend(x1, y1, x1 + _GUTTER, lane), _bend(x2 - _GUTTER, lane, x2, y2)
    return Line(f"M{x1} {y1}{out}H{x2 - _GUTTER}{back}", kind)


def _bend(x1: int, y1: int, x2: int, y2: int) -> str:
    middle = (x1 + x2) // 2
    return f"C{middle} {y1} {middle} {y2} {x2} {y2}"
