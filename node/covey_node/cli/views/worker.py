"""How workers look to people, and the plain words for their sandbox and their users."""

from collections.abc import Sequence

from covey import lapses
from covey.v1.node_pb2 import Occupant, Worker
from covey.words import OWNERS, how_to_list
from covey_node.cli.text import Line, Styled, bold, dim, moment, some, table, word

_SANDBOXES = {
    "bubblewrap": "bubblewrap; it writes only to its session, workspace and writable paths",
    "landlock": "Landlock; it writes only to its session, workspace and writable paths",
    "partial": "partial; this kernel's Landlock holds its files, but it can kill the node and call local sockets",
    "none": "none; it can do all that the node's account can",
    "missing": "missing; it is strict, and refuses to run until bubblewrap works",
    "in_node": "none; its code runs inside the node",
}


def sandbox_words(worker: Worker) -> str:
    return _SANDBOXES.get(worker.sandbox, worker.sandbox)


def users_words(worker: Worker) -> str:
    if "*" in worker.users:
        return "anyone in the mesh" if worker.peers else "any user of this node, but not through a peer"
    users = [user for user in worker.users if not (OWNERS in worker.users and user.startswith("owner@"))]
    named = some([*["the owners of member nodes"] * (OWNERS in worker.users), *map(_user_word, users)])
    return f"only {named or 'the owner'}" + ("" if worker.peers else ", and not through a peer")


def _user_word(user: str) -> str:
    return "the owner" if user == "owner" else user


def login_words(worker: Worker) -> str:
    """Empty for a worker whose turns hold no real login."""
    if not worker.logins_inside:
        return ""
    inside = f"Its users can read the real login in {', '.join(worker.logins_inside)}, which cannot be kept outside."
    return f"{inside} {how_to_list(worker.name)}" if OWNERS in worker.users else inside


def gives_the_node_away(worker: Worker) -> bool:
    """Whoever may use a process that has no sandbox can read the node's keys."""
    others = set(worker.users) - {"owner", f"owner@{worker.node}"}
    return worker.sandbox in ("none", "partial") and bool(others)


def worker_table(workers: Sequence[Worker]) -> list[Line]:
    rows = [
        (
            worker.handle,
            worker.role,
            [word(worker.state), Styled(", paused" * worker.paused, "yellow")],
            _counts(running=worker.running, queued=worker.queued),
            dim(f"{worker.runner}, " + ("persistent" if worker.persistent else f"{worker.concurrency} at once")),
            Styled(" ".join(f"{key}={value}" for key, value in sorted(worker.labels.items())), "dim", True),
        )
        for worker in workers
    ]
    lines = table(rows, ("worker", "role", "state", "tasks", "kind", "labels"))
    lines += [
        Styled(f"{worker.handle} {lapses.in_short(worker.lapse)}.", "yellow")
        for worker in workers
        if worker.lapse.cause
    ]
    return lines + occupant_lines([occupant for worker in workers for occupant in worker.occupants])


def occupant_lines(occupants: Sequence[Occupant], left_out: int = 0) -> list[Line]:
    """To follow another view. Only a node's owner has any."""
    rows = [
        (
            each.worker,
            each.user or "nobody",
            each.origin,
            _counts(running=each.running, checking=each.checking, queued=each.queued),
            dim(moment(each.since) if each.since else ""),
        )
        for each in occupants
    ]
    lines = table(rows, ("worker", "user", "from", "tasks", "since"), indent="  ")
    more = [dim(f"  `covey worker list` shows {left_out:,} more.")] if left_out else []
    return ["", bold("On this machine"), *lines, *more] if rows else []


def _counts(**numbers: int) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in numbers.items() if number)
