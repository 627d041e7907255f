"""How workers look to people, and the plain words for their sandbox and their users."""

from collections.abc import Sequence

from covey.v1.node_pb2 import Worker
from covey_node.cli.text import Line, Styled, dim, some, table, word

_SANDBOXES = {
    "bubblewrap": "bubblewrap; it writes only to its session, workspace and writable paths",
    "none": "none; it can do all that the node's account can",
    "missing": "missing; it is strict, and refuses to run until bubblewrap works",
    "in_node": "none; its code runs inside the node",
}


def sandbox_words(worker: Worker) -> str:
    return _SANDBOXES.get(worker.sandbox, worker.sandbox)


def users_words(worker: Worker) -> str:
    if "*" in worker.users:
        return "anyone in the mesh" if worker.peers else "any user of this node, but not through a peer"
    named = some(["the owner" if user == "owner" else user for user in worker.users])
    return f"only {named or 'the owner'}" + ("" if worker.peers else ", and not through a peer")


def gives_the_node_away(worker: Worker) -> bool:
    """Whoever may use a process that has no sandbox can read the node's keys."""
    others = set(worker.users) - {"owner", f"owner@{worker.node}"}
    return worker.sandbox == "none" and bool(others)


def worker_table(workers: Sequence[Worker]) -> list[Line]:
    rows = [
        (
            worker.handle,
            worker.role,
            word(worker.state),
            _load(worker),
            dim(f"{worker.runner}, " + ("persistent" if worker.persistent else f"{worker.concurrency} at once")),
            Styled(" ".join(f"{key}={value}" for key, value in sorted(worker.labels.items())), "dim", True),
        )
        for worker in workers
    ]
    return table(rows, ("worker", "role", "state", "tasks", "kind", "labels"))


def _load(worker: Worker) -> str:
    numbers = {"running": worker.running, "queued": worker.queued}
    return ", ".join(f"{number:,} {state}" for state, number in numbers.items() if number)
