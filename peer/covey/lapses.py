"""Words for a worker that cannot work."""

import time

from covey.v1.node_pb2 import Lapse, Worker

USAGE_LIMIT, NOT_LOGGED_IN = "usage_limit", "not_logged_in"
# The kind of the `Attention` entry about one.
LAPSE = "lapse"

_LAST_TIME = 2**35


def cause_of(lapse: Lapse) -> str:
    return "is not logged in" if lapse.cause == NOT_LOGGED_IN else "has reached its usage limit"


def end_of(lapse: Lapse) -> str:
    """The time may be a peer's word, and any number."""
    if 0 < lapse.until < _LAST_TIME:
        return f"until {_with_zone(lapse.until)}"
    return "until it works again"


def in_short(lapse: Lapse) -> str:
    return f"{cause_of(lapse)}, and is paused {end_of(lapse)}"


def own_limit_words(until: float) -> str:
    """The reason of a task that waits while its worker goes on."""
    return f"its model has reached a usage limit; the task waits until {_with_zone(until)}"


def remedy(worker: Worker) -> str:
    """For its owner."""
    once = "it is logged in, or has a good key" if worker.lapse.cause == NOT_LOGGED_IN else "the limit is raised"
    return f"covey worker resume {worker.name}  # once {once}"


def _with_zone(at: float) -> str:
    """It may be read on a machine in another."""
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))
