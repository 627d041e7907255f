"""Where a task runs, and in which of that worker's sessions."""

from typing import NamedTuple

from covey.ids import new_id
from covey.v1.mesh_pb2 import Wish

_MAIN_SESSION = "main"
_MESSAGE_SESSION = "messages"
WATCHERS_SESSION = "watchers"
SHARED_SESSIONS = (_MAIN_SESSION, _MESSAGE_SESSION, WATCHERS_SESSION)
# In place of an executor, for a task that has none yet. No node can have this name.
NOWHERE = "?"


class Place(NamedTuple):
    # A peer, '' for this node, or NOWHERE.
    executor: str
    worker: str
    persistent: bool
    # For a task that is placed late: the workers that it may go to instead.
    wish: Wish | None = None

    @classmethod
    def waiting_for(cls, wish: Wish) -> "Place":
        return cls(NOWHERE, wish.worker, False, wish)


def session_at(place: Place, *, is_message: bool) -> str:
    """For a task that continues no other. A peer chooses for itself, and one with no place has none."""
    if place.executor:
        return ""
    return _MAIN_SESSION if place.persistent else _MESSAGE_SESSION if is_message else new_id()
